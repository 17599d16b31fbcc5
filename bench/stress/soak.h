// The soak: churns every kind of object, and fails the run if a resource keeps rising.
#ifndef BENCH_STRESS_SOAK_H_
#define BENCH_STRESS_SOAK_H_

#include "bench/stress/rig.h"

// Runs for so many seconds or rounds, whichever ends first, where 0 is no limit. Counts the rounds
// in `progress` too.
void stress_soak(stress_rig *rig, uint64_t seconds, uint64_t rounds, const bench_report *report,
                 _Atomic uint64_t *progress);

#endif  // BENCH_STRESS_SOAK_H_
