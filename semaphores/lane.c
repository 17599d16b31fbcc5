#include "semaphores/lane.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/inline.h"
#include "base/profiler.h"
#include "semaphores/lanes.h"

// Records poll this often, which is what recycles events when nobody waits. A query in the middle
// of a stream of launches costs microseconds.
enum { POLL_INTERVAL = 128, FIRST_RING_SIZE = 64 };

// An event is recorded again only when it has no users: the ring is one, and so is each thread that
// has it in a driver call. Otherwise that thread would bind to the newer record.
struct tl_event {
  CUevent handle;
  uint32_t users;
  tl_event *next_spare;
};

tl_status tl_lane_create(tl_lanes *owner, uint32_t index, int priority, tl_lane **out_lane) {
  tl_lane *lane = tl_calloc(1, sizeof *lane);
  if (!lane) {
    return TL_NO_HOST_MEMORY("a queue");
  }
  const tl_status status =
      TL_CU(owner->context, stream_create, &lane->own_stream, CU_STREAM_NON_BLOCKING, priority);
  if (status != TL_OK) {
    tl_free(lane);
    return status;
  }
  lane->stream = lane->own_stream;
  lane->owner = owner;
  lane->context = owner->context;
  lane->index = index;
  lane->priority = priority;
  *out_lane = lane;
  return TL_OK;
}

static tl_event **slot(const tl_lane *lane, uint64_t ticket) {
  return &lane->ring[ticket & (lane->ring_size - 1)];
}

static void drop_locked(tl_lane *lane, tl_event *event) {
  if (--event->users == 0) {
    event->next_spare = lane->spare;
    lane->spare = event;
  }
}

static void advance_locked(tl_lane *lane, uint64_t ticket) {
  if (ticket <= lane->completed) {
    return;
  }
  for (uint64_t done = lane->completed + 1; done <= ticket; ++done) {
    drop_locked(lane, *slot(lane, done));
  }
  atomic_store_explicit(&lane->completed, ticket, memory_order_release);
}

void tl_lane_destroy(tl_lane *lane) {
  advance_locked(lane, lane->recorded);
  while (lane->spare) {
    tl_event *event = lane->spare;
    lane->spare = event->next_spare;
    TL_CU_UNDO(lane->context, event_destroy, event->handle);
    tl_free(event);
  }
  TL_CU_UNDO(lane->context, stream_destroy, lane->own_stream);
  tl_free((void *)lane->ring);
  tl_free(lane);
}

// The event of a recorded fence, or NULL if the fence is known to have completed.
static tl_event *borrow_event(tl_fence fence) {
  tl_event *event = NULL;
  tl_spin_lock(&fence.lane->lock);
  if (fence.ticket > fence.lane->completed) {
    event = *slot(fence.lane, fence.ticket);
    ++event->users;
  }
  tl_spin_unlock(&fence.lane->lock);
  return event;
}

static void return_event(tl_fence fence, tl_event *event, bool completed) {
  tl_spin_lock(&fence.lane->lock);
  drop_locked(fence.lane, event);
  if (completed) {
    advance_locked(fence.lane, fence.ticket);
  }
  tl_spin_unlock(&fence.lane->lock);
}

// True if a recorded fence has completed. An event that gives an error twice will never tell
// whether its work has finished, so that loses the device.
static bool ask_driver(tl_fence fence) {
  tl_context *context = fence.lane->context;
  tl_event *event = context->lost ? NULL : borrow_event(fence);
  if (!event) {
    return tl_fence_seen(fence);
  }
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  CUresult result = context->driver->event_query(event->handle);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY && !tl_result_is_fatal(result)) {
    result = context->driver->event_query(event->handle);
  }
  tl_context_leave(&scope);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
    (void)tl_context_lose(context, result, tl_driver_names.event_query);
  }
  return_event(fence, event, result == CUDA_SUCCESS);
  return result == CUDA_SUCCESS;
}

// Finds how far the stream has got, in one query if it keeps up with the host: each further one
// looks twice as far back.
static void catch_up(tl_lane *lane) {
  const uint64_t recorded = lane->recorded;
  for (uint64_t lag = POLL_INTERVAL / 8; lane->completed + lag < recorded; lag *= 2) {
    if (ask_driver((tl_fence){lane, recorded - lag})) {
      return;
    }
  }
}

