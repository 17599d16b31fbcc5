// A plain description of one kernel launch, which suits a stream and a graph's node alike.
#ifndef DRIVER_LAUNCH_H_
#define DRIVER_LAUNCH_H_

#include "driver/context.h"

typedef struct tl_launch {
  CUfunction function;
  uint32_t grid[3], block[3];
  uint32_t shared_bytes;
  uint32_t cluster;  // Blocks along x. 0 and 1 mean no clusters.
  // Programmatic dependent launch (PDL): the kernel waits for the one before it by itself, so it
  // may be started before that one ends.
  bool pdl;
  // Outside graphs, one in so many of a stream's launches should go without PDL. 0 means none.
  uint32_t pdl_period;
  void *parameters[1];  // Each of the library's kernels takes one struct.
  void **arguments;     // In place of that, for a caller's kernel.
} tl_launch;

static inline void **tl_launch_parameters(const tl_launch *launch) {
  return launch->arguments ? launch->arguments : (void **)launch->parameters;
}

// Runs inside a scope of the context. A kernel reads its table before it waits, so `may_overlap`
// must be false for the first launch after a table's upload.
tl_status tl_launch_issue(tl_context *context, const tl_launch *launch, CUstream stream,
                          bool may_overlap);

#endif  // DRIVER_LAUNCH_H_
