#include "scheduler/queue/queue.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/clock.h"
#include "scheduler/queue/failure.h"
#include "scheduler/queue/job.h"
#include "scheduler/queue/tracing.h"

static void destroy(tl_task *task) {
  tl_queue *queue = TL_CONTAINER(task, tl_queue, task);
  tl_device *device = queue->device;
  pthread_mutex_lock(&device->lock);
  tl_dlist_remove(&queue->link);
  pthread_mutex_unlock(&device->lock);
  tl_context_unlisten(device->context, &queue->listener);
  TL_DLIST_EACH(link, &queue->spare) { tl_job_destroy(TL_CONTAINER(link, tl_job, link)); }
  if (queue->lane) {
    // The lane goes to another queue only once its records have completed.
    (void)tl_fence_record(queue->last_issued);
    tl_lanes_recycle(queue->lane);
  }
  tl_error_release(queue->error);
  tl_error_release(queue->closed);
  pthread_cond_destroy(&queue->progress);
  pthread_mutex_destroy(&queue->lock);
  tl_free(queue);
  tl_device_release(device);
}

// Its last record could block on a full stream.
static void destroy_soon(tl_task *task) {
  const tl_queue *queue = TL_CONTAINER(task, tl_queue, task);
  tl_lane *lane = queue->lane;
  if (lane && !lane->wrapped && lane->recorded < queue->last_issued.ticket &&
      tl_lane_may_fill(lane, 0)) {
    tl_workers_post(lane->owner->workers, TL_SERIES_STREAM_CALLS, task, destroy);
  } else {
    destroy(task);
  }
}

void tl_queue_release_deferred(tl_queue *queue) {
  if (queue && tl_unref(&queue->refs)) {
    tl_defer(&queue->task, destroy_soon);
  }
}

void tl_queue_release(tl_queue *queue) {
  if (tl_is_forked_child || !queue) {
    return;
  }
  if (queue->lane->wrapped) {
    (void)tl_lane_unwrap(queue->lane);
  }
  tl_spin_lock(&queue->issued_lock);
  queue->released = true;
  const bool busy = !tl_dlist_empty(&queue->issued);
  tl_spin_unlock(&queue->issued_lock);
  if (busy) {
    tl_fence_watch_while_open((tl_fence){queue->lane, queue->lane->recorded});
  }
  tl_queue_release_deferred(queue);
  tl_run_deferred();
}

void tl_queue_unlock(tl_queue *queue) {
  const bool held_back = queue->in_order && (queue->error || !tl_dlist_empty(&queue->pending));
  const bool open = !held_back && !queue->closed;
  if (open != atomic_load_explicit(&queue->open_to_direct_calls, memory_order_relaxed)) {
    queue->open_to_direct_calls = open;
    if (queue->in_order && queue->error) {
      queue->open_to_direct_calls = false;  // tl_job_fail_early() needs no lock to set the error.
    }
  }
  pthread_mutex_unlock(&queue->lock);
}

void tl_queue_close(tl_queue *queue, tl_error *error) {
  pthread_mutex_lock(&queue->lock);
  queue->closed = tl_error_retain(error);
  tl_queue_fail_pending(queue, error);
  tl_queue_unlock(queue);
}

tl_status tl_queue_check_open(tl_queue *queue) {
  TL_TRY(tl_check_unlocked("submit"));
  TL_TRY(tl_context_check(queue->device->context));
  return queue->closed ? TL_FAIL(TL_INVALID_STATE, "the queue's device has been closed") : TL_OK;
}

tl_status tl_queue_check_no_error(tl_queue *queue) {
  tl_spin_lock(&queue->issued_lock);
  const tl_status status = queue->in_order ? tl_error_report(queue->error) : TL_OK;
  tl_spin_unlock(&queue->issued_lock);
  return status;
}

static void fail_with_device(tl_task *task) {
  tl_queue *queue = TL_CONTAINER(task, tl_queue, task);
  pthread_mutex_lock(&queue->lock);
  tl_queue_fail_pending(queue, queue->device->context->lost);
  tl_queue_unlock(queue);
  tl_lane_retire(queue->lane);
  tl_queue_release_deferred(queue);
}

