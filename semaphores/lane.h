// A lane: one CUDA stream, and the tickets that tell how far its work has got.
//
// Ticket n stands for everything that was on the stream before the lane's nth event record. A
// ticket can be handed out before that record is made, at no cost; whoever needs the event makes it
// then. Lanes live as long as their device and are passed from queue to queue, so a (lane, ticket)
// pair is a plain value that needs no reference. Any thread may call anything here.
#ifndef SEMAPHORES_LANE_H_
#define SEMAPHORES_LANE_H_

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

typedef struct tl_lane {
  tl_lanes *owner;
  tl_context *context;
  // Its own, or while it is `wrapped` the caller's. Both change under `record_lock`, so anything
  // but the queue that has the lane uses the stream under that lock.
  CUstream _Atomic stream;
  atomic_bool wrapped;
  CUstream own_stream;
  uint32_t index;  // In its owner.
  int priority;
  bool taken;  // By a queue. Guarded by the owner's lock.

  // completed <= recorded <= claimed. A ticket is claimed just before its record is made.
  _Atomic uint64_t claimed, recorded, completed;
  tl_spinlock record_lock;  // Keeps records in ticket order. Taken before `lock`.

  tl_spinlock lock;  // Guards the fields below, and is never held across a driver call.
  tl_event **ring;   // The event of each ticket in (completed, recorded], at ticket % ring_size.
  size_t ring_size;
  tl_event *spare;
  tl_completion *first_completion, *last_completion;  // In ticket order.
  uint64_t watched;                                   // The watcher runs until this has completed.
  bool watching;
  tl_task watch_task;

  // Its track in the trace file, or 0. The queue that has the lane sets the first two.
  uint32_t track;
  char track_label[TL_LABEL_SIZE];
  _Atomic uint64_t track_end;  // When its latest slice ended.

  // For each lane of the device, a ticket that this stream already waits for.
  _Atomic uint64_t followed[TL_MAX_LANES];
} tl_lane;

typedef struct tl_fence {
  tl_lane *lane;  // NULL marks nothing.
  uint64_t ticket;
} tl_fence;

// Inside a scope of the context.
tl_status tl_lane_create(tl_lanes *owner, uint32_t index, int priority, tl_lane **out_lane);
void tl_lane_destroy(tl_lane *lane);

// Moves the lane to the caller's stream, or back to its own. Later work follows the earlier.
tl_status tl_lane_wrap(tl_lane *lane, CUstream stream);
tl_status tl_lane_unwrap(tl_lane *lane);

// Refuses a wrapped stream that is being captured: work would join the capture, and a query spoil
// it. Records and follows are refused then too, and a wait with no deadline lasts until it has
// ended.
tl_status tl_lane_check_capture_slowly(tl_lane *lane);

static inline tl_status tl_lane_check_capture(tl_lane *lane) {
  return atomic_load_explicit(&lane->wrapped, memory_order_relaxed)
             ? tl_lane_check_capture_slowly(lane)
             : TL_OK;
}

// The same as a question, which leaves this thread's message alone.
bool tl_lane_is_captured(tl_lane *lane);
void tl_lane_await_end_of_capture(tl_lane *lane);

// For a call on another queue's stream that cannot be refused. Blocks while that is being captured.
CUstream tl_lane_lock_stream(tl_lane *lane);
void tl_lane_unlock_stream(tl_lane *lane);

// The fence of everything that is on the stream now.
static inline tl_fence tl_lane_fence(tl_lane *lane) {
  return (tl_fence){lane, atomic_load(&lane->claimed) + 1};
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
          atomic_load(&lane->followed[fence.lane->index]) >= fence.ticket);
}

// Makes the fence's event record, unless it has been made.
tl_status tl_fence_record(tl_fence fence);

// Asks the driver whether the fence has completed, recording it first if need be.
bool tl_fence_poll(tl_fence fence);

// The same for one of many fences. `busy`, zero at first, remembers one that has not completed,
// which answers for the later ones of its lane without a driver call.
static inline bool tl_fence_poll_once(tl_fence fence, tl_fence *busy) {
  if (fence.lane == busy->lane && fence.ticket >= busy->ticket) {
    return false;
  }
  const bool completed = tl_fence_poll(fence);
  *busy = completed ? *busy : fence;
  return completed;
}

// Blocks until the fence has completed. Gives TL_TIMEOUT or TL_DEVICE_LOST; with a deadline of
// TL_FOREVER it has no other way to fail.
tl_status tl_fence_wait(tl_fence fence, uint64_t deadline);

// Blocks in one of the driver's own synchronising calls until all that is on the stream now has
// completed. The driver's pools notice only those: a query that succeeds does not count.
tl_status tl_lane_synchronize(tl_lane *lane);

// Orders later work on `lane` after the fence, which is on the same GPU.
tl_status tl_lane_stream_wait(tl_lane *lane, tl_fence fence);

// Queues a completion for a recorded ticket, no lower than any queued before. False, with nothing
// queued, if it is already due.
bool tl_lane_add_completion(tl_lane *lane, tl_completion *completion);

// Runs the completions that are known to be due. Call it with no lock held.
void tl_lane_retire(tl_lane *lane);

// Has a thread poll the lane's events, and run its completions, up to a recorded fence.
tl_status tl_fence_watch(tl_fence fence);

#endif  // SEMAPHORES_LANE_H_
