// The persistent Hopper kernel. A block has three roles, joined by rings of barriers:
//
//   the scout, one warp, looks tiles up in the table and readies their maps, a few tiles ahead;
//   the loader, one warp, fills the stages through TMA;
//   two consumers, a warpgroup each, multiply 64 rows of the tile and store them.
//
// The blocks of a pair take the same steps on neighbouring tiles. Each loads half of the operand
// that they share into both, so a stage is empty only when the consumers of both have left it.
// A cluster may instead divide the k of one tile, which is then its only one.
#ifndef KERNELS_HOPPER_HOPPER_CUH_
#define KERNELS_HOPPER_HOPPER_CUH_

#include "kernels/hopper/epilogue.cuh"
#include "kernels/hopper/split_k.cuh"

namespace hopper {

constexpr uint32_t kConsumerWarps = 8, kSlots = 4;
constexpr uint32_t kABytes = TL_HOPPER_M * TL_HOPPER_K * 2;

// Follows the stages and the staging in shared memory.
struct Control {
  tl_hopper_tile tiles[kSlots];
  uint64_t located[kSlots], retired[kSlots];
  uint64_t full[TL_HOPPER_MAX_STAGES], empty[TL_HOPPER_MAX_STAGES];
};
static_assert(sizeof(Control) <= TL_HOPPER_CONTROL_BYTES);

// One operand's part of a stage, in the boxes of tl_hopper_box_rows().
template <uint32_t kExtent>
TL_INLINE void load_operand(uint32_t shared, uint64_t map, bool across, bool halved, uint32_t first,
                            uint32_t k, uint32_t entry, uint32_t barrier) {
  const uint32_t skipped = halved ? blockIdx.x % 2 * tl_hopper_box_rows(kExtent, across, true) : 0;
  shared += skipped * 128;
  if (!across) {
    load_box(shared, map, k, first + skipped, entry, barrier, halved);
    return;
  }
#pragma unroll
  for (uint32_t span = 0; span * TL_HOPPER_SPAN < kExtent; span++) {
    load_box(shared + span * kSpanBytes, map, first + span * TL_HOPPER_SPAN, k + skipped, entry,
             barrier, halved);
  }
}

template <class Input, int kN>
struct Block {
  static constexpr uint32_t kStageBytes =
      kABytes + (kN + TL_HOPPER_SPAN - 1) / TL_HOPPER_SPAN * kSpanBytes;
  static constexpr uint32_t kStages = TL_HOPPER_RING_BYTES / kStageBytes;
  static_assert(kStages >= 2 && kStages <= TL_HOPPER_MAX_STAGES);

  const tl_hopper_header &header;
  const char *maps;
  uint32_t base;    // Of the stages.
  uint32_t blocks;  // That share each stage.

  TL_INLINE uint32_t staging() const { return base + TL_HOPPER_RING_BYTES; }
  TL_INLINE uint32_t control() const {
    return staging() + kConsumerWarps * TL_HOPPER_STAGING_BYTES;
  }
  TL_INLINE tl_hopper_tile &slot(uint32_t i) const {
    return shared_at<Control>(control()).tiles[i];
  }
  TL_INLINE uint32_t located(uint32_t i) const {
    return control() + offsetof(Control, located) + 8 * i;
  }
  TL_INLINE uint32_t retired(uint32_t i) const {
    return control() + offsetof(Control, retired) + 8 * i;
  }
  TL_INLINE uint32_t full(uint32_t i) const { return control() + offsetof(Control, full) + 8 * i; }
  TL_INLINE uint32_t empty(uint32_t i) const {
    return control() + offsetof(Control, empty) + 8 * i;
  }

  TL_INLINE uint64_t map(uint32_t problem, uint32_t operand) const {
    return reinterpret_cast<uint64_t>(maps) + tl_hopper_map_offset(problem, operand);
  }

  TL_INLINE uint32_t splits() const {
    return kN <= TL_HOPPER_MAX_SPLIT_N ? header.common.splits : 1;
  }

  // Clusters take every so many tiles, so all roles of all their blocks count the same.
  TL_INLINE uint32_t first_tile() const { return cluster_index(); }
  TL_INLINE uint32_t tile_step() const { return cluster_count(); }

  TL_INLINE void init_barriers() const {
    if (threadIdx.x < kStages) {
      init_barrier(full(threadIdx.x), 1);
      init_barrier(empty(threadIdx.x), kConsumerWarps * blocks);
    }
    if (threadIdx.x < kSlots) {
      init_barrier(located(threadIdx.x), 1);
      init_barrier(retired(threadIdx.x), kConsumerWarps + 1);
    }
    publish_barriers(blocks > 1);
  }

