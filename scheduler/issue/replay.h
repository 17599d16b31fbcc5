// Replaying a list that is submitted again: its runs of kernels become CUDA graphs, and its
// temporaries fixed places in one block, so that their addresses are known before the first launch.
#ifndef SCHEDULER_ISSUE_REPLAY_H_
#define SCHEDULER_ISSUE_REPLAY_H_

#include "scheduler/issue/run.h"

// Steps that one graph stands for.
typedef struct tl_graph_range {
  uint32_t first, end;
} tl_graph_range;

// Immutable once its program has it.
struct tl_replay {
  tl_pool *pool;  // Of all the temporaries. NULL if there are none.
  uint64_t arena_bytes;
  uint64_t *offsets;  // Of each temporary in the arena.
  size_t graph_range_count;
  tl_graph_range graph_ranges[];
};

// Gives NULL if graphs would not pay, or cannot be used, or there is no host memory.
tl_replay *tl_replay_plan(const tl_program *program);
void tl_replay_destroy(tl_replay *replay);

#endif  // SCHEDULER_ISSUE_REPLAY_H_
