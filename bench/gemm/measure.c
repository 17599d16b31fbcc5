#include "bench/gemm/measure.h"

#include <math.h>
#include <unistd.h>

#include "bench/common/progress.h"

// An even number, so that each side goes first equally often.
enum { PAIRED_REPEATS = BENCH_MIN_REPEATS + 1 };

// Heavy work reaches the card's power limit, and takes longer turns so that the clock settles.
#define HEAVY_FLOPS 1e10
#define HEAVY_TURN_SECONDS 0.08
#define TURN_SECONDS 0.025
#define TRIAL_TURN_SECONDS 0.005

#define GIB 0x1p30

static bench_contender contender_of(gemm_batch *batch, bool fresh) {
  return (bench_contender){.run = fresh ? gemm_batch_run_fresh : gemm_batch_run, .context = batch};
}

// A list's first submission and its later ones take different paths, so both are checked.
void gemm_measure_batch(gemm_rig *rig, gemm_batch *batch, gemm_checker *checker, bool fresh,
                        gemm_pace pace, gemm_measurement *out_measurement) {
  gemm_measurement *result = out_measurement;
  *result = (gemm_measurement){.legacy = NAN, .peer = NAN};
  bench_contender sides[2] = {contender_of(batch, fresh)};
  result->correct = gemm_batch_verify(batch, checker, "the first run", sides[0].run, batch);

  const double turn_seconds = rig->turn_seconds > 0 ? rig->turn_seconds : pace.turn_seconds;
  if (rig->peer) {
    gemm_peer_start_trial(rig->peer, batch, checker, fresh,
                          fmin(pace.trial_turn_seconds, turn_seconds / 4), &result->trial);
    result->correct &= result->trial.correct;
  }
  if (result->trial.winner) {
    sides[1] = result->trial.contender;
    bench_time_in_turns(sides, 2, PAIRED_REPEATS, turn_seconds);
    result->peer = sides[1].seconds;
  } else {
    bench_time_in_turns(sides, 1, BENCH_MIN_REPEATS, turn_seconds);
  }
  result->ours = sides[0].seconds;
  if (rig->peer) gemm_peer_end_trial(rig->peer);

  const uint64_t before = bench_device_counters(rig->device).launches;
  result->correct &= gemm_batch_verify(batch, checker, "a later run", sides[0].run, batch);
  result->launches = bench_device_counters(rig->device).launches - before;
  result->correct &= bench_check_findings(rig->device->info.driver);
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

void gemm_measure_case(gemm_rig *rig, const gemm_case *work, gemm_checker *checker, bool fresh,
                       gemm_measurement *out_measurement) {
  const char *name = fresh ? work->fresh_name : work->name;
  bench_progress("%s: timing", name);
  const gemm_totals totals = gemm_case_totals(work);
  const bool heavy = rig->peer && totals.flops >= HEAVY_FLOPS;
  const gemm_pace pace = {heavy ? HEAVY_TURN_SECONDS : TURN_SECONDS, TRIAL_TURN_SECONDS};
  gemm_batch batch;
  gemm_batch_create(rig->device, NULL, work, &rig->values, &batch);
  gemm_measure_batch(rig, &batch, checker, fresh, pace, out_measurement);
  gemm_batch_free(&batch);
  out_measurement->l2 = gemm_l2_state(rig, totals.input_bytes + totals.output_bytes);
  if (rig->legacy == rig->device) {
    out_measurement->legacy = out_measurement->ours;
  } else {
    bench_progress("%s: timing legacy sync", name);
    measure_legacy(rig, work, checker, fresh, out_measurement);
  }
  out_measurement->correct &= bench_check_findings(rig->device->info.driver);
}

const char *gemm_l2_state(const gemm_rig *rig, double bytes) {
  if (!rig->peer) return NULL;
  if (bytes <= (double)gemm_peer_l2_bytes(rig->peer)) return "fits";
  return bytes < GEMM_COLD_BYTES ? "partly" : "cold";
}

void gemm_require_memory(const bench_device *device, const char *name, double device_bytes,
                         double host_bytes) {
  const double on_device = (double)device->info.memory_bytes;
  const double on_host = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  if (device_bytes > on_device) {
    bench_exit(BENCH_EXIT_USAGE, "%s needs %.1f GiB of device memory, but %s has %.1f GiB", name,
               device_bytes / GIB, device->info.name, on_device / GIB);
  }
  // The emulator's device memory is the host's too.
  if (bench_device_is_emulated(device)) host_bytes += device_bytes;
  if (host_bytes > on_host) {
    bench_exit(BENCH_EXIT_USAGE, "%s needs %.1f GiB of host memory, but there is %.1f GiB", name,
               host_bytes / GIB, on_host / GIB);
  }
}
