// Checks and records dispatches and native commands.
#include "scheduler/program/call.h"

#include <inttypes.h>
#include <string.h>

#include "base/arguments.h"
#include "scheduler/record/list.h"

enum { MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64, MAX_CLUSTER_BLOCKS = 8 };

// A call while it is being put together.
typedef struct draft {
  const char *command;
  tl_call *call;
  tl_operand *operands;
  size_t operand_count;
  uint32_t access_count;
} draft;

static tl_status begin(draft *next, size_t slot_count, size_t more_ranges, size_t value_bytes) {
  next->call = tl_calloc(1, sizeof(tl_call) + slot_count * sizeof(tl_call_slot) + value_bytes);
  next->operands = tl_calloc(slot_count + more_ranges, sizeof(tl_operand));
  if (!next->call || !next->operands) {
    return TL_NO_HOST_MEMORY("a command");
  }
  next->call->slot_count = slot_count;
  return TL_OK;
}

static tl_status add_range(draft *next, const char *role, size_t index, const tl_range *range,
                           uint32_t *out_operand) {
  *out_operand = TL_NO_OPERAND;
  if (!range->buffer && (range->size == 0 || range->size == TL_TO_END)) {
    return TL_OK;
  }
  if (range->access != TL_READ && range->access != TL_WRITE) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: the access of %s %zu is %d, not TL_READ or TL_WRITE",
                   next->command, role, index, (int)range->access);
  }
  const uint64_t whole = tl_buffer_size(range->buffer);
  const uint64_t size =
      range->size == TL_TO_END ? whole - tl_min(whole, range->offset) : range->size;
  tl_operand *operand = &next->operands[next->operand_count++];
  *operand = (tl_operand){.name = "a range",
                          .buffer = range->buffer,
                          .region = {range->offset, size, 1, size, 1, 0},
                          .write = range->access == TL_WRITE,
                          .to_end = range->size == TL_TO_END,
                          .unused = size == 0};
  const tl_status status = tl_operand_resolve(next->command, operand, size);
  if (status != TL_OK) {
    return TL_FAIL(status, "%s (%s %zu)", tl_last_error(), role, index);
  }
  *out_operand = size ? next->access_count++ : TL_NO_OPERAND;
  return TL_OK;
}

// Records the draft if `status` allows. Without `runs` the list only references the buffers.
static tl_status finish(tl_list *list, draft *next, tl_command_kind kind, bool runs,
                        tl_status status) {
  // Another thread may submit and reset the list as soon as it has the command.
  tl_executable *held =
      status == TL_OK && next->call->kernel ? next->call->kernel->executable : NULL;
  if (held) {
    tl_ref(&held->refs);
  }
  if (status == TL_OK) {
    const tl_command command = {.kind = kind, .call = next->call};
    status = tl_list_record(list, next->command, runs ? &command : NULL, next->operands,
                            next->operand_count);
    if (status != TL_OK && held) {
      tl_kernel_withdraw_arguments(next->call->kernel);
    }
  }
  if (status != TL_OK || !runs) {
    tl_free(next->call);
    if (held) {
      tl_executable_release_deferred(held, NULL);
    }
  }
  tl_free(next->operands);
  return tl_return(status);
}

static tl_status check_counts(const char *command, const void *arguments, size_t argument_count,
                              const void *ranges, size_t range_count) {
  if ((argument_count && !arguments) || (range_count && !ranges)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: an array is NULL, but its count is not 0", command);
  }
  if (argument_count > TL_MAX_CALL_ITEMS || range_count > TL_MAX_CALL_ITEMS - argument_count) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: %zu arguments and %zu ranges are more than %d", command,
                   argument_count, range_count, TL_MAX_CALL_ITEMS);
  }
  return TL_OK;
}

static tl_status describe_launch(const tl_dispatch *dispatch, tl_launch *out_launch) {
  const tl_kernel *kernel = dispatch->kernel;
  const bool hopper = kernel->executable->device->context->caps.compute_capability >= 90;
  *out_launch = (tl_launch){.function = kernel->function,
                            .grid = {dispatch->grid[0]},
                            .block = {dispatch->block[0]},
                            .shared_bytes = dispatch->shared_bytes,
                            .cluster = dispatch->cluster_blocks,
                            .pdl = hopper && (kernel->options.flags & TL_KERNEL_WAITS_ITSELF)};
  uint32_t *grid = out_launch->grid, *block = out_launch->block;
  for (int i = 1; i < 3; ++i) {
    grid[i] = dispatch->grid[i] ? dispatch->grid[i] : 1;
    block[i] = dispatch->block[i] ? dispatch->block[i] : 1;
  }
  if (grid[0] > INT32_MAX || grid[1] > MAX_GRID_YZ || grid[2] > MAX_GRID_YZ) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "dispatch: a grid of %u x %u x %u is beyond 2147483647 x 65535 x 65535", grid[0],
                   grid[1], grid[2]);
  }
  if ((grid[0] && !block[0]) || block[2] > MAX_BLOCK_Z ||
      (uint64_t)block[0] * block[1] > kernel->max_threads / block[2]) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "dispatch: a block of %u x %u x %u, but '%s' takes 1 to %u threads, and 64 in z",
                   block[0], block[1], block[2], kernel->name, kernel->max_threads);
  }
  if (dispatch->shared_bytes > kernel->max_shared_bytes) {
    return TL_FAIL(TL_OUT_OF_RANGE, "dispatch: %u bytes of shared memory, but '%s' can have %u",
                   dispatch->shared_bytes, kernel->name, kernel->max_shared_bytes);
  }
  const uint32_t cluster = dispatch->cluster_blocks;
  if (cluster > 1 && (!hopper || cluster > MAX_CLUSTER_BLOCKS || grid[0] % cluster)) {
    return TL_FAIL(hopper ? TL_INVALID_ARGUMENT : TL_UNSUPPORTED,
                   "dispatch: a cluster of %u blocks needs sm_90, and must be at most 8 and divide "
                   "the grid's %u",
                   cluster, grid[0]);
  }
  return TL_OK;
}

