// A check for what no comparison of bytes can show: waiting for too much.
#ifndef BENCH_STRESS_PROMPTNESS_H_
#define BENCH_STRESS_PROMPTNESS_H_

#include "bench/stress/rig.h"

// Fails the run if a signal waits for later work on its queue, as it does when its event is
// recorded again too early. It holds a stream still, so it does nothing on a GPU or in legacy sync,
// and no other thread may be using the device.
void stress_check_promptness(stress_rig *rig, uint64_t timeout_ns);

#endif  // BENCH_STRESS_PROMPTNESS_H_
