// The parameter of the GEMV kernel. This file is both C and CUDA C++.
#ifndef KERNELS_GEMV_PARAMETER_H_
#define KERNELS_GEMV_PARAMETER_H_

#include "kernels/common/tile_scheduler.h"

// A block has all rows of so many columns. Each of its warps has a few *steps* of k, and holds
// their weights in shared memory.
enum {
  TL_GEMV_ROWS = 8,
  TL_GEMV_COLUMNS = 16,
  TL_GEMV_STEP_K = 32,
  TL_GEMV_STEP_BYTES = 2 * TL_GEMV_COLUMNS * TL_GEMV_STEP_K,
  TL_GEMV_MOST_STEPS = 4,  // Of a warp.
  TL_GEMV_LEAST_WARPS = TL_GEMV_ROWS * TL_GEMV_COLUMNS / 32,
  TL_GEMV_MOST_WARPS = 16,
};

typedef struct tl_gemv_parameter {
  tl_gemm_header header;  // Only its `order` counts.
  tl_gemm_tile whole;     // The matmul.
  uint32_t steps;         // Of a warp.
} tl_gemv_parameter;

TL_INLINE tl_gemm_tile tl_gemv_tile(const tl_gemm_tile *whole, uint32_t block) {
  const uint32_t column = block * TL_GEMV_COLUMNS;
  tl_gemm_tile tile = *whole;
  tile.b += column * (tile.flags & TL_GEMM_B_TRANSPOSED ? tile.b_pitch : 2);
  tile.c += (uint64_t)column * (tile.flags & TL_GEMM_F32_OUTPUT ? 4 : 2);
  tile.bias = tl_gemm_bias_at(tile.bias, tile.flags, 0, column);
  tile.n = tl_gemm_at_most(tile.n - column, TL_GEMV_COLUMNS);
  return tile;
}

#endif  // KERNELS_GEMV_PARAMETER_H_
