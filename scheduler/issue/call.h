// A command that runs the caller's code: a dispatch of its kernel, or a native function.
#ifndef SCHEDULER_ISSUE_CALL_H_
#define SCHEDULER_ISSUE_CALL_H_

#include "scheduler/executable.h"
#include "scheduler/issue/run.h"
#include "tideline/interop.h"

#define TL_NO_OPERAND UINT32_MAX

// One argument of a kernel, or one range of a native function.
typedef struct tl_call_slot {
  void *value;       // Behind the slots. NULL for an address.
  uint32_t operand;  // Of the command. With TL_NO_OPERAND the address is 0.
} tl_call_slot;

// Immutable once it has been recorded.
struct tl_call {
  tl_kernel *kernel;  // Its executable is retained. NULL for a native function.
  tl_launch launch;

  tl_native_function function;
  void (*release)(void *user_data);
  void *user_data;
  char label[TL_LABEL_SIZE];
  tl_task release_task;
  tl_device *device;  // Retained while that task is queued.

  size_t slot_count;
  tl_call_slot slots[];
};

// For a program that has no run left. Safe under any lock.
void tl_call_destroy(tl_call *call, const tl_program *program);

// A dispatch as a launch, which points into itself and so stays where it was described.
typedef struct tl_call_launch {
  tl_launch launch;
  void *arguments[TL_MAX_CALL_ITEMS + 1];
  uint64_t addresses[TL_MAX_CALL_ITEMS];
  tl_declared declared;
} tl_call_launch;

void tl_call_describe(const tl_run *run, const tl_command *command, tl_call_launch *out_launch);

// Inside a scope, with the lane's queue locked.
tl_status tl_call_issue(const tl_run *run, const tl_command *command, tl_lane *lane);

#endif  // SCHEDULER_ISSUE_CALL_H_
