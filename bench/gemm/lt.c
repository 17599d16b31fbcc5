#include "bench/gemm/lt.h"

#include <math.h>
#include <stdlib.h>

#include "bench/common/timing.h"

enum { HEURISTICS = 8, TRIAL_ROUNDS = 4 };

struct gemm_lt_plan {
  const gemm_cublas *cublas;
  cublas_lt_operation operation;
  cublas_lt_layout a, b, c;
  cublas_lt_algorithm algorithm;
};

typedef struct trial_work {
  const gemm_lt_plan *plan;
  const gemm_lane *lane;
  const gemm_lt_operands *operands;
  size_t count;
} trial_work;

bool gemm_lt_issue(const gemm_lt_plan *plan, const gemm_lt_operands *operands,
                   const gemm_lane *lane, bench_error *error) {
  static const float kBeta = 0;
  return GEMM_CUBLAS(plan->cublas, error, lt_matmul, plan->cublas->lt, plan->operation,
                     &operands->alpha, operands->a, plan->a, operands->b, plan->b, &kBeta,
                     operands->c, plan->c, operands->c, plan->c, &plan->algorithm, lane->workspace,
                     GEMM_WORKSPACE_BYTES, lane->stream);
}

// A layout describes a matrix as it is stored, before `op` is applied.
static bool create_layout(const gemm_cublas *cublas, int type, int op, int rows, int columns,
                          int ld, cublas_lt_layout *out_layout, bench_error *error) {
  const bool as_stored = op == CUBLAS_OP_N;
  return GEMM_CUBLAS(cublas, error, lt_layout_create, out_layout, type, as_stored ? rows : columns,
                     as_stored ? columns : rows, ld);
}

// Sums stay exact, since the fast accumulation is not asked for.
static bool set_scales(const gemm_lt_plan *plan, const gemm_lt_shape *shape, bench_error *error) {
  static const int32_t kModes[] = {CUBLASLT_SCALE_BLK128X128_32F, CUBLASLT_SCALE_VEC128_32F};
  bool ok = true;
  for (int i = 0; ok && i < 2; ++i) {
    ok =
        GEMM_CUBLAS(plan->cublas, error, lt_operation_set, plan->operation,
                    i ? CUBLASLT_MATMUL_DESC_B_SCALE_POINTER : CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
                    &shape->scales, sizeof shape->scales) &&
        (!shape->block_scales ||
         GEMM_CUBLAS(plan->cublas, error, lt_operation_set, plan->operation,
                     i ? CUBLASLT_MATMUL_DESC_B_SCALE_MODE : CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                     &kModes[i], sizeof kModes[i]));
  }
  return ok;
}

static bool describe(gemm_lt_plan *plan, const gemm_lt_shape *shape, bench_error *error) {
  const gemm_cublas *cublas = plan->cublas;
  const int type = shape->type;
  return GEMM_CUBLAS(cublas, error, lt_operation_create, &plan->operation, CUBLAS_COMPUTE_32F,
                     CUBLAS_TYPE_F32) &&
         GEMM_CUBLAS(cublas, error, lt_operation_set, plan->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                     &shape->op_a, sizeof(int32_t)) &&
         GEMM_CUBLAS(cublas, error, lt_operation_set, plan->operation, CUBLASLT_MATMUL_DESC_TRANSB,
                     &shape->op_b, sizeof(int32_t)) &&
         create_layout(cublas, type, shape->op_a, shape->m, shape->k, shape->lda, &plan->a,
                       error) &&
         create_layout(cublas, type, shape->op_b, shape->k, shape->n, shape->ldb, &plan->b,
                       error) &&
         create_layout(cublas, shape->scales ? CUBLAS_TYPE_BF16 : type, CUBLAS_OP_N, shape->m,
                       shape->n, shape->m, &plan->c, error) &&
         (!shape->scales || set_scales(plan, shape, error));
}

