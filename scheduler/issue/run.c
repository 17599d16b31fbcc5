#include "scheduler/issue/run.h"

#include "base/alloc.h"
#include "pool/buffer/residency.h"
#include "scheduler/debug/tracing.h"
#include "scheduler/issue/call.h"
#include "scheduler/issue/elastic.h"
#include "scheduler/issue/graphs.h"
#include "scheduler/issue/launches.h"
#include "scheduler/issue/prefetch.h"
#include "scheduler/issue/replay.h"

static bool frees_outside(const tl_use *use) { return use->frees && !use->allocates; }

static void revoke_frees(const tl_use_set *uses, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    if (frees_outside(tl_use_at(uses, i))) {
      tl_buffer_revoke_free(tl_use_at(uses, i)->buffer);
    }
  }
}

// A set that has begun may already have notified its waiter, which cannot be taken back. So it
// begins only once both sets have been admitted.
static tl_status admit(tl_run *run, tl_program *program, tl_bindings *bindings, bool ready[2]) {
  tl_dlist_init(&run->buffers.link);
  tl_dlist_init(&run->bound_buffers.link);
  TL_TRY(tl_use_set_admit(&program->uses, &ready[0]));
  tl_status status = bindings ? tl_use_set_admit(&bindings->uses, &ready[1]) : TL_OK;
  run->program = program;
  run->bindings = bindings;
  if (status == TL_OK && (tl_run_traits(run) & TL_TRAIT_ELASTIC) &&
      (status = tl_run_check_awake(run)) != TL_OK && bindings) {
    tl_use_set_end(&bindings->uses, &run->bound_buffers, (tl_fence){0});
  }
  if (status != TL_OK) {
    tl_use_set_end(&program->uses, &run->buffers, (tl_fence){0});
    run->program = NULL;
  }
  return status;
}

tl_status tl_run_begin(tl_run *run, tl_program *program, tl_bindings *bindings) {
  tl_use_set *uses = &program->uses;
  TL_TRY(TL_RESERVE(run->late, run->late_capacity, program->temporaries + program->parameters));
  if ((uses->traits | (bindings ? bindings->uses.traits : 0)) & TL_TRAIT_GROWABLE) {
    TL_TRY(TL_RESERVE(run->claims, run->claim_capacity, uses->count));
  }
  tl_status status = TL_OK;
  uint32_t claimed = 0;
  bool ready[] = {true, true};
  while (program->frees > program->temporaries && claimed < uses->count && status == TL_OK) {
    const tl_use *use = tl_use_at(uses, claimed);
    status = frees_outside(use) ? tl_buffer_claim_free(use->buffer) : TL_OK;
    claimed += status == TL_OK;
  }
  if (status != TL_OK || (status = admit(run, program, bindings, ready)) != TL_OK) {
    revoke_frees(uses, claimed);
    return status;
  }
  for (uint32_t i = 0; i < program->temporaries; ++i) {
    run->late[i] = (tl_late_address){0};
  }
  tl_ref(&program->refs);
  run->replay = tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH ? NULL : program->replay;
  run->next_step = run->next_graph_range = 0;
  run->ready_sets = ready[0] + ready[1];
  if (bindings) {
    tl_ref(&bindings->refs);
  }
  if (!ready[0]) {
    tl_use_set_await(uses, &run->buffers);
  }
  if (bindings && !ready[1]) {
    tl_use_set_await(&bindings->uses, &run->bound_buffers);
  }
  return TL_OK;
}

tl_buffer *tl_run_look_through(const tl_run *run, const tl_use *use, uint64_t *out_offset) {
  const tl_binding *binding = use->is_parameter ? &run->bindings->of[use->number] : NULL;
  *out_offset = binding ? binding->offset : 0;
  return binding ? tl_use_at(&run->bindings->uses, binding->use)->buffer : use->buffer;
}

tl_buffer *tl_run_buffer(const tl_run *run, const tl_command *command, uint32_t operand,
                         uint64_t *out_offset) {
  const tl_access *access = &run->program->accesses[command->first_access + operand];
  tl_buffer *buffer =
      tl_run_look_through(run, tl_use_at(&run->program->uses, access->buffer), out_offset);
  *out_offset += access->region.offset;
  return buffer;
}

