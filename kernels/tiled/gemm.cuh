// The body of a grouped matmul kernel: find the tile, pipeline its panels, and store it.
//
// An input type supplies the arithmetic of one warp, as a class Math<Shape, PanelA, PanelB>:
//   Math(place)                      starts with zero accumulators
//   accumulate(a, b, k_left)         adds the product of the panels at these shared addresses
//   write_accumulators(place, alpha)         writes alpha times the accumulators for the epilogue
#ifndef KERNELS_TILED_GEMM_CUH_
#define KERNELS_TILED_GEMM_CUH_

#include "kernels/tiled/epilogue.cuh"
#include "kernels/tiled/panel.cuh"
#include "kernels/tiled/shapes.h"

template <class Input_, int m, int n, int k, int warps_m, int warps_n, int slices, int stages,
          bool transpose>
struct TileShape {
  using Input = Input_;
  static constexpr int kM = m, kN = n, kK = k;
  static constexpr int kWarpsM = warps_m, kWarpsN = warps_n, kSlices = slices, kStages = stages;
  static constexpr int kWarpM = m / warps_m, kWarpN = n / warps_n, kWarpK = k / slices;
  static constexpr bool kTranspose = transpose;
  static constexpr int kThreads = 32 * warps_m * warps_n * slices;
  static constexpr int kPanelABytes = TL_PANEL_BYTES(m, k, Input::kBytes);
  static constexpr int kStageBytes = kPanelABytes + TL_PANEL_BYTES(n, k, Input::kBytes);
};

// Where a thread's warp works within the tile.
struct Place {
  uint32_t row, column, slice, lane;
};

template <class Shape>
TL_INLINE Place thread_place() {
  constexpr uint32_t kSliceWarps = Shape::kWarpsM * Shape::kWarpsN;
  const uint32_t warp = threadIdx.x / 32;
  // Tiles at an edge idle the same warps. Rotating the parts spreads that over the warp schedulers.
  const uint32_t part = (warp + blockIdx.x) % kSliceWarps;
  return {part % Shape::kWarpsM * Shape::kWarpM, part / Shape::kWarpsM * Shape::kWarpN,
          Shape::kSlices == 1 ? 0 : warp / kSliceWarps, threadIdx.x % 32};
}

template <class Shape, template <class, class, class> class Math, bool kATransposed,
          bool kBTransposed>
TL_INLINE void multiply_tile(const tl_gemm_header &header, const tl_gemm_tile &tile) {
  using PanelA = Panel<Shape, Shape::kM, !kATransposed && !Shape::kTranspose>;
  using PanelB = Panel<Shape, Shape::kN, kBTransposed && !Shape::kTranspose>;
  Copier<Shape, PanelA, !kATransposed> a(tile.a, tile.a_pitch,
                                         tl_gemm_alignment(tile.flags, TL_GEMM_A_ALIGNMENT_SHIFT),
                                         tile.m, tile.k);
  Copier<Shape, PanelB, kBTransposed> b(tile.b, tile.b_pitch,
                                        tl_gemm_alignment(tile.flags, TL_GEMM_B_ALIGNMENT_SHIFT),
                                        tile.n, tile.k);
  const Place place = thread_place<Shape>();
  const bool has_work = place.row < tile.m && place.column < tile.n;
  Math<Shape, PanelA, PanelB> math(place);

  // Copies run kLead ahead of the arithmetic, into the stage that the last round finished with.
  // The first rounds only copy, which keeps the copying code in the kernel once.
  constexpr int kLead = (Shape::kStages - 1) * Shape::kK;
  const int k = tile.k;
  const bool whole_chunks = a.has_whole_chunks() && b.has_whole_chunks();
  uint32_t stage = shared_base(), stage_index = 0;
  wait_for_operands(header);
  // No sooner: several waiting grids would fill the card, and the next would crowd where they end.
  launch_dependents();
#pragma unroll 1
  for (int k_done = -kLead; k_done < k; k_done += Shape::kK) {
    stage_index = stage_index == Shape::kStages - 1 ? 0 : stage_index + 1;
    const uint32_t arrived = shared_base() + stage_index * Shape::kStageBytes;
    if (k_done >= 0) {
      wait_for_copies<Shape::kStages - 2>();
      if (!whole_chunks) {
        a.realign(arrived);
        b.realign(arrived + Shape::kPanelABytes);
      }
      __syncthreads();
    }
    if (k_done < k - kLead) {
      if (whole_chunks) {
        a.copy_whole_chunks(stage);
        b.copy_whole_chunks(stage + Shape::kPanelABytes);
      } else {
        a.copy(stage);
        b.copy(stage + Shape::kPanelABytes);
      }
      a.advance();
      b.advance();
    }
    commit_copies();
    stage = arrived;
    if (k_done >= 0 && has_work) {
      math.accumulate(stage, stage + Shape::kPanelABytes, k - k_done);
    }
    // Stepping past a k that is close to 2^31 would overflow.
    if (k_done >= k - Shape::kK) {
      break;
    }
  }
  __syncthreads();
  if (has_work) {
    math.write_accumulators(place, tile.alpha);
  }
}

