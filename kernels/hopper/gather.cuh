// The producers of what TMA cannot load: the rows of a gathered A, and the scales of an FP8 one.
#ifndef KERNELS_HOPPER_GATHER_CUH_
#define KERNELS_HOPPER_GATHER_CUH_

#include "kernels/hopper/producers.cuh"

namespace hopper {

// A tile's part of A.
struct Rows {
  uint32_t first, count;
  uint32_t k_first, k_tiles, k;
};

// For whole warps. False after the last tile.
TL_INLINE bool next_rows(const Block &block, Cursor &at, Rows &out_rows) {
  wait_for_phase(block.located(at.index), at.lap);
  const tl_hopper_tile &tile = block.slot(at.index);
  const uint32_t flags = tile.flags;
  out_rows = {tile.a.first, uniform(tile.m), tile.k_first, uniform(tile.k_tiles), tile.k};
  block.retire(at.index);
  at.advance(kSlots);
  return !(flags & TL_HOPPER_END);
}

// Two warps. Eight lanes copy one line, and a thread keeps to the same 16 bytes of every eighth
// row.
template <uint32_t kMaxRows>
TL_INLINE void gather_rows(const Block &block) {
  const uint32_t thread = threadIdx.x % kGatherThreads, own_row = thread / 8, piece = thread % 8;
  const tl_hopper_header &header = block.header;
  const tl_hopper_plan &plan = block.plan;
  const uint32_t place = plan.n_offset + own_row * kLine + (piece ^ own_row) * 16;
  block.join(block.sharers() > 1);
  wait_for_operands(header.common);
  if (thread == 0) {
    release_next_launch(block);
  }
  __syncwarp();
  Ring ring;
  Cursor at;
#pragma unroll 1
  for (Rows rows; next_rows(block, at, rows);) {
    // The rows up to the next eight repeat the last.
    uint32_t sources[kMaxRows / 8];
#pragma unroll
    for (uint32_t i = 0; i < kMaxRows / 8; i++) {
      const uint32_t row = rows.first + min(i * 8 + own_row, rows.count - 1);
      sources[i] =
          i * 8 < rows.count ? load_global<uint32_t>(header.extras.rows + uint64_t{row} * 4) : 0;
    }
#pragma unroll
    for (uint32_t &source : sources) {
      source = tl_gemm_source_row(&header.extras, source);
    }
    uint32_t column = rows.k_first * TL_HOPPER_K + piece * 8;
#pragma unroll 1
    for (uint32_t left = rows.k_tiles; left > 0; ring.advance(plan)) {
      uint32_t count = min(left, uint32_t{plan.depth}), shared = ring.memory + place;
      left -= count;
      wait_for_phase(ring.empty(), ring.lap ^ 1);
#pragma unroll 1
      for (; count > 0; count--, column += TL_HOPPER_K, shared += plan.n_step) {
        const uint32_t bytes = column < rows.k ? min(rows.k - column, 8U) * 2 : 0;
        const uint64_t start = header.a + (bytes ? column * 2ULL : 0);
#pragma unroll
        for (uint32_t i = 0; i < kMaxRows / 8; i++) {
          if ((i < 2 || i % 4 == 0) && i * 8 >= rows.count) {
            break;
          }
          if (i * 8 < rows.count) {
            copy_chunk_start(shared + i * 8 * kLine, start + uint64_t{sources[i]} * header.a_pitch,
                             bytes);
          }
        }
      }
      arrive_after_copies(ring.full());
    }
  }
  commit_copies();
  wait_for_copies<0>();
  outlast_arrivals(block, ring);
}

// One warp. Each cell gets a scale for each row of the tile, in a ring of their own. A row's scales
// are neighbours, so a copy takes several cells of a few rows. With one cell of 32 rows, it would
// keep L1 so busy that the consumers' own loads from shared memory wait.
TL_INLINE void gather_scales(const Block &block) {
  constexpr uint32_t kCells = TL_HOPPER_SCALE_CELLS, kRows = 32 / kCells;
  const tl_gemm_extras &extras = block.extras();
  const tl_hopper_plan &plan = block.plan;
  const uint32_t own_cell = threadIdx.x % kCells, own_row = threadIdx.x % 32 / kCells;
  const uint32_t pitch = tl_hopper_scales_pitch(plan.tile_m);
  const uint32_t start = block.stages() + plan.scales_offset + own_row * 4;
  block.join(false);
  wait_for_operands(block.header.common);
  Ring ring;
  Cursor at;
  uint32_t place = own_cell * pitch;
#pragma unroll 1
  for (Rows rows; next_rows(block, at, rows);) {
    uint32_t copied = 0;
#pragma unroll 1
    for (uint32_t staged = 0; staged < rows.k_tiles; ring.advance(plan)) {
      staged = min(staged + plan.depth, rows.k_tiles);
      wait_for_phase(ring.empty(), ring.lap ^ 1);
#pragma unroll 1
      for (; copied < staged; copied += kCells) {
        const uint32_t cell = copied + own_cell, count = cell < rows.k_tiles ? rows.count : 0;
        uint64_t source =
            extras.a_scales + tl_gemm_a_scale_offset(&extras, rows.first + own_row,
                                                     (rows.k_first + cell) * TL_PACKED_CELL_K);
#pragma unroll 4
        for (uint32_t row = 0; row < rows.count; row += kRows) {
          if (row + own_row < count) {
            copy_async<4>(start + place + row * 4, source, true);
          }
          source += uint64_t{kRows} * extras.a_scales_row_step;
        }
        place += min(rows.k_tiles - copied, kCells) * pitch;
        place -= place >= plan.scales_bytes ? plan.scales_bytes : 0;
      }
      arrive_after_copies(ring.full());
    }
  }
  commit_copies();
  wait_for_copies<0>();
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_GATHER_CUH_
