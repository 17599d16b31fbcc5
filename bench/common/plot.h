// Charts of a history, as SVG that needs no other file.
#ifndef BENCH_COMMON_PLOT_H_
#define BENCH_COMMON_PLOT_H_

#include "bench/common/history.h"
#include "bench/common/options.h"

// Draws `last`, one of the history's runs, with the runs before it that compare with it: a bar for
// each case's ratio at that commit, and then, unless `ratios_only`, each case over time. An empty
// `cases` means all. The file is replaced only once the new one is whole.
bool bench_plot(const char *path, const bench_history *history, const bench_run *last,
                const bench_strings *cases, bool ratios_only, bench_error *error);

#endif  // BENCH_COMMON_PLOT_H_
