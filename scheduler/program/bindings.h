// A snapshot of the buffers that a list's parameters stand for. Submissions share it until a
// parameter is bound again.
#ifndef SCHEDULER_PROGRAM_BINDINGS_H_
#define SCHEDULER_PROGRAM_BINDINGS_H_

#include "scheduler/program/program.h"

typedef struct tl_binding {
  uint32_t use;  // In the snapshot's own set.
  uint64_t offset;
} tl_binding;

// Shared by reference count, and by holders that keep the device alive.
typedef struct tl_bindings {
  tl_refcount refs;
  tl_use_set uses;
  tl_binding of[];  // By the parameter's number.
} tl_bindings;

// `bound` has a buffer or view for each parameter of the planned program. Refuses one that is NULL,
// and bindings under which the program's analysis would not hold.
tl_status tl_bindings_create(const tl_program *program, tl_buffer *const *bound,
                             tl_bindings **out_bindings);

// Safe under the lock of a queue or a list.
void tl_bindings_release(tl_bindings *bindings);

#endif  // SCHEDULER_PROGRAM_BINDINGS_H_
