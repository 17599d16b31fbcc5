// A list from the inside, and the steps that recording any command goes through.
#ifndef SCHEDULER_RECORD_LIST_H_
#define SCHEDULER_RECORD_LIST_H_

#include "scheduler/program/bindings.h"
#include "tideline/list.h"

struct tl_list {
  tl_device *device;

  // Guards the rest, and the program until it has been submitted.
  tl_spinlock lock;
  tl_program *program;  // NULL until it is needed.
  bool submitted;
  tl_buffer **bound;  // For each parameter: NULL, or a retained buffer or view.
  size_t bound_capacity;
  tl_bindings *bindings;  // A snapshot of those, or NULL since they changed.
};

// One range that a command references.
typedef struct tl_operand {
  const char *name;  // For messages.
  tl_buffer *buffer;
  tl_region region;
  bool write;
  bool to_end;  // It was given as TL_TO_END.
  bool unused;  // Its buffer is referenced, but none of its bytes are touched.
} tl_operand;

// tl_resolve_range() for an operand.
tl_status tl_operand_resolve(const char *command, tl_operand *operand, uint64_t extent);

// Appends a command with its checked operands, target first, or changes nothing. If `command` is
// NULL there is nothing to run, and the list only references the buffers.
tl_status tl_list_record(tl_list *list, const char *name, const tl_command *command,
                         const tl_operand *operands, size_t count);

// ---- The steps of tl_list_record(), inline for the matmul's sake ----

// Makes room in a locked list. Refuses a list that has been submitted.
tl_status tl_list_reserve(tl_list *list, const char *command, size_t commands, size_t accesses,
                          size_t gemms);

// The same for one command.
static TL_ALWAYS_INLINE tl_status tl_list_make_room(tl_list *list, const char *command,
                                                    size_t accesses, size_t gemms) {
  const tl_program *program = list->program;
  return TL_LIKELY(program && !list->submitted &&
                   program->command_count < program->command_capacity &&
                   program->access_count + accesses <= program->access_capacity &&
                   program->gemm_count + gemms <= program->gemm_capacity)
             ? TL_OK
             : tl_list_reserve(list, command, 1, accesses, gemms);
}

TL_COLD tl_status tl_refuse_range(const char *command, const char *operand, const tl_buffer *buffer,
                                  uint64_t offset, uint64_t extent);

// Refuses a range unless `extent` bytes from `*offset` lie within `*buffer`. If that is a view, it
// then restates both in the buffer that has the memory.
static TL_ALWAYS_INLINE tl_status tl_resolve_range(const char *command, const char *operand,
                                                   tl_buffer **buffer, uint64_t *offset,
                                                   uint64_t extent) {
  uint64_t end = 0;
  if (TL_UNLIKELY(!*buffer || __builtin_add_overflow(*offset, extent, &end) ||
                  end > (*buffer)->size)) {
    return tl_refuse_range(command, operand, *buffer, *offset, extent);
  }
  if (__builtin_expect((*buffer)->viewed != NULL, 0)) {
    *offset += (*buffer)->view_offset;
    *buffer = (*buffer)->viewed;
  }
  return TL_OK;
}

// Makes the program reference a buffer, which is no view, and gives the number of its use.
static TL_ALWAYS_INLINE tl_status tl_reference_buffer(tl_program *program, const char *command,
                                                      const char *operand, tl_buffer *buffer,
                                                      bool write, uint32_t *out_use) {
  if (TL_UNLIKELY(buffer->device != program->device->lanes)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: %s belongs to another device", command, operand);
  }
  if (TL_UNLIKELY(write && (buffer->traits & TL_TRAIT_READ_ONLY))) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: %s was imported read-only", command, operand);
  }
  tl_use *use = NULL;
  const tl_status status = tl_use_set_add(&program->uses, buffer, false, &use);
  if (TL_UNLIKELY(status != TL_OK)) {
    return TL_FAIL(status, "%s: %s: %s", command, operand, tl_last_error());
  }
  use->written |= write;
  *out_use = use->position;
  return TL_OK;
}

// Gets a locked list ready for a submission: plans it the first time, plans its replay the second,
// and takes a snapshot of its bindings. The caller sets `submitted` if the submission is accepted.
tl_status tl_list_plan(tl_list *list);

#endif  // SCHEDULER_RECORD_LIST_H_
