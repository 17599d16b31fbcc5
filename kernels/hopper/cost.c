// The cost model of the Hopper kernel. tuning.h says what each constant is.
#include <math.h>

#include "kernels/hopper/choice.h"

enum { SLICE = TL_HOPPER_SLICE };

// Several limits act at once, and the nearer they are to each other the less they overlap.
static float fourth(float time) { return time * time * time * time; }
static float fourth_root(float sum) { return sqrtf(sqrtf(sum)); }

// What the tiles of one class are like.
typedef struct tiles {
  float count;        // Of teams.
  float down, along;  // The teams' tiles in one swizzle group of a problem.
  float k_tiles, m_lines, width;
  float a_lines, b_lines;  // What a block receives in a k-tile.
  float b_waste;           // The share that whole boxes add to B.
  float slices;            // Of all consumers that have lines.
} tiles;

// A shape on a card.
typedef struct trial {
  const tl_hopper_costs *costs;
  const tl_hopper_work *work;
  tl_hopper_shape shape;
  tl_hopper_plan plan;
  float teams;  // That run at once.
  float load;   // The blocks at work for each multiprocessor.
} trial;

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
  const uint32_t width = tl_hopper_work_width(work, shape.swapped ? rows : columns);
  const uint32_t boxed =
      work->b_mn_major && !shape.swapped ? tl_gemm_round_up(width, SLICE) : width;
  const uint32_t k_tiles = tl_gemm_ceil_div(class->k, tl_hopper_k_tile(work->format));
  const uint32_t consumers = tl_gemm_at_most(tl_gemm_ceil_div(m_lines, SLICE), shape.consumers);
  return (tiles){
      .count = class->count * (float)down * (float)along,
      .down = (float)tl_gemm_at_most(down, rules->swizzle_rows / (tile_m * shape.team_m)),
      .along = (float)along,
      .k_tiles = (float)tl_gemm_ceil_div(k_tiles, shape.splits),
      .m_lines = (float)m_lines,
      .width = (float)width,
      .a_lines = (float)(shape.swapped ? width : m_lines),
      .b_lines = shape.swapped ? (float)m_lines * weight_lines(work) : (float)boxed,
      .b_waste = (float)boxed / (float)width - 1,
      .slices = (float)(consumers * shape.slices)};
}

// The share of an operand that a block fetches from L2. Its team's multicast divides it. With none,
// its loads merge with those of nearby teams, if they are among the `users` of the same bytes.
static float fetched(const trial *run, uint32_t sharers, float users) {
  return sharers > 1 ? 1 / (float)sharers : 1 / (1 + run->costs->merged * (users - 1) / run->teams);
}