static tl_status grow_ring_locked(tl_lane *lane) {
  const size_t size = lane->ring_size ? lane->ring_size * 2 : FIRST_RING_SIZE;
  tl_event **ring = (tl_event **)tl_calloc(size, sizeof(tl_event *));
  if (!ring) {
    return TL_NO_HOST_MEMORY("a queue's events");
  }
  for (uint64_t ticket = lane->completed + 1; ticket <= lane->recorded; ++ticket) {
    ring[ticket & (size - 1)] = *slot(lane, ticket);
  }
  tl_free((void *)lane->ring);
  lane->ring = ring;
  lane->ring_size = size;
  return TL_OK;
}

// Gives an event with one user, and makes room for it in the ring.
static tl_status take_event(tl_lane *lane, tl_event **out_event) {
  tl_spin_lock(&lane->lock);
  tl_status status =
      lane->recorded - lane->completed < lane->ring_size ? TL_OK : grow_ring_locked(lane);
  tl_event *event = status == TL_OK ? lane->spare : NULL;
  if (event) {
    lane->spare = event->next_spare;
  }
  tl_spin_unlock(&lane->lock);
  TL_TRY(status);
  if (!event) {
    event = tl_malloc(sizeof *event);
    if (!event) {
      return TL_NO_HOST_MEMORY("an event");
    }
    // Not BLOCKING_SYNC: such a record costs ten times as much, and keeps kernels from overlapping.
    status = TL_CU(lane->context, event_create, &event->handle, CU_EVENT_DISABLE_TIMING);
    if (status != TL_OK) {
      tl_free(event);
      return status;
    }
  }
  event->users = 1;
  *out_event = event;
  return TL_OK;
}

// These take `record_lock` as given. A stream whose state is unknown fails its next call anyway.
static bool captured_locked(tl_lane *lane) {
  if (!lane->wrapped) {
    return false;
  }
  // Every alloc on a wrapped stream asks, and the question is allowed in any capture mode.
  tl_scope scope = {0};
  CUcontext current = NULL;
  if (lane->context->driver->ctx_get_current(&current) != CUDA_SUCCESS ||
      current != lane->context->handle) {
    tl_context_enter_to_clean_up(lane->context, &scope);
  }
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = lane->context->driver->stream_is_capturing(lane->stream, &status);
  tl_context_leave(&scope);
  return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         (result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE);
}

static tl_status refuse_if(bool captured) {
  return captured ? TL_FAIL(TL_INVALID_STATE, "a wrapped stream is being captured") : TL_OK;
}

bool tl_lane_is_captured(tl_lane *lane) {
  if (!lane->wrapped) {
    return false;
  }
  tl_spin_lock(&lane->record_lock);
  const bool captured = captured_locked(lane);
  tl_spin_unlock(&lane->record_lock);
  return captured;
}

TL_NEVER_INLINE tl_status tl_lane_check_capture_slowly(tl_lane *lane) {
  return refuse_if(tl_lane_is_captured(lane));
}

void tl_lane_await_end_of_capture(tl_lane *lane) {
  for (const uint64_t start = tl_now_ns(); tl_lane_is_captured(lane);) {
    (void)tl_nap(start, TL_FOREVER);
  }
}

CUstream tl_lane_lock_stream(tl_lane *lane) {
  if (lane->wrapped) {
    tl_lane_await_end_of_capture(lane);
  }
  tl_spin_lock(&lane->record_lock);
  return lane->stream;
}

void tl_lane_unlock_stream(tl_lane *lane) { tl_spin_unlock(&lane->record_lock); }

// The stream's owner may begin a capture at any moment. A record that lands in one adds nothing to
// it, but any use of that event would spoil the capture, so the question is asked again afterwards.
static tl_status record_locked(tl_lane *lane, CUevent event) {
  TL_TRY(TL_CU(lane->context, event_record, event, lane->stream));
  return refuse_if(captured_locked(lane));
}