static void on_loss(tl_loss_listener *listener) {
  tl_queue *queue = TL_CONTAINER(listener, tl_queue, listener);
  if (tl_try_ref(&queue->refs)) {
    tl_defer(&queue->task, fail_with_device);
  }
}

tl_queue *tl_queue_of_listener(tl_loss_listener *listener) {
  return listener->notify == on_loss ? TL_CONTAINER(listener, tl_queue, listener) : NULL;
}

enum { LANES_POLLED = 8 };

static tl_status attach(tl_queue *queue, int32_t priority) {
  tl_device *device = queue->device;
  const tl_capabilities *caps = &device->context->caps;
  const int levels = caps->lowest_priority - caps->highest_priority;
  const int raised = priority < 0 ? 0 : priority > levels ? levels : priority;
  // This is what lets released queues go, and their lanes be reused.
  tl_lanes_retire(device->lanes, device->lanes->count < TL_MAX_LANES ? LANES_POLLED : TL_MAX_LANES);
  tl_run_deferred();
  TL_TRY(tl_lanes_acquire(device->lanes, caps->lowest_priority - raised, &queue->lane));
  const tl_checker *checker = device->context->driver->checker;
  if (checker && queue->label[0]) {
    checker->name_stream(queue->lane->stream, queue->label);
  }
  if (tl_profiler_is_on()) {
    tl_tracing_name_queue(queue);
  }
  TL_TRY(tl_context_listen(device->context, &queue->listener));
  pthread_mutex_lock(&device->lock);
  const bool closed = device->closed;
  if (!closed) {
    tl_dlist_append(&device->queues, &queue->link);
  }
  pthread_mutex_unlock(&device->lock);
  return closed ? TL_FAIL(TL_INVALID_STATE, "the device has been closed") : TL_OK;
}

tl_status tl_queue_new(tl_device *device, const tl_queue_options *options, tl_queue **out_queue) {
  TL_TRY(tl_check_unlocked("making a queue"));
  tl_queue_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_queue_options, priority, options, &chosen));
  const uint32_t unknown = chosen.flags & ~(uint32_t)(TL_QUEUE_OUT_OF_ORDER | TL_QUEUE_ISOLATED);
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown queue flags 0x%" PRIx32, unknown);
  }
  tl_queue *queue = tl_calloc(1, sizeof *queue);
  if (!queue) {
    return TL_NO_HOST_MEMORY("a queue");
  }
  atomic_init(&queue->refs, 1);
  atomic_init(&queue->open_to_direct_calls, true);
  queue->device = tl_device_retain(device);
  queue->in_order = !(chosen.flags & TL_QUEUE_OUT_OF_ORDER);
  queue->isolated = chosen.flags & TL_QUEUE_ISOLATED;
  queue->listener.notify = on_loss;
  queue->transfers = (tl_turns){queue, .series = TL_SERIES_ANY_ORDER};
  queue->failures = (tl_turns){queue, .series = TL_SERIES_STREAM_CALLS};
  queue->wake_ups = (tl_turns){queue, TL_SERIES_STREAM_CALLS, .awaits_room = queue->isolated};
  tl_copy_label(queue->label, chosen.label);
  pthread_mutex_init(&queue->lock, NULL);
  tl_cond_init(&queue->progress);
  tl_dlist *const lists[] = {&queue->link, &queue->listener.link, &queue->pending, &queue->issued,
                             &queue->spare};
  for (size_t i = 0; i < TL_COUNT_OF(lists); ++i) {
    tl_dlist_init(lists[i]);
  }
  const tl_status status = attach(queue, chosen.priority);
  if (status == TL_OK) {
    *out_queue = queue;
  } else {
    tl_queue_release_deferred(queue);
  }
  return status;
}

tl_status tl_queue_create(tl_device *device, const tl_queue_options *options,
                          tl_queue **out_queue) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_queue);
  return tl_return(tl_queue_new(device, options, out_queue));
}