  TL_INLINE void scout() const {
    const char *table = maps + tl_hopper_map_offset(header.common.count, 0);
    uint32_t ready = ~0U;
    Cursor at;
    for (uint32_t index = first_tile(); index < header.tiles; index += tile_step()) {
      wait_for_phase(retired(at.index), at.lap ^ 1);
      const tl_hopper_tile tile = tl_hopper_locate(&header, table, index, rank_in_cluster(), kN);
      if (elected()) {
        slot(at.index) = tile;
        const uint32_t used = tile.flags & TL_HOPPER_STORE_BY_MAP ? 3 : 2;
        for (uint32_t i = 0; tile.problem != ready && header.common.table && i < used; i++) {
          acquire_map(map(tile.problem, i));
        }
        for (uint32_t i = 0; tile.problem != ready && i < used; i++) {
          prefetch_map(map(tile.problem, i));
        }
        arrive(located(at.index));
      }
      __syncwarp();
      ready = tile.problem;
      at.advance(kSlots);
    }
  }

  // One thread runs this.
  TL_INLINE void load() const {
    Cursor at, stage;
    wait_for_operands(header.common);
    launch_dependents();
    for (uint32_t index = first_tile(); index < header.tiles; index += tile_step()) {
      wait_for_phase(located(at.index), at.lap);
      const tl_hopper_tile tile = slot(at.index);
      arrive(retired(at.index));
      at.advance(kSlots);
      const bool a_across = tile.flags & TL_GEMM_A_TRANSPOSED;
      const bool b_across = !(tile.flags & TL_GEMM_B_TRANSPOSED);
      const uint32_t bytes = b_across ? kStageBytes : kABytes + kN * TL_HOPPER_K * 2;
      for (uint32_t k = tile.k_first; k < tile.k_first + tile.k; k += TL_HOPPER_K) {
        const uint32_t shared = base + stage.index * kStageBytes, barrier = full(stage.index);
        wait_for_phase(empty(stage.index), stage.lap ^ 1);
        arrive_expecting(barrier, bytes);
        load_operand<TL_HOPPER_M>(shared, map(tile.problem, 0), a_across,
                                  header.pairing == TL_HOPPER_SHARE_A, tile.row, k, tile.a_entry,
                                  barrier);
        load_operand<kN>(shared + kABytes, map(tile.problem, 1), b_across,
                         header.pairing == TL_HOPPER_SHARE_B, tile.column, k, tile.b_entry,
                         barrier);
        stage.advance(kStages);
      }
    }
    // The block must outlive the last arrivals of the other one's consumers.
    for (uint32_t i = 0; blocks > 1 && i < kStages; i++) {
      wait_for_phase(empty(stage.index), stage.lap ^ 1);
      stage.advance(kStages);
    }
  }

  TL_INLINE void release(uint32_t stage) const {
    if (threadIdx.x % 32 < blocks) {
      arrive_at(empty(stage), rank_in_cluster() ^ threadIdx.x % 32);
    }
  }

  // One step's products stay in flight while the next step's are issued.
  template <bool kAAcross, bool kBAcross>
  TL_INLINE void accumulate(float (&acc)[kN / 2], uint32_t consumer, uint32_t steps,
                            Cursor &stage) const {
    uint32_t previous = 0;
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
      const uint32_t shared = base + stage.index * kStageBytes;
      wait_for_phase(full(stage.index), stage.lap);
      wgmma_fence();
#pragma unroll
      for (uint32_t i = 0; i < TL_HOPPER_K / 16; i++) {
        multiply<Input, kAAcross, kBAcross>(acc,
                                            describe<kAAcross>(shared + consumer * kSpanBytes, i),
                                            describe<kBAcross>(shared + kABytes, i), i ? 1 : step);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step) {
        release(previous);
      }
      previous = stage.index;
      stage.advance(kStages);
    }
    wgmma_wait<0>();
    pin(acc);
    release(previous);
  }

  // For a consumer whose rows all lie outside the problem.
  TL_INLINE void pass(uint32_t steps, Cursor &stage) const {
    for (uint32_t step = 0; step < steps; step++) {
      wait_for_phase(full(stage.index), stage.lap);
      __syncwarp();
      release(stage.index);
      stage.advance(kStages);
    }
  }

