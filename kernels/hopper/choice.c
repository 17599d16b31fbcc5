#include "kernels/hopper/choice.h"

#include <assert.h>
#include <math.h>

#include "base/math.h"

// ---- The candidates ----

// Beyond the fewest waves that a shape can have, so many more are tried with narrower tiles.
enum { MORE_WAVES = 2 };

typedef struct search {
  const tl_hopper_card *card;
  const tl_hopper_work *work;
  void (*visit)(void *context, tl_hopper_shape shape);
  void *context;
  uint32_t m_size, n_size;  // The lines that the largest problem has on each side.
  double problems;
} search;

// The lines of a block, when `tiles` teams of `sharers` blocks share `size`.
static uint32_t lines_for(uint32_t size, double tiles, uint32_t sharers, uint32_t unit) {
  return tl_gemm_round_up((uint32_t)ceil(size / (tiles * sharers)), unit);
}

// The shape with a full M side, and with the fewest lines there that take no further wave.
static void visit_m_sides(const search *all, tl_hopper_shape shape, double slots) {
  const uint32_t m_team = shape.swapped ? shape.team_n : shape.team_m;
  const uint32_t n_team = shape.swapped ? shape.team_m : shape.team_n;
  const double across = all->problems * tl_gemm_ceil_div(all->n_size, shape.width * n_team);
  const double down = tl_gemm_ceil_div(all->m_size, shape.m_lines * m_team);
  const double waves = ceil(across * down / slots);
  if (shape.splits > 1 && waves > 1) {
    return;
  }
  const uint32_t full = shape.m_lines;
  const uint32_t fewest = lines_for(all->m_size, fmax(down, floor(waves * slots / across)), m_team,
                                    tl_hopper_m_side_unit(all->work, shape));
  all->visit(all->context, shape);
  // With half the lines or fewer, a shape with fewer slices does the same.
  if (fewest < full && (2 * fewest > full || full == TL_HOPPER_SLICE)) {
    shape.m_lines = (uint16_t)fewest;
    all->visit(all->context, shape);
  }
}

// A group's tiles are only as wide as its rows need, so a wider side costs stages and not waves.
static void visit_group_widths(const search *all, tl_hopper_shape shape, uint32_t widest,
                               double slots) {
  static const uint32_t widths[] = {8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256};
  const uint32_t most = tl_gemm_at_most(lines_for(all->n_size, 1, shape.team_m, 8), widest);
  uint32_t previous = 0;
  for (size_t i = 0; i < TL_COUNT_OF(widths) && previous < most; i++) {
    shape.width = (uint16_t)tl_hopper_work_width(all->work, tl_gemm_at_most(widths[i], most));
    if (shape.width != previous && 3 * shape.width >= most) {
      visit_m_sides(all, shape, slots);
    }
    previous = shape.width;
  }
}

// The widest N side, and the narrowest for each count of waves.
static void visit_widths(const search *all, tl_hopper_shape shape) {
  const uint32_t blocks = tl_hopper_shape_blocks(shape);
  const double slots =
      blocks <= TL_HOPPER_MAX_CLUSTER ? all->card->clusters[shape.doubled][blocks] : 0;
  const uint32_t m_team = shape.swapped ? shape.team_n : shape.team_m;
  const uint32_t n_team = shape.swapped ? shape.team_m : shape.team_n;
  if (slots == 0 || all->m_size <= shape.m_lines * (m_team - 1) ||
      all->n_size <= 8 * (n_team - 1)) {
    return;
  }
  uint32_t widest = tl_hopper_most_width(all->work, shape);
  while (widest != tl_hopper_work_width(all->work, widest)) {
    widest -= 8;
  }
  if (all->work->groups > 1 && shape.swapped) {
    visit_group_widths(all, shape, widest, slots);
    return;
  }
  const double down = all->problems * tl_gemm_ceil_div(all->m_size, shape.m_lines * m_team);
  const double fewest = tl_gemm_ceil_div(all->n_size, widest * n_team);
  const double waves = ceil(down * fewest / slots);
  uint32_t previous = 0;
  for (int more = -1; more <= (shape.splits > 1 ? 0 : MORE_WAVES); more++) {
    const double across = more < 0 ? fewest : fmax(fewest, floor((waves + more) * slots / down));
    shape.width =
        (uint16_t)tl_hopper_work_width(all->work, lines_for(all->n_size, across, n_team, 8));
    if (shape.width != previous) {
      visit_m_sides(all, shape, slots);
    }
    previous = shape.width;
  }
}

static void visit_teams(const search *all, tl_hopper_shape shape) {
  static const uint8_t teams[][3] = {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {2, 2, 1}, {1, 1, 2},
                                     {1, 1, 3}, {1, 1, 4}, {1, 1, 6}, {1, 1, 8}, {2, 1, 2},
                                     {1, 2, 2}, {4, 1, 1}, {1, 4, 1}, {4, 2, 1}, {2, 4, 1},
                                     {2, 2, 2}, {1, 2, 4}, {1, 2, 3}};
  for (size_t i = 0; i < TL_COUNT_OF(teams); i++) {
    shape.team_m = teams[i][0];
    shape.team_n = teams[i][1];
    shape.splits = teams[i][2];
    visit_widths(all, shape);
  }
}

