#include "scheduler/issue/issue.h"

#include "pool/buffer/residency.h"
#include "scheduler/issue/captured.h"
#include "scheduler/issue/checker.h"
#include "scheduler/issue/elastic.h"
#include "scheduler/issue/graphs.h"
#include "scheduler/issue/kernel.h"
#include "scheduler/issue/launches.h"
#include "scheduler/issue/prefetch.h"
#include "scheduler/issue/tracing.h"
#include "scheduler/program/replay.h"

static tl_status order_after_allocs(tl_run *run) {
  const tl_program *program = run->program;
  TL_TRY(tl_use_set_stream_wait(&run->program->uses, run->lane));
  TL_TRY(run->bindings ? tl_use_set_stream_wait(&run->bindings->uses, run->lane) : TL_OK);
  for (uint32_t i = 0; run->bindings && i < program->parameters; ++i) {
    const tl_binding *binding = &run->bindings->of[i];
    run->late[program->temporaries + i].address =
        tl_use_at(&run->bindings->uses, binding->use)->buffer->address + binding->offset;
  }
  return TL_OK;
}

static tl_status place_temporaries(tl_run *run) {
  const tl_replay *replay = run->replay;
  TL_TRY(tl_pool_alloc_block(replay->pool, run->lane, replay->block_bytes, NULL, &run->block));
  for (uint32_t i = 0; i < run->program->temporaries; ++i) {
    run->late[i].address = run->block->address + replay->offsets[i];
  }
  return TL_OK;
}

// Orders the lane after the allocs, and finds the addresses that are known before the first step.
static tl_status start(tl_run *run) {
  tl_program *program = run->program;
  TL_TRY(order_after_allocs(run));
  if (tl_run_is_checked(run)) {
    tl_checker_follow_allocs(run);
  }
  TL_TRY(tl_run_traits(run) & TL_TRAIT_ELASTIC ? tl_run_enter_elastic(run) : TL_OK);
  if (!run->replay || !run->replay->pool) {
    return run->capture ? tl_captured_keep_run(run) : TL_OK;
  }
  // One large block may not fit where the temporaries do, one by one.
  const uint32_t pause = program->block_pause;
  if (pause || place_temporaries(run) != TL_OK) {
    program->block_pause = pause ? pause - 1 : TL_REPLAY_PAUSE;
    run->replay = NULL;
    return tl_context_check(run->lane->context);
  }
  return TL_OK;
}

tl_status tl_run_prepare(tl_run *run) {
  TL_TRY(order_after_allocs(run));
  if (!run->replay) {
    return TL_OK;
  }
  TL_TRY(run->replay->pool ? place_temporaries(run) : TL_OK);
  run->program->block_pause = 0;
  return tl_graphs_prepare(run);
}

static tl_status issue_memory(tl_run *run, const tl_command *command) {
  tl_lane *lane = run->lane;
  const tl_use_set *uses = &run->program->uses;
  const tl_use *use = tl_use_at(uses, command->memory.use);
  const bool is_alloc = command->kind == TL_COMMAND_ALLOC;
  if (tl_ends_resize_interval(run->program, command)) {
    const tl_resize resize = {command->memory.size, .submitted = true,
                              .grants_before = run->grants_before};
    tl_run_unpin(run);
    TL_TRY(command->kind == TL_COMMAND_RESIZE
               ? tl_buffer_resize(use->buffer, lane, resize)
               : tl_buffer_free(use->buffer, &(tl_free_site){lane, run->in_order, uses}));
    return tl_run_pin(run, run->next_step + 1);
  }
  if (!tl_use_is_temporary(use) && is_alloc && run->capture) {
    return tl_captured_bind(run->capture, lane, command->memory.pool, use->buffer);
  }
  if (!tl_use_is_temporary(use)) {
    return is_alloc ? tl_buffer_bind(use->buffer, command->memory.pool, lane)
                    : tl_buffer_free(use->buffer, &(tl_free_site){lane, run->in_order, uses});
  }
  tl_late_address *late = &run->late[use->number];
  if (is_alloc && use->buffer->size && !run->block) {
    tl_pool *pool = command->memory.pool;
    TL_TRY(run->capture
               ? tl_captured_alloc(run, pool, use->buffer->size, true, &late->block)
               : tl_pool_alloc_block(pool, lane, use->buffer->size, use->buffer, &late->block));
    late->address = late->block->address;
    if (use->buffer->traits & TL_TRAIT_AUTO_PREFETCH) {
      tl_residency_forget(use->buffer, 0, use->buffer->size);
    }
  } else {
    tl_run_free_block(run, &late->block);
  }
  return TL_OK;
}

// The driver's own copy between two places in host memory blocks until the stream has reached it.
static bool is_on_host(const tl_run *run, const tl_command *command, uint32_t operand) {
  return (tl_run_traits(run) & TL_TRAIT_HOST_RESIDENT) &&
         (tl_run_buffer(run, command, operand, &(uint64_t){0})->traits & TL_TRAIT_HOST_RESIDENT);
}

