#include "scheduler/queue/schedule.h"

#include <assert.h>
#include <inttypes.h>

#include "base/clock.h"
#include "scheduler/issue/issue.h"
#include "scheduler/queue/failure.h"
#include "scheduler/queue/tracing.h"

static void issue_ready(tl_queue *queue, tl_job *candidate);

static const tl_checker *checker_of(const tl_queue *queue) {
  return queue->lane->context->driver->checker;
}

// ---- Issue ----

static bool is_isolated(const tl_queue *queue) {
  return queue->isolated && !tl_device_is_legacy(queue->device);
}

// The watcher knows how full a stream is only by its records.
enum { CALLS_PER_RECORD = 64 };

static void record_if_due(tl_queue *queue, tl_fence end) {
  if (queue->lane->calls - queue->calls_at_record >= CALLS_PER_RECORD) {
    queue->calls_at_record = queue->lane->calls;
    (void)tl_fence_record(end);
  }
}

static bool is_unreached(const tl_job_wait *wait) {
  return wait->semaphore->value < wait->waiter.node.key;
}

// A wait that is already met costs no driver call, but the caller has asked for it all the same.
static TL_COLD void tell_checker_of_waits(const tl_job *job) {
  const tl_checker *checker = checker_of(job->queue);
  CUstream stream = job->queue->lane->stream;
  checker->follow_snapshot(stream, job->snapshot);
  for (const tl_job_wait *wait = job->waits; wait < job->waits + job->wait_count; ++wait) {
    checker->follow_signal(stream, wait->semaphore->signal_log, wait->waiter.node.key);
  }
}

static tl_status issue_waits(tl_job *job) {
  tl_queue *queue = job->queue;
  tl_lane_count_calls(queue->lane, job->wait_count);
  TL_TRY(tl_fence_record((tl_fence){queue->lane, queue->last_alloc_ticket}));
  for (size_t i = 0; i < job->wait_count; ++i) {
    const tl_fence fence = job->waits[i].waiter.fence;
    if (is_unreached(&job->waits[i]) && !tl_lane_is_after(queue->lane, fence)) {
      TL_TRY(tl_lane_stream_wait(queue->lane, fence));
      ++queue->counters.stream_waits;
    }
  }
  if (checker_of(queue)) {
    tell_checker_of_waits(job);
  }
  if (tl_profiler_is_on()) {
    tl_tracing_note_stream_wait(job);
  }
  return TL_OK;
}

// Whether anything has to happen when its work completes, or could make it fail before then.
static bool needs_completion(const tl_job *job) {
  bool needed = job->signal_count > 0 || job->downloads;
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
  tl_run_end(&job->run, NULL);
  tl_job_leave_pending(job, TL_JOB_ISSUED);
  if (tl_profiler_is_on()) {
    tl_tracing_note_issued(job, end);
  }
  if (queue->isolated) {
    record_if_due(queue, end);
  }
  tl_status status = TL_OK;
  const bool needed = needs_completion(job);
  if (!needed || (status = tl_fence_record(end)) != TL_OK) {
    tl_job_let_go(job);
    return status;
  }
  if (tl_device_is_legacy(queue->device) && job->signal_count) {
    // Promises that are already kept release work on other GPUs within this call.
    status = tl_fence_wait(end, TL_FOREVER);
    status = status == TL_OK ? tl_error_report(job->error) : status;
  }
  if (!tl_job_list_issued(job)) {
    tl_queue_fail_overdue(queue);
    status = status == TL_OK ? tl_error_report(job->error) : status;
  }
  for (size_t i = 0; i < job->signal_count && status == TL_OK; ++i) {
    job->signals[i].promise.fence = end;
    tl_semaphore_promise(job->signals[i].semaphore, &job->signals[i].promise);
  }
  tl_job_await_completion(job, end);
  return status;
}

// It waits for the earlier work first: that may write a borrowed source, and holding pinned memory
// meanwhile would starve other queues.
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
  if (job->gate.closed && job->failure_noted) {
    tl_job_fail_pending(job, job->error);
  } else if (job->gate.closed) {
    tl_job_fail(job);
  } else if (transferred != TL_OK) {
    tl_job_fail_with_status(job, tl_run_name_step(&job->run, transferred));
  } else {
    ++job->run.next_step;
  }
  issue_ready(job->queue, job);
}

static void serve_transfer(tl_task *task);

static void on_transfer_due(tl_completion *completion) {
  tl_job *job = TL_CONTAINER(completion, tl_job, completion);
  tl_turns_post(&job->queue->transfers, &job->transfer_task, serve_transfer);
}

// The watcher takes over a wait that is longer than this, so that it keeps no thread.
enum { BRIEF_WAIT_NS = 200000 };

