// The kernels that pack and unpack weights, and quantise activations. Both compilers build this
// file.
#include "kernels/common/global.cuh"
#include "kernels/narrow/quantize.h"

namespace {

constexpr uint32_t kWarp = 32, kWarps = TL_NARROW_THREADS / kWarp, kEach = TL_PACKED_CELL_K / kWarp;

TL_INLINE uint64_t own_index() { return uint64_t{blockIdx.x} * TL_NARROW_THREADS + threadIdx.x; }
TL_INLINE uint64_t all_threads() { return uint64_t{gridDim.x} * TL_NARROW_THREADS; }

TL_INLINE float largest_of_warp(float value) {
#pragma unroll
  for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;"
                 : "=f"(other)
                 : "f"(value), "r"(distance));
    value = tl_quantize_larger(value, other);
  }
  return value;
}

// A warp's 128 elements of a row, from `first`.
struct Block {
  float values[kEach];

  TL_INLINE Block(const tl_quantize_parameter &work, uint32_t row, uint32_t first) {
    const char *input = global_at<const char>(work.input + row * work.input_pitch);
#pragma unroll
    for (uint32_t i = 0; i < kEach; i++) {
      const uint32_t k = first + i * kWarp + threadIdx.x % kWarp;
      values[i] = k < work.shape.k ? tl_narrow_load(work.shape.type, input, k) : 0;
    }
  }

  TL_INLINE float larger_than(float largest) const {
#pragma unroll
    for (const float value : values) {
      largest = tl_quantize_larger(largest, value);
    }
    return largest;
  }

  TL_INLINE void store(const tl_quantize_parameter &work, uint32_t row, uint32_t first,
                       float scale) const {
#pragma unroll
    for (uint32_t i = 0; i < kEach; i++) {
      const uint32_t k = first + i * kWarp + threadIdx.x % kWarp;
      if (k < work.shape.k) {
        store_global(work.output + row * work.output_pitch + k, tl_e4m3_narrow(values[i] / scale));
      }
    }
  }
};

TL_INLINE float scale_of_row(const tl_quantize_parameter &work, uint32_t row) {
  __shared__ float of_warps[kWarps];
  float largest = 0;
#pragma unroll 4
  for (uint32_t k = threadIdx.x / kWarp * TL_PACKED_CELL_K; k < work.shape.k;
       k += kWarps * TL_PACKED_CELL_K) {
    largest = Block(work, row, k).larger_than(largest);
  }
  largest = largest_of_warp(largest);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) {
    of_warps[threadIdx.x / kWarp] = largest;
  }
  __syncthreads();
  const float scale = tl_quantize_scale(largest_of_warp(of_warps[threadIdx.x % kWarps]));
  if (threadIdx.x == 0) {
    store_global(work.scales + row * sizeof scale, scale);
  }
  return scale;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(TL_NARROW_THREADS)
    tl_pack(const tl_pack_parameter pack) {
  const char *const sources[] = {global_at<const char>(pack.sources[0]),
                                 global_at<const char>(pack.sources[1]),
                                 global_at<const char>(pack.sources[2])};
  tl_pack_words(&pack, sources, global_at<uint32_t>(pack.target), own_index(), all_threads());
}

extern "C" __global__ void __launch_bounds__(TL_NARROW_THREADS)
    tl_unpack(const tl_pack_parameter pack) {
  tl_unpack_weights(&pack.shape, global_at<const char>(pack.sources[0]),
                    global_at<char>(pack.target), own_index(), all_threads());
}

extern "C" __global__ void __launch_bounds__(TL_NARROW_THREADS)
    tl_quantize(const tl_quantize_parameter work) {
  launch_dependents();
  wait_for_previous_grid();
  const uint32_t scaling = work.shape.scaling,
                 blocks = tl_gemm_ceil_div(work.shape.k, TL_PACKED_CELL_K);
  for (uint32_t row = blockIdx.x; row < work.shape.m; row += gridDim.x) {
    float scale = scaling == TL_QUANTIZE_ROW      ? scale_of_row(work, row)
                  : scaling == TL_QUANTIZE_TENSOR ? load_global<float>(work.scales)
                                                  : 0;
    for (uint32_t i = blockIdx.y * kWarps + threadIdx.x / kWarp; i < blocks;
         i += gridDim.y * kWarps) {
      const Block block(work, row, i * TL_PACKED_CELL_K);
      if (scaling == TL_QUANTIZE_BLOCK) {
        scale = tl_quantize_scale(largest_of_warp(block.larger_than(0)));
        if (threadIdx.x % kWarp == 0) {
          store_global(work.scales + (uint64_t{row} * blocks + i) * sizeof scale, scale);
        }
      }
      block.store(work, row, i * TL_PACKED_CELL_K, scale);
    }
  }
}
