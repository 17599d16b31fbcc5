// Finding a tile among the groups of a grouped matmul, whose end offsets are in device memory. This
// file is both C and CUDA C++.
#ifndef KERNELS_COMMON_GROUPS_H_
#define KERNELS_COMMON_GROUPS_H_

#include "kernels/common/table.h"

// The offsets are data and may be wrong, so each is clamped between the end before it and `rows`.
typedef struct tl_groups {
  const int32_t *offsets;
  uint32_t count, rows;
  uint32_t tile_m, tiles_n;
} tl_groups;

// The start of a group. Zero is that of the first, and a cursor only moves forward.
typedef struct tl_group_cursor {
  uint32_t group, row, tile;
} tl_group_cursor;

TL_INLINE uint32_t tl_group_end(const tl_groups *groups, uint32_t group, uint32_t start) {
  const int32_t offset = group < groups->count ? groups->offsets[group] : 0;
  return offset > (int32_t)start ? tl_gemm_at_most((uint32_t)offset, groups->rows) : start;
}

TL_INLINE uint32_t tl_group_tiles(const tl_groups *groups, uint32_t rows) {
  return tl_gemm_ceil_div(rows, groups->tile_m) * groups->tiles_n;
}

#ifdef __CUDACC__
// Moves the cursor to within a few groups of the tile's, by prefix scans across a whole warp.
TL_INLINE void tl_groups_skip(const tl_groups *groups, uint32_t tile, tl_group_cursor *at) {
  constexpr uint32_t kEach = 4;
  const uint32_t lane = threadIdx.x % 32;
  while (at->group + kEach < groups->count) {
    uint32_t ends[kEach], end = at->row;
#pragma unroll
    for (uint32_t i = 0; i < kEach; i++) {
      ends[i] = end = tl_group_end(groups, at->group + lane * kEach + i, end);
    }
#pragma unroll
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
      end = max(end, __shfl_up_sync(~0U, end, distance));
    }
    const uint32_t before = __shfl_up_sync(~0U, end, 1);
    uint32_t row = lane ? before : at->row, tiles = 0;
#pragma unroll
    for (uint32_t i = 0; i < kEach; i++) {
      tiles += tl_group_tiles(groups, max(ends[i], row) - row);
      row = max(ends[i], row);
    }
#pragma unroll
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
      const uint32_t earlier = __shfl_up_sync(~0U, tiles, distance);
      tiles += lane >= distance ? earlier : 0;
    }
    const uint32_t passed = __popc(__ballot_sync(~0U, at->tile + tiles <= tile));
    if (passed) {
      at->group += passed * kEach;
      at->row = __shfl_sync(~0U, end, passed - 1);
      at->tile += __shfl_sync(~0U, tiles, passed - 1);
    }
    if (passed < 32) {
      return;
    }
  }
}
#endif

// Moves the cursor to the group that has the tile, and gives its rows. 0 means that the tiles ended
// before this one. In nvcc's code, whole warps call it with one tile.
TL_INLINE uint32_t tl_groups_seek(const tl_groups *groups, uint32_t tile, tl_group_cursor *at) {
#ifdef __CUDACC__
  tl_groups_skip(groups, tile, at);
#endif
  for (; at->group < groups->count; at->group++) {
    const uint32_t rows = tl_group_end(groups, at->group, at->row) - at->row;
    const uint32_t tiles = tl_group_tiles(groups, rows);
    if (tile - at->tile < tiles) {
      return rows;
    }
    at->row += rows;
    at->tile += tiles;
  }
  return 0;
}

#endif  // KERNELS_COMMON_GROUPS_H_
