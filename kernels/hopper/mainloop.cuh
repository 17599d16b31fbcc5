// A consumer's loop over the k of a tile.
#ifndef KERNELS_HOPPER_MAINLOOP_CUH_
#define KERNELS_HOPPER_MAINLOOP_CUH_

#include "kernels/hopper/block.cuh"
#include "kernels/hopper/wgmma.cuh"

namespace hopper {

template <class Input, int kAccumulators, int kSlices>
class Mainloop {
 public:
  TL_INLINE Mainloop(const Block &block, uint32_t consumer) : block_(block), consumer_(consumer) {
    const uint32_t lane = threadIdx.x % 32;
    empty_ = lane < block.sharers() ? in_block(block.first_sharer() + lane, block.empty()) : 0;
  }

  // Leaves a product of at least `lines` lines of the N side at the start of each slice's accumulators.
  TL_INLINE void multiply(float (&acc)[kAccumulators], uint32_t flags, uint32_t lines, uint32_t k_tiles) {
    const bool a = tl_hopper_a_is_mn_major(flags), b = tl_hopper_b_is_mn_major(flags);
    const bool m_side = block_.plan.swapped ? b : a, n_side = block_.plan.swapped ? a : b;
    const uint32_t width = tl_hopper_width(lines, a || b);
    if (!a && !b) {
      choose_width<false, false>(acc, width, k_tiles);
    } else if (!n_side) {
      choose_width<true, false>(acc, width, k_tiles);
    } else if (!m_side) {
      choose_width<false, true>(acc, width, k_tiles);
    } else {
      choose_width<true, true>(acc, width, k_tiles);
    }
  }

  // For a consumer whose lines all lie outside the problem.
  TL_INLINE void skip(uint32_t k_tiles) {
#pragma unroll 1
    for (int left = k_tiles; left > 0; left -= block_.plan.depth) {
      wait_for_phase(block_.full(stage_.index), stage_.lap);
      __syncwarp();
      release(stage_.index);
      stage_.advance(block_.plan.stages);
    }
  }

 private:
  static constexpr int kEach = kAccumulators / kSlices;

  // A stage is empty once the consumers of every block that loads into it have left it.
  TL_INLINE void release(uint32_t stage) const {
    if (empty_) {
      arrive_in_cluster(empty_ + stage * sizeof(uint64_t));
    }
  }

  template <bool kMMnMajor, bool kNMnMajor>
  TL_INLINE void choose_width(float (&acc)[kAccumulators], uint32_t width, uint32_t k_tiles) {
    switch (width / 8) {
#define TL_CASE(n, ...)                                                                \
  case n / 8:                                                                          \
    if constexpr (n <= TL_HOPPER_MAX_WIDTH(kAccumulators, kSlices) && TL_HOPPER_HAS_WIDTH(n, kMMnMajor || kNMnMajor)) {  \
      run<n, kMMnMajor, kNMnMajor>(acc, k_tiles);                                      \
    }                                                                                  \
    break;
      TL_WGMMA_WIDTHS(TL_CASE)
#undef TL_CASE
    }
  }

  template <int kWidth, bool kMMnMajor, bool kNMnMajor>
  TL_INLINE void run(float (&acc)[kAccumulators], uint32_t k_tiles) {
    const tl_hopper_plan &plan = block_.plan;
    const uint32_t second_slice = plan.second_slice * (kLine / 16);
    uint32_t previous = 0, left_in_stage = 0, shared = 0;
#pragma unroll
    for (int slice = 0; slice < kSlices; slice++) {
      pin<kWidth / 2>(acc + slice * kEach);
    }
#pragma unroll 1
    for (uint32_t done = 0; done < k_tiles; done++, shared += block_.k_tile_bytes()) {
      const bool opens = left_in_stage == 0;
      if (opens) {
        left_in_stage = min(k_tiles - done, uint32_t{plan.depth});
        shared = block_.stage(stage_.index);
        wait_for_phase(block_.full(stage_.index), stage_.lap);
        if (block_.header.gathers) {
          fence_async_proxy();
        }
      }
      const uint32_t m_side = descriptor_at<kMMnMajor>(shared + consumer_ * kSlice * kLine);
      const uint32_t n_side = descriptor_at<kNMnMajor>(shared + plan.n_side_line * kLine);
      wgmma_fence();
#pragma unroll
      for (uint32_t step = 0; step < TL_HOPPER_K / 16; step++) {
#pragma unroll
        for (int slice = 0; slice < kSlices; slice++) {
          wgmma<Input, kWidth, kMMnMajor, kNMnMajor>(
              acc + slice * kEach, descriptor<kMMnMajor>(m_side + slice * second_slice, step),
              descriptor<kNMnMajor>(n_side, step));
        }
      }
      wgmma_commit();
      if (opens && done && !plan.eager) {
        wgmma_wait<1>();
        release(previous);
      }
      if (--left_in_stage == 0) {
        previous = stage_.index;
        stage_.advance(plan.stages);
        if (plan.eager) {
          wgmma_wait<0>();
          release(previous);
        }
      }
    }
    wgmma_wait<0>();
#pragma unroll
    for (int slice = 0; slice < kSlices; slice++) {
      pin<kWidth / 2>(acc + slice * kEach);
    }
    if (!plan.eager) {
      release(previous);
    }
  }

  const Block &block_;
  uint32_t consumer_;
  uint32_t empty_;  // The barriers of the block that this lane tells, or 0.
  Cursor stage_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_MAINLOOP_CUH_
