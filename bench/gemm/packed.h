// A batch with narrow weights in place of its bf16 ones, and the check of its results.
#ifndef BENCH_GEMM_PACKED_H_
#define BENCH_GEMM_PACKED_H_

#include "bench/gemm/batch.h"

typedef struct gemm_packed {
  gemm_batch batch;   // Its matmuls borrow what they share with the plain batch.
  tl_buffer **codes;  // Of each narrow problem's checkpoint.
  tl_buffer *scales;  // Of everything in FP8. All are equal, so they suit any layout.
} gemm_packed;

void gemm_packed_create(const gemm_batch *plain, gemm_values *values, gemm_packed *out_packed);
void gemm_packed_free(gemm_packed *packed);

// Poisons the outputs of the narrow problems, calls `run` for one iteration, and checks a grid of
// their elements against float64 on the unpacked weights. Prints what was wrong.
bool gemm_packed_verify(gemm_packed *packed, const char *who,
                        void (*run)(void *context, uint64_t iterations), void *context);

#endif  // BENCH_GEMM_PACKED_H_
