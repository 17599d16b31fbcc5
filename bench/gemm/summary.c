#include "bench/gemm/summary.h"

#include <math.h>

gemm_point gemm_points_mean(const gemm_point *points, size_t count, size_t stride) {
  gemm_point mean = {.name = bench_cell_format("the mean of %zu points", count), .correct = true};
  for (size_t i = 0; i < count; ++i) {
    const gemm_point *point = &points[i * stride];
    mean.ours += log(point->ours);
    mean.peer += log(point->peer);
    mean.correct &= point->correct;
  }
  mean.ours = exp(mean.ours / (double)count);
  mean.peer = exp(mean.peer / (double)count);
  return mean;
}

void gemm_summary_start(bench_report *report) {
  static const bench_column kColumns[] = {
      {"case", -22}, {"Tideline", 12}, {"peer", 12}, {"ratio", 5}, {"where", -26}};
  report->columns = kColumns;
  report->column_count = BENCH_COUNT(kColumns);
}

static void add_row(bench_report *report, const bench_result *result, const gemm_point *point,
                    bench_cell remark) {
  const bench_cell cells[] = {bench_cell_text(result->name),
                              bench_cell_number(point->ours, 2, "us"),
                              bench_cell_number(point->peer, 2, "us"),
                              bench_cell_number(gemm_point_ratio(point), 3, ""), remark};
  bench_report_add(report, result, cells);
}

void gemm_summary_add_point(bench_report *report, const gemm_point *point, const char *peer_name,
                            double flops, double bytes) {
  const double tflops = flops / point->ours / 1e6, terabytes = bytes / point->ours / 1e6;
  const bench_field fields[] = {{"tflops", NULL, tflops}, {"weight_tb_per_s", NULL, terabytes}};
  const bench_result result = {point->name.text, "us",        false,
                               point->ours,      point->peer, peer_name,
                               point->correct,   fields,      BENCH_COUNT(fields)};
  add_row(report, &result, point, bench_cell_format("%.2f TB/s, %.0f TFLOP/s", terabytes, tflops));
}

void gemm_summary_add_mean(bench_report *report, const char *name, const char *peer_name,
                           const gemm_point *points, size_t count) {
  const gemm_point mean = gemm_points_mean(points, count, 1);
  const bench_field field = {"points", NULL, (double)count};
  const bench_result result = {.name = name,
                               .unit = "us",
                               .ours = mean.ours,
                               .peer = mean.peer,
                               .peer_name = isnan(mean.peer) ? NULL : peer_name,
                               .correct = mean.correct,
                               .fields = &field,
                               .field_count = 1};
  add_row(report, &result, &mean, mean.name);
}

void gemm_summary_add_lowest(bench_report *report, const char *name, const char *peer_name,
                             const gemm_point *points, size_t count) {
  const gemm_point mean = gemm_points_mean(points, count, 1);
  const bool has_peer = !isnan(mean.peer);
  const gemm_point absent = {bench_cell_text(NULL), NAN, NAN, true};
  const gemm_point *lowest = has_peer ? points : &absent;
  for (size_t i = 1; has_peer && i < count; ++i) {
    if (gemm_point_ratio(&points[i]) < gemm_point_ratio(lowest)) lowest = &points[i];
  }
  const bench_field fields[] = {{"where", has_peer ? lowest->name.text : NULL, NAN},
                                {"ours_us", NULL, lowest->ours},
                                {"peer_us", NULL, lowest->peer}};
  const bench_result result = {.name = name,
                               .unit = "ratio",
                               .higher_is_better = true,
                               .ours = gemm_point_ratio(lowest),
                               .peer = 1,
                               .peer_name = has_peer ? peer_name : NULL,
                               .correct = mean.correct,
                               .fields = fields,
                               .field_count = BENCH_COUNT(fields)};
  add_row(report, &result, lowest, lowest->name);
}
