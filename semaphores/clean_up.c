#include "semaphores/clean_up.h"

#include "semaphores/lanes.h"

static void attempt(tl_task *task);

// It is queued while the lane has clean-ups. After a stop it hands them all back.
static void watch(tl_errand *errand) {
  tl_lane *lane = TL_CONTAINER(errand, tl_lane, clean_up_errand);
  tl_lanes *lanes = lane->owner;
  tl_spin_lock(&lane->lock);
  const tl_fence oldest = {lane, lane->clean_ups.least->key};
  tl_spin_unlock(&lane->lock);
  const bool all = tl_workers_are_stopped(lanes->workers) || lane->context->lost;
  const bool moved = !all && tl_fence_poll(oldest);
  tl_task_queue due = {0};
  tl_spin_lock(&lane->lock);
  const uint64_t limit = all ? UINT64_MAX : lane->completed;
  for (tl_heap_node *node = NULL; (node = tl_min_heap_pop(&lane->clean_ups, limit));) {
    tl_task_push(&due, &TL_CONTAINER(node, tl_clean_up, node)->task);
  }
  const bool more = lane->clean_ups.least != NULL;
  tl_spin_unlock(&lane->lock);
  for (tl_task *task = NULL; (task = tl_task_pop(&due));) {
    tl_workers_post(lanes->workers, TL_SERIES_CLEAN_UPS, task, attempt);
  }
  if (more) {
    (void)tl_workers_poll(lanes->workers, errand, watch, moved);
  } else {
    tl_lanes_release(lanes);
  }
}

// So short a wait stays in the series, where tl_workers_throttle() sees it.
static bool completes_soon(tl_fence fence) {
  tl_spin_lock(&fence.lane->lock);
  const bool behind =
      fence.lane->clean_ups.least && fence.lane->clean_ups.least->key <= fence.ticket;
  tl_spin_unlock(&fence.lane->lock);
  return !behind && tl_fence_completes_soon(fence);
}

static void set_aside(tl_clean_up *clean_up, tl_fence fence) {
  tl_lane *lane = fence.lane;
  clean_up->node.key = fence.ticket;
  tl_spin_lock(&lane->lock);
  const bool starts = !lane->clean_ups.least;
  tl_min_heap_insert(&lane->clean_ups, &clean_up->node);
  tl_spin_unlock(&lane->lock);
  if (starts) {
    (void)tl_workers_poll(tl_lanes_retain(lane->owner)->workers, &lane->clean_up_errand, watch,
                          true);
  }
}

// Where the caller's own thread has to run it, there may be no watcher, so it waits.
static void attempt(tl_task *task) {
  tl_clean_up *clean_up = TL_CONTAINER(task, tl_clean_up, task);
  const bool may_leave = tl_is_worker() && !tl_workers_are_stopped(clean_up->workers);
  for (uint32_t i = 0; may_leave && i < clean_up->uses.count; ++i) {
    const tl_fence fence = tl_fences_items(&clean_up->uses)[i];
    if (!tl_fence_seen(fence) && !fence.lane->context->lost && !completes_soon(fence)) {
      set_aside(clean_up, fence);
      return;
    }
  }
  (void)tl_fences_wait(&clean_up->uses);
  tl_fences_clear(&clean_up->uses);
  if (clean_up->stalls) {
    tl_workers_post(clean_up->workers, TL_SERIES_STALLS, task, clean_up->run);
  } else {
    clean_up->run(task);
  }
}

void tl_clean_up_post(tl_workers *workers, tl_clean_up *clean_up, void (*run)(tl_task *task)) {
  clean_up->workers = workers;
  clean_up->run = run;
  tl_workers_post(workers, TL_SERIES_CLEAN_UPS, &clean_up->task, attempt);
}
