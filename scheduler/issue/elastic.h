// What a run does about elastic memory: it keeps off sleeping pools, and within growable buffers.
//
// A resize, or the free of a growable buffer, ends a **stretch** of steps. A run claims the
// growable buffers of one stretch at a time.
#ifndef SCHEDULER_ISSUE_ELASTIC_H_
#define SCHEDULER_ISSUE_ELASTIC_H_

#include "scheduler/issue/run.h"

// Refuses a run that has been admitted if it touches a pool that is asleep.
tl_status tl_run_check_awake(const tl_run *run);

// Before the first step, and when the run ends.
tl_status tl_run_enter_elastic(tl_run *run, tl_lane *lane);
void tl_run_leave_elastic(tl_run *run, tl_lane *lane);

// Around the step that ends a stretch. Claiming starts from the step after `run->next_step`.
void tl_run_end_resize_interval(tl_run *run, tl_lane *lane);
tl_status tl_run_claim_next_resize_interval(tl_run *run, tl_lane *lane);

// Whether the command is such a step.
bool tl_ends_resize_interval(const tl_program *program, const tl_command *command);

#endif  // SCHEDULER_ISSUE_ELASTIC_H_
