// Replaying a list that is submitted again: consecutive kernels become a CUDA graph, and the
// temporaries get offsets in one block, so that their addresses are known before the first launch.
#ifndef SCHEDULER_PROGRAM_REPLAY_H_
#define SCHEDULER_PROGRAM_REPLAY_H_

#include "scheduler/program/program.h"

// After a refusal, this many runs go step by step before the next attempt.
enum { TL_REPLAY_PAUSE = 32 };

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

// Sets the program's `replay` or its `no_replay`, unless one is set or there is no host memory.
void tl_replay_plan(tl_program *program);
void tl_replay_destroy(tl_replay *replay);

#endif  // SCHEDULER_PROGRAM_REPLAY_H_
