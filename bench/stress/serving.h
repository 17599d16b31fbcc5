// Steps that are routed on the device, as a list or inside the caller's graph.
#ifndef BENCH_STRESS_SERVING_H_
#define BENCH_STRESS_SERVING_H_

#include "bench/stress/rig.h"

// Runs a few steps of an expert layer and a grouped matmul on queues of its own, and compares them
// with a model. Any thread may call it.
void stress_serving_episode(stress_rig *rig, uint64_t seed);

#endif  // BENCH_STRESS_SERVING_H_
