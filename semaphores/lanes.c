#include "semaphores/lanes.h"

#include "base/alloc.h"
#include "base/math.h"

// Idle lanes beyond these give their streams back.
enum { MOST_IDLE_STREAMS = 8 };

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
  tl_dlist_init(&lanes->idle);
  tl_dlist_init(&lanes->captures);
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
  if (lanes->idle_stream) {
    TL_CU_UNDO(lanes->context, stream_destroy, lanes->idle_stream);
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

// The lanes are locked.
static tl_status add_lane(tl_lanes *lanes, int priority, tl_lane **out_lane) {
  const uint32_t index = lanes->count;
  if (index == TL_MAX_LANES) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "a device can have %d queues, busy released ones included",
                   TL_MAX_LANES);
  }
  TL_TRY(tl_lane_create(lanes, index, priority, out_lane));
  lanes->all[index] = *out_lane;
  lanes->count = index + 1;
  return TL_OK;
}

static tl_status acquire_in_scope(tl_lanes *lanes, int priority, tl_lane **out_lane) {
  tl_status status = TL_OK;
  tl_lane *lane = NULL;
  pthread_mutex_lock(&lanes->lock);
  if (tl_dlist_empty(&lanes->idle)) {
    status = add_lane(lanes, priority, &lane);
  } else {
    lane = TL_CONTAINER(lanes->idle.next, tl_lane, idle_link);
    tl_dlist_remove(&lane->idle_link);
    lanes->idle_streams -= lane->own_stream != NULL;
  }
  pthread_mutex_unlock(&lanes->lock);
  TL_TRY(status);
  if ((!lane->own_stream || lane->priority != priority) &&
      (status = tl_lane_renew_stream(lane, priority)) != TL_OK) {
    tl_lanes_recycle(lane);
    return status;
  }
  lane->lent = false;
  lane->first_ticket = 0;
  ++lane->tenure;
  lane->first_ticket = tl_lane_fence(lane).ticket;
  *out_lane = lane;
  return TL_OK;
}

tl_status tl_lanes_acquire(tl_lanes *lanes, int priority, tl_lane **out_lane) {
  tl_scope scope;
  TL_TRY(tl_context_enter(lanes->context, &scope));
  const tl_status status = acquire_in_scope(lanes, priority, out_lane);
  tl_context_leave(&scope);
  return status;
}

static void shed_stream(tl_lanes *lanes, tl_lane *lane) {
  tl_scope scope;
  tl_context_enter_to_clean_up(lanes->context, &scope);
  pthread_mutex_lock(&lanes->lock);
  if (!lanes->idle_stream) {
    (void)lanes->context->driver->stream_create(&lanes->idle_stream, CU_STREAM_NON_BLOCKING, 0);
  }
  CUstream idle_stream = lanes->idle_stream;
  pthread_mutex_unlock(&lanes->lock);
  if (idle_stream) {
    tl_lane_shed_stream(lane, idle_stream);
  }
  tl_context_leave(&scope);
}

static void recycle_if_released(tl_lane *lane, bool completed) {
  pthread_mutex_lock(&lane->owner->lock);
  const bool recycles = completed && lane->released;
  lane->released &= !recycles;
  pthread_mutex_unlock(&lane->owner->lock);
  if (recycles) {
    tl_lanes_recycle(lane);
  }
}

static void on_idle(tl_completion *completion) {
  tl_lane *lane = TL_CONTAINER(completion, tl_lane, on_idle);
  pthread_mutex_lock(&lane->owner->lock);
  lane->awaits_idle = false;
  pthread_mutex_unlock(&lane->owner->lock);
  recycle_if_released(lane, !lane->context->lost);
}

// For a lane that only this thread has. One that was released during a capture is still wrapped.
void tl_lanes_recycle(tl_lane *lane) {
  tl_lanes *lanes = lane->owner;
  const bool unwrapped = tl_lane_unwrap(lane);
  const tl_fence end = last_record(lane);
  const bool idle = unwrapped && tl_fence_seen(end);
  pthread_mutex_lock(&lanes->lock);
  const bool sheds = idle && lane->own_stream && lanes->idle_streams >= MOST_IDLE_STREAMS;
  if (sheds) {
    pthread_mutex_unlock(&lanes->lock);
    shed_stream(lanes, lane);
    pthread_mutex_lock(&lanes->lock);
  }
  lane->released = !idle;
  if (idle) {
    tl_dlist_insert_after(lane->own_stream ? &lanes->idle : lanes->idle.prev, &lane->idle_link);
    lanes->idle_streams += lane->own_stream != NULL;
  }
  // Under the lock, so that no new queue has the lane, and adds a later completion, before this.
  const bool awaits = unwrapped && !idle && !lane->awaits_idle;
  if (awaits) {
    lane->on_idle = (tl_completion){.ticket = end.ticket, .run = on_idle};
  }
  const bool queued = awaits && tl_lane_add_completion(lane, &lane->on_idle);
  lane->awaits_idle |= queued;
  pthread_mutex_unlock(&lanes->lock);
  if (queued) {
    tl_fence_watch_while_open(end);
  } else if (awaits) {
    recycle_if_released(lane, !lane->context->lost);
  }
}

tl_status tl_lanes_helper(tl_lanes *lanes, tl_lane **out_lane) {
  tl_lane *made = NULL;
  if (!lanes->helper) {
    TL_TRY(tl_lanes_acquire(lanes, lanes->context->caps.lowest_priority, &made));
    if (!atomic_compare_exchange_strong(&lanes->helper, &(tl_lane *){NULL}, made)) {
      tl_lanes_recycle(made);
    }
  }
  *out_lane = lanes->helper;
  return TL_OK;
}

void tl_lanes_drain(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    (void)tl_fence_wait(tl_lane_fence(lanes->all[i]), TL_FOREVER);
  }
}

void tl_lanes_observe(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    tl_lane_observe(lanes->all[i]);
  }
}

void tl_lanes_retire(tl_lanes *lanes, uint32_t most) {
  const uint32_t count = lanes->count, polled = (uint32_t)tl_min(count, most);
  const uint32_t first = atomic_fetch_add(&lanes->next_to_poll, polled);
  for (uint32_t i = 0; i < polled; ++i) {
    tl_lane *lane = lanes->all[((uint64_t)first + i) % count];
    const bool completed = tl_fence_poll(last_record(lane));
    tl_lane_retire(lane);
    recycle_if_released(lane, completed);
  }
}
