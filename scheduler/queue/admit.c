#include "scheduler/queue/admit.h"

static tl_status check_commands(const tl_program *program, bool captured) {
  for (size_t i = 0; program->gemm_count < program->command_count && i < program->command_count;
       ++i) {
    const tl_command *command = &program->commands[i];
    if (tl_command_is_staged(command)) {
      return TL_FAIL(
          captured ? TL_INVALID_STATE : TL_NOT_READY,
          "command %u is a staged transfer, which %s; copy through a pinned buffer instead",
          command->index,
          captured ? "a captured graph cannot hold" : "a wrapped queue cannot wait for");
    }
    if (captured && command->kind == TL_COMMAND_RESIZE) {
      return TL_FAIL(TL_INVALID_STATE, "command %u is a resize, which a captured graph cannot hold",
                     command->index);
    }
  }
  return TL_OK;
}

// A buffer that has its memory never loses it, so the answer holds for the run that follows.
static tl_status check_bound(const tl_list *list) {
  const bool unbound = tl_use_set_has_unbound(&list->program->uses) ||
                       (list->bindings && tl_use_set_has_unbound(&list->bindings->uses));
  return unbound ? TL_FAIL(TL_NOT_READY,
                           "the list names a buffer whose alloc has not been issued, which a "
                           "wrapped queue or a preparation cannot wait for")
                 : TL_OK;
}

tl_status tl_queue_begin_run(tl_queue *queue, tl_list *list, tl_run *run, atomic_size_t *blockers) {
  run->lane = queue->lane;
  run->in_order = queue->in_order;
  run->counters = &queue->counters;
  run->matmul_launches = &queue->matmul_launches;
  TL_TRY(tl_list_plan(list));
  TL_TRY(queue->never_parks ? check_commands(list->program, run->capture != NULL) : TL_OK);
  TL_TRY(queue->never_parks || !blockers ? check_bound(list) : TL_OK);
  TL_TRY(tl_run_begin(run, list->program, list->bindings, blockers));
  list->submitted = true;
  return TL_OK;
}
