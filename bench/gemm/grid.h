// The points of --layers: a set of linear layers, each at a set of row counts. It needs no device.
#ifndef BENCH_GEMM_GRID_H_
#define BENCH_GEMM_GRID_H_

#include "bench/common/options.h"

// The weights are bf16, stored [n,k].
typedef struct gemm_layer {
  uint64_t n, k;
} gemm_layer;

enum { GEMM_GRID_MAX_SIDE = 256 };

// No layer and no row count appears twice.
typedef struct gemm_grid {
  gemm_layer layers[GEMM_GRID_MAX_SIDE];
  size_t layer_count;
  uint64_t rows[GEMM_GRID_MAX_SIDE];
  size_t row_count;
} gemm_grid;

// The values of --grid, --layer and --rows.
typedef struct gemm_grid_options {
  bench_strings names, layers, rows;
  bool narrow;  // Start from a grid's first four layers, at the row counts of --narrow.
} gemm_grid_options;

// Starts from the built-in grid that is named, and replaces its layers or row counts with any that
// are given. `scaled_down` shrinks what is built in to a size that the emulator can run.
bool gemm_grid_make(const gemm_grid_options *options, bool scaled_down, gemm_grid *out_grid,
                    bench_error *error);

// Differs between grids, so that a history compares only runs of the same one.
uint32_t gemm_grid_hash(const gemm_grid *grid);

void gemm_grid_options_free(gemm_grid_options *options);

#endif  // BENCH_GEMM_GRID_H_
