// --experts: row counts on the device and whole expert layers, beside our own matmuls with the rows
// known on the host.
#ifndef BENCH_GEMM_EXPERTS_H_
#define BENCH_GEMM_EXPERTS_H_

#include "bench/gemm/measure.h"

void gemm_experts_run(gemm_rig *rig, bench_report *report);

#endif  // BENCH_GEMM_EXPERTS_H_