static tl_status issue_transfer(const tl_run *run, const tl_command *command,
                                tl_transfer *out_transfer) {
  tl_lane *lane = run->lane;
  const tl_device *device = run->program->device;
  const uint64_t address = tl_run_address(run, command, 0);
  const tl_region *region = &run->program->accesses[command->first_access].region;
  const uint64_t size = region->width * region->rows;
  if (command->kind == TL_COMMAND_COPY && region->rows == 1 &&
      !(is_on_host(run, command, 0) && is_on_host(run, command, 1))) {
    return TL_CU(device->context, memcpy_dtod_async, address, tl_run_address(run, command, 1), size,
                 lane->stream);
  }
  if (command->kind == TL_COMMAND_FILL || command->kind == TL_COMMAND_COPY) {
    return tl_kernel_issue(run, command);
  }
  const tl_host_copy *host_copy = &command->host.host_copy;
  void *borrowed = command->host.borrowed;
  const tl_transfer transfer = {
      .staging = device->staging,
      .lane = lane,
      .host = borrowed ? borrowed : host_copy->pageable,
      .address = address,
      .size = size,
      .on_host = {region->width, borrowed ? command->host.pitch : region->width},
      .on_device = {region->width, region->pitch},
      .kernels = is_on_host(run, command, 0) ? device->kernels : NULL,
      .download = command->kind == TL_COMMAND_DOWNLOAD};
  if (host_copy->pieces) {
    return tl_host_copy_upload_rows(host_copy, &transfer);
  }
  if (borrowed && tl_run_is_checked(run)) {
    device->context->driver->checker->note_transfer(lane->stream, borrowed, region->width,
                                                    region->rows, command->host.pitch,
                                                    transfer.download);
  }
  *out_transfer = transfer;
  out_transfer->origin.id = run->origin;
  out_transfer->origin.submission = run->label;
  out_transfer->origin.buffer = tl_run_buffer(run, command, 0, &(uint64_t){0})->label;
  out_transfer->origin.command = command->index;
  return TL_OK;
}

static tl_status issue_step(tl_run *run, tl_transfer *out_transfer) {
  const tl_step *step = &run->program->steps[run->next_step];
  const tl_command *command = tl_program_command(run->program, step, 0);
  switch (command->kind) {
    case TL_COMMAND_ALLOC:
    case TL_COMMAND_FREE:
    case TL_COMMAND_RESIZE:
      return issue_memory(run, command);
    case TL_COMMAND_PREFETCH:
      run->counters->prefetches_skipped += run->capture != NULL;
      return run->capture ? TL_OK : tl_prefetch_issue(run, command);
    case TL_COMMAND_MATMUL:
    case TL_COMMAND_DISPATCH:
    case TL_COMMAND_NATIVE:
    case TL_COMMAND_ROUTE:
    case TL_COMMAND_COMBINE:
    case TL_COMMAND_TOKEN_UP:
    case TL_COMMAND_TOKEN_DOWN:
    case TL_COMMAND_PACK:
    case TL_COMMAND_QUANTIZE:
      if ((tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH) && !run->capture) {
        TL_TRY(tl_prefetch_operands(run, step));
      }
      return command->kind == TL_COMMAND_MATMUL   ? tl_launches_issue(run, step)
             : command->kind == TL_COMMAND_NATIVE ? tl_call_native(run, command)
                                                  : tl_kernel_issue(run, command);
    case TL_COMMAND_DELAY:
      return tl_kernels_delay(run->program->device->kernels, run->lane->stream,
                              command->duration_ns);
    default:
      return issue_transfer(run, command, out_transfer);
  }
}

static bool starts_graph_range(const tl_run *run) {
  return run->replay && run->next_graph_range < run->replay->graph_range_count &&
         run->replay->graph_ranges[run->next_graph_range].first == run->next_step;
}

tl_status tl_run_name_step(const tl_run *run, tl_status status) {
  const tl_program *program = run->program;
  return tl_run_name_command(run, tl_program_command(program, &program->steps[run->next_step], 0),
                             0, status);
}

static tl_status issue_traced_step(tl_run *run, tl_transfer *out_transfer) {
  const bool traced = tl_profiler_is_on();
  const uint64_t launches = run->counters->launches;
  if (traced) {
    tl_tracing_begin_step(run);
  }
  const tl_status status = issue_step(run, out_transfer);
  if (traced) {
    tl_tracing_end_step(run->counters->launches - launches);
  }
  return status;
}

// Issues a graph or a step, and moves on unless that is a transfer for the host.
static tl_status issue_next(tl_run *run, tl_transfer *out_transfer) {
  const bool checked = tl_run_is_checked(run);
  if (starts_graph_range(run)) {
    const size_t end = run->replay->graph_ranges[run->next_graph_range].end;
    bool replayed = false;
    if (checked) {
      tl_checker_enter(run, end);
    }
    TL_TRY(tl_graphs_issue(run, run->next_graph_range++, &replayed));
    if (replayed) {
      run->next_step = end;
      return TL_OK;
    }
  }
  if (checked) {
    tl_checker_enter(run, run->next_step + 1);
  }
  TL_TRY(issue_traced_step(run, out_transfer));
  run->next_step += !out_transfer->size;
  return TL_OK;
}

enum { CALLS_PER_BATCH = 3 };

tl_status tl_run_issue(tl_run *run, tl_transfer *out_transfer) {
  const tl_program *program = run->program;
  if (run->next_step == 0) {
    tl_lane_count_calls(run->lane, program->step_count + CALLS_PER_BATCH * program->batch_count);
    TL_TRY(start(run));
  }
  tl_status status = TL_OK;
  while (run->next_step < program->step_count && !out_transfer->size && status == TL_OK) {
    status = issue_next(run, out_transfer);
  }
  if (tl_run_is_checked(run)) {
    tl_checker_leave(run);
  }
  return status == TL_OK ? TL_OK : tl_run_name_step(run, status);
}
