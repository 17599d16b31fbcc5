// The one place that knows about the caller's stream captures.
//
// No event can be recorded on a stream that is being captured, and its work runs whenever the
// caller launches the graph. So what that work needs is set up on a helper lane, which the host
// waits for, and is kept until the driver says that the graph and its executables are gone.
#ifndef SEMAPHORES_CAPTURE_H_
#define SEMAPHORES_CAPTURE_H_

#include "semaphores/fences.h"
#include "semaphores/lanes.h"

// ---- Questions, which leave this thread's message alone ----

// The legacy stream counts as captured while a call on it would spoil another stream's capture.
bool tl_stream_is_captured(tl_context *context, CUstream stream);
bool tl_lane_is_captured_slowly(tl_lane *lane);

static inline bool tl_lane_is_captured(tl_lane *lane) {
  return (atomic_load_explicit(&lane->wrapped, memory_order_relaxed) ||
          atomic_load_explicit(&lane->capturable, memory_order_relaxed)) &&
         tl_lane_is_captured_slowly(lane);
}

// The same, but a stream that the caller has only been lent is asked too. It is for the calls that
// a pool makes on the streams of its heaps, which it can put off.
static inline bool tl_lane_is_in_any_capture(tl_lane *lane) {
  return lane->lent ? tl_lane_is_captured_slowly(lane) : tl_lane_is_captured(lane);
}

// Whether the fence cannot be recorded before a capture has ended. This thread may be the one that
// has to end it.
static inline bool tl_fence_is_behind_capture(tl_fence fence) {
  return fence.lane->recorded < fence.ticket && tl_lane_is_in_any_capture(fence.lane);
}

bool tl_fences_are_behind_capture(const tl_fences *fences);

// ---- Refusing and waiting ----

static inline tl_status tl_lane_check_capture(tl_lane *lane) {
  return tl_lane_is_captured(lane) ? TL_FAIL(TL_INVALID_STATE, "a wrapped stream is being captured")
                                   : TL_OK;
}

// Refuses whenever a fence can be behind a capture, so it ends a loop that waits for such a fence.
tl_status tl_lanes_check_captures(tl_lanes *lanes);

void tl_lane_await_end_of_capture(tl_lane *lane);

// tl_lane_stream_wait() for a lane that is being captured.
tl_status tl_capture_wait(tl_lane *lane, tl_fence fence);

// ---- Joining a capture ----

typedef struct tl_capture {
  tl_refcount refs;  // The graph has one.
  tl_lanes *lanes;
  uint64_t id;
  tl_dlist link;  // In its lanes, and guarded by their lock.
  tl_errand ended;
  atomic_bool keeps_kernels;  // The scheduler's: one of `kept` keeps the device's modules loaded.

  tl_spinlock lock;  // Guards the rest.
  tl_task_queue kept;
  tl_dlist scratch;  // The scheduler's: memory that later commands of the capture can reuse.
} tl_capture;

// Gives the lane's capture with a reference, or NULL if there is none. Refuses one that cannot be
// joined.
tl_status tl_capture_find(tl_lane *lane, tl_capture **out_capture);

// The same, for a call on the lane's queue. It also waits for a record that another thread began
// before the capture did: NVIDIA's driver 580 can crash if the capture ends during that record.
tl_status tl_capture_join(tl_lane *lane, tl_capture **out_capture);

// Safe under any lock but the lanes' own. Accepts NULL.
void tl_capture_release(tl_capture *capture);

// Runs the task, as a deferred one, once the graph is gone and all of its launches have finished.
void tl_capture_keep(tl_capture *capture, tl_task *task, void (*run)(tl_task *task));

#endif  // SEMAPHORES_CAPTURE_H_
