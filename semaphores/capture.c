#include "semaphores/capture.h"

#include "base/clock.h"

// Only a capture that is under way is looked for, and a second record of one does no harm.
enum { NEWEST_CAPTURES = 8 };

// A wrong "no" would leave a graph without its memory, so a question that fails is asked again. If
// it fails twice, so does the stream's next call.
bool tl_stream_is_captured(tl_context *context, CUstream stream) {
  // Every alloc on a wrapped stream asks, and the question is allowed in any capture mode.
  tl_scope scope = {0};
  CUcontext current = NULL;
  if (context->driver->ctx_get_current(&current) != CUDA_SUCCESS || current != context->handle) {
    tl_context_enter_to_clean_up(context, &scope);
  }
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = context->driver->stream_is_capturing(stream, &status);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    result = context->driver->stream_is_capturing(stream, &status);
  }
  tl_context_leave(&scope);
  return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         (result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE);
}

TL_NEVER_INLINE bool tl_lane_is_captured_slowly(tl_lane *lane) {
  tl_spin_lock(&lane->stream_lock);
  const bool captured = (lane->wrapped || lane->capturable || lane->lent) &&
                        tl_stream_is_captured(lane->context, lane->stream);
  tl_spin_unlock(&lane->stream_lock);
  return captured;
}

bool tl_fences_are_behind_capture(const tl_fences *fences) {
  bool behind = false;
  for (uint32_t i = 0; i < fences->count && !behind; ++i) {
    behind = tl_fence_is_behind_capture(tl_fences_items(fences)[i]);
  }
  return behind;
}

tl_status tl_lanes_check_captures(tl_lanes *lanes) {
  for (uint32_t i = 0; i < lanes->count; ++i) {
    if (tl_lane_is_in_any_capture(lanes->all[i])) {
      return TL_FAIL(TL_INVALID_STATE, "a queue's stream is being captured");
    }
  }
  return TL_OK;
}

void tl_lane_await_end_of_capture(tl_lane *lane) {
  for (uint64_t start = 0; tl_lane_is_captured(lane);) {
    start = start ? start : tl_now_ns();
    (void)tl_nap(start, TL_FOREVER);
  }
}

// The graph is NULL if the lane is not being captured. Inside a scope.
static tl_status ask(tl_lane *lane, cuuint64_t *out_id, CUgraph *out_graph) {
  tl_context *context = lane->context;
  if (!lane->capturable || !context->driver->stream_get_capture) {
    return TL_FAIL(TL_INVALID_STATE, "%s",
                   lane->capturable
                       ? "joining a capture needs a driver for CUDA 11.3"
                       : "the legacy stream cannot be used while another is being captured");
  }
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  tl_spin_lock(&lane->stream_lock);
  const tl_status status =
      TL_CU(context, stream_get_capture, lane->stream, &state, out_id, out_graph, NULL, NULL);
  tl_spin_unlock(&lane->stream_lock);
  *out_graph = state == CU_STREAM_CAPTURE_STATUS_ACTIVE ? *out_graph : NULL;
  return state == CU_STREAM_CAPTURE_STATUS_INVALIDATED
             ? TL_FAIL(TL_INVALID_STATE, "the stream's capture has already failed; end it first")
             : status;
}

// A stream joins another's capture by waiting for it, so the graph follows what came before on
// both.
tl_status tl_capture_wait(tl_lane *lane, tl_fence fence) {
  if (!tl_fence_is_behind_capture(fence)) {
    return tl_fence_wait(fence, TL_FOREVER);
  }
  cuuint64_t own = 0;
  cuuint64_t other = 0;
  tl_scope scope;
  tl_status status = tl_context_enter(lane->context, &scope);
  status = status == TL_OK ? ask(lane, &own, &(CUgraph){NULL}) : status;
  // A stream that is only lent takes no part in our captures.
  const bool may_share = fence.lane->wrapped || fence.lane->capturable;
  status = status == TL_OK && may_share ? ask(fence.lane, &other, &(CUgraph){NULL}) : status;
  tl_context_leave(&scope);
  return status != TL_OK || (may_share && own == other)
             ? status
             : TL_FAIL(TL_INVALID_STATE,
                       "the work follows an alloc on a stream that is in another capture");
}

