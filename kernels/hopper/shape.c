#include "kernels/hopper/shape.h"

#include <assert.h>
#include <math.h>

#include "base/math.h"

enum {
  LINE = TL_HOPPER_LINE_BYTES,
  SLICE = TL_HOPPER_SLICE,
  FEWEST_K_TILES = 3,
  FEWEST_STAGES = 4,  // Stages are made shallower until there are so many.
  MOST_DEPTH = 8,
  RESERVED_SHARED_BYTES = 1024,  // What the driver keeps for each block.
};

// ---- The work ----

static void add_class(tl_hopper_work *work, double count, double m, double n, double k) {
  work->classes[work->class_count++] =
      (tl_hopper_class){(float)count, (uint32_t)ceil(m), (uint32_t)ceil(n), (uint32_t)ceil(k)};
}

// The rows of a group are on the device. Routers deal them unevenly, in about these shares.
static void guess_groups(tl_hopper_work *work, const tl_gemm *gemm) {
  static const struct { double groups, rows; } shares[] = {{0.35, 0.45}, {0.45, 1}, {0.2, 1.96}};
  const double busy = -expm1(-(double)gemm->m / gemm->groups) * gemm->groups;
  const double mean = gemm->m / busy;
  work->max_m = (uint32_t)fmin(gemm->m, ceil(3 * mean));
  for (size_t i = 0; i < TL_COUNT_OF(shares); i++) {
    add_class(work, shares[i].groups * busy, fmin(shares[i].rows * mean, gemm->m), gemm->n,
              gemm->k);
  }
}

// A class for each doubling of m, with means that keep its count of multiply-adds.
static void classify(tl_hopper_work *work, const tl_gemm_set *set) {
  struct {
    double count, m, mn, mnk;
  } sums[TL_HOPPER_CLASSES] = {{0}};
  for (size_t i = 0; i < (set->alike ? 1 : set->count); i++) {
    const tl_gemm *gemm = set->gemms[i];
    const size_t at =
        tl_min(29 - (uint32_t)__builtin_clz((gemm->m - 1) | 7), TL_HOPPER_CLASSES - 1);
    const double count = (double)gemm->batch * (set->alike ? (double)set->count : 1);
    sums[at].count += count;
    sums[at].m += count * gemm->m;
    sums[at].mn += count * gemm->m * gemm->n;
    sums[at].mnk += count * gemm->m * gemm->n * gemm->k;
    work->max_m = (uint32_t)tl_max(work->max_m, gemm->m);
    work->max_n = (uint32_t)tl_max(work->max_n, gemm->n);
    work->a_mn_major |= gemm->a_transposed;
    work->b_mn_major |= !gemm->b_transposed;
  }
  for (size_t i = 0; i < TL_HOPPER_CLASSES; i++) {
    if (sums[i].count > 0) {
      add_class(work, sums[i].count, sums[i].m / sums[i].count, sums[i].mn / sums[i].m,
                sums[i].mnk / sums[i].mn);
    }
  }
}

tl_hopper_work tl_hopper_work_of(const tl_gemm_set *set) {
  const tl_gemm *first = set->gemms[0];
  tl_hopper_work work = {.gating = first->gating ? tl_table_flags(first) & TL_GEMM_GATED : 0,
                         .groups = first->groups,
                         .gathers = first->rows != 0,
                         .invariant = set->invariant};
  classify(&work, set);
  if (first->groups > 1) {
    work.class_count = 0;
    guess_groups(&work, first);
  }
  return work;
}

// ---- Shared memory ----

uint32_t tl_hopper_m_side_unit(const tl_hopper_work *work, tl_hopper_shape shape) {
  if (work->gating == TL_GEMM_CONCATENATED) {
    return 2U * SLICE * shape.consumers;
  }
  const uint32_t sharers = shape.swapped ? shape.team_m : shape.team_n;
  return (shape.swapped ? work->b_mn_major : work->a_mn_major) ? SLICE
                                                               : (work->gating ? 16 : 8) * sharers;
}

