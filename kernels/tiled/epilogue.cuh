// The epilogue of the tiled kernels. Warps leave alpha times their accumulators in shared memory,
// in whatever order suits them; the block then adds the slices, finishes them, and stores whole
// rows.
#ifndef KERNELS_TILED_EPILOGUE_CUH_
#define KERNELS_TILED_EPILOGUE_CUH_

#include "kernels/common/epilogue.cuh"
#include "kernels/tiled/shapes.h"

template <class Shape>
TL_INLINE uint32_t acc_offset(uint32_t slice, uint32_t row, uint32_t column) {
  return ((slice * Shape::kM + row) * TL_ACC_PITCH(Shape::kN) + column) * 4;
}

// Adds in a fixed order, so that results repeat.
template <class Shape>
TL_INLINE float4 add_slices(uint32_t row, uint32_t column) {
  float4 total = shared_at<float4>(shared_base() + acc_offset<Shape>(0, row, column));
#pragma unroll
  for (int slice = 1; slice < Shape::kSlices; slice++) {
    add_to(total, shared_at<float4>(shared_base() + acc_offset<Shape>(slice, row, column)));
  }
  return total;
}

// Adds the accumulators of the cluster's other blocks to the first slice of its first block, in
// rank order.
template <class Shape>
TL_INLINE void add_splits(uint32_t rank, uint32_t splits, uint32_t rows) {
  constexpr uint32_t kRowThreads = Shape::kN / 4, kRowStep = Shape::kThreads / kRowThreads;
  const uint32_t first_row = threadIdx.x / kRowThreads, column = threadIdx.x % kRowThreads * 4;
  for (uint32_t row = first_row; rank != 0 && row < rows; row += kRowStep) {
    shared_at<float4>(shared_base() + acc_offset<Shape>(0, row, column)) =
        add_slices<Shape>(row, column);
  }
  sync_cluster_blocks();
  for (uint32_t row = first_row; rank == 0 && row < rows; row += kRowStep) {
    const uint32_t at = shared_base() + acc_offset<Shape>(0, row, column);
    float4 total = shared_at<float4>(at);
    for (uint32_t other = 1; other < splits; other++) {
      add_to(total, load_from_block(other, at));
    }
    shared_at<float4>(at) = total;
  }
  // A block's shared memory must outlast the reads of it.
  sync_cluster_blocks();
}

template <class Shape>
TL_INLINE void store_tile(const tl_gemm_tile &tile) {
  constexpr uint32_t kRowThreads = Shape::kN / 4;
  const uint32_t column = threadIdx.x % kRowThreads * 4;
  store_columns<typename Shape::Input, 2>(
      tile, column, threadIdx.x / kRowThreads, Shape::kThreads / kRowThreads,
      [column](uint32_t row) { return add_slices<Shape>(row, column); });
}

#endif  // KERNELS_TILED_EPILOGUE_CUH_
