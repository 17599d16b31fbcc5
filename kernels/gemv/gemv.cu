// The GEMV kernel: a few rows times small weights, where the time is that of the instructions
// between one launch's end and the next one's. The weights arrive before the wait for the previous
// launch. After it come one load of A, a few mmas, one barrier, and one element for each thread.
//
// The weights are the first operand of mma.sync, and the rows its 8 columns. Any order of k serves
// if both have it, so a lane takes 8 neighbouring elements of A for the two mmas of a step.
#include "kernels/common/epilogue.cuh"
#include "kernels/gemv/parameter.h"

namespace {

constexpr uint32_t kSteps = TL_GEMV_MOST_STEPS, kHalfBytes = TL_GEMV_STEP_BYTES / 2;

// A warp's weights. For each step, a lane copies two chunks of 16 bytes.
template <bool kAlongK>
class Weights {
 public:
  TL_INLINE Weights(const tl_gemm_tile &tile, uint32_t shared) : tile_(tile), shared_(shared) {}

  TL_INLINE void prefetch(uint32_t k) const {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
      prefetch_to_l2(chunk_at(k, half).address);
    }
  }

  TL_INLINE void copy(uint32_t step, uint32_t k) const {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
      const Chunk chunk = chunk_at(k, half);
      copy_chunk_start(place(step, half), chunk.address, chunk.bytes);
    }
  }

  TL_INLINE void load(uint32_t step, uint32_t (&out)[2][4]) const {
    if constexpr (kAlongK) {
      const uint4 low = shared_at<uint4>(place(step, 0)), high = shared_at<uint4>(place(step, 1));
      const uint32_t words[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
#pragma unroll
      for (uint32_t i = 0; i < 8; i++) {
        out[i / 4][i % 4] = words[i];
      }
    } else {
      load_matrices<true>(place(step, 0), out[0]);
      load_matrices<true>(place(step, 1), out[1]);
    }
  }

 private:
  struct Chunk {
    uint64_t address;
    uint32_t bytes;  // That lie in B. The rest become zeros.
  };

  TL_INLINE uint32_t place(uint32_t step, uint32_t half) const {
    return shared_ + step * TL_GEMV_STEP_BYTES + half * kHalfBytes + threadIdx.x % 32 * 16;
  }

  // Along k, a lane copies what it will use. Otherwise it copies the row that it gives to ldmatrix.
  TL_INLINE Chunk chunk_at(uint32_t k, uint32_t half) const {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t column = kAlongK ? lane / 4 + half * 8 : lane / 8 % 2 * 8;
    k += kAlongK ? lane % 4 * 8 : lane % 8 / 2 * 8 + half * 4 + lane / 16 * 2 + lane % 2;
    if (k >= tile_.k || column >= tile_.n) {
      return {tile_.b, 0};
    }
    return kAlongK ? Chunk{tile_.b + column * tile_.b_pitch + k * 2, 16}
                   : Chunk{tile_.b + k * tile_.b_pitch + column * 2, min(tile_.n - column, 8U) * 2};
  }

  const tl_gemm_tile &tile_;
  uint32_t shared_;
};

// The element of C that a thread finishes, if it has one.
template <class Input>
class Element {
 public:
  TL_INLINE explicit Element(const tl_gemm_tile &tile)
      : tile_(tile),
        row_(threadIdx.x / TL_GEMV_COLUMNS),
        column_(threadIdx.x % TL_GEMV_COLUMNS),
        wide_(tile.flags & TL_GEMM_F32_OUTPUT),
        exists_(row_ < tile.m && column_ < tile.n),
        at_(tile.c + row_ * tile.c_pitch + column_ * (wide_ ? 4 : 2)) {}

  TL_INLINE void fetch() {
    bias_ = load_element(exists_ && tile_.flags & TL_GEMM_BIAS, tile_.flags & TL_GEMM_F32_BIAS,
                         tl_gemm_bias_at(tile_.bias, tile_.flags, row_, column_));
    old_ = load_element(exists_ && tile_.beta != 0, wide_, at_);
  }

