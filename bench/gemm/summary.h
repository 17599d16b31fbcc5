// The rows that sum up a suite of many points: their geometric mean, and the lowest ratio.
#ifndef BENCH_GEMM_SUMMARY_H_
#define BENCH_GEMM_SUMMARY_H_

#include "bench/common/report.h"

typedef struct gemm_point {
  bench_cell name;
  double ours, peer;  // In microseconds. With no peer, its time is NAN.
  bool correct;
} gemm_point;

static inline double gemm_point_ratio(const gemm_point *point) { return point->peer / point->ours; }

// The geometric mean of `count` points that lie `stride` apart. If one has no peer, the mean has
// none, and if one is wrong, so is the mean.
gemm_point gemm_points_mean(const gemm_point *points, size_t count, size_t stride);

// Sets the report's columns.
void gemm_summary_start(bench_report *report);

// One point, with the rates at which it did so many FLOP and read so many bytes of weights.
void gemm_summary_add_point(bench_report *report, const gemm_point *point, const char *peer_name,
                            double flops, double bytes);

void gemm_summary_add_mean(bench_report *report, const char *name, const char *peer_name,
                           const gemm_point *points, size_t count);

// The figure of this row is the ratio itself. Another point may be the lowest in the next run, so a
// history could not compare the times.
void gemm_summary_add_lowest(bench_report *report, const char *name, const char *peer_name,
                             const gemm_point *points, size_t count);

#endif  // BENCH_GEMM_SUMMARY_H_
