#include "scheduler/queue/captured.h"

#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/issue/captured.h"
#include "scheduler/issue/issue.h"
#include "scheduler/queue/admit.h"

static tl_status check_points(const tl_submission *submission) {
  if (submission->signal_count) {
    return TL_FAIL(TL_INVALID_STATE,
                   "the stream is being captured, and a graph cannot hold a signal");
  }
  for (const tl_point *wait = submission->waits;
       wait && wait < submission->waits + submission->wait_count; ++wait) {
    if (!tl_semaphore_poll(wait->semaphore, wait->value)) {
      TL_TRY(tl_error_report(wait->semaphore->error));
      return TL_FAIL(TL_INVALID_STATE,
                     "the stream is being captured, and a graph cannot hold the wait for %" PRIu64
                     " of the semaphore '%s', which is not reached",
                     wait->value, tl_semaphore_name(wait->semaphore));
    }
  }
  return TL_OK;
}

static tl_status issue(tl_queue *queue, tl_run *run) {
  tl_scope scope;
  pthread_mutex_lock(&queue->lock);
  tl_status status = tl_context_enter(queue->device->context, &scope);
  if (status == TL_OK) {
    ++queue->counters.submissions;
    status = tl_run_issue(run, &(tl_transfer){0});
    tl_context_leave(&scope);
  }
  tl_error *error = status == TL_OK ? NULL : tl_error_capture(status);
  tl_run_end(run, error);
  pthread_mutex_unlock(&queue->lock);
  status = tl_error_report(error);
  tl_error_release(error);
  return status;
}

tl_status tl_queue_submit_captured(tl_queue *queue, tl_capture *capture,
                                   const tl_submission *submission) {
  TL_TRY(check_points(submission));
  TL_TRY(tl_queue_check_no_error(queue));
  tl_list *list = submission->list;
  if (!list) {
    return TL_OK;
  }
  char label[TL_LABEL_SIZE];
  tl_copy_label(label, submission->label);
  tl_run run = {.label = label, .capture = capture};
  tl_spin_lock(&list->lock);
  tl_status status = tl_queue_begin_run(queue, list, &run, NULL);
  tl_spin_unlock(&list->lock);
  status = status == TL_OK ? issue(queue, &run) : status;
  tl_run_destroy(&run);
  return status;
}

tl_status tl_queue_alloc_captured(tl_queue *queue, tl_capture *capture, tl_pool *pool,
                                  uint64_t size, tl_buffer **out_buffer) {
  tl_buffer *buffer = tl_buffer_new(pool->lanes, size);
  if (!buffer) {
    return TL_NO_HOST_MEMORY("a buffer");
  }
  buffer->traits = pool->traits;
  const tl_status status = tl_captured_bind(capture, queue->lane, pool, buffer);
  if (status == TL_OK) {
    *out_buffer = buffer;
  } else {
    tl_buffer_release_deferred(buffer);
  }
  return status;
}
