// One run of a program on a lane: its claim on the buffers, its temporaries, and its next step.
#ifndef SCHEDULER_ISSUE_RUN_H_
#define SCHEDULER_ISSUE_RUN_H_

#include "pool/buffer/growable.h"
#include "scheduler/program/bindings.h"
#include "tideline/queue.h"

// Where a temporary or a parameter is in one run.
typedef struct tl_late_address {
  uint64_t address;
  tl_block *block;  // A temporary's own, unless it is in the arena.
} tl_late_address;

// A growable buffer that a stretch of a run touches, and how far. See elastic.h.
typedef struct tl_claim {
  const tl_buffer *buffer;
  uint64_t reach;
  uint32_t slot;  // Another array, in effect: for the use of this number, which claim is its.
} tl_claim;

// Zero is a run that has not begun. It keeps its host memory from one program to the next.
typedef struct tl_run {
  tl_program *program;      // Retained. NULL once it has ended.
  tl_bindings *bindings;    // Retained. NULL if the program has no parameters.
  const tl_replay *replay;  // NULL if it runs step by step.
  size_t next_step, next_graph_range;

  // Their `notify` is the owner's, and each is notified once, but for the `ready_sets` that had
  // nothing to await when the run began.
  tl_waiter buffers, bound_buffers;
  size_t ready_sets;

  tl_late_address *late;  // The temporaries, then the parameters.
  size_t late_capacity;
  tl_block *arena;

  uint8_t pass;      // Through the device's gate, or 0.
  tl_claim *claims;  // With room for each use, if there is a growable buffer.
  size_t claim_capacity;
  uint32_t noted, claimed;
} tl_run;

// Claims the program's buffers and frees. Refused for a use after free or a double free.
tl_status tl_run_begin(tl_run *run, tl_program *program, tl_bindings *bindings);

static inline uint64_t tl_run_address(const tl_run *run, const tl_command *command,
                                      uint32_t operand) {
  const tl_program *program = run->program;
  const tl_access *access = &program->accesses[command->first_access + operand];
  const tl_use *use = tl_use_at(&program->uses, access->buffer);
  const uint64_t start = use->is_parameter ? run->late[program->temporaries + use->number].address
                         : tl_use_is_temporary(use) ? run->late[use->number].address
                                                    : use->buffer->address;
  return start + access->region.offset;
}

// The buffer of a use, or the one that is bound to it and the offset of that binding.
tl_buffer *tl_run_look_through(const tl_run *run, const tl_use *use, uint64_t *out_offset);

// The buffer that an operand is in, and its offset there, looking through a parameter.
tl_buffer *tl_run_buffer(const tl_run *run, const tl_command *command, uint32_t operand,
                         uint64_t *out_offset);

// Every tl_traits that one of its buffers may have.
static inline uint8_t tl_run_traits(const tl_run *run) {
  return run->program->uses.traits | (run->bindings ? run->bindings->uses.traits : 0);
}

// A fill or a copy as a launch.
void tl_run_describe_utility(const tl_run *run, const tl_command *command,
                             tl_utility_launch *out_launch);

// Issues steps, inside a scope and with the lane's queue locked. It stops at the end, or at a
// transfer that needs the host; then `out_transfer` has a size, and the caller carries it out and
// adds one to `next_step`.
tl_status tl_run_issue(tl_run *run, tl_lane *lane, bool in_order, tl_queue_counters *counters,
                       tl_transfer *out_transfer);

// Ends the run, if it has not ended. With an error, the allocs that were not issued fail, the frees
// free nothing, and the temporaries are given back.
void tl_run_end(tl_run *run, tl_lane *lane, tl_error *error);

#endif  // SCHEDULER_ISSUE_RUN_H_
