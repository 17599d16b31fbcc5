// The Hopper kernel's two ways out. A warp has 16 rows of accumulators, and sends them 64 columns
// at a time through shared memory of its own, so warps never wait for each other.
//
// Lane l holds, for each 8 columns j, accumulators[4j] and accumulators[4j + 1] at row l / 4 and
// columns 8j + 2(l % 4) and the next, and accumulators[4j + 2] and accumulators[4j + 3] eight rows
// below.
#ifndef KERNELS_HOPPER_EPILOGUE_CUH_
#define KERNELS_HOPPER_EPILOGUE_CUH_

#include "kernels/common/epilogue.cuh"
#include "kernels/common/finish.h"
#include "kernels/hopper/ptx.cuh"
#include "kernels/hopper/table.h"

namespace hopper {

constexpr uint32_t kChunk = TL_HOPPER_SPAN, kWarpRows = TL_HOPPER_STORE_ROWS;

// Asks for what a warp's epilogue will read, so that it arrives during the products.
TL_INLINE void prefetch_epilogue(const tl_hopper_tile &tile, uint32_t top) {
  const uint32_t lane = threadIdx.x % 32;
  if (tile.flags & TL_GEMM_BIAS && lane * 8 < tile.n) {
    prefetch_to_l1(tl_gemm_bias_at(tile.bias, tile.flags, top, lane * 8));
  }
  const uint32_t row = top + lane / 2, bytes = tile.n * (tile.flags & TL_GEMM_F32_OUTPUT ? 4 : 2);
  if (tile.beta != 0 && row < tile.m) {
#pragma unroll 1
    for (uint32_t byte = lane % 2 * 64; byte < bytes; byte += 128) {
      prefetch_to_l2(tile.c + row * tile.c_pitch + byte);
    }
  }
}

// A last chunk that would reach into the next tile repeats some columns instead.
template <int kN>
TL_INLINE uint32_t chunk_start(uint32_t chunk) {
  return min(chunk * kChunk, kN - kChunk);
}

template <uint32_t kActivation>
TL_INLINE void activate_if(uint32_t flags, float (&values)[kChunk / 2]) {
  if (tl_gemm_activation(flags) == kActivation) {
#pragma unroll
    for (float &value : values) {
      value = tl_gemm_activate(value, kActivation << TL_GEMM_ACTIVATION_SHIFT);
    }
  }
}

// Adds the bias of the columns from `left` on, of which each lane loads two, and activates.
template <class Input>
TL_INLINE void fuse_chunk(const tl_hopper_tile &tile, uint32_t left, float (&values)[kChunk / 2]) {
  const uint32_t lane = threadIdx.x % 32, flags = tile.flags;
  if (flags & TL_GEMM_BIAS) {
    const uint32_t column = min(left + 2 * lane, tile.n - 2);
    const float own[] = {load_bias<Input>(tile.bias, flags, 0, column),
                         load_bias<Input>(tile.bias, flags, 0, column + 1)};
#pragma unroll
    for (uint32_t i = 0; i < kChunk / 4; i++) {
      const uint32_t at = i / 2 * 4 + i % 2;
      const float bias = __shfl_sync(~0U, own[i % 2], i / 2 * 4 + lane % 4);
      // Never contracted with the scaling, so that every tile width gives the same bits.
      values[at] = __fadd_rn(values[at], bias);
      values[at + 2] = __fadd_rn(values[at + 2], bias);
    }
  }
  activate_if<TL_GEMM_RELU>(flags, values);
  activate_if<TL_GEMM_GELU>(flags, values);
  activate_if<TL_GEMM_GELU_TANH>(flags, values);
  activate_if<TL_GEMM_SILU>(flags, values);
}

// Finishes the accumulators in registers, and leaves the stores and the edges to TMA. The two
// halves of the staging take turns. With `kFused`, all chunks share one copy of the code.
template <class Input, int kN, bool kFused>
TL_INLINE void store_by_map(const float (&acc)[kN / 2], const tl_hopper_tile &tile, uint64_t map,
                            uint32_t top, uint32_t staging) {
  constexpr uint32_t kChunks = (kN + kChunk - 1) / kChunk;
  const uint32_t lane = threadIdx.x % 32;
  const float alpha = tile.alpha;
  const uint32_t row = tile.row + top, column = tile.column, entry = tile.entry, n = tile.n;
#pragma unroll(kFused ? 1 : kChunks)
  for (uint32_t chunk = 0; chunk < kChunks; chunk++) {
    const uint32_t left = chunk_start<kN>(chunk);
    const uint32_t buffer = staging + chunk % 2 * (TL_HOPPER_STAGING_BYTES / 2);
    if (chunk * kChunk >= n) {
      break;
    }
    float values[kChunk / 2];
#pragma unroll
    for (uint32_t source = 0; source < kChunks; source++) {
      if (source == 0 || source == chunk) {
#pragma unroll
        for (uint32_t i = 0; i < kChunk / 2; i++) {
          values[i] = acc[chunk_start<kN>(source) / 2 + i];
        }
      }
    }
#pragma unroll
    for (float &value : values) {
      value *= alpha;
    }
    if constexpr (kFused) {
      fuse_chunk<Input>(tile, left, values);
    }
    if (chunk == 0) {
      wait_for_box_reads<0>();
    } else {
      wait_for_box_reads<1>();
    }
    __syncwarp();
#pragma unroll
    for (uint32_t part = 0; part < kChunk / 16; part++) {
      uint32_t words[4];
#pragma unroll
      for (uint32_t i = 0; i < 4; i++) {
        words[i] = Input::narrow(values[part * 8 + i * 2], values[part * 8 + i * 2 + 1]);
      }
      store_matrices(buffer + lane % 16 * 128 + ((part * 2 + lane / 16) ^ lane % 8) * 16, words);
    }
    fence_for_tma();
    __syncwarp();
    if (lane == 0) {
      store_box(buffer, map, column + left, row, entry);
    }
  }
}

// Where four f32 accumulators lie in the staging. The swizzle spreads a warp's writes over the
// banks.
TL_INLINE uint32_t staged_at(uint32_t staging, uint32_t row, uint32_t four) {
  return staging + row * kChunk * 4 + (four ^ row % 4 * 2) * 16;
}

// A lane finishes four columns of every other row. Without `whole`, it takes them one at a time.
template <class Input, class Type>
TL_INLINE void finish_chunk(const tl_hopper_tile &tile, uint32_t top, uint32_t left,
                            uint32_t staging) {
  using C = Output<Type>;
  const uint32_t four = threadIdx.x % 16, first_row = threadIdx.x % 32 / 16;
  const uint32_t column = left + four * 4;
  if (column >= tile.n) {
    return;
  }
  const uint32_t rows = min(tile.m - top, kWarpRows), columns = min(tile.n - column, 4U);
  const uint32_t flags = tile.flags;
  const uint64_t pitch = tile.c_pitch, bias = tile.bias;
  const uint64_t corner = tile.c + top * pitch + column * Type::kBytes;
  const float alpha = tile.alpha, beta = tile.beta;
  const bool biased = flags & TL_GEMM_BIAS;
  const bool whole =
      columns == 4 && tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT) >= 4 * Type::kBytes;
  const auto bias_at = [&](uint32_t row, uint32_t i) {
    return load_bias<Input>(bias, flags, top + row, column + i);
  };
  // Or the compiler would keep every row's address in a register for the whole kernel, and spill.
  asm volatile("" : "+r"(staging));
  if (!whole || flags & TL_GEMM_BIAS_PER_ROW) {
#pragma unroll 1
    for (uint32_t row = first_row; row < rows; row += 2) {
#pragma unroll 1
      for (uint32_t i = 0; i < columns; i++) {
        const uint64_t at = corner + row * pitch + i * Type::kBytes;
        const float sum = shared_at<float>(staged_at(staging, row, four) + i * 4);
        C::store(at, tl_gemm_finish(alpha * sum, beta, beta != 0 ? C::load(at) : 0,
                                    biased ? bias_at(row, i) : 0, flags));
      }
    }
    return;
  }
  const float4 added =
      biased ? float4{bias_at(0, 0), bias_at(0, 1), bias_at(0, 2), bias_at(0, 3)} : float4{};
  // All of the old values are asked for at once, since nothing else hides their latency.
  float4 values[kWarpRows / 2];
#pragma unroll
  for (uint32_t i = 0; i < kWarpRows / 2; i++) {
    const uint32_t row = first_row + 2 * i;
    values[i] = beta != 0 && row < rows ? C::load_four(corner + row * pitch) : float4{};
  }
#pragma unroll
  for (uint32_t i = 0; i < kWarpRows / 2; i++) {
    const float4 sum = shared_at<float4>(staged_at(staging, first_row + 2 * i, four));
    const float4 old = values[i];
    values[i] = {tl_gemm_finish(alpha * sum.x, beta, old.x, added.x, flags & TL_GEMM_BIAS),
                 tl_gemm_finish(alpha * sum.y, beta, old.y, added.y, flags & TL_GEMM_BIAS),
                 tl_gemm_finish(alpha * sum.z, beta, old.z, added.z, flags & TL_GEMM_BIAS),
                 tl_gemm_finish(alpha * sum.w, beta, old.w, added.w, flags & TL_GEMM_BIAS)};
  }
  if (flags & TL_GEMM_FUSED & ~TL_GEMM_BIAS) {
    // One copy of the activations' code serves all rows: the values pass by it in turn.
#pragma unroll 1
    for (uint32_t turn = 0; turn < kWarpRows / 2; turn++) {
      const float4 next = values[0];
#pragma unroll
      for (uint32_t i = 1; i < kWarpRows / 2; i++) {
        values[i - 1] = values[i];
      }
      values[kWarpRows / 2 - 1] = {tl_gemm_activate(next.x, flags), tl_gemm_activate(next.y, flags),
                                   tl_gemm_activate(next.z, flags),
                                   tl_gemm_activate(next.w, flags)};
    }
  }
#pragma unroll
  for (uint32_t i = 0; i < kWarpRows / 2; i++) {
    if (first_row + 2 * i < rows) {
      C::store_four(corner + (first_row + 2 * i) * pitch, values[i]);
    }
  }
}

