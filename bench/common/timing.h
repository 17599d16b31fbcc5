// Wall-clock timing of contenders that take turns, so that all meet the same clocks and heat.
#ifndef BENCH_COMMON_TIMING_H_
#define BENCH_COMMON_TIMING_H_

#include <stddef.h>
#include <stdint.h>

enum { BENCH_MIN_REPEATS = 7 };  // For a figure that is reported.

typedef struct bench_contender {
  // Does the work that many times, and waits for the end of it.
  void (*run)(void *context, uint64_t iterations);
  void *context;
  uint64_t iterations;  // Output: in each turn.
  double seconds;       // Output: per iteration, the median of the turns.
} bench_contender;

double bench_now(void);

// Sorts the values.
double bench_median(double *values, size_t count);

// Warms each contender up and fits its iterations to `turn_seconds`, then gives each `repeats`
// turns. The order reverses every round, so that a drift favours nobody.
void bench_time_in_turns(bench_contender *contenders, size_t count, size_t repeats,
                         double turn_seconds);

#endif  // BENCH_COMMON_TIMING_H_