  // Each warp has left its accumulators at the start of its shared memory.
  TL_INLINE void finish(uint32_t warps, uint32_t warp_bytes) const {
    if (!exists_) {
      return;
    }
    const uint32_t lane = column_ % 8 * 4 + row_ / 2, index = column_ / 8 * 2 + row_ % 2;
    float sum = 0;
#pragma unroll
    for (uint32_t warp = 0; warp < TL_GEMV_MOST_WARPS; warp++) {
      const uint32_t at = shared_base() + warp * warp_bytes + lane * 16 + index * 4;
      sum += warp < warps ? shared_at<float>(at) : 0;
    }
    const float value =
        tl_gemm_finish(sum * tile_.alpha, tile_.beta, old_.template as<Input>(wide_),
                       bias_.template as<Input>(tile_.flags & TL_GEMM_F32_BIAS), tile_.flags);
    store_element<Input>(true, wide_, at_, value);
  }

 private:
  const tl_gemm_tile &tile_;
  uint32_t row_, column_;
  bool wide_, exists_;
  uint64_t at_;
  Loaded bias_, old_;
};

template <class Input, bool kAlongK>
TL_INLINE void run(const tl_gemv_parameter &parameter) {
  const tl_gemm_tile tile = tl_gemv_tile(&parameter.whole, blockIdx.x);
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const uint32_t steps = parameter.steps, warp_bytes = steps * TL_GEMV_STEP_BYTES;
  const uint32_t shared = shared_base() + warp * warp_bytes;
  const uint32_t own_k = warp * steps * TL_GEMV_STEP_K, lane_k = own_k + lane % 4 * 8;
  const Weights<kAlongK> weights(tile, shared);
  Element<Input> element(tile);
  uint64_t a = tile.a + lane / 4 * tile.a_pitch + lane_k * 2;
  int left = lane / 4 < tile.m ? min(int(tile.k - lane_k), int(steps * TL_GEMV_STEP_K)) : 0;
  asm volatile("" : "+l"(a), "+r"(left));  // Not after the wait.

  // A B that is not known to be ready comes no further than L2.
  if (!(parameter.header.order & TL_GEMM_B_READY)) {
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
      weights.prefetch(own_k + step * TL_GEMV_STEP_K);
    }
    wait_for_operands(parameter.header);
  }
#pragma unroll 1
  for (uint32_t step = 0; step < steps; step++) {
    weights.copy(step, own_k + step * TL_GEMV_STEP_K);
  }
  commit_copies();
  wait_for_operands(parameter.header);
  uint4 rows[kSteps];
#pragma unroll
  for (int step = 0; step < int{kSteps}; step++) {
    const int k = step * TL_GEMV_STEP_K;
    rows[step] = k < left ? load_global<uint4>(a + k * 2) : uint4{};
  }
  launch_dependents();
  element.fetch();
  wait_for_copies<0>();
  __syncwarp();
  float acc[4] = {};
#pragma unroll
  for (uint32_t step = 0; step < kSteps && step < steps; step++) {
    uint32_t fragments[2][4];
    weights.load(step, fragments);
    Input::mma(acc, fragments[0], rows[step].x, rows[step].y);
    Input::mma(acc, fragments[1], rows[step].z, rows[step].w);
  }
  __syncwarp();
  shared_at<float4>(shared + lane * 16) = {acc[0], acc[1], acc[2], acc[3]};
  __syncthreads();
  element.finish(warps, warp_bytes);
  outlast_joined_grid(parameter.header);
}

}  // namespace

#define KERNEL(name, Input, along_k)                                       \
  extern "C" __global__ void __launch_bounds__(32 * TL_GEMV_MOST_WARPS, 2) \
      name(const __grid_constant__ tl_gemv_parameter parameter) {          \
    run<Input, along_k>(parameter);                                        \
  }
KERNEL(tl_gemv_f16_kn, F16, false)
KERNEL(tl_gemv_f16_nk, F16, true)
KERNEL(tl_gemv_bf16_kn, Bf16, false)
KERNEL(tl_gemv_bf16_nk, Bf16, true)