static bool leave_to_watcher(tl_job *job) {
  tl_queue *queue = job->queue;
  // The record can block, so it is made before the queue is locked.
  if (job->transfer_due || tl_fence_record(job->transfer_after) != TL_OK ||
      tl_fence_wait(job->transfer_after, tl_deadline(BRIEF_WAIT_NS)) != TL_TIMEOUT) {
    return false;
  }
  pthread_mutex_lock(&queue->lock);
  // Completions are queued in ticket order, and an out-of-order queue may have added later ones.
  const tl_fence fence = {queue->lane, tl_max(job->transfer_after.ticket, queue->lane->recorded)};
  job->transfer_due = true;
  job->completion = (tl_completion){.ticket = fence.ticket, .run = on_transfer_due};
  const bool left = tl_fence_record(fence) == TL_OK && tl_fence_watch(fence) &&
                    tl_lane_add_completion(queue->lane, &job->completion);
  pthread_mutex_unlock(&queue->lock);
  return left;
}

static void serve_transfer(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, transfer_task);
  tl_queue *queue = job->queue;
  if (leave_to_watcher(job)) {
    return;
  }
  const tl_status status =
      atomic_exchange(&job->transfer_claimed, true) ? TL_OK : carry_out_transfer(job);
  pthread_mutex_lock(&queue->lock);
  resume(job, status);
  tl_queue_unlock(queue);
  tl_job_release(job);
}

// A queue's transfers take turns, since they share its stream anyway.
static void suspend(tl_job *job) {
  tl_ref(&job->refs);
  job->state = TL_JOB_TRANSFERRING;
  job->transfer_due = false;
  job->transfer_claimed = false;
  tl_turns_post(&job->queue->transfers, &job->transfer_task, serve_transfer);
}

static tl_status issue_in_scope(tl_job *job) {
  tl_queue *queue = job->queue;
  if (!job->started) {
    job->started = true;
    TL_TRY(issue_waits(job));
  }
  while (job->run.program) {
    job->transfer.size = 0;
    TL_TRY(tl_run_issue(&job->run, &job->transfer));
    if (!job->transfer.size) {
      break;
    }
    job->borrows = true;
    job->transfer.gate = &job->gate;
    job->transfer_after = tl_lane_fence(queue->lane);
    bool issued = false;
    tl_status status = TL_OK;
    if (tl_device_is_legacy(queue->device)) {
      // With the queue still locked, so that no other thread's ready work parks behind it.
      status = carry_out_transfer(job);
      TL_TRY(tl_error_report(job->error));
      issued = true;
    } else if (job->transfer.download) {
      status = tl_download_issue(&job->transfer, &job->downloads, &issued);
    }
    TL_TRY(status == TL_OK ? TL_OK : tl_run_name_step(&job->run, status));
    if (!issued) {
      suspend(job);
      return TL_OK;
    }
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

static tl_job *first_if_ready(tl_queue *queue) {
  if (queue->overdue) {
    tl_queue_fail_overdue(queue);
  }
  tl_job *first =
      tl_dlist_empty(&queue->pending) ? NULL : TL_CONTAINER(queue->pending.next, tl_job, link);
  return first && is_ready(first) ? first : NULL;
}

static void run_continuation(tl_task *task);

// An isolated queue puts a job that could block off to a later turn, so that this thread first
// issues what it has released on other queues, and so that a worker does not wait for room.
static bool gives_way(tl_queue *queue, const tl_job *next) {
  const tl_program *program = next->run.program;
  if (!is_isolated(queue) || !(tl_has_deferred() || tl_is_worker()) ||
      !tl_lane_may_fill(queue->lane, program ? program->step_count : 0)) {
    return false;
  }
  if (!queue->continues) {
    queue->continues = true;
    tl_ref(&queue->refs);
    tl_turns_post(&queue->wake_ups, &queue->continuation, run_continuation);
  }
  return true;
}

// Issues what can be: from the front of an in-order queue, or else the job that has just changed.
static void issue_ready(tl_queue *queue, tl_job *candidate) {
  if (!queue->in_order && is_ready(candidate)) {
    issue(candidate);
  }
  bool any = false;
  for (tl_job *job = NULL;
       queue->in_order && (job = first_if_ready(queue)) && !(any && gives_way(queue, job));
       any = true) {
    issue(job);
  }
}

// Ends a call that may have issued work. In legacy sync it waits for all that the queue has issued,
// since another thread may have issued the job that this one made ready.
static void unlock_and_retire(tl_queue *queue) {
  const tl_fence issued = queue->last_issued;
  tl_queue_unlock(queue);
  if (tl_device_is_legacy(queue->device)) {
    (void)tl_fence_wait(issued, TL_FOREVER);
    tl_lane_observe(queue->lane);
  }
  tl_lane_retire(queue->lane);
}

static void run_continuation(tl_task *task) {
  tl_queue *queue = TL_CONTAINER(task, tl_queue, continuation);
  pthread_mutex_lock(&queue->lock);
  queue->continues = false;
  issue_ready(queue, NULL);
  unlock_and_retire(queue);
  tl_queue_release_deferred(queue);
}

// ---- Submission, and what unparks it ----

static void issue_and_unlock(tl_job *job) {
  issue_ready(job->queue, job);
  unlock_and_retire(job->queue);
  tl_job_release(job);
}

static void run_held_back(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, failed_task);
  pthread_mutex_lock(&job->queue->lock);
  issue_and_unlock(job);
}

static void fail_and_unlock(tl_job *job) {
  tl_queue *queue = job->queue;
  tl_queue_fail_overdue(queue);
  tl_job_fail_once(job);
  if (is_isolated(queue) && !tl_dlist_empty(&queue->pending)) {
    tl_queue_unlock(queue);
    tl_turns_post(&queue->wake_ups, &job->failed_task, run_held_back);
  } else {
    issue_and_unlock(job);
  }
}

static void run_overdue(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, failed_task);
  pthread_mutex_lock(&job->queue->lock);
  fail_and_unlock(job);
}

