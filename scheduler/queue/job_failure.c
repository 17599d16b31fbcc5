// How a job fails, and takes the later ones of an in-order queue with it.
#include "scheduler/debug/tracing.h"
#include "scheduler/queue/job_steps.h"

bool tl_job_set_error(tl_job *job, tl_error *error) {
  if (atomic_compare_exchange_strong(&job->error, &(tl_error *){NULL}, error)) {
    tl_error_retain(error);
    return true;
  }
  return false;
}

void tl_job_break_signals(tl_job *job) {
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_break(job->signals[i].semaphore, &job->signals[i].promise, job->error);
  }
}

// Only once, because the caller may have taken the error from the queue since.
static void note_failure(tl_job *job) {
  if (tl_profiler_is_on() && !job->failure_noted) {
    tl_tracing_note_failed(job);
  }
  if (!job->failure_noted && !job->queue->error) {
    tl_spin_lock(&job->queue->issued_lock);
    job->queue->error = tl_error_retain(job->error);
    tl_spin_unlock(&job->queue->issued_lock);
  }
  job->failure_noted = true;
}

void tl_job_fail_pending(tl_job *job, tl_error *error) {
  tl_queue *queue = job->queue;
  (void)tl_job_set_error(job, error);
  note_failure(job);
  if (job->state == TL_JOB_TRANSFERRING) {
    tl_transfer_gate_close(&job->gate);
    tl_job_break_signals(job);
    return;
  }
  tl_job_cancel_waits(job);
  tl_run_end(&job->run, queue->lane, job->error);
  tl_job_leave_pending(job, TL_JOB_FAILED);
  tl_job_break_signals(job);
  tl_job_release(job);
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

void tl_jobs_fail_pending(tl_queue *queue, tl_error *error) { fail_pending_from(queue, 0, error); }

// Their work cannot be recalled, but their signals fail.
static void fail_issued_after(tl_queue *queue, uint64_t sequence, tl_error *error) {
  tl_spin_lock(&queue->issued_lock);
  for (tl_dlist *link = queue->issued.prev; link != &queue->issued; link = link->prev) {
    tl_job *job = TL_CONTAINER(link, tl_job, link);
    if (job->sequence <= sequence) {
      break;
    }
    (void)tl_job_set_error(job, error);
    job->failure_noted = true;
    tl_job_break_signals(job);
  }
  tl_spin_unlock(&queue->issued_lock);
}

void tl_job_fail(tl_job *job) {
  tl_queue *queue = job->queue;
  if (job->state != TL_JOB_ISSUED) {
    tl_job_fail_pending(job, job->error);
  } else {
    note_failure(job);
    tl_job_break_signals(job);
  }
  if (queue->in_order) {
    fail_issued_after(queue, job->sequence, job->error);
    fail_pending_from(queue, job->sequence + 1, job->error);
  }
}

void tl_job_fail_with_status(tl_job *job, tl_status status) {
  tl_error *error = tl_error_capture(status);
  (void)tl_job_set_error(job, error);
  tl_error_release(error);
  tl_job_fail(job);
}
