// An expert layer for one token. See token_parameter.h.
#ifndef KERNELS_EXPERTS_TOKEN_CUH_
#define KERNELS_EXPERTS_TOKEN_CUH_

#include "kernels/common/finish.h"
#include "kernels/experts/elements.cuh"
#include "kernels/experts/token_parameter.h"

namespace token {

constexpr uint32_t kWarp = TL_EXPERTS_WARP, kRows = TL_TOKEN_ROWS;

// The vectors of each row whose loads overlap.
constexpr uint32_t kInFlight = 2;

// Weights are read once, so they are the first to leave the caches.
TL_INLINE uint4 load_once(uint64_t address) {
  uint32_t x, y, z, w;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
               : "l"(address)
               : "memory");
  return uint4{x, y, z, w};
}

TL_INLINE float sum_of_warp(float value) {
#pragma unroll
  for (uint32_t distance = kWarp / 2; distance > 0; distance /= 2) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;"
                 : "=f"(other)
                 : "f"(value), "r"(distance));
    value += other;
  }
  return value;
}

// Widened with zeros, so a negative one is large.
TL_INLINE uint64_t load_id(const tl_token_parameter &layer, uint32_t choice) {
  const uint64_t at = layer.ids + choice * layer.id_bytes;
  return layer.id_bytes == sizeof(uint64_t) ? load_global<uint64_t>(at) : load_global<uint32_t>(at);
}

// A lane's part of k, in vectors.
struct Walk {
  uint32_t at, step, end;
};

// Whole warps call it, and every lane gets the sums. The first weights are loaded before the wait
// for the previous launch.
template <uint32_t kType>
TL_INLINE void multiply(uint64_t source, uint64_t (&rows)[kRows], Walk walk, float (&sums)[kRows]) {
#pragma unroll
  for (uint64_t &row : rows) {
    asm("" : "+l"(row));  // Or it is worked out again for every load.
  }
#pragma unroll 1
  do {
    uint4 weights[kInFlight][kRows], inputs[kInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kInFlight * kRows; i++) {
      const uint64_t at = walk.at + i / kRows * walk.step;
      weights[i / kRows][i % kRows] =
          at < walk.end ? load_once(rows[i % kRows] + at * sizeof(uint4)) : uint4{0, 0, 0, 0};
    }
    wait_for_previous_grid();
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; i++) {
      const uint64_t at = walk.at + i * walk.step;
      inputs[i] =
          at < walk.end ? load_global<uint4>(source + at * sizeof(uint4)) : uint4{0, 0, 0, 0};
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight * TL_TOKEN_UNIT; i++) {
      const uint32_t vector = i / TL_TOKEN_UNIT, lane = i % TL_TOKEN_UNIT;
#pragma unroll
      for (uint32_t row = 0; row < kRows; row++) {
        sums[row] = fmaf(lane_of<kType>(inputs[vector], lane),
                         lane_of<kType>(weights[vector][row], lane), sums[row]);
      }
    }
    walk.at += kInFlight * walk.step;
  } while (walk.at < walk.end);
#pragma unroll
  for (float &sum : sums) {
    sum = sum_of_warp(sum);
  }
}

// An index that is not constant would put the sums in local memory.
TL_INLINE float pick(const float (&sums)[kRows], uint32_t index) {
  return index & 2 ? (index & 1 ? sums[3] : sums[2]) : (index & 1 ? sums[1] : sums[0]);
}

TL_INLINE float load_bias(const tl_token_parameter &layer, uint64_t expert, uint32_t row) {
  return layer.flags & TL_GEMM_BIAS ? load_element(tl_token_bias_type(&layer), layer.bias,
                                                   tl_token_bias_index(&layer, expert, row))
                                    : 0;
}

// With a gate, a warp's rows are two gates and then their ups.
TL_INLINE uint32_t up_row(const tl_token_parameter &layer, uint32_t first, uint32_t index) {
  return layer.flags & TL_GEMM_GATED ? tl_gemm_gate_column(layer.flags, first + index % 2) +
                                           index / 2 * tl_gemm_up_distance(layer.flags, layer.n)
                                     : first + index;
}

