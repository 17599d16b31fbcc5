// Describes dispatches, and calls native commands.
#ifndef SCHEDULER_ISSUE_CALL_H_
#define SCHEDULER_ISSUE_CALL_H_

#include "scheduler/issue/run.h"
#include "scheduler/program/call.h"

// A dispatch as a launch, which points into itself and so stays where it was described.
typedef struct tl_call_launch {
  tl_launch launch;
  void *arguments[TL_MAX_CALL_ITEMS + 1];
  uint64_t addresses[TL_MAX_CALL_ITEMS];
  tl_declared declared;
} tl_call_launch;

void tl_call_describe(const tl_run *run, const tl_command *command, tl_call_launch *out_launch);

// Inside a scope, with the lane's queue locked.
tl_status tl_call_native(const tl_run *run, const tl_command *command);

#endif  // SCHEDULER_ISSUE_CALL_H_
