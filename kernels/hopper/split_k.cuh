// The epilogue of sm_90 blocks that divide a tile's k. Each has left its accumulators in its shared
// memory, and finishes a run of the tile's rows.
#ifndef KERNELS_HOPPER_SPLIT_K_CUH_
#define KERNELS_HOPPER_SPLIT_K_CUH_

#include "kernels/common/epilogue.cuh"
#include "kernels/hopper/ptx.cuh"

namespace hopper {

constexpr uint32_t kSumThreads = 256;

// Replaces `count` fours of accumulators, `kStep` bytes apart, by the cluster's totals, added in
// rank order.
template <uint32_t kStep>
TL_INLINE void gather_sums(uint32_t first, int count, uint32_t splits) {
  constexpr int kAtOnce = 4;  // Another block's memory is slow to answer.
#pragma unroll 1
  for (; count > 0; count -= kAtOnce, first += kAtOnce * kStep) {
    float4 totals[kAtOnce] = {};
#pragma unroll 1
    for (uint32_t rank = 0; rank < splits; rank += 2) {
      float4 parts[2 * kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; i++) {
        if (i % kAtOnce < count && rank + i / kAtOnce < splits) {
          parts[i] = load_from_block(rank + i / kAtOnce, first + i % kAtOnce * kStep);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; i++) {
        add_to(totals[i % kAtOnce], parts[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i < count) {
        shared_at<float4>(first + i * kStep) = totals[i];
      }
    }
  }
}

// The block's first kSumThreads threads call this; with `splits` above 1, any others call
// skip_sums(). Rows of accumulators are `kPitch` floats apart.
template <class Input, uint32_t kColumns, uint32_t kPitch>
TL_INLINE void store_sums(tl_gemm_tile tile, uint32_t acc, uint32_t splits, uint32_t rank) {
  constexpr uint32_t kFours = kColumns / 4, kRowStep = kSumThreads / kFours;
  const uint32_t each = (tile.m + splits - 1) / splits;
  const uint32_t first_row = rank * each + threadIdx.x / kFours, column = threadIdx.x % kFours * 4;
  tile.m = min(tile.m, (rank + 1) * each);
  acc += column * 4;
  if (splits > 1) {
    publish_to_cluster();
    if (column < tile.n && first_row < tile.m) {
      gather_sums<kRowStep * kPitch * 4>(acc + first_row * kPitch * 4,
                                         (tile.m - first_row - 1) / kRowStep + 1, splits);
    }
    arrive_in_cluster();
  }
  const float alpha = tile.alpha;
  store_columns<Input, 4>(tile, column, first_row, kRowStep, [=](uint32_t row) {
    const float4 four = shared_at<float4>(acc + row * kPitch * 4);
    return float4{alpha * four.x, alpha * four.y, alpha * four.z, alpha * four.w};
  });
  // A block's shared memory must outlast the reads of it.
  if (splits > 1) {
    wait_for_cluster();
  }
}

TL_INLINE void skip_sums() {
  publish_to_cluster();
  arrive_in_cluster();
  wait_for_cluster();
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_SPLIT_K_CUH_
