// Hints that move managed memory ahead of its use. Only the loss of the device makes them fail.
#ifndef SCHEDULER_ISSUE_PREFETCH_H_
#define SCHEDULER_ISSUE_PREFETCH_H_

#include "scheduler/issue/run.h"

// Issues a prefetch command.
tl_status tl_prefetch_issue(const tl_run *run, const tl_command *command);

// Prefetches what the step's commands use, and has not been sent to the device yet.
tl_status tl_prefetch_operands(const tl_run *run, const tl_step *step);

#endif  // SCHEDULER_ISSUE_PREFETCH_H_
