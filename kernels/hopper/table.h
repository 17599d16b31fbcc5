// The Hopper kernel's parameter, and its view of a tile. This file is both C and CUDA C++.
//
// wgmma multiplies 64 lines of one operand (its M side) by 8 to 256 of the other (its N side). A
// line is a row of A or a column of B. A plan that is *swapped* puts B on the M side, so that the
// rows of a batch pad only to 8.
//
// A *team* is the blocks of a cluster that work on neighbouring tiles, and multicast the operands
// that they share; with split-K, it has such blocks for each share of k.
#ifndef KERNELS_HOPPER_TABLE_H_
#define KERNELS_HOPPER_TABLE_H_

#include "kernels/common/tile_scheduler.h"

// X(accumulators, slices): a kernel's entry. A consumer thread has so many accumulators, divided
// among so many 64-line slices of the M side. Two blocks of the small entries fit a multiprocessor.
#define TL_HOPPER_ENTRIES(X) X(64, 1) X(64, 2) X(128, 1) X(128, 2)

// The widest N side of an entry. ptxas refuses a wgmma that needs more than the 80 registers which
// the threads of a small entry start with.
#define TL_HOPPER_MAX_WIDTH(accumulators, slices)                  \
  ((accumulators) == TL_HOPPER_SMALL_ACCUMULATORS && (slices) == 1 \
       ? 104                                                       \
       : 2 * (accumulators) / (slices))

// Decoded weights need registers too, and FP8 on both sides needs a second set of sums.
#define TL_HOPPER_MAX_PACKED_WIDTH(accumulators, slices, format)     \
  ((accumulators) == TL_HOPPER_SMALL_ACCUMULATORS    ? 64 / (slices) \
   : (format) == TL_PACKED_FP8_BOTH && (slices) == 1 ? 192           \
                                                     : 256 / (slices))

enum {
  TL_HOPPER_THREADS = 384,
  TL_HOPPER_SMALL_ACCUMULATORS = 64,
  TL_HOPPER_LARGE_ACCUMULATORS = 128,
  TL_HOPPER_K = 64,            // Of a k-tile. With FP8 activations it is twice that.
  TL_HOPPER_SLICE = 64,        // Also the elements in the 128 bytes that the swizzle spans.
  TL_HOPPER_LINE_BYTES = 128,  // In a k-tile.
  TL_HOPPER_EAGER_WIDTH = 32,  // Up to here, a consumer frees a stage before it starts on the next.
  TL_HOPPER_DEEP_WIDTH = 96,   // Up to here, a stage can have several k-tiles.
  TL_HOPPER_DIRECT_LINES = 16,  // Up to so many rows, results skip shared memory.
  TL_HOPPER_SCALE_CELLS = 4,    // The scales of an FP8 A arrive for so many cells at once.
  TL_HOPPER_MAX_STAGES = 16,
  TL_HOPPER_MAX_CLUSTER = 8,
  TL_HOPPER_MAX_PLANS = 4,
  TL_HOPPER_GATHER_THREADS = 64,
  TL_HOPPER_TEAM_SHIFT = 34,
  TL_HOPPER_CONTROL_BYTES = 1024,  // Of shared memory, before the stages.
  TL_HOPPER_MAP_BYTES = 128,
  TL_HOPPER_SET_BYTES = 512,
  TL_HOPPER_HEADER_BYTES = 640,
  TL_HOPPER_PARAMETER_BYTES = TL_HOPPER_HEADER_BYTES + TL_HOPPER_MAX_PLANS * TL_HOPPER_SET_BYTES,
};

// The tensor maps of a problem. Their dimensions are: along a stored row, rows, entries.
enum { TL_HOPPER_MAP_A, TL_HOPPER_MAP_B, TL_HOPPER_MAP_C, TL_HOPPER_MAP_COUNT };

