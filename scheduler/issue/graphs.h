// Building and launching the graphs of a replayed list.
#ifndef SCHEDULER_ISSUE_GRAPHS_H_
#define SCHEDULER_ISSUE_GRAPHS_H_

#include "scheduler/issue/run.h"

// Issues a graph range as a graph, once it has run on this lane with the same plans and addresses.
// Otherwise, or if the driver refuses the graph, it leaves the range's steps to the caller.
// Inside a scope, with the lane's queue locked.
tl_status tl_graphs_issue(const tl_run *run, size_t graph_range, bool *out_issued);

#endif  // SCHEDULER_ISSUE_GRAPHS_H_
