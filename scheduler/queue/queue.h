// A queue from the inside: its lane, and its jobs before and after they are issued.
#ifndef SCHEDULER_QUEUE_QUEUE_H_
#define SCHEDULER_QUEUE_QUEUE_H_

#include "scheduler/queue/turns.h"
#include "scheduler/state/device_state.h"
#include "tideline/queue.h"

// Shared by reference count: the caller has one reference, and each job has one.
struct tl_queue {
  tl_refcount refs;
  tl_device *device;
  tl_lane *lane;
  char label[TL_LABEL_SIZE];
  bool in_order;
  bool isolated;          // See TL_QUEUE_ISOLATED.
  bool never_parks;       // It refuses work that would park.
  bool on_legacy_stream;  // It wraps the legacy default stream.
  tl_dlist link;          // In the device's queues, and guarded by its lock.
  tl_loss_listener listener;
  tl_task task;        // For the loss of the device, then for destruction.
  tl_turns transfers;  // Of suspended jobs.
  tl_turns wake_ups,
      failures;  // Of jobs that are ready or have failed, if the finder may not block.

  // Nothing holds direct calls back, so they need not take `lock`.
  atomic_bool open_to_direct_calls;
  // The ticket of the latest alloc's fence. It is recorded before more work is issued, or other
  // queues that use the buffer would wait for that work too.
  _Atomic uint64_t last_alloc_ticket;

  // Guards the fields below, and is held while a job is issued. No thread holds two queues' locks.
  pthread_mutex_t lock;
  pthread_cond_t progress;  // A job has left `pending`.
  size_t finishers;         // Threads that wait for that.
  tl_dlist pending;         // Jobs that are not yet issued, in order.
  tl_fence last_issued;
  uint64_t calls_at_record;  // Of an isolated queue: its lane's count when it last made a record.
  tl_task continuation;      // Issues the rest of an isolated queue's ready jobs.
  bool continues;            // That task is queued.
  tl_error
      *_Atomic error;  // Set with `issued_lock` held, and cleared with both, so either keeps it.
  tl_error *_Atomic closed;  // What cancels its jobs, once the device has been closed.
  tl_queue_counters counters;
  uint64_t matmul_launches;  // See tl_run.

  // Guards the rest. It is never held across a call that blocks, so a completion never waits for a
  // thread that is stuck in the driver. Taken after `lock`.
  tl_spinlock issued_lock;
  tl_dlist issued;  // Jobs whose signals are promised, or whose waits could still fail.
  struct tl_job
      *_Atomic overdue;  // Retained. They have failed, and `pending` does not show that yet.
  tl_dlist spare;        // Finished jobs, kept so that a warm submit allocates nothing.
  size_t spare_count;
  bool released;  // By the caller, so no later call retires its jobs, and the watcher has to.
};

// Does not run this thread's tasks at its end.
tl_status tl_queue_new(tl_device *device, const tl_queue_options *options, tl_queue **out_queue);

// Safe under any lock: destruction is deferred.
void tl_queue_release_deferred(tl_queue *queue);

// The queue that listens, or NULL if something else does.
tl_queue *tl_queue_of_listener(tl_loss_listener *listener);

// Unlocks the queue after any change to `pending`, `error` or `closed`.
void tl_queue_unlock(tl_queue *queue);

// Cancels the pending jobs with `error`, and refuses new ones.
void tl_queue_close(tl_queue *queue, tl_error *error);

// Blocks until the jobs submitted so far have been issued or have failed, and gives their end.
tl_status tl_queue_await_issue(tl_queue *queue, uint64_t deadline, tl_fence *out_end);

// Refuses work on a device that is lost or closed, or from a native function.
tl_status tl_queue_check_open(tl_queue *queue);

// Gives the error that an in-order queue holds.
tl_status tl_queue_check_no_error(tl_queue *queue);

#endif  // SCHEDULER_QUEUE_QUEUE_H_
