// The tile scheduler: from the number of a tile to its problem and its place there, for every
// family and every twin. This file is both C and CUDA C++.
#ifndef KERNELS_COMMON_TILE_SCHEDULER_H_
#define KERNELS_COMMON_TILE_SCHEDULER_H_

#include "kernels/common/groups.h"

// One round of the search looks at 256 problems, with independent loads spread over a warp.
enum { TL_GEMM_PROBE_BITS = 8, TL_GEMM_LANES = 32 };

// How many of this lane's probes, `1 << shift` problems apart, start at or before `tile`. Those
// past the end look at the last problem, which saves a branch for each.
TL_INLINE uint32_t tl_gemm_probe(const uint32_t *starts, uint32_t count, int shift, uint32_t tile,
                                 uint32_t lane) {
  uint32_t found = 0;
  TL_UNROLL
  for (uint32_t probe = 0; probe < 1U << TL_GEMM_PROBE_BITS; probe += TL_GEMM_LANES) {
    const uint32_t index = (probe + lane) << shift;
    found += starts[tl_gemm_at_most(index, count - 1)] <= tile;
  }
  return found;
}

// The last of the probed problems that starts at or before `tile`, as the first one does.
TL_INLINE uint32_t tl_gemm_search_round(const uint32_t *starts, uint32_t count, int shift,
                                        uint32_t tile) {
#ifdef __CUDACC__
  const uint32_t found = __reduce_add_sync(
      ~0U, tl_gemm_probe(starts, count, shift, tile, threadIdx.x % TL_GEMM_LANES));
#else
  uint32_t found = 0;
  for (uint32_t lane = 0; lane < TL_GEMM_LANES; lane++) {
    found += tl_gemm_probe(starts, count, shift, tile, lane);
  }
#endif
  return tl_gemm_at_most(found - 1, (count - 1) >> shift) << shift;
}

// The index of the problem that owns `tile`. On the device, whole warps call it with one tile.
TL_INLINE uint32_t tl_gemm_search(const tl_gemm_header *header, const uint32_t *starts,
                                  uint32_t tile) {
  if (header->tiles_each) {
    return tile / header->tiles_each;
  }
  if (header->count <= 1U << TL_GEMM_PROBE_BITS) {
    return tl_gemm_search_round(starts, header->count, 0, tile);
  }
  int shift = 0;
  while ((header->count - 1) >> shift >> TL_GEMM_PROBE_BITS) {
    shift += TL_GEMM_PROBE_BITS;
  }
  uint32_t index = 0;
  for (; shift >= 0; shift -= TL_GEMM_PROBE_BITS) {
    index += tl_gemm_search_round(starts + index, header->count - index, shift, tile);
  }
  return index;
}

TL_INLINE uint32_t tl_gemm_find(const tl_gemm_header *header, const char *table, uint32_t tile) {
  return tl_gemm_search(header, (const uint32_t *)(table + tl_gemm_starts_offset(header)), tile);
}

// A problem's C, cut into tiles. They are numbered down the columns of a swizzle group,
// `swizzle_height` tiles high, so that blocks which run together share operands in L2.
typedef struct tl_tiling {
  uint32_t rows, tile_m;
  uint32_t tiles_m, tiles_n, swizzle_height;
} tl_tiling;

// What a block's walk over the tiles of a grouped matmul keeps. `offsets` is NULL for any other.
typedef struct tl_tile_walk {
  const int32_t *offsets;
  uint32_t groups;
  tl_group_cursor cursor;
} tl_tile_walk;

typedef struct tl_tile_place {
  uint32_t entry;            // The batch entry or the group.
  uint32_t first_row, rows;  // Of the entry. It has none if a grouped matmul has no such tile.
  uint32_t tiles_m;          // Of the entry.
  uint32_t down, along;      // The tile's place among them.
} tl_tile_place;

// `index` counts from the problem's first tile. A division is slow, and most tiles need none.
TL_INLINE tl_tile_place tl_tile_place_of(tl_tiling tiling, uint32_t index, tl_tile_walk *walk) {
  tl_tile_place place = {0, 0, tiling.rows, tiling.tiles_m, 0, 0};
  if (walk->offsets) {
    const tl_groups groups = {walk->offsets, walk->groups, tiling.rows, tiling.tile_m,
                              tiling.tiles_n};
    place.rows = tl_groups_seek(&groups, index, &walk->cursor);
    place.entry = walk->cursor.group;
    place.first_row = walk->cursor.row;
    place.tiles_m = place.rows > tiling.tile_m ? tl_gemm_ceil_div(place.rows, tiling.tile_m) : 1;
    index -= walk->cursor.tile;
  } else if (index >= tiling.tiles_m * tiling.tiles_n) {
    place.entry = index / (tiling.tiles_m * tiling.tiles_n);
    index -= place.entry * tiling.tiles_m * tiling.tiles_n;
  }
  if (place.tiles_m > tiling.swizzle_height) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a plan's height is at least 1.
    place.down = index / (tiling.swizzle_height * tiling.tiles_n) * tiling.swizzle_height;
    index -= place.down * tiling.tiles_n;
  }
  const uint32_t height = tl_gemm_at_most(place.tiles_m - place.down, tiling.swizzle_height);
  place.along = index;
  if (height > 1) {
    place.along = index / height;
    place.down += index - place.along * height;
  }
  return place;
}

// The column of B and of the bias that is the gate of a column of C, or its only one.
TL_INLINE uint32_t tl_gemm_gate_column(uint32_t flags, uint32_t column) {
  return flags & TL_GEMM_INTERLEAVED ? 2 * column : column;
}

// The columns from a gate to its up.
TL_INLINE uint32_t tl_gemm_up_distance(uint32_t flags, uint32_t n) {
  return flags & TL_GEMM_INTERLEAVED ? 1 : n;
}

