// The planned launches and device tables of a program's matmuls, kept for its next submission.
//
// Each lane has its own. Its submissions cannot overlap on the GPU, so they can share tables.
#ifndef SCHEDULER_LAUNCHES_H_
#define SCHEDULER_LAUNCHES_H_

#include "scheduler/program.h"
#include "tideline/queue.h"

// Issues a step of matmuls, and counts them. Inside a scope, with the lane's queue locked.
tl_status tl_launches_issue(tl_program *program, const tl_step *step, tl_lane *lane,
                            tl_block *const *temporaries, tl_queue_counters *counters);

// For every lane's, from `first` on: forgets the plans and frees the tables; or frees the rest.
void tl_launches_clear(tl_launches *first);
void tl_launches_destroy(tl_launches *first);

#endif  // SCHEDULER_LAUNCHES_H_
