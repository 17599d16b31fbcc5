// The calls that put work on a queue: submissions, and direct allocs, frees and resizes.
#include "base/arguments.h"
#include "pool/buffer/resize.h"
#include "scheduler/queue/captured.h"
#include "scheduler/queue/failure.h"
#include "scheduler/queue/schedule.h"
#include "scheduler/record/list.h"
#include "tideline/elastic.h"

static tl_status check_points(const tl_queue *queue, const char *role, const tl_point *points,
                              size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!points || !points[i].semaphore) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "submit: the semaphore of %s %zu is NULL", role, i);
    }
    if (points[i].semaphore->home->context->driver != queue->device->context->driver) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "submit: %s %zu mixes an emulated device with a real one",
                     role, i);
    }
  }
  return TL_OK;
}

static tl_status submit(tl_queue *queue, const tl_submission *submission) {
  TL_TRY(check_points(queue, "wait", submission->waits, submission->wait_count));
  TL_TRY(check_points(queue, "signal", submission->signals, submission->signal_count));
  if (submission->list && submission->list->device != queue->device) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "submit: the list belongs to another device");
  }
  TL_TRY(tl_queue_check_open(queue));
  tl_capture *capture = NULL;
  TL_TRY(queue->never_parks ? tl_capture_join(queue->lane, &capture) : TL_OK);
  if (capture) {
    const tl_status status = tl_queue_submit_captured(queue, capture, submission);
    tl_capture_release(capture);
    return status;
  }
  for (size_t i = 0; i < submission->signal_count; ++i) {
    TL_TRY(
        tl_semaphore_check_signal(submission->signals[i].semaphore, submission->signals[i].value));
  }
  for (size_t i = 0; queue->never_parks && i < submission->wait_count; ++i) {
    const tl_point *wait = &submission->waits[i];
    TL_TRY(tl_semaphore_check_issued(wait->semaphore, wait->value, queue->lane));
  }
  return tl_queue_schedule(queue, submission);
}

tl_status tl_queue_submit(tl_queue *queue, const tl_submission *submission) {
  TL_REQUIRE(queue);
  TL_REQUIRE(submission);
  tl_submission chosen;
  TL_TRY(TL_READ_STRUCT(tl_submission, signal_count, submission, &chosen));
  const tl_status status = submit(queue, &chosen);
  return tl_return(status == TL_OK ? TL_OK : tl_name_submission(chosen.label, status));
}

static bool is_unhindered(const tl_queue *queue) {
  return atomic_load_explicit(&queue->open_to_direct_calls, memory_order_acquire) &&
         !atomic_load_explicit(&queue->lane->context->lost, memory_order_relaxed);
}

static bool can_call_directly(const tl_queue *queue) {
  return is_unhindered(queue) && !tl_lane_is_captured(queue->lane);
}

// The legacy stream is never captured itself. A driver call on it can spoil another stream's
// capture, but a warm alloc makes none, and the pool asks before any other.
static bool can_alloc_directly(const tl_queue *queue) {
  return queue->on_legacy_stream ? is_unhindered(queue) : can_call_directly(queue);
}

// For a direct call that is hindered. Gives the capture that it joins, if there is one.
static tl_status begin_slow_call(tl_queue *queue, tl_capture **out_capture) {
  TL_TRY(tl_queue_check_open(queue));
  TL_TRY(tl_queue_check_no_error(queue));
  return tl_capture_join(queue->lane, out_capture);
}

// A direct call that has to wait its turn becomes a list of one command.
static tl_status end_parked_call(tl_queue *queue, const char *label, tl_list *list,
                                 tl_status status) {
  if (status == TL_OK) {
    status = tl_queue_schedule(queue, &(tl_submission){.label = label, .list = list});
  }
  tl_list_release(list);
  return status;
}

static tl_status alloc_parked(tl_queue *queue, tl_pool *pool, uint64_t size,
                              tl_buffer **out_buffer) {
  tl_list *list = NULL;
  tl_buffer *buffer = NULL;
  TL_TRY(tl_list_create(queue->device, &list));
  const tl_status status =
      end_parked_call(queue, "alloc", list, tl_list_alloc(list, pool, size, &buffer));
  if (status == TL_OK) {
    *out_buffer = buffer;
  } else {
    tl_buffer_release_deferred(buffer);
  }
  return status;
}

static tl_status alloc_directly(tl_queue *queue, tl_pool *pool, uint64_t size,
                                tl_buffer **out_buffer) {
  TL_TRY(tl_buffer_alloc(pool, queue->lane, size, out_buffer));
  if (size) {
    atomic_store_explicit(&queue->last_alloc_ticket, (*out_buffer)->alloc_fence.ticket,
                          memory_order_relaxed);
  }
  return TL_OK;
}

static TL_NEVER_INLINE tl_status alloc_slowly(tl_queue *queue, tl_pool *pool, uint64_t size,
                                              bool may_park, tl_buffer **out_buffer) {
  tl_capture *capture = NULL;
  TL_TRY(begin_slow_call(queue, &capture));
  const tl_status status = capture ? tl_queue_alloc_captured(queue, capture, pool, size, out_buffer)
                           : may_park ? alloc_parked(queue, pool, size, out_buffer)
                                      : alloc_directly(queue, pool, size, out_buffer);
  tl_capture_release(capture);
  return status;
}

