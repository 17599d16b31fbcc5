// The epilogue of a tile of few rows, straight from the accumulators. Its time is that of its
// instructions, so it has few. It gives the same bits as epilogue.cuh, which has their layout.
#ifndef KERNELS_HOPPER_DIRECT_CUH_
#define KERNELS_HOPPER_DIRECT_CUH_

#include "kernels/common/epilogue.cuh"
#include "kernels/hopper/split_k.cuh"

namespace hopper {

// Applies the activation to `count` values, which is 8 or else all.
template <uint32_t kValues, uint32_t kActivation = TL_GEMM_RELU>
TL_INLINE void activate(float *values, uint32_t flags, uint32_t count,
                        const tl_gemm_extras &extras) {
  if (kActivation == TL_GEMM_RELU && !tl_gemm_activation(flags)) {
    return;
  }
  // Otherwise the tests would become a jump table, which is never in the cache by now.
  asm volatile("" : "+r"(flags));
  if (tl_gemm_activation(flags) == kActivation) {
#pragma unroll
    for (uint32_t i = 0; i < kValues && (i != 8 || count > 8); i++) {
      values[i] = tl_gemm_gate(values[i], kActivation << TL_GEMM_ACTIVATION_SHIFT,
                               extras.gate_alpha, extras.gate_limit);
    }
  } else if constexpr (kActivation < TL_GEMM_CLAMPED_SILU) {
    activate<kValues, kActivation + 1>(values, flags, count, extras);
  }
}

// A thread's four elements of a unit of 8 rows: two neighbouring rows, of two columns 8 apart.
template <class Input>
class Quad {
 public:
  TL_INLINE Quad(const tl_hopper_tile &tile, uint32_t flags, uint32_t row, uint32_t rows,
                 uint32_t column)
      : tile_(tile), flags_(flags), row_(row), column_(column) {
    const uint32_t bytes = flags & TL_GEMM_F32_OUTPUT ? 4 : 2;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      exists_[i] = row + i % 2 < rows && column + i / 2 * 8 < tile.n;
      at_[i] = tile.c + (row + i % 2) * tile.c_pitch + (column + i / 2 * 8) * bytes;
    }
  }

  TL_INLINE void store(const float *sums, const tl_gemm_extras &extras) const {
    float values[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      values[i] = __fmul_rn(sums[i], tile_.alpha);
    }
    if (flags_ & TL_GEMM_FUSED || tile_.beta != 0) {
      add_old_and_bias(values);
      activate<4>(values, flags_, 4, extras);
    }
    const bool wide = flags_ & TL_GEMM_F32_OUTPUT;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      store_element<Input>(exists_[i], wide, at_[i], values[i]);
    }
  }

 private:
  static TL_INLINE float load(bool loads, bool wide, uint64_t at) {
    return load_element(loads, wide, at).as<Input>(wide);
  }

  TL_INLINE void add_old_and_bias(float (&values)[4]) const {
    const float beta = tile_.beta;
    const bool has_bias = flags_ & TL_GEMM_BIAS;
    float old[4], bias[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      old[i] = load(exists_[i] && beta != 0, flags_ & TL_GEMM_F32_OUTPUT, at_[i]);
      bias[i] = load(exists_[i] && has_bias, flags_ & TL_GEMM_F32_BIAS,
                     tl_gemm_bias_at(tile_.bias, flags_, row_ + i % 2, column_ + i / 2 * 8));
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      const float sum = beta != 0 ? fmaf(beta, old[i], values[i]) : values[i];
      values[i] = has_bias ? __fadd_rn(sum, bias[i]) : sum;
    }
  }

  const tl_hopper_tile &tile_;
  uint32_t flags_, row_, column_;
  bool exists_[4];
  uint64_t at_[4];
};

// For a swapped tile with no gate, and at most TL_HOPPER_DIRECT_LINES rows in `range`. `column` is
// the thread's first, and its second slice is `slice_step` further.
template <class Input, int kSlices, int kAccumulators>
TL_INLINE void store_directly(const float (&acc)[kAccumulators], const tl_hopper_tile &tile,
                              uint32_t flags, const tl_gemm_extras &extras, uint32_t column,
                              uint32_t slice_step, Range range) {
  static_assert(TL_HOPPER_DIRECT_LINES == 16);
  const uint32_t units = (range.end - range.first + 7) / 8;
#pragma unroll 1
  for (uint32_t i = 0; i < units * kSlices; i++) {
    const uint32_t unit = i / kSlices, slice = i % kSlices;
    float sums[4];
#pragma unroll
    for (uint32_t j = 0; j < 4; j++) {
      const float *second = acc + (kSlices - 1) * kAccumulators / kSlices;
      sums[j] = slice ? (unit ? second[4 + j] : second[j]) : (unit ? acc[4 + j] : acc[j]);
    }
    Quad<Input>(tile, flags, range.first + unit * 8 + threadIdx.x % 4 * 2, range.end,
                column + slice * slice_step)
        .store(sums, extras);
  }
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_DIRECT_CUH_
