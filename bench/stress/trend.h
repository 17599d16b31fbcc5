// The soak's verdict on one resource.
#ifndef BENCH_STRESS_TREND_H_
#define BENCH_STRESS_TREND_H_

#include <stdbool.h>

enum { STRESS_PERIODS = 10 };

// Whether its lowest amount rose by more than half the slack in both halves of the run. The first
// period is left out. The second half is measured from the highest level of the first, since a
// cache that empties and fills again has not risen.
bool stress_keeps_rising(const double lowest[STRESS_PERIODS], double slack);

#endif  // BENCH_STRESS_TREND_H_
