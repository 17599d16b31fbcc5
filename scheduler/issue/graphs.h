// Building and launching the graphs of a replayed list.
#ifndef SCHEDULER_ISSUE_GRAPHS_H_
#define SCHEDULER_ISSUE_GRAPHS_H_

#include "scheduler/issue/run.h"

// These run inside a scope, with the lane's queue locked.

// Issues a graph range as a graph, and first updates the nodes whose addresses have changed. It
// leaves the range's steps to the caller the first time, and for a while after a refusal.
tl_status tl_graphs_issue(const tl_run *run, size_t graph_range, bool *out_issued);

// Builds every graph of the run's replay.
tl_status tl_graphs_prepare(const tl_run *run);

// How many graphs the program has on the lane. If one is missing, it gives the reason.
uint32_t tl_graphs_count(const tl_program *program, const tl_lane *lane, const char **out_reason);

#endif  // SCHEDULER_ISSUE_GRAPHS_H_
