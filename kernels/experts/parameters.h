// The parameters of the routing and combining kernels, and the index arithmetic that they share
// with their twins. This file is both C and CUDA C++.
//
// A *pair* is one of a token's choices, numbered token * chosen + choice. Routing sorts the pairs
// by expert, and a pair's *position* is its row in both of the layer's grouped matmuls.
#ifndef KERNELS_EXPERTS_PARAMETERS_H_
#define KERNELS_EXPERTS_PARAMETERS_H_

#include "kernels/common/table.h"

enum { TL_EXPERTS_WARP = 32, TL_ROUTE_MOST_THREADS = 1024, TL_COMBINE_MOST_THREADS = 256 };

// The expert and the position of a pair whose id is out of range.
#define TL_SKIPPED 0xFFFFFFFFU

// A stable counting sort. Each block places `rankers` consecutive spans of pairs, one with each of
// its first warps. Every block counts all the pairs, so none waits for another, and the scratch
// needs no flag that starts at zero.
typedef struct tl_route_parameter {
  uint64_t ids, ids_pitch;  // A pitch of 0 means packed.
  uint64_t offsets;         // Written: for each expert, the position at which it ends.
  uint64_t rows;            // Written: for each position that a pair has, its token.
  uint64_t positions;       // Written: for each pair.
  uint32_t pairs, chosen, experts;
  uint32_t id_bytes;
  uint32_t rankers;
  uint32_t span_shift;  // The log2 of a span's pairs, which are whole warps.
} tl_route_parameter;

// A block's shared memory has a *tally*, a count for each expert, of the pairs before its own, then
// one for each of its spans, and then one of the pairs after them.
TL_INLINE uint32_t tl_route_tallies(uint32_t rankers) { return rankers + 2; }

TL_INLINE uint32_t tl_route_span_start(const tl_route_parameter *route, uint32_t block,
                                       uint32_t ranker) {
  return (block * route->rankers + ranker) << route->span_shift;
}

TL_INLINE uint32_t tl_route_tally_of(const tl_route_parameter *route, uint32_t block,
                                     uint32_t pair) {
  const uint32_t span = pair >> route->span_shift, first = block * route->rankers;
  return span < first ? 0 : 1 + tl_gemm_at_most(span - first, route->rankers);
}

TL_INLINE uint64_t tl_route_id_offset(const tl_route_parameter *route, uint32_t pair) {
  return route->ids_pitch ? pair / route->chosen * route->ids_pitch +
                                (uint64_t)(pair % route->chosen) * route->id_bytes
                          : (uint64_t)pair * route->id_bytes;
}

// `id` has been widened with zeros, so a negative one is large.
TL_INLINE uint32_t tl_route_expert(const tl_route_parameter *route, uint64_t id) {
  return id < route->experts ? (uint32_t)id : TL_SKIPPED;
}

// The values of tl_type.
enum { TL_COMBINE_F32, TL_COMBINE_F16, TL_COMBINE_BF16 };

enum { TL_COMBINE_VECTOR_BYTES = 16 };

// The grid's x is the token. Each thread adds up one vector of that token's results.
typedef struct tl_combine_parameter {
  uint64_t output, output_pitch;
  uint64_t results, results_pitch;  // A row for each position. Both are multiples of a vector.
  uint64_t weights, weights_pitch;
  uint64_t positions;
  uint32_t pairs, chosen, hidden;
  uint32_t type, output_type, weights_type;
} tl_combine_parameter;

TL_INLINE uint32_t tl_combine_bytes(uint32_t type) { return type == TL_COMBINE_F32 ? 4 : 2; }

#endif  // KERNELS_EXPERTS_PARAMETERS_H_
