// The roles that feed the consumers: the scheduler warp, and a producer for each of A and B.
#ifndef KERNELS_HOPPER_PRODUCERS_CUH_
#define KERNELS_HOPPER_PRODUCERS_CUH_

#include "kernels/hopper/block.cuh"

namespace hopper {

// For each multiprocessor, whether a block there has much of its B left. No result depends on it.
__device__ uint32_t streaming[256];

TL_INLINE uint32_t *own_streaming() { return &streaming[multiprocessor() % 256]; }

// Locates the block's tiles and readies their maps, a few tiles ahead. The last is TL_HOPPER_END.
TL_INLINE void schedule(const Block &block) {
  const tl_gemm_header &header = block.header.common;
  const uint32_t team_blocks = tl_hopper_team_blocks(&block.plan);
  const tl_hopper_rank rank = block.rank();
  tl_tile_walk walk = {group_offsets(header, block.table)};
  if (walk.offsets) {
    wait_for_offsets(header);
  }
  uint32_t ready = header.count > 1 || header.table ? ~0U : 0;
  Cursor at;
#pragma unroll 1
  for (uint32_t index = blockIdx.x / team_blocks;; index += gridDim.x / team_blocks) {
    const tl_hopper_tile tile = tl_hopper_locate(&header, &block.plan, block.table, index, rank, &walk);
    const bool end = tile.flags & TL_HOPPER_END;
    wait_for_phase(block.retired(at.index), at.lap ^ 1);
    if (elected()) {
      block.slot(at.index) = tile;
      const uint32_t used = block.plan.maps_c && tile.flags & TL_HOPPER_PACKED ? 3 : 2;
#pragma unroll 1
      for (uint32_t i = block.header.gathers; !end && tile.maps != ready && i < used; i++) {
        if (header.table) {
          acquire_map(block.map(tile.maps, i));
        }
        prefetch_map(block.map(tile.maps, i));
      }
      arrive(block.located(at.index));
    }
    __syncwarp();
    if (end) {
      return;
    }
    ready = tile.maps;
    at.advance(kSlots);
  }
}

// Follows the launches before this one, and only then lets the next one start. One thread calls it.
TL_INLINE void wait_and_release_next_launch(const Block &block) {
  wait_for_operands(block.header.common);
  if (block.plan.handover) {
    store_relaxed(own_streaming(), 1);
  }
  arrive(block.waited());
  launch_dependents();
}

// The block must outlive the last arrivals of the other blocks' consumers.
TL_INLINE void outlast_arrivals(const Block &block, Cursor stage) {
#pragma unroll 1
  for (uint32_t i = 0; block.sharers() > 1 && i < block.plan.stages; i++) {
    wait_for_phase(block.empty(stage.index), stage.lap ^ 1);
    stage.advance(block.plan.stages);
  }
}

// One thread that loads an operand through TMA.
template <bool kIsB>
class Producer {
 public:
  TL_INLINE explicit Producer(const Block &block) : block_(block), plan_(block.plan) {
    const tl_hopper_rank rank = block.rank();
    // B is shared by the blocks along m, and A by those along n.
    sharers_ = kIsB ? plan_.team_m : plan_.team_n;
    part_ = kIsB ? rank.m : rank.n;
    uint32_t blocks = 0;
#pragma unroll 1
    for (uint32_t i = 0; sharers_ > 1 && i < sharers_; i++) {
      blocks |= 1U << (kIsB ? i + rank.n * plan_.team_m : rank.m + i * plan_.team_m);
    }
    blocks_ = blocks << block.first_sharer();
    policy_ = cache_policy(kIsB && plan_.read_once);
    if (block.header.common.count == 1 && !block.header.common.table) {
      prefetch_map(block.map(0, kIsB));
    }
  }

  TL_INLINE void run() {
    bool any = next_tile();
    if constexpr (kIsB) {
      start_on_b(any);
    } else {
      wait_and_release_next_launch(block_);
      if (!any && plan_.hold_ns) {
        __nanosleep(plan_.hold_ns);
      }
    }
#pragma unroll 1
    for (; any; any = next_tile()) {
      load_tile();
    }
    if constexpr (kIsB) {
      hand_over();
    } else {
      outlast_arrivals(block_, stage_);
    }
  }

