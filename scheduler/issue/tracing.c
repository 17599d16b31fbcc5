#include "scheduler/issue/tracing.h"

#include <stdio.h>

#include "scheduler/program/call.h"

static void begin_batch(const tl_program *program, const tl_step *step) {
  const tl_gemm *gemm = &program->gemms[tl_program_command(program, step, 0)->matmul.gemm];
  char shape[64];
  (void)snprintf(shape, sizeof shape, "m %u, n %u, k %u, batch %u", gemm->m, gemm->n, gemm->k,
                 gemm->batch);
  tl_profiler_begin("matmuls", NULL,
                    TL_TRACE_FIELDS({"matmuls", .number = step->count}, {"first", .text = shape}));
}

void tl_tracing_begin_step(const tl_run *run) {
  static const char *const names[] = {
      [TL_COMMAND_ALLOC] = "alloc",       [TL_COMMAND_FREE] = "free",
      [TL_COMMAND_FILL] = "fill",         [TL_COMMAND_COPY] = "copy",
      [TL_COMMAND_UPLOAD] = "upload",     [TL_COMMAND_DOWNLOAD] = "download",
      [TL_COMMAND_PREFETCH] = "prefetch", [TL_COMMAND_DELAY] = "delay",
      [TL_COMMAND_ROUTE] = "route",       [TL_COMMAND_COMBINE] = "combine",
      [TL_COMMAND_TOKEN_UP] = "token up", [TL_COMMAND_TOKEN_DOWN] = "token down",
      [TL_COMMAND_PACK] = "pack",         [TL_COMMAND_QUANTIZE] = "quantize"};
  const tl_program *program = run->program;
  const tl_step *step = &program->steps[run->next_step];
  const tl_command *command = tl_program_command(program, step, 0);
  if (command->kind == TL_COMMAND_MATMUL) {
    begin_batch(program, step);
  } else if (command->kind == TL_COMMAND_DISPATCH) {
    tl_profiler_begin("dispatch", command->call->kernel->name, NULL);
  } else if (command->kind == TL_COMMAND_NATIVE) {
    tl_profiler_begin("native", command->call->label, NULL);
    tl_profiler_flush();  // The function may hang or crash.
  } else if (command->kind == TL_COMMAND_DELAY) {
    tl_profiler_begin(names[command->kind], NULL, NULL);
  } else if (command->kind == TL_COMMAND_RESIZE) {
    tl_profiler_begin("resize", NULL, TL_TRACE_FIELDS({"bytes", .number = command->memory.size}));
  } else if (command->kind == TL_COMMAND_ALLOC || command->kind == TL_COMMAND_FREE) {
    const uint64_t size = tl_use_at(&program->uses, command->memory.use)->buffer->size;
    tl_profiler_begin(names[command->kind], NULL, TL_TRACE_FIELDS({"bytes", .number = size}));
  } else {
    const tl_region *region = &program->accesses[command->first_access].region;
    tl_profiler_begin(names[command->kind], NULL,
                      TL_TRACE_FIELDS({"bytes", .number = region->width * region->rows}));
  }
}

void tl_tracing_begin_replay(const tl_run *run, size_t steps) {
  uint64_t matmuls = 0, dispatches = 0;
  for (size_t i = 0; i < steps; ++i) {
    const tl_step *step = &run->program->steps[run->next_step + i];
    const tl_command_kind kind = tl_program_command(run->program, step, 0)->kind;
    matmuls += kind == TL_COMMAND_MATMUL ? step->count : 0;
    dispatches += kind == TL_COMMAND_DISPATCH;
  }
  tl_profiler_begin("replay", NULL,
                    TL_TRACE_FIELDS({"steps", .number = steps}, {"matmuls", .number = matmuls},
                                    {"dispatches", .number = dispatches}));
}

void tl_tracing_end_step(uint64_t launches) {
  tl_profiler_end(launches ? TL_TRACE_FIELDS({"launches", .number = launches}) : NULL);
}
