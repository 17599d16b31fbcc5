// Narrow weights beside cuBLAS: the --narrow suite, and shape files that name narrow types.
#ifndef BENCH_GEMM_NARROW_H_
#define BENCH_GEMM_NARROW_H_

#include "bench/gemm/grid.h"
#include "bench/gemm/measure.h"

// The peer is cuBLASLt with the same scales if every problem is FP8 on both sides. Otherwise it is
// cuBLAS with bf16 in place of what is narrow.
void gemm_narrow_measure_case(gemm_rig *rig, const gemm_case *work,
                              gemm_measurement *out_measurement);

// Each row is all of the grid's layers as a chain, in one format and at one row count.
void gemm_narrow_run(gemm_rig *rig, const gemm_grid *grid, bench_report *report);

#endif  // BENCH_GEMM_NARROW_H_
