// The commands that are one launch: fills, copies, dispatches, routing and combining.
#ifndef SCHEDULER_ISSUE_KERNEL_H_
#define SCHEDULER_ISSUE_KERNEL_H_

#include "scheduler/issue/call.h"

// It points into itself, and so stays where it was described.
typedef union tl_kernel_launch {
  tl_utility_launch utility;
  tl_experts_launch experts;
  tl_narrow_launch narrow;
  tl_call_launch call;
} tl_kernel_launch;

// Gives the launch, which lies in `room`.
const tl_launch *tl_kernel_describe(const tl_run *run, const tl_command *command,
                                    tl_kernel_launch *room);

// Inside a scope, with the lane's queue locked.
tl_status tl_kernel_issue(const tl_run *run, const tl_command *command);

#endif  // SCHEDULER_ISSUE_KERNEL_H_
