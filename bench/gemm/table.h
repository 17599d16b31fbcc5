// What //bench:matmul prints about a measurement.
#ifndef BENCH_GEMM_TABLE_H_
#define BENCH_GEMM_TABLE_H_

#include "bench/gemm/long_list.h"
#include "bench/gemm/measure.h"

// Sets the report's columns. `name_width` is the length of the longest case name.
void gemm_table_start(bench_report *report, size_t name_width, bool legacy_sync);

// `verbose` also lists every form of cuBLAS.
void gemm_table_add(bench_report *report, const char *name, const gemm_case *work,
                    const gemm_measurement *measured, bool verbose);

// Lists the forms of a trial, with their times divided by `divisor`. Unless `verbose`, it does so
// only when every form was skipped, which leaves the row with no peer.
void gemm_table_list_forms(const bench_report *report, const char *name, const gemm_trial *trial,
                           double divisor, bool verbose);

void gemm_table_add_long_list(bench_report *report, const gemm_scaling *measured);

#endif  // BENCH_GEMM_TABLE_H_
