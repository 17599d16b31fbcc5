// Tasks of one queue that run one at a time, so that a queue which is stuck keeps one thread at
// most.
#ifndef SCHEDULER_QUEUE_TURNS_H_
#define SCHEDULER_QUEUE_TURNS_H_

#include "base/spinlock.h"
#include "base/workers.h"
#include "tideline/types.h"

typedef struct tl_turns {
  // The queue sets these.
  tl_queue *queue;
  tl_series series;
  bool
      awaits_room;  // While the stream is backed up they wait with the watcher, and keep no thread.

  tl_errand runner;
  tl_spinlock lock;  // Guards the rest. No other lock is taken under it.
  tl_task_queue tasks;
  bool running;
} tl_turns;

// Has one of the library's threads run the task in its turn. Safe under any lock.
void tl_turns_post(tl_turns *turns, tl_task *task, void (*run)(tl_task *task));

#endif  // SCHEDULER_QUEUE_TURNS_H_
