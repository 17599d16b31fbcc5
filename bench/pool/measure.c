#include "bench/pool/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/random.h"
#include "bench/common/timing.h"
#include "bench/pool/session.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

static const pool_figures kUnmeasured = {{NAN, NAN}, {NAN, NAN}, true};

static size_t sides_with_pools(const pool_rig *rig) {
  return rig->sides[POOL_PEER].create_pool ? 2 : 1;
}

// Long enough that starting eight threads is under a hundredth of a turn.
static double turn_seconds(const pool_rig *rig) { return rig->emulated ? 0.02 : 0.1; }

static void time_third_pass(const pool_side *side, const pool_script *trace, uint64_t budget,
                            double *out_seconds, double *out_reserved) {
  const size_t pairs = trace->body.count / 2;
  pool_session *session = pool_session_create(side, trace, 1, budget);
  pool_session_run(session, pairs);
  pool_session_run(session, pairs);
  const double start = bench_now();
  pool_session_run(session, pairs);
  *out_seconds = (bench_now() - start) / (double)pairs;
  *out_reserved = pool_session_reserved(session);
  pool_session_free(session);
}

pool_figures pool_measure_trace(const pool_rig *rig, const char *name, const pool_script *trace) {
  pool_figures figures = kUnmeasured;
  const size_t count = sides_with_pools(rig);
  const uint64_t budget = (uint64_t)(rig->budget_ratio * (double)trace->peak_bytes);
  // A cold pool and a warm one take different paths, so the check has two passes.
  for (size_t side = 0; side < count; ++side) {
    pool_session *session = pool_session_create(&rig->sides[side], trace, 1, budget);
    figures.correct &= pool_session_check(session, name, 2);
    pool_session_free(session);
  }
  double seconds[POOL_SIDES][BENCH_MIN_REPEATS];
  double reserved[POOL_SIDES][BENCH_MIN_REPEATS];
  for (size_t round = 0; round < BENCH_MIN_REPEATS; ++round) {
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t side = round % 2 ? count - 1 - turn : turn;
      time_third_pass(&rig->sides[side], trace, budget, &seconds[side][round],
                      &reserved[side][round]);
    }
  }
  for (size_t side = 0; side < count; ++side) {
    figures.seconds[side] = bench_median(seconds[side], BENCH_MIN_REPEATS);
    figures.reserved[side] = bench_median(reserved[side], BENCH_MIN_REPEATS);
  }
  return figures;
}

// The check takes each pool through all of its scripts, so however many pairs its turns then hold,
// both have met the same sizes. Frees the sessions.
static pool_figures measure_sessions(const pool_rig *rig, const char *name, pool_session **sessions,
                                     size_t count) {
  pool_figures figures = kUnmeasured;
  bench_contender contenders[POOL_SIDES];
  for (size_t side = 0; side < count; ++side) {
    figures.correct &= pool_session_check(sessions[side], name, 1);
    contenders[side] = (bench_contender){.run = pool_session_run, .context = sessions[side]};
  }
  bench_time_in_turns(contenders, count, BENCH_MIN_REPEATS, turn_seconds(rig));
  for (size_t side = 0; side < count; ++side) {
    figures.seconds[side] = contenders[side].seconds;
    figures.reserved[side] = pool_session_reserved(sessions[side]);
    pool_session_free(sessions[side]);
  }
  return figures;
}

pool_figures pool_measure_churn(const pool_rig *rig, const char *name, size_t threads) {
  const pool_churn churn = {.live_blocks = 256,
                            .pairs = rig->emulated ? 4096 : 16384,
                            .min_bytes = 256,
                            .max_bytes = 16 * MIB};
  pool_script *scripts = bench_alloc(threads, sizeof(pool_script));
  for (size_t i = 0; i < threads; ++i) scripts[i] = pool_script_draw(&churn, i + 1);
  const size_t count = sides_with_pools(rig);
  pool_session *sessions[POOL_SIDES];
  for (size_t side = 0; side < count; ++side) {
    sessions[side] = pool_session_create(&rig->sides[side], scripts, threads, 0);
  }
  pool_figures figures = measure_sessions(rig, name, sessions, count);
  for (size_t side = 0; side < count; ++side) figures.seconds[side] /= (double)threads;
  for (size_t i = 0; i < threads; ++i) pool_script_free(&scripts[i]);
  free(scripts);
  return figures;
}

pool_figures pool_measure_live_blocks(const pool_rig *rig, const char *name) {
  pool_script scripts[POOL_SIDES];
  pool_session *sessions[POOL_SIDES];
  for (size_t side = 0; side < POOL_SIDES; ++side) {
    const pool_churn churn = {.live_blocks = side == POOL_OURS ? 100000 : 10000,
                              .pairs = rig->emulated ? 100000 : 400000,
                              .min_bytes = 256,
                              .max_bytes = 64 * KIB};
    scripts[side] = pool_script_draw(&churn, 1);
    sessions[side] = pool_session_create(&rig->sides[POOL_OURS], &scripts[side], 1, 0);
  }
  const pool_figures figures = measure_sessions(rig, name, sessions, POOL_SIDES);
  for (size_t side = 0; side < POOL_SIDES; ++side) pool_script_free(&scripts[side]);
  return figures;
}

static void copy_once(const pool_side *side, pool_transfer transfer, bool upload, void *host) {
  transfer.upload = upload;
  transfer.host = host;
  side->copy(&transfer, 1);
}

// The bytes go to the device, which holds zeroes, and come back to poisoned memory.
static bool check_round_trip(const pool_side *side, const pool_transfer *transfer, const char *name,
                             void *source, void *target) {
  memset(target, 0xff, transfer->bytes);
  copy_once(side, *transfer, true, source);
  copy_once(side, *transfer, false, target);
  if (memcmp(source, target, transfer->bytes) == 0) return true;
  bench_warn("%s: %s downloaded other bytes than it uploaded", name, side->name);
  return false;
}

uint64_t pool_transfer_bytes(const pool_rig *rig) {
  return (uint64_t)(rig->emulated ? 16 : 512) * MIB;
}

uint64_t *pool_random_words(uint64_t bytes, uint64_t seed) {
  uint64_t *words = bench_alloc(bytes, 1);
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) words[i] = bench_random(&seed);
  return words;
}

pool_figures pool_measure_transfer(const pool_rig *rig, const char *name, bool upload) {
  const uint64_t bytes = pool_transfer_bytes(rig);
  uint64_t *source = pool_random_words(bytes, upload);
  uint64_t *target = bench_alloc(bytes, 1);

  pool_figures figures = kUnmeasured;
  const size_t count = rig->sides[POOL_PEER].copy ? 2 : 1;
  pool_transfer transfers[POOL_SIDES];
  bench_contender contenders[POOL_SIDES];
  for (size_t i = 0; i < count; ++i) {
    const pool_side *side = &rig->sides[i];
    transfers[i] = (pool_transfer){.context = side->context,
                                   .upload = upload,
                                   .host = upload ? source : target,
                                   .bytes = bytes};
    side->open_transfer(&transfers[i]);
    figures.correct &= check_round_trip(side, &transfers[i], name, source, target);
    contenders[i] = (bench_contender){.run = side->copy, .context = &transfers[i]};
  }
  bench_time_in_turns(contenders, count, BENCH_MIN_REPEATS, turn_seconds(rig) / 2);
  for (size_t i = 0; i < count; ++i) {
    figures.seconds[i] = contenders[i].seconds / (double)bytes;
    rig->sides[i].close_transfer(&transfers[i]);
  }
  free(source);
  free(target);
  return figures;
}
