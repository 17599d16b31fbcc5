#include "scheduler/run.h"

#include <string.h>

#include "base/alloc.h"
#include "scheduler/launches.h"
#include "scheduler/prefetch.h"

static bool frees_outside(const tl_use *use) { return use->frees && !use->allocates; }

static void revoke_frees(const tl_use_set *uses, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    if (frees_outside(tl_use_at(uses, i))) {
      tl_buffer_revoke_free(tl_use_at(uses, i)->buffer);
    }
  }
}

tl_status tl_run_begin(tl_run *run, tl_program *program) {
  tl_use_set *uses = &program->uses;
  if (program->temporaries > run->temporary_capacity) {
    TL_TRY(tl_grow((void *)&run->temporaries, &run->temporary_capacity, program->temporaries,
                   sizeof(tl_block *)));
  }
  tl_status status = TL_OK;
  uint32_t claimed = 0;
  while (program->frees > program->temporaries && claimed < uses->count && status == TL_OK) {
    const tl_use *use = tl_use_at(uses, claimed);
    status = frees_outside(use) ? tl_buffer_claim_free(use->buffer) : TL_OK;
    claimed += status == TL_OK;
  }
  if (status != TL_OK || (status = tl_use_set_begin(uses, &run->buffers)) != TL_OK) {
    revoke_frees(uses, claimed);
    return status;
  }
  for (uint32_t i = 0; i < program->temporaries; ++i) {
    run->temporaries[i] = NULL;
  }
  tl_ref(&program->refs);
  run->program = program;
  run->next_step = 0;
  return TL_OK;
}

static void give_temporary(tl_run *run, uint32_t number, tl_lane *lane) {
  if (run->temporaries[number]) {
    tl_pool_give_after(run->temporaries[number], lane);
    run->temporaries[number] = NULL;
  }
}

static tl_status issue_memory(tl_run *run, const tl_command *command, tl_lane *lane,
                              bool in_order) {
  const tl_use_set *uses = &run->program->uses;
  const tl_use *use = tl_use_at(uses, command->memory.use);
  const bool is_alloc = command->kind == TL_COMMAND_ALLOC;
  if (!tl_use_is_temporary(use)) {
    return is_alloc ? tl_buffer_bind(use->buffer, command->memory.pool, lane)
                    : tl_buffer_free(use->buffer, &(tl_free_site){lane, in_order, uses});
  }
  if (is_alloc && use->buffer->size) {
    return tl_pool_take(command->memory.pool, lane, use->buffer->size, use->buffer,
                        &run->temporaries[use->temporary]);
  }
  give_temporary(run, use->temporary, lane);
  return TL_OK;
}

// The driver's own copy would block the host until the stream had reached it.
static bool copies_within_host(const tl_program *program, const tl_command *command) {
  const tl_use_set *uses = &program->uses;
  const tl_access *sides = &program->accesses[command->first_access];
  return (uses->traits & TL_TRAIT_HOST_RESIDENT) &&
         (tl_use_at(uses, sides[0].buffer)->buffer->traits &
          tl_use_at(uses, sides[1].buffer)->buffer->traits & TL_TRAIT_HOST_RESIDENT);
}

static tl_status issue_transfer(const tl_run *run, const tl_command *command, tl_lane *lane,
                                tl_transfer *out_transfer) {
  const tl_program *program = run->program;
  const tl_device *device = program->device;
  const uint64_t address = tl_program_address(program, command, 0, run->temporaries);
  const tl_region *region = &program->accesses[command->first_access].region;
  const uint64_t size = region->width * region->rows;
  if (command->kind == TL_COMMAND_FILL) {
    return tl_kernels_fill(device->kernels, lane->stream, address, size, command->pattern);
  }
  if (command->kind == TL_COMMAND_COPY) {
    const uint64_t source = tl_program_address(program, command, 1, run->temporaries);
    const uint64_t source_pitch = program->accesses[command->first_access + 1].region.pitch;
    return region->rows == 1 && !copies_within_host(program, command)
               ? TL_CU(device->context, memcpy_dtod_async, address, source, size, lane->stream)
               : tl_kernels_copy_rows(device->kernels, lane->stream, address, region->pitch, source,
                                      source_pitch, region->width, region->rows);
  }
  const tl_snapshot *snapshot = &command->host.snapshot;
  void *borrowed = command->host.borrowed;
  const tl_transfer transfer = {
      .staging = device->staging,
      .lane = lane,
      .host = borrowed ? borrowed : snapshot->pageable,
      .address = address,
      .size = size,
      .on_host = {region->width, borrowed ? command->host.pitch : region->width},
      .on_device = {region->width, region->pitch},
      .download = command->kind == TL_COMMAND_DOWNLOAD};
  if (snapshot->pieces) {
    return tl_snapshot_upload_rows(snapshot, &transfer);
  }
  *out_transfer = transfer;
  return TL_OK;
}

tl_status tl_run_issue(tl_run *run, tl_lane *lane, bool in_order, tl_queue_counters *counters,
                       tl_transfer *out_transfer) {
  tl_program *program = run->program;
  if (run->next_step == 0) {
    TL_TRY(tl_use_set_follow(&program->uses, lane));
  }
  for (; run->next_step < program->step_count; ++run->next_step) {
    const tl_step *step = &program->steps[run->next_step];
    const tl_command *command = tl_program_command(program, step, 0);
    switch (command->kind) {
      case TL_COMMAND_ALLOC:
      case TL_COMMAND_FREE:
        TL_TRY(issue_memory(run, command, lane, in_order));
        break;
      case TL_COMMAND_PREFETCH:
        TL_TRY(tl_prefetch_issue(run, command, lane, counters));
        break;
      case TL_COMMAND_MATMUL:
        if (tl_prefetch_is_automatic(program)) {
          TL_TRY(tl_prefetch_operands(run, step, lane, counters));
        }
        TL_TRY(tl_launches_issue(program, step, lane, run->temporaries, counters));
        break;
      case TL_COMMAND_DELAY:
        TL_TRY(tl_kernels_delay(program->device->kernels, lane->stream, command->duration_ns));
        break;
      default:
        TL_TRY(issue_transfer(run, command, lane, out_transfer));
        if (out_transfer->size) {
          return TL_OK;
        }
    }
  }
  return TL_OK;
}

void tl_run_end(tl_run *run, tl_lane *lane, tl_error *error) {
  tl_program *program = run->program;
  if (!program) {
    return;
  }
  tl_use_set *uses = &program->uses;
  for (uint32_t i = 0; error && (program->allocs || program->frees) && i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (tl_use_is_temporary(use)) {
      give_temporary(run, use->temporary, lane);
    } else if (use->allocates) {
      tl_buffer_fail(use->buffer, error);
    } else if (use->frees) {
      tl_buffer_revoke_free(use->buffer);
    }
  }
  tl_use_set_end(uses, &run->buffers, tl_lane_mark(lane));
  run->program = NULL;
  tl_program_drop(program);
}
