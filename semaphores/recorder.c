#include "semaphores/recorder.h"

#include "base/clock.h"
#include "semaphores/lanes.h"

// A record that another thread has not made within this is taken to be behind a full stream.
enum { RECORD_PATIENCE_NS = 50000000 };

// True if the caller is the one to have record_wanted() run.
static bool claim(tl_recorder *recorder) {
  const uint64_t ticket = tl_lane_fence(recorder->lane).ticket;
  const bool claimed = atomic_compare_exchange_strong(&recorder->wanted, &(uint64_t){0}, ticket);
  if (claimed) {
    recorder->since = tl_now_ns();
    tl_lanes_retain(recorder->lane->owner);
  }
  return claimed;
}

static void record_wanted(tl_errand *errand) {
  tl_recorder *recorder = TL_CONTAINER(errand, tl_recorder, errand);
  (void)tl_fence_record_late((tl_fence){recorder->lane, recorder->wanted});
  recorder->since = 0;
  recorder->wanted = 0;
  tl_lanes_release(recorder->lane->owner);
}

static void record_for_polls(tl_task *task) { record_wanted(TL_CONTAINER(task, tl_errand, task)); }

void tl_lane_post_record(tl_lane *lane) {
  if (claim(&lane->for_polls)) {
    tl_workers_post(lane->owner->workers, TL_SERIES_RECORDS, &lane->for_polls.errand.task,
                    record_for_polls);
  }
}

// Gives the record a thread of its own, or makes it here if there is none. False if that thread is
// still at it by the deadline.
static bool hand_over(tl_fence fence, uint64_t deadline) {
  tl_lane *lane = fence.lane;
  const uint64_t start = tl_now_ns();
  const tl_spinner spinner = tl_spinner_start(deadline);
  tl_recorder *recorder = &lane->for_waits;
  for (bool asked = false; lane->recorded < fence.ticket && (recorder->wanted || !asked);) {
    if (!asked && claim(recorder)) {
      asked = true;
      if (!tl_workers_start(lane->owner->workers, &recorder->errand, record_wanted)) {
        record_wanted(&recorder->errand);
      }
    } else if (!tl_spinner_again(&spinner) && !tl_nap(start, deadline)) {
      return false;
    }
  }
  return true;
}

static uint64_t end_of_patience(const tl_recorder *recorder) {
  const uint64_t since = recorder->since;
  return (since ? since : tl_now_ns()) + RECORD_PATIENCE_NS;
}

// False if waiting for the poll's record again would be in vain.
static bool await_polls_record(tl_fence fence) {
  tl_lane *lane = fence.lane;
  if (tl_workers_series_is_deferred(lane->owner->workers, TL_SERIES_RECORDS)) {
    (void)hand_over(fence, end_of_patience(&lane->for_waits));
    return false;
  }
  const uint64_t start = tl_now_ns();
  const tl_spinner spinner = tl_spinner_start(TL_FOREVER);
  const uint64_t deadline = end_of_patience(&lane->for_polls), wanted = lane->for_polls.wanted;
  while (wanted && lane->for_polls.wanted == wanted) {
    if (start >= deadline || (!tl_spinner_again(&spinner) && !tl_nap(start, deadline))) {
      return false;
    }
  }
  return true;
}

bool tl_fence_record_soon(tl_fence fence) {
  // The worker may be at an earlier record the first time.
  for (int tries = 2; tries && !tl_fence_try_record(fence) && await_polls_record(fence);) {
    --tries;
  }
  return fence.lane->recorded >= fence.ticket;
}

bool tl_fence_await_record(tl_fence fence, uint64_t deadline) {
  // Nobody counts a wrapped stream's calls, so its records are always made directly.
  return fence.lane->wrapped || !tl_lane_may_fill(fence.lane, 0) || hand_over(fence, deadline);
}