static tl_status record_next(tl_lane *lane) {
  TL_TRY(refuse_if(captured_locked(lane)));
  const uint64_t ticket = lane->recorded + 1;
  if (ticket % POLL_INTERVAL == 0) {
    catch_up(lane);
  }
  tl_event *event = NULL;
  TL_TRY(take_event(lane, &event));
  // From here on, work that another thread puts on the stream may land after this record, so it
  // must get the next ticket.
  atomic_store(&lane->claimed, ticket);
  const tl_status status = record_locked(lane, event->handle);
  tl_spin_lock(&lane->lock);
  if (status == TL_OK) {
    *slot(lane, ticket) = event;
    atomic_store_explicit(&lane->recorded, ticket, memory_order_release);
  } else {
    drop_locked(lane, event);
  }
  tl_spin_unlock(&lane->lock);
  return status;
}

tl_status tl_fence_record(tl_fence fence) {
  tl_lane *lane = fence.lane;
  if (!lane || lane->recorded >= fence.ticket) {
    return TL_OK;
  }
  TL_TRY(tl_context_check(lane->context));
  tl_scope scope;
  tl_status status = tl_context_enter(lane->context, &scope);
  tl_spin_lock(&lane->record_lock);
  while (status == TL_OK && lane->recorded < fence.ticket) {
    status = record_next(lane);
  }
  tl_spin_unlock(&lane->record_lock);
  tl_context_leave(&scope);
  return status;
}

bool tl_fence_poll(tl_fence fence) {
  return tl_fence_seen(fence) || (tl_fence_record(fence) == TL_OK && ask_driver(fence));
}

tl_status tl_lane_stream_wait(tl_lane *lane, tl_fence fence) {
  if (tl_lane_is_after(lane, fence)) {
    return TL_OK;
  }
  TL_TRY(tl_fence_record(fence));
  tl_event *event = borrow_event(fence);
  if (!event) {
    return TL_OK;
  }
  tl_scope scope;
  tl_status status = tl_context_enter(lane->context, &scope);
  tl_spin_lock(&lane->record_lock);
  if (status == TL_OK && (status = refuse_if(captured_locked(lane))) == TL_OK) {
    status = TL_CU(lane->context, stream_wait_event, lane->stream, event->handle, 0);
  }
  tl_spin_unlock(&lane->record_lock);
  tl_context_leave(&scope);
  return_event(fence, event, false);
  TL_TRY(status);
  if (fence.lane->owner == lane->owner) {
    // A racing store of a lower ticket only costs a wait that was not needed.
    atomic_store_explicit(&lane->followed[fence.lane->index], fence.ticket, memory_order_release);
  }
  return TL_OK;
}

static tl_status move_locked(tl_lane *lane, CUstream stream, bool wrapped) {
  TL_TRY(record_next(lane));
  const tl_fence end = {lane, lane->recorded};
  tl_event *event = borrow_event(end);
  if (event) {
    const tl_status status = TL_CU(lane->context, stream_wait_event, stream, event->handle, 0);
    return_event(end, event, false);
    TL_TRY(status);
  }
  lane->stream = stream;
  lane->wrapped = wrapped;
  return TL_OK;
}

static tl_status move(tl_lane *lane, CUstream stream, bool wrapped) {
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  tl_spin_lock(&lane->record_lock);
  const tl_status status = move_locked(lane, stream, wrapped);
  tl_spin_unlock(&lane->record_lock);
  tl_context_leave(&scope);
  return status;
}

tl_status tl_lane_wrap(tl_lane *lane, CUstream stream) { return move(lane, stream, true); }

tl_status tl_lane_unwrap(tl_lane *lane) {
  TL_TRY(tl_lane_check_capture(lane));
  if (move(lane, lane->own_stream, false) != TL_OK) {
    // The caller is about to destroy its stream, so the host makes the order instead.
    (void)tl_fence_wait(tl_lane_fence(lane), TL_FOREVER);
    (void)tl_lane_lock_stream(lane);
    lane->stream = lane->own_stream;
    lane->wrapped = false;
    tl_lane_unlock_stream(lane);
  }
  return TL_OK;
}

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
static bool nap(uint64_t start, uint64_t deadline) {
  if (tl_profiler_is_on()) {
    tl_profiler_flush_if_due();
  }
  return tl_nap(start, deadline);
}

