// A consumer's loop over the k of a tile with FP8 on both sides.
//
// The tensor cores' FP8 sums keep about 14 bits, so each cell's are promoted: added to sums in f32.
// One consumer promotes while the other's wgmmas run, and that leaves it no time for anything else.
// So it finds its next cell, and fetches scales, while its own wgmmas run.
#ifndef KERNELS_HOPPER_FP8_MAINLOOP_CUH_
#define KERNELS_HOPPER_FP8_MAINLOOP_CUH_

#include "kernels/hopper/mainloop.cuh"

namespace hopper {

// With `kBlocks`, A has a scale for each row of each cell.
template <int kAccumulators, int kSlices, int kWidth, bool kBlocks>
class Fp8Mainloop {
 public:
  // `k` is what remains of the problem's from the tile's first cell.
  TL_INLINE Fp8Mainloop(const tl_gemm_extras &extras, const tl_hopper_plan &plan, Stages &stages,
                        uint32_t consumer, int k)
      : extras_(extras), plan_(plan), stages_(stages), consumer_(consumer), k_(k) {}

  // It applies every scale but those that serve a whole column of B, or all of A.
  TL_INLINE void run(float (&acc)[kAccumulators], uint32_t cells) {
    const uint32_t second_slice = plan_.consumers * plan_.slice_bytes;
    float sums[kWidth / 2] = {};
    zero_sums<0, kWidth / 2, kSlices>(acc);
    open_stage();
    uint32_t row_scales = 0;
#pragma unroll 1
    do {
      __syncwarp();
      stages_.release();
      row_scales = cell_.row_scales + threadIdx.x % 4 * 8;
#pragma unroll
      for (int slice = 0; slice < kSlices; slice++) {
        start(sums, slice * second_slice / 16);
        const Scales scales = fetch_scales(cell_.start + slice * second_slice, row_scales);
        if (slice + 1 == kSlices) {
          next_cell(--cells);
        }
        wgmma_wait<0>();
        pin<kWidth / 2>(sums);
        promote(acc + slice * kEach, sums, scales, row_scales);
      }
    } while (cells);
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

  // Of the consumer's first slice.
  struct Cell {
    uint32_t start, row_scales;  // In shared memory.
    uint32_t codes, n_side;      // The low words of descriptors.
    uint32_t second_half;  // What adds to `codes`. A short last cell's first half serves again.
  };

  struct Scales {
    float block;
    float2 rows[kEarlyUnits];  // Times `block`.
  };

  TL_INLINE void enter(uint32_t start, uint32_t row_scales, uint32_t n_side) {
    cell_ = {start, row_scales, fp8_descriptor(start + extras_.packed.scale_bytes), n_side,
             k_ > TL_PACKED_HALF_K ? 2U * TL_PACKED_PLANE_BYTES / 16 : 0};
    k_ -= TL_PACKED_CELL_K;
  }

  TL_INLINE void open_stage() {
    const uint32_t stage = stages_.open_ungathered();
    left_in_stage_ = plan_.depth;
    enter(stage + plan_.m_offset + consumer_ * plan_.slice_bytes, stage + plan_.scales_offset,
          descriptor_address(stage) + descriptor_at<false>(0));
  }

  TL_INLINE void next_cell(uint32_t left_in_tile) {
    if (--left_in_stage_ && left_in_tile) {
      enter(cell_.start + extras_.packed.cell_bytes, cell_.row_scales + plan_.tile_m * 4,
            cell_.n_side + plan_.n_step / 16);
      return;
    }
    stages_.close();
    if (left_in_tile) {
      open_stage();
    }
  }

  TL_INLINE void start(float *sums, uint32_t offset) const {
    pin<kWidth / 2>(sums);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; step++) {
      const uint32_t plane = step / 2 * cell_.second_half + step % 2 * (TL_PACKED_PLANE_BYTES / 16);
      wgmma_fp8<kWidth>(sums, cell_.codes + offset + plane, descriptor<false>(cell_.n_side, step),
                        step != 0);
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
  uint32_t consumer_;
  int k_;
  uint32_t left_in_stage_;
  Cell cell_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_FP8_MAINLOOP_CUH_