// Every other case: f32 output, beta, a bias for each row, or a C that a map cannot describe.
template <class Input, int kN>
TL_INLINE void store_by_lanes(const float (&acc)[kN / 2], const tl_hopper_tile &tile, uint32_t top,
                              uint32_t staging) {
  const uint32_t lane = threadIdx.x % 32;
  wait_for_box_reads<0>();
#pragma unroll 1
  for (uint32_t left = 0; left < tile.n; left += kChunk) {
    __syncwarp();
#pragma unroll
    for (uint32_t chunk = 0; chunk < kN; chunk += kChunk) {
      if (chunk == left) {
#pragma unroll
        for (uint32_t i = 0; i < min(kChunk, kN - chunk) / 2; i += 2) {
          const uint32_t at = staged_at(staging, lane / 4 + i % 4 * 4, i / 4 * 2 + lane % 4 / 2);
          shared_at<float2>(at + lane % 2 * 8) = {acc[chunk / 2 + i], acc[chunk / 2 + i + 1]};
        }
      }
    }
    __syncwarp();
    if (tile.flags & TL_GEMM_F32_OUTPUT) {
      finish_chunk<Input, F32>(tile, top, left, staging);
    } else {
      finish_chunk<Input, Input>(tile, top, left, staging);
    }
  }
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_EPILOGUE_CUH_
