#include "scheduler/queue/failure.h"

#include "scheduler/queue/tracing.h"

// The issued jobs are locked.
static void leave_error(const tl_job *job) {
  if (!job->queue->error && !tl_error_is_contained(job->error)) {
    job->queue->error = tl_error_retain(job->error);
  }
}

// Leaves the job's error on its queue. Only once, since the caller may take it from there.
static void note_failure(tl_job *job) {
  if (job->failure_noted) {
    return;
  }
  if (tl_profiler_is_on()) {
    tl_tracing_note_failed(job);
  }
  tl_spin_lock(&job->queue->issued_lock);
  leave_error(job);
  job->failure_noted = true;
  tl_spin_unlock(&job->queue->issued_lock);
}

void tl_job_fail_pending(tl_job *job, tl_error *error) {
  (void)tl_job_set_error(job, error);
  note_failure(job);
  if (job->state == TL_JOB_TRANSFERRING) {
    tl_job_break_signals(job);
    return;
  }
  const tl_lane *lane = job->queue->lane;
  if (lane->context->driver->checker && job->queue->in_order) {
    // The work behind it was waiting for the call that has ended it.
    lane->context->driver->checker->follow_snapshot(lane->stream, NULL);
  }
  tl_job_cancel_waits(job);
  tl_run_end(&job->run, job->error);
  tl_job_leave_pending(job, TL_JOB_FAILED);
  tl_job_break_signals(job);
  tl_job_let_go(job);
}

static void fail_pending_from(tl_queue *queue, uint64_t sequence, tl_error *error) {
  tl_dlist *link = &queue->pending;
  while (link->prev != &queue->pending &&
         TL_CONTAINER(link->prev, tl_job, link)->sequence >= sequence) {
    link = link->prev;
  }
  for (tl_dlist *next = NULL; link != &queue->pending; link = next) {
    next = link->next;
    tl_job_fail_pending(TL_CONTAINER(link, tl_job, link), error);
  }
}

void tl_queue_fail_pending(tl_queue *queue, tl_error *error) { fail_pending_from(queue, 0, error); }

static bool fails_later_jobs(const tl_job *job) {
  return job->queue->in_order && !tl_error_is_contained(job->error);
}

// Their work cannot be recalled, but their signals fail. The issued jobs are locked.
static void fail_issued_after(const tl_job *failed) {
  tl_queue *queue = failed->queue;
  for (tl_dlist *link = queue->issued.prev; link != &queue->issued; link = link->prev) {
    tl_job *job = TL_CONTAINER(link, tl_job, link);
    if (job->sequence <= failed->sequence) {
      break;
    }
    (void)tl_job_set_error(job, failed->error);
    job->failure_noted = true;
    tl_job_break_signals(job);
  }
}

void tl_job_fail(tl_job *job) {
  tl_queue *queue = job->queue;
  if (job->state != TL_JOB_ISSUED) {
    tl_job_fail_pending(job, job->error);
  } else {
    note_failure(job);
    tl_job_break_signals(job);
  }
  if (fails_later_jobs(job)) {
    tl_spin_lock(&queue->issued_lock);
    fail_issued_after(job);
    tl_spin_unlock(&queue->issued_lock);
    fail_pending_from(queue, job->sequence + 1, job->error);
  }
}

void tl_job_fail_once(tl_job *job) {
  if (job->state != TL_JOB_NEW && !job->failure_noted) {
    tl_job_fail(job);
  }
}

tl_status tl_name_submission(const char *label, tl_status status) {
  return label && label[0] && status != TL_DEVICE_LOST
             ? TL_FAIL(status, "the submission '%.*s': %s", TL_LABEL_SIZE - 1, label,
                       tl_last_error())
             : status;
}

void tl_job_fail_with_status(tl_job *job, tl_status status) {
  tl_error *error = tl_error_capture(tl_name_submission(job->label, status));
  (void)tl_job_set_error(job, error);
  tl_error_release(error);
  tl_job_fail(job);
}

// A job that is not listed yet is still ahead of the later ones, and tl_job_list_issued() tells the
// thread that issues it, or any later job.
void tl_job_fail_early(tl_job *job) {
  tl_queue *queue = job->queue;
  tl_spin_lock(&queue->issued_lock);
  if (!job->failure_noted) {
    tl_ref(&job->refs);
    job->next_overdue = queue->overdue;
    queue->overdue = job;
    leave_error(job);
    if (fails_later_jobs(job)) {
      queue->open_to_direct_calls = false;
      if (job->listed) {
        fail_issued_after(job);
      }
    }
  }
  tl_spin_unlock(&queue->issued_lock);
  tl_job_break_signals(job);
}

// Gives the issued jobs locked, with none overdue.
static void lock_once_settled(tl_queue *queue) {
  tl_spin_lock(&queue->issued_lock);
  for (tl_job *job = NULL; (job = queue->overdue);) {
    queue->overdue = job->next_overdue;
    tl_spin_unlock(&queue->issued_lock);
    tl_job_fail_once(job);
    tl_job_release(job);
    tl_spin_lock(&queue->issued_lock);
  }
}

void tl_queue_fail_overdue(tl_queue *queue) {
  lock_once_settled(queue);
  tl_spin_unlock(&queue->issued_lock);
}

tl_error *tl_queue_clear_error(tl_queue *queue) {
  lock_once_settled(queue);
  tl_error *error = atomic_exchange(&queue->error, NULL);
  tl_spin_unlock(&queue->issued_lock);
  return error;
}
