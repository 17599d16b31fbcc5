#include "tools/tune/fit.h"

#include <math.h>
#include <stdlib.h>

#include "bench/common/error.h"
#include "bench/common/timing.h"

// A choice is blurred over the shapes whose estimates are about this near, so that the loss has a
// slope.
#define BLUR 0.012
// What matters is the choice. The errors of the estimates count too, which keeps the constants
// honest.
#define ERROR_WEIGHT 2.0

enum { MOST_ROUNDS = 60 };

static const struct {
  const char *name;
  size_t offset;
} constants[] = {
#define CONSTANT(name) {#name, offsetof(tl_hopper_costs, name)},
    TL_HOPPER_COSTS(CONSTANT)
#undef CONSTANT
};

static float *constant(tl_hopper_costs *costs, size_t i) {
  return (float *)((char *)costs + constants[i].offset);
}

typedef struct verdict {
  const tune_sample *chosen;
  double blurred_regret, squared_error;  // In logarithms.
} verdict;

static verdict judge(const tune_samples *all, const tune_record *record, tl_hopper_costs costs) {
  tl_tuning tuning = *all->card.tuning;
  tl_hopper_card card = all->card;
  tuning.costs = costs;
  card.tuning = &tuning;
  const double best = tune_record_best(record)->time;
  verdict found = {.chosen = record->samples};
  double least = INFINITY, weights = 0, error_weights = 0;
  for (const tune_sample *sample = record->samples; sample < record->samples + record->count;
       ++sample) {
    const double estimate = log(tl_hopper_estimate(&card, &record->work, sample->shape) / best);
    if (isinf(estimate)) continue;
    const double regret = log(sample->time / best), error_weight = exp(-3 * regret);
    if (estimate < least) {
      const double rescale = exp((estimate - least) / BLUR);
      weights *= rescale;
      found.blurred_regret *= rescale;
      found.chosen = sample;
      least = estimate;
    }
    const double weight = exp((least - estimate) / BLUR);
    weights += weight;
    found.blurred_regret += weight * regret;
    error_weights += error_weight;
    found.squared_error += error_weight * (estimate - regret) * (estimate - regret);
  }
  found.blurred_regret /= weights;
  found.squared_error /= error_weights;
  return found;
}

static double loss(const tune_samples *all, tl_hopper_costs costs) {
  double sum = 0;
  for (size_t i = 0; i < all->count; ++i) {
    if (i % TUNE_HELD_OUT == TUNE_HELD_OUT - 1) continue;
    const verdict found = judge(all, &all->records[i], costs);
    sum +=
        found.blurred_regret * (1 + 5 * found.blurred_regret) + ERROR_WEIGHT * found.squared_error;
  }
  return sum;
}

// Coordinate descent, in which a step that helps grows, and one that fails turns and shrinks.
tl_hopper_costs tune_fit(const tune_samples *all, tl_hopper_costs start) {
  double steps[BENCH_COUNT(constants)], least = loss(all, start);
  for (size_t round = 0; round < MOST_ROUNDS; ++round) {
    for (size_t i = 0; i < BENCH_COUNT(constants); ++i) {
      if (round % 20 == 0) steps[i] = 0.25;
      tl_hopper_costs tried = start;
      *constant(&tried, i) *= (float)exp(steps[i]);
      const double found = loss(all, tried);
      steps[i] *= found < least ? 1.4 : -0.65;
      if (found < least) start = tried;
      least = fmin(least, found);
    }
  }
  return start;
}

static void print_sample(const char *title, const tune_sample *sample) {
  const tl_hopper_shape shape = sample->shape;
  printf("  %s %3u x %3u%s, %u x %u slices, %s, team %u x %u x %u: %.1f us\n", title, shape.m_lines,
         shape.width, shape.swapped ? " swapped" : "", shape.consumers, shape.slices,
         shape.doubled ? "doubled"
         : shape.small ? "small"
                       : "large",
         shape.team_m, shape.team_n, shape.splits, sample->time / 1e3);
}

void tune_report_regret(const tune_samples *all, tl_hopper_costs costs, const char *title,
                        bool verbose) {
  double *regrets = bench_alloc(all->count, sizeof *regrets);
  for (int held_out = 0; held_out < 2; ++held_out) {
    size_t count = 0;
    double logarithms = 0, errors = 0;
    for (size_t i = 0; i < all->count; ++i) {
      if ((i % TUNE_HELD_OUT == TUNE_HELD_OUT - 1) != held_out) continue;
      const tune_record *record = &all->records[i];
      const verdict found = judge(all, record, costs);
      const double regret = regrets[count++] = found.chosen->time / tune_record_best(record)->time;
      logarithms += log(regret);
      errors += found.squared_error;
      if (verbose && regret > 1.06) {
        const tune_problem p = record->problem;
        printf("%u x %u x %u, count %u, groups %u, form %u, format %u: %.2f\n", p.m, p.n, p.k,
               p.count, p.groups, p.form, p.format, regret);
        print_sample("chosen ", found.chosen);
        print_sample("fastest", tune_record_best(record));
      }
    }
    if (count == 0) continue;
    const double median = bench_median(regrets, count);
    printf(
        "%s, %zu %s problems: time over the fastest has mean %.3f, median %.3f, 90th percentile "
        "%.3f and "
        "worst %.3f; estimates are off by %.1f%%\n",
        title, count, held_out ? "held-out" : "training", exp(logarithms / (double)count), median,
        regrets[count * 9 / 10], regrets[count - 1], 100 * sqrt(errors / (double)count));
  }
  free(regrets);
}

void tune_print_costs(tl_hopper_costs costs) {
  printf(".costs = {");
  for (size_t i = 0; i < BENCH_COUNT(constants); ++i) {
    printf("%s.%s = %#.4gF", i ? ", " : "", constants[i].name, *constant(&costs, i));
  }
  printf("},\n");
}
