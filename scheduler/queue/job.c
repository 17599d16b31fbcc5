#include "scheduler/queue/job.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "scheduler/record/list.h"

// More than the driver lets a queue run ahead by.
enum { MOST_SPARE_JOBS = 4096 };

void tl_job_destroy(tl_job *job) {
  tl_free(job->waits);
  tl_free(job->signals);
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

// A buffer that has its memory never loses it, so the answer holds for the run that follows.
static tl_status check_never_parks(const tl_list *list) {
  tl_program *program = list->program;
  for (size_t i = 0; program->gemm_count < program->command_count && i < program->command_count;
       ++i) {
    const tl_command *command = &program->commands[i];
    if (command->kind == TL_COMMAND_DOWNLOAD ||
        (command->kind == TL_COMMAND_UPLOAD && !command->host.host_copy.pieces)) {
      return TL_FAIL(TL_NOT_READY,
                     "the list has a staged transfer, which a wrapped queue cannot wait for; copy "
                     "through a pinned buffer instead");
    }
  }
  if (tl_use_set_has_unbound(&program->uses) ||
      (list->bindings && tl_use_set_has_unbound(&list->bindings->uses))) {
    return TL_FAIL(TL_NOT_READY,
                   "the list names a buffer whose alloc has not been issued, which a wrapped queue "
                   "cannot wait for");
  }
  return TL_OK;
}

static tl_status begin_run(tl_job *job, tl_list *list) {
  TL_TRY(tl_list_plan(list));
  TL_TRY(job->queue->never_parks ? check_never_parks(list) : TL_OK);
  TL_TRY(tl_run_begin(&job->run, list->program, list->bindings, &job->blockers));
  list->submitted = true;
  return TL_OK;
}

// Everything that can refuse a submission.
static tl_status begin(tl_job *job, const tl_submission *submission) {
  TL_TRY(TL_RESERVE(job->waits, job->wait_capacity, submission->wait_count));
  TL_TRY(TL_RESERVE(job->signals, job->signal_capacity, submission->signal_count));
  if (!submission->list) {
    return TL_OK;
  }
  tl_spin_lock(&submission->list->lock);
  const tl_status status = begin_run(job, submission->list);
  tl_spin_unlock(&submission->list->lock);
  return status;
}

static void notify_wait(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job_wait, waiter)->job;
  job->notify(job, error);
}

static void notify_buffers(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job, run.buffers);
  job->notify(job, error);
}

static void notify_bound_buffers(tl_waiter *waiter, tl_error *error) {
  tl_job *job = TL_CONTAINER(waiter, tl_job, run.bound_buffers);
  job->notify(job, error);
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

tl_status tl_job_create(tl_queue *queue, const tl_submission *submission,
                        void (*notify)(tl_job *job, tl_error *error), tl_job **out_job) {
  tl_job *job = reuse_or_allocate(queue);
  if (!job) {
    return TL_NO_HOST_MEMORY("a submission");
  }
  atomic_init(&job->refs, 2);
  atomic_init(&job->blockers, 1 + submission->wait_count);
  atomic_init(&job->error, NULL);
  atomic_init(&job->gate.closed, false);
  job->queue = queue;
  job->notify = notify;
  job->state = TL_JOB_NEW;
  job->started = job->failure_noted = false;
  tl_copy_label(job->label, submission->label);
  tl_run *run = &job->run;
  run->lane = queue->lane;
  run->in_order = queue->in_order;
  run->label = job->label;
  run->counters = &queue->counters;
  run->matmul_launches = &queue->matmul_launches;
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
  tl_queue *queue = job->queue;
  recycle(queue, job);
  tl_queue_release_deferred(queue);
}

void tl_job_cancel_waits(tl_job *job) {
  for (size_t i = 0; i < job->wait_count; ++i) {
    tl_semaphore_cancel(job->waits[i].semaphore, &job->waits[i].waiter);
  }
}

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

void tl_job_await_completion(tl_job *job, tl_fence end) {
  tl_queue *queue = job->queue;
  tl_spin_lock(&queue->issued_lock);
  tl_dlist_append(&queue->issued, &job->link);
  tl_spin_unlock(&queue->issued_lock);
  job->completion = (tl_completion){.ticket = end.ticket, .run = complete};
  if (!tl_lane_add_completion(queue->lane, &job->completion)) {
    complete(&job->completion);
  }
}
