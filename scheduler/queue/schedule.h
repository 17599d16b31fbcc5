// The state machine of a queue's jobs: parked, transferring, issued or failed. Every transition is
// made with the queue locked.
#ifndef SCHEDULER_QUEUE_SCHEDULE_H_
#define SCHEDULER_QUEUE_SCHEDULE_H_

#include "scheduler/queue/queue.h"

// Makes the submission a job, and issues or parks it. Checks nothing of it but its list.
tl_status tl_queue_schedule(tl_queue *queue, const tl_submission *submission);

// As tl_queue_cancel().
tl_status tl_queue_cancel_job(tl_queue *queue, tl_point signal);

// Fails every job that is not yet issued. The queue is locked.
void tl_queue_fail_pending(tl_queue *queue, tl_error *error);

#endif  // SCHEDULER_QUEUE_SCHEDULE_H_
