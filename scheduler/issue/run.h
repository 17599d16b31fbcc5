// The state of one run of a program on a lane: its hold on the buffers, its temporaries, and its
// next step. issue.h moves it along.
#ifndef SCHEDULER_ISSUE_RUN_H_
#define SCHEDULER_ISSUE_RUN_H_

#include "pool/buffer/resize.h"
#include "scheduler/program/bindings.h"
#include "tideline/queue.h"

// Where a temporary or a parameter is in one run.
typedef struct tl_late_address {
  uint64_t address;
  tl_block *block;  // A temporary's own, unless it is in the run's block.
} tl_late_address;

// A growable buffer that cannot shrink below `extent` bytes for now. See elastic.h.
typedef struct tl_pin {
  const tl_buffer *buffer;
  uint64_t extent;
  uint32_t command;  // The index of one that reaches so far.
} tl_pin;

// It keeps its host memory from one program to the next. Its queue's lock guards it.
typedef struct tl_run {
  // Its owner sets these, and zeroes the rest, before the first tl_run_begin().
  tl_lane *lane;
  bool in_order;
  const char *label;    // The submission's.
  tl_capture *capture;  // The caller's capture that its work joins, or NULL.
  tl_queue_counters *counters;
  uint64_t *matmul_launches;  // Of its queue, outside graphs. It times the launches without PDL.

  tl_program *program;      // Retained. NULL before it has begun, and once it has ended.
  tl_bindings *bindings;    // Retained. NULL if the program has no parameters.
  const tl_replay *replay;  // NULL if it runs step by step.
  size_t next_step, next_graph_range;
  uint64_t origin;  // Its number for a checker, or 0. See checker.h.

  // The waits for the allocs of the program's buffers, and of the bound ones. The owner sets
  // `notify`.
  tl_waiter buffers, bound_buffers;

  tl_late_address *late;  // The temporaries, then the parameters.
  size_t late_capacity;
  tl_block *block;  // Of all the temporaries, in a replay.

  uint8_t sleep_reader;  // Which reader count it holds against tl_pool_sleep(), or 0.
  tl_pin *pins;
  uint32_t *pin_of_use;  // For each use, its index in `pins`.
  size_t pin_capacity, pin_of_use_capacity;
  uint32_t pin_count;
  uint64_t grants_before;  // See tl_resize.
} tl_run;

// Keeps the memory of the program's buffers from being reused until the run ends. Refused for a use
// after free or a double free. Adds 1 to `blockers` for each waiter that will be notified; with
// NULL, no buffer may be unbound.
tl_status tl_run_begin(tl_run *run, tl_program *program, tl_bindings *bindings,
                       atomic_size_t *blockers);

// Ends the run, if it has not ended. With an error, the allocs that were not issued fail, the frees
// free nothing, and the temporaries are given back.
void tl_run_end(tl_run *run, tl_error *error);

// Frees the host memory of a run that has ended.
void tl_run_destroy(tl_run *run);

// Frees a temporary's block, if there is one, behind the lane's work.
void tl_run_free_block(const tl_run *run, tl_block **block);

// The bytes that one of a command's operands has, from tl_run_address() on.
static inline tl_region tl_run_region(const tl_run *run, const tl_command *command,
                                      uint32_t operand) {
  const tl_access *access = &run->program->accesses[command->first_access + operand];
  return command->kind == TL_COMMAND_MATMUL
             ? tl_matmul_region(&run->program->gemms[command->matmul.gemm], access)
             : access->region;
}

// Where a use's address is in `late`, or UINT32_MAX if its buffer has it.
static inline uint32_t tl_run_late_index(const tl_run *run, const tl_use *use) {
  return use->is_parameter          ? run->program->temporaries + use->number
         : tl_use_is_temporary(use) ? use->number
                                    : UINT32_MAX;
}

static inline uint64_t tl_run_address(const tl_run *run, const tl_command *command,
                                      uint32_t operand) {
  const tl_program *program = run->program;
  const tl_access *access = &program->accesses[command->first_access + operand];
  const tl_use *use = tl_use_at(&program->uses, access->buffer);
  const uint32_t late = tl_run_late_index(run, use);
  return (late == UINT32_MAX ? use->buffer->address : run->late[late].address) +
         access->region.offset;
}

// The buffer of a use, or the one that is bound to it and the offset of that binding.
static inline tl_buffer *tl_run_look_through(const tl_run *run, const tl_use *use,
                                             uint64_t *out_offset) {
  const tl_binding *binding = use->is_parameter ? &run->bindings->of[use->number] : NULL;
  *out_offset = binding ? binding->offset : 0;
  return binding ? tl_use_at(&run->bindings->uses, binding->use)->buffer : use->buffer;
}

// The buffer that an operand is in, and its offset there, looking through a parameter.
tl_buffer *tl_run_buffer(const tl_run *run, const tl_command *command, uint32_t operand,
                         uint64_t *out_offset);

// Puts a command's index, and the label of its buffer or of one operand's, before this thread's
// message.
TL_COLD tl_status tl_run_name_command(const tl_run *run, const tl_command *command,
                                      uint32_t operand, tl_status status);

// Every tl_traits that one of its buffers may have.
static inline uint8_t tl_run_traits(const tl_run *run) {
  return run->program->uses.traits | (run->bindings ? run->bindings->uses.traits : 0);
}

#endif  // SCHEDULER_ISSUE_RUN_H_
