// The Hopper kernel's parameter, and its view of a tile. This file is both C and CUDA C++.
//
// wgmma multiplies 64 lines of one operand (its M side) by 8 to 256 of the other (its N side). A line
// is a row of A or a column of B. A plan that is *swapped* puts B on the M side, so that the rows of
// a batch pad only to 8.
//
// A *team* is the blocks of a cluster that work on neighbouring tiles, and multicast the operands
// that they share; with split-K, it has such blocks for each share of k.
#ifndef KERNELS_HOPPER_TABLE_H_
#define KERNELS_HOPPER_TABLE_H_

#include "kernels/common/tile_scheduler.h"

// X(accumulators, slices): a kernel's entry. A consumer thread has so many accumulators, divided among
// so many 64-line slices of the M side. Two blocks of the small entries fit a multiprocessor.
#define TL_HOPPER_ENTRIES(X) X(64, 1) X(64, 2) X(128, 1) X(128, 2)

// The widest N side of an entry. ptxas refuses a wgmma that needs more than the 80 registers which
// the threads of a small entry start with.
#define TL_HOPPER_MAX_WIDTH(accumulators, slices) \
  ((accumulators) == TL_HOPPER_SMALL_ACCUMULATORS && (slices) == 1 ? 104 : 2 * (accumulators) / (slices))

enum {
  TL_HOPPER_THREADS = 384,
  TL_HOPPER_SMALL_ACCUMULATORS = 64,
  TL_HOPPER_LARGE_ACCUMULATORS = 128,
  TL_HOPPER_K = 64,            // Of a k-tile.
  TL_HOPPER_SLICE = 64,        // Also the elements in the 128 bytes that the swizzle spans.
  TL_HOPPER_LINE_BYTES = 128,  // In a k-tile.
  TL_HOPPER_MAX_STAGES = 16,
  TL_HOPPER_MAX_CLUSTER = 8,
  TL_HOPPER_MAX_PLANS = 4,
  TL_HOPPER_CONTROL_BYTES = 1024,  // Of shared memory, before the stages.
  TL_HOPPER_MAP_BYTES = 128,
  TL_HOPPER_HEADER_BYTES = 256,
  TL_HOPPER_PARAMETER_BYTES = 2048,
};

// The tensor maps of a problem. Their dimensions are: along a stored row, rows, entries.
enum { TL_HOPPER_MAP_A, TL_HOPPER_MAP_B, TL_HOPPER_MAP_C, TL_HOPPER_MAP_COUNT };

typedef struct tl_hopper_plan {
  uint32_t max_rows;  // Where a launch has several plans: the most rows that this one is for.
  uint32_t tiles;     // Of teams. For a grouped matmul, the most that there can be.
  uint16_t tile_m, tile_n;  // Of one block.
  uint16_t swizzle_height;

  // A stage is `depth` k-tiles. In each, the M side's lines come first. All these count lines.
  uint16_t k_tile_lines, n_side_line;
  uint16_t second_slice;  // From a consumer's first slice to its second.
  uint16_t a_box;         // The rows of a box of a grouped A, whose tiles vary.
  uint16_t staging_line, staging_lines;  // The epilogue's memory, and each consumer's share of it.
  uint16_t hold_ns;
  uint8_t stages, depth;

  uint8_t team_m, team_n, splits;
  uint8_t swapped, consumers;
  uint8_t one_tile;  // No team has a second tile, so the epilogue reuses the stages.
  uint8_t maps_c;    // C has a map wherever its layout allows one.
  uint8_t eager;     // A consumer frees each stage before it starts on the next.
  uint8_t read_once;  // B is marked to leave L2 first.
  uint8_t handover;  // The stages that a block has left when the next launch may start on its B.
  uint8_t l2_burst, l2_ahead, wide_fetch;
} tl_hopper_plan;

// The maps come next, and then the table, which counts the tiles of teams. Only a grouped matmul
// has several plans; each has its own maps, and the kernel takes the first that has enough rows.
typedef struct tl_hopper_header {
  tl_gemm_header common;  // Its `table` is the address of the maps, or 0.
  uint32_t plan_count;
  uint32_t gathers;
  tl_hopper_plan plans[TL_HOPPER_MAX_PLANS];
} tl_hopper_header;

#ifdef __CUDACC__
#define TL_HOPPER_MAP_ALIGNED __align__(TL_HOPPER_MAP_BYTES)
#else
#define TL_HOPPER_MAP_ALIGNED
#endif

typedef struct TL_HOPPER_MAP_ALIGNED tl_hopper_parameter {
  union {
    tl_hopper_header header;
    char padding[TL_HOPPER_HEADER_BYTES];
  };
  char bytes[TL_HOPPER_PARAMETER_BYTES - TL_HOPPER_HEADER_BYTES];  // The maps and the table, if they fit.
} tl_hopper_parameter;

