// Combining: adds up the experts' results for each token, with its routing weights.
#ifndef KERNELS_EXPERTS_COMBINE_CUH_
#define KERNELS_EXPERTS_COMBINE_CUH_

#include "kernels/common/global.cuh"
#include "kernels/experts/parameters.h"

namespace combining {

// The choices whose loads overlap.
constexpr uint32_t kInFlight = 8;

// The element is in the low bits.
TL_INLINE float widen(uint32_t type, uint32_t bits) {
  if (type != TL_COMBINE_F16) {
    return float_of(type == TL_COMBINE_BF16 ? bits << 16 : bits);
  }
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

// To a 16-bit type.
TL_INLINE uint32_t narrow(uint32_t type, float value) {
  uint16_t bits;
  if (type == TL_COMBINE_F16) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
  bits = value != value ? 0x7fff : (bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16;
#endif
  return bits;
}

struct Choices {
  uint32_t positions[kInFlight];
  float weights[kInFlight];
};

// Every load is issued before any is used.
template <uint32_t kType, class Bits>
TL_INLINE Choices load_choices_of(const tl_combine_parameter &layer, uint32_t first) {
  const uint64_t token = blockIdx.x;
  const uint64_t positions = layer.positions + (token * layer.chosen + first) * sizeof(uint32_t);
  const uint64_t weights = layer.weights + token * layer.weights_pitch + first * sizeof(Bits);
  Choices choices;
  Bits bits[kInFlight];
#pragma unroll
  for (uint32_t i = 0; i < kInFlight; i++) {
    choices.positions[i] = TL_SKIPPED;
    bits[i] = 0;
    if (first + i < layer.chosen) {
      choices.positions[i] = load_global<uint32_t>(positions + i * sizeof(uint32_t));
      bits[i] = load_global<Bits>(weights + i * sizeof(Bits));
    }
  }
#pragma unroll
  for (uint32_t i = 0; i < kInFlight; i++) {
    // A skipped pair's weight may be a NaN.
    choices.weights[i] = widen(kType, choices.positions[i] < layer.pairs ? bits[i] : 0);
  }
  return choices;
}

TL_INLINE Choices load_choices(const tl_combine_parameter &layer, uint32_t first) {
  switch (layer.weights_type) {
    case TL_COMBINE_BF16:
      return load_choices_of<TL_COMBINE_BF16, uint16_t>(layer, first);
    case TL_COMBINE_F16:
      return load_choices_of<TL_COMBINE_F16, uint16_t>(layer, first);
    default:
      return load_choices_of<TL_COMBINE_F32, uint32_t>(layer, first);
  }
}

template <uint32_t kType, uint32_t kLanes>
TL_INLINE void add_choices(const tl_combine_parameter &layer, const Choices &choices,
                           uint64_t results, float (&sums)[kLanes]) {
  uint4 vectors[kInFlight];
#pragma unroll
  for (uint32_t i = 0; i < kInFlight; i++) {
    vectors[i] = choices.positions[i] < layer.pairs
                     ? load_global<uint4>(results + choices.positions[i] * layer.results_pitch)
                     : uint4{0, 0, 0, 0};
  }
#pragma unroll
  for (uint32_t i = 0; i < kInFlight; i++) {
    const uint32_t words[] = {vectors[i].x, vectors[i].y, vectors[i].z, vectors[i].w};
#pragma unroll
    for (uint32_t lane = 0; lane < kLanes; lane++) {
      const uint32_t bits = kLanes == 4 ? words[lane % 4] : words[lane / 2] >> lane % 2 * 16;
      sums[lane] = fmaf(choices.weights[i], widen(kType, bits), sums[lane]);
    }
  }
}

template <uint32_t kType, uint32_t kLanes>
TL_INLINE void store_sums(const tl_combine_parameter &layer, uint32_t column,
                          const float (&sums)[kLanes]) {
  constexpr uint32_t kBytes = kType == TL_COMBINE_F32 ? 4 : 2;
  const uint64_t at = layer.output + blockIdx.x * layer.output_pitch + uint64_t{column} * kBytes;
  if (column + kLanes <= layer.hidden && at % TL_COMBINE_VECTOR_BYTES == 0) {
    uint32_t words[kLanes * kBytes / 4];
#pragma unroll
    for (uint32_t i = 0; i < kLanes * kBytes / 4; i++) {
      if constexpr (kBytes == 4) {
        words[i] = bits_of(sums[i]);
      } else {
        words[i] = narrow(kType, sums[2 * i]) | narrow(kType, sums[2 * i + 1]) << 16;
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kLanes * kBytes / 4; i += 4) {
      store_global(at + i * 4, uint4{words[i], words[i + 1], words[i + 2], words[i + 3]});
    }
    return;
  }
#pragma unroll
  for (uint32_t lane = 0; lane < kLanes; lane++) {
    if (column + lane < layer.hidden && kBytes == 4) {
      store_global(at + lane * kBytes, sums[lane]);
    } else if (column + lane < layer.hidden) {
      store_global(at + lane * kBytes, static_cast<uint16_t>(narrow(kType, sums[lane])));
    }
  }
}

template <uint32_t kType>
TL_INLINE void add_up(const tl_combine_parameter &layer) {
  constexpr uint32_t kLanes = kType == TL_COMBINE_F32 ? 4 : 8;
  const uint32_t vector = (blockIdx.z * gridDim.y + blockIdx.y) * blockDim.x + threadIdx.x;
  if (uint64_t{vector} * kLanes >= layer.hidden) {
    return;
  }
  const uint64_t results = layer.results + uint64_t{vector} * TL_COMBINE_VECTOR_BYTES;
  float sums[kLanes] = {};
  uint32_t first = 0;
#pragma unroll 1
  do {
    // The layer's matmuls let this launch start only once routing and all before it have ended.
    const Choices choices = load_choices(layer, first);
    wait_for_previous_grid();
    add_choices<kType>(layer, choices, results, sums);
    first += kInFlight;
  } while (first < layer.chosen);
  if (layer.output_type == TL_COMBINE_F32) {
    store_sums<TL_COMBINE_F32>(layer, vector * kLanes, sums);
  } else {
    store_sums<kType>(layer, vector * kLanes, sums);
  }
}

}  // namespace combining

#endif  // KERNELS_EXPERTS_COMBINE_CUH_
