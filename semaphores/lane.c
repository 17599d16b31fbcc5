#include "semaphores/lane.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/inline.h"
#include "base/math.h"
#include "semaphores/capture.h"
#include "semaphores/lanes.h"
#include "semaphores/recorder.h"

// Records poll this often, which is what recycles events when nobody waits. A query in the middle
// of a stream of launches costs microseconds.
enum { POLL_INTERVAL = 128, FIRST_RING_SIZE = 64 };

// With fewer calls than this in flight, the driver's queue has room, and a record cannot block.
enum { SAFE_BACKLOG = 256 };

// A stream with no more records than this in flight is not backed up, however long its lists are.
enum { RECORDS_AHEAD = 2 };

enum { SOON_NS = 300000 };

// An event is recorded again only when it has no users: the ring is one, and so is each thread that
// has it in a driver call. Otherwise that thread would bind to the newer record.
struct tl_event {
  CUevent handle;
  uint32_t users;
  uint64_t calls;  // The lane's, at the record.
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
  lane->for_polls.lane = lane->for_waits.lane = lane;
  lane->owner = owner;
  lane->context = owner->context;
  lane->index = index;
  lane->priority = priority;
  lane->joined_capture = UINT64_MAX;
  tl_dlist_init(&lane->idle_link);
  *out_lane = lane;
  return TL_OK;
}

static tl_event **slot(const tl_lane *lane, uint64_t ticket) {
  return &lane->ring[ticket & (lane->ring_size - 1)];
}

static void release_event_locked(tl_lane *lane, tl_event *event) {
  if (--event->users == 0) {
    event->next_spare = lane->spare;
    lane->spare = event;
  }
}

static void advance_locked(tl_lane *lane, uint64_t ticket) {
  if (ticket <= lane->completed) {
    return;
  }
  atomic_store_explicit(&lane->completed_calls, (*slot(lane, ticket))->calls, memory_order_relaxed);
  for (uint64_t done = lane->completed + 1; done <= ticket; ++done) {
    release_event_locked(lane, *slot(lane, done));
  }
  atomic_store_explicit(&lane->completed, ticket, memory_order_release);
}

static void destroy_spare_events(tl_lane *lane) {
  tl_spin_lock(&lane->lock);
  tl_event *event = lane->spare;
  lane->spare = NULL;
  tl_spin_unlock(&lane->lock);
  for (tl_event *next = NULL; event; event = next) {
    next = event->next_spare;
    TL_CU_UNDO(lane->context, event_destroy, event->handle);
    tl_free(event);
  }
}

void tl_lane_destroy(tl_lane *lane) {
  advance_locked(lane, lane->recorded);
  destroy_spare_events(lane);
  if (lane->own_stream) {
    TL_CU_UNDO(lane->context, stream_destroy, lane->own_stream);
  }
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
  release_event_locked(fence.lane, event);
  if (completed) {
    advance_locked(fence.lane, fence.ticket);
  }
  tl_spin_unlock(&fence.lane->lock);
}

