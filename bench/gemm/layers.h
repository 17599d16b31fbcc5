// --layers: linear layers with cold weights, at every row count of a grid, beside cuBLAS.
#ifndef BENCH_GEMM_LAYERS_H_
#define BENCH_GEMM_LAYERS_H_

#include "bench/gemm/grid.h"
#include "bench/gemm/measure.h"

// Ends the program, before anything is measured, if a layer does not fit on the device.
void gemm_layers_run(gemm_rig *rig, const gemm_grid *grid, bench_report *report);

#endif  // BENCH_GEMM_LAYERS_H_
