#include "bench/common/timing.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "bench/common/error.h"

double bench_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double take_turn(const bench_contender *contender) {
  const double start = bench_now();
  contender->run(contender->context, contender->iterations);
  return (bench_now() - start) / (double)contender->iterations;
}

// Ends with a run of at least half a turn, which is the warm-up. A first run may include one-time
// costs, so it is believed only when it is longer than those could be.
static void calibrate(bench_contender *contender, double turn_seconds) {
  const double kSurelyLong = 0.1;
  contender->iterations = 1;
  if (take_turn(contender) > fmax(turn_seconds, kSurelyLong)) return;
  for (;;) {
    const double done = (double)contender->iterations;
    const double each = fmax(take_turn(contender), 1e-10);
    contender->iterations = (uint64_t)fmin(ceil(turn_seconds / each), 100 * done);
    if (each * done >= turn_seconds / 2) return;
  }
}

static int compare_doubles(const void *left, const void *right) {
  const double a = *(const double *)left;
  const double b = *(const double *)right;
  return (a > b) - (a < b);
}

double bench_median(double *values, size_t count) {
  qsort(values, count, sizeof(double), compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void bench_time_in_turns(bench_contender *contenders, size_t count, size_t repeats,
                         double turn_seconds) {
  for (size_t i = 0; i < count; ++i) calibrate(&contenders[i], turn_seconds);
  double *samples = bench_alloc(count * repeats, sizeof(double));
  for (size_t round = 0; round < repeats; ++round) {
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t i = round % 2 ? count - 1 - turn : turn;
      samples[i * repeats + round] = take_turn(&contenders[i]);
    }
  }
  for (size_t i = 0; i < count; ++i)
    contenders[i].seconds = bench_median(samples + i * repeats, repeats);
  free(samples);
}
