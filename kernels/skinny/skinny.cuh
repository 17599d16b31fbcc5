// The skinny kernel. Two warps load A and B through TMA, each into a ring of its own,
// and a warpgroup multiplies them. The blocks of a cluster then add their accumulators.
#ifndef KERNELS_SKINNY_SKINNY_CUH_
#define KERNELS_SKINNY_SKINNY_CUH_

#include "kernels/hopper/split_k.cuh"
#include "kernels/skinny/ptx.cuh"

namespace skinny {

using namespace hopper;

constexpr uint32_t kConsumerWarps = 4;
constexpr uint32_t kLine = TL_SKINNY_LINE_BYTES, kSlab = TL_HOPPER_K, kGroup = TL_SKINNY_GROUP;
static_assert(TL_SKINNY_THREADS == kSumThreads);

// For each multiprocessor, whether a block there has much of its B left. No result depends on it.
__device__ uint32_t streaming[256];

TL_INLINE uint32_t *own_streaming() { return &streaming[multiprocessor() % 256]; }

// One operand's stages, and a place among them.
struct Ring {
  uint32_t base, barriers, stages, stage_bytes, slab_bytes, depth;
  Cursor at;

  TL_INLINE uint32_t slab(uint32_t i) const {
    return base + at.index * stage_bytes + i * slab_bytes;
  }
  TL_INLINE uint32_t full() const { return barriers + at.index * 16; }
  TL_INLINE uint32_t empty() const { return full() + 8; }
  TL_INLINE void advance() { at.advance(stages); }

  TL_INLINE void init_barriers() const {
    if (threadIdx.x < stages) {
      init_barrier(barriers + threadIdx.x * 16, 1);
      init_barrier(barriers + threadIdx.x * 16 + 8, kConsumerWarps);
    }
  }

  // Calls `load(shared, slab, barrier)` for each slab from `first` to `end`, as room comes free.
  template <class Load>
  TL_INLINE void fill(uint32_t first, uint32_t end, Load load) {
#pragma unroll 1
    for (; first < end; first += depth, advance()) {
      const uint32_t count = min(end - first, depth);
      wait_for_phase(empty(), at.lap ^ 1);
      arrive_expecting(full(), count * slab_bytes);
#pragma unroll 1
      for (uint32_t i = 0; i < count; i++) {
        load(slab(i), first + i, full());
      }
    }
  }
};

template <class Input, int kRows, int kGroups>
struct Block {
  const tl_gemm_header &header;
  const tl_skinny_plan &plan;
  const tl_hopper_tile &tile;
  uint64_t maps;  // Of the tile's problem.
  Ring a, b;
  // Barriers with one phase: the operands may be touched, and every consumer has left the stages.
  uint32_t ready, drained;

  TL_INLINE uint32_t slabs() const { return (tile.k + kSlab - 1) / kSlab; }
  TL_INLINE bool turned() const { return !(tile.flags & TL_GEMM_B_TRANSPOSED); }

  // A group that would pass the end of the tile moves back, and repeats columns of earlier ones.
  TL_INLINE uint32_t first_column(uint32_t group) const {
    return group ? min(group * kGroup, plan.width - kGroup) : 0;
  }

  TL_INLINE uint64_t open_map(uint32_t operand) const {
    const uint64_t map = maps + tl_hopper_map_offset(0, operand);
    if (header.table) {
      acquire_map(map);
    }
    prefetch_map(map);
    return map;
  }

  // One thread runs each of the two loaders.
  TL_INLINE void load_a() {
    const uint64_t map = open_map(0);
    wait_for_operands(header);
    arrive(ready);
    a.fill(0, slabs(), [&](uint32_t shared, uint32_t slab, uint32_t barrier) {
      load_box(shared, map, tile.k_first + slab * kSlab, 0, tile.a_entry, barrier, false);
    });
  }

  // Memory would idle from one launch's last load to the next one's first. So a ready B starts to
  // arrive as the block before this one runs out. Any sooner, and it would only slow that block.
  TL_INLINE void load_b() {
    const uint64_t map = open_map(1), policy = cache_policy(plan.read_once);
    const auto load = [&](uint32_t shared, uint32_t slab, uint32_t barrier) {
      const uint32_t k = tile.k_first + slab * kSlab;
      if (!turned()) {
        load_box_with(policy, shared, map, k, tile.column, tile.b_entry, barrier);
        return;
      }
#pragma unroll 1
      for (uint32_t column = 0; column < plan.width; column += kGroup) {
        load_box_with(policy, shared + column * kLine, map, tile.column + column, k, tile.b_entry,
                      barrier);
      }
    };
    uint32_t early = 0;
    if (header.order & TL_GEMM_B_READY) {
      while (!first_phase_has_ended(ready) && peek(own_streaming())) {
      }
      early = min(slabs(), plan.stages * plan.depth);
      b.fill(0, early, load);
    }
    wait_for_operands(header);
    b.fill(early, slabs(), load);
  }

  template <bool kTurned>
  TL_INLINE void multiply_stage(float (&acc)[kGroups][kRows / 2], uint32_t count) const {
#pragma unroll 1
    for (uint32_t slab = 0; slab < count; slab++) {
      wgmma_fence();
#pragma unroll
      for (uint32_t i = 0; i < kSlab / 16; i++) {
#pragma unroll
        for (uint32_t group = 0; group < kGroups; group++) {
          const uint32_t columns = b.slab(slab) + first_column(group) * kLine;
          add_product<Input, kTurned>(acc[group], describe<kTurned>(columns, i),
                                      describe<false>(a.slab(slab), i));
        }
      }
      wgmma_commit();
    }
    wgmma_wait<0>();
#pragma unroll
    for (uint32_t group = 0; group < kGroups; group++) {
      pin(acc[group]);
    }
  }