static tl_status measure_arguments(const tl_dispatch *dispatch, size_t *out_bytes) {
  const size_t limit = dispatch->kernel->executable->device->context->caps.parameter_bytes;
  *out_bytes = 0;
  for (size_t i = 0; i < dispatch->argument_count; ++i) {
    const tl_argument *argument = &dispatch->arguments[i];
    if (argument->value ? !argument->size || argument->range.buffer : argument->size != 0) {
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "dispatch: argument %zu must be either a value with a size, or a range", i);
    }
    if (tl_argument_size(argument) > limit - *out_bytes) {
      return TL_FAIL(TL_OUT_OF_RANGE, "dispatch: the arguments take more than %zu bytes", limit);
    }
    *out_bytes += tl_argument_size(argument);
  }
  return TL_OK;
}

static tl_status draft_dispatch(draft *next, const tl_dispatch *dispatch) {
  size_t value_bytes = 0;
  TL_TRY(measure_arguments(dispatch, &value_bytes));
  TL_TRY(begin(next, dispatch->argument_count, dispatch->range_count, value_bytes));
  tl_call *call = next->call;
  call->kernel = dispatch->kernel;
  TL_TRY(describe_launch(dispatch, &call->launch));
  char *values = (char *)&call->slots[call->slot_count];
  for (size_t i = 0; i < dispatch->argument_count; ++i) {
    const tl_argument *argument = &dispatch->arguments[i];
    if (argument->value) {
      call->slots[i] =
          (tl_call_slot){memcpy(values, argument->value, argument->size), TL_NO_OPERAND};
      values += argument->size;
    } else {
      TL_TRY(add_range(next, "argument", i, &argument->range, &call->slots[i].operand));
    }
  }
  for (size_t i = 0; i < dispatch->range_count; ++i) {
    TL_TRY(add_range(next, "range", i, &dispatch->ranges[i], &(uint32_t){0}));
  }
  return tl_kernel_check_arguments(call->kernel, dispatch->arguments, dispatch->argument_count);
}

tl_status tl_list_dispatch(tl_list *list, const tl_dispatch *dispatch) {
  TL_REQUIRE(list);
  TL_REQUIRE(dispatch);
  tl_dispatch chosen;
  TL_TRY(TL_READ_STRUCT(tl_dispatch, range_count, dispatch, &chosen));
  const tl_kernel *kernel = chosen.kernel;
  TL_REQUIRE(kernel);
  if (kernel->executable->device != list->device) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "dispatch: '%s' belongs to another device", kernel->name);
  }
  if (tl_kernel_needs_twin(kernel) && !kernel->options.twin) {
    return TL_FAIL(TL_UNSUPPORTED, "dispatch: the emulator cannot run '%s', which has no twin",
                   kernel->name);
  }
  TL_TRY(check_counts("dispatch", chosen.arguments, chosen.argument_count, chosen.ranges,
                      chosen.range_count));
  draft next = {.command = "dispatch"};
  return finish(list, &next, TL_COMMAND_DISPATCH, chosen.grid[0] > 0,
                draft_dispatch(&next, &chosen));
}

static tl_status draft_native(draft *next, const tl_native *native) {
  TL_TRY(begin(next, native->range_count, 0, 0));
  tl_call *call = next->call;
  call->function = native->function;
  call->release = native->release;
  call->user_data = native->user_data;
  tl_copy_label(call->label, native->label ? native->label : "unlabelled");
  for (size_t i = 0; i < native->range_count; ++i) {
    TL_TRY(add_range(next, "range", i, &native->ranges[i], &call->slots[i].operand));
  }
  return TL_OK;
}

tl_status tl_list_native(tl_list *list, const tl_native *native) {
  TL_REQUIRE(list);
  TL_REQUIRE(native);
  tl_native chosen;
  TL_TRY(TL_READ_STRUCT(tl_native, range_count, native, &chosen));
  const tl_native_function function = chosen.function;
  TL_REQUIRE(function);
  TL_TRY(check_counts("native", NULL, 0, chosen.ranges, chosen.range_count));
  draft next = {.command = "native"};
  return finish(list, &next, TL_COMMAND_NATIVE, true, draft_native(&next, &chosen));
}
