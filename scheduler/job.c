#include "scheduler/job.h"

#include "base/alloc.h"
#include "base/arguments.h"
#include "scheduler/list.h"

// More than the driver lets a queue run ahead by.
enum { MOST_SPARE_JOBS = 4096 };

static void issue_ready(tl_queue *queue, tl_job *candidate);

// ---- Lifetime ----

void tl_job_destroy(tl_job *job) {
  tl_free(job->waits);
  tl_free(job->signals);
  tl_free(job->run.late);
  tl_free(job);
}

static void recycle(tl_queue *queue, tl_job *job) {
  tl_spin_lock(&queue->issued_lock);
  const bool keep = queue->spare_count < MOST_SPARE_JOBS;
  if (keep) {
    tl_chain_insert_after(&queue->spare, &job->link);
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
    tl_chain_remove(&job->link);
    --queue->spare_count;
  }
  tl_spin_unlock(&queue->issued_lock);
  return job ? job : tl_calloc(1, sizeof *job);
}

static void drop(tl_job *job) {
  if (!tl_unref_private(&job->refs)) {
    return;
  }
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_drop(job->waits[i].semaphore);
  }
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_drop(job->signals[i].semaphore);
  }
  tl_error_release(job->error);
  tl_queue *queue = job->queue;
  recycle(queue, job);
  tl_queue_drop(queue);
}

static void defer(tl_job *job, tl_task *task, void (*run)(tl_task *task)) {
  tl_ref(&job->refs);
  tl_defer(task, run);
}

// After this no notification can reach the job, so its last reference may go.
static void cancel_waits(tl_job *job) {
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_cancel(job->waits[i].semaphore, &job->waits[i].waiter);
  }
}

// ---- Failure ----

// True if this is the job's first error.
static bool set_error(tl_job *job, tl_error *error) {
  if (atomic_compare_exchange_strong(&job->error, &(tl_error *){NULL}, error)) {
    tl_error_retain(error);
    return true;
  }
  return false;
}

static void break_signals(tl_job *job) {
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_break(job->signals[i].semaphore, &job->signals[i].promise, job->error);
  }
}

// Only once, because the caller may have taken the error from the queue since.
static void note_failure(tl_job *job) {
  if (!job->failure_noted && !job->queue->error) {
    tl_spin_lock(&job->queue->issued_lock);
    job->queue->error = tl_error_retain(job->error);
    tl_spin_unlock(&job->queue->issued_lock);
  }
  job->failure_noted = true;
}

static void leave_pending(tl_job *job, tl_job_state state) {
  tl_queue *queue = job->queue;
  if (job->started) {
    queue->last_issued = tl_lane_mark(queue->lane);
  }
  job->state = state;
  tl_chain_remove(&job->link);
  if (queue->finishers) {
    pthread_cond_broadcast(&queue->progress);
  }
}

// Fails one job of `pending`. One that is with a transfer's thread stays there until that returns.
static void fail_pending(tl_job *job, tl_error *error) {
  tl_queue *queue = job->queue;
  (void)set_error(job, error);
  note_failure(job);
  if (job->state == TL_JOB_TRANSFERRING) {
    tl_transfer_gate_close(&job->gate);
    break_signals(job);
    return;
  }
  cancel_waits(job);
  tl_run_end(&job->run, queue->lane, job->error);
  leave_pending(job, TL_JOB_FAILED);
  break_signals(job);
  drop(job);
}

static void fail_pending_from(tl_queue *queue, uint64_t sequence, tl_error *error) {
  tl_chain *link = &queue->pending;
  while (link->prev != &queue->pending &&
         TL_CONTAINER(link->prev, tl_job, link)->sequence >= sequence) {
    link = link->prev;
  }
  for (tl_chain *next = NULL; link != &queue->pending; link = next) {
    next = link->next;
    fail_pending(TL_CONTAINER(link, tl_job, link), error);
  }
}

