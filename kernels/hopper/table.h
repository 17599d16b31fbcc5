// The shapes and the parameter of the Hopper kernels, and how they and the skinny kernels find a
// tile. This file is both C and CUDA C++.
#ifndef KERNELS_HOPPER_TABLE_H_
#define KERNELS_HOPPER_TABLE_H_

#include "kernels/common/tile_scheduler.h"

// X(columns, step_cycles): a tile is 128 rows by `columns`, and one stage of it takes about
// `step_cycles` if its operands arrive in time. Each width has its wgmma in hopper_ptx.cuh.
#define TL_HOPPER_SHAPES(X) X(64, 280) X(128, 560) X(176, 735) X(192, 795) X(256, 1030)

enum {
  TL_HOPPER_THREADS = 384,
  TL_HOPPER_M = 128,
  TL_HOPPER_K = 64,           // Of a stage.
  TL_HOPPER_SPAN = 64,        // Elements in a swizzled row of 128 bytes: every box is this wide.
  TL_HOPPER_STORE_ROWS = 16,  // Of a box of C, which one warp stores.
  TL_HOPPER_MAX_STAGES = 8,
  TL_HOPPER_MAX_SPLITS = 8,
  TL_HOPPER_MAX_SPLIT_N = 128,  // Wider tiles never divide k.

  // Shared memory: the stages, each consumer warp's staging, and the barriers.
  TL_HOPPER_ALIGNMENT = 1024,  // After which the swizzle repeats.
  TL_HOPPER_RING_BYTES = 192 * 1024,
  TL_HOPPER_STAGING_BYTES = 4096,
  TL_HOPPER_CONTROL_BYTES = 1024,
  TL_HOPPER_SHARED_BYTES = TL_HOPPER_ALIGNMENT + TL_HOPPER_RING_BYTES +
                           8 * TL_HOPPER_STAGING_BYTES + TL_HOPPER_CONTROL_BYTES,

  TL_HOPPER_MAP_BYTES = 128,
  TL_HOPPER_PARAMETER_BYTES = 2048,
  TL_HOPPER_STORE_BY_MAP = 1 << 30,  // In a tile's flags.
};

// Which operand the two blocks of a cluster have in common, if there are two.
enum { TL_HOPPER_ALONE, TL_HOPPER_SHARE_A, TL_HOPPER_SHARE_B, TL_HOPPER_PAIRING_COUNT };

// The table counts the tiles of clusters. It comes after three maps for each problem, of A, B and
// C, with the dimensions: along a stored row, rows, batch entries.
typedef struct tl_hopper_header {
  tl_gemm_header common;  // Its `table` is the address of the maps, or 0.
  uint32_t tiles;
  uint32_t pairing;       // TL_HOPPER_ALONE if a cluster divides k.
  uint32_t group_height;  // Its height, in the tiles of clusters.
  uint32_t maps_c;        // Whether a C that a map can store has one.
} tl_hopper_header;

#ifdef __CUDACC__
#define TL_HOPPER_MAP_ALIGNED __align__(TL_HOPPER_MAP_BYTES)
#else
#define TL_HOPPER_MAP_ALIGNED
#endif

typedef struct TL_HOPPER_MAP_ALIGNED tl_hopper_parameter {
  union {
    tl_hopper_header header;
    char padding[TL_HOPPER_MAP_BYTES];
  };
  char bytes[TL_HOPPER_PARAMETER_BYTES -
             TL_HOPPER_MAP_BYTES];  // The maps and the table, if they fit.
} tl_hopper_parameter;

TL_INLINE uint64_t tl_hopper_map_offset(uint32_t problem, uint32_t operand) {
  return ((uint64_t)problem * 3 + operand) * TL_HOPPER_MAP_BYTES;
}

TL_INLINE uint32_t tl_hopper_cluster_blocks(uint32_t pairing) {
  return pairing == TL_HOPPER_ALONE ? 1 : 2;
}

TL_INLINE uint32_t tl_hopper_cluster_m(uint32_t pairing) {
  return pairing == TL_HOPPER_SHARE_B ? 2 * TL_HOPPER_M : TL_HOPPER_M;
}

TL_INLINE uint32_t tl_hopper_cluster_n(uint32_t pairing, uint32_t tile_n) {
  return pairing == TL_HOPPER_SHARE_A ? 2 * tile_n : tile_n;
}

