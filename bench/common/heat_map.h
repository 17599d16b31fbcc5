// The heat map of a run of --layers: a cell for each layer and row count, coloured by its ratio.
#ifndef BENCH_COMMON_HEAT_MAP_H_
#define BENCH_COMMON_HEAT_MAP_H_

#include <inttypes.h>
#include <stdio.h>

#include "bench/common/history.h"

// The case name of a point, from its n, k and m. The heat map finds a run's points by it.
#define BENCH_HEAT_MAP_NAME "layer_%" PRIu64 "x%" PRIu64 "_m%" PRIu64

bool bench_heat_map_is_point(const char *name);

// Draws the run's points from `top` down, and returns the height at which they end. It raises
// `*width` if the grid needs a wider page.
double bench_heat_map_draw(FILE *out, const bench_run *run, double top, double *width);

#endif  // BENCH_COMMON_HEAT_MAP_H_
