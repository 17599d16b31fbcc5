#include "scheduler/issue/run.h"

#include <assert.h>

#include "base/alloc.h"
#include "scheduler/issue/captured.h"
#include "scheduler/issue/elastic.h"

static bool frees_outside(const tl_use *use) { return use->frees && !use->allocates; }

static void revoke_frees(const tl_use_set *uses, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    if (frees_outside(tl_use_at(uses, i))) {
      tl_buffer_revoke_free(tl_use_at(uses, i)->buffer);
    }
  }
}

tl_status tl_run_name_command(const tl_run *run, const tl_command *command, uint32_t operand,
                              tl_status status) {
  const bool is_memory = command->kind == TL_COMMAND_ALLOC || command->kind == TL_COMMAND_FREE ||
                         command->kind == TL_COMMAND_RESIZE;
  const tl_buffer *buffer = is_memory ? tl_use_at(&run->program->uses, command->memory.use)->buffer
                            : command->access_count
                                ? tl_run_buffer(run, command, operand, &(uint64_t){0})
                                : NULL;
  const char *label = buffer ? buffer->label : NULL;
  return status == TL_DEVICE_LOST ? status
                                  : TL_FAIL(status, "command %u%s%s%s: %s", command->index,
                                            label ? ", on the buffer '" : "", label ? label : "",
                                            label ? "'" : "", tl_last_error());
}

// The message has the buffer's label already.
static TL_COLD tl_status name_use_after_free(const tl_run *run, tl_status status) {
  const tl_program *program = run->program;
  for (const tl_command *command = program->commands;
       command < program->commands + program->command_count; ++command) {
    for (uint32_t i = 0; i < command->access_count; ++i) {
      if (tl_run_buffer(run, command, i, &(uint64_t){0})->state == TL_BUFFER_FREED) {
        return TL_FAIL(status, "command %u: %s", command->index, tl_last_error());
      }
    }
  }
  return status;
}

// Admits both use sets or neither. Waiting comes afterwards, since a notification cannot be undone.
static tl_status admit(tl_run *run, tl_program *program, tl_bindings *bindings, bool may_wait,
                       bool ready[2]) {
  tl_dlist_init(&run->buffers.link);
  tl_dlist_init(&run->bound_buffers.link);
  run->program = program;
  run->bindings = bindings;
  tl_status status = tl_use_set_admit(&program->uses, &ready[0]);
  const bool admitted = status == TL_OK;
  status = admitted && bindings ? tl_use_set_admit(&bindings->uses, &ready[1]) : status;
  if (status != TL_OK) {
    status = name_use_after_free(run, status);
  } else {
    if (!may_wait && !(ready[0] && ready[1])) {
      status = TL_FAIL(TL_INVALID_STATE, "the list names a buffer whose alloc has failed");
    } else if (tl_run_traits(run) & TL_TRAIT_ELASTIC) {
      status = tl_run_check_awake(run);
    }
    if (status != TL_OK && bindings) {
      tl_use_set_end(&bindings->uses, &run->bound_buffers, (tl_fence){0});
    }
  }
  if (status != TL_OK && admitted) {
    tl_use_set_end(&program->uses, &run->buffers, (tl_fence){0});
  }
  run->program = status == TL_OK ? program : NULL;
  return status;
}

tl_status tl_run_begin(tl_run *run, tl_program *program, tl_bindings *bindings,
                       atomic_size_t *blockers) {
  assert(!run->program && !run->block && !run->pin_count);
  tl_use_set *uses = &program->uses;
  TL_TRY(TL_RESERVE(run->late, run->late_capacity, program->temporaries + program->parameters));
  if ((uses->traits | (bindings ? bindings->uses.traits : 0)) & TL_TRAIT_GROWABLE) {
    run->grants_before = tl_growable_grant_count();
    TL_TRY(TL_RESERVE(run->pins, run->pin_capacity, uses->count));
    TL_TRY(TL_RESERVE(run->pin_of_use, run->pin_of_use_capacity, uses->count));
  }
  tl_status status = TL_OK;
  uint32_t claimed = 0;
  bool ready[] = {true, true};
  while (program->frees > program->temporaries && claimed < uses->count && status == TL_OK) {
    const tl_use *use = tl_use_at(uses, claimed);
    status = frees_outside(use) ? tl_buffer_reserve_free(use->buffer) : TL_OK;
    claimed += status == TL_OK;
  }
  if (status != TL_OK ||
      (status = admit(run, program, bindings, blockers != NULL, ready)) != TL_OK) {
    revoke_frees(uses, claimed);
    return status;
  }
  for (uint32_t i = 0; i < program->temporaries; ++i) {
    run->late[i] = (tl_late_address){0};
  }
  tl_ref(&program->refs);
  run->replay =
      run->capture || (tl_run_traits(run) & TL_TRAIT_AUTO_PREFETCH) ? NULL : program->replay;
  run->next_step = run->next_graph_range = 0;
  if (bindings) {
    tl_ref(&bindings->refs);
  }
  if (blockers && !ready[0]) {
    ++*blockers;
    tl_use_set_await(uses, &run->buffers);
  }
  if (blockers && bindings && !ready[1]) {
    ++*blockers;
    tl_use_set_await(&bindings->uses, &run->bound_buffers);
  }
  return TL_OK;
}

tl_buffer *tl_run_buffer(const tl_run *run, const tl_command *command, uint32_t operand,
                         uint64_t *out_offset) {
  const tl_access *access = &run->program->accesses[command->first_access + operand];
  tl_buffer *buffer =
      tl_run_look_through(run, tl_use_at(&run->program->uses, access->buffer), out_offset);
  *out_offset += access->region.offset;
  return buffer;
}

void tl_run_free_block(const tl_run *run, tl_block **block) {
  if (*block && run->capture) {
    tl_captured_free(run, *block);
  } else if (*block) {
    tl_pool_free_block_after(*block, run->lane);
  }
  *block = NULL;
}

void tl_run_end(tl_run *run, tl_error *error) {
  tl_program *program = run->program;
  if (!program) {
    return;
  }
  tl_use_set *uses = &program->uses;
  run->origin = 0;
  if (run->sleep_reader) {
    tl_run_leave_elastic(run);
  }
  for (uint32_t i = 0; error && (program->allocs || program->frees) && i < uses->count; ++i) {
    const tl_use *use = tl_use_at(uses, i);
    if (tl_use_is_temporary(use)) {
      tl_run_free_block(run, &run->late[use->number].block);
    } else if (use->allocates) {
      tl_buffer_fail(use->buffer, error);
    } else if (use->frees) {
      tl_buffer_revoke_free(use->buffer);
    }
  }
  tl_use_set_end(uses, &run->buffers, tl_lane_fence(run->lane));
  tl_run_free_block(run, &run->block);
  if (run->bindings) {
    tl_use_set_end(&run->bindings->uses, &run->bound_buffers, tl_lane_fence(run->lane));
    tl_bindings_release(run->bindings);
  }
  run->program = NULL;
  tl_program_release(program);
}

void tl_run_destroy(tl_run *run) {
  assert(!run->program);
  tl_free(run->late);
  tl_free(run->pins);
  tl_free(run->pin_of_use);
}
