// A lane: one CUDA stream, and the tickets that tell how far its work has got.
//
// Ticket n stands for everything that was on the stream before the lane's nth event record. A
// ticket can be handed out before that record is made, at no cost; whoever needs the event makes it
// then. Lanes live as long as their device and are passed from queue to queue, so a (lane, ticket)
// pair is a plain value that needs no reference. Any thread may call anything here.
#ifndef SEMAPHORES_LANE_H_
#define SEMAPHORES_LANE_H_

#include "base/min_heap.h"
#include "base/spinlock.h"
#include "base/workers.h"
#include "driver/context.h"

// The most queues that a device can have at once.
enum { TL_MAX_LANES = 1024 };

typedef struct tl_event tl_event;
typedef struct tl_lanes tl_lanes;

// Runs, with no lock held, once its ticket has completed or the device is lost.
typedef struct tl_completion {
  struct tl_completion *next;
  uint64_t ticket;
  void (*run)(struct tl_completion *completion);
} tl_completion;

// A record that another thread makes, since a full stream would block it.
typedef struct tl_recorder {
  struct tl_lane *lane;
  _Atomic uint64_t wanted;  // The ticket, or 0 while nobody is at it.
  _Atomic uint64_t since;   // When it was asked for, or 0.
  tl_errand errand;
} tl_recorder;

typedef struct tl_lane {
  tl_lanes *owner;
  tl_context *context;
  // Its own; or while it is `wrapped` the caller's; or while it has none, its device's idle stream.
  // These change under both `record_lock` and `stream_lock`, so anything but the queue that has the
  // lane uses the stream under one of those. Only the first is held across calls that can block.
  CUstream _Atomic stream;
  atomic_bool wrapped;
  // A capture may begin on it: it is the caller's, and not the legacy stream; or it is the lane's
  // own, and another queue has wrapped it.
  atomic_bool capturable;
  atomic_bool lent;  // Its queue has given the stream to the caller, whose calls nobody counts.
  tl_spinlock stream_lock;
  CUstream own_stream;
  uint32_t index;  // In its owner.
  int priority;
  _Atomic uint64_t joined_capture;  // The id of the last that tl_capture_join() gave for it.

  // How many queues have had it; and the ticket of all that came before the latest, or 0 for a
  // moment.
  _Atomic uint64_t tenure, first_ticket;

  // Guarded by the owner's lock.
  bool released;     // By its queue, and not yet idle.
  bool awaits_idle;  // `on_idle` is queued.
  tl_completion on_idle;
  tl_dlist idle_link;  // Among the owner's idle lanes.

  // About how many calls its queue has made on the stream, and how many of those have completed.
  _Atomic uint64_t calls, completed_calls;
  tl_recorder for_polls, for_waits;  // The first shares its threads with other lanes.

  // completed <= recorded <= reserved. A ticket is reserved just before its record is made.
  _Atomic uint64_t reserved, recorded, completed;
  tl_spinlock record_lock;  // Keeps records in ticket order. Taken before `lock`.

  tl_spinlock lock;  // Guards the fields below, and is never held across a driver call.
  tl_event **ring;   // The event of each ticket in (completed, recorded], at ticket % ring_size.
  size_t ring_size;
  tl_event *spare;
  tl_completion *first_completion, *last_completion;  // In ticket order.
  uint64_t watched;                                   // The watcher runs until this has completed.
  bool watching;
  tl_errand watch_errand;
  tl_min_heap clean_ups;  // That wait for it. See clean_up.h.
  tl_errand clean_up_errand;

  // Its track in the trace file, or 0. The queue that has the lane sets the first two.
  uint32_t track;
  char track_label[TL_LABEL_SIZE];
  _Atomic uint64_t track_end;  // When its latest slice ended.

  // For each lane of the device, a ticket that this stream already waits for.
  _Atomic uint64_t awaited[TL_MAX_LANES];
} tl_lane;

typedef struct tl_fence {
  tl_lane *lane;  // NULL is a fence that has completed.
  uint64_t ticket;
} tl_fence;

// Inside a scope of the context.
tl_status tl_lane_create(tl_lanes *owner, uint32_t index, int priority, tl_lane **out_lane);
void tl_lane_destroy(tl_lane *lane);

// Inside a scope, for a lane that no queue has. The first gives it a new stream, and the second
// destroys its stream and its spare events, and leaves it on the device's idle stream.
tl_status tl_lane_renew_stream(tl_lane *lane, int priority);
void tl_lane_shed_stream(tl_lane *lane, CUstream idle_stream);

// Moves the lane to the caller's stream, or back to its own. Later work runs after the earlier.
// Only during a capture does the second give false, and change nothing.
tl_status tl_lane_wrap(tl_lane *lane, CUstream stream);
bool tl_lane_unwrap(tl_lane *lane);