// The stored rows in a box of A or B. An operand is "across" if they run along m or n, of which a
// tile has `extent`. Each block of a pair loads half the rows of the operand that they share.
TL_INLINE uint32_t tl_hopper_box_rows(uint32_t extent, bool across, bool halved) {
  return (across ? (uint32_t)TL_HOPPER_K : extent) >> halved;
}

// Whether C has 16 bits, is not read, and has rows of whole, aligned 16-byte pieces.
TL_INLINE bool tl_hopper_stores_by_map(uint32_t flags, float beta, uint32_t n) {
  return !(flags & (TL_GEMM_F32_OUTPUT | TL_GEMM_BIAS_PER_ROW)) && beta == 0 && n % 8 == 0 &&
         tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT) == 16;
}

// One block's part of a cluster's tile. If it lies outside the problem, `m` is 0.
typedef struct TL_TABLE_ALIGNED tl_hopper_tile {
  uint64_t c, c_pitch, bias;  // As in tl_gemm_tile.
  uint32_t problem;
  uint32_t row, column;
  uint32_t a_entry, b_entry, entry;  // The map of a broadcast operand has only one.
  uint32_t m, n, k;
  uint32_t k_first;
  float alpha, beta;
  uint32_t flags;
} tl_hopper_tile;

// What an epilogue needs of it.
TL_INLINE tl_gemm_tile tl_hopper_output(const tl_hopper_tile *tile) {
  const tl_gemm_tile output = {0,         0,       tile->c, 0,           0,          tile->c_pitch,
                               tile->m,   tile->n, tile->k, tile->alpha, tile->beta, tile->flags,
                               tile->bias};
  return output;
}

// The k of each block that divides it, in whole stages. The last blocks may get less, or none.
TL_INLINE uint32_t tl_hopper_share(uint32_t k, uint32_t splits) {
  return ((k - 1) / (TL_HOPPER_K * splits) + 1) * TL_HOPPER_K;
}

// The order is that of tl_gemm_locate(), but TMA needs coordinates, not addresses. On
// the device, whole warps call it with one tile.
TL_INLINE tl_hopper_tile tl_hopper_locate(const tl_hopper_header *header, const char *table,
                                          uint32_t index, uint32_t rank, uint32_t tile_n) {
  const tl_gemm_header *common = &header->common;
  tl_hopper_tile tile;
  tile.problem = tl_gemm_find(common, table, index);
  const tl_tiling tiling = {tl_hopper_cluster_m(header->pairing),
                            tl_hopper_cluster_n(header->pairing, tile_n), header->group_height};
  const tl_tile_place place = tl_tile_place_in(common, table, tile.problem, index, tiling);
  const tl_gemm_problem problem = place.problem;
  const uint64_t ldc = problem.ldc | (uint64_t)place.extension.ldc_high << 32;
  const uint64_t c = place.entry * place.extension.stride_c;
  tile.entry = place.entry;
  tile.a_entry = place.extension.stride_a ? place.entry : 0;
  tile.b_entry = place.extension.stride_b ? place.entry : 0;
  tile.row = place.row + rank * (tiling.m - TL_HOPPER_M);
  tile.column = place.column + rank * (tiling.n - tile_n);
  const bool inside = tile.row < problem.m && tile.column < problem.n;
  tile.m = inside ? tl_gemm_at_most(problem.m - tile.row, TL_HOPPER_M) : 0;
  tile.n = tl_gemm_at_most(problem.n - tile.column, tile_n);
  tile.k = problem.k;
  tile.k_first = 0;
  if (common->splits > 1) {
    const uint32_t share = tl_hopper_share(problem.k, common->splits);
    tile.k_first = tl_gemm_at_most(rank * share, problem.k);
    tile.k = tl_gemm_at_most(problem.k - tile.k_first, share);
  }

  const uint32_t output_bytes = problem.flags & TL_GEMM_F32_OUTPUT ? 4 : 2;
  tile.c = problem.c + (c + tile.row * ldc + tile.column) * output_bytes;
  tile.c_pitch = ldc * output_bytes;
  tile.bias = tl_gemm_bias_at(place.bias, problem.flags, tile.row, tile.column);
  tile.alpha = problem.alpha;
  tile.beta = problem.beta;
  const bool by_map =
      header->maps_c && tl_hopper_stores_by_map(problem.flags, problem.beta, problem.n);
  tile.flags = problem.flags | (by_map ? TL_HOPPER_STORE_BY_MAP : 0);
  return tile;
}

#endif  // KERNELS_HOPPER_TABLE_H_
