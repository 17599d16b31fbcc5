// A job's lifetime, and its way from a submission into its queue.
#include "base/alloc.h"
#include "base/arguments.h"
#include "scheduler/debug/tracing.h"
#include "scheduler/queue/job_steps.h"
#include "scheduler/record/list.h"

// More than the driver lets a queue run ahead by.
enum { MOST_SPARE_JOBS = 4096 };

// ---- Lifetime ----

void tl_job_destroy(tl_job *job) {
  tl_free(job->waits);
  tl_free(job->signals);
  tl_free(job->run.late);
  tl_free(job->run.claims);
  tl_free(job);
}

static void recycle(tl_queue *queue, tl_job *job) {
  tl_spin_lock(&queue->issued_lock);
  const bool keep = queue->spare_count < MOST_SPARE_JOBS;
  if (keep) {
    tl_dlist_insert_after(&queue->spare, &job->link);
    ++queue->spare_count;
  }
  tl_spin_unlock(&queue->issued_lock);
  if (!keep) {
    tl_job_destroy(job);
  }
}

static tl_job *new_job(tl_queue *queue) {
  tl_job *job = NULL;
  tl_spin_lock(&queue->issued_lock);
  if (queue->spare_count) {
    job = TL_CONTAINER(queue->spare.next, tl_job, link);
    tl_dlist_remove(&job->link);
    --queue->spare_count;
  }
  tl_spin_unlock(&queue->issued_lock);
  return job ? job : tl_calloc(1, sizeof *job);
}

void tl_job_release(tl_job *job) {
  if (!tl_unref_private(&job->refs)) {
    return;
  }
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_release_deferred(job->waits[i].semaphore);
  }
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_release_deferred(job->signals[i].semaphore);
  }
  tl_error_release(job->error);
  tl_queue *queue = job->queue;
  recycle(queue, job);
  tl_queue_release_deferred(queue);
}

static void defer(tl_job *job, tl_task *task, void (*run)(tl_task *task)) {
  tl_ref(&job->refs);
  tl_defer(task, run);
}

void tl_job_cancel_waits(tl_job *job) {
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_cancel(job->waits[i].semaphore, &job->waits[i].waiter);
  }
}

void tl_job_leave_pending(tl_job *job, tl_job_state state) {
  tl_queue *queue = job->queue;
  if (job->started) {
    queue->last_issued = tl_lane_fence(queue->lane);
  }
  job->state = state;
  tl_dlist_remove(&job->link);
  if (queue->finishers) {
    pthread_cond_broadcast(&queue->progress);
  }
}

// ---- Submission ----

static void run_failed(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, failed_task);
  tl_queue *queue = job->queue;
  pthread_mutex_lock(&queue->lock);
  if (job->state != TL_JOB_NEW && !job->failure_noted) {
    tl_job_fail(job);
  }
  tl_queue_unlock(queue);
  tl_job_release(job);
}

static void run_ready(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, ready_task);
  tl_queue *queue = job->queue;
  pthread_mutex_lock(&queue->lock);
  tl_jobs_issue_ready(queue, job);
  tl_jobs_unlock_and_retire(queue);
  tl_job_release(job);
}

// Under the lock of a semaphore or of a use set. The job is alive, since it takes that lock to
// cancel the wait before it drops its reference.
static void notify(tl_job *job, tl_error *error) {
  if (error) {
    if (tl_job_set_error(job, error)) {
      defer(job, &job->failed_task, run_failed);
    }
    return;
  }
  if (atomic_fetch_sub(&job->blockers, 1) == 1) {
    defer(job, &job->ready_task, run_ready);
  }
}

static void notify_wait(tl_waiter *waiter, tl_error *error) {
  notify(TL_CONTAINER(waiter, tl_job_wait, waiter)->job, error);
}

static void notify_buffers(tl_waiter *waiter, tl_error *error) {
  notify(TL_CONTAINER(waiter, tl_job, run.buffers), error);
}

static void notify_bound_buffers(tl_waiter *waiter, tl_error *error) {
  notify(TL_CONTAINER(waiter, tl_job, run.bound_buffers), error);
}

// Everything that can refuse a submission.
static tl_status prepare(tl_job *job, tl_queue *queue, const tl_submission *submission) {
  TL_TRY(TL_RESERVE(job->waits, job->wait_capacity, submission->wait_count));
  TL_TRY(TL_RESERVE(job->signals, job->signal_capacity, submission->signal_count));
  atomic_init(&job->refs, 2);  // One is the submitting call's.
  atomic_init(&job->blockers, submission->wait_count + (submission->list ? 3 : 1));
  atomic_init(&job->error, NULL);
  atomic_init(&job->gate.closed, false);
  job->queue = queue;
  job->state = TL_JOB_NEW;
  job->started = job->failure_noted = false;
  job->run.buffers.notify = notify_buffers;
  job->run.bound_buffers.notify = notify_bound_buffers;
  return submission->list ? tl_list_begin_run(submission->list, queue->never_parks, &job->run)
                          : TL_OK;
}

static void attach_semaphores(tl_job *job, const tl_submission *submission) {
  job->signal_count = submission->signal_count;
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_job_signal *signal = &job->signals[i];
    signal->semaphore = submission->signals[i].semaphore;
    signal->promise.value = submission->signals[i].value;
    tl_dlist_init(&signal->promise.link);
    tl_ref(&signal->semaphore->refs);
  }
  job->wait_count = submission->wait_count;
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_job_wait *wait = &job->waits[i];
    wait->semaphore = submission->waits[i].semaphore;
    wait->job = job;
    wait->waiter.lane = job->queue->lane;
    wait->waiter.own_gpu_only = job->queue->never_parks;
    wait->waiter.notify = notify_wait;
    tl_ref(&wait->semaphore->refs);
    tl_semaphore_stream_wait(wait->semaphore, submission->waits[i].value, &wait->waiter);
  }
}

static void enqueue(tl_queue *queue, tl_job *job) {
  job->sequence = queue->counters.submissions++;
  job->state = TL_JOB_PARKED;
  tl_dlist_append(&queue->pending, &job->link);
  tl_error *inherited = queue->in_order && queue->error ? queue->error
                        : queue->closed                 ? queue->closed
                                                        : queue->device->context->lost;
  if (inherited) {
    (void)tl_job_set_error(job, inherited);
  }
  if (job->error) {
    tl_job_fail(job);
    return;
  }
  job->blockers -= 1 + (job->run.program ? job->run.ready_sets : 0);
  tl_jobs_issue_ready(queue, job);
  queue->counters.parked += job->state == TL_JOB_PARKED || job->state == TL_JOB_TRANSFERRING;
}

tl_status tl_job_submit(tl_queue *queue, const tl_submission *submission) {
  tl_job *job = new_job(queue);
  if (!job) {
    return TL_NO_HOST_MEMORY("a submission");
  }
  const tl_status status = prepare(job, queue, submission);
  if (status != TL_OK) {
    recycle(queue, job);
    return status;
  }
  tl_ref(&queue->refs);
  tl_copy_label(job->label, submission->label);
  const bool traced = tl_profiler_is_on();
  if (traced) {
    tl_tracing_begin_submit(job, submission);
  }
  attach_semaphores(job, submission);
  pthread_mutex_lock(&queue->lock);
  enqueue(queue, job);
  if (traced && job->state == TL_JOB_PARKED) {
    tl_tracing_note_parked(job);
  }
  tl_jobs_unlock_and_retire(queue);
  if (traced) {
    tl_profiler_end(NULL);
  }
  tl_job_release(job);
  return TL_OK;
}
