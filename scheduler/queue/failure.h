// How jobs fail. Unless they say otherwise these are called with the queue locked, and with a
// reference to the job.
#ifndef SCHEDULER_QUEUE_FAILURE_H_
#define SCHEDULER_QUEUE_FAILURE_H_

#include "scheduler/queue/job.h"

// Puts a submission's label, if it has one, before this thread's message. It needs no lock.
TL_COLD tl_status tl_name_submission(const char *label, tl_status status);

// Fails a job that has an error, and on an in-order queue every later one. The second does nothing
// if that has been done, or if the job is not in its queue yet.
void tl_job_fail(tl_job *job);
void tl_job_fail_once(tl_job *job);

// The first of those, with this thread's message unless the job has an error.
void tl_job_fail_with_status(tl_job *job, tl_status status);

// Fails one job in `pending`, or all. One that is with a transfer's thread stays there until that
// thread returns it.
void tl_job_fail_pending(tl_job *job, tl_error *error);
void tl_queue_fail_pending(tl_queue *queue, tl_error *error);

// The part of tl_job_fail() that cannot wait, for a thread that does not have the queue's lock:
// after it, no signal that should fail can be reached, and no later job starts. It leaves the job
// *overdue*, and the second call does the rest.
void tl_job_fail_early(tl_job *job);
void tl_queue_fail_overdue(tl_queue *queue);

// Gives the caller the queue's error, or NULL. No earlier failure reaches later work after that.
tl_error *tl_queue_clear_error(tl_queue *queue);

#endif  // SCHEDULER_QUEUE_FAILURE_H_