// Counts calls that the lane's queue is about to make on the stream. The queue is locked.
static inline void tl_lane_count_calls(tl_lane *lane, uint64_t count) {
  const uint64_t before = atomic_load_explicit(&lane->calls, memory_order_relaxed);
  atomic_store_explicit(&lane->calls, before + count, memory_order_relaxed);
}

// Tells a checker that the caller may now know of the lane's work. See checker.h.
static inline void tl_lane_observe(const tl_lane *lane) {
  if (lane->context->driver->checker) {
    lane->context->driver->checker->observe(lane->stream);
  }
}

// For a call on another queue's stream that cannot be refused. Blocks while that is being captured.
CUstream tl_lane_lock_stream(tl_lane *lane);
void tl_lane_unlock_stream(tl_lane *lane);

// The fence of everything that is on the stream now.
static inline tl_fence tl_lane_fence(tl_lane *lane) {
  return (tl_fence){lane, atomic_load(&lane->reserved) + 1};
}

// Whether the host already knows that the fence has completed. Makes no driver call.
static inline bool tl_fence_seen(tl_fence fence) {
  return !fence.lane ||
         atomic_load_explicit(&fence.lane->completed, memory_order_acquire) >= fence.ticket;
}

// Whether work put on `lane` now would run after the fence. Makes no driver call.
static inline bool tl_lane_is_after(const tl_lane *lane, tl_fence fence) {
  return fence.lane == lane || tl_fence_seen(fence) ||
         (fence.lane->owner == lane->owner &&
          atomic_load(&lane->awaited[fence.lane->index]) >= fence.ticket);
}

// Whether this many more calls on the stream could block. Makes no driver call.
bool tl_lane_may_fill(const tl_lane *lane, uint64_t calls);

// Whether it may be full, with more than a few records still to complete. It never blocks.
bool tl_lane_is_backed_up(tl_lane *lane);

// Whether all the work that its queue counted has completed, and false for a wrapped stream. It
// never blocks. The caller may have put work on the stream too, so nothing waits for the lane on
// its word.
bool tl_lane_seems_idle(tl_lane *lane);

// Whether work that its queue counted is still running, and true for a wrapped stream. An event
// that is pending behind no such work, as one that asked about the stream may be, does not count.
bool tl_lane_is_at_work(tl_lane *lane);

// The dearer question for a wrapped stream: whether an event that is recorded now completes soon.
// It records none behind one that is still pending, or on the legacy stream.
bool tl_lane_proves_idle(tl_lane *lane);

// Makes the fence's event record, unless it has been made.
tl_status tl_fence_record(tl_fence fence);

// The same, after the call that wanted it may have returned. By then the caller may be capturing
// even a stream that it has only been lent.
tl_status tl_fence_record_late(tl_fence fence);

// tl_fence_record() without blocking: true if it has been made. Where the stream may be full, or
// is lent, another thread makes it soon.
bool tl_fence_try_record(tl_fence fence);

// Asks the driver whether the fence has completed, trying to record it first. It never blocks.
bool tl_fence_poll(tl_fence fence);

// The same, again and again for as long as an idle stream needs to pass an event.
bool tl_fence_completes_soon(tl_fence fence);

// tl_fence_poll() for one of many fences. `busy`, zero at first, remembers one that has not
// completed, which answers for the later ones of its lane without a driver call.
static inline bool tl_fence_poll_once(tl_fence fence, tl_fence *busy) {
  if (fence.lane == busy->lane && fence.ticket >= busy->ticket) {
    return false;
  }
  const bool completed = tl_fence_poll(fence);
  *busy = completed ? *busy : fence;
  return completed;
}

// Blocks until the fence has completed, and so through a capture that keeps it from being recorded.
// Gives TL_TIMEOUT or TL_DEVICE_LOST; with a deadline of TL_FOREVER it has no other way to fail.
tl_status tl_fence_wait(tl_fence fence, uint64_t deadline);

// Blocks in one of the driver's own synchronising calls until all that is on the stream now has
// completed. The driver's pools notice only those: a query that succeeds does not count. Gives
// TL_INVALID_STATE, and synchronises nothing, if its record meets a capture.
tl_status tl_lane_synchronize(tl_lane *lane);

// Orders later work on `lane` after the fence, which is on the same GPU. During a capture of the
// lane the host waits for it instead.
tl_status tl_lane_stream_wait(tl_lane *lane, tl_fence fence);

// Queues a completion for a recorded ticket, no lower than any queued before. False, with nothing
// queued, if it is already due.
bool tl_lane_add_completion(tl_lane *lane, tl_completion *completion);

// Runs the completions that are known to be due. Call it with no lock held.
void tl_lane_retire(tl_lane *lane);

// Has the watcher poll the lane's events, and run its completions, up to a recorded fence. False if
// that has to wait until a thread can be started.
bool tl_fence_watch(tl_fence fence);

// The same, only so that a released queue's lane comes back. After the device's close nothing needs
// that, and the watcher's reference would let the device outlive its last handle.
void tl_fence_watch_while_open(tl_fence fence);

#endif  // SEMAPHORES_LANE_H_
