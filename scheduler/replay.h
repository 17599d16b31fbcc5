// Replaying a list that is submitted again: its runs of kernels become CUDA graphs, and its
// temporaries fixed places in one block, so that their addresses are known before the first launch.
#ifndef SCHEDULER_REPLAY_H_
#define SCHEDULER_REPLAY_H_

#include "scheduler/run.h"

// Steps that one graph stands for.
typedef struct tl_segment {
  uint32_t first, end;
} tl_segment;

// Immutable once its program has it.
struct tl_replay {
  tl_pool *pool;  // Of all the temporaries. NULL if there are none.
  uint64_t arena_bytes;
  uint64_t *offsets;  // Of each temporary in the arena.
  size_t segment_count;
  tl_segment segments[];
};

// Gives NULL if graphs would not pay, or cannot be used, or there is no host memory.
tl_replay *tl_replay_plan(const tl_program *program);
void tl_replay_destroy(tl_replay *replay);

#endif  // SCHEDULER_REPLAY_H_
