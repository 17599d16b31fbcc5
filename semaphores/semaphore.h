// A timeline semaphore from the inside: its value, the signals in flight, and who waits for it.
#ifndef SEMAPHORES_SEMAPHORE_H_
#define SEMAPHORES_SEMAPHORE_H_

#include "base/min_heap.h"
#include "semaphores/lanes.h"
#include "semaphores/promises.h"
#include "tideline/semaphore.h"

typedef enum tl_waiter_state {
  TL_WAITER_IDLE,            // In no semaphore.
  TL_WAITER_PARKED,          // Wants a promise, or the value.
  TL_WAITER_STREAM_WAITING,  // Has a promise, and still hears of a failure.
  TL_WAITER_WATCHING,        // Wants the value itself.
} tl_waiter_state;

// One wait. It belongs to whoever waits, who cancels it before freeing it. The semaphore's lock
// guards it in between.
typedef struct tl_waiter {
  tl_heap_node node;  // Its key is the value.
  tl_dlist link;
  tl_waiter_state state;
  const char *who;    // Of a host's wait, for the dump.
  tl_lane *lane;      // The lane that will wait for a promise.
  bool own_gpu_only;  // It ignores promises that it would have to park for.
  bool found;  // It was met by a look at work that had completed, and not by a signal being issued.
  tl_fence fence;  // The promise's, once there is one. Another device is retained until the cancel.

  // Runs under the semaphore's lock, so it only counts, wakes or defers. `error` is NULL when the
  // wait is met. A waiter that was met by a promise may be told of an error later.
  void (*notify)(struct tl_waiter *waiter, tl_error *error);
} tl_waiter;

struct tl_semaphore {
  tl_refcount refs;
  tl_lanes *home;
  char label[TL_LABEL_SIZE];
  tl_loss_listener listener;
  tl_task task;               // For the loss of the device, then for destruction.
  const tl_checker *checker;  // The driver's, which guards the log.
  tl_signal_log *signal_log;

  tl_spinlock lock;  // Guards the rest. The atomic fields may be read without it.
  _Atomic uint64_t value, highest_promise;
  tl_error *_Atomic error;
  tl_promises promises;
  tl_min_heap parked, watching;
  bool holds_thread;  // See tl_workers_hold(). It does while any waiter is watching.
  tl_dlist stream_waiters;

  tl_tree pending_signals;  // Of parked submissions, for a cancel to find them by.
};

tl_status tl_semaphore_new(tl_lanes *home, const tl_semaphore_options *options,
                           tl_semaphore **out_semaphore);

// Safe under any lock: destruction is deferred.
void tl_semaphore_release_deferred(tl_semaphore *semaphore);

// Asks the driver about the promises that could reach `value`. True if it has been reached.
bool tl_semaphore_poll(tl_semaphore *semaphore, uint64_t value);

// Refuses a signal at or below the value reached.
tl_status tl_semaphore_check_signal(tl_semaphore *semaphore, uint64_t value);

// A queue's wait, with `lane` and `notify` set. It is notified, perhaps within this call, as soon
// as the value is reached, or promised on the same GPU.
void tl_semaphore_stream_wait(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter);

// Refuses with TL_NOT_READY a wait on `lane` that would park. One that passes, and has
// `own_gpu_only` set, never does.
tl_status tl_semaphore_check_issued(tl_semaphore *semaphore, uint64_t value, const tl_lane *lane);

// A host's wait, with `notify` set. It is notified, perhaps within this call, when the value is
// reached. Fails, with the waiter idle, if no thread can be started to watch the GPU.
tl_status tl_semaphore_watch(tl_semaphore *semaphore, uint64_t value, tl_waiter *waiter);

// After this the waiter is not notified, and its fence is gone.
void tl_semaphore_cancel(tl_semaphore *semaphore, tl_waiter *waiter);
void tl_semaphore_cancel_locked(tl_semaphore *semaphore, tl_waiter *waiter);

// Publishes a promise whose fence has been recorded.
void tl_semaphore_promise(tl_semaphore *semaphore, tl_promise *promise);

// Withdraws a promise. Keeping it raises the value; breaking it fails the semaphore, and also suits
// a promise that was never published.
void tl_semaphore_keep(tl_semaphore *semaphore, tl_promise *promise);
void tl_semaphore_break(tl_semaphore *semaphore, tl_promise *promise, tl_error *error);

// The semaphore that listens, or NULL if something else does.
tl_semaphore *tl_semaphore_of_listener(tl_loss_listener *listener);

// Its label, or "unlabelled", for messages.
const char *tl_semaphore_name(const tl_semaphore *semaphore);

enum { TL_POINTS_DESCRIBED = 6 };

typedef struct tl_points_text {
  char text[(TL_POINTS_DESCRIBED + 1) * (TL_LABEL_SIZE + 24)];
} tl_points_text;

// Such as "uploaded 3, computed 2", for a profiler. It reads only the first TL_POINTS_DESCRIBED.
const char *tl_points_describe(const tl_point *points, size_t count, tl_points_text *out_text);

#endif  // SEMAPHORES_SEMAPHORE_H_
