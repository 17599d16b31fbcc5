#include "bench/gemm/peer.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/gemm/calls.h"

enum { MAX_LANES = 8, TRIAL_REPEATS = 4 };

// A long graph holds as many iterations as last about this long, within the limits below. It is
// well under a turn, so that few of a turn's iterations are left over for the short graph.
#define LONG_GRAPH_SECONDS 0.0004
enum { LONG_GRAPH_MIN_ITERATIONS = 2, LONG_GRAPH_MAX_ITERATIONS = 64, LONG_GRAPH_MAX_CALLS = 8192 };

typedef enum method { LOOP, LT, GROUPED, STRIDED } method;
typedef enum replay { DIRECT, GRAPH, LONG_GRAPH } replay;

typedef struct form_kind {
  const char *name;
  method method;
  replay replay;
  size_t lane_count;
} form_kind;

static const form_kind kForms[GEMM_FORM_COUNT] = {
    {"cublas loop", LOOP, DIRECT, 1},
    {"cublas lt", LT, DIRECT, 1},
    {"cublas strided", STRIDED, DIRECT, 1},
    {"cublas grouped", GROUPED, DIRECT, 1},
    {"cublas loop graph", LOOP, GRAPH, 1},
    {"cublas lt graph", LT, GRAPH, 1},
    {"cublas 8-stream graph", LOOP, GRAPH, MAX_LANES},
    {"cublas strided graph", STRIDED, GRAPH, 1},
    {"cublas grouped graph", GROUPED, GRAPH, 1},
    {"cublas loop long graph", LOOP, LONG_GRAPH, 1},
    {"cublas lt long graph", LT, LONG_GRAPH, 1},
    {"cublas 8-stream long graph", LOOP, LONG_GRAPH, MAX_LANES},
    {"cublas strided long graph", STRIDED, LONG_GRAPH, 1},
    {"cublas grouped long graph", GROUPED, LONG_GRAPH, 1},
};

// No two forms share a stream, a cuBLAS handle or a workspace, so one that fails spoils no other.
typedef struct form {
  const form_kind *kind;
  const gemm_peer *peer;
  gemm_lane lanes[MAX_LANES];
  CUgraphExec graph;       // One iteration.
  CUgraphExec long_graph;  // `long_iterations` of them.
  uint64_t long_iterations;
  bool failed;  // It failed after it was set up, and its times mean nothing.
  bench_error failure;
} form;

struct gemm_peer {
  gemm_cublas cublas;
  const bench_cuda *cuda;
  form forms[GEMM_FORM_COUNT];
  gemm_calls *calls;  // Of the trial in progress.
  bool fresh;
};

static bool issue_calls(void *context, bench_error *error) {
  const form *way = context;
  const gemm_calls *calls = way->peer->calls;
  if (way->kind->method == LOOP) {
    return gemm_calls_loop(calls, way->lanes, way->kind->lane_count, error);
  }
  if (way->kind->method == LT) return gemm_calls_lt(calls, way->lanes, error);
  if (way->kind->method == STRIDED) return gemm_calls_strided(calls, way->lanes, error);
  return (!way->peer->fresh || gemm_calls_upload_addresses(calls, way->lanes, error)) &&
         gemm_calls_grouped(calls, way->lanes, error);
}

static bool issue_long(void *context, bench_error *error) {
  const form *way = context;
  bool ok = true;
  for (uint64_t i = 0; ok && i < way->long_iterations; ++i) ok = issue_calls(context, error);
  return ok;
}

static bool wait_for(const form *way, bench_error *error) {
  return BENCH_CUDA(way->peer->cuda, error, cuStreamSynchronize, way->lanes[0].stream);
}

static bool launch(const form *way, CUgraphExec graph, bench_error *error) {
  return BENCH_CUDA(way->peer->cuda, error, cuGraphLaunch, graph, way->lanes[0].stream);
}

static bool try_run(form *way, uint64_t iterations, bench_error *error) {
  bool ok = true;
  for (; ok && way->long_graph && iterations >= way->long_iterations;
       iterations -= way->long_iterations) {
    ok = launch(way, way->long_graph, error);
  }
  for (; ok && iterations > 0; --iterations) {
    ok = way->graph ? launch(way, way->graph, error) : issue_calls(way, error);
  }
  return ok && wait_for(way, error);
}

