// The lanes of one device, and the threads that wait on them.
#ifndef SEMAPHORES_LANES_H_
#define SEMAPHORES_LANES_H_

#include "semaphores/lane.h"

// Shared by reference count: whoever keeps a fence keeps this alive.
struct tl_lanes {
  tl_refcount refs;
  tl_context *context;
  tl_workers *workers;
  tl_task destroy_task;
  uint32_t trace_group;  // The device's tracks in the trace file, or 0.

  pthread_mutex_t lock;  // Guards adding lanes, and their `taken`.
  _Atomic uint32_t count;
  tl_lane *all[TL_MAX_LANES];  // Entries below `count` never change.
};

// Retains the context.
tl_status tl_lanes_create(tl_context *context, tl_lanes **out_lanes);
tl_lanes *tl_lanes_retain(tl_lanes *lanes);

// Safe under any lock: destruction is deferred.
void tl_lanes_release(tl_lanes *lanes);

// Gives a queue an idle lane of this priority, in the driver's numbers, or a new one.
tl_status tl_lanes_acquire(tl_lanes *lanes, int priority, tl_lane **out_lane);
void tl_lanes_recycle(tl_lane *lane);

// Blocks until everything that is on any of the streams now has completed, or the device is lost.
void tl_lanes_drain(tl_lanes *lanes);

// tl_lane_check_capture() for every lane.
tl_status tl_lanes_check_captures(tl_lanes *lanes);

// Polls every lane and runs the completions that are due. Call it with no lock held.
void tl_lanes_retire(tl_lanes *lanes);

#endif  // SEMAPHORES_LANES_H_
