#include "bench/gemm/narrow.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "bench/common/progress.h"
#include "bench/gemm/fp8_peer.h"
#include "bench/gemm/summary.h"
#include "bench/gemm/table.h"

#define TURN_SECONDS 0.02
#define TRIAL_TURN_SECONDS 0.002

enum { MOST_COPIES = 256 };

// A checker for the problems whose results last, or for the plain ones among them.
typedef struct partial_checker {
  gemm_case work;
  gemm_checker *checker;
} partial_checker;

static void make_checker(gemm_rig *rig, const gemm_case *work, bool only_plain,
                         partial_checker *out) {
  out->work = *work;
  out->work.problems = bench_alloc(work->count, sizeof(gemm_problem));
  for (size_t i = 0; i < work->count; ++i) {
    gemm_problem *problem = &out->work.problems[i];
    *problem = work->problems[i];
    if ((work->one_c && i + 1 < work->count) || (only_plain && problem->format)) problem->m = 0;
  }
  out->checker = gemm_checker_create_sparse(&out->work, &rig->values);
}

static void free_checker(partial_checker *made) {
  gemm_checker_free(made->checker);
  free(made->work.problems);
}

static bool is_all_fp8(const gemm_case *work) {
  size_t i = 0;
  while (i < work->count && work->problems[i].format >= GEMM_FP8) ++i;
  return i == work->count;
}

// Gives NULL if the trial has no winner.
static gemm_fp8_peer *start_fp8_trial(const gemm_rig *rig, gemm_packed *packed, gemm_trial *trial) {
  gemm_form_result *form = &trial->forms[0];
  *form = (gemm_form_result){"cublas lt graph", .seconds = NAN};
  gemm_fp8_peer *peer =
      gemm_fp8_peer_create(gemm_peer_cublas(rig->peer), packed, &form->why_skipped);
  if (peer) {
    *trial =
        (gemm_trial){.correct = gemm_packed_verify(packed, form->name, gemm_fp8_peer_run, peer),
                     .winner = form->name,
                     .contender = {.run = gemm_fp8_peer_run, .context = peer}};
  }
  return peer;
}

void gemm_narrow_measure_case(gemm_rig *rig, const gemm_case *work,
                              gemm_measurement *out_measurement) {
  gemm_measurement *result = out_measurement;
  *result = (gemm_measurement){.legacy = NAN, .trial.correct = true};
  gemm_batch plain;
  gemm_packed packed;
  partial_checker peers, ours;
  gemm_batch_create(rig->device, NULL, work, &rig->values, &plain);
  gemm_packed_create(&plain, &rig->values, &packed);
  make_checker(rig, work, false, &peers);
  make_checker(rig, work, true, &ours);

  const bool in_bf16 = rig->peer && !is_all_fp8(work);
  gemm_fp8_peer *fp8 = rig->peer && !in_bf16 ? start_fp8_trial(rig, &packed, &result->trial) : NULL;
  if (in_bf16) {
    gemm_peer_start_trial(rig->peer, &plain, peers.checker, false, TRIAL_TURN_SECONDS,
                          &result->trial);
  }
  bench_contender sides[] = {{.run = gemm_batch_run, .context = &packed.batch},
                             result->trial.contender};
  bench_time_in_turns(sides, result->trial.winner ? 2 : 1, BENCH_MIN_REPEATS + 1,
                      rig->turn_seconds > 0 ? rig->turn_seconds : TURN_SECONDS);
  result->ours = sides[0].seconds;
  result->peer = result->trial.winner ? sides[1].seconds : NAN;
  if (in_bf16) gemm_peer_end_trial(rig->peer);
  gemm_fp8_peer_free(fp8);

  const uint64_t before = bench_device_counters(rig->device).launches;
  gemm_batch_run(&packed.batch, 1);
  result->launches = bench_device_counters(rig->device).launches - before;
  result->correct =
      gemm_packed_verify(&packed, "Tideline", gemm_batch_run, &packed.batch) &&
      gemm_batch_verify(&packed.batch, ours.checker, "Tideline", gemm_batch_run, &packed.batch) &&
      bench_check_findings(rig->device->info.driver) && result->trial.correct;
  free_checker(&peers);
  free_checker(&ours);
  gemm_packed_free(&packed);
  gemm_batch_free(&plain);
}

static void add_row(gemm_rig *rig, const gemm_grid *grid, gemm_format format, uint64_t m,
                    bench_report *report) {
  double elements = 0;
  for (size_t i = 0; i < grid->layer_count; ++i) {
    elements += (double)grid->layers[i].n * (double)grid->layers[i].k;
  }
  const double bytes = elements * (format == GEMM_INT4    ? 33.0 / 64
                                   : format == GEMM_MXFP4 ? 17.0 / 32
                                                          : 1);
  const double copies =
      bench_device_is_emulated(rig->device) ? 1 : fmin(ceil(GEMM_COLD_BYTES / bytes), MOST_COPIES);
  bench_cell name = bench_cell_format("%s_m%" PRIu64, gemm_format_name(format), m);
  gemm_case work = {name.text, .count = (size_t)copies * grid->layer_count, .ordered = true,
                    .one_c = true};
  work.problems = bench_alloc(work.count, sizeof(gemm_problem));
  for (size_t i = 0; i < work.count; ++i) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): with no layers the count is 0.
    const gemm_layer layer = grid->layers[i % grid->layer_count];
    work.problems[i] = gemm_problem_make(m, layer.n, layer.k, TL_BF16, TL_ROW_MAJOR, TL_TRANSPOSED);
    work.problems[i].format = format;
  }
  const gemm_totals totals = gemm_case_totals(&work);
  gemm_require_memory(rig->device, name.text, 4 * totals.input_bytes + totals.output_bytes, 0);
  bench_progress("%s", name.text);
  gemm_measurement measured;
  gemm_narrow_measure_case(rig, &work, &measured);
  const gemm_point point = {name, measured.ours * 1e6 / copies, measured.peer * 1e6 / copies,
                            measured.correct};
  gemm_summary_add_point(report, &point, measured.trial.winner, 2 * (double)m * elements, bytes);
  gemm_table_list_forms(report, name.text, &measured.trial, copies, rig->verbose);
  free(work.problems);
}

void gemm_narrow_run(gemm_rig *rig, const gemm_grid *grid, bench_report *report) {
  gemm_summary_start(report);
  for (gemm_format format = GEMM_INT4; format < GEMM_FORMATS; ++format) {
    for (size_t i = 0; i < grid->row_count; ++i) add_row(rig, grid, format, grid->rows[i], report);
  }
}
