// Checks the outputs of a case against float64. It needs no device.
#ifndef BENCH_GEMM_CHECKER_H_
#define BENCH_GEMM_CHECKER_H_

#include "bench/gemm/cases.h"
#include "bench/gemm/values.h"

// A byte that, repeated, is a NaN in every type.
#define GEMM_POISON 0xff

typedef struct gemm_checker gemm_checker;

// Computes the references. Borrows both arguments.
gemm_checker *gemm_checker_create(const gemm_case *work, gemm_values *values);

// A quicker checker, which holds and reads only a few whole rows of each C. The case must not be a
// chain whose outputs are inputs.
gemm_checker *gemm_checker_create_sparse(const gemm_case *work, gemm_values *values);

void gemm_checker_free(gemm_checker *checker);

// Bytes of a problem's C, and the host memory that the caller copies them to before each check.
typedef struct gemm_piece {
  size_t problem;
  uint64_t offset, size;
  void *host;
} gemm_piece;

// The pieces last as long as the checker. Unless it is sparse, piece i is the whole C of problem i.
const gemm_piece *gemm_checker_pieces(const gemm_checker *checker, size_t *out_count);

// Every element must be finite and near its reference. Large cases have references only for a grid
// that includes the first and last rows and columns. A chained problem is judged by its real input.
bool gemm_checker_check(gemm_checker *checker, bench_error *error);

#endif  // BENCH_GEMM_CHECKER_H_
