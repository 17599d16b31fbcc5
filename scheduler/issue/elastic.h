// What a run does about elastic memory while it issues. It holds a reader count that
// tl_pool_sleep() drains, and pins its growable buffers against shrinking.
//
// A resize, or the free of a growable buffer, ends a resize interval. Only the buffers of the
// current interval are pinned.
#ifndef SCHEDULER_ISSUE_ELASTIC_H_
#define SCHEDULER_ISSUE_ELASTIC_H_

#include "scheduler/issue/run.h"

// Refuses a run that has been admitted if it touches a pool that is asleep.
tl_status tl_run_check_awake(const tl_run *run);

// Before the first step, and when the run ends.
tl_status tl_run_enter_elastic(tl_run *run);
void tl_run_leave_elastic(tl_run *run);

// Whether the command ends a resize interval.
bool tl_ends_resize_interval(const tl_program *program, const tl_command *command);

// Around such a step: unpins the interval's buffers, and pins those of the one from `first_step`.
void tl_run_unpin(tl_run *run);
tl_status tl_run_pin(tl_run *run, size_t first_step);

#endif  // SCHEDULER_ISSUE_ELASTIC_H_