void tl_run_describe_utility(const tl_run *run, const tl_command *command,
                             tl_utility_launch *out_launch) {
  const tl_kernels *kernels = run->program->device->kernels;
  const tl_access *sides = &run->program->accesses[command->first_access];
  const tl_region *region = &sides[0].region;
  const uint64_t target = tl_run_address(run, command, 0);
  if (command->kind == TL_COMMAND_FILL) {
    tl_kernels_describe_fill(kernels, target, region->width, command->pattern, out_launch);
  } else {
    tl_kernels_describe_copy_rows(kernels, target, region->pitch, tl_run_address(run, command, 1),
                                  sides[1].region.pitch, region->width, region->rows, out_launch);
  }
}

static void give_block(tl_block **block, tl_lane *lane) {
  if (*block) {
    tl_pool_free_block_after(*block, lane);
    *block = NULL;
  }
}

// Orders the lane after the allocs, and finds the addresses that are known before the first step.
static tl_status start(tl_run *run, tl_lane *lane) {
  tl_program *program = run->program;
  TL_TRY(tl_use_set_stream_wait(&program->uses, lane));
  TL_TRY(run->bindings ? tl_use_set_stream_wait(&run->bindings->uses, lane) : TL_OK);
  for (uint32_t i = 0; run->bindings && i < program->parameters; ++i) {
    const tl_binding *binding = &run->bindings->of[i];
    run->late[program->temporaries + i].address =
        tl_use_at(&run->bindings->uses, binding->use)->buffer->address + binding->offset;
  }
  TL_TRY(tl_run_traits(run) & TL_TRAIT_ELASTIC ? tl_run_enter_elastic(run, lane) : TL_OK);
  const tl_replay *replay = run->replay;
  if (!replay || !replay->pool) {
    return TL_OK;
  }
  // One block can be harder to find than many, and step by step needs none.
  if (program->arena_refused ||
      tl_pool_alloc_block(replay->pool, lane, replay->arena_bytes, NULL, &run->arena) != TL_OK) {
    program->arena_refused = true;
    run->replay = NULL;
    return tl_context_check(lane->context);
  }
  for (uint32_t i = 0; i < program->temporaries; ++i) {
    run->late[i].address = run->arena->address + replay->offsets[i];
  }
  return TL_OK;
}

static tl_status issue_memory(tl_run *run, const tl_command *command, tl_lane *lane,
                              bool in_order) {
  const tl_use_set *uses = &run->program->uses;
  const tl_use *use = tl_use_at(uses, command->memory.use);
  const bool is_alloc = command->kind == TL_COMMAND_ALLOC;
  if (tl_ends_resize_interval(run->program, command)) {
    tl_run_end_resize_interval(run, lane);
    TL_TRY(command->kind == TL_COMMAND_RESIZE
               ? tl_growable_resize(use->buffer, lane, command->memory.size)
               : tl_buffer_free(use->buffer, &(tl_free_site){lane, in_order, uses}));
    return tl_run_claim_next_resize_interval(run, lane);
  }
  if (!tl_use_is_temporary(use)) {
    return is_alloc ? tl_buffer_bind(use->buffer, command->memory.pool, lane)
                    : tl_buffer_free(use->buffer, &(tl_free_site){lane, in_order, uses});
  }
  tl_late_address *late = &run->late[use->number];
  if (is_alloc && use->buffer->size && !run->arena) {
    TL_TRY(tl_pool_alloc_block(command->memory.pool, lane, use->buffer->size, use->buffer,
                               &late->block));
    late->address = late->block->address;
    if (use->buffer->traits & TL_TRAIT_AUTO_PREFETCH) {
      tl_residency_forget(use->buffer, 0, use->buffer->size);
    }
  } else {
    give_block(&late->block, lane);
  }
  return TL_OK;
}

