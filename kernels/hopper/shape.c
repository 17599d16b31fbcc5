#include "kernels/hopper/shape.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/math.h"

enum {
  LINE = TL_HOPPER_LINE_BYTES,
  SLICE = TL_HOPPER_SLICE,
  FEWEST_K_TILES = 3,
  SWIZZLE_BYTES = 1024,
  RESERVE_SHARE = 8,  // The epilogue keeps memory of its own if that takes at most such a share.
  FEWEST_STAGES = 4,  // Stages are made shallower until there are so many.
  FEWEST_LAZY_STAGES = 5,  // Beyond the eager widths, a consumer holds two.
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

// The sums of a class, and the logarithms of its first matmul's sizes.
typedef struct tally {
  int m_scale, n_scale, k_scale;
  double count, m, mn, mnk;
} tally;

static int scale_of(uint32_t size) { return 29 - __builtin_clz((size - 1) | 7); }

// A matmul joins the first class that is within so many doublings of it in m, and one more in n and
// k. Gives the count of classes, or 0 if that takes too many.
static size_t tally_up(const tl_gemm_set *set, int reach, tally out_tallies[TL_HOPPER_CLASSES]) {
  tally *end = out_tallies;
  for (size_t i = 0; i < (set->alike ? 1 : set->count); i++) {
    const tl_gemm *gemm = set->gemms[i];
    const tally own = {scale_of(gemm->m), scale_of(gemm->n), scale_of(gemm->k), .count = 0};
    tally *at = out_tallies;
    while (at < end &&
           (abs(at->m_scale - own.m_scale) > reach || abs(at->n_scale - own.n_scale) > reach + 1 ||
            abs(at->k_scale - own.k_scale) > reach + 1)) {
      at++;
    }
    if (at == out_tallies + TL_HOPPER_CLASSES) {
      return 0;
    }
    if (at == end) {
      *end++ = own;
    }
    const double count = (double)gemm->batch * (set->alike ? (double)set->count : 1);
    at->count += count;
    at->m += count * gemm->m;
    at->mn += count * gemm->m * gemm->n;
    at->mnk += count * gemm->m * gemm->n * gemm->k;
  }
  return (size_t)(end - out_tallies);
}

// A class has the means that keep its count of multiply-adds.
static void classify(tl_hopper_work *work, const tl_gemm_set *set) {
  tally tallies[TL_HOPPER_CLASSES];
  size_t count = 0;
  for (int reach = 0; count == 0; reach++) {
    count = tally_up(set, reach, tallies);
  }
  for (const tally *sums = tallies; sums < tallies + count; sums++) {
    add_class(work, sums->count, sums->m / sums->count, sums->mn / sums->m, sums->mnk / sums->mn);
  }
}

static void survey(tl_hopper_work *work, const tl_gemm *gemm) {
  work->max_m = (uint32_t)tl_max(work->max_m, gemm->m);
  work->max_n = (uint32_t)tl_max(work->max_n, gemm->n);
  work->a_mn_major |= gemm->a_transposed;
  work->b_mn_major |= !gemm->b_transposed;
  work->finishes |=
      gemm->bias || gemm->activation || gemm->beta != 0 || gemm->output_type == TL_F32;
}

tl_hopper_work tl_hopper_work_of(const tl_gemm_set *set) {
  const tl_gemm *first = set->gemms[0];
  tl_hopper_work work = {.gating = first->gating ? tl_table_flags(first) & TL_GEMM_GATED : 0,
                         .groups = first->groups,
                         .format = first->packed.format,
                         .cell_bytes = first->packed.cell_bytes,
                         .row_scales = tl_gemm_row_scales(first) != 0,
                         .gathers = first->rows != 0,
                         .invariant = set->invariant};
  for (size_t i = 0; i < (set->alike ? 1 : set->count); i++) {
    survey(&work, set->gemms[i]);
  }
  if (first->groups > 1) {
    guess_groups(&work, first);
  } else {
    classify(&work, set);
  }
  return work;
}

// ---- Shared memory ----

uint32_t tl_hopper_m_side_unit(const tl_hopper_work *work, tl_hopper_shape shape) {
  if (work->gating == TL_GEMM_CONCATENATED) {
    return 2U * SLICE * shape.consumers;
  }
  const uint32_t sharers = shape.swapped ? shape.team_m : shape.team_n;
  const bool whole_slices = work->format || (shape.swapped ? work->b_mn_major : work->a_mn_major);
  return whole_slices ? SLICE : (work->gating ? 16 : 8) * sharers;
}

// The tiles of a grouped A vary, so it is loaded in small boxes of one size.
static uint32_t a_box_of(const tl_hopper_work *work, tl_hopper_shape shape) {
  return !work->groups || !shape.swapped ? 0 : shape.width > 128 ? 32 : shape.width > 32 ? 16 : 8;
}

// Of a k-tile. Whole boxes arrive, so the N side may take more room than its width.
static uint32_t n_side_bytes(const tl_hopper_work *work, tl_hopper_shape shape) {
  const uint32_t a_box = a_box_of(work, shape);
  const uint32_t sharers = shape.swapped ? shape.team_n : shape.team_m;
  const bool mn_major = shape.swapped ? work->a_mn_major : work->b_mn_major;
  return LINE * tl_gemm_round_up(shape.width, mn_major ? SLICE : a_box ? a_box : 8 * sharers);
}

// The units of 8 lines that a block owns after split-K.
static uint32_t owned_units(tl_hopper_shape shape) {
  return tl_gemm_ceil_div(shape.width / 8, shape.splits);
}

// A buffer holds a chunk of 16-bit results, and two hold one of f32.
static uint32_t buffer_bytes(tl_hopper_shape shape) {
  const uint32_t rows = shape.swapped ? 8 * owned_units(shape) : SLICE;
  return LINE * tl_gemm_at_most(tl_gemm_round_up(rows, 16), SLICE);
}

// Each unit of a slice is a float4 for every thread.
static uint32_t inbox_bytes(tl_hopper_shape shape) {
  const uint32_t units = shape.splits > 1 ? shape.splits * owned_units(shape) : 0;
  return shape.consumers * shape.slices * units * 128 * 16;
}

// wgmma reads whole slices. In the last k-tile, that may pass the end of the stages.
static uint32_t overhang(const tl_hopper_plan *plan, uint32_t slices) {
  const uint32_t read = plan->consumers * slices * SLICE * LINE;
  return plan->m_offset ? 0 : tl_gemm_at_least(read, plan->m_step) - plan->m_step;
}

static bool is_possible(const tl_hopper_card *card, const tl_hopper_work *work,
                        tl_hopper_shape shape) {
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  return blocks <= TL_HOPPER_MAX_CLUSTER && card->clusters[shape.doubled][blocks] &&
         shape.doubled <= shape.small && shape.m_lines <= SLICE * shape.consumers * shape.slices &&
         shape.m_lines % tl_hopper_m_side_unit(work, shape) == 0 &&
         shape.width <= tl_hopper_most_width(work, shape) &&
         shape.width == tl_hopper_work_width(work, shape.width) &&
         (shape.swapped || !tl_hopper_must_swap(work)) && (!work->gathers || shape.team_n == 1) &&
         (!work->invariant || shape.splits == 1);
}

// A stage of so many k-tiles or, if B is packed, cells. Only what TMA swizzles needs alignment, so
// packed weights come after A.
static void lay_out_stage(const tl_hopper_work *work, tl_hopper_shape shape, uint32_t units,
                          tl_hopper_plan *plan) {
  const uint32_t n_side = n_side_bytes(work, shape);
  plan->depth = (uint8_t)(units * tl_hopper_cell_k_tiles(work->format));
  if (!work->format) {
    plan->n_offset = shape.m_lines * LINE;
    plan->m_step = plan->n_step = plan->n_offset + n_side;
    plan->stage_bytes = units * plan->m_step;
    return;
  }
  plan->n_step = n_side;
  plan->m_offset = plan->depth * n_side;
  plan->m_step = work->cell_bytes;
  plan->slice_bytes = units * work->cell_bytes;
  plan->stage_bytes = tl_gemm_round_up(
      plan->m_offset + shape.consumers * shape.slices * plan->slice_bytes, SWIZZLE_BYTES);
}

// The scales of a stage's last cell come with those of the next few, and are read after its
// release.
static uint32_t scales_bytes(const tl_hopper_work *work, tl_hopper_shape shape, uint32_t cells) {
  return work->row_scales * (cells + TL_HOPPER_SCALE_CELLS) * tl_hopper_scales_pitch(shape.width);
}

// The room that so many stages take, with their scales.
static uint32_t rings_bytes(const tl_hopper_work *work, tl_hopper_shape shape,
                            const tl_hopper_plan *plan, uint32_t stages) {
  return stages * plan->stage_bytes +
         tl_gemm_round_up(scales_bytes(work, shape, stages * plan->depth), SWIZZLE_BYTES);
}

// False if the shape does not fit.
static bool lay_out_memory(const tl_hopper_card *card, const tl_hopper_work *work,
                           tl_hopper_shape shape, bool one_tile, tl_hopper_plan *plan) {
  const uint32_t room =
      (shape.small ? (card->shared_bytes - RESERVED_SHARED_BYTES) / 2 : card->shared_bytes) -
      TL_HOPPER_CONTROL_BYTES;
  const uint32_t inbox = inbox_bytes(shape), buffers = shape.consumers * buffer_bytes(shape);
  const uint32_t epilogue = inbox + 2 * buffers;
  *plan = (tl_hopper_plan){
      .consumers = shape.consumers, .buffer_bytes = buffer_bytes(shape), .one_tile = one_tile};
  lay_out_stage(work, shape, 1, plan);
  // Draining delays the epilogue, so it must be for the sake of a stage.
  plan->drains = one_tile && epilogue > room / RESERVE_SHARE &&
                 (work->row_scales || epilogue > room % plan->stage_bytes);
  const uint32_t beyond =
      tl_gemm_at_least(overhang(plan, shape.slices), plan->drains ? 0 : epilogue);
  if (beyond > room || epilogue > room) {
    return false;
  }
  const uint32_t units = (room - beyond) / plan->stage_bytes;
  const bool is_narrow = shape.width <= TL_HOPPER_DEEP_WIDTH &&
                         shape.m_lines + shape.width <= card->tuning->rules.deep_lines;
  if (work->format || shape.width <= TL_HOPPER_EAGER_WIDTH) {
    const uint32_t wanted = tl_gemm_at_least(card->tuning->rules.stage_bytes / plan->stage_bytes,
                                             units / TL_HOPPER_MAX_STAGES);
    lay_out_stage(work, shape,
                  (uint32_t)tl_max(tl_min(wanted, tl_min(units / FEWEST_STAGES, MOST_DEPTH)), 1),
                  plan);
  } else if (is_narrow && units >= 2 * FEWEST_LAZY_STAGES) {
    lay_out_stage(work, shape, 2, plan);
  }
  plan->stages = (uint8_t)tl_min((room - beyond) / plan->stage_bytes, TL_HOPPER_MAX_STAGES);
  while (plan->stages && rings_bytes(work, shape, plan, plan->stages) > room - beyond) {
    plan->stages--;
  }
  plan->scales_offset = plan->stages * plan->stage_bytes;
  plan->scales_bytes = scales_bytes(work, shape, (uint32_t)plan->stages * plan->depth);
  plan->inbox_offset = plan->drains ? 0 : rings_bytes(work, shape, plan, plan->stages);
  plan->staging_offset = plan->inbox_offset + inbox;
  return plan->stages > 1 && plan->stages * plan->depth >= FEWEST_K_TILES;
}

bool tl_hopper_can_run(const tl_hopper_card *card, const tl_hopper_work *work,
                       tl_hopper_shape shape, bool one_tile) {
  tl_hopper_plan plan;
  return is_possible(card, work, shape) && lay_out_memory(card, work, shape, one_tile, &plan);
}

uint32_t tl_hopper_shared_bytes(const tl_hopper_plan *plan, uint32_t slices) {
  return TL_HOPPER_CONTROL_BYTES +
         tl_gemm_at_least(plan->scales_offset + plan->scales_bytes + overhang(plan, slices),
                          plan->staging_offset + plan->consumers * 2 * plan->buffer_bytes);
}

// ---- The plan ----

tl_hopper_plan tl_hopper_lay_out(const tl_hopper_card *card, const tl_hopper_work *work,
                                 tl_hopper_shape shape, bool one_tile) {
  const tl_hopper_rules *rules = &card->tuning->rules;
  tl_hopper_plan plan;
  const bool fits = lay_out_memory(card, work, shape, one_tile, &plan);
  assert(fits && (one_tile || shape.splits == 1));
  (void)fits;
  plan.team_factor =
      tl_ceil_div(UINT64_C(1) << TL_HOPPER_TEAM_SHIFT, tl_hopper_shape_blocks(shape));
  plan.tile_m = (uint16_t)tl_hopper_tile_m(shape);
  plan.tile_n = (uint16_t)tl_hopper_tile_n(work, shape);
  plan.swizzle_height = (uint16_t)(rules->swizzle_rows / (plan.tile_m * shape.team_m));
  plan.a_box = (uint16_t)a_box_of(work, shape);
  plan.team_m = shape.team_m;
  plan.team_n = shape.team_n;
  plan.splits = shape.splits;
  plan.b_blocks = (uint8_t)((1U << shape.team_m) - 1);
  plan.a_blocks = (uint8_t)(((1U << shape.team_m * shape.team_n) - 1) / plan.b_blocks);
  plan.swapped = shape.swapped;
  plan.least_width = shape.width > TL_HOPPER_EAGER_WIDTH ? TL_HOPPER_EAGER_WIDTH + 8 : 0;
  plan.maps_c = shape.m_lines >= SLICE && 8 * owned_units(shape) >= SLICE;
  plan.read_once = work->max_m <= tl_gemm_at_most(rules->read_once_rows, plan.tile_m * plan.team_m);
  if (shape.small && !shape.doubled) {
    const uint32_t b_bytes =
        work->format ? shape.m_lines / SLICE * plan.slice_bytes
                     : (shape.swapped ? shape.m_lines : shape.width) * LINE * plan.depth;
    plan.handover = (uint8_t)tl_min(tl_gemm_ceil_div(rules->handover_bytes, b_bytes), plan.stages);
  }
  return plan;
}
