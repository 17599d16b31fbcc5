// Plans and issues the launches of a batch of matmuls, inside a scope and with the queue locked.
#ifndef SCHEDULER_ISSUE_LAUNCHES_H_
#define SCHEDULER_ISSUE_LAUNCHES_H_

#include "scheduler/issue/run.h"
#include "scheduler/program/launch_cache.h"

// Makes a step's batch fit this run's addresses, and uploads its table if that takes a new plan.
tl_status tl_launches_prepare(tl_launches *launches, const tl_run *run, const tl_step *step,
                              bool for_graph);

static inline const tl_launch *tl_batch_launch(const tl_batch *batch, size_t index) {
  return tl_gemm_batch_launch(batch->plan, index, batch->table ? batch->table->address : 0);
}

void tl_batch_count(const tl_batch *batch, const tl_step *step, tl_queue_counters *counters);

// Prepares, issues and counts a step of matmuls.
tl_status tl_launches_issue(const tl_run *run, const tl_step *step);

#endif  // SCHEDULER_ISSUE_LAUNCHES_H_