// The driver's own copy between two places in host memory blocks until the stream has reached it.
static bool is_on_host(const tl_run *run, const tl_command *command, uint32_t operand) {
  return (tl_run_traits(run) & TL_TRAIT_HOST_RESIDENT) &&
         (tl_run_buffer(run, command, operand, &(uint64_t){0})->traits & TL_TRAIT_HOST_RESIDENT);
}

static tl_status issue_transfer(const tl_run *run, const tl_command *command, tl_lane *lane,
                                tl_transfer *out_transfer) {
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
    tl_utility_launch utility;
    tl_run_describe_utility(run, command, &utility);
    return tl_launch_issue(device->context, &utility.launch, lane->stream, true);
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

static tl_status issue_step(tl_run *run, tl_lane *lane, bool in_order, tl_queue_counters *counters,
                            tl_transfer *out_transfer) {
  const tl_step *step = &run->program->steps[run->next_step];
  const tl_command *command = tl_program_command(run->program, step, 0);
  switch (command->kind) {
    case TL_COMMAND_ALLOC:
    case TL_COMMAND_FREE:
    case TL_COMMAND_RESIZE:
      return issue_memory(run, command, lane, in_order);
    case TL_COMMAND_PREFETCH:
      return tl_prefetch_issue(run, command, lane, counters);
    case TL_COMMAND_MATMUL:
    case TL_COMMAND_DISPATCH:
    case TL_COMMAND_NATIVE:
      if (tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH) {
        TL_TRY(tl_prefetch_operands(run, step, lane, counters));
      }
      return command->kind == TL_COMMAND_MATMUL ? tl_launches_issue(run, step, lane, counters)
                                                : tl_call_issue(run, command, lane);
    case TL_COMMAND_DELAY:
      return tl_kernels_delay(run->program->device->kernels, lane->stream, command->duration_ns);
    default:
      return issue_transfer(run, command, lane, out_transfer);
  }
}

static bool starts_graph_range(const tl_run *run) {
  return run->replay && run->next_graph_range < run->replay->graph_range_count &&
         run->replay->graph_ranges[run->next_graph_range].first == run->next_step;
}

tl_status tl_run_issue(tl_run *run, tl_lane *lane, bool in_order, tl_queue_counters *counters,
                       tl_transfer *out_transfer) {
  if (run->next_step == 0) {
    TL_TRY(start(run, lane));
  }
  while (run->next_step < run->program->step_count) {
    bool replayed = false;
    if (starts_graph_range(run)) {
      TL_TRY(tl_graphs_issue(run, run->next_graph_range++, lane, counters, &replayed));
    }
    if (replayed) {
      run->next_step = run->replay->graph_ranges[run->next_graph_range - 1].end;
      continue;
    }
    const bool traced = tl_profiler_is_on();
    const uint64_t launches = counters->launches;
    if (traced) {
      tl_tracing_begin_step(run);
    }
    const tl_status status = issue_step(run, lane, in_order, counters, out_transfer);
    if (traced) {
      tl_tracing_end_step(counters->launches - launches);
    }
    TL_TRY(status);
    if (out_transfer->size) {
      break;
    }
    ++run->next_step;
  }
  return TL_OK;
}

void tl_run_end(tl_run *run, tl_lane *lane, tl_error *error) {
  tl_program *program = run->program;
  if (!program) {
    return;
  }
  tl_use_set *uses = &program->uses;
  if (run->pass) {
    tl_run_leave_elastic(run, lane);
  }
  for (uint32_t i = 0; error && (program->allocs || program->frees) && i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (tl_use_is_temporary(use)) {
      give_block(&run->late[use->number].block, lane);
    } else if (use->allocates) {
      tl_buffer_fail(use->buffer, error);
    } else if (use->frees) {
      tl_buffer_revoke_free(use->buffer);
    }
  }
  tl_use_set_end(uses, &run->buffers, tl_lane_fence(lane));
  give_block(&run->arena, lane);
  if (run->bindings) {
    tl_use_set_end(&run->bindings->uses, &run->bound_buffers, tl_lane_fence(lane));
    tl_bindings_release(run->bindings);
  }
  run->program = NULL;
  tl_program_release(program);
}