// The contender of a trial. A form that fails drops out, and idles through its remaining turns.
static void run_in_trial(void *context, uint64_t iterations) {
  form *way = context;
  if (!way->failed) way->failed = !try_run(way, iterations, &way->failure);
  if (way->failed) usleep(10000);
}

// The winner has run many times, so a failure now means that the device is in trouble.
static void run_as_winner(void *context, uint64_t iterations) {
  form *way = context;
  bench_error error;
  if (try_run(way, iterations, &error)) return;
  bench_exit(BENCH_EXIT_FAILED, "%s: %s", way->kind->name, error.message);
}

// Leaves the outputs in the batch's own buffers. A long graph runs whole, so that it is checked.
static void run_for_check(void *context, uint64_t iterations) {
  form *way = context;
  const gemm_calls *calls = way->peer->calls;
  const bool copied = way->kind->method == STRIDED;
  bench_error *error = &way->failure;
  if (way->long_graph) iterations *= way->long_iterations;
  const bool ok = (!copied || gemm_calls_poison_strided(calls, way->lanes, error)) &&
                  try_run(way, iterations, error) &&
                  (!copied || gemm_calls_collect_strided(calls, way->lanes, error)) &&
                  wait_for(way, error);
  way->failed = !ok;
}

static bool prepare_long_graph(form *way, bench_error *error) {
  const double start = bench_now();
  if (!try_run(way, 1, error)) return false;
  const double fitting = LONG_GRAPH_SECONDS / (bench_now() - start);
  const double allowed = LONG_GRAPH_MAX_CALLS / (double)gemm_calls_count(way->peer->calls);
  if (allowed < LONG_GRAPH_MIN_ITERATIONS)
    return bench_refuse(error, "one iteration fills a graph");
  way->long_iterations = (uint64_t)fmin(fmax(fitting, LONG_GRAPH_MIN_ITERATIONS),
                                        fmin(allowed, LONG_GRAPH_MAX_ITERATIONS));
  return bench_cuda_capture(way->peer->cuda, way->lanes[0].stream, issue_long, way,
                            &way->long_graph, error) &&
         try_run(way, way->long_iterations, error);
}

static bool prepare_method(const form *way, bench_error *error) {
  gemm_calls *calls = way->peer->calls;
  if (way->kind->method == LT) return gemm_calls_prepare_lt(calls, way->lanes, error);
  if (way->kind->method == GROUPED) return gemm_calls_prepare_grouped(calls, way->lanes, error);
  return way->kind->method != STRIDED || gemm_calls_prepare_strided(calls, way->lanes, error);
}

static bool prepare(form *way, bench_error *error) {
  const gemm_peer *peer = way->peer;
  for (size_t i = 0; i < way->kind->lane_count; ++i) {
    if (!way->lanes[i].stream && !gemm_lane_open(&peer->cublas, &way->lanes[i], error))
      return false;
  }
  // The first run loads the kernels, which a capture should not have to do.
  if (!prepare_method(way, error) || !try_run(way, 1, error)) return false;
  if (way->kind->replay == DIRECT) return true;
  return bench_cuda_capture(peer->cuda, way->lanes[0].stream, issue_calls, way, &way->graph,
                            error) &&
         try_run(way, 1, error) && (way->kind->replay == GRAPH || prepare_long_graph(way, error));
}

static void destroy_graphs(form *way) {
  if (way->graph) way->peer->cuda->cuGraphExecDestroy(way->graph);
  if (way->long_graph) way->peer->cuda->cuGraphExecDestroy(way->long_graph);
  way->graph = way->long_graph = NULL;
}

static void close_form(form *way) {
  for (size_t i = 0; i < MAX_LANES; ++i) gemm_lane_close(&way->peer->cublas, &way->lanes[i]);
  destroy_graphs(way);
  way->failed = false;
}

