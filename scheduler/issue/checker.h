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

// Before each step: declares the staged transfers whose place in the order is settled by now.
TL_COLD void tl_checker_declare_transfers(tl_run *run);

TL_COLD void tl_checker_end_run(tl_run *run, bool failed);

#endif  // SCHEDULER_ISSUE_CHECKER_H_
