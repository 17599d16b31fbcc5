// Replaying a list that is submitted again: consecutive kernels become a CUDA graph, and the
// temporaries get offsets in one block, so that their addresses are known before the first launch.
#ifndef SCHEDULER_PROGRAM_REPLAY_H_
#define SCHEDULER_PROGRAM_REPLAY_H_

#include "scheduler/program/program.h"

// Steps that one graph stands for.
typedef struct tl_graph_range {
  uint32_t first, end;
} tl_graph_range;

// Immutable once its program has it.
struct tl_replay {
  tl_pool *pool;  // Of all the temporaries. NULL if there are none.
  uint64_t block_bytes;
  uint64_t *offsets;  // Of each temporary in the block.
  size_t graph_range_count;
  tl_graph_range graph_ranges[];
};

// Gives NULL if graphs would not pay, or cannot be used, or there is no host memory.
tl_replay *tl_replay_plan(const tl_program *program);
void tl_replay_destroy(tl_replay *replay);

#endif  // SCHEDULER_PROGRAM_REPLAY_H_
