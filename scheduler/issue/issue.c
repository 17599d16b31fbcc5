#include "scheduler/issue/issue.h"

#include "pool/buffer/residency.h"
#include "scheduler/issue/elastic.h"
#include "scheduler/issue/graphs.h"
#include "scheduler/issue/kernel.h"
#include "scheduler/issue/launches.h"
#include "scheduler/issue/prefetch.h"
#include "scheduler/issue/tracing.h"
#include "scheduler/program/replay.h"

// Orders the lane after the allocs, and finds the addresses that are known before the first step.
static tl_status start(tl_run *run) {
  tl_lane *lane = run->lane;
  tl_program *program = run->program;
  TL_TRY(tl_use_set_stream_wait(&program->uses, lane));
  TL_TRY(run->bindings ? tl_use_set_stream_wait(&run->bindings->uses, lane) : TL_OK);
  for (uint32_t i = 0; run->bindings && i < program->parameters; ++i) {
    const tl_binding *binding = &run->bindings->of[i];
    run->late[program->temporaries + i].address =
        tl_use_at(&run->bindings->uses, binding->use)->buffer->address + binding->offset;
  }
  TL_TRY(tl_run_traits(run) & TL_TRAIT_ELASTIC ? tl_run_enter_elastic(run) : TL_OK);
  const tl_replay *replay = run->replay;
  if (!replay || !replay->pool) {
    return TL_OK;
  }
  // One large block may not fit where the temporaries do, one by one.
  if (program->block_refused ||
      tl_pool_alloc_block(replay->pool, lane, replay->block_bytes, NULL, &run->block) != TL_OK) {
    program->block_refused = true;
    run->replay = NULL;
    return tl_context_check(lane->context);
  }
  for (uint32_t i = 0; i < program->temporaries; ++i) {
    run->late[i].address = run->block->address + replay->offsets[i];
  }
  return TL_OK;
}

static tl_status issue_memory(tl_run *run, const tl_command *command) {
  tl_lane *lane = run->lane;
  const tl_use_set *uses = &run->program->uses;
  const tl_use *use = tl_use_at(uses, command->memory.use);
  const bool is_alloc = command->kind == TL_COMMAND_ALLOC;
  if (tl_ends_resize_interval(run->program, command)) {
    tl_run_unpin(run);
    TL_TRY(command->kind == TL_COMMAND_RESIZE
               ? tl_growable_resize(use->buffer, lane, command->memory.size)
               : tl_buffer_free(use->buffer, &(tl_free_site){lane, run->in_order, uses}));
    return tl_run_pin(run, run->next_step + 1);
  }
  if (!tl_use_is_temporary(use)) {
    return is_alloc ? tl_buffer_bind(use->buffer, command->memory.pool, lane)
                    : tl_buffer_free(use->buffer, &(tl_free_site){lane, run->in_order, uses});
  }
  tl_late_address *late = &run->late[use->number];
  if (is_alloc && use->buffer->size && !run->block) {
    TL_TRY(tl_pool_alloc_block(command->memory.pool, lane, use->buffer->size, use->buffer,
                               &late->block));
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
  *out_transfer = transfer;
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
      return tl_prefetch_issue(run, command);
    case TL_COMMAND_MATMUL:
    case TL_COMMAND_DISPATCH:
    case TL_COMMAND_NATIVE:
    case TL_COMMAND_ROUTE:
    case TL_COMMAND_COMBINE:
      if (tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH) {
        TL_TRY(tl_prefetch_operands(run, step));
      }
      return command->kind == TL_COMMAND_MATMUL ? tl_launches_issue(run, step)
                                                : command->kind == TL_COMMAND_NATIVE ? tl_call_native(run, command) : tl_kernel_issue(run, command);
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

tl_status tl_run_issue(tl_run *run, tl_transfer *out_transfer) {
  if (run->next_step == 0) {
    TL_TRY(start(run));
  }
  while (run->next_step < run->program->step_count) {
    bool replayed = false;
    if (starts_graph_range(run)) {
      TL_TRY(tl_graphs_issue(run, run->next_graph_range++, &replayed));
    }
    if (replayed) {
      run->next_step = run->replay->graph_ranges[run->next_graph_range - 1].end;
      continue;
    }
    const bool traced = tl_profiler_is_on();
    const uint64_t launches = run->counters->launches;
    if (traced) {
      tl_tracing_begin_step(run);
    }
    const tl_status status = issue_step(run, out_transfer);
    if (traced) {
      tl_tracing_end_step(run->counters->launches - launches);
    }
    TL_TRY(status);
    if (out_transfer->size) {
      break;
    }
    ++run->next_step;
  }
  return TL_OK;
}