uint32_t tl_hopper_n_side_unit(const tl_hopper_work *work, tl_hopper_shape shape) {
  return (work->a_mn_major || work->b_mn_major) && shape.width > 16 ? 32 : 8;
}

// The tiles of a grouped A vary, so it is loaded in small boxes of one size.
static uint32_t a_box_of(const tl_hopper_work *work, tl_hopper_shape shape) {
  return !work->groups || !shape.swapped ? 0 : shape.width > 128 ? 32 : shape.width > 32 ? 16 : 8;
}

// Whole boxes arrive, so the N side may take more room than its width.
static uint32_t k_tile_lines_of(const tl_hopper_work *work, tl_hopper_shape shape) {
  const uint32_t a_box = a_box_of(work, shape);
  const uint32_t sharers = shape.swapped ? shape.team_n : shape.team_m;
  const bool mn_major = shape.swapped ? work->a_mn_major : work->b_mn_major;
  return shape.m_lines + tl_gemm_round_up(shape.width, mn_major ? SLICE
                                                       : a_box  ? a_box
                                                                : 8 * sharers);
}

// The units of 8 lines that a block owns after split-K.
static uint32_t owned_units(uint32_t width, uint32_t splits) {
  return tl_gemm_ceil_div(width / 8, splits);
}

// Two buffers of 16-bit results, or one of f32.
static uint32_t staging_lines_of(tl_hopper_shape shape) {
  const uint32_t rows = shape.swapped ? 8 * owned_units(shape.width, shape.splits) : SLICE;
  return 2 * tl_gemm_at_most(tl_gemm_round_up(rows, 16), SLICE);
}

// Each unit of a slice is a float4 for every thread.
static uint32_t inbox_lines_of(tl_hopper_shape shape) {
  const uint32_t units =
      shape.splits > 1 ? shape.splits * owned_units(shape.width, shape.splits) : 0;
  return shape.consumers * shape.slices * units * (128 * 16 / LINE);
}

// wgmma reads whole slices. In the last k-tile, that may pass the end of the stages.
static uint32_t overhang(uint32_t m_side_slices, uint32_t k_tile_lines) {
  return tl_gemm_at_least(m_side_slices * SLICE, k_tile_lines) - k_tile_lines;
}

static bool is_possible(const tl_hopper_card *card, const tl_hopper_work *work,
                        tl_hopper_shape shape) {
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  return blocks <= TL_HOPPER_MAX_CLUSTER && card->clusters[shape.doubled][blocks] &&
         shape.doubled <= shape.small && shape.m_lines <= SLICE * shape.consumers * shape.slices &&
         shape.m_lines % tl_hopper_m_side_unit(work, shape) == 0 &&
         shape.width <= TL_HOPPER_MAX_WIDTH(tl_hopper_shape_accumulators(shape), shape.slices) &&
         shape.width % tl_hopper_n_side_unit(work, shape) == 0 &&
         (shape.swapped || !(work->gating || work->gathers)) &&
         (!work->gathers || shape.team_n == 1) && (!work->invariant || shape.splits == 1);
}

uint32_t tl_hopper_ring_size(const tl_hopper_card *card, const tl_hopper_work *work,
                             tl_hopper_shape shape, bool one_tile) {
  if (!is_possible(card, work, shape)) {
    return 0;
  }
  const uint32_t bytes =
      shape.small ? (card->shared_bytes - RESERVED_SHARED_BYTES) / 2 : card->shared_bytes;
  const uint32_t lines = (bytes - TL_HOPPER_CONTROL_BYTES) / LINE;
  const uint32_t k_tile_lines = k_tile_lines_of(work, shape);
  const uint32_t staging = shape.consumers * staging_lines_of(shape);
  const uint32_t beyond = tl_gemm_at_least(overhang(shape.consumers * shape.slices, k_tile_lines),
                                           one_tile ? 0 : staging);
  const uint32_t ring = (lines - beyond) / k_tile_lines;
  return ring >= FEWEST_K_TILES && inbox_lines_of(shape) + staging <= lines ? ring : 0;
}

