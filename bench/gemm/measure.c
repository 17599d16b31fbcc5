#include "bench/gemm/measure.h"

#include <math.h>

#include "bench/common/progress.h"

// An even number, so that each side goes first equally often.
enum { PAIRED_REPEATS = BENCH_MIN_REPEATS + 1 };

// Heavy work reaches the card's power limit, and takes longer turns so that the clock settles.
#define HEAVY_FLOPS 1e10
#define HEAVY_TURN_SECONDS 0.08
#define TURN_SECONDS 0.025

static bench_contender contender_of(gemm_batch *batch, bool fresh) {
  return (bench_contender){.run = fresh ? gemm_batch_run_fresh : gemm_batch_run, .context = batch};
}

// A list's first submission and its later ones take different paths, so both are checked.
static void measure_beside_peer(gemm_rig *rig, const gemm_case *work, gemm_checker *checker,
                                bool fresh, gemm_measurement *result) {
  gemm_batch batch;
  gemm_batch_create(rig->device, NULL, work, &rig->values, &batch);
  bench_contender sides[2] = {contender_of(&batch, fresh)};
  result->correct &= gemm_batch_verify(&batch, checker, "the first run", sides[0].run, &batch);

  gemm_peer *peer = NULL;
  if (rig->cublas) {
    peer = gemm_peer_create(rig->cublas, &batch, checker, fresh, &result->trial);
    result->correct &= result->trial.correct;
  }
  if (result->trial.winner) {
    const bool heavy = gemm_case_totals(work).flops >= HEAVY_FLOPS;
    sides[1] = result->trial.contender;
    bench_time_in_turns(sides, 2, PAIRED_REPEATS, heavy ? HEAVY_TURN_SECONDS : TURN_SECONDS);
    result->peer = sides[1].seconds;
  } else {
    bench_time_in_turns(sides, 1, BENCH_MIN_REPEATS, TURN_SECONDS);
  }
  result->ours = sides[0].seconds;
  gemm_peer_free(peer);

  const uint64_t before = bench_device_counters(rig->device).launches;
  result->correct &= gemm_batch_verify(&batch, checker, "a later run", sides[0].run, &batch);
  result->launches = bench_device_counters(rig->device).launches - before;
  gemm_batch_free(&batch);
}

static void measure_legacy(gemm_rig *rig, const gemm_case *work, gemm_checker *checker, bool fresh,
                           gemm_measurement *result) {
  gemm_batch batch;
  gemm_batch_create(rig->legacy, NULL, work, &rig->values, &batch);
  bench_contender ours = contender_of(&batch, fresh);
  bench_time_in_turns(&ours, 1, BENCH_MIN_REPEATS, TURN_SECONDS);
  result->legacy = ours.seconds;
  result->correct &= gemm_batch_verify(&batch, checker, "legacy sync", ours.run, &batch);
  gemm_batch_free(&batch);
}

void gemm_measure(gemm_rig *rig, const gemm_case *work, gemm_checker *checker, bool fresh,
                  gemm_measurement *out_measurement) {
  const char *name = fresh ? work->fresh_name : work->name;
  *out_measurement = (gemm_measurement){.peer = NAN, .correct = true};
  bench_progress("%s: timing", name);
  measure_beside_peer(rig, work, checker, fresh, out_measurement);
  if (rig->legacy == rig->device) {
    out_measurement->legacy = out_measurement->ours;
  } else {
    bench_progress("%s: timing legacy sync", name);
    measure_legacy(rig, work, checker, fresh, out_measurement);
  }
  out_measurement->correct &= bench_check_findings(rig->device->info.driver);
}
