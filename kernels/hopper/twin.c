// The CPU twin of the Hopper kernel. Like the kernel, it reaches A and B only through the tensor
// maps, and it checks that their boxes fit the stages.
#include <string.h>

#include "kernels/hopper/hopper.h"
#include "kernels/twins/tile.h"

typedef struct twin {
  const tl_twin_launch *launch;
  const tl_hopper_entry *entry;
  const tl_hopper_header *header;
  const tl_hopper_plan *plan;
  uint32_t first_set, format;
  const char *sets;
} twin;

static bool require(const twin *run, bool condition, const char *message) {
  if (!condition) {
    run->launch->fault(run->launch, message);
  }
  return condition;
}

// A tile's part of a stored matrix, and the rows of the boxes that the kernel moves it in.
typedef struct window {
  uint32_t x, y, entry;
  uint32_t width, rows, box_rows;
} window;

static bool follow(const twin *run, const tl_hopper_tile *tile, uint32_t which, window part,
                   tl_twin_tensor_map *out_map, uint64_t *out_address, uint64_t *out_pitch) {
  const uint64_t element = which == TL_HOPPER_MAP_A && run->format == TL_PACKED_FP8_BOTH ? 1 : 2;
  tl_twin_tensor_map map;
  memcpy(&map, run->sets + tl_hopper_map_offset(tile->maps, which), sizeof map);
  *out_map = map;
  *out_address =
      map.address + part.entry * map.strides[1] + part.y * map.strides[0] + part.x * element;
  *out_pitch = map.strides[0];
  return require(run,
                 map.mark == TL_TWIN_TENSOR_MAP_MARK && map.rank == 3 &&
                     map.element_bytes == element && map.swizzle_bytes == TL_HOPPER_LINE_BYTES &&
                     map.box[0] * element == TL_HOPPER_LINE_BYTES && map.box[1] == part.box_rows &&
                     map.box[2] == 1 && part.x % 8 == 0,
                 "matmul: a tensor map's box is not the one that the kernel waits for") &&
         require(run,
                 part.x + part.width <= map.sizes[0] && part.y + part.rows <= map.sizes[1] &&
                     part.entry < map.sizes[2],
                 "matmul: a tensor map is smaller than its matrix");
}

static uint32_t n_side_room(const tl_hopper_plan *plan) {
  return (plan->n_step - plan->n_offset) / TL_HOPPER_LINE_BYTES;
}

// `lines` of A or B, as they are in the stage.
static bool follow_operand(const twin *run, const tl_hopper_tile *tile, bool is_b, uint32_t lines,
                           uint64_t *out_address, uint64_t *out_pitch) {
  const tl_hopper_plan *plan = run->plan;
  const tl_hopper_load load = is_b ? tile->b : tile->a;
  const bool mn_major =
      is_b ? tl_hopper_b_is_mn_major(tile->flags) : tl_hopper_a_is_mn_major(tile->flags);
  const uint32_t room =
      is_b == plan->swapped ? plan->n_offset / TL_HOPPER_LINE_BYTES : n_side_room(plan);
  const uint32_t loaded = load.boxes.count * load.boxes.lines;
  const window part = mn_major
                          ? (window){load.first, 0, load.entry, lines, tile->k, TL_HOPPER_K}
                          : (window){0, load.first, load.entry, tile->k, lines, load.boxes.lines};
  tl_twin_tensor_map map;
  // TMA's zeros end a sum, so the map must end where k does.
  return require(run, lines <= loaded && loaded <= room,
                 "matmul: an operand's boxes do not suit its stage") &&
         follow(run, tile, is_b, part, &map, out_address, out_pitch) &&
         require(run, map.sizes[mn_major] == tile->k, "matmul: a tensor map does not end with k");
}

static bool follow_b(const twin *run, const tl_hopper_tile *tile, tl_gemm_tile *out_tile) {
  const uint32_t lines = tl_gemm_gate_column(tile->flags, tile->n);
  if (!run->format) {
    return follow_operand(run, tile, true, lines, &out_tile->b, &out_tile->b_pitch);
  }
  const tl_hopper_boxes boxes = tile->b.boxes;
  out_tile->b = run->header->b + tile->b.entry * run->header->b_stride;
  out_tile->b_pitch = run->header->b_pitch;
  const tl_packed_form form = run->header->extras.packed;
  const uint64_t cells = out_tile->b_pitch + run->header->b_missing - tl_packed_first_cell(form);
  return require(
      run,
      cells % form.cell_bytes == 0 && boxes.lines == TL_PACKED_COLUMNS &&
          tile->b.first % TL_PACKED_COLUMNS == 0 && lines <= boxes.count * boxes.lines &&
          (out_tile->b | out_tile->b_pitch) % 16 == 0 &&
          run->plan->m_offset + boxes.count * run->plan->slice_bytes <= run->plan->stage_bytes,
      "matmul: the slices of packed weights do not suit their stage");
}

static bool fits_accumulators(const twin *run, const tl_hopper_tile *tile) {
  const tl_hopper_plan *plan = run->plan;
  const tl_hopper_entry *entry = run->entry;
  const uint32_t columns = tile->flags & TL_GEMM_GATED ? 2 * tile->n : tile->n;
  const bool mn_major =
      tl_hopper_a_is_mn_major(tile->flags) || tl_hopper_b_is_mn_major(tile->flags);
  const uint32_t width = tl_hopper_width(
      tl_gemm_at_least(plan->swapped ? tile->m : columns, run->format ? 0 : plan->least_width),
      mn_major, run->format);
  const uint32_t most =
      run->format ? TL_HOPPER_MAX_PACKED_WIDTH(entry->accumulators, entry->slices, run->format)
                  : TL_HOPPER_MAX_WIDTH(entry->accumulators, entry->slices);
  return (plan->swapped ? columns : tile->m) <= TL_HOPPER_SLICE * plan->consumers * entry->slices &&
         width <= most && width <= n_side_room(plan) &&
         (run->format || plan->depth == 1 || width <= TL_HOPPER_DEEP_WIDTH) &&
         (!(tile->flags & TL_GEMM_CONCATENATED) || entry->slices == 2);
}