// It is asked again after an error that may pass. Inside a scope.
static CUresult query_event(const tl_context *context, CUevent event) {
  const CUresult result = context->driver->event_query(event);
  return result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY || tl_result_is_fatal(result)
             ? result
             : context->driver->event_query(event);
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
  const CUresult result = query_event(context, event->handle);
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
static tl_status alloc_event(tl_lane *lane, tl_event **out_event) {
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

CUstream tl_lane_lock_stream(tl_lane *lane) {
  tl_lane_await_end_of_capture(lane);
  tl_spin_acquire(&lane->record_lock);
  return lane->stream;
}

void tl_lane_unlock_stream(tl_lane *lane) { tl_spin_release(&lane->record_lock); }

// For `late`, see tl_fence_record_late().
static tl_status check_recordable(tl_lane *lane, bool late) {
  if (!late) {
    return tl_lane_check_capture(lane);
  }
  return tl_lane_is_in_any_capture(lane)
             ? TL_FAIL(TL_INVALID_STATE, "the queue's stream is being captured")
             : TL_OK;
}

// The stream's owner may begin a capture at any moment. A record that lands in one adds nothing to
// it, but any use of that event would spoil the capture, so the question is asked again afterwards.
static tl_status record_locked(tl_lane *lane, CUevent event, bool late) {
  TL_TRY(TL_CU(lane->context, event_record, event, lane->stream));
  TL_TRY(check_recordable(lane, late));
  // A whole capture may have come and gone around a late one. Then only the event can tell.
  const CUresult result =
      late && (lane->capturable || lane->lent) ? query_event(lane->context, event) : CUDA_SUCCESS;
  return result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY
             ? TL_OK
             : TL_FAIL(TL_INVALID_STATE, "an event was recorded during a capture");
}

static tl_status record_next(tl_lane *lane, bool late) {
  TL_TRY(check_recordable(lane, late));
  const uint64_t ticket = lane->recorded + 1;
  if (ticket % POLL_INTERVAL == 0) {
    catch_up(lane);
  }
  tl_event *event = NULL;
  TL_TRY(alloc_event(lane, &event));
  // From here on, work that another thread puts on the stream may land after this record, so it
  // must get the next ticket.
  atomic_store(&lane->reserved, ticket);
  event->calls = atomic_load_explicit(&lane->calls, memory_order_relaxed);
  const tl_status status = record_locked(lane, event->handle, late);
  tl_spin_lock(&lane->lock);
  if (status == TL_OK) {
    *slot(lane, ticket) = event;
    atomic_store_explicit(&lane->recorded, ticket, memory_order_release);
  } else {
    release_event_locked(lane, event);
  }
  tl_spin_unlock(&lane->lock);
  return status;
}

// Releases `record_lock`.
static tl_status record_through(tl_fence fence, bool late) {
  tl_lane *lane = fence.lane;
  tl_scope scope = {0};
  tl_status status = tl_context_check(lane->context);
  status = status == TL_OK ? tl_context_enter(lane->context, &scope) : status;
  while (status == TL_OK && lane->recorded < fence.ticket) {
    status = record_next(lane, late);
  }
  tl_spin_release(&lane->record_lock);
  tl_context_leave(&scope);
  return status;
}

static tl_status record(tl_fence fence, bool late) {
  if (!fence.lane || fence.lane->recorded >= fence.ticket) {
    return TL_OK;
  }
  tl_spin_acquire(&fence.lane->record_lock);
  return record_through(fence, late);
}

tl_status tl_fence_record(tl_fence fence) { return record(fence, false); }
tl_status tl_fence_record_late(tl_fence fence) { return record(fence, true); }

// Nobody counts the calls on a wrapped stream.
bool tl_lane_may_fill(const tl_lane *lane, uint64_t calls) {
  const uint64_t completed = lane->completed + lane->completed_calls;
  return lane->wrapped || lane->recorded + lane->calls + calls - completed >= SAFE_BACKLOG;
}

bool tl_lane_is_backed_up(tl_lane *lane) {
  while (tl_lane_may_fill(lane, 0) && lane->completed + RECORDS_AHEAD < lane->recorded) {
    if (!ask_driver((tl_fence){lane, tl_min(lane->completed + 1, lane->recorded)})) {
      return !lane->context->lost;
    }
  }
  return false;
}

bool tl_lane_seems_idle(tl_lane *lane) {
  return !lane->wrapped && ask_driver((tl_fence){lane, lane->recorded}) &&
         lane->calls == lane->completed_calls;
}

bool tl_lane_is_at_work(tl_lane *lane) {
  return lane->wrapped || (lane->calls != lane->completed_calls && !tl_lane_seems_idle(lane));
}

bool tl_lane_proves_idle(tl_lane *lane) {
  return lane->capturable && !lane->for_polls.wanted && !tl_lane_is_captured(lane) &&
         ask_driver((tl_fence){lane, lane->recorded}) &&
         tl_fence_completes_soon(tl_lane_fence(lane));
}

bool tl_fence_try_record(tl_fence fence) {
  tl_lane *lane = fence.lane;
  if (!lane || lane->recorded >= fence.ticket) {
    return true;
  }
  if (tl_lane_may_fill(lane, 0)) {
    (void)ask_driver((tl_fence){lane, lane->recorded});
  }
  // Asking whether a lent stream is empty could spoil a capture that the caller is beginning.
  if (!lane->lent && !tl_lane_may_fill(lane, 0) && tl_spin_try_acquire(&lane->record_lock)) {
    return record_through(fence, false) == TL_OK;
  }
  tl_lane_post_record(lane);
  return false;
}

bool tl_fence_poll(tl_fence fence) {
  return tl_fence_seen(fence) || (tl_fence_try_record(fence) && ask_driver(fence));
}

bool tl_fence_completes_soon(tl_fence fence) {
  const uint64_t start = tl_now_ns();
  const tl_spinner spinner = tl_spinner_start(TL_FOREVER);
  while (!tl_fence_poll(fence)) {
    if (!tl_spinner_again(&spinner) && !tl_nap(start, start + SOON_NS)) {
      return false;
    }
  }
  return true;
}

tl_status tl_lane_stream_wait(tl_lane *lane, tl_fence fence) {
  if (tl_lane_is_after(lane, fence)) {
    return TL_OK;
  }
  if (lane->capturable && tl_lane_is_captured(lane)) {
    return tl_capture_wait(lane, fence);
  }
  TL_TRY(tl_fence_record(fence));
  tl_event *event = borrow_event(fence);
  if (!event) {
    return TL_OK;
  }
  tl_scope scope;
  tl_status status = tl_context_enter(lane->context, &scope);
  tl_spin_acquire(&lane->record_lock);
  if (status == TL_OK && (status = tl_lane_check_capture(lane)) == TL_OK) {
    status = TL_CU(lane->context, stream_wait_event, lane->stream, event->handle, 0);
  }
  tl_spin_release(&lane->record_lock);
  tl_context_leave(&scope);
  return_event(fence, event, false);
  TL_TRY(status);
  if (fence.lane->owner == lane->owner) {
    // A racing store of a lower ticket only costs a wait that was not needed.
    atomic_store_explicit(&lane->awaited[fence.lane->index], fence.ticket, memory_order_release);
  }
  return TL_OK;
}

// `record_lock` is held.
static void set_stream(tl_lane *lane, CUstream stream, bool wrapped) {
  tl_spin_lock(&lane->stream_lock);
  lane->stream = stream;
  lane->wrapped = wrapped;
  lane->capturable = wrapped && stream && stream != CU_STREAM_LEGACY;
  tl_spin_unlock(&lane->stream_lock);
}

static tl_status move_locked(tl_lane *lane, CUstream stream, bool wrapped) {
  TL_TRY(record_next(lane, false));
  const tl_fence end = {lane, lane->recorded};
  tl_event *event = borrow_event(end);
  if (event) {
    const tl_status status = TL_CU(lane->context, stream_wait_event, stream, event->handle, 0);
    return_event(end, event, false);
    TL_TRY(status);
  }
  set_stream(lane, stream, wrapped);
  return TL_OK;
}

static tl_status move(tl_lane *lane, CUstream stream, bool wrapped) {
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  tl_spin_acquire(&lane->record_lock);
  const tl_status status = move_locked(lane, stream, wrapped);
  tl_spin_release(&lane->record_lock);
  tl_context_leave(&scope);
  return status;
}

// For when one of the two streams cannot take part in a stream wait.
static void move_by_host_wait(tl_lane *lane, CUstream stream, bool wrapped) {
  (void)tl_fence_wait(tl_lane_fence(lane), TL_FOREVER);
  (void)tl_lane_lock_stream(lane);
  set_stream(lane, stream, wrapped);
  tl_lane_unlock_stream(lane);
}

tl_status tl_lane_wrap(tl_lane *lane, CUstream stream) {
  for (uint32_t i = 0; i < lane->owner->count; ++i) {
    tl_lane *lender = lane->owner->all[i];
    if (lender->stream == stream && !lender->wrapped) {
      lender->capturable = true;
      (void)tl_fence_record((tl_fence){lender, lender->first_ticket});  // While that is possible.
    }
  }
  if (!tl_stream_is_captured(lane->context, stream)) {
    return move(lane, stream, true);
  }
  move_by_host_wait(lane, stream, true);
  return TL_OK;
}

bool tl_lane_unwrap(tl_lane *lane) {
  if (tl_lane_is_captured(lane)) {
    return false;
  }
  if (lane->wrapped && move(lane, lane->own_stream, false) != TL_OK) {
    move_by_host_wait(lane, lane->own_stream, false);  // The caller is about to destroy its stream.
  }
  lane->capturable = false;
  return true;
}

// Destroys the stream that the lane is left without: its own, or after a failure `replacement`.
static tl_status replace_stream(tl_lane *lane, CUstream stream, CUstream replacement) {
  const tl_status status = move(lane, stream, false);
  CUstream unused = status == TL_OK ? lane->own_stream : replacement;
  lane->own_stream = status == TL_OK ? replacement : lane->own_stream;
  if (unused) {
    TL_CU_UNDO(lane->context, stream_destroy, unused);
  }
  return status;
}

tl_status tl_lane_renew_stream(tl_lane *lane, int priority) {
  CUstream stream = NULL;
  TL_TRY(TL_CU(lane->context, stream_create, &stream, CU_STREAM_NON_BLOCKING, priority));
  TL_TRY(replace_stream(lane, stream, stream));
  lane->priority = priority;
  return TL_OK;
}

void tl_lane_shed_stream(tl_lane *lane, CUstream idle_stream) {
  (void)replace_stream(lane, idle_stream, NULL);
  destroy_spare_events(lane);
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
    (void)tl_lane_lock_stream(lane);
    status = check_recordable(lane, true);
    status = status == TL_OK ? record_locked(lane, event, true) : status;
    tl_lane_unlock_stream(lane);
    status = status == TL_OK ? TL_CU(context, event_synchronize, event) : status;
    TL_CU_UNDO(context, event_destroy, event);
  }
  tl_context_leave(&scope);
  return status;
}