void tl_jobs_fail_pending(tl_queue *queue, tl_error *error) { fail_pending_from(queue, 0, error); }

// Their work cannot be recalled, but their signals fail.
static void fail_issued_after(tl_queue *queue, uint64_t sequence, tl_error *error) {
  tl_spin_lock(&queue->issued_lock);
  for (tl_chain *link = queue->issued.prev; link != &queue->issued; link = link->prev) {
    tl_job *job = TL_CONTAINER(link, tl_job, link);
    if (job->sequence <= sequence) {
      break;
    }
    (void)set_error(job, error);
    job->failure_noted = true;
    break_signals(job);
  }
  tl_spin_unlock(&queue->issued_lock);
}

// Fails a job that has an error, and on an in-order queue every later one. The queue is locked, and
// the caller has a reference.
static void fail(tl_job *job) {
  tl_queue *queue = job->queue;
  if (job->state != TL_JOB_ISSUED) {
    fail_pending(job, job->error);
  } else {
    note_failure(job);
    break_signals(job);
  }
  if (queue->in_order) {
    fail_issued_after(queue, job->sequence, job->error);
    fail_pending_from(queue, job->sequence + 1, job->error);
  }
}

static void fail_with_status(tl_job *job, tl_status status) {
  tl_error *error = tl_error_capture(status);
  (void)set_error(job, error);
  tl_error_release(error);
  fail(job);
}

static void run_failed(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, failed_task);
  tl_queue *queue = job->queue;
  pthread_mutex_lock(&queue->lock);
  if (job->state != TL_JOB_NEW && !job->failure_noted) {
    fail(job);
  }
  tl_queue_unlock(queue);
  drop(job);
}

// ---- Completion ----

static void complete(tl_completion *completion) {
  tl_job *job = TL_CONTAINER(completion, tl_job, completion);
  tl_queue *queue = job->queue;
  if (!tl_mark_seen((tl_mark){queue->lane, completion->ticket})) {
    (void)set_error(job, queue->lane->context->lost);
  }
  cancel_waits(job);
  tl_spin_lock(&queue->issued_lock);
  tl_chain_remove(&job->link);
  tl_spin_unlock(&queue->issued_lock);
  if (job->error) {
    break_signals(job);
  } else {
    for (size_t i = 0; i < job->signal_count; ++i) {
      tl_semaphore_keep(job->signals[i].semaphore, &job->signals[i].promise);
    }
  }
  drop(job);
}

// ---- Issue ----

static bool is_unreached(const tl_job_wait *wait) {
  return wait->semaphore->value < wait->waiter.node.key;
}

static tl_status follow_waits(tl_job *job) {
  tl_queue *queue = job->queue;
  TL_TRY(tl_mark_record((tl_mark){queue->lane, queue->last_birth}));
  for (size_t i = 0; i < job->wait_count; ++i) {
    const tl_mark mark = job->waits[i].waiter.mark;
    if (is_unreached(&job->waits[i]) && !tl_lane_is_after(queue->lane, mark)) {
      TL_TRY(tl_lane_follow(queue->lane, mark));
      ++queue->counters.stream_waits;
    }
  }
  return TL_OK;
}

// Whether anything has to happen when its work completes, or could make it fail before then.
static bool needs_completion(const tl_job *job) {
  bool needed = job->signal_count > 0;
  for (size_t i = 0; i < job->wait_count && !needed; ++i) {
    needed = is_unreached(&job->waits[i]);
  }
  return needed;
}

