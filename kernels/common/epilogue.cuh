// Finishing and storing elements of C, for every kernel that nvcc builds.
#ifndef KERNELS_COMMON_EPILOGUE_CUH_
#define KERNELS_COMMON_EPILOGUE_CUH_

#include "kernels/common/finish.h"
#include "kernels/common/ptx.cuh"

TL_INLINE void add_to(float4 &total, float4 part) {
  total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
}

// Elements of C, one or four at a time.
template <class Type>
struct Output {
  static TL_INLINE float load(uint64_t at) { return Type::widen(load_global<uint16_t>(at)); }

  static TL_INLINE void store(uint64_t at, float value) {
    store_global(at, static_cast<uint16_t>(Type::narrow(value, 0)));
  }

  static TL_INLINE float4 load_four(uint64_t at) {
    const uint2 bits = load_global<uint2>(at);
    return {Type::widen(bits.x), Type::widen(bits.x >> 16), Type::widen(bits.y),
            Type::widen(bits.y >> 16)};
  }

  static TL_INLINE void store_four(uint64_t at, float4 values) {
    store_global(at, uint2{Type::narrow(values.x, values.y), Type::narrow(values.z, values.w)});
  }
};

template <>
struct Output<F32> {
  static TL_INLINE float load(uint64_t at) { return load_global<float>(at); }
  static TL_INLINE void store(uint64_t at, float value) { store_global(at, value); }
  static TL_INLINE float4 load_four(uint64_t at) { return load_global<float4>(at); }
  static TL_INLINE void store_four(uint64_t at, float4 values) { store_global(at, values); }
};

template <>
struct Output<Tf32> : Output<F32> {};

// An element on its way from memory: an f32 if it is `wide`, and else of 16 bits. Nothing waits for
// it before it is asked for its value.
struct Loaded {
  uint32_t word = 0, half = 0;

  template <class Input>
  TL_INLINE float as(bool wide) const {
    return wide ? float_of(word) : Input::widen(half);
  }
};

// These two have no branch, which the compiler would put around an ordinary access and its address.
TL_INLINE Loaded load_element(bool loads, bool wide, uint64_t at) {
  Loaded loaded;
  asm volatile(
      "{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;"
      "  @p ld.global.u32 %0, [%4]; @q ld.global.u16 %1, [%4]; }"
      : "+r"(loaded.word), "+r"(loaded.half)
      : "r"(uint32_t{loads && wide}), "r"(uint32_t{loads && !wide}), "l"(at)
      : "memory");
  return loaded;
}

template <class Input>
TL_INLINE void store_element(bool stores, bool wide, uint64_t at, float value) {
  asm volatile(
      "{ .reg .pred p, q; setp.ne.u32 p, %0, 0; setp.ne.u32 q, %1, 0;"
      "  @p st.global.f32 [%2], %3; @q st.global.u16 [%2], %4; }" ::"r"(uint32_t{stores && wide}),
      "r"(uint32_t{stores && !wide}), "l"(at), "f"(value), "r"(Input::narrow(value, 0))
      : "memory");
}

// The bias of an element of a tile that has TL_GEMM_BIAS.
template <class Input>
TL_INLINE float load_bias(uint64_t bias, uint32_t flags, uint32_t row, uint32_t column) {
  const uint64_t at = tl_gemm_bias_at(bias, flags, row, column);
  return flags & TL_GEMM_F32_BIAS ? Output<F32>::load(at) : Output<Input>::load(at);
}

// Finishes and stores four neighbouring columns, in every `row_step`-th row from `row`: at once if
// they are aligned and all inside C. `scaled_acc(row)` gives alpha times their accumulators.
template <class Input, class Type, int kUnroll, class ScaledAcc>
TL_INLINE void store_columns_as(const tl_gemm_tile &tile, uint32_t column, uint32_t row,
                                uint32_t row_step, ScaledAcc scaled_acc) {
  using C = Output<Type>;
  uint64_t at = tile.c + row * tile.c_pitch + column * Type::kBytes;
  const uint64_t step = row_step * tile.c_pitch;
  const float beta = tile.beta;
  const bool whole = column + 4 <= tile.n &&
                     tl_gemm_alignment(tile.flags, TL_GEMM_C_ALIGNMENT_SHIFT) >= 4 * Type::kBytes;
  if (whole && !(tile.flags & TL_GEMM_FUSED)) {
#pragma unroll kUnroll
    for (; row < tile.m; row += row_step, at += step) {
      float4 acc = scaled_acc(row);
      if (beta != 0) {
        const float4 old = C::load_four(at);
        acc = {fmaf(beta, old.x, acc.x), fmaf(beta, old.y, acc.y), fmaf(beta, old.z, acc.z),
               fmaf(beta, old.w, acc.w)};
      }
      C::store_four(at, acc);
    }
    return;
  }
  float bias[4] = {};
  bool needs_bias = tile.flags & TL_GEMM_BIAS;
#pragma unroll 1
  for (; row < tile.m; row += row_step, at += step) {
    const float4 four = scaled_acc(row);
    float acc[4] = {four.x, four.y, four.z, four.w}, old[4] = {};
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      if (needs_bias && column + i < tile.n) {
        bias[i] = load_bias<Input>(tile.bias, tile.flags, row, column + i);
      }
      if (beta != 0 && column + i < tile.n) {
        old[i] = C::load(at + i * Type::kBytes);
      }
    }
    needs_bias = tile.flags & TL_GEMM_BIAS_PER_ROW;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      acc[i] = tl_gemm_finish(acc[i], beta, old[i], bias[i], tile.flags);
    }
    if (whole) {
      C::store_four(at, {acc[0], acc[1], acc[2], acc[3]});
      continue;
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      if (column + i < tile.n) {
        C::store(at + i * Type::kBytes, acc[i]);
      }
    }
  }
}

template <class Input, int kUnroll, class ScaledAcc>
TL_INLINE void store_columns(const tl_gemm_tile &tile, uint32_t column, uint32_t row,
                             uint32_t row_step, ScaledAcc scaled_acc) {
  if (column >= tile.n) {
    return;
  }
  if (Input::kBytes == 4 || tile.flags & TL_GEMM_F32_OUTPUT) {
    store_columns_as<Input, F32, kUnroll>(tile, column, row, row_step, scaled_acc);
  } else {
    store_columns_as<Input, Input, kUnroll>(tile, column, row, row_step, scaled_acc);
  }
}

#endif  // KERNELS_COMMON_EPILOGUE_CUH_
