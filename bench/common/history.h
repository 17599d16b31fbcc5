// History files: one run on each line. docs/benchmarks.md gives the format, which only ever grows.
#ifndef BENCH_COMMON_HISTORY_H_
#define BENCH_COMMON_HISTORY_H_

#include "bench/common/error.h"

enum { BENCH_HISTORY_VERSION = 1 };

// One case of a run. An absent number is NAN, and an absent string is empty.
typedef struct bench_figure {
  char *name, *unit, *peer_name, *throughput_unit;
  double ours, peer, throughput;
  bool higher_is_better, correct;
} bench_figure;

typedef struct bench_run {
  char *time, *commit, *card, *driver, *program, *mode;
  bench_figure *figures;
  size_t count;
} bench_run;

// Oldest first. It owns everything, and starts zeroed.
typedef struct bench_history {
  bench_run *runs;
  size_t count;
} bench_history;

// Warns of each damaged line, and skips it. Refuses a newer format, and any other kind of file.
bool bench_history_read(const char *path, bench_history *history, bench_error *error);

// Adds the run on one line to the history in memory.
bool bench_history_add(bench_history *history, const char *line, bench_error *error);

// Adds all of `line`, which ends in a newline, or none of it. With "", it only creates the file.
bool bench_history_append(const char *path, const char *line, bench_error *error);

void bench_history_free(bench_history *history);

// Whether the runs are of one program, card, kind of driver and mode.
bool bench_runs_compare(const bench_run *a, const bench_run *b);

// The run's figure for a case, if it is correct and above zero.
const bench_figure *bench_run_find(const bench_run *run, const char *name);

// `value` is in the figure's unit. Twice the score is twice as good.
static inline double bench_figure_score(const bench_figure *figure, double value) {
  return figure->higher_is_better ? value : 1 / value;
}

// Above 1 when ours is better, and NAN with no peer.
double bench_figure_ratio(const bench_figure *figure);

#endif  // BENCH_COMMON_HISTORY_H_