// For a job whose work is all on the stream.
static tl_status publish(tl_job *job) {
  tl_queue *queue = job->queue;
  const tl_mark end = tl_lane_mark(queue->lane);
  if (job->run.program && job->run.program->allocs > job->run.program->temporaries) {
    atomic_store_explicit(&queue->last_birth, end.ticket, memory_order_relaxed);
  }
  // Before the promises, so that a free which waits for one finds this job's uses declared.
  tl_run_end(&job->run, queue->lane, NULL);
  leave_pending(job, TL_JOB_ISSUED);
  tl_status status = TL_OK;
  const bool needed = needs_completion(job);
  if (!needed || (status = tl_mark_record(end)) != TL_OK) {
    cancel_waits(job);
    drop(job);
    return status;
  }
  if (tl_device_is_legacy(queue->device) && job->signal_count) {
    // Promises that are already kept release work on other GPUs within this call.
    status = tl_mark_wait(end, TL_FOREVER);
    status = status == TL_OK ? tl_error_report(job->error) : status;
  }
  for (size_t i = 0; i < job->signal_count && status == TL_OK; ++i) {
    job->signals[i].promise.mark = end;
    status = tl_semaphore_promise(job->signals[i].semaphore, &job->signals[i].promise);
  }
  tl_spin_lock(&queue->issued_lock);
  tl_chain_append(&queue->issued, &job->link);
  tl_spin_unlock(&queue->issued_lock);
  job->completion = (tl_completion){.ticket = end.ticket, .run = complete};
  if (!tl_lane_add_completion(queue->lane, &job->completion)) {
    complete(&job->completion);
  }
  return status;
}

// A borrowed source may be written by the work that comes before the transfer; and no transfer
// should sit on pinned memory, which other queues need, while that work runs.
static tl_status carry_out_transfer(const tl_job *job) {
  TL_TRY(tl_mark_wait(job->transfer_after, TL_FOREVER));
  return tl_transfer_run(&job->transfer);
}

// The queue is locked.
static void resume(tl_job *job, tl_status transferred) {
  job->state = TL_JOB_PARKED;
  if (job->gate.closed) {
    fail_pending(job, job->error);
  } else if (transferred != TL_OK) {
    fail_with_status(job, transferred);
  } else {
    ++job->run.next_step;
  }
  issue_ready(job->queue, job);
}

// One thread serves a queue's transfers in turn, since they share its stream anyway.
static void serve_transfers(tl_task *task) {
  tl_queue *queue = TL_CONTAINER(task, tl_queue, transfer_server);
  for (;;) {
    pthread_mutex_lock(&queue->lock);
    tl_task *next = tl_task_pop(&queue->transfers);
    queue->serving_transfers = next != NULL;
    pthread_mutex_unlock(&queue->lock);
    if (!next) {
      break;
    }
    tl_job *job = TL_CONTAINER(next, tl_job, transfer_task);
    const tl_status status = carry_out_transfer(job);
    pthread_mutex_lock(&queue->lock);
    resume(job, status);
    tl_queue_unlock(queue);
    drop(job);
    tl_run_deferred();
  }
  tl_queue_drop(queue);
}

static tl_status suspend(tl_job *job) {
  tl_queue *queue = job->queue;
  if (!queue->serving_transfers) {
    TL_TRY(tl_workers_post(queue->lane->owner->workers, &queue->transfer_server, serve_transfers));
    tl_ref(&queue->refs);
    queue->serving_transfers = true;
  }
  tl_ref(&job->refs);
  job->state = TL_JOB_TRANSFERRING;
  tl_task_push(&queue->transfers, &job->transfer_task);
  return TL_OK;
}

static tl_status issue_in_scope(tl_job *job) {
  tl_queue *queue = job->queue;
  if (!job->started) {
    job->started = true;
    TL_TRY(follow_waits(job));
  }
  while (job->run.program) {
    job->transfer.size = 0;
    TL_TRY(tl_run_issue(&job->run, queue->lane, queue->in_order, &queue->counters, &job->transfer));
    if (!job->transfer.size) {
      break;
    }
    job->transfer.gate = &job->gate;
    job->transfer_after = tl_lane_mark(queue->lane);
    if (!tl_device_is_legacy(queue->device)) {
      return suspend(job);
    }
    // With the queue still locked, so that no other thread's ready work parks behind it.
    TL_TRY(carry_out_transfer(job));
    TL_TRY(tl_error_report(job->error));
    ++job->run.next_step;
  }
  return publish(job);
}

