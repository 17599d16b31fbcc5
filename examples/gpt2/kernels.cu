// Everything in GPT-2 that is not a matmul. kernels.h describes each kernel.
#include <cuda_bf16.h>

#include <cfloat>

#include "examples/gpt2/kernels.h"

namespace {

using bf16 = __nv_bfloat16;

constexpr uint32_t kWarp = 32, kAllLanes = ~0U;

// PDL: waits for the previous kernel, as TL_KERNEL_WAITS_ITSELF requires, and lets the next launch.
__device__ void wait_for_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Every thread gets the result. The block is whole warps, and `neutral` changes no result.
template <class Combine>
__device__ float reduce_block(float value, float neutral, Combine combine) {
  __shared__ float of_warps[kWarp];
  const auto reduce_warp = [&](float own) {
    for (uint32_t distance = kWarp / 2; distance; distance /= 2) {
      own = combine(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    return own;
  };
  const uint32_t lane = threadIdx.x % kWarp;
  value = reduce_warp(value);
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 0) {
    of_warps[threadIdx.x / kWarp] = value;
  }
  __syncthreads();
  return reduce_warp(lane < blockDim.x / kWarp ? of_warps[lane] : neutral);
}

__device__ float block_sum(float value) {
  return reduce_block(value, 0, [](float a, float b) { return a + b; });
}

__device__ float block_max(float value) {
  return reduce_block(value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
}

__device__ float load(gpt2_shape shape, const void *array, uint64_t index) {
  return shape.bf16 ? float(static_cast<const bf16 *>(array)[index])
                    : static_cast<const float *>(array)[index];
}

__device__ void store(gpt2_shape shape, void *array, uint64_t index, float value) {
  if (shape.bf16) {
    static_cast<bf16 *>(array)[index] = value;
  } else {
    static_cast<float *>(array)[index] = value;
  }
}

// One thread's columns of a head.
template <class T>
struct alignas(16) Piece {
  T at[GPT2_PER_THREAD];
};

// With kWhole, `count` is all of a piece or none, and the address is aligned.
template <bool kWhole, class T>
__device__ Piece<T> load_piece(const T *from, int count) {
  Piece<T> piece = {};
  if constexpr (kWhole) {
    for (uint32_t i = 0; i < sizeof piece / 16 && count > 0; i++) {
      reinterpret_cast<uint4 *>(&piece)[i] = reinterpret_cast<const uint4 *>(from)[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < GPT2_PER_THREAD; i++) {
      piece.at[i] = i < count ? from[i] : T(0.0F);
    }
  }
  return piece;
}

// Online softmax: a weighted sum of values, with weights relative to the highest score so far.
struct Mixture {
  float highest = -FLT_MAX, weights = 0, sums[GPT2_PER_THREAD] = {};

  __device__ void raise_to(float score) {
    const float factor = expf(highest - score);
    highest = score;
    weights *= factor;
    for (float &sum : sums) {
      sum *= factor;
    }
  }

  template <class T>
  __device__ void add(float score, const Piece<T> &value) {
    raise_to(fmaxf(highest, score));
    const float weight = expf(score - highest);
    weights += weight;
    for (int i = 0; i < GPT2_PER_THREAD; i++) {
      sums[i] += weight * float(value.at[i]);
    }
  }
};

// Reduces the partial softmax sums of the block's groups of `lanes` threads.
template <class T>
__device__ void store_mixtures(Mixture own, uint32_t lanes, uint32_t head_width, T *out) {
  constexpr uint32_t kWarps = GPT2_ATTEND_THREADS / kWarp;
  __shared__ float of_warps[kWarps][GPT2_MAX_HEAD_WIDTH];
  own.raise_to(block_max(own.highest));
  for (uint32_t distance = lanes; distance < kWarp; distance *= 2) {
    for (float &sum : own.sums) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
  }
  if (threadIdx.x % kWarp < lanes) {
    for (int i = 0; i < GPT2_PER_THREAD; i++) {
      of_warps[threadIdx.x / kWarp][threadIdx.x % kWarp * GPT2_PER_THREAD + i] = own.sums[i];
    }
  }
  // Its barrier also publishes of_warps.
  const float weights = block_sum(threadIdx.x % lanes == 0 ? own.weights : 0);
  if (threadIdx.x < head_width) {
    float sum = 0;
    for (uint32_t warp = 0; warp < kWarps; warp++) {
      sum += of_warps[warp][threadIdx.x];
    }
    out[threadIdx.x] = sum / weights;
  }
}

// A team is a group of adjacent threads that spans the head's columns. Teams split the positions.
// The step's own keys and values are read from qkv, so no block needs what another one caches.
template <class T, bool kWhole>
__device__ void attend(gpt2_shape shape, uint32_t layer, const uint32_t *position,
                       const void *qkv_rows, void *cache_rows, void *out) {
  constexpr uint32_t kInFlight = 8 / sizeof(T);  // Positions that a team loads before it uses one.
  const uint32_t width = shape.width, head_width = width / shape.heads;
  const uint64_t row = blockIdx.x, head = blockIdx.y * head_width;
  const T *qkv = static_cast<const T *>(qkv_rows) + head;
  T *cache = static_cast<T *>(cache_rows) + head;
  uint32_t lanes = 1;
  while (lanes * GPT2_PER_THREAD < head_width) {
    lanes *= 2;
  }
  const uint32_t team = threadIdx.x / lanes, teams = GPT2_ATTEND_THREADS / lanes;
  const int column = threadIdx.x % lanes * GPT2_PER_THREAD, count = int(head_width) - column;
  const float scale = 1 / sqrtf(head_width);

  wait_for_turn();
  const uint32_t start = *position, last = start + row;
  const Piece<T> query = load_piece<kWhole>(qkv + row * 3 * width + column, count);
  if (threadIdx.x < 2 * head_width) {
    const uint32_t at = threadIdx.x / head_width * width + threadIdx.x % head_width;
    cache[gpt2_cache_index(shape, last, layer) + at] = qkv[(row * 3 + 1) * width + at];
  }
  Mixture mixture;
  for (uint32_t first = 0; first <= last; first += kInFlight * teams) {
    Piece<T> keys[kInFlight], values[kInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; i++) {
      const uint64_t at = min(first + i * teams + team, last);
      const T *key = at < start ? cache + gpt2_cache_index(shape, at, layer)
                                : qkv + ((at - start) * 3 + 1) * width;
      keys[i] = load_piece<kWhole>(key + column, count);
      values[i] = load_piece<kWhole>(key + width + column, count);
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; i++) {
      float score = 0;
      for (int j = 0; j < GPT2_PER_THREAD; j++) {
        score += float(query.at[j]) * float(keys[i].at[j]);
      }
      for (uint32_t distance = 1; distance < lanes; distance *= 2) {
        score += __shfl_xor_sync(kAllLanes, score, distance);
      }
      if (first + i * teams + team <= last) {
        mixture.add(score * scale, values[i]);
      }
    }
  }
  store_mixtures(mixture, lanes, head_width, static_cast<T *>(out) + row * width + head);
}

}  // namespace

extern "C" __global__ void gpt2_embed(gpt2_shape shape, const uint32_t *position,
                                      const uint32_t *tokens, const void *token_embedding,
                                      const void *position_embedding, float *x) {
  wait_for_turn();
  const uint64_t row = blockIdx.x, at = *position + row, token = tokens[at];
  for (uint32_t i = threadIdx.x; i < shape.width; i += blockDim.x) {
    x[row * shape.width + i] = load(shape, token_embedding, token * shape.width + i) +
                               load(shape, position_embedding, at * shape.width + i);
  }
}

extern "C" __global__ void __launch_bounds__(GPT2_MAX_THREADS)
    gpt2_normalize(gpt2_shape shape, const float *x, const float *gain, const float *bias,
                   void *out) {
  const uint64_t row = uint64_t{blockIdx.x} * shape.width;
  float values[GPT2_PER_THREAD] = {}, gains[GPT2_PER_THREAD], biases[GPT2_PER_THREAD];
  const auto for_own_columns = [&](auto visit) {
#pragma unroll
    for (uint32_t i = 0; i < GPT2_PER_THREAD; i++) {
      if (const uint32_t column = i * blockDim.x + threadIdx.x; column < shape.width) {
        visit(i, column);
      }
    }
  };
  wait_for_turn();
  // All loads start together, so the kernel waits for memory once.
  for_own_columns([&](uint32_t i, uint32_t column) {
    values[i] = x[row + column];
    gains[i] = gain[column];
    biases[i] = bias[column];
  });
  float sum = 0, squares = 0;
  for_own_columns([&](uint32_t i, uint32_t) { sum += values[i]; });
  const float mean = block_sum(sum) / shape.width;
  for_own_columns(
      [&](uint32_t i, uint32_t) { squares += (values[i] - mean) * (values[i] - mean); });
  const float scale = rsqrtf(block_sum(squares) / shape.width + shape.epsilon);
  for_own_columns([&](uint32_t i, uint32_t column) {
    store(shape, out, row + column, (values[i] - mean) * scale * gains[i] + biases[i]);
  });
}

extern "C" __global__ void __launch_bounds__(GPT2_ATTEND_THREADS)
    gpt2_attend(gpt2_shape shape, uint32_t layer, const uint32_t *position, const void *qkv,
                void *cache, void *out) {
  const bool whole = shape.width / shape.heads % GPT2_PER_THREAD == 0;
  if (shape.bf16) {
    whole ? attend<bf16, true>(shape, layer, position, qkv, cache, out)
          : attend<bf16, false>(shape, layer, position, qkv, cache, out);
  } else {
    whole ? attend<float, true>(shape, layer, position, qkv, cache, out)
          : attend<float, false>(shape, layer, position, qkv, cache, out);
  }
}

extern "C" __global__ void __launch_bounds__(GPT2_MAX_THREADS)
    gpt2_pick(gpt2_shape shape, uint32_t rows, const float *logits, uint32_t *position,
              uint32_t *tokens, gpt2_choice *picks) {
  wait_for_turn();
  gpt2_choice own = {0, -INFINITY};
#pragma unroll 16
  for (uint32_t token = threadIdx.x; token < shape.vocabulary; token += GPT2_MAX_THREADS) {
    const float logit = fminf(logits[token], INFINITY);  // A NaN gives the other operand.
    if (logit > own.logit) {
      own = {token, logit};
    }
  }
  // Tokens are below 2^24, so a float holds them exactly.
  const float best = block_max(own.logit);
  const uint32_t token = -block_max(own.logit == best ? -float(own.token) : -INFINITY);
  if (threadIdx.x == 0) {
    const uint32_t next = *position += rows;
    tokens[next] = token;
    picks[next] = {token, best};
  }
}