template <uint32_t kType>
TL_INLINE void project_up(const tl_token_parameter &layer) {
  const bool gated = layer.flags & TL_GEMM_GATED;
  const uint32_t lane = threadIdx.x % kWarp, choice = blockIdx.y;
  const uint32_t columns = gated ? kRows / 2 : kRows;
  const uint32_t first = blockIdx.x * TL_TOKEN_UNIT + threadIdx.x / kWarp * columns;
  // In this order, so that the second kernel starts only once its routing and its B have been
  // written.
  wait_for_previous_grid();
  launch_dependents();
  const uint64_t expert = load_id(layer, choice);
  if (expert >= layer.experts) {
    return;
  }
  uint64_t rows[kRows];
#pragma unroll
  for (uint32_t i = 0; i < kRows; i++) {
    rows[i] = layer.b + expert * layer.b_stride + up_row(layer, first, i) * layer.b_pitch;
  }
  float sums[kRows] = {};
  multiply<kType>(layer.source, rows, {lane, kWarp, layer.k / TL_TOKEN_UNIT}, sums);
  if (lane < columns) {
    float value = pick(sums, lane) + load_bias(layer, expert, up_row(layer, first, lane));
    if (gated) {
      const float up =
          pick(sums, lane + 2) + load_bias(layer, expert, up_row(layer, first, lane + 2));
      value = tl_gemm_gate(value, layer.flags, layer.gate_alpha, layer.gate_limit) *
              tl_gemm_up(up, layer.flags, layer.gate_limit);
    } else {
      value = tl_gemm_activate(value, layer.flags);
    }
    store_element(kType, layer.target, uint64_t{choice} * layer.n + first + lane, value);
  }
}

// What a warp leaves for its block. A skipped choice has zeros.
struct Share {
  float sums[kRows];
  float weight;
};

template <uint32_t kType>
TL_INLINE float combine(const tl_token_parameter &layer, const Share *share, uint32_t column) {
  float total = 0;
#pragma unroll 1
  for (uint32_t choice = 0; choice < layer.chosen; choice++) {
    const float weight = share->weight;
    float sum = 0;
#pragma unroll 1
    for (uint32_t left = 1U << layer.share_shift; left > 0; left--, share++) {
      sum += share->sums[column];
    }
    total = fmaf(weight, widen(kType, narrow(kType, sum)), total);
  }
  return total;
}

template <uint32_t kType>
TL_INLINE void project_down(const tl_token_parameter &layer, Share *shares) {
  const uint32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const uint32_t choice = warp >> layer.share_shift, step = kWarp << layer.share_shift;
  const uint32_t first = blockIdx.x * kRows;
  launch_dependents();
  const uint64_t expert = load_id(layer, choice);
  const float weight = load_element(layer.weights_type, layer.weights, choice);
  const bool skipped = expert >= layer.experts;
  uint64_t rows[kRows];
#pragma unroll
  for (uint32_t i = 0; i < kRows; i++) {
    rows[i] = layer.b + expert * layer.b_stride + (first + i) * layer.b_pitch;
  }
  const Walk walk = {threadIdx.x & (step - 1), step, skipped ? 0 : layer.k / TL_TOKEN_UNIT};
  if (lane == 0) {
    shares[warp].weight = skipped ? 0 : weight;
  }
  float sums[kRows] = {};
  multiply<kType>(layer.source + uint64_t{choice} * layer.k * 2, rows, walk, sums);
  if (lane < kRows) {
    const bool leads = !skipped && walk.at < kWarp;
    shares[warp].sums[lane] =
        pick(sums, lane) + (leads ? load_bias(layer, expert, first + lane) : 0);
  }
  __syncthreads();
  if (threadIdx.x < kRows) {
    store_element(tl_token_target_type(&layer), layer.target, first + threadIdx.x,
                  combine<kType>(layer, shares, threadIdx.x));
  }
}

}  // namespace token

#endif  // KERNELS_EXPERTS_TOKEN_CUH_
