// --layers: linear layers with cold weights, at every row count of a grid, beside cuBLAS.
#ifndef BENCH_GEMM_LAYERS_H_
#define BENCH_GEMM_LAYERS_H_

#include "bench/gemm/grid.h"
#include "bench/gemm/measure.h"
#include "bench/gemm/summary.h"

// Ends the program, before anything is measured, if a layer does not fit on the device.
void gemm_layers_run(gemm_rig *rig, const gemm_grid *grid, bench_report *report);

// A point for each of the rising row counts: a list that is recorded once for the last of them and
// reads its rows on the device, beside one that knows them.
void gemm_layers_measure_device_rows(gemm_rig *rig, gemm_layer layer, const uint64_t *rows,
                                     size_t count, gemm_point *out_points);

#endif  // BENCH_GEMM_LAYERS_H_
