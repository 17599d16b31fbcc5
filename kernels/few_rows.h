// The few-rows family streams B once, for matmuls of at most 64 rows. This file is both C and CUDA
// C++: it says how a launch divides its work and its shared memory.
#ifndef KERNELS_FEW_ROWS_H_
#define KERNELS_FEW_ROWS_H_

#include "kernels/table.h"

enum {
  TL_FEW_ROWS_MAX_ROWS = 64,
  TL_FEW_ROWS_MAX_WIDTH = 256,
  TL_FEW_ROWS_THREADS = 256,  // One warpgroup multiplies, and one copies.
  TL_FEW_ROWS_GROUP = 64,     // The columns of C that one instruction covers.
  TL_FEW_ROWS_SLAB = 64,      // The elements in one swizzled line of shared memory.
  TL_FEW_ROWS_LINE_BYTES = 128,
  TL_FEW_ROWS_ATOM_BYTES = 1024,  // The swizzle's period, to which stages are aligned.
  TL_FEW_ROWS_MAX_STAGES = 16,
  TL_FEW_ROWS_BARRIER_BYTES = 2 * TL_FEW_ROWS_MAX_STAGES * 8,
  TL_FEW_ROWS_MAX_SPLIT = 8,
};

// X(rows, groups): an entry for tiles of up to so many rows, and so many groups of columns.
#define TL_FEW_ROWS_OF(X, rows) X(rows, 1) X(rows, 2) X(rows, 4)
#define TL_FEW_ROWS_ENTRIES(X) \
  TL_FEW_ROWS_OF(X, 8) TL_FEW_ROWS_OF(X, 16) TL_FEW_ROWS_OF(X, 32) TL_FEW_ROWS_OF(X, 64)

typedef struct TL_TABLE_ALIGNED tl_few_rows_plan {
  uint32_t width;  // The columns of a tile: a multiple of 8.
  uint32_t split;  // The blocks, one cluster, that share a tile's k.
  uint32_t depth;  // The slabs of k in a stage: 1, 2 or 4.
  uint32_t stages;
  uint32_t stage_bytes;
  uint32_t padding[3];  // Only CUDA aligns the struct, and both sides must agree on its size.
} tl_few_rows_plan;

typedef struct tl_few_rows_parameter {
  tl_gemm_header header;
  char table[TL_GEMM_CLASS_BYTES_0 - sizeof(tl_gemm_header) - sizeof(tl_few_rows_plan)];
  tl_few_rows_plan plan;
} tl_few_rows_parameter;

typedef struct tl_few_rows_range {
  uint32_t first, count;
} tl_few_rows_range;

// The part of k that block `rank` of a cluster sums. It may be empty.
TL_INLINE tl_few_rows_range tl_few_rows_share(uint32_t k, uint32_t split, uint32_t rank) {
  const uint32_t slabs = (k + TL_FEW_ROWS_SLAB - 1) / TL_FEW_ROWS_SLAB;
  const uint32_t each = (slabs + split - 1) / split * TL_FEW_ROWS_SLAB;
  const uint32_t first = tl_gemm_at_most(rank * each, k);
  const tl_few_rows_range range = {first, tl_gemm_at_most(k - first, each)};
  return range;
}

// A block's tile, cut down to its share of k.
TL_INLINE tl_gemm_tile tl_few_rows_locate(const tl_few_rows_parameter *parameter, const char *table,
                                          uint32_t block) {
  const uint32_t split = parameter->plan.split;
  tl_gemm_tile tile = tl_gemm_locate(&parameter->header, table, block / split, TL_FEW_ROWS_MAX_ROWS,
                                     parameter->plan.width, 2);
  const tl_few_rows_range share = tl_few_rows_share(tile.k, split, block % split);
  tile.a += share.first * (uint64_t)2;
  tile.b += share.first * (tile.flags & TL_GEMM_B_TRANSPOSED ? 2 : tile.b_pitch);
  tile.k = share.count;
  return tile;
}

// In floats. The padding keeps a warp's stores in different banks.
TL_INLINE uint32_t tl_few_rows_sums_pitch(uint32_t groups) {
  return groups * TL_FEW_ROWS_GROUP + 4;
}

// The stages, which the sums replace at the end. A stage is B and then A. The tensor cores read
// whole groups of B, so they run past a narrower tile, into columns that nobody stores.
TL_INLINE uint32_t tl_few_rows_ring_bytes(const tl_few_rows_plan *plan, uint32_t rows,
                                          uint32_t groups) {
  const uint32_t excess = groups * TL_FEW_ROWS_GROUP - plan->width;
  const uint32_t overrun = excess - tl_gemm_at_most(excess, plan->depth * rows);
  const uint32_t stages = plan->stages * plan->stage_bytes + overrun * TL_FEW_ROWS_LINE_BYTES;
  const uint32_t sums = rows * tl_few_rows_sums_pitch(groups) * 4;
  return stages > sums ? stages : sums;
}

TL_INLINE uint32_t tl_few_rows_shared_bytes(const tl_few_rows_plan *plan, uint32_t rows,
                                            uint32_t groups) {
  return TL_FEW_ROWS_ATOM_BYTES + tl_few_rows_ring_bytes(plan, rows, groups) +
         TL_FEW_ROWS_BARRIER_BYTES;
}

#endif  // KERNELS_FEW_ROWS_H_
