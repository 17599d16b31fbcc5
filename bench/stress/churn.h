// One round of the soak: a request that makes every kind of object, and may meet a failure.
#ifndef BENCH_STRESS_CHURN_H_
#define BENCH_STRESS_CHURN_H_

#include "bench/stress/rig.h"

// It arms the emulator's faults, so only one thread may use the library meanwhile. True if the
// request failed, as some are made to.
bool stress_churn(stress_rig *rig, uint64_t seed);

#endif  // BENCH_STRESS_CHURN_H_
