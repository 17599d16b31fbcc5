// The cost model of the Hopper kernel. tuning.h says what each constant is.
#include <math.h>

#include "kernels/hopper/choice.h"

enum { SLICE = TL_HOPPER_SLICE };

// Several limits act at once, and the nearer they are to each other the less they overlap.
static float fourth(float time) { return time * time * time * time; }
static float fourth_root(float sum) { return sqrtf(sqrtf(sum)); }

// What the tiles of one class are like.
typedef struct tiles {
  float count;  // Of teams.
  float k_tiles, m_lines;
  float m_loaded;  // What the M side takes in a k-tile, in lines.
  float width;
  float slices;       // Of all consumers that have lines.
  float down, along;  // The teams' tiles in one swizzle group of a problem.
} tiles;

// The lines that one column of B takes in a k-tile.
static float weight_lines(const tl_hopper_work *work) {
  const uint32_t whole = SLICE * TL_HOPPER_LINE_BYTES * tl_hopper_cell_k_tiles(work->format);
  return work->format ? (float)work->cell_bytes / (float)whole : 1;
}

static tiles tiles_of(const tl_hopper_rules *rules, const tl_hopper_work *work,
                      const tl_hopper_class *class, tl_hopper_shape shape) {
  const uint32_t tile_m = tl_hopper_tile_m(shape), tile_n = tl_hopper_tile_n(work, shape);
  const uint32_t down = tl_gemm_ceil_div(class->m, tile_m * shape.team_m);
  const uint32_t along = tl_gemm_ceil_div(class->n, tile_n * shape.team_n);
  const uint32_t rows = tl_gemm_at_most(
      shape.swapped ? tl_gemm_ceil_div(class->m, down * shape.team_m) : class->m, tile_m);
  const uint32_t columns = tl_gemm_at_most(class->n, tile_n) << (work->gating != 0);
  const uint32_t m_lines = shape.swapped ? columns : rows;
  const uint32_t consumers = tl_gemm_at_most(tl_gemm_ceil_div(m_lines, SLICE), shape.consumers);
  return (tiles){class->count * (float)down * (float)along,
                 (float)tl_gemm_ceil_div(tl_gemm_ceil_div(class->k, tl_hopper_k_tile(work->format)),
                                         shape.splits),
                 (float)m_lines,
                 (float)m_lines * weight_lines(work),
                 (float)tl_hopper_work_width(work, shape.swapped ? rows : columns),
                 (float)(consumers * shape.slices),
                 (float)tl_gemm_at_most(down, rules->swizzle_rows / (tile_m * shape.team_m)),
                 (float)along};
}

// The share of an operand that a block fetches from L2. Its team's multicast divides it, and so do
// the loads of the same bytes by other teams of its GPC, which are merged. `teams` run at once, and
// `users` of them have these bytes.
static float fetched(const tl_hopper_costs *costs, float sharers, float users, float teams) {
  const float beside = costs->gpc_teams * (users - 1) / teams;
  return (1 - (sharers > 1 ? costs->merged_multicast : costs->merged) * beside / (1 + beside)) /
         sharers;
}

// The lines of a k-tile that a block itself fetches from L2.
static float own_lines(const tl_hopper_costs *costs, tiles each, tl_hopper_shape shape,
                       float teams) {
  const float a =
      fetched(costs, shape.team_n, fmaxf(fminf(each.along, teams / each.down), 1), teams);
  const float b = fetched(costs, shape.team_m, each.down, teams);
  return shape.swapped ? each.m_loaded * b + each.width * a : each.m_loaded * a + each.width * b;
}

// What one slice of a k-tile takes between shared memory and the sums, beside its wgmmas.
static float decode_time(const tl_hopper_costs *costs, const tl_hopper_work *work, float width) {
  switch (work->format) {
    case TL_PACKED_INT4:
      return costs->int4;
    case TL_PACKED_MXFP4:
      return costs->mxfp4;
    case TL_PACKED_FP8:
      return costs->fp8;
    default:
      return costs->fp8_both + costs->promote * width * (float)(1 + work->row_scales);
  }
}

