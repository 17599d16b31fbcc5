// The packing of narrow weights, which every command that has them describes alike.
#ifndef SCHEDULER_RECORD_PACKING_H_
#define SCHEDULER_RECORD_PACKING_H_

#include "base/math.h"
#include "base/status.h"
#include "kernels/plan/gemm.h"

// Refuses a packing that there is no form for, and plain weights.
tl_status tl_check_packing(const char *command, const tl_packing *packing);

tl_packed_form tl_packing_form(const tl_packing *packing);

// The bytes of one matrix. n and k are below 2^31.
static inline uint64_t tl_packing_matrix_bytes(const tl_packing *packing, uint64_t n, uint64_t k) {
  return tl_ceil_div(n, TL_PACKED_COLUMNS) *
         tl_packed_slice_bytes(tl_packing_form(packing), (uint32_t)k);
}

// Refuses an unknown scaling.
tl_status tl_check_scales(const char *command, const tl_scales *scales);

// How many f32 an A has.
static inline uint64_t tl_scale_count(tl_scaling scaling, uint64_t m, uint64_t k) {
  return scaling == TL_SCALE_TENSOR ? 1
         : scaling == TL_SCALE_ROW  ? m
                                    : m * tl_ceil_div(k, TL_PACKED_CELL_K);
}

#endif  // SCHEDULER_RECORD_PACKING_H_
