// Combining: adds up the experts' results for each token, with its routing weights.
#ifndef KERNELS_EXPERTS_COMBINE_CUH_
#define KERNELS_EXPERTS_COMBINE_CUH_

#include "kernels/experts/elements.cuh"

namespace combining {

// The choices whose loads overlap.
constexpr uint32_t kInFlight = 8;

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
#pragma unroll
    for (uint32_t lane = 0; lane < kLanes; lane++) {
      sums[lane] = fmaf(choices.weights[i], lane_of<kType>(vectors[i], lane), sums[lane]);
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
    if (column + lane < layer.hidden) {
      store_element(kType, at, lane, sums[lane]);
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
