// cuBLASLt for one shape: the fastest of the first eight algorithms that its heuristic offers.
#ifndef BENCH_GEMM_LT_H_
#define BENCH_GEMM_LT_H_

#include "bench/gemm/cublas.h"

// In cuBLAS's column-major terms. C is packed.
typedef struct gemm_lt_shape {
  int type;
  int m, n, k;
  int op_a, op_b;
  int lda, ldb;
  // Of e4m3 inputs, whose C is bf16: equal f32 scales, enough for either operand.
  CUdeviceptr scales;
  bool block_scales;
} gemm_lt_shape;

// The addresses are multiples of 256 bytes, as the heuristic assumes.
typedef struct gemm_lt_operands {
  float alpha;
  CUdeviceptr a, b, c;
} gemm_lt_operands;

typedef struct gemm_lt_plan gemm_lt_plan;

// Times each algorithm as a graph of the `trial` matmuls, whose outputs it overwrites. Gives NULL,
// with the cause, if none runs. It borrows `cublas`, and has finished with the lane on return.
gemm_lt_plan *gemm_lt_plan_create(const gemm_cublas *cublas, const gemm_lane *lane,
                                  const gemm_lt_shape *shape, const gemm_lt_operands *trial,
                                  size_t trial_count, bench_error *error);
void gemm_lt_plan_free(gemm_lt_plan *plan);

bool gemm_lt_issue(const gemm_lt_plan *plan, const gemm_lt_operands *operands,
                   const gemm_lane *lane, bench_error *error);

#endif  // BENCH_GEMM_LT_H_
