#include "bench/gemm/fp8_peer.h"

#include <stdlib.h>

#include "bench/gemm/lt.h"

enum { MOST_TRIED = 16, LONG_ITERATIONS = 8 };

struct gemm_fp8_peer {
  const gemm_cublas *cublas;
  gemm_lane lane;
  size_t count;
  gemm_lt_operands *operands;
  gemm_lt_plan **plans;  // Only the first matmul of a shape has one.
  size_t *heads;         // For each matmul, that first one.
  CUgraphExec graph, long_graph;
};

static CUdeviceptr address_of(tl_buffer *buffer) {
  uint64_t address = 0;
  BENCH_TRY(tl_buffer_address(buffer, &address));
  return address;
}

static bool are_alike(const gemm_problem *a, const gemm_problem *b) {
  return a->m == b->m && a->n == b->n && a->k == b->k && a->format == b->format;
}

static bool issue(void *context, bench_error *error) {
  const gemm_fp8_peer *peer = context;
  bool ok = true;
  for (size_t i = 0; ok && i < peer->count; ++i) {
    ok = gemm_lt_issue(peer->plans[peer->heads[i]], &peer->operands[i], &peer->lane, error);
  }
  return ok;
}

static bool issue_long(void *context, bench_error *error) {
  bool ok = true;
  for (int i = 0; ok && i < LONG_ITERATIONS; ++i) ok = issue(context, error);
  return ok;
}

static bool plan(gemm_fp8_peer *peer, const gemm_packed *packed, size_t head, bench_error *error) {
  const gemm_problem *problem = &packed->batch.work->problems[head];
  const int k = (int)problem->k;
  const gemm_lt_shape shape = {CUBLAS_TYPE_E4M3,
                               (int)problem->n,
                               (int)problem->m,
                               k,
                               CUBLAS_OP_T,
                               CUBLAS_OP_N,
                               k,
                               k,
                               address_of(packed->scales),
                               problem->format == GEMM_FP8_BLOCK};
  gemm_lt_operands trial[MOST_TRIED];
  size_t count = 0;
  for (size_t i = head; i < peer->count && count < MOST_TRIED; ++i) {
    if (peer->heads[i] == head) trial[count++] = peer->operands[i];
  }
  peer->plans[head] = gemm_lt_plan_create(peer->cublas, &peer->lane, &shape, trial, count, error);
  return peer->plans[head];
}

gemm_fp8_peer *gemm_fp8_peer_create(const gemm_cublas *cublas, const gemm_packed *packed,
                                    bench_error *error) {
  const gemm_case *work = packed->batch.work;
  gemm_fp8_peer *peer = bench_alloc(1, sizeof *peer);
  *peer = (gemm_fp8_peer){cublas, .count = work->count,
                          .operands = bench_alloc(work->count, sizeof(gemm_lt_operands)),
                          .plans = bench_alloc(work->count, sizeof(gemm_lt_plan *)),
                          .heads = bench_alloc(work->count, sizeof(size_t))};
  for (size_t i = 0; i < work->count; ++i) {
    const tl_matmul *matmul = &packed->batch.matmuls[i];
    peer->operands[i] =
        (gemm_lt_operands){1, address_of(packed->codes[i]), address_of(matmul->a.buffer),
                           address_of(matmul->c.buffer)};
    while (!are_alike(&work->problems[peer->heads[i]], &work->problems[i])) ++peer->heads[i];
  }
  bool ok = gemm_lane_open(cublas, &peer->lane, error);
  for (size_t i = 0; ok && i < work->count; ++i) {
    if (peer->heads[i] == i) ok = plan(peer, packed, i, error);
  }
  const bench_cuda *cuda = &cublas->cuda;
  if (ok && bench_cuda_capture(cuda, peer->lane.stream, issue, peer, &peer->graph, error) &&
      bench_cuda_capture(cuda, peer->lane.stream, issue_long, peer, &peer->long_graph, error)) {
    return peer;
  }
  gemm_fp8_peer_free(peer);
  return NULL;
}

void gemm_fp8_peer_free(gemm_fp8_peer *peer) {
  if (!peer) return;
  if (peer->graph) peer->cublas->cuda.cuGraphExecDestroy(peer->graph);
  if (peer->long_graph) peer->cublas->cuda.cuGraphExecDestroy(peer->long_graph);
  for (size_t i = 0; i < peer->count; ++i) gemm_lt_plan_free(peer->plans[i]);
  gemm_lane_close(peer->cublas, &peer->lane);
  free(peer->operands);
  free(peer->plans);
  free(peer->heads);
  free(peer);
}

void gemm_fp8_peer_run(void *context, uint64_t iterations) {
  const gemm_fp8_peer *peer = context;
  const bench_cuda *cuda = &peer->cublas->cuda;
  bench_error error;
  bool ok = true;
  while (ok && iterations > 0) {
    const bool many = iterations >= LONG_ITERATIONS;
    ok = BENCH_CUDA(cuda, &error, cuGraphLaunch, many ? peer->long_graph : peer->graph,
                    peer->lane.stream);
    iterations -= many ? LONG_ITERATIONS : 1;
  }
  if (!ok || !BENCH_CUDA(cuda, &error, cuStreamSynchronize, peer->lane.stream)) {
    bench_exit(BENCH_EXIT_FAILED, "cuBLASLt in FP8: %s", error.message);
  }
}