static bool has_pending_before(const tl_queue *queue, uint64_t sequence) {
  return !tl_dlist_empty(&queue->pending) &&
         TL_CONTAINER(queue->pending.next, tl_job, link)->sequence < sequence;
}

enum { RETRY_NS = 1000000 };

tl_status tl_queue_await_issue(tl_queue *queue, uint64_t deadline, tl_fence *out_end) {
  if (!tl_mutex_lock_until(&queue->lock, deadline)) {
    return TL_FAIL(TL_TIMEOUT, "timed out while another thread was issuing the queue's work");
  }
  const uint64_t sequence = queue->counters.submissions;
  ++queue->finishers;
  for (bool in_time = true; in_time && has_pending_before(queue, sequence);) {
    // Parked work may need the watcher. If no thread can be had for it, each hold tries again.
    const uint64_t until = tl_workers_hold() ? deadline : tl_min(deadline, tl_deadline(RETRY_NS));
    in_time = tl_cond_wait_until(&queue->progress, &queue->lock, until) || until < deadline;
    tl_workers_unhold();
  }
  --queue->finishers;
  const bool parked = has_pending_before(queue, sequence);
  // A direct alloc may have put a slab's allocation on the stream since.
  *out_end = (tl_fence){queue->lane, tl_max(queue->last_issued.ticket, queue->last_alloc_ticket)};
  pthread_mutex_unlock(&queue->lock);
  return parked ? TL_FAIL(TL_TIMEOUT, "timed out while the queue's work was still parked") : TL_OK;
}

tl_status tl_queue_finish(tl_queue *queue, uint64_t timeout_ns) {
  TL_REQUIRE(queue);
  TL_TRY(tl_check_unlocked("finish"));
  TL_TRY(tl_lane_check_capture(queue->lane));
  const uint64_t deadline = tl_deadline(timeout_ns);
  const bool traced = tl_profiler_is_on() && timeout_ns > 0;
  if (traced) {
    tl_profiler_begin("finish", queue->label, NULL);
    tl_profiler_flush();
  }
  tl_ref(&queue->refs);
  // A callback that runs on the caller's thread may have work waiting behind it.
  tl_run_deferred();
  tl_fence end = {0};
  tl_status status = tl_queue_await_issue(queue, deadline, &end);
  if (status == TL_OK) {
    status = tl_fence_wait(end, deadline);
    if (status != TL_TIMEOUT) {
      tl_lane_observe(queue->lane);
    }
    tl_lane_retire(queue->lane);
    tl_run_deferred();
  }
  if (status != TL_TIMEOUT) {
    tl_spin_lock(&queue->issued_lock);
    status = queue->error ? tl_error_report(queue->error) : status;
    tl_spin_unlock(&queue->issued_lock);
  }
  status = status == TL_OK ? tl_context_check(queue->device->context) : status;
  if (traced) {
    tl_profiler_end_with(status);
  }
  tl_queue_release_deferred(queue);
  return tl_return(status);
}

tl_status tl_queue_take_error(tl_queue *queue) {
  TL_REQUIRE(queue);
  TL_TRY(tl_check_unlocked("taking an error"));
  pthread_mutex_lock(&queue->lock);
  tl_error *error = tl_queue_clear_error(queue);
  tl_queue_unlock(queue);
  const tl_status status =
      error ? tl_error_report(error) : tl_context_check(queue->device->context);
  tl_error_release(error);
  return tl_return(status);
}

tl_status tl_queue_get_counters(tl_queue *queue, tl_queue_counters *out_counters) {
  TL_REQUIRE(queue);
  TL_REQUIRE(out_counters);
  TL_TRY(tl_check_unlocked("reading counters"));
  pthread_mutex_lock(&queue->lock);
  const tl_queue_counters counters = queue->counters;
  pthread_mutex_unlock(&queue->lock);
  return TL_WRITE_STRUCT(tl_queue_counters, splits_by_kernel, &counters, out_counters);
}

void *tl_queue_native_stream(tl_queue *queue) {
  if (!queue) {
    return NULL;
  }
  atomic_store_explicit(&queue->lane->lent, true, memory_order_relaxed);
  return queue->lane->stream;
}
