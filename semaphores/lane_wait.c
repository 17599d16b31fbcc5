// Waiting for a lane's tickets: by completions, by the watcher, and by a thread that blocks.
#include "base/clock.h"
#include "base/math.h"
#include "base/profiler.h"
#include "semaphores/capture.h"
#include "semaphores/lanes.h"
#include "semaphores/recorder.h"

static bool is_due(const tl_lane *lane, uint64_t ticket) {
  return lane->completed >= ticket || lane->context->lost;
}

bool tl_lane_add_completion(tl_lane *lane, tl_completion *completion) {
  tl_spin_lock(&lane->lock);
  const bool queued = !is_due(lane, completion->ticket);
  if (queued) {
    completion->next = NULL;
    *(lane->first_completion ? &lane->last_completion->next : &lane->first_completion) = completion;
    lane->last_completion = completion;
  }
  tl_spin_unlock(&lane->lock);
  return queued;
}

void tl_lane_retire(tl_lane *lane) {
  tl_spin_lock(&lane->lock);
  tl_completion *due = lane->first_completion;
  size_t count = 0;
  while (lane->first_completion && is_due(lane, lane->first_completion->ticket)) {
    lane->first_completion = lane->first_completion->next;
    ++count;
  }
  tl_spin_unlock(&lane->lock);
  for (; count > 0; --count) {
    tl_completion *next = due->next;
    due->run(due);
    due = next;
  }
}

// If the stream has hung, no later event will cause the trace to be written.
static void flush_trace(void) {
  if (tl_profiler_is_on()) {
    tl_profiler_flush_if_due();
  }
}

// Polls the oldest ticket, never the watched one: a wait for an earlier one may come later.
static void watch(tl_errand *errand) {
  tl_lane *lane = TL_CONTAINER(errand, tl_lane, watch_errand);
  const uint64_t oldest = lane->completed + 1;
  const bool moved = oldest <= lane->recorded && tl_fence_poll((tl_fence){lane, oldest});
  tl_spin_lock(&lane->lock);
  const bool more = lane->watching = !is_due(lane, lane->watched);
  tl_spin_unlock(&lane->lock);
  tl_lane_retire(lane);
  flush_trace();
  if (more) {
    (void)tl_workers_poll(lane->owner->workers, errand, watch, moved);
  } else {
    tl_lanes_release(lane->owner);
  }
}

bool tl_fence_watch(tl_fence fence) {
  tl_lane *lane = fence.lane;
  tl_spin_lock(&lane->lock);
  const bool starts = fence.ticket > lane->watched && !lane->watching;
  lane->watching |= starts;
  lane->watched = tl_max(lane->watched, fence.ticket);
  tl_spin_unlock(&lane->lock);
  return !starts ||
         tl_workers_poll(tl_lanes_retain(lane->owner)->workers, &lane->watch_errand, watch, true);
}

void tl_fence_watch_while_open(tl_fence fence) {
  if (!tl_workers_are_stopped(fence.lane->owner->workers)) {
    (void)tl_fence_watch(fence);
  }
}

// The wait of last resort, when no event can be recorded.
static tl_status synchronize_stream(tl_lane *lane) {
  tl_context *context = lane->context;
  TL_TRY(tl_context_check(context));
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  const CUresult result = context->driver->stream_synchronize(tl_lane_lock_stream(lane));
  tl_lane_unlock_stream(lane);
  tl_context_leave(&scope);
  return result == CUDA_SUCCESS
             ? TL_OK
             : tl_context_lose(context, result, tl_driver_names.stream_synchronize);
}

static tl_status time_out(void) {
  return TL_FAIL(TL_TIMEOUT, "timed out while the queue's work was still running");
}

tl_status tl_fence_wait(tl_fence fence, uint64_t deadline) {
  if (tl_fence_seen(fence)) {
    return TL_OK;
  }
  if (deadline != TL_FOREVER && !tl_fence_await_record(fence, deadline)) {
    return time_out();
  }
  // The caller cannot know when a worker waits, and may be capturing any stream by then.
  tl_status (*const record)(tl_fence) = tl_is_worker() ? tl_fence_record_late : tl_fence_record;
  tl_status recorded = TL_OK;
  for (uint64_t start = 0;
       (recorded = record(fence)) == TL_INVALID_STATE && deadline == TL_FOREVER;) {
    start = start ? start : tl_now_ns();
    (void)tl_nap(start, TL_FOREVER);
  }
  if (recorded != TL_OK) {
    return deadline == TL_FOREVER ? synchronize_stream(fence.lane) : recorded;
  }
  const tl_spinner spinner = tl_spinner_start(deadline);
  while (!tl_fence_poll(fence)) {
    TL_TRY(tl_context_check(fence.lane->context));
    if (tl_spinner_again(&spinner)) {
      continue;
    }
    flush_trace();
    if (!tl_nap(spinner.start, deadline)) {
      return time_out();
    }
  }
  return TL_OK;
}
