// The portable family, which takes every matmul. Both compilers build it, clang as plain PTX for
// sm_50. Every type is widened into shared memory, and each sum
// is a chain of fused multiply-adds in order of k.
#include "kernels/common/global.cuh"
// After global.cuh, which defines fmaf.
#include "kernels/common/finish.h"
#include "kernels/tiled/shapes.h"

namespace {

constexpr uint32_t kSide = TL_PORTABLE_SIDE, kThreads = TL_PORTABLE_THREADS, kDepth = 16;
constexpr uint32_t kPatch = 4, kPatches = kSide / kPatch, kShare = kSide * kDepth / kThreads;
static_assert(kPatches * kPatches == kThreads, "a thread has one square patch of the tile");

struct F32 {
  static constexpr uint32_t kBytes = 4;
  static TL_INLINE float load(uint64_t at) { return load_global<float>(at); }
  static TL_INLINE void store(uint64_t at, float value) { store_global(at, value); }
};

struct F16 {
  static constexpr uint32_t kBytes = 2;

  static TL_INLINE float load(uint64_t at) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(load_global<uint16_t>(at)));
    return value;
  }

  static TL_INLINE void store(uint64_t at, float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    store_global(at, bits);
  }
};

struct Bf16 {
  static constexpr uint32_t kBytes = 2;

  static TL_INLINE float load(uint64_t at) {
    return float_of(uint32_t{load_global<uint16_t>(at)} << 16);
  }

  static TL_INLINE void store(uint64_t at, float value) {
    const uint32_t bits = bits_of(value);
    const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_global<uint16_t>(at, value != value ? 0x7fff : rounded);
  }
};

// An operand's part of one step along k, as [k][across]. The padding spreads stores over the banks.
struct alignas(16) Panel {
  float values[kDepth][kSide + 4];
};

// Neighbouring threads read neighbouring elements. Whatever lies outside the operand becomes zero.
// `element` gives the value at a line of the tile and a k.
template <int kUnroll, class Element>
TL_INLINE void load_panel(bool along_k, uint32_t extent, uint32_t k_done, uint32_t k_end,
                          Panel &out, Element element) {
#pragma unroll kUnroll
  for (uint32_t i = 0; i < kShare; i++) {
    const uint32_t index = i * kThreads + threadIdx.x;
    const uint32_t across = along_k ? index / kDepth : index % kSide;
    const uint32_t depth = along_k ? index % kDepth : index / kSide;
    out.values[depth][across] =
        across < extent && k_done + depth < k_end ? element(across, k_done + depth) : 0;
  }
}

template <class Input>
TL_INLINE float load_element(uint64_t address, uint64_t pitch, bool along_k, uint64_t line,
                             uint64_t k) {
  return Input::load(address + (along_k ? line : k) * pitch + (along_k ? k : line) * Input::kBytes);
}

template <class Input>
TL_INLINE void load_a(const tl_gemm_tile &tile, const tl_gemm_extras *extras, uint32_t format,
                      uint32_t done, Panel &out) {
  const bool along_k = !(tile.flags & TL_GEMM_A_TRANSPOSED);
  if (format == TL_PACKED_FP8_BOTH) {
    return load_panel<1>(true, tile.m, done, tile.k, out, [&](uint32_t row, uint32_t k) {
      return tl_e4m3_widen(load_global<uint8_t>(tile.a + row * tile.a_pitch + k)) *
             F32::load(extras->a_scales + tl_gemm_a_scale_offset(extras, tile.first_row + row, k));
    });
  }
  load_panel<kShare>(along_k, tile.m, done, tile.k, out, [&](uint32_t row, uint32_t k) {
    if (tile.rows) {
      row = tl_gemm_source_row(extras, load_global<uint32_t>(tile.rows + row * sizeof row));
    }
    return load_element<Input>(tile.a, tile.a_pitch, along_k, row, k);
  });
}

template <class Input>
TL_INLINE void load_b(const tl_gemm_tile &tile, const tl_gemm_extras *extras, uint32_t format,
                      uint32_t distance, uint32_t done, Panel &out) {
  const bool along_k = tile.flags & TL_GEMM_B_TRANSPOSED;
  if (format) {
    return load_panel<1>(true, tile.n, done, tile.k, out, [&](uint32_t line, uint32_t k) {
      const uint32_t column = tile.first_column + tl_gemm_gate_column(tile.flags, line) + distance;
      const char *slice = global_at<const char>(tile.b + column / TL_PACKED_COLUMNS * tile.b_pitch);
      return tl_packed_weight(extras->packed, slice, column, k);
    });
  }
  load_panel<kShare>(along_k, tile.n, done, tile.k, out, [&](uint32_t line, uint32_t k) {
    return load_element<Input>(tile.b, tile.b_pitch, along_k,
                               tl_gemm_gate_column(tile.flags, line) + distance, k);
  });
}

