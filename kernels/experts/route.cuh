// Routing: sorts an expert layer's pairs by expert. See parameters.h.
#ifndef KERNELS_EXPERTS_ROUTE_CUH_
#define KERNELS_EXPERTS_ROUTE_CUH_

#include "kernels/common/global.cuh"
#include "kernels/experts/parameters.h"

extern __shared__ uint32_t tallies[];

namespace routing {

constexpr uint32_t kWarp = TL_EXPERTS_WARP;

// Whole warps call these three.
TL_INLINE uint32_t ballot(bool vote) {
  uint32_t lanes;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
               : "=r"(lanes)
               : "r"(uint32_t{vote}));
  return lanes;
}

TL_INLINE uint32_t shuffle_up(uint32_t value, uint32_t distance) {
  asm volatile("shfl.sync.up.b32 %0, %0, %1, 0, -1;" : "+r"(value) : "r"(distance));
  return value;
}

TL_INLINE void sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

TL_INLINE uint32_t count_bits(uint32_t bits) {
  asm("popc.b32 %0, %0;" : "+r"(bits));
  return bits;
}

TL_INLINE void increment(uint32_t *count) {
#ifdef __CUDACC__
  atomicAdd(count, 1);
#else
  __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
#endif
}

template <class Id>
TL_INLINE Id load_id(const tl_route_parameter &route, uint32_t pair) {
  return load_global<Id>(route.ids + tl_route_id_offset(&route, pair));
}

TL_INLINE void count_pair(const tl_route_parameter &route, uint32_t pair, uint64_t id) {
  const uint32_t expert = tl_route_expert(&route, id);
  if (expert != TL_SKIPPED) {
    increment(&tallies[tl_route_tally_of(&route, blockIdx.x, pair) * route.experts + expert]);
  }
}

template <class Id>
TL_INLINE void count_pairs(const tl_route_parameter &route) {
  constexpr uint32_t kInFlight = 8;
  uint32_t pair = threadIdx.x;
  for (; !route.ids_pitch && pair + (kInFlight - 1) * blockDim.x < route.pairs;
       pair += kInFlight * blockDim.x) {
    Id ids[kInFlight];
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; i++) {
      ids[i] = load_global<Id>(route.ids + uint64_t{pair + i * blockDim.x} * sizeof(Id));
    }
#pragma unroll
    for (uint32_t i = 0; i < kInFlight; i++) {
      count_pair(route, pair + i * blockDim.x, ids[i]);
    }
  }
#pragma unroll 1
  for (; pair < route.pairs; pair += blockDim.x) {
    count_pair(route, pair, load_id<Id>(route, pair));
  }
}

// Makes each span's tally count the pairs before that span, and the first tally all of them.
TL_INLINE void accumulate_tallies(const tl_route_parameter &route) {
#pragma unroll 1
  for (uint32_t expert = threadIdx.x; expert < route.experts; expert += blockDim.x) {
    uint32_t sum = tallies[expert];
#pragma unroll 1
    for (uint32_t tally = 1; tally < tl_route_tallies(route.rankers); tally++) {
      const uint32_t count = tallies[tally * route.experts + expert];
      tallies[tally * route.experts + expert] = sum;
      sum += count;
    }
    tallies[expert] = sum;
  }
}

// One warp turns the first tally into each expert's first position.
TL_INLINE void scan_experts(const tl_route_parameter &route) {
  const uint32_t each = (route.experts + kWarp - 1) / kWarp;
  const uint32_t first = threadIdx.x * each, end = tl_gemm_at_most(first + each, route.experts);
  uint32_t own = 0;
  for (uint32_t expert = first; expert < end; expert++) {
    own += tallies[expert];
  }
  uint32_t sum = own;
#pragma unroll
  for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
    const uint32_t earlier = shuffle_up(sum, distance);
    sum += threadIdx.x >= distance ? earlier : 0;
  }
  sum -= own;
#pragma unroll 1
  for (uint32_t expert = first; expert < end; expert++) {
    const uint32_t count = tallies[expert];
    tallies[expert] = sum;
    sum += count;
    if (blockIdx.x == 0) {
      store_global(route.offsets + expert * sizeof sum, sum);
    }
  }
}

// The lanes that have this lane's expert, found one bit at a time.
TL_INLINE uint32_t find_peers(uint32_t expert, uint32_t experts) {
  uint32_t peers = ballot(expert != TL_SKIPPED);
#pragma unroll 1
  for (uint32_t bit = 1; bit < experts; bit *= 2) {
    const uint32_t set = ballot(expert & bit);
    peers &= expert & bit ? set : ~set;
  }
  return peers;
}

template <class Id>
TL_INLINE void place_span(const tl_route_parameter &route, uint32_t ranker) {
  const uint32_t lane = threadIdx.x % kWarp;
  const uint32_t start = tl_route_span_start(&route, blockIdx.x, ranker);
  const uint32_t end = tl_gemm_at_most(start + (1U << route.span_shift), route.pairs);
  uint32_t *placed = &tallies[(1 + ranker) * route.experts];
#pragma unroll 1
  for (uint32_t first = start; first < end; first += kWarp) {
    const uint32_t pair = first + lane;
    const uint32_t expert =
        pair < end ? tl_route_expert(&route, load_id<Id>(route, pair)) : TL_SKIPPED;
    const uint32_t peers = find_peers(expert, route.experts);
    const uint32_t rank = count_bits(peers & ((1U << lane) - 1));
    const uint32_t position =
        expert != TL_SKIPPED ? tallies[expert] + placed[expert] + rank : TL_SKIPPED;
    sync_warp();
    if (expert != TL_SKIPPED && rank == 0) {
      placed[expert] += count_bits(peers);
    }
    sync_warp();
    // The bound also holds if another stream changes the ids between their two reads.
    if (position < route.pairs) {
      store_global(route.rows + uint64_t{position} * sizeof pair, pair / route.chosen);
    }
    if (pair < end) {
      store_global(route.positions + uint64_t{pair} * sizeof pair, position);
    }
  }
}

template <class Id>
TL_INLINE void sort(const tl_route_parameter &route) {
  for (uint32_t i = threadIdx.x; i < tl_route_tallies(route.rankers) * route.experts;
       i += blockDim.x) {
    tallies[i] = 0;
  }
  __syncthreads();
  wait_for_previous_grid();
  count_pairs<Id>(route);
  __syncthreads();
  accumulate_tallies(route);
  __syncthreads();
  if (threadIdx.x < kWarp) {
    scan_experts(route);
  }
  __syncthreads();
  if (threadIdx.x / kWarp < route.rankers) {
    place_span<Id>(route, threadIdx.x / kWarp);
  }
}

}  // namespace routing

#endif  // KERNELS_EXPERTS_ROUTE_CUH_
