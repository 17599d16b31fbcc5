#include "kernels/skinny/choice.h"

#include "base/math.h"

enum {
  MIN_WIDTH = 16,
  // For launches with more tiles than the card holds at once.
  STREAM_WIDTH = 2 * TL_SKINNY_GROUP,
  // Wider tiles have few stages and much to add up, which dividing k does not repay.
  MAX_SPLIT_WIDTH = 2 * TL_SKINNY_GROUP,
  MAX_DEPTH = 4,
  // Stages are made shallower until there are so many.
  WANTED_STAGES = 4,
  // Half of a multiprocessor's shared memory, so that the next launch can move in beside a block.
  RING_BYTES = 111 * 1024,
  // About what a multiprocessor streams while one load is on its way.
  HANDOVER_BYTES = 24 * 1024,
};

// Costs are in elements of B that a multiprocessor streams in the same time, about 16 a nanosecond.
enum {
  A_PERCENT = 50,      // A comes from L2.
  GROUP_COST = 24,     // The least for a group of columns and one k, however narrow the tile.
  SPLIT_COST = 10000,  // The cluster's barriers.
  // Clusters of more than two blocks leave some multiprocessors idle, and others doubly loaded.
  LARGE_CLUSTER_PERCENT = 125,
};

static uint32_t power_of_two_from(uint32_t least, uint32_t value) {
  while (least < value) {
    least *= 2;
  }
  return least;
}

static uint32_t groups_for(uint32_t width) {
  return power_of_two_from(TL_SKINNY_GROUP, width) / TL_SKINNY_GROUP;
}

// Completes a choice of tiles with its stages.
static tl_skinny_choice lay_out(const tl_skinny_work *work, uint32_t width, uint32_t split) {
  const uint32_t rows = power_of_two_from(8, work->m), groups = groups_for(width);
  const uint32_t slab_bytes = (width + rows) * TL_SKINNY_LINE_BYTES;
  const uint32_t slabs = tl_hopper_share(work->k, split) / TL_HOPPER_K;
  uint32_t depth = MAX_DEPTH;
  while (depth > 1 && (depth > slabs || depth * slab_bytes * WANTED_STAGES > RING_BYTES)) {
    depth /= 2;
  }
  tl_skinny_plan plan = {
      .width = width,
      .depth = depth,
      .stages = tl_gemm_at_most((uint32_t)tl_ceil_div(slabs, depth), TL_SKINNY_MAX_STAGES),
      .handover = (uint32_t)tl_ceil_div(HANDOVER_BYTES / TL_SKINNY_LINE_BYTES, width),
      // With more rows, the mark was measured to cost more than it saves.
      .read_once = rows <= (work->count > 1 ? 32 : 16)};
  while (plan.stages > 1 && tl_skinny_ring_bytes(&plan, rows, groups) > RING_BYTES) {
    plan.stages--;
  }
  return (tl_skinny_choice){rows, groups, split, plan};
}

// The narrowest tile that needs at most `tiles` of them, or one tile for each matmul.
static uint64_t width_for(const tl_skinny_work *work, uint32_t tiles) {
  const uint64_t each = tiles > work->count ? tiles / work->count : 1;
  const uint64_t unit = work->turned ? TL_SKINNY_GROUP : 8;
  return tl_max(tl_ceil_div(work->n, each * unit) * unit, MIN_WIDTH);
}

static uint64_t block_cost(const tl_skinny_work *work, uint32_t width, uint32_t split) {
  const uint64_t loads = (width * 100) + (work->m * A_PERCENT);
  const uint64_t products = (uint64_t)groups_for(width) * GROUP_COST * 100;
  const uint64_t stream = tl_hopper_share(work->k, split) * tl_max(loads, products) / 100;
  const uint64_t cost = stream + (split > 1 ? SPLIT_COST + (2 * work->m * width) : 0);
  return split > 2 ? cost * LARGE_CLUSTER_PERCENT / 100 : cost;
}

tl_skinny_choice tl_skinny_choose(const tl_skinny_work *work, uint32_t multiprocessors,
                                  bool whole_k) {
  uint32_t best_width = STREAM_WIDTH, best_split = 1;
  uint64_t best_cost = UINT64_MAX;
  for (uint32_t split = 1; split <= (whole_k ? 1 : TL_HOPPER_MAX_SPLITS); split *= 2) {
    const uint64_t width = width_for(work, multiprocessors / split);
    if (width > (split > 1 ? MAX_SPLIT_WIDTH : TL_SKINNY_MAX_WIDTH) ||
        (split > 1 && work->count * split > multiprocessors)) {
      break;
    }
    const uint64_t cost = block_cost(work, (uint32_t)width, split);
    if (cost < best_cost) {
      best_cost = cost;
      best_width = (uint32_t)width;
      best_split = split;
    }
  }
  // Two blocks on each multiprocessor still finish together, where a second wave would not.
  const uint64_t paired = width_for(work, 2 * multiprocessors);
  if (best_cost == UINT64_MAX && paired <= TL_SKINNY_MAX_WIDTH &&
      work->m <= TL_SKINNY_MAX_ROWS / 2) {
    best_width = (uint32_t)paired;
  }
  return lay_out(work, best_width, best_split);
}
