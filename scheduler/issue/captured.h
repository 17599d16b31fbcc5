// The memory of work that joins a caller's capture. It comes from the helper lane, which the host
// waits for, and stays until the graph is gone.
#ifndef SCHEDULER_ISSUE_CAPTURED_H_
#define SCHEDULER_ISSUE_CAPTURED_H_

#include "scheduler/issue/run.h"

// Gives an unbound buffer its memory during the capture of `lane`.
tl_status tl_captured_bind(tl_capture *capture, tl_lane *lane, tl_pool *pool, tl_buffer *buffer);

// Makes the graph keep the run's program and buffers. Before the first step.
tl_status tl_captured_keep_run(const tl_run *run);

// A block for a temporary or a table. Once it is freed, the lane's later work in the same capture
// may get it.
tl_status tl_captured_alloc(const tl_run *run, tl_pool *pool, uint64_t size, bool reusable,
                            tl_block **out_block);
void tl_captured_free(const tl_run *run, const tl_block *block);

#endif  // SCHEDULER_ISSUE_CAPTURED_H_
