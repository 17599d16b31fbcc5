#include "scheduler/issue/kernel.h"

#include <assert.h>

static tl_pitched operand_of(const tl_run *run, const tl_command *command, uint32_t operand) {
  if (operand >= command->access_count) {
    return (tl_pitched){0};
  }
  return (tl_pitched){tl_run_address(run, command, operand),
                      run->program->accesses[command->first_access + operand].region.pitch};
}

static tl_pack_parameter pack_of(const tl_run *run, const tl_command *command) {
  tl_pack_parameter pack = {command->weights, .target = tl_run_address(run, command, 0)};
  for (uint32_t i = 1; i < command->access_count; ++i) {
    pack.sources[i - 1] = tl_run_address(run, command, i);
    pack.source_bytes[i - 1] =
        run->program->accesses[command->first_access + i].region.width / pack.shape.count;
  }
  return pack;
}

static tl_token_parameter token_of(const tl_run *run, const tl_command *command) {
  const uint32_t b = command->kind == TL_COMMAND_TOKEN_UP ? TL_TOKEN_UP : TL_TOKEN_DOWN;
  const tl_region *stack = &run->program->accesses[command->first_access + b].region;
  return (tl_token_parameter){.target = tl_run_address(run, command, TL_TOKEN_TARGET),
                              .source = tl_run_address(run, command, TL_TOKEN_SOURCE),
                              .ids = tl_run_address(run, command, TL_TOKEN_IDS),
                              .weights = tl_run_address(run, command, TL_TOKEN_WEIGHTS),
                              .b = tl_run_address(run, command, b),
                              .b_pitch = stack->pitch,
                              .b_stride = stack->stride,
                              .bias = operand_of(run, command, b + 1).address};
}

const tl_launch *tl_kernel_describe(const tl_run *run, const tl_command *command,
                                    tl_kernel_launch *room) {
  if (command->kind == TL_COMMAND_DISPATCH) {
    tl_call_describe(run, command, &room->call);
    return &room->call.launch;
  }
  const tl_kernels *kernels = run->program->device->kernels;
  const tl_region *region = &run->program->accesses[command->first_access].region;
  const tl_pitched target = operand_of(run, command, 0), source = operand_of(run, command, 1);
  switch (command->kind) {
    case TL_COMMAND_FILL:
      tl_kernels_describe_fill(kernels, target.address, region->width, command->pattern,
                               &room->utility);
      return &room->utility.launch;
    case TL_COMMAND_COPY:
      tl_kernels_describe_copy_rows(kernels, target.address, target.pitch, source.address,
                                    source.pitch, region->width, region->rows, &room->utility);
      return &room->utility.launch;
    case TL_COMMAND_PACK:
      room->narrow.pack = pack_of(run, command);
      tl_kernels_describe_pack(kernels, &room->narrow);
      return &room->narrow.launch;
    case TL_COMMAND_QUANTIZE:
      room->narrow.quantize = (tl_quantize_parameter){
          command->activations, source.address, source.pitch,
          target.address,       target.pitch,   tl_run_address(run, command, 2)};
      tl_kernels_describe_quantize(kernels, &room->narrow);
      return &room->narrow.launch;
    case TL_COMMAND_ROUTE:
      tl_kernels_describe_route(kernels, &command->layer, target.address, source, &room->experts);
      return &room->experts.launch;
    case TL_COMMAND_TOKEN_UP:
    case TL_COMMAND_TOKEN_DOWN:
      room->experts.token = token_of(run, command);
      tl_kernels_describe_token(kernels, &command->layer, command->kind == TL_COMMAND_TOKEN_DOWN,
                                &room->experts);
      return &room->experts.launch;
    default:
      assert(command->kind == TL_COMMAND_COMBINE);
      tl_kernels_describe_combine(kernels, &command->layer, target, source,
                                  operand_of(run, command, 2).address, operand_of(run, command, 3),
                                  &room->experts);
      return &room->experts.launch;
  }
}

tl_status tl_kernel_issue(const tl_run *run, const tl_command *command) {
  tl_kernel_launch room;
  const tl_status status = tl_launch_issue(
      run->lane->context, tl_kernel_describe(run, command, &room), run->lane->stream, true);
  return status == TL_OK || command->kind != TL_COMMAND_DISPATCH
             ? status
             : TL_FAIL(status, "dispatch of '%s': %s", command->call->kernel->name,
                       tl_last_error());
}