  TL_INLINE void compute(float (&acc)[kN / 2], const tl_hopper_tile &tile, uint32_t warp,
                         Cursor &stage) const {
    // The shuffles tell the compiler that these are the same in all lanes.
    const uint32_t steps = __shfl_sync(~0U, (tile.k + TL_HOPPER_K - 1) / TL_HOPPER_K, 0);
    const uint32_t flags = __shfl_sync(~0U, tile.flags, 0), m = __shfl_sync(~0U, tile.m, 0);
    const uint32_t consumer = warp / 4, top = warp * kWarpRows;
    if (consumer * 64 >= m || steps == 0) {
      pass(steps, stage);
      return;
    }
    if (top < m) {
      prefetch_epilogue(tile, top);
    }
    __syncwarp();
    switch (flags & (TL_GEMM_A_TRANSPOSED | TL_GEMM_B_TRANSPOSED)) {
      case TL_GEMM_B_TRANSPOSED:
        accumulate<false, false>(acc, consumer, steps, stage);
        break;
      case 0:
        accumulate<false, true>(acc, consumer, steps, stage);
        break;
      case TL_GEMM_A_TRANSPOSED:
        accumulate<true, true>(acc, consumer, steps, stage);
        break;
      default:
        accumulate<true, false>(acc, consumer, steps, stage);
    }
    const uint32_t own = staging() + warp * TL_HOPPER_STAGING_BYTES;
    if (top >= m || splits() > 1) {
      return;
    }
    if (!(flags & TL_HOPPER_STORE_BY_MAP)) {
      store_by_lanes<Input, kN>(acc, tile, top, own);
    } else if (flags & TL_GEMM_FUSED) {
      store_by_map<Input, kN, true>(acc, tile, map(tile.problem, 2), top, own);
    } else {
      store_by_map<Input, kN, false>(acc, tile, map(tile.problem, 2), top, own);
    }
  }

  // The accumulators replace the stages, once the other consumer has left them too.
  TL_INLINE void store_split(const float (&acc)[kN / 2], const tl_hopper_tile &tile,
                             uint32_t warp) const {
    constexpr uint32_t kPitch = kN + 8;
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t first = base + ((warp * kWarpRows + lane / 4) * kPitch + lane % 4 * 2) * 4;
    sync_first_threads<kSumThreads>();
#pragma unroll
    for (uint32_t i = 0; i < kN / 2; i += 2) {
      shared_at<float2>(first + (i % 4 * 4 * kPitch + i / 4 * 8) * 4) = {acc[i], acc[i + 1]};
    }
    store_sums<Input, kN, kPitch>(tl_hopper_output(&tile), base, splits(), rank_in_cluster());
  }

  TL_INLINE void consume(uint32_t warp) const {
    float acc[kN / 2] = {};
    Cursor at, stage;
    wait_for_operands(header.common);
    launch_dependents();
    for (uint32_t index = first_tile(); index < header.tiles; index += tile_step()) {
      wait_for_phase(located(at.index), at.lap);
      compute(acc, slot(at.index), warp, stage);
      __syncwarp();
      if (threadIdx.x % 32 == 0) {
        arrive(retired(at.index));
      }
      at.advance(kSlots);
    }
    if constexpr (kN <= TL_HOPPER_MAX_SPLIT_N) {
      if (splits() > 1) {
        store_split(acc, slot(0), warp);
      }
    }
    wait_for_box_reads<0>();
    outlast_joined_grid(header.common);
  }
};

template <class Input, int kN>
TL_INLINE void run(const tl_hopper_parameter &parameter) {
  const tl_hopper_header &header = parameter.header;
  const Block<Input, kN> block = {header, maps_of(parameter), aligned_shared_base(),
                                  tl_hopper_cluster_blocks(header.pairing)};
  const uint32_t warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  block.init_barriers();
  // The three warpgroups start with 168 registers each, and only trade them.
  if (warp < kConsumerWarps) {
    grow_registers<224>();
    block.consume(warp);
  } else {
    shrink_registers<56>();
    if (warp == kConsumerWarps) {
      block.scout();
    } else if (warp == kConsumerWarps + 1 && elected()) {
      block.load();
    }
    if (block.splits() > 1) {
      __syncwarp();
      skip_sums();
    }
  }
}

}  // namespace hopper

#define TL_HOPPER_KERNEL(prefix, Input, n)                                         \
  extern "C" __global__ __launch_bounds__(TL_HOPPER_THREADS, 1) void prefix##_##n( \
      const __grid_constant__ tl_hopper_parameter parameter) {                     \
    hopper::run<Input, n>(parameter);                                              \
  }

#endif  // KERNELS_HOPPER_HOPPER_CUH_
