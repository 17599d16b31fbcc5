// A consumer's loop over the k of a tile whose B is packed. The weights are on the M side.
#ifndef KERNELS_HOPPER_PACKED_MAINLOOP_CUH_
#define KERNELS_HOPPER_PACKED_MAINLOOP_CUH_

#include "kernels/hopper/decoders.cuh"
#include "kernels/hopper/fp8_mainloop.cuh"

namespace hopper {

template <class Input, int kAccumulators, int kSlices>
class PackedMainloop {
 public:
  static constexpr bool kPacked = true;

  TL_INLINE PackedMainloop(const Block &block, Stages &stages, uint32_t consumer)
      : block_(block),
        header_(block.header),
        plan_(block.plan),
        form_(block.extras().packed),
        stages_(stages),
        consumer_(consumer) {}

  // As in Mainloop.
  TL_INLINE void multiply(float (&acc)[kAccumulators], const tl_hopper_tile &tile, uint32_t flags,
                          uint32_t lines, uint32_t k_tiles) {
    const Work work = {tile, flags, tl_hopper_width(lines, false, true), k_tiles};
    const bool one_a_scale =
        form_.format == TL_PACKED_FP8_BOTH && !header_.extras.a_scales_row_step;
    // Scales that are used at the end wait in L1, since there are no registers for them.
    const bool scales_at_end = one_a_scale || !form_.group_shift;
    if (scales_at_end) {
      stages_.follow_previous_launch();
#pragma unroll
      for (int slice = 0; slice < kSlices; slice++) {
        prefetch_to_l1(column_scales_at(work, slice));
      }
      prefetch_to_l1(one_a_scale ? header_.extras.a_scales : header_.b);
    }
    choose_format(acc, work);
    if (scales_at_end) {
      scale_columns(acc, work, one_a_scale ? load_global<float>(header_.extras.a_scales) : 1);
    }
  }

  TL_INLINE void skip(uint32_t k_tiles) {
    stages_.skip(k_tiles);
    if (const uint32_t ring = plan_.scales_bytes) {
      const uint32_t pitch = tl_hopper_scales_pitch(plan_.tile_m);
      scales_place_ = uniform((scales_place_ + k_tiles % (ring / pitch) * pitch) % ring);
    }
  }

 private:
  static constexpr int kEach = kAccumulators / kSlices;
  static constexpr int kMostSums = TL_HOPPER_MAX_PACKED_WIDTH(kAccumulators, kSlices, 0) / 2;

  struct Work {
    const tl_hopper_tile &tile;
    uint32_t flags, width, k_tiles;
  };

  template <int kFormat>
  struct Has {
    static __host__ __device__ constexpr bool width(int n) {
      return n <= TL_HOPPER_MAX_PACKED_WIDTH(kAccumulators, kSlices, kFormat) &&
             n % TL_HOPPER_WIDTH_UNIT(n, false, true) == 0;
    }
  };

  TL_INLINE uint32_t box_of(int slice) const { return slice * plan_.consumers + consumer_; }

  TL_INLINE uint64_t slice_at(const Work &work, int slice) const {
    const uint32_t up_distance = work.flags & TL_GEMM_CONCATENATED ? work.tile.up_distance : 0;
    const uint32_t line = tl_hopper_box_line(work.tile.b, box_of(slice), up_distance);
    return header_.b + work.tile.b.entry * header_.b_stride +
           min(line / kSlice, header_.b_slices - 1) * header_.b_pitch;
  }

  TL_INLINE uint64_t column_scales_at(const Work &work, int slice) const {
    return slice_at(work, slice) + own_pair() * 8;
  }

  TL_INLINE void scale_columns(float (&acc)[kAccumulators], const Work &work, float a_scale) const {
    float2 scales[kSlices];
#pragma unroll
    for (int slice = 0; slice < kSlices; slice++) {
      scales[slice] =
          form_.group_shift ? float2{1, 1} : load_global<float2>(column_scales_at(work, slice));
    }
#pragma unroll
    for (int i = 0; i < kMostSums && (i != 8 || work.width > 16); i++) {
#pragma unroll
      for (int slice = 0; slice < kSlices; slice++) {
        acc[slice * kEach + i] *= (i & 2 ? scales[slice].y : scales[slice].x) * a_scale;
      }
    }
  }

