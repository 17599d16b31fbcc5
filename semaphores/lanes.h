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

  // Guards adding lanes, and the fields up to `count`. No other lock is taken under it.
  pthread_mutex_t lock;
  tl_dlist idle;  // Those that still have their streams come first, the newest at the front.
  uint32_t idle_streams;
  CUstream idle_stream;  // For the idle lanes that have none, or NULL.
  tl_dlist captures;
  tl_lane *_Atomic helper;  // See capture.h.
  _Atomic uint32_t next_to_poll;
  _Atomic uint32_t count;
  tl_lane *all[TL_MAX_LANES];  // Entries below `count` never change.
};

// Retains the context.
tl_status tl_lanes_create(tl_context *context, tl_lanes **out_lanes);
tl_lanes *tl_lanes_retain(tl_lanes *lanes);

// Safe under any lock: destruction is deferred.
void tl_lanes_release(tl_lanes *lanes);

// Gives a queue an idle lane or a new one, with this priority in the driver's numbers. Recycling
// takes it back, wrapped or not, and reuses it once its records have completed.
tl_status tl_lanes_acquire(tl_lanes *lanes, int priority, tl_lane **out_lane);
void tl_lanes_recycle(tl_lane *lane);

// The lane that sets captures up. No queue ever has it.
tl_status tl_lanes_helper(tl_lanes *lanes, tl_lane **out_lane);

// Blocks until everything that is on any of the streams now has completed, or the device is lost.
void tl_lanes_drain(tl_lanes *lanes);

// tl_lane_observe() for each of them, after a drain that the caller asked for.
void tl_lanes_observe(tl_lanes *lanes);

// Polls the next `most` lanes in turn, and runs the completions that are due. That is what lets
// released queues go, and their lanes be reused. Call it with no lock held.
void tl_lanes_retire(tl_lanes *lanes, uint32_t most);

#endif  // SEMAPHORES_LANES_H_