static bool run_tile(const twin *run, const tl_hopper_tile *found) {
  const tl_gemm_extras *extras = &run->header->extras;
  tl_gemm_tile tile = {.c = found->c,
                       .c_pitch = found->c_pitch,
                       .m = found->m,
                       .n = found->n,
                       .k = found->k,
                       .alpha = found->alpha,
                       .beta = found->beta,
                       .flags = found->flags,
                       .bias = found->bias,
                       .up_distance = found->up_distance,
                       .first_row = found->a.first,
                       .first_column = found->b.first};
  if (extras->rows) {
    tile.a = run->header->a;
    tile.a_pitch = run->header->a_pitch;
    tile.rows = extras->rows + found->a.first * sizeof(uint32_t);
  }
  const window c = {found->column, found->a.first, found->c_entry,
                    found->n,      found->m,       TL_HOPPER_SLICE};
  return require(run, fits_accumulators(run, found),
                 "matmul: a tile does not fit the accumulators") &&
         (extras->rows || follow_operand(run, found, false, found->m, &tile.a, &tile.a_pitch)) &&
         follow_b(run, found, &tile) &&
         (!run->plan->maps_c || !(found->flags & TL_HOPPER_ROUNDED) ||
          follow(run, found, TL_HOPPER_MAP_C, c, &(tl_twin_tensor_map){0}, &tile.c,
                 &tile.c_pitch)) &&
         tl_twin_run_tile(run->launch, &tile, extras, tl_types[run->entry->type].arithmetic);
}

static bool suits_launch(const twin *run) {
  const tl_hopper_plan *plan = run->plan;
  const tl_twin_launch *launch = run->launch;
  const uint32_t blocks = tl_hopper_team_blocks(plan);
  return launch->block[0] == TL_HOPPER_THREADS && blocks && launch->grid[0] % blocks == 0 &&
         launch->shared_bytes >= tl_hopper_shared_bytes(plan, run->entry->slices) &&
         plan->stages > 1 && plan->stages <= TL_HOPPER_MAX_STAGES &&
         (plan->one_tile || (plan->splits == 1 && !plan->drains)) &&
         (!plan->one_tile || tl_hopper_teams(plan, launch->grid[0]) >= plan->tiles);
}

// The blocks that divide a tile's k are run as one, once their shares are seen to cover it.
static bool run_team(const twin *run, uint32_t index, tl_tile_walk *walk) {
  const tl_hopper_header *header = run->header;
  const tl_hopper_plan *plan = run->plan;
  const uint32_t *starts = (const uint32_t *)(run->sets + tl_hopper_starts_offset(header));
  const uint32_t set =
      header->common.count > 1 ? tl_gemm_search(&header->common, starts, index) : run->first_set;
  tl_hopper_problem problem;
  memcpy(&problem, run->sets + tl_hopper_problem_offset(set), sizeof problem);
  for (uint32_t sharer = 0; sharer < (uint32_t)plan->team_m * plan->team_n; sharer++) {
    tl_hopper_rank rank = tl_hopper_rank_of(plan, index * tl_hopper_team_blocks(plan) + sharer);
    tl_hopper_tile tile = {0};
    uint32_t covered = 0;
    for (; rank.split < plan->splits; rank.split++) {
      tile = tl_hopper_locate(plan, &problem, set, index, rank, walk);
      covered += tile.k_first == covered ? tile.k_tiles : 0;
    }
    rank.split--;
    if (plan->first_height && index < tl_hopper_teams(plan, run->launch->grid[0])) {
      const tl_hopper_tile first = tl_hopper_locate_first(plan, &problem, index, rank);
      if (!require(run,
                   !header->common.table && memcmp(&first.a, &tile.a, sizeof tile.a) == 0 &&
                       memcmp(&first.b, &tile.b, sizeof tile.b) == 0,
                   "matmul: the producers and the scheduler differ about a first tile")) {
        return false;
      }
    }
    if (tile.flags & TL_HOPPER_END ||
        !require(run, covered * tl_hopper_k_tile(run->format) >= tile.k,
                 "matmul: the shares of k leave a gap") ||
        (tile.m && !run_tile(run, &tile))) {
      return false;
    }
  }
  return true;
}

void tl_hopper_run_twin(const tl_twin_launch *launch) {
  const tl_hopper_parameter *parameter = launch->parameters[0];
  const tl_hopper_header *header = &parameter->header;
  const uint64_t table = header->common.table, bytes = tl_hopper_table_bytes(header);
  twin run = {
      launch, launch->data, header, .format = header->extras.packed.format,
      .sets = table ? launch->touch(launch, table, bytes, 1, bytes, false) : parameter->bytes};
  tl_tile_walk walk = {.groups = header->extras.groups};
  if (!run.sets ||
      !require(&run, table % TL_HOPPER_MAP_BYTES == 0, "matmul: the maps are misaligned") ||
      !tl_twin_offsets(launch, &header->extras, &walk.offsets)) {
    return;
  }
  run.first_set = walk.offsets ? tl_hopper_pick_plan(header, walk.offsets[0]) : 0;
  run.plan = &header->plans[run.first_set];
  bool more = require(&run, suits_launch(&run), "matmul: the launch does not suit its plan");
  for (uint32_t index = 0; more && index < run.plan->tiles; index++) {
    more = run_team(&run, index, &walk);
  }
}
