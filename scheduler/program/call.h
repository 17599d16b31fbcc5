// A command that runs the caller's code: a dispatch of its kernel, or a native function.
#ifndef SCHEDULER_PROGRAM_CALL_H_
#define SCHEDULER_PROGRAM_CALL_H_

#include "scheduler/executable/executable.h"
#include "tideline/interop.h"

#define TL_NO_OPERAND UINT32_MAX

// One argument of a kernel, or one range of a native function.
typedef struct tl_call_slot {
  void *value;       // Behind the slots. NULL for an address.
  uint32_t operand;  // Of the command. With TL_NO_OPERAND the address is 0.
} tl_call_slot;

// Immutable once it has been recorded.
typedef struct tl_call {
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
} tl_call;

// All of its work comes before `uses`. Safe under any lock.
void tl_call_destroy(tl_call *call, tl_device *device, const tl_fences *uses);

#endif  // SCHEDULER_PROGRAM_CALL_H_
