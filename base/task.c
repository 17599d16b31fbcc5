#include "base/task.h"

#include <string.h>

#include "base/inline.h"

static _Thread_local tl_task_queue deferred;
static _Thread_local bool in_locked_callback;

void tl_task_push(tl_task_queue *queue, tl_task *task) {
  task->next = NULL;
  if (queue->first) {
    queue->last->next = task;
  } else {
    queue->first = task;
  }
  queue->last = task;
}

tl_task *tl_task_pop(tl_task_queue *queue) {
  tl_task *task = queue->first;
  if (task) {
    queue->first = task->next;
  }
  return task;
}

void tl_defer(tl_task *task, void (*run)(tl_task *task)) {
  task->run = run;
  tl_task_push(&deferred, task);
}

bool tl_has_deferred(void) { return deferred.first != NULL; }

static TL_NEVER_INLINE void run_tasks(void) {
  // Tasks fail other work, which must not change what tl_last_error() tells this caller.
  char message[TL_MESSAGE_SIZE];
  const size_t size = strlen(tl_last_error()) + 1;
  memcpy(message, tl_last_error(), size);
  for (tl_task *task = tl_task_pop(&deferred); task; task = tl_task_pop(&deferred)) {
    task->run(task);
  }
  if (strcmp(message, tl_last_error()) != 0) {
    tl_set_message("%s", message);
  }
}

void tl_run_deferred(void) {
  if (deferred.first && !in_locked_callback) {
    run_tasks();
  }
}

void tl_set_locked_callback(bool running) { in_locked_callback = running; }

tl_status tl_check_unlocked(const char *call) {
  return in_locked_callback
             ? TL_FAIL(TL_INVALID_STATE, "%s: a native function may only ask for addresses", call)
             : TL_OK;
}

tl_status tl_return(tl_status status) {
  tl_run_deferred();
  return status;
}

tl_task_queue tl_take_deferred(void) {
  const tl_task_queue tasks = deferred;
  deferred = (tl_task_queue){0};
  return tasks;
}
