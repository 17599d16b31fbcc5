// The loop that puts a run's steps on its stream.
#ifndef SCHEDULER_ISSUE_ISSUE_H_
#define SCHEDULER_ISSUE_ISSUE_H_

#include "scheduler/issue/run.h"

// Issues steps, inside a scope and with the lane's queue locked. It stops at the end, or at a
// transfer that needs the host; then `out_transfer` has a size, and the caller carries it out and
// adds one to `next_step`.
tl_status tl_run_issue(tl_run *run, tl_transfer *out_transfer);

// tl_run_name_command() for the step that has failed.
TL_COLD tl_status tl_run_name_step(const tl_run *run, tl_status status);

// In place of tl_run_issue(): builds the graphs of a run that has a replay, and issues no step.
tl_status tl_run_prepare(tl_run *run);

#endif  // SCHEDULER_ISSUE_ISSUE_H_