static void issue(tl_job *job) {
  tl_context *context = job->queue->device->context;
  tl_scope scope = {0};
  tl_ref(&job->refs);
  tl_status status = tl_context_check(context);
  if (job->error) {
    fail(job);
  } else if (status != TL_OK || (status = tl_context_enter(context, &scope)) != TL_OK ||
             (status = issue_in_scope(job)) != TL_OK) {
    fail_with_status(job, status);
  }
  tl_context_leave(&scope);
  drop(job);
}

static bool is_ready(const tl_job *job) { return job->state == TL_JOB_PARKED && !job->blockers; }

// Issues what can be: from the front of an in-order queue, or else the job that has just changed.
static void issue_ready(tl_queue *queue, tl_job *candidate) {
  if (!queue->in_order && is_ready(candidate)) {
    issue(candidate);
  }
  while (queue->in_order && !tl_chain_empty(&queue->pending) &&
         is_ready(TL_CONTAINER(queue->pending.next, tl_job, link))) {
    issue(TL_CONTAINER(queue->pending.next, tl_job, link));
  }
}

// Ends a call that may have issued work. In legacy sync it waits for all that the queue has issued,
// since another thread may have issued the job that this one made ready.
static void unlock_and_retire(tl_queue *queue) {
  const tl_mark issued = queue->last_issued;
  tl_queue_unlock(queue);
  if (tl_device_is_legacy(queue->device)) {
    (void)tl_mark_wait(issued, TL_FOREVER);
  }
  tl_lane_retire(queue->lane);
}

static void run_ready(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, ready_task);
  tl_queue *queue = job->queue;
  pthread_mutex_lock(&queue->lock);
  issue_ready(queue, job);
  unlock_and_retire(queue);
  drop(job);
}

// ---- Submission ----

// Under the lock of a semaphore or of a use set. The job is alive, since it takes that lock to
// cancel the wait before it drops its reference.
static void notify(tl_job *job, tl_error *error) {
  if (error) {
    if (set_error(job, error)) {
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
  return submission->list ? tl_list_begin_run(submission->list, &job->run) : TL_OK;
}

static void attach_semaphores(tl_job *job, const tl_submission *submission) {
  job->signal_count = submission->signal_count;
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_job_signal *signal = &job->signals[i];
    signal->semaphore = submission->signals[i].semaphore;
    signal->promise.value = submission->signals[i].value;
    tl_chain_init(&signal->promise.link);
    tl_ref(&signal->semaphore->refs);
  }
  job->wait_count = submission->wait_count;
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_job_wait *wait = &job->waits[i];
    wait->semaphore = submission->waits[i].semaphore;
    wait->job = job;
    wait->waiter.lane = job->queue->lane;
    wait->waiter.notify = notify_wait;
    tl_ref(&wait->semaphore->refs);
    tl_semaphore_follow(wait->semaphore, submission->waits[i].value, &wait->waiter);
  }
}

static void enqueue(tl_queue *queue, tl_job *job) {
  job->sequence = queue->counters.submissions++;
  job->state = TL_JOB_PARKED;
  tl_chain_append(&queue->pending, &job->link);
  tl_error *inherited = queue->in_order && queue->error ? queue->error
                        : queue->closed                 ? queue->closed
                                                        : queue->device->context->lost;
  if (inherited) {
    (void)set_error(job, inherited);
  }
  if (job->error) {
    fail(job);
    return;
  }
  job->blockers -= 1 + (job->run.program ? job->run.ready_sets : 0);
  issue_ready(queue, job);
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
  attach_semaphores(job, submission);
  pthread_mutex_lock(&queue->lock);
  enqueue(queue, job);
  unlock_and_retire(queue);
  drop(job);
  return TL_OK;
}