static float l2_lines(const trial *run, const tiles *each) {
  const float a_users = fmaxf(fminf(each->along, run->teams / each->down), 1);
  return each->a_lines * fetched(run, run->shape.team_n, a_users) +
         each->b_lines * fetched(run, run->shape.team_m, each->down);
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

static float k_tile_time(const trial *run, const tiles *each, float from_l2) {
  const tl_hopper_costs *costs = run->costs;
  const tl_hopper_work *work = run->work;
  const float neighbours = run->load > 1 ? 1 : 0, crowding = 1 + costs->neighbour * neighbours;
  const float mma = costs->mma * each->width, own_slices = run->shape.slices;
  const float reads = costs->shared_read * (SLICE * weight_lines(work) + each->width);
  const float cold_lines =
      each->b_lines / (float)run->shape.team_m / (1 + costs->cold_sharer * (each->down - 1));
  float limits = fourth(fmaxf(mma, reads) * each->slices * (1 + neighbours)) +
                 fourth(costs->port * (each->a_lines + each->b_lines) * crowding) +
                 fourth(costs->cold_port * cold_lines * crowding) +
                 fourth(costs->l2 * from_l2 * run->load) +
                 fourth(costs->latency / (float)((run->plan.stages - 1) * run->plan.depth));
  if (work->format) {
    const float decode = decode_time(costs, work, each->width);
    const float turn = costs->turn + costs->turn_decode * decode + costs->turn_mma * mma;
    limits += fourth(decode * each->slices * (1 + costs->decode_neighbour * neighbours)) +
              fourth(turn * own_slices);
  } else {
    limits += fourth(costs->step * own_slices);
  }
  return fourth_root(limits + (work->gathers ? fourth(costs->gather * each->width) : 0));
}

static float tile_ends(const trial *run, const tiles *each) {
  const tl_hopper_costs *costs = run->costs;
  const float splits = run->shape.splits, owned = each->width / splits;
  const float by_tma = floorf(owned / SLICE) * floorf(each->m_lines / SLICE) * SLICE;
  const float stored = owned * each->m_lines / SLICE;
  const float sums =
      costs->split + costs->split_block * splits + costs->split_line * each->slices * each->width;
  const tl_hopper_work *work = run->work;
  const float before =
      costs->tile + (work->format ? costs->packed_tile : 0) + (splits > 1 ? sums : 0);
  const float own_slices = run->shape.slices;
  if (run->shape.swapped && owned <= TL_HOPPER_DIRECT_LINES && !work->gating) {
    return before + costs->direct * own_slices * ceilf(owned / 8) * (float)(1 + work->finishes);
  }
  const bool finishes = work->finishes && !work->gating;
  return before + (costs->store + (work->gating ? costs->gate : 0)) * stored +
         costs->store_by_hand * (stored - by_tma) +
         (costs->chunk + (finishes ? costs->finish : 0)) * own_slices * ceilf(owned / SLICE);
}

static float launch_time(const trial *run) {
  const tl_hopper_costs *costs = run->costs;
  const tl_hopper_shape shape = run->shape;
  const float blocks = (float)tl_hopper_shape_blocks(shape);
  const bool leaves_room = run->load <= (shape.small ? 1 : 0.5F);
  return costs->launch + costs->block * run->teams * blocks + costs->cluster * (blocks - 1) +
         (leaves_room ? 0 : costs->no_room) + (shape.doubled ? costs->doubled : 0) +
         ((shape.swapped ? shape.m_lines : shape.width) % SLICE ? costs->ragged : 0);
}

static float megabytes(const tl_hopper_work *work, const tl_hopper_class *class) {
  const float m = (float)class->m, n = (float)class->n, k = (float)class->k;
  const float a_bytes = work->format == TL_PACKED_FP8_BOTH ? 1 : 2;
  return 1e-6F * class->count *
         ((work->gating ? 2 : 1) * a_bytes * weight_lines(work) * n * k +
          m * (2 * n + a_bytes * k));
}

// The tiles of groups are unequal and are dealt in a fixed order, which some shapes bear worse.
static float unevenness(const trial *run) {
  const tl_hopper_costs *costs = run->costs;
  const tl_hopper_shape shape = run->shape;
  return run->work->groups <= 1 ? 1
                                : 1 + (shape.team_m > 1 ? costs->group_team_m : 0) +
                                      (shape.team_n > 1 ? costs->group_team_n : 0) +
                                      (shape.doubled ? costs->group_doubled : 0) +
                                      (shape.swapped ? 0 : costs->group_unswapped);
}

// All but the launch's own time. `slots` is how many teams the card holds.
static float work_time(const trial *run, const tiles *classes, float count, float slots) {
  const tl_hopper_costs *costs = run->costs;
  const tl_hopper_work *work = run->work;
  float total = 0, longest = 0, ends = 0, power = 0, traffic = 0;
  for (uint32_t i = 0; i < work->class_count; i++) {
    const tiles *each = &classes[i];
    const float from_l2 = l2_lines(run, each);
    const float loop = each->k_tiles * k_tile_time(run, each, from_l2);
    total += each->count * loop;
    longest = fmaxf(longest, loop);
    ends += each->count * tile_ends(run, each);
    power += each->count * each->k_tiles * run->load / run->teams *
             (costs->mma_power * costs->mma * each->slices * each->width +
              costs->l2_power * costs->l2 * from_l2);
    traffic += megabytes(work, &work->classes[i]) *
               (1 + (run->plan.read_once ? 0 : costs->kept) + costs->waste * each->b_waste);
  }
  // The counts of groups are a guess, so on average the last block is half of a long tile late.
  const float exact = count / slots, late = 0.5F * longest * count / total;
  const float waves = work->groups > 1 && exact > 1 ? exact + late : ceilf(exact);
  const float loops = fmaxf(longest, total / count * waves) + power;
  const float bare = run->shape.doubled ? 1 + (waves - 1) * costs->doubled_tile : waves;
  // In ns, the fourth power of a long launch would overflow.
  const float memory = costs->memory * traffic, most = fmaxf(loops, memory);
  return (most * fourth_root(fourth(loops / most) + fourth(memory / most)) + ends / count * bare) *
         (tl_hopper_shape_blocks(run->shape) > 2 ? 1 + costs->large_cluster : 1) *
         (run->shape.small && (!work->format || work->format == TL_PACKED_FP8_BOTH)
              ? 1 + costs->small_entry
              : 1);
}

float tl_hopper_estimate(const tl_hopper_card *card, const tl_hopper_work *work,
                         tl_hopper_shape shape) {
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  // The counts of groups and of mixed sizes are guesses, so a shape must also suit more tiles.
  if (!tl_hopper_can_run(card, work, shape, shape.splits > 1)) {
    return INFINITY;
  }
  tiles classes[TL_HOPPER_CLASSES];
  float count = 0;
  for (uint32_t i = 0; i < work->class_count; i++) {
    classes[i] = tiles_of(&card->tuning->rules, work, &work->classes[i], shape);
    count += classes[i].count;
  }
  const float slots = (float)card->clusters[shape.doubled][blocks], teams = fminf(count, slots);
  if (shape.splits > 1 ? count > slots : !tl_hopper_can_run(card, work, shape, true)) {
    return INFINITY;
  }
  const trial run = {&card->tuning->costs,
                     work,
                     shape,
                     tl_hopper_lay_out(card, work, shape, count <= slots),
                     teams,
                     teams * (float)blocks / (float)card->multiprocessors};
  return launch_time(&run) + work_time(&run, classes, count, slots) * unevenness(&run);
}
