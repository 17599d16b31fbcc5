// Clean-ups that follow the last uses of an object. One whose queue is busy waits with the watcher,
// so that it keeps no thread and holds no other back.
#ifndef SEMAPHORES_CLEAN_UP_H_
#define SEMAPHORES_CLEAN_UP_H_

#include "semaphores/fences.h"

typedef struct tl_clean_up {
  // Its owner sets these.
  tl_fences uses;
  bool stalls;  // It makes a driver call that waits for all of the device's work.

  tl_workers *workers;
  void (*run)(tl_task *task);
  tl_task task;
  tl_heap_node node;  // In the `clean_ups` of the lane that it waits for, by ticket.
} tl_clean_up;

// Runs `run` with the clean-up's task, as tl_workers_post() does, once its uses have completed or
// the device is lost. It clears them first. Call it with no lock held.
void tl_clean_up_post(tl_workers *workers, tl_clean_up *clean_up, void (*run)(tl_task *task));

#endif  // SEMAPHORES_CLEAN_UP_H_
