#include "bench/gemm/peer.h"

#include <math.h>
#include <stdlib.h>

#include "bench/gemm/calls.h"

enum { MAX_LANES = 8, TRIAL_REPEATS = 4 };
#define TRIAL_TURN_SECONDS 0.005

typedef enum method { LOOP, GROUPED, STRIDED } method;

typedef struct form_kind {
  const char *name;
  method method;
  bool graph;
  size_t lane_count;
} form_kind;

static const form_kind kForms[GEMM_FORM_COUNT] = {
    {"cublas loop", LOOP, false, 1},
    {"cublas strided", STRIDED, false, 1},
    {"cublas grouped", GROUPED, false, 1},
    {"cublas loop graph", LOOP, true, 1},
    {"cublas 8-stream graph", LOOP, true, MAX_LANES},
    {"cublas strided graph", STRIDED, true, 1},
    {"cublas grouped graph", GROUPED, true, 1},
};

// No two forms share a stream, a handle or a workspace, so one that fails spoils no other.
typedef struct form {
  const form_kind *kind;
  const gemm_peer *peer;
  gemm_lane lanes[MAX_LANES];
  CUgraphExec graph;
} form;

struct gemm_peer {
  const gemm_cublas *cublas;
  const bench_cuda *cuda;
  gemm_calls *calls;
  bool fresh;
  form forms[GEMM_FORM_COUNT];
};

static bool issue_calls(void *context, bench_error *error) {
  const form *way = context;
  const gemm_calls *calls = way->peer->calls;
  if (way->kind->method == LOOP) {
    return gemm_calls_loop(calls, way->lanes, way->kind->lane_count, error);
  }
  if (way->kind->method == STRIDED) return gemm_calls_strided(calls, way->lanes, error);
  return (!way->peer->fresh || gemm_calls_upload_addresses(calls, way->lanes, error)) &&
         gemm_calls_grouped(calls, way->lanes, error);
}

static bool wait_for(const form *way, bench_error *error) {
  return BENCH_CUDA(way->peer->cuda, error, cuStreamSynchronize, way->lanes[0].stream);
}

static bool try_run(form *way, uint64_t iterations, bench_error *error) {
  bool ok = true;
  for (uint64_t i = 0; ok && i < iterations; ++i) {
    ok = way->graph
             ? BENCH_CUDA(way->peer->cuda, error, cuGraphLaunch, way->graph, way->lanes[0].stream)
             : issue_calls(way, error);
  }
  return ok && wait_for(way, error);
}

// A form that has run once is expected to run again.
static void require(const form *way, bool ok, const bench_error *error) {
  if (!ok) bench_exit(BENCH_EXIT_FAILED, "%s: %s", way->kind->name, error->message);
}

static void run(void *context, uint64_t iterations) {
  bench_error error;
  require(context, try_run(context, iterations, &error), &error);
}

static void run_into_batch(void *context, uint64_t iterations) {
  form *way = context;
  const gemm_calls *calls = way->peer->calls;
  const bool copied = way->kind->method == STRIDED;
  bench_error error;
  if (copied) require(way, gemm_calls_poison_strided(calls, way->lanes, &error), &error);
  run(way, iterations);
  if (copied) {
    require(way, gemm_calls_collect_strided(calls, way->lanes, &error) && wait_for(way, &error),
            &error);
  }
}

static bool prepare(form *way, bench_error *error) {
  const gemm_peer *peer = way->peer;
  for (size_t i = 0; i < way->kind->lane_count; ++i) {
    if (!gemm_lane_open(peer->cublas, &way->lanes[i], error)) return false;
  }
  if (way->kind->method == GROUPED && !gemm_calls_prepare_grouped(peer->calls, way->lanes, error)) {
    return false;
  }
  if (way->kind->method == STRIDED && !gemm_calls_prepare_strided(peer->calls, way->lanes, error)) {
    return false;
  }
  // The first run loads the kernels, which a capture should not have to do.
  if (!try_run(way, 1, error)) return false;
  if (!way->kind->graph) return true;
  return bench_cuda_capture(peer->cuda, way->lanes[0].stream, issue_calls, way, &way->graph,
                            error) &&
         try_run(way, 1, error);
}

static void close_form(const gemm_peer *peer, form *way) {
  for (size_t i = 0; i < MAX_LANES; ++i) gemm_lane_close(peer->cublas, &way->lanes[i]);
  if (way->graph) peer->cuda->cuGraphExecDestroy(way->graph);
  way->graph = NULL;
}

// After a failure, the runtime inside cuBLAS keeps the error for this thread's next launch to find.
// A run whose outcome is ignored takes it away.
static void clear_pending_error(const gemm_peer *peer) {
  gemm_lane lane;
  bench_error ignored;
  if (gemm_lane_open(peer->cublas, &lane, &ignored)) {
    gemm_calls_loop(peer->calls, &lane, 1, &ignored);
  }
  gemm_lane_close(peer->cublas, &lane);
}

static bool applies(const gemm_peer *peer, const form_kind *kind, const gemm_case *work) {
  const size_t count = gemm_calls_count(peer->calls);
  if (count == 0 || (kind->graph && peer->fresh)) return false;
  if (kind->method == LOOP && kind->lane_count == 1) return true;
  // The others run problems side by side.
  for (size_t i = 0; i < work->count; ++i) {
    if (work->problems[i].chained) return false;
  }
  return count > 1 || kind->method == GROUPED;
}

static void pick_winner(gemm_peer *peer, bench_contender *contenders, size_t count,
                        gemm_trial *trial) {
  bench_time_in_turns(contenders, count, TRIAL_REPEATS, TRIAL_TURN_SECONDS);
  for (size_t i = 0; i < count; ++i) {
    const form *way = contenders[i].context;
    trial->forms[way - peer->forms].seconds = contenders[i].seconds;
    if (trial->winner && contenders[i].seconds >= trial->contender.seconds) continue;
    trial->winner = way->kind->name;
    trial->contender = contenders[i];
  }
}

gemm_peer *gemm_peer_create(const gemm_cublas *cublas, gemm_batch *batch, gemm_checker *checker,
                            bool fresh, gemm_trial *out_trial) {
  gemm_peer *peer = bench_alloc(1, sizeof(*peer));
  *peer = (gemm_peer){.cublas = cublas,
                      .cuda = &cublas->cuda,
                      .calls = gemm_calls_create(cublas, batch),
                      .fresh = fresh};
  *out_trial = (gemm_trial){.correct = true};
  bench_contender contenders[GEMM_FORM_COUNT];
  size_t count = 0;
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i) {
    if (!applies(peer, &kForms[i], batch->work)) continue;
    form *way = &peer->forms[i];
    *way = (form){.kind = &kForms[i], .peer = peer};
    gemm_form_result *result = &out_trial->forms[i];
    *result = (gemm_form_result){.name = way->kind->name, .seconds = NAN};
    if (!prepare(way, &result->why_skipped)) {
      close_form(peer, way);
      clear_pending_error(peer);
    } else if (gemm_batch_verify(batch, checker, way->kind->name, run_into_batch, way)) {
      contenders[count++] = (bench_contender){.run = run, .context = way};
    } else {
      out_trial->correct = bench_refuse(&result->why_skipped, "its result is wrong");
    }
  }
  pick_winner(peer, contenders, count, out_trial);
  return peer;
}

void gemm_peer_free(gemm_peer *peer) {
  if (!peer) return;
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i) close_form(peer, &peer->forms[i]);
  gemm_calls_free(peer->calls);
  free(peer);
}