  TL_INLINE void write_accumulators(const float (&acc)[kGroups][kRows / 2]) const {
    const uint32_t pitch = TL_SKINNY_SUMS_PITCH(kGroups), lane = threadIdx.x % 32;
    const uint32_t own_row = lane % 4 * 2, own_column = threadIdx.x / 32 * 16 + lane / 4;
#pragma unroll
    for (uint32_t group = 0; group < kGroups; group++) {
#pragma unroll
      for (uint32_t i = 0; i < kRows / 2; i++) {
        const uint32_t row = own_row + i / 4 * 8 + i % 2;
        const uint32_t column = first_column(group) + own_column + i / 2 % 2 * 8;
        if (column >= group * kGroup) {
          shared_at<float>(b.base + (row * pitch + column) * 4) = acc[group][i];
        }
      }
    }
  }

  template <bool kTurned>
  TL_INLINE void multiply() {
    float acc[kGroups][kRows / 2] = {};
    // The shuffle tells the compiler that this is the same in all lanes.
    int left = __shfl_sync(~0U, slabs(), 0);
    bool streams = threadIdx.x == 0 && left > static_cast<int>(plan.handover);
    wait_for_operands(header);
    if (streams) {
      poke(own_streaming(), 1);
    }
    launch_dependents();
#pragma unroll 1
    while (left > 0) {
      wait_for_phase(b.full(), b.at.lap);
      wait_for_phase(a.full(), a.at.lap);
      __syncwarp();
      multiply_stage<kTurned>(acc, min(left, plan.depth));
      if (threadIdx.x % 32 == 0) {
        arrive(b.empty());
        arrive(a.empty());
      }
      a.advance();
      b.advance();
      left -= plan.depth;
      if (streams && left <= static_cast<int>(plan.handover)) {
        poke(own_streaming(), 0);
        streams = false;
      }
    }
    // The accumulators replace stages that the other warps may still be reading. With a named
    // barrier here, racecheck overlooks the __syncthreads() at which the loaders already wait.
    arrive(drained);
    wait_for_phase(drained, 0);
    write_accumulators(acc);
  }
};

template <class Input, int kRows, int kGroups>
TL_INLINE void run(const tl_hopper_parameter &parameter) {
  const auto &own = reinterpret_cast<const tl_skinny_header &>(parameter.padding);
  const char *maps = maps_of(parameter);
  const tl_gemm_header &header = own.tiling.common;
  const tl_skinny_plan &plan = own.plan;
  const uint32_t base = aligned_shared_base();
  const uint32_t control = base + tl_skinny_ring_bytes(&plan, kRows, kGroups);
  constexpr uint32_t kBarrierBytes = TL_SKINNY_MAX_STAGES * 16;
  const uint32_t stage_bytes = tl_skinny_stage_bytes(&plan, kRows);
  const Ring b = {base, control, plan.stages, stage_bytes, plan.width * kLine, plan.depth};
  const uint32_t a_base = base + plan.depth * b.slab_bytes, a_barriers = control + kBarrierBytes;
  const Ring a = {a_base, a_barriers, plan.stages, stage_bytes, kRows * kLine, plan.depth};
  const uint32_t ready = control + 2 * kBarrierBytes, drained = ready + 8;
  a.init_barriers();
  b.init_barriers();
  if (threadIdx.x == 0) {
    init_barrier(ready, 1);
    init_barrier(drained, 32 * kConsumerWarps);
  }
  const uint32_t rank = blockIdx.x % header.splits;
  const tl_hopper_tile tile =
      tl_hopper_locate(&own.tiling, maps + tl_hopper_map_offset(header.count, 0),
                       blockIdx.x / header.splits, rank, plan.width);
  if (tile.flags & TL_GEMM_BIAS && threadIdx.x % 8 == 0 && threadIdx.x < tile.n) {
    prefetch_to_l2(tl_gemm_bias_at(tile.bias, tile.flags, 0, threadIdx.x));
  }
  publish_barriers(false);

  const uint64_t own_maps =
      reinterpret_cast<uint64_t>(maps) + tl_hopper_map_offset(tile.problem, 0);
  Block<Input, kRows, kGroups> block = {header, plan, tile, own_maps, a, b, ready, drained};
  const uint32_t warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp < kConsumerWarps && __shfl_sync(~0U, block.turned(), 0)) {
    block.template multiply<true>();
  } else if (warp < kConsumerWarps) {
    block.template multiply<false>();
  } else if (warp == kConsumerWarps && elected()) {
    block.load_b();
  } else if (warp == kConsumerWarps + 1 && elected()) {
    block.load_a();
  }
  __syncwarp();
  __syncthreads();
  store_sums<Input, kGroups * kGroup, TL_SKINNY_SUMS_PITCH(kGroups)>(tl_hopper_output(&tile), base,
                                                                     header.splits, rank);
  outlast_joined_grid(header);
}

}  // namespace skinny

// Two blocks fit a multiprocessor, but the largest accumulators leave room only for a smaller
// neighbour.
#define TL_SKINNY_KERNEL(prefix, Input, rows, groups)                                     \
  extern "C" __global__ void __maxnreg__((rows) * (groups) > 128 ? 160 : 96)              \
      prefix##_##rows##_##groups(const __grid_constant__ tl_hopper_parameter parameter) { \
    skinny::run<Input, rows, groups>(parameter);                                          \
  }

#endif  // KERNELS_SKINNY_SKINNY_CUH_
