#include "semaphores/lanes.h"

#include "base/alloc.h"

tl_status tl_lanes_create(tl_context *context, tl_lanes **out_lanes) {
  tl_lanes *lanes = tl_calloc(1, sizeof *lanes);
  if (!lanes) {
    return TL_NO_HOST_MEMORY("a device");
  }
  const tl_status status = tl_workers_create(&lanes->workers);
  if (status != TL_OK) {
    tl_free(lanes);
    return status;
  }
  atomic_init(&lanes->refs, 1);
  lanes->context = tl_context_retain(context);
  pthread_mutex_init(&lanes->lock, NULL);
  *out_lanes = lanes;
  return TL_OK;
}

tl_lanes *tl_lanes_retain(tl_lanes *lanes) {
  tl_ref(&lanes->refs);
  return lanes;
}

static void destroy(tl_task *task) {
  tl_lanes *lanes = TL_CONTAINER(task, tl_lanes, destroy_task);
  tl_scope scope;
  tl_context_enter_to_clean_up(lanes->context, &scope);
  for (uint32_t i = 0; i < lanes->count; ++i) {
    tl_lane_destroy(lanes->all[i]);
  }
  tl_context_leave(&scope);
  tl_workers_release(lanes->workers);
  tl_context_release(lanes->context);
  pthread_mutex_destroy(&lanes->lock);
  tl_free(lanes);
}

void tl_lanes_release(tl_lanes *lanes) {
  if (lanes && tl_unref(&lanes->refs)) {
    tl_defer(&lanes->destroy_task, destroy);
  }
}

static tl_fence last_record(tl_lane *lane) { return (tl_fence){lane, lane->recorded}; }

static tl_status add_lane(tl_lanes *lanes, int priority, tl_lane **out_lane) {
  const uint32_t index = lanes->count;
  if (index == TL_MAX_LANES) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "a device can have %d queues, busy released ones included",
                   TL_MAX_LANES);
  }
  tl_scope scope;
  TL_TRY(tl_context_enter(lanes->context, &scope));
  const tl_status status = tl_lane_create(lanes, index, priority, out_lane);
  tl_context_leave(&scope);
  TL_TRY(status);
  lanes->all[index] = *out_lane;
  lanes->count = index + 1;
  return TL_OK;
}

tl_status tl_lanes_acquire(tl_lanes *lanes, int priority, tl_lane **out_lane) {
  tl_lane *lane = NULL;
  pthread_mutex_lock(&lanes->lock);
  for (uint32_t i = 0; i < lanes->count && !lane; ++i) {
    tl_lane *candidate = lanes->all[i];
    if (!candidate->taken && candidate->priority == priority &&
        tl_fence_seen(last_record(candidate))) {
      lane = candidate;
    }
  }
  const tl_status status = lane ? TL_OK : add_lane(lanes, priority, &lane);
  if (status == TL_OK) {
    lane->taken = true;
    *out_lane = lane;
  }
  pthread_mutex_unlock(&lanes->lock);
  return status;
}

void tl_lanes_recycle(tl_lane *lane) {
  pthread_mutex_lock(&lane->owner->lock);
  lane->taken = false;
  pthread_mutex_unlock(&lane->owner->lock);
}

tl_status tl_lanes_check_captures(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    TL_TRY(tl_lane_check_capture(lanes->all[i]));
  }
  return TL_OK;
}

void tl_lanes_drain(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    (void)tl_fence_wait(tl_lane_fence(lanes->all[i]), TL_FOREVER);
  }
}

void tl_lanes_retire(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    (void)tl_fence_poll(last_record(lanes->all[i]));
    tl_lane_retire(lanes->all[i]);
  }
}