 private:
  TL_INLINE bool next_tile() {
    wait_for_phase(block_.located(slot_.index), slot_.lap);
    const tl_hopper_tile &tile = block_.slot(slot_.index);
    const uint32_t flags = tile.flags;
    load_ = kIsB ? tile.b : tile.a;
    map_ = block_.map(tile.maps, kIsB);
    mn_major_ = kIsB ? tl_hopper_b_is_mn_major(flags) : tl_hopper_a_is_mn_major(flags);
    up_distance_ = kIsB && flags & TL_GEMM_CONCATENATED ? tile.up_distance : 0;
    k_ = tile.k_first;
    k_end_ = k_ + tile.k_tiles * TL_HOPPER_K;
    arrive(block_.retired(slot_.index));
    slot_.advance(kSlots);
    return !(flags & TL_HOPPER_END);
  }

  TL_INLINE Box box_at(uint32_t box, uint32_t k) const {
    const uint32_t line = tl_hopper_box_line(load_, box, up_distance_);
    return {map_, mn_major_ ? line : k, mn_major_ ? k : line, load_.entry};
  }

  TL_INLINE void prefetch(uint32_t k, uint32_t k_tiles) const {
#pragma unroll 1
    for (const uint32_t end = min(k + k_tiles * TL_HOPPER_K, k_end_); k < end; k += TL_HOPPER_K) {
#pragma unroll 1
      for (uint32_t box = part_; box < load_.boxes.count; box += sharers_) {
        prefetch_box(box_at(box, k), policy_);
      }
    }
  }

  // Memory would idle from one launch's last load to the next one's first. So B starts to arrive as
  // the block before this one runs out; any sooner would only slow that block. A B that is not known to
  // be ready comes no further than L2.
  TL_INLINE void start_on_b(bool any) {
    while (plan_.handover && !first_phase_has_ended(block_.waited()) && load_relaxed(own_streaming())) {
    }
    if (!(block_.header.common.order & TL_GEMM_B_READY)) {
      if (any && !first_phase_has_ended(block_.waited())) {
        prefetch(k_, plan_.stages * plan_.depth);
      }
      wait_for_operands(block_.header.common);
    }
  }

  TL_INLINE void load_tile() {
    const uint32_t box_bytes = load_.boxes.lines * kLine;
    const uint32_t side = kIsB == plan_.swapped ? 0 : plan_.n_side_line * kLine;
#pragma unroll 1
    while (k_ < k_end_) {
      const uint32_t count = min((k_end_ - k_) / TL_HOPPER_K, uint32_t{plan_.depth});
      const uint32_t barrier = block_.full(stage_.index);
      if (kIsB && issued_ == plan_.stages) {
        prefetch(k_, plan_.l2_burst);
      } else if (kIsB && issued_ > plan_.stages && plan_.l2_ahead) {
        prefetch(k_ + (plan_.l2_burst - count) * TL_HOPPER_K, count);
      }
      wait_for_phase(block_.empty(stage_.index), stage_.lap ^ 1);
      arrive_expecting(barrier, count * load_.boxes.count * box_bytes);
#pragma unroll 1
      for (uint32_t box = part_; box < load_.boxes.count; box += sharers_) {
        uint32_t shared = block_.stage(stage_.index) + side + box * box_bytes;
#pragma unroll 1
        for (uint32_t i = 0; i < count; i++, shared += block_.k_tile_bytes()) {
          load_box(shared, box_at(box, k_ + i * TL_HOPPER_K), barrier, blocks_, policy_);
        }
      }
      k_ += count * TL_HOPPER_K;
      issued_++;
      stage_.advance(plan_.stages);
    }
  }

