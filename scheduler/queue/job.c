#include "scheduler/queue/job.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "scheduler/queue/admit.h"

// More than the driver lets a queue run ahead by.
enum { MOST_SPARE_JOBS = 4096 };

void tl_job_destroy(tl_job *job) {
  tl_free(job->many_waits);
  tl_free(job->many_signals);
  tl_run_destroy(&job->run);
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

static tl_job *reuse_or_allocate(tl_queue *queue) {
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

// Everything that can refuse a submission.
static tl_status begin(tl_job *job, const tl_submission *submission) {
  job->waits = &job->only_wait;
  job->signals = &job->only_signal;
  if (submission->wait_count > 1) {
    TL_TRY(TL_RESERVE_EXACTLY(job->many_waits, job->wait_capacity, submission->wait_count));
    job->waits = job->many_waits;
  }
  if (submission->signal_count > 1) {
    TL_TRY(TL_RESERVE_EXACTLY(job->many_signals, job->signal_capacity, submission->signal_count));
    job->signals = job->many_signals;
  }
  if (!submission->list) {
    return TL_OK;
  }
  tl_spin_lock(&submission->list->lock);
  const tl_status status =
      tl_queue_begin_run(job->queue, submission->list, &job->run, &job->blockers);
  tl_spin_unlock(&submission->list->lock);
  return status;
}

static void notify_wait(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job_wait, waiter)->job;
  job->notify(job, error, waiter->found);
}

static void notify_buffers(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job, run.buffers);
  job->notify(job, error, false);
}

static void notify_bound_buffers(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job, run.bound_buffers);
  job->notify(job, error, false);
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

tl_status tl_job_create(tl_queue *queue, const tl_submission *submission, tl_job_notify notify,
                        tl_job **out_job) {
  tl_job *job = reuse_or_allocate(queue);
  if (!job) {
    return TL_NO_HOST_MEMORY("a submission");
  }
  atomic_init(&job->refs, 2);
  atomic_init(&job->blockers, 1 + submission->wait_count);
  atomic_init(&job->error, NULL);
  atomic_init(&job->gate.closed, false);
  atomic_init(&job->borrows, false);
  job->queue = queue;
  job->notify = notify;
  job->state = TL_JOB_NEW;
  job->started = job->findable = job->transfer_due = job->listed = false;
  atomic_init(&job->failure_noted, false);
  tl_copy_label(job->label, submission->label);
  tl_run *run = &job->run;
  run->label = job->label;
  run->buffers.notify = notify_buffers;
  run->bound_buffers.notify = notify_bound_buffers;
  const tl_status status = begin(job, submission);
  if (status != TL_OK) {
    recycle(queue, job);
    return status;
  }
  tl_ref(&queue->refs);
  attach_semaphores(job, submission);
  *out_job = job;
  return TL_OK;
}

void tl_job_release(tl_job *job) {
  if (!tl_unref_private(&job->refs)) {
    return;
  }
  assert(job->state == TL_JOB_ISSUED || job->state == TL_JOB_FAILED);
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_release_deferred(job->waits[i].semaphore);
  }
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_release_deferred(job->signals[i].semaphore);
  }
  tl_error_release(job->error);
  tl_downloads_free(&job->downloads);
  tl_queue *queue = job->queue;
  recycle(queue, job);
  tl_queue_release_deferred(queue);
}

void tl_job_cancel_waits(tl_job *job) {
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_cancel(job->waits[i].semaphore, &job->waits[i].waiter);
  }
}

static void make_findable(tl_job *job) {
  job->findable = true;
  for (tl_job_signal *each = job->signals; each < job->signals + job->signal_count; ++each) {
    each->job = job;
    each->promise.node = (tl_tree_node){.key = each->promise.value};
    tl_spin_lock(&each->semaphore->lock);
    tl_tree_insert(&each->semaphore->pending_signals, &each->promise.node);
    tl_spin_unlock(&each->semaphore->lock);
  }
}

static void hide(tl_job *job) {
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_spin_lock(&job->signals[i].semaphore->lock);
    tl_tree_remove(&job->signals[i].semaphore->pending_signals, &job->signals[i].promise.node);
    tl_spin_unlock(&job->signals[i].semaphore->lock);
  }
}

