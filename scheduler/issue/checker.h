// What a run tells a driver that checks it. Callers ask tl_run_is_checked() first.
#ifndef SCHEDULER_ISSUE_CHECKER_H_
#define SCHEDULER_ISSUE_CHECKER_H_

#include "scheduler/issue/run.h"

static inline bool tl_run_is_checked(const tl_run *run) {
  return run->lane->context->driver->checker != NULL;
}

// Names the commands of the steps from `next_step` to `end` in the findings of what this thread
// issues, until tl_checker_leave().
TL_COLD void tl_checker_enter(tl_run *run, size_t end);
TL_COLD void tl_checker_leave(const tl_run *run);

// For a run whose lane has just been ordered after the allocs of its buffers.
TL_COLD void tl_checker_follow_allocs(const tl_run *run);

#endif  // SCHEDULER_ISSUE_CHECKER_H_
