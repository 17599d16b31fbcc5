// Putting a ready job on its stream, pausing it for a staged transfer, and completing it.
#include "scheduler/debug/tracing.h"
#include "scheduler/queue/job_steps.h"

// ---- Completion ----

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

// ---- Issue ----

static bool is_unreached(const tl_job_wait *wait) {
  return wait->semaphore->value < wait->waiter.node.key;
}

static tl_status follow_waits(tl_job *job) {
  tl_queue *queue = job->queue;
  TL_TRY(tl_fence_record((tl_fence){queue->lane, queue->last_alloc_ticket}));
  for (size_t i = 0; i < job->wait_count; ++i) {
    const tl_fence fence = job->waits[i].waiter.fence;
    if (is_unreached(&job->waits[i]) && !tl_lane_is_after(queue->lane, fence)) {
      TL_TRY(tl_lane_stream_wait(queue->lane, fence));
      ++queue->counters.stream_waits;
    }
  }
  if (tl_profiler_is_on()) {
    tl_tracing_note_stream_wait(job);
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
  const tl_fence end = tl_lane_fence(queue->lane);
  if (job->run.program && job->run.program->allocs > job->run.program->temporaries) {
    atomic_store_explicit(&queue->last_alloc_ticket, end.ticket, memory_order_relaxed);
  }
  // Before the promises, so that a free which waits for one finds this job's uses declared.
  tl_run_end(&job->run, queue->lane, NULL);
  tl_job_leave_pending(job, TL_JOB_ISSUED);
  if (tl_profiler_is_on()) {
    tl_tracing_note_issued(job, end);
  }
  tl_status status = TL_OK;
  const bool needed = needs_completion(job);
  if (!needed || (status = tl_fence_record(end)) != TL_OK) {
    tl_job_cancel_waits(job);
    tl_job_release(job);
    return status;
  }
  if (tl_device_is_legacy(queue->device) && job->signal_count) {
    // Promises that are already kept release work on other GPUs within this call.
    status = tl_fence_wait(end, TL_FOREVER);
    status = status == TL_OK ? tl_error_report(job->error) : status;
  }
  for (size_t i = 0; i < job->signal_count && status == TL_OK; ++i) {
    job->signals[i].promise.fence = end;
    status = tl_semaphore_promise(job->signals[i].semaphore, &job->signals[i].promise);
  }
  tl_spin_lock(&queue->issued_lock);
  tl_dlist_append(&queue->issued, &job->link);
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
  TL_TRY(tl_fence_wait(job->transfer_after, TL_FOREVER));
  if (!tl_profiler_is_on()) {
    return tl_transfer_run(&job->transfer);
  }
  tl_profiler_begin(job->transfer.download ? "staged download" : "staged upload", job->label,
                    TL_TRACE_FIELDS({"bytes", .number = job->transfer.size}));
  const tl_status status = tl_transfer_run(&job->transfer);
  tl_profiler_end_with(status);
  return status;
}

// The queue is locked.
static void resume(tl_job *job, tl_status transferred) {
  job->state = TL_JOB_PARKED;
  if (job->gate.closed) {
    tl_job_fail_pending(job, job->error);
  } else if (transferred != TL_OK) {
    tl_job_fail_with_status(job, transferred);
  } else {
    ++job->run.next_step;
  }
  tl_jobs_issue_ready(job->queue, job);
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
    tl_job_release(job);
    tl_run_deferred();
  }
  tl_queue_release_deferred(queue);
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
    job->transfer_after = tl_lane_fence(queue->lane);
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
  const bool traced = tl_profiler_is_on();
  if (traced) {
    tl_tracing_begin_issue(job);
  }
  tl_status status = tl_context_check(context);
  if (job->error) {
    tl_job_fail(job);
  } else if (status != TL_OK || (status = tl_context_enter(context, &scope)) != TL_OK ||
             (status = issue_in_scope(job)) != TL_OK) {
    tl_job_fail_with_status(job, status);
  }
  tl_context_leave(&scope);
  if (traced) {
    tl_profiler_end(NULL);
  }
  tl_job_release(job);
}

static bool is_ready(const tl_job *job) { return job->state == TL_JOB_PARKED && !job->blockers; }

void tl_jobs_issue_ready(tl_queue *queue, tl_job *candidate) {
  if (!queue->in_order && is_ready(candidate)) {
    issue(candidate);
  }
  while (queue->in_order && !tl_dlist_empty(&queue->pending) &&
         is_ready(TL_CONTAINER(queue->pending.next, tl_job, link))) {
    issue(TL_CONTAINER(queue->pending.next, tl_job, link));
  }
}

void tl_jobs_unlock_and_retire(tl_queue *queue) {
  const tl_fence issued = queue->last_issued;
  tl_queue_unlock(queue);
  if (tl_device_is_legacy(queue->device)) {
    (void)tl_fence_wait(issued, TL_FOREVER);
  }
  tl_lane_retire(queue->lane);
}
