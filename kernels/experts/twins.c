// Each twin follows its launch block by block, so that a grid which misses some work shows.
#include "kernels/experts/twins.h"

#include <math.h>
#include <string.h>

#include "base/math.h"
#include "kernels/experts/parameters.h"
#include "kernels/twins/element.h"

enum { MOST_SHARED_BYTES = 48 * 1024, COLUMNS_AT_ONCE = TL_COMBINE_MOST_THREADS * 8 };

static void *touch_bytes(const tl_twin_launch *launch, uint64_t address, uint64_t size,
                         bool write) {
  return launch->touch(launch, address, size, 1, size, write);
}

// ---- Routing ----

typedef struct routing {
  tl_route_parameter route;
  const char *ids;
  uint32_t *offsets, *rows, *positions;
} routing;

static uint32_t expert_of(const routing *work, uint32_t pair) {
  uint64_t id = 0;
  memcpy(&id, work->ids + tl_route_id_offset(&work->route, pair), work->route.id_bytes);
  return tl_route_expert(&work->route, id);
}

// Leaves in each span's tally the next position for each expert.
static void count_pairs(const routing *work, uint32_t block, uint32_t *tallies) {
  const tl_route_parameter *route = &work->route;
  for (uint32_t pair = 0; pair < route->pairs; ++pair) {
    const uint32_t expert = expert_of(work, pair);
    if (expert != TL_SKIPPED) {
      ++tallies[tl_route_tally_of(route, block, pair) * route->experts + expert];
    }
  }
  uint32_t sum = 0;
  for (uint32_t expert = 0; expert < route->experts; ++expert) {
    for (uint32_t tally = 0; tally < tl_route_tallies(route->rankers); ++tally) {
      const uint32_t count = tallies[tally * route->experts + expert];
      tallies[tally * route->experts + expert] = sum;
      sum += count;
    }
    work->offsets[expert] = sum;
  }
}

static void place_span(const routing *work, uint32_t start, uint32_t *next) {
  const tl_route_parameter *route = &work->route;
  const uint64_t end = tl_min(start + (1U << route->span_shift), route->pairs);
  for (uint32_t pair = start; pair < end; ++pair) {
    const uint32_t expert = expert_of(work, pair);
    const uint32_t position = expert == TL_SKIPPED ? TL_SKIPPED : next[expert]++;
    work->positions[pair] = position;
    if (position < route->pairs) {
      work->rows[position] = pair / route->chosen;
    }
  }
}

static void run_route(const tl_twin_launch *launch) {
  routing work;
  memcpy(&work.route, launch->parameters[0], sizeof work.route);
  const tl_route_parameter *route = &work.route;
  const uint32_t threads = launch->block[0];
  if (threads % TL_EXPERTS_WARP || threads < route->rankers * TL_EXPERTS_WARP ||
      launch->shared_bytes > MOST_SHARED_BYTES ||
      launch->shared_bytes < sizeof(uint32_t) * tl_route_tallies(route->rankers) * route->experts) {
    launch->fault(launch, "a routing block lacks the warps or the shared memory for its spans");
    return;
  }
  const uint64_t width = (uint64_t)route->chosen * route->id_bytes;
  const uint64_t pair_bytes = route->pairs * sizeof(uint32_t);
  work.ids = launch->touch(launch, route->ids, width, route->pairs / route->chosen,
                           route->ids_pitch ? route->ids_pitch : width, false);
  work.offsets = touch_bytes(launch, route->offsets, route->experts * sizeof(uint32_t), true);
  work.rows = touch_bytes(launch, route->rows, pair_bytes, true);
  work.positions = touch_bytes(launch, route->positions, pair_bytes, true);
  if (!work.ids || !work.offsets || !work.rows || !work.positions) {
    return;
  }
  for (uint32_t block = 0; block < launch->grid[0]; ++block) {
    uint32_t tallies[MOST_SHARED_BYTES / sizeof(uint32_t)];
    memset(tallies, 0, launch->shared_bytes);
    count_pairs(&work, block, tallies);
    for (uint32_t ranker = 0; ranker < route->rankers; ++ranker) {
      place_span(&work, tl_route_span_start(route, block, ranker),
                 &tallies[(size_t)(1 + ranker) * route->experts]);
    }
  }
}

// ---- Combining ----

// One block: `count` columns of a token, from `first`. False after a bad access.
static bool combine_columns(const tl_twin_launch *launch, const tl_combine_parameter *layer,
                            uint64_t token, uint64_t first, uint64_t count) {
  const uint64_t chosen = layer->chosen, bytes = tl_combine_bytes(layer->type);
  const uint32_t *positions = NULL;
  const void *weights = NULL;
  if (chosen) {
    positions = touch_bytes(launch, layer->positions + token * chosen * sizeof *positions,
                            chosen * sizeof *positions, false);
    weights = touch_bytes(launch, layer->weights + token * layer->weights_pitch,
                          chosen * tl_combine_bytes(layer->weights_type), false);
    if (!positions || !weights) {
      return false;
    }
  }
  float sums[COLUMNS_AT_ONCE];
  memset(sums, 0, count * sizeof *sums);
  for (uint64_t choice = 0; choice < chosen; ++choice) {
    if (positions[choice] >= layer->pairs) {
      continue;
    }
    const void *row = touch_bytes(
        launch, layer->results + positions[choice] * layer->results_pitch + first * bytes,
        tl_round_up(count * bytes, TL_COMBINE_VECTOR_BYTES), false);
    if (!row) {
      return false;
    }
    const float weight = tl_twin_element(layer->weights_type, weights, choice);
    for (uint64_t i = 0; i < count; ++i) {
      sums[i] = fmaf(weight, tl_twin_element(layer->type, row, i), sums[i]);
    }
  }
  const uint64_t output_bytes = tl_combine_bytes(layer->output_type);
  void *output =
      touch_bytes(launch, layer->output + token * layer->output_pitch + first * output_bytes,
                  count * output_bytes, true);
  for (uint64_t i = 0; output && i < count; ++i) {
    tl_twin_set_element(layer->output_type, output, i, sums[i]);
  }
  return output != NULL;
}

static void run_combine(const tl_twin_launch *launch) {
  tl_combine_parameter layer;
  memcpy(&layer, launch->parameters[0], sizeof layer);
  if ((layer.results | layer.results_pitch) % TL_COMBINE_VECTOR_BYTES ||
      launch->block[0] > TL_COMBINE_MOST_THREADS) {
    launch->fault(launch, "the experts' results are not aligned, or a block has too many threads");
    return;
  }
  const uint64_t each =
      (uint64_t)launch->block[0] * TL_COMBINE_VECTOR_BYTES / tl_combine_bytes(layer.type);
  const uint64_t end = tl_min(each * launch->grid[1] * launch->grid[2], layer.hidden);
  for (uint64_t token = 0; token < launch->grid[0]; ++token) {
    for (uint64_t first = 0; first < end; first += each) {
      if (!combine_columns(launch, &layer, token, first, tl_min(each, end - first))) {
        return;
      }
    }
  }
}

static const size_t route_sizes[] = {sizeof(tl_route_parameter)};
static const size_t combine_sizes[] = {sizeof(tl_combine_parameter)};

const tl_twin tl_route_twin = {run_route, NULL, TL_COUNT_OF(route_sizes), route_sizes};
const tl_twin tl_combine_twin = {run_combine, NULL, TL_COUNT_OF(combine_sizes), combine_sizes};
