// One run of a program on a lane: its claim on the buffers, its temporaries, and its next step.
#ifndef SCHEDULER_RUN_H_
#define SCHEDULER_RUN_H_

#include "scheduler/program.h"
#include "tideline/queue.h"

// Zero is a run that has not begun. It keeps its host memory from one program to the next.
typedef struct tl_run {
  tl_program *program;  // Retained. NULL once it has ended.
  size_t next_step;
  tl_waiter buffers;  // Its `notify` is the owner's: see tl_use_set_begin().
  tl_block **temporaries;
  size_t temporary_capacity;
} tl_run;

// Claims the program's buffers and frees. Refused for a use after free or a double free.
tl_status tl_run_begin(tl_run *run, tl_program *program);

// Issues steps, inside a scope and with the lane's queue locked. It stops at the end, or at a
// transfer that needs the host; then `out_transfer` has a size, and the caller carries it out and
// adds one to `next_step`.
tl_status tl_run_issue(tl_run *run, tl_lane *lane, bool in_order, tl_queue_counters *counters,
                       tl_transfer *out_transfer);

// Ends the run, if it has not ended. With an error, the allocs that were not issued fail, the frees
// free nothing, and the temporaries are given back.
void tl_run_end(tl_run *run, tl_lane *lane, tl_error *error);

#endif  // SCHEDULER_RUN_H_