// Adds a patch of the tile's product to `acc`. For the ups of a gate, `distance` leads to them.
template <class Input>
TL_INLINE void multiply(const tl_gemm_tile &tile, const tl_gemm_extras *extras, uint32_t distance,
                        uint32_t row, uint32_t column, float (&acc)[kPatch * kPatch]) {
  __shared__ Panel a, b;
  const uint32_t format = Input::kBytes == 2 && extras ? extras->packed.format : 0;
  for (uint32_t done = 0; done < tile.k; done += kDepth) {
    load_a<Input>(tile, extras, format, done, a);
    load_b<Input>(tile, extras, format, distance, done, b);
    __syncthreads();
#pragma unroll
    for (uint32_t k = 0; k < kDepth; k++) {
#pragma unroll
      for (uint32_t i = 0; i < kPatch * kPatch; i++) {
        acc[i] = fmaf(a.values[k][row + i / kPatch], b.values[k][column + i % kPatch], acc[i]);
      }
    }
    __syncthreads();
  }
}

// `column` is one of B.
template <class Input>
TL_INLINE float bias_of(const tl_gemm_tile &tile, uint32_t row, uint32_t column) {
  const uint64_t at = tl_gemm_bias_at(tile.bias, tile.flags, row, column);
  return !(tile.flags & TL_GEMM_BIAS)    ? 0
         : tile.flags & TL_GEMM_F32_BIAS ? F32::load(at)
                                         : Input::load(at);
}

template <class Input>
TL_INLINE void store_element(const tl_gemm_tile &tile, const tl_gemm_extras *extras, uint32_t row,
                             uint32_t column, float sum, float up) {
  const bool wide = tile.flags & TL_GEMM_F32_OUTPUT;
  const uint64_t at = tile.c + row * tile.c_pitch + column * (wide ? 4 : Input::kBytes);
  const uint32_t gate = tl_gemm_gate_column(tile.flags, column);
  const float bias = bias_of<Input>(tile, row, gate);
  float value;
  if (tile.flags & TL_GEMM_GATED) {
    value = tl_gemm_finish_gated(
        tile.alpha * sum + bias,
        tile.alpha * up + bias_of<Input>(tile, row, gate + tile.up_distance), tile.flags, extras);
  } else {
    const float old = tile.beta == 0 ? 0 : wide ? F32::load(at) : Input::load(at);
    value = tl_gemm_finish(tile.alpha * sum, tile.beta, old, bias, tile.flags);
  }
  wide ? F32::store(at, value) : Input::store(at, value);
}

template <class Input>
TL_INLINE void run_tile(const tl_gemm_tile &tile, const tl_gemm_extras *extras) {
  const uint32_t row = threadIdx.x / kPatches * kPatch, column = threadIdx.x % kPatches * kPatch;
  float sums[kPatch * kPatch] = {}, ups[kPatch * kPatch] = {};
  multiply<Input>(tile, extras, 0, row, column, sums);
  if (tile.flags & TL_GEMM_GATED) {
    multiply<Input>(tile, extras, tile.up_distance, row, column, ups);
  }
#pragma unroll
  for (uint32_t i = 0; i < kPatch * kPatch; i++) {
    if (row + i / kPatch < tile.m && column + i % kPatch < tile.n) {
      store_element<Input>(tile, extras, row + i / kPatch, column + i % kPatch, sums[i], ups[i]);
    }
  }
}

TL_INLINE uint32_t find_problem(const tl_gemm_header &header, const char *table, uint32_t tile) {
  if (header.tiles_each) {
    return tile / header.tiles_each;
  }
  const auto *starts = reinterpret_cast<const uint32_t *>(table + tl_gemm_starts_offset(&header));
  uint32_t low = 0, high = header.count;
  while (high - low > 1) {
    const uint32_t middle = (low + high) / 2;
    (starts[middle] <= tile ? low : high) = middle;
  }
  return low;
}

}  // namespace

struct alignas(16) Parameter {
  uint32_t words[TL_GEMM_CLASS_BYTES_0 / 4];
};

// This PTX cannot point at a parameter, so the block works from a copy in shared memory.
template <class Input>
TL_INLINE void run_block(const Parameter &parameter) {
  __shared__ Parameter copy;
  static_assert(sizeof copy <= 4 * kThreads, "a thread copies one word");
  if (threadIdx.x < sizeof copy / 4) {
    copy.words[threadIdx.x] = parameter.words[threadIdx.x];
  }
  __syncthreads();
  const auto *header = reinterpret_cast<const tl_gemm_header *>(&copy);
  const char *table = header->table ? reinterpret_cast<const char *>(header->table)
                                    : reinterpret_cast<const char *>(header + 1);
  run_tile<Input>(
      tl_gemm_locate(header, table, find_problem(*header, table, blockIdx.x), blockIdx.x, kSide,
                     kSide, Input::kBytes, group_offsets(*header, table), true),
      header->has_extras ? tl_gemm_extras_of(header, table) : nullptr);
}

#define ENTRY(name, Input)                                                                    \
  extern "C" __global__ void __launch_bounds__(kThreads, 2) name(const Parameter parameter) { \
    run_block<Input>(parameter);                                                              \
  }
ENTRY(tl_portable_f32_0, F32)
ENTRY(tl_portable_f16_0, F16)
ENTRY(tl_portable_bf16_0, Bf16)
