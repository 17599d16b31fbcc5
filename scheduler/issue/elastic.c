#include "scheduler/issue/elastic.h"

#include <assert.h>
#include <string.h>

#include "pool/backend/sleep.h"

// The buffer behind a use, looking through a parameter. NULL if the run itself allocates it.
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
  if (!tl_pool_set_has_sleepers(program->device->pool_set)) {
    return TL_OK;
  }
  for (const tl_command *command = program->commands;
       command < program->commands + program->command_count; ++command) {
    tl_status status = TL_OK;
    uint32_t operand = 0;
    if (command->kind == TL_COMMAND_ALLOC &&
        tl_use_at(&program->uses, command->memory.use)->buffer->size) {
      status = tl_pool_check_awake(command->memory.pool);
    } else if (command->kind == TL_COMMAND_RESIZE) {
      status = check_use(run, command->memory.use);
    }
    while (status == TL_OK && operand < command->access_count &&
           (status = check_use(run, program->accesses[command->first_access + operand].buffer)) ==
               TL_OK) {
      ++operand;
    }
    if (status != TL_OK) {
      return tl_run_name_command(run, command, operand, status);
    }
  }
  return TL_OK;
}

bool tl_ends_resize_interval(const tl_program *program, const tl_command *command) {
  return command->kind == TL_COMMAND_RESIZE ||
         (command->kind == TL_COMMAND_FREE &&
          (tl_use_at(&program->uses, command->memory.use)->buffer->traits & TL_TRAIT_GROWABLE));
}

// Extends the extents of the growable buffers that the command touches.
static void note_extents(tl_run *run, const tl_command *command, uint32_t *count) {
  for (uint32_t i = 0; i < command->access_count; ++i) {
    const tl_access *access = &run->program->accesses[command->first_access + i];
    uint64_t offset = 0;
    const tl_buffer *buffer = outside_buffer(run, access->buffer, &offset);
    if (!buffer || !(buffer->traits & TL_TRAIT_GROWABLE)) {
      continue;
    }
    // The index may be left over from an earlier interval.
    uint32_t *index = &run->pin_of_use[access->buffer];
    if (*index >= *count || run->pins[*index].buffer != buffer) {
      *index = (*count)++;
      run->pins[*index] = (tl_pin){buffer, 0, command->index};
    }
    const uint64_t extent = access->to_end ? 0 : offset + tl_region_last(&access->region) + 1;
    if (extent > run->pins[*index].extent) {
      run->pins[*index] = (tl_pin){buffer, extent, command->index};
    }
  }
}

tl_status tl_run_pin(tl_run *run, size_t first_step) {
  const tl_program *program = run->program;
  assert(run->pin_count == 0);
  uint32_t count = 0;
  for (const tl_step *step = &program->steps[first_step];
       step < program->steps + program->step_count &&
       !tl_ends_resize_interval(program, tl_program_command(program, step, 0));
       ++step) {
    for (uint32_t i = 0; i < step->count; ++i) {
      note_extents(run, tl_program_command(program, step, i), &count);
    }
  }
  for (; run->pin_count < count; ++run->pin_count) {
    const tl_pin *pin = &run->pins[run->pin_count];
    const tl_status status = tl_buffer_pin(pin->buffer, run->lane, pin->extent);
    if (status != TL_OK) {
      return TL_FAIL(status, "command %u: %s", pin->command, tl_last_error());
    }
  }
  return TL_OK;
}

void tl_run_unpin(tl_run *run) {
  while (run->pin_count > 0) {
    tl_growable_unpin(tl_growable_of(run->pins[--run->pin_count].buffer), run->lane);
  }
}

tl_status tl_run_enter_elastic(tl_run *run) {
  run->sleep_reader = tl_sleep_reader_enter(run->program->device->pool_set);
  TL_TRY(tl_run_check_awake(run));
  if (!(tl_run_traits(run) & TL_TRAIT_GROWABLE) || !run->program->step_count) {
    return TL_OK;
  }
  memset(run->pin_of_use, 0, run->program->uses.count * sizeof *run->pin_of_use);
  return tl_run_pin(run, 0);
}

void tl_run_leave_elastic(tl_run *run) {
  tl_run_unpin(run);
  tl_sleep_reader_leave(run->program->device->pool_set, run->sleep_reader);
  run->sleep_reader = 0;
}