TL_INLINE_CALLEES tl_status tl_queue_alloc(tl_queue *queue, tl_pool *pool, uint64_t size,
                                           tl_buffer **out_buffer) {
  TL_REQUIRE(queue);
  TL_REQUIRE(out_buffer);
  TL_TRY(tl_device_choose_pool(queue->device, &pool));
  return tl_return(can_alloc_directly(queue) ? alloc_directly(queue, pool, size, out_buffer)
                                             : alloc_slowly(queue, pool, size, true, out_buffer));
}

tl_status tl_queue_alloc_now(tl_queue *queue, tl_pool *pool, uint64_t size,
                             tl_buffer **out_buffer) {
  TL_REQUIRE(queue);
  TL_REQUIRE(out_buffer);
  TL_TRY(tl_device_choose_pool(queue->device, &pool));
  return tl_return(alloc_slowly(queue, pool, size, false, out_buffer));
}

static tl_status check_buffer(const tl_queue *queue, const tl_buffer *buffer) {
  return buffer->device == queue->lane->owner
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "the buffer and the queue belong to different devices");
}

static TL_NEVER_INLINE tl_status free_slowly(tl_queue *queue, tl_buffer *buffer) {
  tl_capture *capture = NULL;
  TL_TRY(begin_slow_call(queue, &capture));
  if (capture) {
    tl_status status = buffer->state == TL_BUFFER_BOUND ? tl_buffer_hold(buffer, capture) : TL_OK;
    status =
        status == TL_OK ? tl_buffer_free(buffer, &(tl_free_site){queue->lane, true, NULL}) : status;
    tl_capture_release(capture);
    return status;
  }
  tl_list *list = NULL;
  TL_TRY(tl_list_create(queue->device, &list));
  return end_parked_call(queue, "free", list, tl_list_free(list, buffer));
}

TL_INLINE_CALLEES tl_status tl_queue_free(tl_queue *queue, tl_buffer *buffer) {
  TL_REQUIRE(queue);
  TL_REQUIRE(buffer);
  TL_TRY(check_buffer(queue, buffer));
  TL_TRY(tl_buffer_check_freeable(buffer));
  if (can_call_directly(queue)) {
    const tl_status status =
        tl_buffer_free(buffer, &(tl_free_site){queue->lane, queue->in_order, NULL});
    if (status != TL_NOT_READY) {
      return tl_return(status);
    }
  }
  return tl_return(free_slowly(queue, buffer));
}

tl_status tl_queue_reserve(tl_queue *queue, tl_pool *pool, uint64_t max_size,
                           tl_buffer **out_buffer) {
  TL_REQUIRE(queue);
  TL_REQUIRE(out_buffer);
  TL_TRY(tl_device_choose_pool(queue->device, &pool));
  TL_TRY(tl_queue_check_open(queue));
  TL_TRY(tl_lane_check_capture(queue->lane));
  return tl_return(tl_buffer_reserve(pool, queue->lane, max_size, out_buffer));
}

static tl_status check_resize(tl_queue *queue, const tl_buffer *buffer, uint64_t size) {
  TL_TRY(check_buffer(queue, buffer));
  TL_TRY(tl_buffer_check_resize(buffer, size));
  TL_TRY(tl_queue_check_open(queue));
  TL_TRY(tl_lane_check_capture(queue->lane));
  return tl_queue_check_no_error(queue);
}

tl_status tl_queue_resize(tl_queue *queue, tl_buffer *buffer, uint64_t size) {
  TL_REQUIRE(queue);
  TL_REQUIRE(buffer);
  TL_TRY(check_resize(queue, buffer, size));
  if (is_unhindered(queue)) {
    return tl_return(tl_buffer_resize(buffer, queue->lane, (tl_resize){.size = size}));
  }
  tl_list *list = NULL;
  TL_TRY(tl_list_create(queue->device, &list));
  return end_parked_call(queue, "resize", list, tl_list_resize(list, buffer, size));
}

tl_status tl_queue_grow_now(tl_queue *queue, tl_buffer *buffer, uint64_t size) {
  TL_REQUIRE(queue);
  TL_REQUIRE(buffer);
  TL_TRY(check_resize(queue, buffer, size));
  return tl_return(
      tl_buffer_resize(buffer, queue->lane, (tl_resize){.size = size, .grants = true}));
}

tl_status tl_buffer_declare_use(tl_buffer *buffer, tl_queue *queue) {
  TL_REQUIRE(buffer);
  TL_REQUIRE(queue);
  TL_TRY(check_buffer(queue, buffer));
  tl_buffer *root = tl_buffer_root(buffer);
  TL_TRY(tl_buffer_add_use(root, queue->lane));
  tl_capture *capture = NULL;
  tl_status status = queue->lane->capturable ? tl_capture_join(queue->lane, &capture) : TL_OK;
  status = capture ? tl_buffer_hold(root, capture) : status;
  tl_capture_release(capture);
  return tl_return(status);
}

tl_status tl_queue_cancel(tl_queue *queue, tl_point signal) {
  TL_REQUIRE(queue);
  TL_REQUIRE(signal.semaphore);
  TL_TRY(tl_check_unlocked("cancel"));
  return tl_return(tl_queue_cancel_job(queue, signal));
}