// `load` is the blocks at work for each multiprocessor.
static float k_tile_time(const tl_hopper_costs *costs, const tl_hopper_work *work, tiles each,
                         tl_hopper_shape shape, float load, float own, uint32_t ring) {
  const float neighbours = load > 1 ? 2 : 1, lines = each.m_loaded + each.width;
  const float mma = costs->mma * each.width;
  const float shared =
      costs->shared_read * each.slices * (SLICE * weight_lines(work) + each.width) +
      costs->shared_write * lines;
  const float latency = costs->latency + (shape.team_m * shape.team_n > 1 ? costs->multicast : 0);
  const bool alone = each.slices * neighbours <= (float)shape.slices;
  const float busy =
      fmaxf(mma * each.slices, shared) * neighbours + (alone ? costs->lone_consumer : 0);
  float limits = fourth(busy) + fourth(costs->port * lines * neighbours) +
                 fourth(costs->l2 * own * load) + fourth(latency / (float)(ring - 1));
  if (work->format) {
    const float decode = decode_time(costs, work, each.width);
    const float turn = costs->turn + costs->turn_decode * decode + costs->turn_mma * mma;
    limits += fourth(decode * each.slices * neighbours) + fourth(turn * (float)shape.slices);
  } else {
    limits += fourth(shape.width > TL_HOPPER_EAGER_WIDTH ? costs->stage
                                                         : costs->step * (float)shape.slices);
  }
  return fourth_root(limits + (work->gathers ? fourth(costs->gather * each.width) : 0));
}

static float tile_ends(const tl_hopper_costs *costs, tiles each, tl_hopper_shape shape) {
  const float owned = each.width / (float)shape.splits;
  const float by_tma = floorf(owned / SLICE) * floorf(each.m_lines / SLICE) * SLICE;
  const float stored = owned * each.m_lines / SLICE;
  const float sums =
      shape.splits > 1 ? costs->split + costs->split_line * each.slices * each.width : 0;
  return costs->tile + costs->store * stored + costs->store_by_hand * (stored - by_tma) + sums;
}

static float launch_time(const tl_hopper_costs *costs, tl_hopper_shape shape) {
  return (shape.doubled ? costs->doubled_launch
          : shape.small ? costs->small_launch
                        : costs->large_launch) +
         (tl_hopper_shape_blocks(shape) > 1 ? costs->pair : 0);
}

static float megabytes(const tl_hopper_work *work, const tl_hopper_class *class) {
  const float m = (float)class->m, n = (float)class->n, k = (float)class->k;
  const float a_bytes = work->format == TL_PACKED_FP8_BOTH ? 1 : 2;
  return 1e-6F * class->count *
         ((work->gating ? 2 : 1) * a_bytes * weight_lines(work) * n * k +
          m * (2 * n + a_bytes * k));
}

float tl_hopper_estimate(const tl_hopper_card *card, const tl_hopper_work *work,
                         tl_hopper_shape shape) {
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  if (blocks > TL_HOPPER_MAX_CLUSTER) {
    return INFINITY;
  }
  tiles classes[TL_HOPPER_CLASSES];
  float count = 0;
  for (uint32_t i = 0; i < work->class_count; i++) {
    classes[i] = tiles_of(&card->tuning->rules, work, &work->classes[i], shape);
    count += classes[i].count;
  }
  const float slots = (float)card->clusters[shape.doubled][blocks];
  // The counts of groups and of mixed sizes are guesses, so a shape must also suit more tiles.
  const uint32_t ring = tl_hopper_ring_size(card, work, shape, count <= slots);
  if (!ring || !tl_hopper_ring_size(card, work, shape, shape.splits > 1) ||
      (shape.splits > 1 && count > slots)) {
    return INFINITY;
  }
  const tl_hopper_costs *costs = &card->tuning->costs;
  const float share = (float)blocks / (float)card->multiprocessors;
  float total = 0, longest = 0, ends = 0, power = 0, traffic = 0;
  for (uint32_t i = 0; i < work->class_count; i++) {
    const tiles each = classes[i];
    const float own = own_lines(costs, each, shape, fminf(count, slots));
    const float loop = each.k_tiles * k_tile_time(costs, work, each, shape,
                                                  fminf(count, slots) * share, own, ring);
    total += each.count * loop;
    longest = fmaxf(longest, loop);
    ends += each.count * tile_ends(costs, each, shape);
    power += each.count * each.k_tiles * share *
             (costs->mma_power * costs->mma * each.slices * each.width +
              costs->l2_power * costs->l2 * own);
    traffic += megabytes(work, &work->classes[i]);
  }
  // The counts of groups are a guess, so the last wave is half full on average.
  const float exact = count / slots;
  const float waves = work->groups > 1 && exact > 1 ? exact + 0.5F : ceilf(exact);
  const float loops = fmaxf(longest, total / count * waves) + power;
  const float bare = shape.doubled ? 1 + (waves - 1) * costs->doubled_tile : waves;
  const float time =
      fourth_root(fourth(loops) + fourth(costs->memory * traffic)) + ends / count * bare;
  return launch_time(costs, shape) +
         time * (shape.small && blocks > 2 ? 1 + costs->large_cluster : 1);
}
