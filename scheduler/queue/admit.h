// Whether a queue takes a list, and the start of its run.
#ifndef SCHEDULER_QUEUE_ADMIT_H_
#define SCHEDULER_QUEUE_ADMIT_H_

#include "scheduler/issue/run.h"
#include "scheduler/queue/queue.h"
#include "scheduler/record/list.h"

// Plans a locked list and begins its run on the queue, as tl_run_begin() does, or changes nothing.
// The caller has set the run's `label`, `capture` and waiters. With no `blockers`, and on a queue
// that never parks, a list that would park is refused.
tl_status tl_queue_begin_run(tl_queue *queue, tl_list *list, tl_run *run, atomic_size_t *blockers);

#endif  // SCHEDULER_QUEUE_ADMIT_H_