void tl_capture_release(tl_capture *capture) {
  if (!capture || !tl_unref(&capture->refs)) {
    return;
  }
  pthread_mutex_lock(&capture->lanes->lock);
  tl_dlist_remove(&capture->link);
  pthread_mutex_unlock(&capture->lanes->lock);
  for (tl_task *task = NULL; (task = tl_task_pop(&capture->kept));) {
    tl_defer(task, task->run);
  }
  tl_lanes_release(capture->lanes);
  tl_free(capture);
}

static void release_for_graph(tl_errand *errand) {
  tl_capture_release(TL_CONTAINER(errand, tl_capture, ended));
}

// The driver calls it on a thread that may make no CUDA call.
static void CUDA_CB on_graph_gone(void *argument) {
  tl_capture *capture = argument;
  (void)tl_workers_poll(capture->lanes->workers, &capture->ended, release_for_graph, true);
}

static tl_status create(tl_lanes *lanes, uint64_t id, CUgraph graph, tl_capture **out_capture) {
  tl_capture *capture = tl_calloc(1, sizeof *capture);
  if (!capture) {
    return TL_NO_HOST_MEMORY("a capture");
  }
  atomic_init(&capture->refs, 1);
  capture->lanes = tl_lanes_retain(lanes);
  capture->id = id;
  tl_dlist_init(&capture->link);
  tl_dlist_init(&capture->scratch);
  CUuserObject object = NULL;
  tl_status status = TL_CU(lanes->context, user_object_create, &object, capture, on_graph_gone, 1,
                           CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status == TL_OK) {
    tl_ref(&capture->refs);
    status = TL_CU(lanes->context, graph_retain_object, graph, object, 1, 0);
    TL_CU_UNDO(lanes->context, user_object_release, object, 1);
  }
  if (status != TL_OK) {
    tl_capture_release(capture);
    return status;
  }
  pthread_mutex_lock(&lanes->lock);
  tl_dlist_insert_after(&lanes->captures, &capture->link);
  pthread_mutex_unlock(&lanes->lock);
  *out_capture = capture;
  return TL_OK;
}

static tl_capture *look_up(tl_lanes *lanes, uint64_t id) {
  tl_capture *found = NULL;
  pthread_mutex_lock(&lanes->lock);
  tl_dlist *link = lanes->captures.next;
  for (int i = 0; i < NEWEST_CAPTURES && !found && link != &lanes->captures;
       ++i, link = link->next) {
    tl_capture *capture = TL_CONTAINER(link, tl_capture, link);
    found = capture->id == id && tl_try_ref(&capture->refs) ? capture : NULL;
  }
  pthread_mutex_unlock(&lanes->lock);
  return found;
}

tl_status tl_capture_find(tl_lane *lane, tl_capture **out_capture) {
  *out_capture = NULL;
  if (!tl_lane_is_captured(lane)) {
    return TL_OK;
  }
  cuuint64_t id = 0;
  CUgraph graph = NULL;
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  tl_status status = ask(lane, &id, &graph);
  if (status == TL_OK && graph && !(*out_capture = look_up(lane->owner, id))) {
    status = create(lane->owner, id, graph, out_capture);
  }
  tl_context_leave(&scope);
  return status;
}

tl_status tl_capture_join(tl_lane *lane, tl_capture **out_capture) {
  TL_TRY(tl_capture_find(lane, out_capture));
  if (*out_capture && lane->joined_capture != (*out_capture)->id) {
    // A record asks about captures under this lock, so a later one finds this capture.
    for (uint32_t i = 0; i < lane->owner->count; ++i) {
      tl_lane *each = lane->owner->all[i];
      if (each->stream == lane->stream) {
        tl_spin_acquire(&each->record_lock);
        tl_spin_release(&each->record_lock);
      }
    }
    lane->joined_capture = (*out_capture)->id;
  }
  return TL_OK;
}

void tl_capture_keep(tl_capture *capture, tl_task *task, void (*run)(tl_task *task)) {
  task->run = run;
  tl_spin_lock(&capture->lock);
  tl_task_push(&capture->kept, task);
  tl_spin_unlock(&capture->lock);
}