  // Waits until all but the last few stages have arrived. No later load reuses their barriers.
  TL_INLINE void hand_over() const {
    if (!plan_.handover) {
      return;
    }
    wait_for_phase(block_.waited(), 0);
    const uint32_t back = plan_.handover;
    if (back <= min(issued_, uint32_t{plan_.stages})) {
      const bool wraps = stage_.index < back;
      wait_for_phase(block_.full(stage_.index - back + (wraps ? plan_.stages : 0)), stage_.lap ^ wraps);
    }
    store_relaxed(own_streaming(), 0);
  }

  const Block &block_;
  const tl_hopper_plan &plan_;
  uint32_t sharers_, part_;
  uint16_t blocks_;
  uint64_t policy_;
  Cursor slot_, stage_;
  uint32_t issued_ = 0;  // Stages.

  // Of the present tile.
  tl_hopper_load load_;
  uint64_t map_;
  bool mn_major_;
  uint32_t up_distance_, k_, k_end_;
};

// Loads the rows of a gathered A, which TMA cannot, with two warps. Eight lanes copy one line, and a
// thread keeps to the same 16 bytes of every eighth row.
template <uint32_t kMaxRows>
TL_INLINE void gather(const Block &block) {
  constexpr uint32_t kRounds = kMaxRows / kGatherThreads;
  const uint32_t thread = threadIdx.x % kGatherThreads, own_row = thread / 8, piece = thread % 8;
  const tl_hopper_plan &plan = block.plan;
  const tl_gemm_problem &problem = *reinterpret_cast<const tl_gemm_problem *>(block.table);
  const uint32_t pitch = problem.lda * 2;
  const uint32_t place = (plan.n_side_line + own_row) * kLine + (piece ^ own_row) * 16;
  if (thread == 0) {
    wait_and_release_next_launch(block);
  }
  __syncwarp();
  wait_for_operands(block.header.common);
  Cursor stage;
#pragma unroll 1
  for (Cursor at;; at.advance(kSlots)) {
    wait_for_phase(block.located(at.index), at.lap);
    const tl_hopper_tile &tile = block.slot(at.index);
    const uint32_t flags = tile.flags, first = tile.a.first, m = tile.m;
    const uint32_t k_first = tile.k_first, k_end = k_first + tile.k_tiles * TL_HOPPER_K;
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      arrive(block.retired(at.index));
    }
    if (flags & TL_HOPPER_END) {
      break;
    }
    // Between them, the eight lanes of a line hold the indices of 64 rows in each register.
    uint32_t sources[kRounds];
#pragma unroll
    for (uint32_t i = 0; i < kRounds; i++) {
      const uint32_t row = i * kGatherThreads + piece * 8 + own_row;
      const uint64_t index_at = block.extras().rows + uint64_t{first + row} * 4;
      sources[i] = row < m ? tl_gemm_source_row(&block.extras(), load_global<uint32_t>(index_at)) : 0;
    }
#pragma unroll 1
    for (uint32_t k = k_first; k < k_end; stage.advance(plan.stages)) {
      wait_for_phase(block.empty(stage.index), stage.lap ^ 1);
      uint32_t shared = block.stage(stage.index) + place;
#pragma unroll 1
      for (uint32_t i = 0; i < plan.depth && k < k_end; i++, k += TL_HOPPER_K, shared += block.k_tile_bytes()) {
        const uint32_t column = min(k + piece * 8, problem.k);
        const uint32_t bytes = min(problem.k - column, 8U) * 2;
        const uint64_t source = problem.a + (bytes ? column * 2ULL : 0);
#pragma unroll
        for (uint32_t eight = 0; eight < kMaxRows / 8; eight += 2) {
          if (eight * 8 >= m) {
            break;
          }
#pragma unroll
          for (uint32_t j = eight; j < eight + 2; j++) {
            const uint32_t row = __shfl_sync(~0U, sources[j / 8], j % 8, 8);
            if (j * 8 + own_row < m) {
              copy_chunk_start(shared + j * 8 * kLine, source + uint64_t{row} * pitch, bytes);
            }
          }
        }
      }
      arrive_after_copies(block.full(stage.index));
    }
  }
  commit_copies();
  wait_for_copies<0>();
  outlast_arrivals(block, stage);
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_PRODUCERS_CUH_