void tl_hopper_visit_shapes(const tl_hopper_card *card, const tl_hopper_work *work,
                            void (*visit)(void *context, tl_hopper_shape shape), void *context) {
  static const uint8_t sides[][2] = {{1, 1}, {2, 1}, {2, 2}, {1, 2}};  // Consumers and slices.
  search all = {card, work, visit, context, .problems = 0};
  for (uint32_t i = 0; i < work->class_count; i++) {
    all.problems += work->classes[i].count;
  }
  const uint32_t columns = work->max_n << (work->gating != 0);
  for (uint8_t swapped = tl_hopper_must_swap(work); swapped <= 1; swapped++) {
    all.m_size = swapped ? columns : work->max_m;
    all.n_size = swapped ? work->max_m : columns;
    for (size_t side = 0;
         side < TL_COUNT_OF(sides) - (work->gating != TL_GEMM_CONCATENATED && !work->format);
         side++) {
      const uint8_t consumers = sides[side][0], slices = sides[side][1];
      const uint32_t m_lines = TL_HOPPER_SLICE * consumers * slices;
      // Room 0 is a large entry, 1 a small one, and 2 two small ones.
      for (int room = 0; room < 3 && (side == 0 || work->gating || 2 * all.m_size > m_lines);
           room++) {
        visit_teams(&all, (tl_hopper_shape){(uint16_t)m_lines, 0, swapped, consumers, slices,
                                            .small = room > 0, .doubled = room > 1});
      }
    }
  }
}

// ---- The choice ----

// What the shapes of one launch have in common: small or large, slices, and doubled or not.
enum { KINDS = 6 };

static uint32_t kind_of(tl_hopper_shape shape) {
  return (shape.small + shape.doubled) * 2U + shape.slices - 1;
}

typedef struct leaders {
  const tl_hopper_card *card;
  const tl_hopper_work *work;
  tl_hopper_shape shapes[KINDS];
  float times[KINDS];
} leaders;

static void consider(void *context, tl_hopper_shape shape) {
  leaders *best = context;
  const bool leaves_entry = shape.slices > 1 && best->work->groups <= 1;
  const float time = tl_hopper_estimate(best->card, best->work, shape) +
                     (leaves_entry ? best->card->tuning->second_entry_ns : 0);
  if (time < best->times[kind_of(shape)]) {
    best->times[kind_of(shape)] = time;
    best->shapes[kind_of(shape)] = shape;
  }
}

static leaders find_leaders(const tl_hopper_card *card, const tl_hopper_work *work) {
  leaders best = {card, work, .times = {0}};
  for (size_t kind = 0; kind < KINDS; kind++) {
    best.times[kind] = INFINITY;
  }
  tl_hopper_visit_shapes(card, work, consider, &best);
  return best;
}

static tl_hopper_choice choose_one(const tl_hopper_card *card, const tl_hopper_work *work) {
  const leaders best = find_leaders(card, work);
  size_t winner = 0;
  for (size_t kind = 1; kind < KINDS; kind++) {
    winner = best.times[kind] < best.times[winner] ? kind : winner;
  }
  assert(best.times[winner] < INFINITY);
  return (tl_hopper_choice){
      1, tl_hopper_shape_blocks(best.shapes[winner]), {best.shapes[winner]}, best.times[winner]};
}

// The rows of a matmul of one group are only known on the device. It gets a shape for up to
// FEW_ROWS, for up to SOME_ROWS, for all of them, and for the geometric mean of the last two.
enum { FEW_ROWS = 16, SOME_ROWS = 64 };

uint32_t tl_hopper_choice_rows(const tl_hopper_choice *choice, uint32_t index, uint32_t m) {
  return index + 1 == choice->count ? m
         : index == 0               ? FEW_ROWS
         : index == 1               ? SOME_ROWS
                      : tl_gemm_round_up((uint32_t)sqrt((double)SOME_ROWS * m), SOME_ROWS);
}

tl_hopper_work tl_hopper_work_with_rows(const tl_hopper_work *work, uint32_t rows) {
  tl_hopper_work fewer = *work;
  fewer.max_m = fewer.classes[0].m = rows;
  return fewer;
}

// The card as it is to a launch whose clusters have this size, and so any team that divides it.
static tl_hopper_card with_clusters_of(const tl_hopper_card *card, uint32_t size) {
  tl_hopper_card narrowed = *card;
  for (uint32_t doubled = 0; doubled < 2; doubled++) {
    for (uint32_t blocks = 1; blocks <= TL_HOPPER_MAX_CLUSTER; blocks++) {
      narrowed.clusters[doubled][blocks] =
          size % blocks ? 0 : card->clusters[doubled][size] * size / blocks;
    }
  }
  return narrowed;
}

// The entry and the cluster with the least product of the shapes' times.
static tl_hopper_choice choose_several(const tl_hopper_card *card, const tl_hopper_work *work) {
  const uint32_t m = work->max_m;
  tl_hopper_choice best = {.count = m > 3 * SOME_ROWS ? 4 : m > SOME_ROWS ? 3 : 2};
  double least = INFINITY;
  for (uint32_t cluster = 1; cluster <= 4; cluster *= 2) {
    const tl_hopper_card narrowed = with_clusters_of(card, cluster);
    leaders each[TL_HOPPER_MAX_PLANS];
    for (uint32_t i = 0; i < best.count; i++) {
      const tl_hopper_work fewer =
          tl_hopper_work_with_rows(work, tl_hopper_choice_rows(&best, i, m));
      each[i] = find_leaders(&narrowed, &fewer);
    }
    for (size_t kind = 0; kind < KINDS; kind++) {
      tl_hopper_choice choice = {best.count, cluster, .shapes = {{0}}};
      double product = 1;
      for (uint32_t i = 0; i < best.count; i++) {
        product *= each[i].times[kind];
        choice.shapes[i] = each[i].shapes[kind];
      }
      best = product < least ? choice : best;
      least = fmin(product, least);
    }
  }
  assert(least < INFINITY);
  return best;
}

tl_hopper_choice tl_hopper_choose(const tl_hopper_card *card, const tl_hopper_work *work) {
  return work->groups == 1 && work->max_m > FEW_ROWS ? choose_several(card, work)
                                                     : choose_one(card, work);
}
