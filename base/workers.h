// Threads that start on demand, for tasks that block. A task never waits for another's thread.
#ifndef BASE_WORKERS_H_
#define BASE_WORKERS_H_

#include "base/task.h"

typedef struct tl_workers tl_workers;

tl_status tl_workers_create(tl_workers **out_workers);

// Runs the task on an idle thread or a new one, then the tasks that it deferred. Fails only if a
// thread is needed and cannot be started.
tl_status tl_workers_post(tl_workers *workers, tl_task *task, void (*run)(tl_task *task));

// Has another thread run this thread's deferred tasks. After a stop, or if it cannot, runs them
// here.
void tl_workers_take_over_deferred(tl_workers *workers);

typedef enum tl_serial {
  TL_SERIAL_CALLBACKS,  // The caller's own code.
  TL_SERIAL_CLEAN_UPS,  // Giving back what stalls behind the device.
  TL_SERIAL_COUNT,
} tl_serial;

// Runs the task after those given to the same series before it, and never two at once. It cannot
// fail: after a stop, or if no thread can be started, this thread takes the series on as deferred
// work.
void tl_workers_post_serial(tl_workers *workers, tl_serial serial, tl_task *task,
                            void (*run)(tl_task *task));

// Ends the threads once their tasks are done. It waits for that unless the caller is itself a
// worker, since two of those could wait for each other. Later tasks get threads that end with them.
void tl_workers_stop(tl_workers *workers);

// Does not wait.
void tl_workers_release(tl_workers *workers);

#endif  // BASE_WORKERS_H_
