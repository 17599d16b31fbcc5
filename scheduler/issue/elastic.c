#include "scheduler/issue/elastic.h"

#include "pool/backend/sleep.h"

// The buffer behind a use, looking through a parameter. NULL if the run does not find it there.
static const tl_buffer *outside_buffer(const tl_run *run, uint32_t number, uint64_t *out_offset) {
  const tl_use *use = tl_use_at(&run->program->uses, number);
  return use->allocates ? NULL : tl_run_look_through(run, use, out_offset);
}

static tl_status check_use(const tl_run *run, uint32_t number) {
  const tl_buffer *buffer = outside_buffer(run, number, &(uint64_t){0});
  const bool has_memory = buffer && (buffer->traits & TL_TRAIT_ELASTIC) &&
                          buffer->state != TL_BUFFER_UNBOUND && buffer->block;
  return has_memory ? tl_pool_check_awake(buffer->heap->pool) : TL_OK;
}

tl_status tl_run_check_awake(const tl_run *run) {
  const tl_program *program = run->program;
  if (!tl_gate_has_sleepers(program->device->pool_set)) {
    return TL_OK;
  }
  for (size_t i = 0; i < program->access_count; ++i) {
    TL_TRY(check_use(run, program->accesses[i].buffer));
  }
  for (const tl_command *command = program->commands;
       command < program->commands + program->command_count; ++command) {
    if (command->kind == TL_COMMAND_ALLOC &&
        tl_use_at(&program->uses, command->memory.use)->buffer->size) {
      TL_TRY(tl_pool_check_awake(command->memory.pool));
    } else if (command->kind == TL_COMMAND_RESIZE) {
      TL_TRY(check_use(run, command->memory.use));
    }
  }
  return TL_OK;
}

bool tl_ends_resize_interval(const tl_program *program, const tl_command *command) {
  return command->kind == TL_COMMAND_RESIZE ||
         (command->kind == TL_COMMAND_FREE &&
          (tl_use_at(&program->uses, command->memory.use)->buffer->traits & TL_TRAIT_GROWABLE));
}

// Adds the growable buffers that the command touches to the run's claims.
static void note_reach(tl_run *run, const tl_command *command) {
  for (uint32_t i = 0; i < command->access_count; ++i) {
    const tl_access *access = &run->program->accesses[command->first_access + i];
    uint64_t offset = 0;
    const tl_buffer *buffer = outside_buffer(run, access->buffer, &offset);
    if (!buffer || !(buffer->traits & TL_TRAIT_GROWABLE)) {
      continue;
    }
    // The slot may be left over from an earlier stretch.
    uint32_t *slot = &run->claims[access->buffer].slot;
    if (*slot >= run->noted || run->claims[*slot].buffer != buffer) {
      *slot = run->noted++;
      run->claims[*slot].buffer = buffer;
      run->claims[*slot].reach = 0;
    }
    if (command->kind == TL_COMMAND_MATMUL || !access->to_end) {
      run->claims[*slot].reach =
          tl_max(run->claims[*slot].reach, offset + tl_region_last(&access->region) + 1);
    }
  }
}

static tl_status claim_from(tl_run *run, size_t first_step, tl_lane *lane) {
  const tl_program *program = run->program;
  run->noted = 0;
  for (const tl_step *step = &program->steps[first_step];
       step < program->steps + program->step_count &&
       !tl_ends_resize_interval(program, tl_program_command(program, step, 0));
       ++step) {
    for (uint32_t i = 0; i < step->count; ++i) {
      note_reach(run, tl_program_command(program, step, i));
    }
  }
  for (; run->claimed < run->noted; ++run->claimed) {
    const tl_claim *claim = &run->claims[run->claimed];
    TL_TRY(tl_growable_claim(claim->buffer, lane, claim->reach));
  }
  return TL_OK;
}

tl_status tl_run_enter_elastic(tl_run *run, tl_lane *lane) {
  run->pass = tl_gate_enter(run->program->device->pool_set);
  TL_TRY(tl_run_check_awake(run));
  if (!(tl_run_traits(run) & TL_TRAIT_GROWABLE) || !run->program->step_count) {
    return TL_OK;
  }
  for (uint32_t i = 0; i < run->program->uses.count; ++i) {
    run->claims[i].slot = 0;
  }
  return claim_from(run, 0, lane);
}

void tl_run_end_resize_interval(tl_run *run, tl_lane *lane) {
  while (run->claimed > 0) {
    tl_growable_release(tl_growable_of(run->claims[--run->claimed].buffer), lane);
  }
}

tl_status tl_run_claim_next_resize_interval(tl_run *run, tl_lane *lane) {
  return claim_from(run, run->next_step + 1, lane);
}

void tl_run_leave_elastic(tl_run *run, tl_lane *lane) {
  tl_run_end_resize_interval(run, lane);
  tl_gate_leave(run->program->device->pool_set, run->pass);
  run->pass = 0;
}
