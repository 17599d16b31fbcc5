// --managed: a case in host-shared buffers, with the scheduler's prefetch and without it.
#ifndef BENCH_GEMM_MANAGED_H_
#define BENCH_GEMM_MANAGED_H_

#include "bench/gemm/batch.h"

// Ends the program unless the case fits in the managed memory that the benchmark allows itself.
void gemm_managed_require_room(const gemm_case *work);

// Sets the report's columns. `name_width` is the length of the longest case name.
void gemm_managed_start(bench_device *device, bench_report *report, size_t name_width);

void gemm_managed_add(bench_device *device, const gemm_case *work, gemm_values *values,
                      gemm_checker *checker, bench_report *report);

#endif  // BENCH_GEMM_MANAGED_H_