// The partial results of a split-K stay in f32, as ours do. With an f32 output every scheme does
// so.
static bool ask_heuristic(const gemm_lt_plan *plan, int type, cublas_lt_heuristic *out_results,
                          int *out_count, bench_error *error) {
  const gemm_cublas *cublas = plan->cublas;
  const uint64_t workspace = GEMM_WORKSPACE_BYTES;
  const uint32_t schemes = type == CUBLAS_TYPE_F32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                   : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  cublas_lt_preference preference = NULL;
  const bool ok =
      GEMM_CUBLAS(cublas, error, lt_preference_create, &preference) &&
      GEMM_CUBLAS(cublas, error, lt_preference_set, preference,
                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof(workspace)) &&
      GEMM_CUBLAS(cublas, error, lt_preference_set, preference,
                  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof(schemes)) &&
      GEMM_CUBLAS(cublas, error, lt_heuristic, cublas->lt, plan->operation, plan->a, plan->b,
                  plan->c, plan->c, preference, HEURISTICS, out_results, out_count);
  if (preference) cublas->lt_preference_destroy(preference);
  return ok;
}

static bool issue_trial(void *context, bench_error *error) {
  const trial_work *work = context;
  bool ok = true;
  for (size_t i = 0; ok && i < work->count; ++i) {
    ok = gemm_lt_issue(work->plan, &work->operands[i], work->lane, error);
  }
  return ok;
}

// Gives NULL if the plan's algorithm does not run. One call comes first, to load the kernel.
static CUgraphExec capture_trial(trial_work *work, bench_error *error) {
  const bench_cuda *cuda = &work->plan->cublas->cuda;
  CUgraphExec graph = NULL;
  const bool ok = gemm_lt_issue(work->plan, work->operands, work->lane, error) &&
                  BENCH_CUDA(cuda, error, cuStreamSynchronize, work->lane->stream) &&
                  bench_cuda_capture(cuda, work->lane->stream, issue_trial, work, &graph, error);
  return ok ? graph : NULL;
}

// Gives infinity if the graph fails.
static double time_graph(const bench_cuda *cuda, CUgraphExec graph, CUstream stream,
                         bench_error *error) {
  const double start = bench_now();
  const bool ok = BENCH_CUDA(cuda, error, cuGraphLaunch, graph, stream) &&
                  BENCH_CUDA(cuda, error, cuStreamSynchronize, stream);
  return ok ? bench_now() - start : INFINITY;
}

// The candidates take turns, so that a change of the card's clock reaches all of them. The shortest
// single time wins, which leaves out the first launch of a graph with its upload.
static bool choose_fastest(gemm_lt_plan *plan, const cublas_lt_heuristic *results, int count,
                           trial_work *work, bench_error *error) {
  const bench_cuda *cuda = &plan->cublas->cuda;
  bench_refuse(error, "cuBLASLt has no algorithm for the shape");
  CUgraphExec graphs[HEURISTICS] = {0};
  for (int i = 0; i < count; ++i) {
    plan->algorithm = results[i].algorithm;
    if (results[i].status == 0) graphs[i] = capture_trial(work, error);
  }
  double shortest = INFINITY;
  for (int round = 0; round < TRIAL_ROUNDS; ++round) {
    for (int turn = 0; turn < count; ++turn) {
      const int i = round % 2 ? count - 1 - turn : turn;
      if (!graphs[i]) continue;
      const double seconds = time_graph(cuda, graphs[i], work->lane->stream, error);
      if (seconds >= shortest) continue;
      shortest = seconds;
      plan->algorithm = results[i].algorithm;
    }
  }
  for (int i = 0; i < count; ++i) {
    if (graphs[i]) cuda->cuGraphExecDestroy(graphs[i]);
  }
  return isfinite(shortest);
}

gemm_lt_plan *gemm_lt_plan_create(const gemm_cublas *cublas, const gemm_lane *lane,
                                  const gemm_lt_shape *shape, const gemm_lt_operands *trial,
                                  size_t trial_count, bench_error *error) {
  gemm_lt_plan *plan = bench_alloc(1, sizeof(*plan));
  plan->cublas = cublas;
  trial_work work = {plan, lane, trial, trial_count};
  cublas_lt_heuristic results[HEURISTICS] = {0};
  int count = 0;
  if (describe(plan, shape, error) && ask_heuristic(plan, shape->type, results, &count, error) &&
      choose_fastest(plan, results, count, &work, error)) {
    return plan;
  }
  gemm_lt_plan_free(plan);
  return NULL;
}

void gemm_lt_plan_free(gemm_lt_plan *plan) {
  if (!plan) return;
  if (plan->c) plan->cublas->lt_layout_destroy(plan->c);
  if (plan->b) plan->cublas->lt_layout_destroy(plan->b);
  if (plan->a) plan->cublas->lt_layout_destroy(plan->a);
  if (plan->operation) plan->cublas->lt_operation_destroy(plan->operation);
  free(plan);
}