// A lock that is held for longer than this is taken to be behind a full stream.
enum { LOCK_PATIENCE_NS = 20000000 };

static bool locks_soon(tl_queue *queue) {
  return queue->overdue || queue->isolated
             ? pthread_mutex_trylock(&queue->lock) == 0
             : tl_mutex_lock_until(&queue->lock, tl_deadline(LOCK_PATIENCE_NS));
}

static void run_failed(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, failed_task);
  tl_queue *queue = job->queue;
  if (tl_device_is_legacy(queue->device)) {
    run_overdue(task);
  } else if (job->failure_noted) {
    tl_job_release(job);
  } else if (locks_soon(queue)) {
    fail_and_unlock(job);
  } else {
    tl_job_fail_early(job);
    tl_turns_post(&queue->failures, task, run_overdue);
  }
}

static void run_ready(tl_task *task) {
  tl_job *job = TL_CONTAINER(task, tl_job, ready_task);
  pthread_mutex_lock(&job->queue->lock);
  issue_and_unlock(job);
}

// The watcher never blocks, so it hands every task over.
static void defer(tl_turns *turns, tl_task *task, void (*run)(tl_task *task), bool hands_over) {
  if (tl_is_watcher() || (hands_over && !tl_device_is_legacy(turns->queue->device))) {
    tl_turns_post(turns, task, run);
  } else {
    tl_defer(task, run);
  }
}

// Under the lock of a semaphore or of a use set. The job is alive, since it takes that lock to
// cancel the wait before it drops its reference.
static void notify(tl_job *job, tl_error *error, bool found) {
  if (error) {
    if (tl_job_set_error(job, error)) {
      tl_ref(&job->refs);
      defer(&job->queue->failures, &job->failed_task, run_failed, false);
    }
    return;
  }
  const size_t blockers = atomic_fetch_sub(&job->blockers, 1);
  assert(blockers > 0);
  if (blockers == 1) {
    tl_ref(&job->refs);
    // A thread issues the work that it has made ready, but not what it has only found so.
    defer(&job->queue->wake_ups, &job->ready_task, run_ready, found || job->queue->isolated);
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
  --job->blockers;
  issue_ready(queue, job);
  queue->counters.parked += job->state == TL_JOB_PARKED || job->state == TL_JOB_TRANSFERRING;
}

tl_status tl_queue_schedule(tl_queue *queue, const tl_submission *submission) {
  tl_job *job = NULL;
  TL_TRY(tl_job_create(queue, submission, notify, &job));
  if (checker_of(queue)) {
    job->snapshot = checker_of(queue)->take_snapshot();
  }
  const bool traced = tl_profiler_is_on();
  if (traced) {
    tl_tracing_begin_submit(job, submission);
  }
  pthread_mutex_lock(&queue->lock);
  enqueue(queue, job);
  if (traced && job->state == TL_JOB_PARKED) {
    tl_tracing_note_parked(job);
  }
  unlock_and_retire(queue);
  if (traced) {
    tl_profiler_end(NULL);
  }
  tl_job_release(job);
  return TL_OK;
}

// A job whose first command is a transfer has issued only its waits, until a thread claims that.
static bool stops_before_its_commands(tl_job *job) {
  return !job->started || (job->state == TL_JOB_TRANSFERRING && job->run.next_step == 0 &&
                           !atomic_exchange(&job->transfer_claimed, true));
}

tl_status tl_queue_cancel_job(tl_queue *queue, tl_point signal) {
  tl_set_message("the submission that signals %" PRIu64 " of the semaphore '%s' was cancelled",
                 signal.value, tl_semaphore_name(signal.semaphore));
  tl_error *error = tl_error_capture_cancellation();
  pthread_mutex_lock(&queue->lock);
  tl_job *job = tl_job_find_pending(queue, signal);
  const bool cancelled = job && stops_before_its_commands(job) && tl_job_set_error(job, error);
  if (cancelled) {
    tl_ref(&job->refs);
    tl_job_fail_pending(job, error);
    tl_run_end(&job->run, error);  // A transfer's thread returns the job only after its waits.
    issue_ready(queue, job);
    tl_job_release(job);
  }
  unlock_and_retire(queue);
  tl_error_release(error);
  return cancelled
             ? TL_OK
             : TL_FAIL(TL_INVALID_STATE,
                       "cancel: no submission that is still parked on the queue signals %" PRIu64
                       " of the semaphore '%s'",
                       signal.value, tl_semaphore_name(signal.semaphore));
}
