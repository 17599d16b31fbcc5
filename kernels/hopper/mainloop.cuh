// A consumer's loop over the k of a tile.
#ifndef KERNELS_HOPPER_MAINLOOP_CUH_
#define KERNELS_HOPPER_MAINLOOP_CUH_

#include "kernels/hopper/block.cuh"
#include "kernels/hopper/wgmma.cuh"

namespace hopper {

// A consumer's side of the ring.
class Stages {
 public:
  TL_INLINE explicit Stages(const Block &block) : block_(block) {
    const uint32_t lane = threadIdx.x % 32;
    empty_ = lane < block.sharers() ? in_block(block.first_sharer() + lane, block.empty()) : 0;
  }

  // Waits for the next stage, and gives its address.
  TL_INLINE uint32_t open() const {
    wait_for_phase(ring_.full(), ring_.lap);
    show_gathered_rows();
    return ring_.memory;
  }

  // The address of the next stage, and whether open() would return at once. The warps of a consumer
  // may get different answers, so no wgmma instruction, not even a wait, may depend on that.
  TL_INLINE uint32_t next() const { return ring_.memory; }
  TL_INLINE bool has_arrived() const {
    return __all_sync(~0U, phase_has_ended(ring_.full(), ring_.lap));
  }

  // wgmma sees what cp.async has copied only after this.
  TL_INLINE void show_gathered_rows() const {
    if (block_.extras().rows) {
      fence_async_proxy();
    }
  }

  // Moves on. The stage stays this consumer's until the next release().
  TL_INLINE void close() {
    closed_ = empty_ ? empty_ + ring_.barrier : 0;
    ring_.advance(block_.plan);
  }

  // A stage is empty once the consumers of the whole team have left it. Were it only those of the
  // blocks that load into it, one that has no box to load could be lapped.
  TL_INLINE void release() {
    if (closed_) {
      arrive_in_cluster(closed_);
    }
    closed_ = 0;
  }

  // The stages follow the previous launch by themselves. A consumer calls this before it touches
  // device memory, which is usually not until its first epilogue.
  TL_INLINE void follow_previous_launch() {
    if (!follows_) {
      wait_for_operands(block_.header.common);
    }
    follows_ = true;
  }

  // For a consumer whose lines all lie outside the problem.
  TL_INLINE void skip(uint32_t k_tiles) {
#pragma unroll 1
    for (int left = k_tiles; left > 0; left -= block_.plan.depth) {
      open();
      __syncwarp();
      close();
      release();
    }
  }

 private:
  const Block &block_;
  uint32_t empty_;  // The barriers of the block that this lane tells, or 0.
  uint32_t closed_ = 0;
  bool follows_ = false;
  Ring ring_;
};

// For a B of 16 bits.
template <class Input, int kAccumulators, int kSlices>
class Mainloop {
 public:
  static constexpr bool kPacked = false;

  TL_INLINE Mainloop(const Block &block, Stages &stages, uint32_t consumer)
      : plan_(block.plan), stages_(stages), consumer_(consumer) {}

  // Leaves a product of at least `lines` lines of the N side at the start of each slice's
  // accumulators. The tile has k-tiles.
  TL_INLINE void multiply(float (&acc)[kAccumulators], const tl_hopper_tile &, uint32_t flags,
                          uint32_t lines, uint32_t k_tiles) {
    lines = max(lines, uint32_t{plan_.least_width});
    const bool a = tl_hopper_a_is_mn_major(flags), b = tl_hopper_b_is_mn_major(flags);
    const bool m_side = plan_.swapped ? b : a, n_side = plan_.swapped ? a : b;
    if (!a && !b) {
      choose_width<false, false>(acc, lines, k_tiles);
    } else if (!n_side) {
      choose_width<true, false>(acc, lines, k_tiles);
    } else if (!m_side) {
      choose_width<false, true>(acc, lines, k_tiles);
    } else {
      choose_width<true, true>(acc, lines, k_tiles);
    }
  }

  TL_INLINE void skip(uint32_t k_tiles) { stages_.skip(k_tiles); }

 private:
  static constexpr int kEach = kAccumulators / kSlices;

  template <bool kMnMajor>
  struct Has {
    static __host__ __device__ constexpr bool width(int n) {
      return n <= TL_HOPPER_MAX_WIDTH(kAccumulators, kSlices) &&
             n % TL_HOPPER_WIDTH_UNIT(n, kMnMajor, false) == 0;
    }
  };

  template <bool kMMnMajor, bool kNMnMajor>
  TL_INLINE void choose_width(float (&acc)[kAccumulators], uint32_t lines, uint32_t k_tiles) {
    constexpr bool kAny = kMMnMajor || kNMnMajor;
    with_width<Has<kAny>>(tl_hopper_width(lines, kAny, false), [&](auto width) {
      run<decltype(width)::value, kMMnMajor, kNMnMajor>(acc, k_tiles);
    });
  }

  template <int kWidth, bool kMMnMajor, bool kNMnMajor>
  TL_INLINE void run(float (&acc)[kAccumulators], uint32_t left) {
    constexpr bool kEager = kWidth <= TL_HOPPER_EAGER_WIDTH;
    const uint32_t m_offset = descriptor_at<kMMnMajor>(consumer_ * kSlice * kLine);
    const uint32_t n_offset = descriptor_at<kNMnMajor>(plan_.n_offset);
    const uint32_t second_slice = plan_.consumers * (kSlice * kLine / 16), step = plan_.m_step / 16;
    uint32_t adds = 0;
    pin_slices<kWidth, kSlices>(acc);
#pragma unroll 1
    do {
      uint32_t count = kWidth <= TL_HOPPER_DEEP_WIDTH ? min(left, uint32_t{plan_.depth}) : 1;
      left -= count;
      uint32_t at = descriptor_address(stages_.open());
#pragma unroll 1
      do {
        wgmma_fence();
#pragma unroll
        for (uint32_t i = 0; i < TL_HOPPER_K / 16; i++) {
#pragma unroll
          for (int slice = 0; slice < kSlices; slice++) {
            wgmma<Input, kWidth, kMMnMajor, kNMnMajor>(
                acc + slice * kEach, descriptor<kMMnMajor>(at + m_offset + slice * second_slice, i),
                descriptor<kNMnMajor>(at + n_offset, i), i ? 1 : adds);
          }
        }
        wgmma_commit();
        if constexpr (!kEager) {
          wgmma_wait<1>();
          stages_.release();
        }
        adds = 1;
        at += step;
      } while (--count);
      stages_.close();
      if constexpr (kEager) {
        wgmma_wait<0>();
        stages_.release();
      }
    } while (left);
    wgmma_wait<0>();
    pin_slices<kWidth, kSlices>(acc);
    stages_.release();
  }

  const tl_hopper_plan &plan_;
  Stages &stages_;
  uint32_t consumer_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_MAINLOOP_CUH_