// One block's work: a matmul of its own, no larger than the tile shape.
typedef struct tl_gemm_tile {
  uint64_t a, b, c;
  uint64_t a_pitch, b_pitch, c_pitch;  // In bytes.
  uint32_t m, n, k;                    // m is 0 if there is no such tile.
  float alpha, beta;
  uint32_t flags;
  uint64_t bias;  // With TL_GEMM_BIAS: the element for the tile's first column, or its first row.
  uint64_t rows;  // If A is gathered: the index of the tile's first row. Then `a` is A's row 0.
  uint32_t up_distance;
  // If B is packed, `b` is its entry's first slice, and `b_pitch` leads to the next.
  uint32_t first_row, first_column;  // Of A and of B.
} tl_gemm_tile;

// The offset of the scale of an element of an FP8 A.
TL_INLINE uint64_t tl_gemm_a_scale_offset(const tl_gemm_extras *extras, uint32_t row, uint32_t k) {
  return (uint64_t)row * extras->a_scales_row_step +
         (uint64_t)(k / TL_PACKED_CELL_K) * extras->a_scales_cell_step;
}

// Where the bias of an element of the tile is. `column` is one of B.
TL_INLINE uint64_t tl_gemm_bias_at(uint64_t bias, uint32_t flags, uint32_t row, uint32_t column) {
  const uint64_t index = flags & TL_GEMM_BIAS_PER_ROW ? row : column;
  return bias + index * (flags & TL_GEMM_F32_BIAS ? 4 : 2);
}

// The row of A that a gathered index stands for. An index is data, so it is clamped.
TL_INLINE uint32_t tl_gemm_source_row(const tl_gemm_extras *extras, uint32_t index) {
  return tl_gemm_at_most(index, extras->source_rows - 1);
}

enum { TL_GEMM_SWIZZLE_HEIGHT = 16 };

// A tile by its addresses, for kernels without TMA. Those that take only plain matmuls say so with
// `general`, which saves them the code.
TL_INLINE tl_gemm_tile tl_gemm_locate(const tl_gemm_header *header, const char *table,
                                      uint32_t index, uint32_t tile_index, uint32_t tile_m,
                                      uint32_t tile_n, uint32_t input_bytes, const int32_t *offsets,
                                      bool general) {
  const tl_gemm_problem problem = tl_gemm_problem_at(header, table, index);
  const tl_gemm_extras *extras = tl_gemm_extras_of(header, table);
  tl_gemm_extension more = {0, 0, 0, 0, 0, 0, 0};
  if (header->extended) {
    more = ((const tl_gemm_extension *)(table + tl_gemm_extensions_offset(header)))[index];
  }
  const tl_tiling tiling = {problem.m, tile_m, tl_gemm_ceil_div(problem.m, tile_m),
                            tl_gemm_ceil_div(problem.n, tile_n), TL_GEMM_SWIZZLE_HEIGHT};
  tl_tile_walk walk = {offsets, offsets ? extras->groups : 0, {0, 0, 0}};
  const tl_tile_place place = tl_tile_place_of(tiling, tile_index - problem.first_tile, &walk);
  uint64_t bias =
      header->biased ? ((const uint64_t *)(table + tl_gemm_biases_offset(header)))[index] : 0;
  if (offsets) {
    bias += place.entry * extras->stride_bias * (problem.flags & TL_GEMM_F32_BIAS ? 4 : 2);
  }
  const uint64_t rows = general && offsets ? extras->rows : 0;
  const uint32_t format = general && header->has_extras ? extras->packed.format : 0;
  const uint32_t row = place.first_row + place.down * tile_m, a_row = rows ? 0 : row;
  const uint32_t c_column = place.along * tile_n;
  const uint32_t column = general ? tl_gemm_gate_column(problem.flags, c_column) : c_column;
  const uint64_t lda = problem.lda | (uint64_t)more.lda_high << 32;
  const uint64_t ldb = problem.ldb | (uint64_t)more.ldb_high << 32;
  const uint64_t ldc = problem.ldc | (uint64_t)more.ldc_high << 32;
  // Offsets in elements.
  const uint64_t a =
      place.entry * more.stride_a + (problem.flags & TL_GEMM_A_TRANSPOSED ? a_row : a_row * lda);
  const uint64_t b =
      place.entry * more.stride_b + (format                                 ? 0
                                     : problem.flags & TL_GEMM_B_TRANSPOSED ? column * ldb
                                                                            : column);
  const uint64_t c = place.entry * more.stride_c + row * ldc + c_column;

  const uint32_t a_bytes = format == TL_PACKED_FP8_BOTH ? 1 : input_bytes;
  const uint32_t b_bytes = format ? 1 : input_bytes;
  const uint32_t output_bytes = problem.flags & TL_GEMM_F32_OUTPUT ? 4 : input_bytes;
  const tl_gemm_tile tile = {problem.a + a * a_bytes,
                             problem.b + b * b_bytes,
                             problem.c + c * output_bytes,
                             lda * a_bytes,
                             ldb * b_bytes,
                             ldc * output_bytes,
                             tl_gemm_at_most(place.rows - place.down * tile_m, tile_m),
                             tl_gemm_at_most(problem.n - c_column, tile_n),
                             place.rows ? problem.k : 0,
                             problem.alpha,
                             problem.beta,
                             problem.flags,
                             tl_gemm_bias_at(bias, problem.flags, row, column),
                             rows ? rows + row * sizeof(int32_t) : 0,
                             tl_gemm_up_distance(problem.flags, problem.n),
                             row,
                             column};
  return tile;
}

#endif  // KERNELS_COMMON_TILE_SCHEDULER_H_
