// A list from the inside, and the steps that recording any command goes through.
#ifndef SCHEDULER_RECORD_LIST_H_
#define SCHEDULER_RECORD_LIST_H_

#include "scheduler/issue/run.h"
#include "tideline/list.h"

struct tl_list {
  tl_device *device;

  // Guards the rest, and the program until it has been submitted.
  tl_spinlock lock;
  tl_program *program;  // NULL until it is needed.
  bool submitted, resubmitted;
  tl_buffer **bound;  // For each parameter: NULL, or a retained buffer or view.
  size_t bound_capacity;
  tl_bindings *bindings;  // A snapshot of those, or NULL since they changed.
};

// One range that a command names.
typedef struct tl_operand {
  const char *name;  // For messages.
  tl_buffer *buffer;
  tl_region region;
  bool write;
  bool to_end;  // It was given as TL_TO_END.
  bool unused;  // Its buffer, which may be NULL, is named, but none of its bytes are touched.
} tl_operand;

// Refuses the operand unless `extent` bytes from its offset lie within its buffer. Then, if that is
// a view, restates it in the buffer that has the memory.
tl_status tl_operand_resolve(const char *command, tl_operand *operand, uint64_t extent);

// Appends a command with its checked operands, target first, or changes nothing. If `command` is
// NULL there is nothing to run, and the list only names the buffers.
tl_status tl_list_record(tl_list *list, const char *name, const tl_command *command,
                         const tl_operand *operands, size_t count);

// The same for a matmul, which has no addresses yet.
tl_status tl_list_record_gemm(tl_list *list, const tl_gemm *gemm, const tl_operand *operands,
                              size_t count);

// tl_list_matmul() for any matmul, and any state of the list.
tl_status tl_list_record_matmul(tl_list *list, const tl_matmul *matmul);

// Plans the list the first time, and begins a run of it. `never_parks` refuses one that would.
tl_status tl_list_begin_run(tl_list *list, bool never_parks, tl_run *run);

#endif  // SCHEDULER_RECORD_LIST_H_