// After a failure, the runtime inside cuBLAS keeps the error for this thread's next launch to find.
// A run whose outcome is ignored takes it away.
static void drop_form(form *way) {
  const gemm_peer *peer = way->peer;
  close_form(way);
  gemm_lane lane;
  bench_error ignored;
  if (gemm_lane_open(&peer->cublas, &lane, &ignored)) {
    gemm_calls_loop(peer->calls, &lane, 1, &ignored);
  }
  gemm_lane_close(&peer->cublas, &lane);
}

static bool applies(const gemm_peer *peer, const form_kind *kind, const gemm_case *work) {
  const size_t count = gemm_calls_count(peer->calls);
  if (count == 0 || (kind->replay != DIRECT && peer->fresh)) return false;
  if (kind->method == LT || (kind->method == LOOP && kind->lane_count == 1)) return true;
  // The others run problems side by side.
  return !work->ordered && (count > 1 || kind->method == GROUPED);
}

// Whether the form runs and gives the right result.
static bool admit(form *way, gemm_batch *batch, gemm_checker *checker, gemm_trial *trial) {
  gemm_form_result *result = &trial->forms[way - way->peer->forms];
  *result = (gemm_form_result){.name = way->kind->name, .seconds = NAN};
  if (prepare(way, &result->why_skipped)) {
    const bool right = gemm_batch_verify(batch, checker, way->kind->name, run_for_check, way);
    if (right && !way->failed) return true;
    if (way->failed) {
      result->why_skipped = way->failure;
    } else {
      trial->correct = bench_refuse(&result->why_skipped, "its result is wrong");
    }
  }
  drop_form(way);
  return false;
}

void gemm_peer_start_trial(gemm_peer *peer, gemm_batch *batch, gemm_checker *checker, bool fresh,
                           double turn_seconds, gemm_trial *out_trial) {
  peer->calls = gemm_calls_create(&peer->cublas, batch);
  peer->fresh = fresh;
  *out_trial = (gemm_trial){.correct = true};
  bench_contender contenders[GEMM_FORM_COUNT];
  size_t count = 0;
  for (form *way = peer->forms; way < peer->forms + GEMM_FORM_COUNT; ++way) {
    if (applies(peer, way->kind, batch->work) && admit(way, batch, checker, out_trial)) {
      contenders[count++] = (bench_contender){.run = run_in_trial, .context = way};
    }
  }
  bench_time_in_turns(contenders, count, TRIAL_REPEATS, turn_seconds);
  for (size_t i = 0; i < count; ++i) {
    form *way = contenders[i].context;
    gemm_form_result *result = &out_trial->forms[way - peer->forms];
    if (way->failed) {
      result->why_skipped = way->failure;
      drop_form(way);
      continue;
    }
    result->seconds = contenders[i].seconds;
    if (out_trial->winner && result->seconds >= out_trial->contender.seconds) continue;
    out_trial->winner = way->kind->name;
    out_trial->contender = contenders[i];
    out_trial->contender.run = run_as_winner;
  }
}

void gemm_peer_end_trial(gemm_peer *peer) {
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i) destroy_graphs(&peer->forms[i]);
  gemm_calls_free(peer->calls);
  peer->calls = NULL;
}

gemm_peer *gemm_peer_open(uint32_t ordinal, bench_error *error) {
  gemm_peer *peer = bench_alloc(1, sizeof(*peer));
  if (!gemm_cublas_open(ordinal, &peer->cublas, error)) {
    free(peer);
    return NULL;
  }
  peer->cuda = &peer->cublas.cuda;
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i)
    peer->forms[i] = (form){.kind = &kForms[i], .peer = peer};
  return peer;
}

void gemm_peer_close(gemm_peer *peer) {
  if (!peer) return;
  for (size_t i = 0; i < GEMM_FORM_COUNT; ++i) close_form(&peer->forms[i]);
  gemm_cublas_close(&peer->cublas);
  free(peer);
}

const gemm_cublas *gemm_peer_cublas(const gemm_peer *peer) { return &peer->cublas; }

uint64_t gemm_peer_l2_bytes(const gemm_peer *peer) {
  int bytes = 0;
  peer->cuda->cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, peer->cuda->device);
  return (uint64_t)bytes;
}