tl_job *tl_job_find_pending(tl_queue *queue, tl_point signal) {
  for (tl_dlist *link = queue->pending.prev;
       link != &queue->pending && !TL_CONTAINER(link, tl_job, link)->findable; link = link->prev) {
    make_findable(TL_CONTAINER(link, tl_job, link));
  }
  tl_job *found = NULL;
  tl_spin_lock(&signal.semaphore->lock);
  for (const tl_tree_node *node =
           tl_tree_first_from(&signal.semaphore->pending_signals, signal.value);
       !found && node && node->key == signal.value; node = tl_tree_next(node, 0)) {
    tl_job *job = TL_CONTAINER(node, tl_job_signal, promise.node)->job;
    found = job->queue == queue ? job : NULL;
  }
  tl_spin_unlock(&signal.semaphore->lock);
  return found;
}

void tl_job_leave_pending(tl_job *job, tl_job_state state) {
  assert(job->state == TL_JOB_PARKED);
  tl_queue *queue = job->queue;
  if (job->started) {
    queue->last_issued = tl_lane_fence(queue->lane);
  }
  job->state = state;
  if (job->snapshot) {
    queue->lane->context->driver->checker->free_snapshot(job->snapshot);
    job->snapshot = NULL;
  }
  if (job->findable) {
    hide(job);
  }
  tl_dlist_remove(&job->link);
  if (queue->finishers) {
    pthread_cond_broadcast(&queue->progress);
  }
}

void tl_job_let_go(tl_job *job) {
  tl_job_cancel_waits(job);
  if (job->downloads) {
    const tl_fence end = tl_lane_fence(job->queue->lane);
    if (job->error && tl_fence_record(end) == TL_OK) {
      (void)tl_job_list_issued(job);
      tl_job_await_completion(job, end);
      return;
    }
    (void)tl_fence_wait(end, TL_FOREVER);
  }
  tl_job_release(job);
}

bool tl_job_set_error(tl_job *job, tl_error *error) {
  if (atomic_compare_exchange_strong(&job->error, &(tl_error *){NULL}, error)) {
    tl_error_retain(error);
    return true;
  }
  return false;
}

void tl_job_break_signals(tl_job *job) {
  tl_transfer_gate_close(&job->gate);
  if (job->borrows) {
    tl_lane_observe(job->queue->lane);  // The caller is about to learn that its memory is its own.
  }
  for (size_t i = 0; i < job->signal_count; ++i) {
    tl_semaphore_break(job->signals[i].semaphore, &job->signals[i].promise, job->error);
  }
}

static void complete(tl_completion *completion) {
  tl_job *job = TL_CONTAINER(completion, tl_job, completion);
  tl_queue *queue = job->queue;
  if (!tl_fence_seen((tl_fence){queue->lane, completion->ticket})) {
    (void)tl_job_set_error(job, queue->lane->context->lost);
  }
  tl_job_cancel_waits(job);
  tl_spin_lock(&queue->issued_lock);
  tl_dlist_remove(&job->link);
  tl_spin_unlock(&queue->issued_lock);
  if (job->error) {
    tl_job_break_signals(job);
  } else {
    for (size_t i = 0; i < job->signal_count; ++i) {
      tl_semaphore_keep(job->signals[i].semaphore, &job->signals[i].promise);
    }
  }
  tl_job_release(job);
}

bool tl_job_list_issued(tl_job *job) {
  tl_queue *queue = job->queue;
  tl_spin_lock(&queue->issued_lock);
  tl_dlist_append(&queue->issued, &job->link);
  job->listed = true;
  job->unattended = queue->released;
  const bool sound = !job->error && !queue->overdue;
  tl_spin_unlock(&queue->issued_lock);
  return sound;
}

void tl_job_await_completion(tl_job *job, tl_fence end) {
  tl_queue *queue = job->queue;
  const bool unattended = job->unattended;
  job->completion = (tl_completion){.ticket = end.ticket, .run = complete};
  if (!tl_lane_add_completion(queue->lane, &job->completion)) {
    complete(&job->completion);
  } else if (unattended) {
    tl_fence_watch_while_open(end);
  }
}
