// Event records that other threads make, because a full stream would block the one that wants them.
#ifndef SEMAPHORES_RECORDER_H_
#define SEMAPHORES_RECORDER_H_

#include "semaphores/lane.h"

// Has a worker record the lane's present end, unless one is at an earlier record.
void tl_lane_post_record(tl_lane *lane);

// tl_fence_try_record(), but it waits until 50 ms after the worker was asked. So a caller with
// several fences tries them all first. With no thread it records here, so it holds no lock that
// other queues need.
bool tl_fence_record_soon(tl_fence fence);

// Where the stream may be full, has another thread try to make the record, and gives false if that
// thread is still at it by the deadline. Otherwise tl_fence_record() can follow.
bool tl_fence_await_record(tl_fence fence, uint64_t deadline);

#endif  // SEMAPHORES_RECORDER_H_
