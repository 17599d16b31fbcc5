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
      : header_(block.header),
        plan_(block.plan),
        form_(block.extras().packed),
        stages_(stages),
        consumer_(consumer) {}

  // As in Mainloop.
  TL_INLINE void multiply(float (&acc)[kAccumulators], const tl_hopper_tile &tile, uint32_t flags,
                          uint32_t lines, uint32_t k_tiles) {
    const Work work = {tile, flags, tl_hopper_width(lines, false, true), k_tiles};
    // These are asked for now, and used at the end.
    float2 column_scales[kSlices];
#pragma unroll
    for (int slice = 0; slice < kSlices; slice++) {
      column_scales[slice] = form_.group_shift
                                 ? float2{1, 1}
                                 : load_global<float2>(slice_at(work, slice) + own_pair() * 8);
    }
    const bool one_a_scale =
        form_.format == TL_PACKED_FP8_BOTH && !header_.extras.a_scales_row_step;
    const float a_scale = one_a_scale ? load_global<float>(header_.extras.a_scales) : 1;
    choose_format(acc, work);
#pragma unroll
    for (int i = 0; i < kSlices * kMostSums; i++) {
      const float2 both = column_scales[i / kMostSums];
      acc[i / kMostSums * kEach + i % kMostSums] *= (i & 2 ? both.y : both.x) * a_scale;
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

  template <class Decoder>
  TL_INLINE void decode_with(float (&acc)[kAccumulators], const Work &work) {
    with_width<Has<0>>(work.width,
                       [&](auto width) { run<Decoder, decltype(width)::value>(acc, work); });
  }

  // The k from the tile's first cell on. Where the last cell has no second half, its first serves
  // again, against the zeros that TMA gives for A.
  TL_INLINE int k_left(const Work &work) const {
    return uniform(work.tile.k - work.tile.k_first * tl_hopper_k_tile(form_.format));
  }

  // One half is decoded while the one before it is multiplied. None is in flight from one cell to
  // the next, or ptxas would keep its registers from every other width and format. The sums that
  // a width does not use get their zeros after its loop, which needs their registers.
  template <class Decoder, int kWidth>
  TL_INLINE void run(float (&acc)[kAccumulators], const Work &work) {
    Decoder decoders[] = {Decoder(form_, slice_at(work, 0)),
                          Decoder(form_, slice_at(work, kSlices - 1))};
    const uint32_t m_offset = plan_.m_offset + consumer_ * plan_.slice_bytes,
                   second_slice = plan_.consumers * plan_.slice_bytes;
    uint32_t weights[2][16], left = work.k_tiles;
    int k = k_left(work);
    zero_sums<0, kWidth / 2, kSlices>(acc);
#pragma unroll 1
    do {
      uint32_t count = min(left, uint32_t{plan_.depth});
      left -= count;
      const uint32_t stage = stages_.open();
      uint32_t cell = stage + m_offset,
               n_side = descriptor_address(stage) + descriptor_at<false>(0);
#pragma unroll 1
      do {
        const uint32_t second_half = k > TL_PACKED_HALF_K ? Decoder::kHalfBytes : 0;
#pragma unroll
        for (int turn = 0; turn < 2 * kSlices; turn++) {
          const int half = turn / kSlices, slice = turn % kSlices;
          const uint32_t own = cell + slice * second_slice;
          decoders[slice].decode(own, own + form_.scale_bytes + half * second_half, half,
                                 weights[turn % 2]);
          pin_words(weights[turn % 2]);
          wgmma_fence();
#pragma unroll
          for (int step = 0; step < 4; step++) {
            wgmma_from_registers<Input, kWidth>(
                acc + slice * kEach, weights[turn % 2] + 4 * step,
                descriptor<false>(n_side + half * (plan_.n_step / 16), step));
          }
          wgmma_commit();
          turn + 1 < 2 * kSlices ? wgmma_wait<1>() : wgmma_wait<0>();
        }
        k -= TL_PACKED_CELL_K;
        cell += form_.cell_bytes;
        n_side += plan_.n_step / 8;
      } while (count -= 2);
      stages_.close();
      stages_.release();
    } while (left);
    pin_slices<kWidth, kSlices>(acc);
    zero_sums<kWidth / 2, kEach, kSlices>(acc);
  }

  template <int kWidth, bool kBlocks>
  TL_INLINE void run_fp8(float (&acc)[kAccumulators], const Work &work) {
    Fp8Mainloop<kAccumulators, kSlices, kWidth, kBlocks>(header_.extras, plan_, stages_, consumer_,
                                                         k_left(work))
        .run(acc, work.k_tiles);
  }

  const tl_hopper_header &header_;
  const tl_hopper_plan &plan_;
  const tl_packed_form &form_;
  Stages &stages_;
  uint32_t consumer_;
};

}  // namespace hopper

#endif  // KERNELS_HOPPER_PACKED_MAINLOOP_CUH_
