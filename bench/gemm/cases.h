// The workloads of //bench:matmul: those built in, and those from a user's shape files.
#ifndef BENCH_GEMM_CASES_H_
#define BENCH_GEMM_CASES_H_

#include "bench/common/error.h"
#include "tideline/matmul.h"

enum { GEMM_MAX_PROBLEMS = 100000 };

// Work that cycles through this many bytes finds none of them in L2.
#define GEMM_COLD_BYTES 200e6

// Narrow weights. Activations are bf16, but FP8 for the last two.
typedef enum gemm_format {
  GEMM_PLAIN,
  GEMM_INT4,  // In groups of 128.
  GEMM_MXFP4,
  GEMM_FP8W,
  GEMM_FP8,
  GEMM_FP8_BLOCK,
  GEMM_FORMATS
} gemm_format;

const char *gemm_format_name(gemm_format format);

// C[m,n] = alpha * A * B. B and C are packed, and C is row-major.
typedef struct gemm_problem {
  uint64_t m, n, k;
  tl_type type;
  tl_layout a_layout, b_layout;
  float alpha;
  bool chained;  // A is the first k columns of the C before it, and has no buffer of its own.
  uint64_t lda;
  gemm_format format;  // If it is narrow, the rest describes the same matmul in bf16.
} gemm_problem;

typedef struct gemm_case {
  char *name;
  char *fresh_name;   // NULL unless it is also measured with its list recorded anew each time.
  bool memory_bound;  // Its throughput is given in bytes.
  gemm_problem *problems;
  size_t count;
  bool ordered;  // Each problem depends on the one before it.
  bool one_c;    // Because all write one C.
} gemm_case;

typedef struct gemm_cases {
  gemm_case *items;
  size_t count;
} gemm_cases;

typedef struct gemm_totals {
  double flops;
  double input_bytes;  // Without chained inputs, which count as outputs.
  double output_bytes;
} gemm_totals;

gemm_problem gemm_problem_make(uint64_t m, uint64_t n, uint64_t k, tl_type type, tl_layout a_layout,
                               tl_layout b_layout);

static inline uint64_t gemm_type_size(tl_type type) {
  return type == TL_F32 ? 4 : type == TL_F8 ? 1 : 2;
}

static inline uint64_t gemm_a_bytes(const gemm_problem *problem) {
  return problem->chained ? 0 : problem->m * problem->k * gemm_type_size(problem->type);
}

static inline uint64_t gemm_b_bytes(const gemm_problem *problem) {
  return problem->k * problem->n * gemm_type_size(problem->type);
}

static inline uint64_t gemm_c_bytes(const gemm_problem *problem) {
  return problem->m * problem->n * gemm_type_size(problem->type);
}

static inline uint64_t gemm_ldb(const gemm_problem *problem) {
  return problem->b_layout == TL_ROW_MAJOR ? problem->n : problem->k;
}

gemm_totals gemm_case_totals(const gemm_case *work);

bool gemm_case_is_narrow(const gemm_case *work);

void gemm_cases_add_built_in(gemm_cases *cases);

// Adds a case named after the file. A refusal adds nothing.
bool gemm_cases_add_file(gemm_cases *cases, const char *path, bench_error *error);

void gemm_cases_free(gemm_cases *cases);

#endif  // BENCH_GEMM_CASES_H_