// One thread runs an instruction in about 3.5 ns, and several roles are one thread. So the host
// works out all that it can.
typedef struct tl_hopper_plan {
  uint64_t team_factor;  // Times a block's index, and shifted, it gives the team's.
  // Where every team's first tile is in one swizzle group of one problem in the parameter: that
  // group's height, and the like factor for it. Otherwise the height is 0.
  uint64_t height_factor;
  uint32_t first_height;
  uint32_t max_rows;  // Where a launch has several plans: the most rows that this one is for.
  uint32_t tiles;     // Of teams. For a grouped matmul, the most that there can be.

  // A stage is `depth` k-tiles. All these are bytes, and the offsets are from its start.
  uint32_t stage_bytes;
  uint32_t m_offset, m_step;  // Of the M side, and from one k-tile or cell to the next.
  uint32_t n_offset, n_step;
  uint32_t slice_bytes;  // From one slice of the M side to the next.

  // From the first stage. Each consumer has two buffers for its epilogue.
  uint32_t inbox_offset, staging_offset, buffer_bytes;
  uint32_t scales_offset, scales_bytes;  // The ring of an FP8 A's scales, a cell after a cell.

  uint16_t tile_m, tile_n;  // Of one block.
  uint16_t swizzle_height;
  uint16_t a_box;              // The rows of a box of a grouped A, whose tiles vary: 8, 16 or 32.
  uint8_t a_blocks, b_blocks;  // Masks of the ranks that share an operand with rank 0.
  uint8_t stages, depth;
  uint8_t least_width;  // A narrower tile would take the eager loop, which needs deep stages.
  uint8_t team_m, team_n, splits;
  uint8_t swapped, consumers;
  uint8_t one_tile;   // No team has a second tile.
  uint8_t drains;     // So the epilogue reuses the stages.
  uint8_t maps_c;     // C has a map wherever its layout allows one.
  uint8_t read_once;  // B is marked to leave L2 first.
  uint8_t handover;   // The stages that a block has left when the next launch may start on its B.
} tl_hopper_plan;

// The sets come next, and then the problems' first tiles, unless all have as many. A set is a
// problem's maps and its tl_hopper_problem. Only a grouped matmul has several plans; each has its
// own set, and the kernel takes the first that has enough rows.
typedef struct tl_hopper_header {
  tl_gemm_header common;  // Its `table` is the address of the sets, or 0.
  uint32_t plan_count;
  uint32_t full_arrivals, producers;  // The threads that fill a stage, and their warps.
  uint32_t a_pitch;                   // Of a gathered A.
  tl_gemm_extras extras;
  uint64_t a;                     // If it is gathered.
  uint64_t b, b_pitch, b_stride;  // If it is packed.
  uint32_t b_slices;
  uint32_t b_missing;  // The bytes of the planes that a slice's last cell lacks.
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
  char bytes[TL_HOPPER_PARAMETER_BYTES - TL_HOPPER_HEADER_BYTES];  // The sets, if they fit.
} tl_hopper_parameter;

// `set` is the index of the problem plus that of the plan.
TL_INLINE uint64_t tl_hopper_map_offset(uint32_t set, uint32_t map) {
  return (uint64_t)set * TL_HOPPER_SET_BYTES + (uint64_t)map * TL_HOPPER_MAP_BYTES;
}

TL_INLINE uint64_t tl_hopper_problem_offset(uint32_t set) {
  return tl_hopper_map_offset(set, TL_HOPPER_MAP_COUNT);
}

TL_INLINE uint64_t tl_hopper_starts_offset(const tl_hopper_header *header) {
  return tl_hopper_map_offset(header->common.count + header->plan_count - 1, 0);
}

