// The state machine of a queue's jobs: parked, transferring, issued or failed. Every transition is
// made with the queue locked. failure.h has those to the last.
#ifndef SCHEDULER_QUEUE_SCHEDULE_H_
#define SCHEDULER_QUEUE_SCHEDULE_H_

#include "scheduler/queue/queue.h"

// Makes the submission a job, and issues or parks it. Checks nothing of it but its list.
tl_status tl_queue_schedule(tl_queue *queue, const tl_submission *submission);

// As tl_queue_cancel().
tl_status tl_queue_cancel_job(tl_queue *queue, tl_point signal);

#endif  // SCHEDULER_QUEUE_SCHEDULE_H_
