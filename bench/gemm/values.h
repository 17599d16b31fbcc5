// Input values. Every operand is a window on one cyclic block of random values, so gigabytes of
// inputs cost one small upload and some device copies, and the host needs no copy of them.
#ifndef BENCH_GEMM_VALUES_H_
#define BENCH_GEMM_VALUES_H_

#include "tideline/matmul.h"

// Magnitudes are uniform from 1/4 to 1, so that no product is small enough to go missing unseen.
#define GEMM_MEAN_SQUARE 0.4375

// Primes, so that no two windows start alike and no row length is in step with the cycle.
enum { GEMM_SHORT_PERIOD = 1048573, GEMM_LONG_PERIOD = 16777213 };

enum { GEMM_TYPE_COUNT = TL_F8 + 1 };

typedef enum gemm_operand { GEMM_A, GEMM_B } gemm_operand;

typedef struct gemm_values {
  uint64_t period;                // In elements.
  void *blocks[GEMM_TYPE_COUNT];  // By type; each is made on first use.
} gemm_values;

// That of TL_F8 is any bytes but its NaNs, so it serves as the codes of every narrow format.
const void *gemm_values_block(gemm_values *values, tl_type type);

// Element i of the operand, as stored, is element (start + i) % period of the block.
uint64_t gemm_values_start(const gemm_values *values, size_t problem, gemm_operand operand);

void gemm_values_free(gemm_values *values);

float gemm_element(const void *elements, tl_type type, uint64_t index);

#endif  // BENCH_GEMM_VALUES_H_