template <int kBytes>
struct Parameter {
  tl_gemm_header header;
  char table[kBytes - sizeof(tl_gemm_header)];
};

// Leaves the tile only the run of k that one block of its cluster multiplies.
template <class Shape>
TL_INLINE void take_split(uint32_t rank, uint32_t splits, tl_gemm_tile &tile) {
  const uint32_t run = (tile.k / (splits * Shape::kK) + 1) * Shape::kK;
  const uint64_t first = min(rank * run, tile.k);
  tile.k = min(run, tile.k - static_cast<uint32_t>(first));
  tile.a += first * (tile.flags & TL_GEMM_A_TRANSPOSED ? tile.a_pitch : Shape::Input::kBytes);
  tile.b += first * (tile.flags & TL_GEMM_B_TRANSPOSED ? Shape::Input::kBytes : tile.b_pitch);
  tile.alpha = tile.k ? tile.alpha : 0;
}

template <class Shape, template <class, class, class> class Math>
TL_INLINE void run_block(const tl_gemm_header &header, const char *inline_table) {
  const char *table = header.table ? reinterpret_cast<const char *>(header.table) : inline_table;
  // Only shapes that divide k among their warps also divide it among blocks, by a power of two.
  const uint32_t splits = Shape::kSlices > 1 ? header.splits : 1;
  const uint32_t rank = blockIdx.x & (splits - 1);
  const uint32_t index = blockIdx.x >> __popc(splits - 1);
  const int32_t *offsets = group_offsets(header, table);
  if (offsets) {
    wait_for_offsets(header);
  }
  tl_gemm_tile tile = tl_gemm_locate(&header, table, tl_gemm_find(&header, table, index), index,
                                     Shape::kM, Shape::kN, Shape::Input::kBytes, offsets, false);
  if (splits > 1) {
    take_split<Shape>(rank, splits, tile);
  }
  switch (tile.flags & (TL_GEMM_A_TRANSPOSED | TL_GEMM_B_TRANSPOSED)) {
    case 0:
      multiply_tile<Shape, Math, false, false>(header, tile);
      break;
    case TL_GEMM_B_TRANSPOSED:
      multiply_tile<Shape, Math, false, true>(header, tile);
      break;
    case TL_GEMM_A_TRANSPOSED:
      multiply_tile<Shape, Math, true, false>(header, tile);
      break;
    default:
      multiply_tile<Shape, Math, true, true>(header, tile);
  }
  __syncthreads();
  if (splits > 1) {
    add_splits<Shape>(rank, splits, tile.m);
  }
  if (rank == 0) {
    store_tile<Shape>(tile);
  }
  outlast_joined_grid(header);
}

// Defines the entries PREFIX_NAME_CLASS for one row of kernels/tiled/shapes.h.
#define TL_GEMM_KERNEL(prefix, Input, Math, name, m, n, k, warps_m, warps_n, slices, stages,      \
                       transpose, blocks, classes, ...)                                           \
  using prefix##_##name = TileShape<Input, m, n, k, warps_m, warps_n, slices, stages, transpose>; \
  TL_GEMM_ENTRIES_##classes(prefix##_##name, Math, blocks)

#define TL_GEMM_ENTRY(Shape, Math, blocks, size_class)                                        \
  extern "C" __global__ void __launch_bounds__(Shape::kThreads, blocks) Shape##_##size_class( \
      const __grid_constant__ Parameter<TL_GEMM_CLASS_BYTES_##size_class> parameter) {        \
    run_block<Shape, Math>(parameter.header, parameter.table);                                \
  }
#define TL_GEMM_ENTRIES_1(...) TL_GEMM_ENTRY(__VA_ARGS__, 0)
#define TL_GEMM_ENTRIES_2(...) TL_GEMM_ENTRIES_1(__VA_ARGS__) TL_GEMM_ENTRY(__VA_ARGS__, 1)
#define TL_GEMM_ENTRIES_3(...) TL_GEMM_ENTRIES_2(__VA_ARGS__) TL_GEMM_ENTRY(__VA_ARGS__, 2)

#endif  // KERNELS_TILED_GEMM_CUH_
