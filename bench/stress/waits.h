// Every way in which a host can wait.
#ifndef BENCH_STRESS_WAITS_H_
#define BENCH_STRESS_WAITS_H_

#include "bench/stress/graph.h"

// Waits for the nodes in a random way, and checks that a query then agrees.
void stress_wait(stress_graph *graph, stress_nodes nodes);

#endif  // BENCH_STRESS_WAITS_H_
