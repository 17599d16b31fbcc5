// Deferred tasks: how one object acts on another without nesting their locks or recursing.
//
// Code that holds a lock defers a task to its own thread. Every public call runs the deferred
// tasks, in a loop, after it has dropped its locks and before it sleeps or returns.
#ifndef BASE_TASK_H_
#define BASE_TASK_H_

#include "base/status.h"

// Embedded in its owner, which keeps it alive and queues it once at a time.
typedef struct tl_task {
  struct tl_task *next;
  void (*run)(struct tl_task *task);
} tl_task;

typedef struct tl_task_queue {
  tl_task *first, *last;
} tl_task_queue;

void tl_task_push(tl_task_queue *queue, tl_task *task);
tl_task *tl_task_pop(tl_task_queue *queue);  // NULL if it is empty.

void tl_defer(tl_task *task, void (*run)(tl_task *task));
bool tl_has_deferred(void);

// Runs this thread's tasks, and those that they defer. Call it with no lock held, and not from a
// deferred task, which would recurse.
void tl_run_deferred(void);

// Gives this thread's tasks to the caller.
tl_task_queue tl_take_deferred(void);

// Brackets the caller's code where it runs under a lock of the library. Meanwhile no task runs, and
// tl_check_unlocked() refuses the public calls that could wait for that lock.
void tl_set_locked_callback(bool running);
tl_status tl_check_unlocked(const char *call);

// The end of a public call: runs the tasks, and returns `status` with its message intact.
tl_status tl_return(tl_status status);

#endif  // BASE_TASK_H_