TL_INLINE uint64_t tl_hopper_table_bytes(const tl_hopper_header *header) {
  return tl_hopper_starts_offset(header) +
         (header->common.tiles_each ? 0 : header->common.count * sizeof(uint32_t));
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

// `blocks` divided by those of a team.
TL_INLINE uint32_t tl_hopper_teams(const tl_hopper_plan *plan, uint32_t blocks) {
  return (uint32_t)(blocks * plan->team_factor >> TL_HOPPER_TEAM_SHIFT);
}

// A block's place in its team. Ranks run along m first, then along n, then along k.
typedef struct tl_hopper_rank {
  uint32_t m, n, split;
} tl_hopper_rank;

// A team is 1, 2 or 4 blocks along m and along n, so half of that is its logarithm.
TL_INLINE tl_hopper_rank tl_hopper_rank_of(const tl_hopper_plan *plan, uint32_t block) {
  const uint32_t rank = block - tl_hopper_teams(plan, block) * tl_hopper_team_blocks(plan);
  const uint32_t along = rank >> plan->team_m / 2;
  const tl_hopper_rank found = {rank & (plan->team_m - 1U), along & (plan->team_n - 1U),
                                along >> plan->team_n / 2};
  return found;
}

// The N of the wgmma for so many lines. Each width is code of its own, so there are fewer where an
// operand is MN-major, and fewer again where it is packed.
#define TL_HOPPER_WIDTH_UNIT(lines, mn_major, packed) \
  ((lines) <= 16 || !((mn_major) || (packed)) ? 8 : (packed) && (lines) > 128 ? 64 : 32)

TL_INLINE uint32_t tl_hopper_width(uint32_t lines, bool mn_major, bool packed) {
  const uint32_t unit = TL_HOPPER_WIDTH_UNIT(lines, mn_major, packed);
  return (lines + unit - 1) & ~(unit - 1);
}

TL_INLINE uint32_t tl_hopper_k_tile(uint32_t format) {
  return format == TL_PACKED_FP8_BOTH ? 2 * TL_HOPPER_K : TL_HOPPER_K;
}

TL_INLINE uint32_t tl_hopper_cell_k_tiles(uint32_t format) {
  return format && format != TL_PACKED_FP8_BOTH ? 2 : 1;
}

// The bytes of a cell in the ring of scales. The padding spreads the cells over the banks.
TL_INLINE uint32_t tl_hopper_scales_pitch(uint32_t tile_m) { return (tile_m + 8) * 4; }

TL_INLINE bool tl_hopper_a_is_mn_major(uint32_t flags) { return flags & TL_GEMM_A_TRANSPOSED; }
TL_INLINE bool tl_hopper_b_is_mn_major(uint32_t flags) { return !(flags & TL_GEMM_B_TRANSPOSED); }

// How TMA loads an operand's part of a k-tile. The blocks that share it take its boxes in turn.
typedef struct tl_hopper_boxes {
  uint32_t count, lines;
} tl_hopper_boxes;

// Whether C has 16 bits, is not read, and has rows of whole, aligned 16-byte pieces. Then results
// are finished and rounded in registers.
TL_INLINE bool tl_hopper_stores_rounded(uint32_t flags, float beta, uint32_t n) {
  return !(flags & (TL_GEMM_F32_OUTPUT | TL_GEMM_INTERLEAVED)) && beta == 0 && n % 8 == 0 &&
         tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT) == 16;
}

// More bits of a tile's flags.
enum { TL_HOPPER_ROUNDED = 1 << 29, TL_HOPPER_END = 1 << 30 };

typedef struct tl_hopper_load {
  tl_hopper_boxes boxes;
  uint32_t first, entry;  // The map of a broadcast operand has only one entry.
} tl_hopper_load;

// One block's part of a team's tile. If it lies outside the problem, `m` and `n` are 0.
typedef struct TL_TABLE_ALIGNED tl_hopper_tile {
  tl_hopper_load a, b;
  uint32_t maps;  // The number of its set of maps.
  uint32_t flags;
  uint32_t k_first, k_tiles;  // Both count k-tiles.
  uint64_t c, c_pitch, bias;  // As in tl_gemm_tile.
  uint32_t column, c_entry;   // Its first row is `a.first`.
  uint32_t m, n, k;
  uint32_t up_distance;
  float alpha, beta;
} tl_hopper_tile;

// What a problem's tiles have in common, under one plan.
typedef struct TL_TABLE_ALIGNED tl_hopper_problem {
  tl_hopper_boxes a_boxes, b_boxes;
  uint32_t flags, m, n, k;
  uint64_t c, c_pitch, c_stride, bias, bias_stride;  // In bytes.
  uint32_t first_tile, tiles_m, tiles_n, row_step;   // Of teams.
  uint32_t k_tiles, k_share;
  uint32_t a_entries, b_entries;  // Masks, which are 0 for an operand that is broadcast.
  float alpha, beta;
} tl_hopper_problem;

// The rows from one team's tile to the next. On the N side they are dealt evenly.
TL_INLINE uint32_t tl_hopper_row_step(const tl_hopper_plan *plan, uint32_t rows, uint32_t tiles_m) {
  const uint32_t unit = 8U * plan->team_m;
  if (tiles_m > 1) {
    rows = tl_gemm_ceil_div(rows, tiles_m);
  }
  return plan->swapped ? (rows + unit - 1) & ~(unit - 1) : (uint32_t)plan->tile_m * plan->team_m;
}

