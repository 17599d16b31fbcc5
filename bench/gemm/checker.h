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
void gemm_checker_free(gemm_checker *checker);

// Host memory for a problem's C, which the caller fills before each check.
void *gemm_checker_output(gemm_checker *checker, size_t problem);

// Every element must be finite and near its reference. Large cases have references only for a grid
// that includes the first and last rows and columns. A chained problem is judged by its real input.
bool gemm_checker_check(gemm_checker *checker, bench_error *error);

#endif  // BENCH_GEMM_CHECKER_H_
