// The caller's streams and events.
#include "tideline/interop.h"

#include "base/arguments.h"
#include "scheduler/queue/queue.h"

static tl_status check_stream(tl_context *context, CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) {
    return TL_FAIL(TL_UNSUPPORTED, "wrap: the per-thread stream is another one on each thread");
  }
  CUcontext owner = NULL;
  const CUresult found = context->driver->stream_get_context(stream, &owner);
  if (found == CUDA_ERROR_NOT_SUPPORTED) {
    return TL_FAIL(TL_UNSUPPORTED, "wrap: the driver has no default stream");
  }
  if (found == CUDA_SUCCESS && owner != context->handle) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "wrap: the stream is not of the device's primary context");
  }
  return tl_context_result(context, found, tl_driver_names.stream_get_context);
}

static tl_status wrap(tl_queue *queue, CUstream stream) {
  const bool legacy = !stream || stream == CU_STREAM_LEGACY;
  if (!queue->in_order) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "wrap: a wrapped queue cannot be out of order");
  }
  queue->never_parks = true;
  queue->on_legacy_stream = legacy;
  tl_scope scope;
  TL_TRY(tl_context_enter(queue->device->context, &scope));
  const tl_status status = check_stream(queue->device->context, stream);
  tl_context_leave(&scope);
  return status == TL_OK ? tl_lane_wrap(queue->lane, stream) : status;
}

tl_status tl_queue_wrap(tl_device *device, void *stream, const tl_queue_options *options,
                        tl_queue **out_queue) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_queue);
  tl_queue *queue = NULL;
  tl_status status = tl_queue_new(device, options, &queue);
  if (status == TL_OK && (status = wrap(queue, stream)) == TL_OK) {
    *out_queue = queue;
  } else {
    tl_queue_release_deferred(queue);
  }
  return tl_return(status);
}

// Each conversion has a queue to itself, so that one event never holds up another. Idle lanes are
// reused, which makes that cheap.
static tl_status convert(tl_device *device, CUevent event, tl_point point,
                         tl_status (*direction)(tl_queue *queue, CUevent event, tl_point point)) {
  tl_queue *queue = NULL;
  tl_status status =
      tl_queue_new(device, &(tl_queue_options){sizeof(tl_queue_options), .label = "event"}, &queue);
  if (status == TL_OK) {
    queue->never_parks = true;
    status = direction(queue, event, point);
    tl_queue_release_deferred(queue);
  }
  return tl_return(status);
}

static tl_status signal_after(tl_queue *queue, CUevent event, tl_point point) {
  tl_lane *lane = queue->lane;
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  const tl_status status = TL_CU(lane->context, stream_wait_event, lane->stream, event, 0);
  tl_context_leave(&scope);
  TL_TRY(status);
  if (lane->context->driver->checker) {
    lane->context->driver->checker->follow_actual(lane->stream);
  }
  // Even if the signal is refused, the lane is not idle before the event has completed.
  pthread_mutex_lock(&queue->lock);
  queue->last_issued = tl_lane_fence(lane);
  pthread_mutex_unlock(&queue->lock);
  return tl_queue_submit(queue, &(tl_submission){sizeof(tl_submission), "event", .signals = &point,
                                                 .signal_count = 1});
}

static tl_status record_after(tl_queue *queue, CUevent event, tl_point point) {
  tl_lane *lane = queue->lane;
  TL_TRY(tl_queue_submit(
      queue, &(tl_submission){sizeof(tl_submission), "event", .waits = &point, .wait_count = 1}));
  TL_TRY(tl_queue_take_error(queue));
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  const tl_status status = TL_CU(lane->context, event_record, event, lane->stream);
  tl_context_leave(&scope);
  return status;
}

tl_status tl_point_from_event(tl_device *device, void *event, tl_point point) {
  TL_REQUIRE(device);
  TL_REQUIRE(event);
  return convert(device, event, point, signal_after);
}

tl_status tl_point_to_event(tl_device *device, tl_point point, void *event) {
  TL_REQUIRE(device);
  TL_REQUIRE(event);
  return convert(device, event, point, record_after);
}