// `set` is the index of the problem plus that of the plan.
TL_INLINE uint64_t tl_hopper_map_offset(uint32_t set, uint32_t map) {
  return ((uint64_t)set * TL_HOPPER_MAP_COUNT + map) * TL_HOPPER_MAP_BYTES;
}

TL_INLINE uint64_t tl_hopper_table_offset(const tl_hopper_header *header) {
  return tl_hopper_map_offset(header->common.count + header->plan_count - 1, 0);
}

// Several plans are only for a matmul of one group.
TL_INLINE uint32_t tl_hopper_pick_plan(const tl_hopper_header *header, int32_t rows) {
  uint32_t index = 0;
  while (index + 1 < header->plan_count && rows > (int32_t)header->plans[index].max_rows) {
    index++;
  }
  return index;
}

TL_INLINE uint32_t tl_hopper_team_blocks(const tl_hopper_plan *plan) {
  return (uint32_t)plan->team_m * plan->team_n * plan->splits;
}

TL_INLINE tl_tiling tl_hopper_tiling(const tl_hopper_plan *plan) {
  const tl_tiling tiling = {(uint32_t)plan->tile_m * plan->team_m, (uint32_t)plan->tile_n * plan->team_n,
                            plan->swizzle_height, plan->swapped ? 8U * plan->team_m : 0};
  return tiling;
}

// A block's place in its team. Ranks run along m first, then along n, then along k.
typedef struct tl_hopper_rank {
  uint32_t m, n, split;
} tl_hopper_rank;

TL_INLINE tl_hopper_rank tl_hopper_rank_of(const tl_hopper_plan *plan, uint32_t rank) {
  const uint32_t rest = rank / plan->team_m;
  const tl_hopper_rank found = {rank % plan->team_m, rest % plan->team_n, rest / plan->team_n};
  return found;
}

// The N of the wgmma for so many lines. Each width is code of its own, so the layouts in which an
// operand is MN-major have fewer.
#define TL_HOPPER_HAS_WIDTH(width, mn_major) (!(mn_major) || (width) <= 16 || (width) % 32 == 0)

TL_INLINE uint32_t tl_hopper_width(uint32_t lines, bool mn_major) {
  return tl_gemm_round_up(lines, mn_major && lines > 16 ? 32 : 8);
}

TL_INLINE bool tl_hopper_a_is_mn_major(uint32_t flags) { return flags & TL_GEMM_A_TRANSPOSED; }
TL_INLINE bool tl_hopper_b_is_mn_major(uint32_t flags) { return !(flags & TL_GEMM_B_TRANSPOSED); }

// How TMA loads an operand's part of a k-tile. The blocks that share it take its boxes in turn.
typedef struct tl_hopper_boxes {
  uint32_t count, lines;
} tl_hopper_boxes;

TL_INLINE tl_hopper_boxes tl_hopper_cover(uint32_t lines, uint32_t box_lines, bool mn_major) {
  const uint32_t each = mn_major ? (uint32_t)TL_HOPPER_SLICE : tl_gemm_round_up(box_lines, 8);
  const tl_hopper_boxes boxes = {tl_gemm_ceil_div(lines, each), each};
  return boxes;
}

TL_INLINE tl_hopper_boxes tl_hopper_a_boxes(const tl_hopper_plan *plan, uint32_t flags, uint32_t m,
                                            uint32_t row_step) {
  const uint32_t lines = tl_gemm_at_most(row_step / plan->team_m, m);
  return tl_hopper_cover(lines, plan->a_box ? plan->a_box : tl_gemm_ceil_div(lines, plan->team_n),
                         tl_hopper_a_is_mn_major(flags));
}

// Of concatenated weights, half the boxes hold gates and half hold ups.
TL_INLINE tl_hopper_boxes tl_hopper_b_boxes(const tl_hopper_plan *plan, uint32_t flags, uint32_t n) {
  if (flags & TL_GEMM_CONCATENATED) {
    return tl_hopper_cover(2U * plan->second_slice, plan->second_slice, tl_hopper_b_is_mn_major(flags));
  }
  const uint32_t lines = tl_gemm_gate_column(flags, tl_gemm_at_most(plan->tile_n, n));
  return tl_hopper_cover(lines, tl_gemm_ceil_div(lines, plan->team_m), tl_hopper_b_is_mn_major(flags));
}

