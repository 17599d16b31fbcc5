// The families in which one block computes one tile, for their planner and their twin.
#ifndef KERNELS_TILED_H_
#define KERNELS_TILED_H_

#include "kernels/module.h"

// A row of kernels/shapes.h, for one arithmetic.
typedef struct tl_gemm_shape {
  const char *name;
  int arithmetic;
  uint32_t m, n;
  uint32_t threads, shared_bytes;
  uint32_t slices;
  uint32_t classes;
  uint32_t tile_cost, k_cost, k_alone;
} tl_gemm_shape;

// The twin of every entry. Its data is the tl_gemm_shape.
void tl_gemm_twin_run(const tl_twin_launch *launch);

#endif  // KERNELS_TILED_H_
