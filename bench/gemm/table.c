#include "bench/gemm/table.h"

#include <math.h>

enum { NAME, OURS, OURS_RATE, LAUNCHES, LEGACY, PEER, PEER_RATE, FORM, L2, RATIO, COLUMN_COUNT };

void gemm_table_start(bench_report *report, size_t name_width, bool legacy_sync) {
  static bench_column columns[COLUMN_COUNT] = {
      [OURS_RATE] = {"throughput", 13},
      [LAUNCHES] = {"launches", 8},
      [LEGACY] = {"legacy sync", 11},
      [PEER] = {"cuBLAS", 10},
      [PEER_RATE] = {"throughput", 13},
      [FORM] = {"fastest form", -26},
      [L2] = {"in L2", -6},
      [RATIO] = {"ratio", 5},
  };
  columns[NAME] = (bench_column){"case", name_width < 4 ? -4 : -(int)name_width};
  columns[OURS] = (bench_column){legacy_sync ? "batched sync" : "batched async", 13};
  report->columns = columns;
  report->column_count = COLUMN_COUNT;
}

static bench_cell time_cell(double seconds) {
  if (seconds >= 0.1) return bench_cell_number(seconds * 1e3, 1, "ms");
  return bench_cell_number(seconds * 1e6, seconds < 1e-4 ? 2 : 1, "us");
}

// `rate` is in GB/s or GFLOP/s.
static bench_cell rate_cell(const gemm_case *work, double rate) {
  if (work->memory_bound) return bench_cell_number(rate, rate < 100 ? 2 : 0, "GB/s");
  if (rate < 1000) return bench_cell_number(rate, 1, "GFLOP/s");
  return bench_cell_number(rate / 1000, 1, "TFLOP/s");
}

void gemm_table_list_forms(const bench_report *report, const char *name, const gemm_trial *trial,
                           double divisor, bool verbose) {
  if (!verbose && trial->winner) return;
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i) {
    const gemm_form_result *form = &trial->forms[i];
    if (!form->name) continue;
    if (isnan(form->seconds)) {
      bench_report_note(report, "    %s: %-26s  skipped: %s", name, form->name,
                        form->why_skipped.message);
    } else {
      const bench_cell time = time_cell(form->seconds / divisor);
      bench_report_note(report, "    %s: %-26s  %10s", name, form->name, time.text);
    }
  }
}

void gemm_table_add(bench_report *report, const char *name, const gemm_case *work,
                    const gemm_measurement *measured, bool verbose) {
  const gemm_totals totals = gemm_case_totals(work);
  const double billions =
      (work->memory_bound ? totals.input_bytes + totals.output_bytes : totals.flops) * 1e-9;
  const bench_field fields[] = {
      {"legacy_sync", NULL, measured->legacy * 1e6},
      {"dispatches", NULL, (double)work->count},
      {"launches", NULL, (double)measured->launches},
      {"throughput", NULL, billions / measured->ours},
      {"peer_throughput", NULL, billions / measured->peer},
      {"throughput_unit", work->memory_bound ? "GB/s" : "GFLOP/s", NAN},
      {"l2", measured->l2, NAN},
  };
  const bench_result result = {.name = name,
                               .unit = "us",
                               .ours = measured->ours * 1e6,
                               .peer = measured->peer * 1e6,
                               .peer_name = measured->trial.winner,
                               .correct = measured->correct,
                               .fields = fields,
                               .field_count = BENCH_COUNT(fields)};
  const bench_cell cells[COLUMN_COUNT] = {
      [NAME] = bench_cell_text(name),
      [OURS] = time_cell(measured->ours),
      [OURS_RATE] = rate_cell(work, billions / measured->ours),
      [LAUNCHES] = bench_cell_number((double)measured->launches, 0, ""),
      [LEGACY] = time_cell(measured->legacy),
      [PEER] = time_cell(measured->peer),
      [PEER_RATE] = rate_cell(work, billions / measured->peer),
      [FORM] = bench_cell_text(measured->trial.winner),
      [L2] = bench_cell_text(measured->l2),
      [RATIO] = bench_cell_number(bench_result_ratio(&result), 2, ""),
  };
  bench_report_add(report, &result, cells);
  gemm_table_list_forms(report, name, &measured->trial, 1, verbose);
}

void gemm_table_add_long_list(bench_report *report, const gemm_scaling *measured) {
  const bench_field fields[] = {{"dispatches", NULL, (double)measured->dispatches},
                                {"launches", NULL, (double)measured->launches}};
  const bench_result result = {.name = GEMM_LONG_LIST,
                               .unit = "us",
                               .ours = measured->ours * 1e6,
                               .peer = measured->peer * 1e6,
                               .peer_name = measured->peer_name.text,
                               .correct = measured->correct,
                               .fields = fields,
                               .field_count = BENCH_COUNT(fields)};
  const bench_cell absent = bench_cell_text(NULL);
  const bench_cell cells[COLUMN_COUNT] = {
      [NAME] = bench_cell_text(result.name),
      [OURS] = bench_cell_number(result.ours, 3, "us"),
      [OURS_RATE] = absent,
      [LAUNCHES] = bench_cell_number((double)measured->launches, 0, ""),
      [LEGACY] = absent,
      [PEER] = bench_cell_number(result.peer, 3, "us"),
      [PEER_RATE] = absent,
      [FORM] = measured->peer_name,
      [L2] = absent,
      [RATIO] = bench_cell_number(bench_result_ratio(&result), 2, ""),
  };
  bench_report_add(report, &result, cells);
}