// Polls the oldest ticket, never the watched one: a wait for an earlier one may come later.
static void watch(tl_task *task) {
  tl_lane *lane = TL_CONTAINER(task, tl_lane, watch_task);
  uint64_t last_progress = tl_now_ns();
  for (bool more = true; more;) {
    tl_spin_lock(&lane->lock);
    const tl_fence oldest = {lane, lane->completed + 1};
    more = lane->watching = !is_due(lane, lane->watched);
    tl_spin_unlock(&lane->lock);
    tl_lane_retire(lane);
    // Issuing another GPU's work can block, and this lane's waiters must not wait for that.
    tl_workers_take_over_deferred(lane->owner->workers);
    if (more && !ask_driver(oldest) && !lane->context->lost) {
      (void)nap(last_progress, TL_FOREVER);
    } else {
      last_progress = tl_now_ns();
    }
  }
  tl_lanes_release(lane->owner);
}

tl_status tl_fence_watch(tl_fence fence) {
  tl_lane *lane = fence.lane;
  tl_status status = TL_OK;
  tl_spin_lock(&lane->lock);
  if (fence.ticket > lane->watched && !lane->watching) {
    status = tl_workers_post(lane->owner->workers, &lane->watch_task, watch);
    if (status == TL_OK) {
      tl_lanes_retain(lane->owner);
      lane->watching = true;
    }
  }
  if (status == TL_OK && fence.ticket > lane->watched) {
    lane->watched = fence.ticket;
  }
  tl_spin_unlock(&lane->lock);
  return status;
}

// The wait of last resort, when no event can be recorded.
static tl_status synchronize_stream(tl_lane *lane) {
  tl_context *context = lane->context;
  TL_TRY(tl_context_check(context));
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  // Only a wrapped stream can be destroyed meanwhile, and holding the lock stalls every record.
  const bool wrapped = lane->wrapped;
  const CUresult result =
      context->driver->stream_synchronize(wrapped ? tl_lane_lock_stream(lane) : lane->own_stream);
  if (wrapped) {
    tl_lane_unlock_stream(lane);
  }
  tl_context_leave(&scope);
  return result == CUDA_SUCCESS
             ? TL_OK
             : tl_context_lose(context, result, tl_driver_names.stream_synchronize);
}

tl_status tl_fence_wait(tl_fence fence, uint64_t deadline) {
  if (tl_fence_seen(fence)) {
    return TL_OK;
  }
  tl_status recorded = TL_OK;
  while ((recorded = tl_fence_record(fence)) == TL_INVALID_STATE && deadline == TL_FOREVER) {
    tl_lane_await_end_of_capture(fence.lane);
  }
  if (recorded != TL_OK) {
    return deadline == TL_FOREVER ? synchronize_stream(fence.lane) : recorded;
  }
  const tl_spinner spinner = tl_spinner_start(deadline);
  while (!ask_driver(fence)) {
    TL_TRY(tl_context_check(fence.lane->context));
    if (!tl_spinner_again(&spinner) && !nap(spinner.start, deadline)) {
      return TL_FAIL(TL_TIMEOUT, "timed out while the queue's work was still running");
    }
  }
  return TL_OK;
}

tl_status tl_lane_synchronize(tl_lane *lane) {
  tl_context *context = lane->context;
  tl_scope scope;
  TL_TRY(tl_context_enter(context, &scope));
  // Unlike a stream, such an event lets the thread sleep.
  CUevent event = NULL;
  tl_status status =
      TL_CU(context, event_create, &event, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
  if (status == TL_OK) {
    do {
      (void)tl_lane_lock_stream(lane);
      status = record_locked(lane, event);
      tl_lane_unlock_stream(lane);
    } while (status == TL_INVALID_STATE);
    status = status == TL_OK ? TL_CU(context, event_synchronize, event) : status;
    TL_CU_UNDO(context, event_destroy, event);
  }
  tl_context_leave(&scope);
  return status;
}