uint32_t tl_hopper_shared_bytes(const tl_hopper_plan *plan, uint32_t slices) {
  const uint32_t ring = (uint32_t)plan->stages * plan->depth * plan->k_tile_lines;
  const uint32_t staging_end = plan->staging_line + (uint32_t)plan->consumers * plan->staging_lines;
  return TL_HOPPER_CONTROL_BYTES +
         LINE * tl_gemm_at_least(ring + overhang(plan->consumers * slices, plan->k_tile_lines),
                                 staging_end);
}

// ---- The plan ----

// How B gets from device memory to the stages.
static void plan_stream(const tl_hopper_rules *rules, const tl_hopper_work *work,
                        tl_hopper_shape shape, tl_hopper_plan *plan) {
  const uint32_t b_bytes = (shape.swapped ? shape.m_lines : shape.width) * LINE;  // In a k-tile.
  const bool shares_sm = shape.small && !shape.doubled;
  plan->read_once =
      work->max_m <= tl_gemm_at_most(rules->read_once_rows, plan->tile_m * plan->team_m);
  plan->wide_fetch = work->max_m >= rules->wide_fetch_rows;
  plan->l2_burst =
      (uint8_t)tl_min(tl_max(rules->burst_bytes, rules->ahead_bytes) / b_bytes, UINT8_MAX);
  plan->l2_ahead = plan->l2_burst >= plan->depth && rules->ahead_bytes;
  if (shares_sm) {
    plan->handover = (uint8_t)tl_min(tl_gemm_ceil_div(rules->handover_bytes, b_bytes * plan->depth),
                                     plan->stages);
    plan->hold_ns = (uint16_t)rules->hold_ns;
  }
}

tl_hopper_plan tl_hopper_lay_out(const tl_hopper_card *card, const tl_hopper_work *work,
                                 tl_hopper_shape shape, bool one_tile) {
  const tl_hopper_rules *rules = &card->tuning->rules;
  const uint32_t ring = tl_hopper_ring_size(card, work, shape, one_tile);
  assert(ring && (one_tile || shape.splits == 1));
  const uint32_t k_tile_lines = k_tile_lines_of(work, shape);
  const uint32_t wanted =
      tl_gemm_at_least(rules->stage_bytes / (k_tile_lines * LINE), ring / TL_HOPPER_MAX_STAGES);
  const uint32_t depth =
      (uint32_t)tl_max(tl_min(wanted, tl_min(ring / FEWEST_STAGES, MOST_DEPTH)), 1);
  const uint32_t stages = tl_gemm_at_most(ring / depth, TL_HOPPER_MAX_STAGES);
  const uint32_t tile_m = tl_hopper_tile_m(shape);
  tl_hopper_plan plan = {
      .tile_m = (uint16_t)tile_m,
      .tile_n = (uint16_t)tl_hopper_tile_n(work, shape),
      .swizzle_height = (uint16_t)(rules->swizzle_rows / (tile_m * shape.team_m)),
      .k_tile_lines = (uint16_t)k_tile_lines,
      .n_side_line = shape.m_lines,
      .second_slice = (uint16_t)(SLICE * shape.consumers),
      .a_box = (uint16_t)a_box_of(work, shape),
      .staging_line = (uint16_t)(one_tile ? inbox_lines_of(shape) : stages * depth * k_tile_lines),
      .staging_lines = (uint16_t)staging_lines_of(shape),
      .stages = (uint8_t)stages,
      .depth = (uint8_t)depth,
      .team_m = shape.team_m,
      .team_n = shape.team_n,
      .splits = shape.splits,
      .swapped = shape.swapped,
      .consumers = shape.consumers,
      .one_tile = one_tile,
      .maps_c = shape.m_lines >= SLICE && 8 * owned_units(shape.width, shape.splits) >= SLICE,
      .eager = shape.width <= rules->eager_lines};
  plan_stream(rules, work, shape, &plan);
  return plan;
}