  TL_INLINE void choose_format(float (&acc)[kAccumulators], const Work &work) {
    if (form_.format == TL_PACKED_INT4) {
      const bool general = form_.zero_points || form_.group_shift < 6;
      general ? decode_with<Int4<Input, true>>(acc, work)
              : decode_with<Int4<Input, false>>(acc, work);
    } else if (form_.format == TL_PACKED_MXFP4) {
      decode_with<Mxfp4<Input>>(acc, work);
    } else if (form_.format == TL_PACKED_FP8) {
      form_.group_shift ? decode_with<Fp8<Input, true>>(acc, work)
                        : decode_with<Fp8<Input, false>>(acc, work);
    } else {
      with_width<Has<TL_PACKED_FP8_BOTH>>(work.width, [&](auto width) {
        header_.extras.a_scales_cell_step ? run_fp8<decltype(width)::value, true>(acc, work)
                                          : run_fp8<decltype(width)::value, false>(acc, work);
      });
    }
  }

  template <class Format>
  TL_INLINE void decode_with(float (&acc)[kAccumulators], const Work &work) {
    with_width<Has<0>>(work.width,
                       [&](auto width) { run<Format, decltype(width)::value>(acc, work); });
  }

  // One half is decoded while the one before it is multiplied. None is in flight from one cell to
  // the next, or ptxas would keep its registers from every other width and format. The sums that
  // a width does not use get their zeros after its loop, which needs their registers.
  template <class Format, int kWidth>
  TL_INLINE void run(float (&acc)[kAccumulators], const Work &work) {
    constexpr int kTurns = 2 * kSlices;
    Format decoders[] = {Format(form_, slice_at(work, 0)),
                         Format(form_, slice_at(work, kSlices - 1))};
    const uint32_t second_slice = plan_.consumers * plan_.slice_bytes;
    uint32_t weights[2][16] = {};
    zero_sums<0, kWidth / 2, kSlices>(acc);
    Cells<false> cells(block_, stages_, consumer_, work.k_tiles);
    const auto decode = [&](int turn) {
      const uint32_t half = turn / kSlices, offset = turn % kSlices * second_slice;
      decoders[turn % kSlices].decode(cells.scales() + offset, cells.codes() + offset, half,
                                      weights[turn % 2]);
      pin_words(weights[turn % 2]);
    };
    bool more = true;
#pragma unroll 1
    do {
      if (cells.is_late()) {
        cells.await();
        decode(0);
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; turn++) {
        const uint32_t n_side = cells.n_side() + turn / kSlices * (plan_.n_step / 16);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < 4; step++) {
          wgmma_from_registers<Input, kWidth>(acc + turn % kSlices * kEach,
                                              weights[turn % 2] + 4 * step,
                                              descriptor<false>(n_side, step));
        }
        wgmma_commit();
        if (turn + 1 == kTurns) {
          more = cells.step();
        }
        wgmma_wait<1>();
        if (turn + 1 < kTurns || !cells.is_late()) {
          decode((turn + 1) % kTurns);
        }
      }
      // Without a branch here, ptxas would move the wait in front of the decoding.
      if (cells.starts_stage()) {
        stages_.show_gathered_rows();
      }
      wgmma_wait<0>();
      stages_.release();
    } while (more);
    pin_slices<kWidth, kSlices>(acc);
    zero_sums<kWidth / 2, kEach, kSlices>(acc);
  }

  template <int kWidth, bool kBlocks>
  TL_INLINE void run_fp8(float (&acc)[kAccumulators], const Work &work) {
    Fp8Mainloop<kAccumulators, kSlices, kWidth, kBlocks>(block_, stages_, scales_place_)
        .run(acc, {block_, stages_, consumer_, work.k_tiles});
  }

  const Block &block_;
  const tl_hopper_header &header_;
  const tl_hopper_plan &plan_;
  const tl_packed_form &form_;
  Stages &stages_;
  uint32_t consumer_;
  uint32_t scales_place_ = 0;  // Of the next cell, in the ring of scales.
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_PACKED_MAINLOOP_CUH_
