// What the roles of a block share: the plan, and the barriers between them.
#ifndef KERNELS_HOPPER_BLOCK_CUH_
#define KERNELS_HOPPER_BLOCK_CUH_

#include "kernels/hopper/ptx.cuh"
#include "kernels/hopper/table.h"

namespace hopper {

constexpr uint32_t kLine = TL_HOPPER_LINE_BYTES, kSlice = TL_HOPPER_SLICE;
constexpr uint32_t kSlots = 4, kGatherThreads = TL_HOPPER_GATHER_THREADS;

// A place in a ring, and the parity of the lap. Whoever fills a ring waits for the lap before.
struct Cursor {
  uint32_t index = 0, lap = 0;

  TL_INLINE void advance(uint32_t size) {
    if (++index == size) {
      index = 0;
      lap ^= 1;
    }
  }
};

// The start of shared memory.
struct Control {
  tl_hopper_tile tiles[kSlots];
  uint64_t located[kSlots], retired[kSlots];
  uint64_t full[TL_HOPPER_MAX_STAGES], empty[TL_HOPPER_MAX_STAGES];
  // These have one phase.
  uint64_t waited;       // The launches before this one have ended.
  uint64_t drained;      // The consumers of every share of k have left the stages.
  uint64_t received[2];  // A consumer has the other shares' partial sums.
};
static_assert(sizeof(Control) <= TL_HOPPER_CONTROL_BYTES);

// The swizzle repeats after 1,024 bytes.
TL_INLINE uint32_t control_base() {
  extern __shared__ __align__(1024) char aligned_memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(aligned_memory));
}

#define TL_BARRIER(name)                                     \
  static TL_INLINE uint32_t name(uint32_t i = 0) {           \
    return control_base() + offsetof(Control, name) + 8 * i; \
  }

struct Block {
  const tl_hopper_header &header;
  const tl_hopper_plan &plan;
  uint32_t first_set;  // The plan's.
  const char *sets;

  TL_BARRIER(located)
  TL_BARRIER(retired)
  TL_BARRIER(full)
  TL_BARRIER(empty)
  TL_BARRIER(waited)
  TL_BARRIER(drained)
  TL_BARRIER(received)

  static TL_INLINE tl_hopper_tile &slot(uint32_t i) {
    return shared_at<Control>(control_base()).tiles[i];
  }
  // A whole warp has done with a slot.
  static TL_INLINE void retire(uint32_t i) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      arrive(retired(i));
    }
  }
  static TL_INLINE uint32_t stages() { return control_base() + TL_HOPPER_CONTROL_BYTES; }

  TL_INLINE const tl_gemm_extras &extras() const { return header.extras; }

  TL_INLINE uint64_t map(uint32_t set, uint32_t which) const {
    return reinterpret_cast<uint64_t>(sets) + tl_hopper_map_offset(set, which);
  }

  // The blocks that multicast to each other are a power of two, and follow each other in the
  // cluster.
  TL_INLINE uint32_t sharers() const { return plan.team_m * plan.team_n; }
  TL_INLINE uint32_t first_sharer() const {
    return __clusterRelativeBlockRank() & ~(sharers() - 1);
  }

  TL_INLINE tl_hopper_rank rank() const { return tl_hopper_rank_of(&plan, blockIdx.x); }

  // The cluster's blocks that share this one's A, and its B, as masks.
  TL_INLINE uint32_t a_blocks() const { return plan.a_blocks << (first_sharer() + rank().m); }
  TL_INLINE uint32_t b_blocks() const {
    return plan.b_blocks << (__clusterRelativeBlockRank() & ~(plan.team_m - 1U));
  }

  // The cluster's block that has this one's tile, and another share of k.
  TL_INLINE uint32_t block_of_split(uint32_t split, uint32_t own_split) const {
    return __clusterRelativeBlockRank() + (split - own_split) * sharers();
  }

  // A warp makes one barrier at a time, so the eight warps of the consumers share the work.
  TL_INLINE void init_barriers(uint32_t warp) const {
    const uint32_t consumer_warps = 4 * plan.consumers;
    if (elected()) {
#pragma unroll
      for (uint32_t i = warp; i < warp + TL_HOPPER_MAX_STAGES; i += 8) {
        init_barrier(full(i), header.full_arrivals);
        init_barrier(empty(i), consumer_warps * sharers());
      }
      if (warp < 2) {
        init_barrier(received(warp), 1);
      } else if (warp == 2) {
        init_barrier(drained(), consumer_warps * plan.splits);
      } else if (warp == 3) {
        init_barrier(waited(), 1);
      }
      publish_barriers();
    }
    __syncwarp();
  }

  // The scheduler warp makes the only barriers that it uses, and so need not wait for the others.
  TL_INLINE void join_as_scheduler() const {
    if (elected()) {
#pragma unroll
      for (uint32_t i = 0; i < kSlots; i++) {
        init_barrier(located(i), 1);
        init_barrier(retired(i), 4 * plan.consumers + header.producers);
      }
    }
    __syncwarp();
    if (__clusterSizeInBlocks() > 1) {
      arrive_at_cluster_barrier();
    }
    arrive_at_block_barrier<TL_HOPPER_THREADS>();
  }

  // Every other thread calls it once, when its role is set up. Then the barriers can be used: with
  // `remote`, those of the whole cluster.
  TL_INLINE void join(bool remote) const {
    const bool clustered = __clusterSizeInBlocks() > 1;
    if (clustered) {
      arrive_at_cluster_barrier();
    }
    sync_block<TL_HOPPER_THREADS>();
    if (clustered && remote) {
      wait_at_cluster_barrier();
    }
  }
};

// A role's place in the ring of stages.
struct Ring {
  uint32_t barrier = 0, lap = 0;  // The first is a byte offset from the first stage's.
  uint32_t memory = Block::stages();

  TL_INLINE uint32_t full() const { return Block::full() + barrier; }
  TL_INLINE uint32_t empty() const { return Block::empty() + barrier; }

  TL_INLINE void advance(const tl_hopper_plan &plan) {
    barrier += sizeof(uint64_t);
    memory += plan.stage_bytes;
    if (barrier == plan.stages * uint32_t{sizeof(uint64_t)}) {
      barrier = 0;
      memory = Block::stages();
      lap ^= 1;
    }
  }
};

#undef TL_BARRIER

}  // namespace hopper

#endif  // KERNELS_HOPPER_BLOCK_CUH_