// A tile by its coordinates, for TMA.
TL_INLINE tl_hopper_tile tl_hopper_tile_at(const tl_hopper_plan *plan,
                                           const tl_hopper_problem *problem, uint32_t set,
                                           tl_tile_place place, tl_hopper_rank rank, bool grouped) {
  const uint32_t flags = problem->flags;
  uint32_t row_step = problem->row_step;
  tl_hopper_boxes a_boxes = problem->a_boxes;
  if (grouped && plan->swapped) {
    row_step = tl_hopper_row_step(plan, place.rows, place.tiles_m);
    a_boxes.count = ((row_step >> plan->team_m / 2) + plan->a_box - 1) >> (plan->a_box / 16 + 3);
  }
  const uint32_t rows = row_step >> plan->team_m / 2;
  const uint32_t down = place.down * row_step + rank.m * rows, row = place.first_row + down;
  const uint32_t column = (place.along * plan->team_n + rank.n) * plan->tile_n;
  const uint32_t b_column = tl_gemm_gate_column(flags, column);
  const bool inside = down < place.rows && column < problem->n;
  // The last shares of k may be shorter, or empty.
  const uint32_t k_first = tl_gemm_at_most(rank.split * problem->k_share, problem->k_tiles);
  const tl_hopper_tile tile = {
      {a_boxes, row, place.entry & problem->a_entries},
      {problem->b_boxes, b_column, place.entry & problem->b_entries},
      set,
      place.rows ? flags : (uint32_t)TL_HOPPER_END,
      k_first,
      tl_gemm_at_most(problem->k_tiles - k_first, problem->k_share),
      problem->c + place.entry * problem->c_stride + row * problem->c_pitch +
          (uint64_t)column * (flags & TL_GEMM_F32_OUTPUT ? 4 : 2),
      problem->c_pitch,
      tl_gemm_bias_at(problem->bias + place.entry * problem->bias_stride, flags, row, b_column),
      column,
      grouped ? 0 : place.entry,
      inside ? tl_gemm_at_most(place.rows - down, rows) : 0,
      inside ? tl_gemm_at_most(problem->n - column, plan->tile_n) : 0,
      problem->k,
      tl_gemm_up_distance(flags, problem->n),
      problem->alpha,
      problem->beta};
  return tile;
}

// On the device, whole warps call it with one tile.
TL_INLINE tl_hopper_tile tl_hopper_locate(const tl_hopper_plan *plan,
                                          const tl_hopper_problem *problem, uint32_t set,
                                          uint32_t index, tl_hopper_rank rank, tl_tile_walk *walk) {
  const tl_tiling tiling = {problem->m, (uint32_t)plan->tile_m * plan->team_m, problem->tiles_m,
                            problem->tiles_n, plan->swizzle_height};
  const tl_tile_place place = tl_tile_place_of(tiling, index - problem->first_tile, walk);
  return tl_hopper_tile_at(plan, problem, set, place, rank, walk->offsets);
}

// The same with no division, for a team's first tile under a plan that has a `first_height`.
TL_INLINE tl_hopper_tile tl_hopper_locate_first(const tl_hopper_plan *plan,
                                                const tl_hopper_problem *problem, uint32_t index,
                                                tl_hopper_rank rank) {
  const uint32_t along = (uint32_t)(index * plan->height_factor >> TL_HOPPER_TEAM_SHIFT);
  const tl_tile_place place = {
      0, 0, problem->m, problem->tiles_m, index - along * plan->first_height, along};
  return tl_hopper_tile_at(plan, problem, 0, place, rank, false);
}

// The first line of a box, in its operand.
TL_INLINE uint32_t tl_hopper_box_line(tl_hopper_load load, uint32_t box, uint32_t up_distance) {
  const uint32_t half = load.boxes.count / 2;
  return up_distance && box >= half ? load.first + up_distance + (box - half) * load.boxes.lines
                                    : load.first + box * load.boxes.lines;
}

#endif  // KERNELS_HOPPER_TABLE_H_
