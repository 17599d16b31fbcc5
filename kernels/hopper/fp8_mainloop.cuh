// A consumer's loop over the k of a tile with FP8 on both sides.
//
// The tensor cores' FP8 sums keep about 14 bits, so each cell's are promoted: added to sums in f32.
// One consumer promotes while the other's wgmmas run, and that leaves it no time for anything else.
// So it finds its next cell, and fetches scales, while its own wgmmas run.
#ifndef KERNELS_HOPPER_FP8_MAINLOOP_CUH_
#define KERNELS_HOPPER_FP8_MAINLOOP_CUH_

#include "kernels/hopper/cells.cuh"

namespace hopper {

// With `kBlocks`, A has a scale for each row of each cell.
template <int kAccumulators, int kSlices, int kWidth, bool kBlocks>
class Fp8Mainloop {
 public:
  // `place` is that of the next cell in the ring of scales.
  TL_INLINE Fp8Mainloop(const Block &block, Stages &stages, uint32_t &place)
      : extras_(block.extras()), plan_(block.plan), stages_(stages), place_(place) {}

  // It applies every scale but those that serve a whole column of B, or all of A.
  TL_INLINE void run(float (&acc)[kAccumulators], Cells<true> cells) {
    const uint32_t second_slice = plan_.consumers * plan_.slice_bytes;
    float sums[kWidth / 2] = {};
    zero_sums<0, kWidth / 2, kSlices>(acc);
    uint32_t row_scales = 0;
    bool more = true;
#pragma unroll 1
    do {
      __syncwarp();
      stages_.release();
      if (cells.is_late()) {
        cells.await();
      }
      row_scales = Block::stages() + plan_.scales_offset + threadIdx.x % 4 * 8 + place_;
#pragma unroll
      for (int slice = 0; slice < kSlices; slice++) {
        start(sums, cells, slice * second_slice / 16);
        const Scales scales = fetch_scales(cells.scales() + slice * second_slice, row_scales);
        if (slice + 1 == kSlices) {
          place_ += tl_hopper_scales_pitch(plan_.tile_m);
          place_ = place_ < plan_.scales_bytes ? place_ : 0;
          more = cells.step();
        }
        wgmma_wait<0>();
        if (slice + 1 == kSlices && cells.is_late()) {
          stages_.release();
        }
        pin<kWidth / 2>(sums);
        promote(acc + slice * kEach, sums, scales, row_scales);
      }
    } while (more);
    if (!kBlocks && extras_.a_scales_row_step) {
      scale_rows(acc, row_scales);
    }
    __syncwarp();
    stages_.release();
    zero_sums<kWidth / 2, kEach, kSlices>(acc);
  }

 private:
  static constexpr int kEach = kAccumulators / kSlices, kUnits = kWidth / 8;
  // The units of 8 rows whose scales there are registers for.
  static constexpr int kEarlyUnits = kUnits < 4 ? kUnits : 4;

  struct Scales {
    float block;
    float2 rows[kEarlyUnits];  // Times `block`.
  };

  static TL_INLINE void start(float *sums, const Cells<true> &cells, uint32_t offset) {
    const uint32_t plane_bytes = tl_packed_plane_bytes(TL_PACKED_FP8_BOTH);
    pin<kWidth / 2>(sums);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; step++) {
      wgmma_fp8<kWidth>(sums, cells.codes() + offset + step * plane_bytes / 16,
                        descriptor<false>(cells.n_side(), step), step != 0);
    }
    wgmma_commit();
  }

  static TL_INLINE float2 scales_of(uint32_t row_scales, int unit, float block) {
    const float2 rows = kBlocks ? shared_at<float2>(row_scales + unit * 32) : float2{1, 1};
    return {rows.x * block, rows.y * block};
  }

  TL_INLINE Scales fetch_scales(uint32_t cell, uint32_t row_scales) const {
    Scales scales = {extras_.packed.group_shift ? shared_at<float>(cell) : 1};
#pragma unroll
    for (int unit = 0; unit < kEarlyUnits; unit++) {
      scales.rows[unit] = scales_of(row_scales, unit, scales.block);
    }
    return scales;
  }

  static TL_INLINE void promote(float *acc, const float *sums, const Scales &scales,
                                uint32_t row_scales) {
#pragma unroll
    for (int unit = 0; unit < kUnits; unit++) {
      const float2 rows =
          unit < kEarlyUnits ? scales.rows[unit] : scales_of(row_scales, unit, scales.block);
#pragma unroll
      for (int i = unit * 4; i < unit * 4 + 4; i++) {
        acc[i] = fmaf(sums[i], i % 2 ? rows.y : rows.x, acc[i]);
      }
    }
  }

  static TL_INLINE void scale_rows(float (&acc)[kAccumulators], uint32_t row_scales) {
#pragma unroll
    for (int unit = 0; unit < kUnits; unit++) {
      const float2 rows = shared_at<float2>(row_scales + unit * 32);
#pragma unroll
      for (int i = 0; i < 4 * kSlices; i++) {
        acc[i / 4 * kEach + unit * 4 + i % 4] *= i % 2 ? rows.y : rows.x;
      }
    }
  }

  const tl_gemm_extras &extras_;
  const tl_hopper_plan &plan_;
  Stages &stages_;
  uint32_t &place_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_FP8_MAINLOOP_CUH_
