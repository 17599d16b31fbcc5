#include "tools/tune/rules.h"

#include <math.h>
#include <string.h>

#include "bench/common/error.h"

static const uint32_t most_rows[] = {16, 64, 256, 1024, UINT32_MAX};

#define TRIAL(rule, number) \
  { .name = #rule, .offset = offsetof(tl_hopper_rules, rule), .value = (number) }

static struct {
  const char *name;
  size_t offset;
  uint32_t value;
  double logarithms[BENCH_COUNT(most_rows)], counts[BENCH_COUNT(most_rows)];
} trials[] = {
    TRIAL(stage_bytes, 0),          TRIAL(stage_bytes, 16 << 10),    TRIAL(stage_bytes, 24 << 10),
    TRIAL(read_once_rows, 0),       TRIAL(read_once_rows, 16),       TRIAL(handover_bytes, 0),
    TRIAL(handover_bytes, 8 << 10), TRIAL(handover_bytes, 64 << 10), TRIAL(deep_lines, 0),
    TRIAL(deep_lines, 200),         TRIAL(swizzle_rows, 1024),       TRIAL(swizzle_rows, 4096)};

void tune_rules_try(tune_rig *rig, const tune_record *record) {
  tl_hopper_card *card = tune_rig_card(rig);
  const tl_tuning *own = card->tuning;
  const tl_hopper_shape shape = tune_record_best(record)->shape;
  size_t column = 0;
  while (record->work.max_m > most_rows[column]) ++column;
  double base = 0;
  for (size_t i = 0; i < BENCH_COUNT(trials); ++i) {
    // The clock drifts with the card's heat, so the base is timed again and again.
    if (i % 3 == 0) base = tune_rig_time(rig, shape);
    tl_tuning tried = *own;
    memcpy((char *)&tried.rules + trials[i].offset, &trials[i].value, sizeof trials[i].value);
    card->tuning = &tried;
    trials[i].logarithms[column] += log(tune_rig_time(rig, shape) / base);
    trials[i].counts[column] += 1;
    card->tuning = own;
  }
}

void tune_rules_report(void) {
  printf("%-28s", "time with, up to so many rows");
  for (size_t j = 0; j < BENCH_COUNT(most_rows); ++j) printf(" %10u", most_rows[j]);
  for (size_t i = 0; i < BENCH_COUNT(trials); ++i) {
    printf("\n%-18s %10u", trials[i].name, trials[i].value);
    for (size_t j = 0; j < BENCH_COUNT(most_rows); ++j) {
      printf(" %10.3f", exp(trials[i].logarithms[j] / trials[i].counts[j]));
    }
  }
  putchar('\n');
}