// Whether C has 16 bits, is not read, and has rows of whole, aligned 16-byte pieces. Then results are
// finished and rounded in registers.
TL_INLINE bool tl_hopper_stores_packed(uint32_t flags, float beta, uint32_t n) {
  return !(flags & (TL_GEMM_F32_OUTPUT | TL_GEMM_INTERLEAVED)) && beta == 0 && n % 8 == 0 &&
         tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT) == 16;
}

// More bits of a tile's flags.
enum { TL_HOPPER_PACKED = 1 << 29, TL_HOPPER_END = 1 << 30 };

typedef struct tl_hopper_load {
  tl_hopper_boxes boxes;
  uint32_t first, entry;  // The map of a broadcast operand has only one entry.
} tl_hopper_load;

// One block's part of a team's tile. If it lies outside the problem, `m` and `n` are 0.
typedef struct TL_TABLE_ALIGNED tl_hopper_tile {
  tl_hopper_load a, b;
  uint32_t maps;  // The number of its set of maps.
  uint32_t flags;
  uint32_t k_first, k_tiles;
  uint64_t c, c_pitch, bias;  // As in tl_gemm_tile.
  uint32_t column, c_entry;   // Its first row is `a.first`.
  uint32_t m, n, k;
  uint32_t up_distance;
  float alpha, beta;
} tl_hopper_tile;

// A tile by its coordinates, for TMA. On the device, whole warps call it with one tile.
TL_INLINE tl_hopper_tile tl_hopper_locate(const tl_gemm_header *header, const tl_hopper_plan *plan,
                                          const char *table, uint32_t index, tl_hopper_rank rank,
                                          tl_tile_walk *walk) {
  tl_hopper_tile tile = {{{0, 0}, 0, 0}, {{0, 0}, 0, 0}, 0, TL_HOPPER_END, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  if (index >= plan->tiles) {
    return tile;
  }
  tile.maps = header->count > 1 ? tl_gemm_find(header, table, index) : 0;
  const tl_tile_place place = tl_tile_place_in(header, table, tile.maps, index, tl_hopper_tiling(plan), walk);
  if (place.row_end == 0) {
    return tile;
  }
  const tl_gemm_problem problem = place.problem;
  const uint32_t flags = problem.flags, rows = place.row_step / plan->team_m;
  const uint32_t row = place.row + rank.m * rows;
  tile.column = place.column + rank.n * plan->tile_n;
  if (row < place.row_end && tile.column < problem.n) {
    tile.m = tl_gemm_at_most(place.row_end - row, rows);
    tile.n = tl_gemm_at_most(problem.n - tile.column, plan->tile_n);
  }
  tile.a.boxes = tl_hopper_a_boxes(plan, flags, problem.m, place.row_step);
  tile.b.boxes = tl_hopper_b_boxes(plan, flags, problem.n);
  tile.a.first = row;
  tile.b.first = tl_gemm_gate_column(flags, tile.column);
  tile.a.entry = place.extension.stride_a ? place.entry : 0;
  tile.b.entry = place.extension.stride_b ? place.entry : 0;
  tile.c_entry = place.extension.stride_c ? place.entry : 0;
  tile.up_distance = tl_gemm_up_distance(flags, problem.n);

  // The last shares of k may be shorter, or empty.
  const uint32_t k_tiles = tl_gemm_ceil_div(problem.k, TL_HOPPER_K);
  const uint32_t share = tl_gemm_ceil_div(k_tiles, plan->splits);
  const uint32_t first = tl_gemm_at_most(rank.split * share, k_tiles);
  tile.k = problem.k;
  tile.k_first = first * TL_HOPPER_K;
  tile.k_tiles = tl_gemm_at_most(k_tiles - first, share);

  const uint32_t output_bytes = flags & TL_GEMM_F32_OUTPUT ? 4 : 2;
  const uint64_t ldc = problem.ldc | (uint64_t)place.extension.ldc_high << 32;
  tile.c = problem.c + (place.entry * place.extension.stride_c + row * ldc + tile.column) * output_bytes;
  tile.c_pitch = ldc * output_bytes;
  tile.bias = tl_gemm_bias_at(place.bias, flags, row, tile.b.first);
  tile.alpha = problem.alpha;
  tile.beta = problem.beta;
  tile.flags = flags | (tl_hopper_stores_packed(flags, problem.beta, problem.n) ? TL_HOPPER_PACKED : 0);
  return tile;
}

// The first line of a box, in its operand.
TL_INLINE uint32_t tl_hopper_box_line(tl_hopper_load load, uint32_t box, uint32_t up_distance) {
  const uint32_t half = load.boxes.count / 2;
  return up_distance && box >= half ? load.first + up_distance + (box - half) * load.boxes.lines
                                    : load.first + box * load.boxes.lines;
}

#endif  // KERNELS_HOPPER_TABLE_H_
