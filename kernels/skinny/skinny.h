// The skinny family streams B once, for matmuls of at most 64 rows. This file is both C and CUDA
// C++: it says how a launch divides its shared memory. The table and the maps are the Hopper
// family's.
#ifndef KERNELS_SKINNY_SKINNY_H_
#define KERNELS_SKINNY_SKINNY_H_

#include "kernels/hopper/table.h"

enum {
  TL_SKINNY_MAX_ROWS = 64,
  TL_SKINNY_MAX_WIDTH = 256,
  TL_SKINNY_THREADS = 256,
  TL_SKINNY_GROUP = 64,        // The columns of C that one instruction covers.
  TL_SKINNY_LINE_BYTES = 128,  // A slab of k, for one row of A or one column of B.
  TL_SKINNY_MAX_STAGES = 16,
  TL_SKINNY_CONTROL_BYTES = 4 * TL_SKINNY_MAX_STAGES * 8 + 16,
};

// X(rows, groups): an entry for tiles of up to so many rows, and so many groups of columns.
#define TL_SKINNY_OF(X, rows) X(rows, 1) X(rows, 2) X(rows, 4)
#define TL_SKINNY_ENTRIES(X) \
  TL_SKINNY_OF(X, 8) TL_SKINNY_OF(X, 16) TL_SKINNY_OF(X, 32) TL_SKINNY_OF(X, 64)

typedef struct tl_skinny_plan {
  uint32_t width;  // The columns of a tile: a multiple of 8, and of 64 if any B is stored [k,n].
  uint32_t depth;  // The slabs of k in a stage.
  uint32_t stages;
  uint32_t handover;   // The slabs that a block has left when the next launch may start on its B.
  uint32_t read_once;  // Whether B is marked to leave L2 first.
} tl_skinny_plan;

typedef struct tl_skinny_header {
  tl_hopper_header tiling;
  tl_skinny_plan plan;
} tl_skinny_header;

// In floats. The padding keeps a warp's stores in different banks.
#define TL_SKINNY_SUMS_PITCH(groups) ((groups)*TL_SKINNY_GROUP + 4)

// A stage is B's slabs and then A's. The tensor cores read a whole group of B, so they run past a
// narrower tile, into columns that nobody stores. That must not reach a stage that is being loaded.
TL_INLINE uint32_t tl_skinny_stage_bytes(const tl_skinny_plan *plan, uint32_t rows) {
  const uint32_t overrun = TL_SKINNY_GROUP - tl_gemm_at_most(plan->width, TL_SKINNY_GROUP);
  const uint32_t a_lines = plan->depth * rows;
  return (plan->depth * plan->width + (a_lines > overrun ? a_lines : overrun)) *
         TL_SKINNY_LINE_BYTES;
}

// The stages, which the sums replace at the end.
TL_INLINE uint32_t tl_skinny_ring_bytes(const tl_skinny_plan *plan, uint32_t rows,
                                        uint32_t groups) {
  const uint32_t stages = plan->stages * tl_skinny_stage_bytes(plan, rows);
  const uint32_t sums = rows * TL_SKINNY_SUMS_PITCH(groups) * 4;
  return stages > sums ? stages : sums;
}

TL_INLINE uint32_t tl_skinny_shared_bytes(const tl_skinny_plan *plan, uint32_t rows,
                                          uint32_t groups) {
  return TL_HOPPER_ALIGNMENT + tl_skinny_ring_bytes(plan, rows, groups) + TL_SKINNY_CONTROL_BYTES;
}

#endif  // KERNELS_SKINNY_SKINNY_H_
