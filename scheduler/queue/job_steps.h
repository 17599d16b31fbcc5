// What the three files that move a job along share.
#ifndef SCHEDULER_QUEUE_JOB_STEPS_H_
#define SCHEDULER_QUEUE_JOB_STEPS_H_

#include "scheduler/queue/job.h"

// ---- job.c ----

void tl_job_release(tl_job *job);

// After this no notification can reach the job, so its last reference may go.
void tl_job_cancel_waits(tl_job *job);

void tl_job_leave_pending(tl_job *job, tl_job_state state);

// ---- job_failure.c ----

// True if this is the job's first error.
bool tl_job_set_error(tl_job *job, tl_error *error);

void tl_job_break_signals(tl_job *job);

// Fails one job of `pending`. One that is with a transfer's thread stays there until that returns.
void tl_job_fail_pending(tl_job *job, tl_error *error);

// Fails a job that has an error, and on an in-order queue every later one. The queue is locked, and
// the caller has a reference.
void tl_job_fail(tl_job *job);

void tl_job_fail_with_status(tl_job *job, tl_status status);

// ---- job_issue.c ----

// Issues what can be: from the front of an in-order queue, or else the job that has just changed.
void tl_jobs_issue_ready(tl_queue *queue, tl_job *candidate);

// Ends a call that may have issued work. In legacy sync it waits for all that the queue has issued,
// since another thread may have issued the job that this one made ready.
void tl_jobs_unlock_and_retire(tl_queue *queue);

#endif  // SCHEDULER_QUEUE_JOB_STEPS_H_
