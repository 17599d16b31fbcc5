// The epilogue of every matmul kernel. Warps leave alpha times their sums in shared memory, in
// whatever order suits them; the block then adds the slices, finishes them, and stores whole rows.
#ifndef KERNELS_EPILOGUE_CUH_
#define KERNELS_EPILOGUE_CUH_

#include "kernels/finish.h"
#include "kernels/ptx.cuh"
#include "kernels/shapes.h"

template <class Shape>
TL_INLINE uint32_t sums_offset(uint32_t slice, uint32_t row, uint32_t column) {
  return ((slice * Shape::kM + row) * TL_SUMS_PITCH(Shape::kN) + column) * 4;
}

TL_INLINE void add_to(float4 &total, float4 part) {
  total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
}

// Adds in a fixed order, so that results repeat.
template <class Shape>
TL_INLINE float4 add_slices(uint32_t row, uint32_t column) {
  float4 total = shared_at<float4>(shared_base() + sums_offset<Shape>(0, row, column));
#pragma unroll
  for (int slice = 1; slice < Shape::kSlices; slice++) {
    add_to(total, shared_at<float4>(shared_base() + sums_offset<Shape>(slice, row, column)));
  }
  return total;
}

// Adds the sums of the cluster's other blocks to the first slice of its first block, in rank order.
template <class Shape>
TL_INLINE void add_splits(uint32_t rank, uint32_t splits, uint32_t rows) {
  constexpr uint32_t kRowThreads = Shape::kN / 4, kRowStep = Shape::kThreads / kRowThreads;
  const uint32_t first_row = threadIdx.x / kRowThreads, column = threadIdx.x % kRowThreads * 4;
  for (uint32_t row = first_row; rank != 0 && row < rows; row += kRowStep) {
    shared_at<float4>(shared_base() + sums_offset<Shape>(0, row, column)) =
        add_slices<Shape>(row, column);
  }
  sync_cluster_blocks();
  for (uint32_t row = first_row; rank == 0 && row < rows; row += kRowStep) {
    const uint32_t at = shared_base() + sums_offset<Shape>(0, row, column);
    float4 total = shared_at<float4>(at);
    for (uint32_t other = 1; other < splits; other++) {
      add_to(total, load_from_block(other, at));
    }
    shared_at<float4>(at) = total;
  }
  // A block's shared memory must outlast the reads of it.
  sync_cluster_blocks();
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

// The bias of an element of a tile that has TL_GEMM_BIAS.
template <class Input>
TL_INLINE float load_bias(uint64_t bias, uint32_t flags, uint32_t row, uint32_t column) {
  const uint64_t at = tl_gemm_bias_at(bias, flags, row, column);
  return flags & TL_GEMM_F32_BIAS ? Output<F32>::load(at) : Output<Input>::load(at);
}

// Finishes and stores four neighbouring columns, in every `row_step`-th row from `row`: at once if
// they are aligned and all inside C. `scaled_sums(row)` gives alpha times their sums.
template <class Input, class Type, int kUnroll, class ScaledSums>
TL_INLINE void store_columns_as(const tl_gemm_tile &tile, uint32_t column, uint32_t row,
                                uint32_t row_step, ScaledSums scaled_sums) {
  using C = Output<Type>;
  uint64_t at = tile.c + row * tile.c_pitch + column * Type::kBytes;
  const uint64_t step = row_step * tile.c_pitch;
  const float beta = tile.beta;
  const bool whole = column + 4 <= tile.n &&
                     tl_gemm_alignment(tile.flags, TL_GEMM_C_ALIGNMENT_SHIFT) >= 4 * Type::kBytes;
  if (whole && !(tile.flags & TL_GEMM_FUSED)) {
#pragma unroll kUnroll
    for (; row < tile.m; row += row_step, at += step) {
      float4 sums = scaled_sums(row);
      if (beta != 0) {
        const float4 old = C::load_four(at);
        sums = {fmaf(beta, old.x, sums.x), fmaf(beta, old.y, sums.y), fmaf(beta, old.z, sums.z),
                fmaf(beta, old.w, sums.w)};
      }
      C::store_four(at, sums);
    }
    return;
  }
  float bias[4] = {};
  bool needs_bias = tile.flags & TL_GEMM_BIAS;
#pragma unroll 1
  for (; row < tile.m; row += row_step, at += step) {
    const float4 four = scaled_sums(row);
    float sums[4] = {four.x, four.y, four.z, four.w}, old[4] = {};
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
      sums[i] = tl_gemm_finish(sums[i], beta, old[i], bias[i], tile.flags);
    }
    if (whole) {
      C::store_four(at, {sums[0], sums[1], sums[2], sums[3]});
      continue;
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
      if (column + i < tile.n) {
        C::store(at + i * Type::kBytes, sums[i]);
      }
    }
  }
}

template <class Input, int kUnroll, class ScaledSums>
TL_INLINE void store_columns(const tl_gemm_tile &tile, uint32_t column, uint32_t row,
                             uint32_t row_step, ScaledSums scaled_sums) {
  if (column >= tile.n) {
    return;
  }
  if (Input::kBytes == 4 || tile.flags & TL_GEMM_F32_OUTPUT) {
    store_columns_as<Input, F32, kUnroll>(tile, column, row, row_step, scaled_sums);
  } else {
    store_columns_as<Input, Input, kUnroll>(tile, column, row, row_step, scaled_sums);
  }
}

template <class Shape>
TL_INLINE void store_tile(const tl_gemm_tile &tile) {
  constexpr uint32_t kRowThreads = Shape::kN / 4;
  const uint32_t column = threadIdx.x % kRowThreads * 4;
  store_columns<typename Shape::Input, 2>(
      tile, column, threadIdx.x / kRowThreads, Shape::kThreads / kRowThreads,
      [column](uint32_t row) { return add_slices<Shape>(row, column); });
}

#endif  // KERNELS_EPILOGUE_CUH_
