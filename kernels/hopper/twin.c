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
  const char *maps, *table;  // The maps are the plan's.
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
  tl_twin_tensor_map map;
  memcpy(&map, run->maps + tl_hopper_map_offset(tile->maps, which), sizeof map);
  *out_map = map;
  *out_address = map.address + part.entry * map.strides[1] + part.y * map.strides[0] + part.x * 2ULL;
  *out_pitch = map.strides[0];
  return require(run,
                 map.mark == TL_TWIN_TENSOR_MAP_MARK && map.rank == 3 && map.element_bytes == 2 &&
                     map.swizzle_bytes == TL_HOPPER_LINE_BYTES && map.box[0] == TL_HOPPER_SLICE &&
                     map.box[1] == part.box_rows && map.box[2] == 1 && part.x % 8 == 0,
                 "matmul: a tensor map's box is not the one that the kernel waits for") &&
         require(run,
                 part.x + part.width <= map.sizes[0] && part.y + part.rows <= map.sizes[1] &&
                     part.entry < map.sizes[2],
                 "matmul: a tensor map is smaller than its matrix");
}

// `lines` of A or B, as they are in the stage.
static bool follow_operand(const twin *run, const tl_hopper_tile *tile, bool is_b, uint32_t lines,
                           uint64_t *out_address, uint64_t *out_pitch) {
  const tl_hopper_plan *plan = run->plan;
  const tl_hopper_load load = is_b ? tile->b : tile->a;
  const bool mn_major = is_b ? tl_hopper_b_is_mn_major(tile->flags) : tl_hopper_a_is_mn_major(tile->flags);
  const uint32_t room = is_b == plan->swapped ? plan->n_side_line : plan->k_tile_lines - plan->n_side_line;
  const uint32_t loaded = load.boxes.count * load.boxes.lines;
  const window part = mn_major ? (window){load.first, 0, load.entry, lines, tile->k, TL_HOPPER_K}
                               : (window){0, load.first, load.entry, tile->k, lines, load.boxes.lines};
  tl_twin_tensor_map map;
  // TMA's zeros end a sum, so the map must end where k does.
  return require(run, lines <= loaded && loaded <= room, "matmul: an operand's boxes do not suit its stage") &&
         follow(run, tile, is_b, part, &map, out_address, out_pitch) &&
         require(run, map.sizes[mn_major] == tile->k, "matmul: a tensor map does not end with k");
}

static bool fits_accumulators(const twin *run, const tl_hopper_tile *tile) {
  const tl_hopper_plan *plan = run->plan;
  const uint32_t columns = tile->flags & TL_GEMM_GATED ? 2 * tile->n : tile->n;
  const bool mn_major = tl_hopper_a_is_mn_major(tile->flags) || tl_hopper_b_is_mn_major(tile->flags);
  const uint32_t width = tl_hopper_width(plan->swapped ? tile->m : columns, mn_major);
  return (plan->swapped ? columns : tile->m) <= TL_HOPPER_SLICE * plan->consumers * run->entry->slices &&
         width <= TL_HOPPER_MAX_WIDTH(run->entry->accumulators, run->entry->slices) &&
         width <= (uint32_t)plan->k_tile_lines - plan->n_side_line &&
         (!(tile->flags & TL_GEMM_CONCATENATED) || run->entry->slices == 2);
}

static bool run_tile(const twin *run, const tl_hopper_tile *found) {
  const tl_gemm_extras *extras = tl_gemm_extras_of(&run->header->common, run->table);
  tl_gemm_tile tile = {.c = found->c,
                       .c_pitch = found->c_pitch,
                       .m = found->m,
                       .n = found->n,
                       .k = found->k,
                       .alpha = found->alpha,
                       .beta = found->beta,
                       .flags = found->flags,
                       .bias = found->bias,
                       .up_distance = found->up_distance};
  if (run->header->gathers) {
    const tl_gemm_problem *problem = (const tl_gemm_problem *)run->table;
    tile.a = problem->a;
    tile.a_pitch = problem->lda * 2ULL;
    tile.rows = extras->rows + found->a.first * sizeof(uint32_t);
  }
  const window c = {found->column, found->a.first, found->c_entry, found->n, found->m, TL_HOPPER_SLICE};
  return require(run, fits_accumulators(run, found), "matmul: a tile does not fit the accumulators") &&
         (run->header->gathers || follow_operand(run, found, false, found->m, &tile.a, &tile.a_pitch)) &&
         follow_operand(run, found, true, tl_gemm_gate_column(found->flags, found->n), &tile.b, &tile.b_pitch) &&
         (!run->plan->maps_c || !(found->flags & TL_HOPPER_PACKED) ||
          follow(run, found, TL_HOPPER_MAP_C, c, &(tl_twin_tensor_map){0}, &tile.c, &tile.c_pitch)) &&
         tl_twin_run_tile(run->launch, &tile, extras, tl_types[run->entry->type].arithmetic);
}

static bool suits_launch(const twin *run) {
  const tl_hopper_plan *plan = run->plan;
  const tl_twin_launch *launch = run->launch;
  const uint32_t blocks = tl_hopper_team_blocks(plan);
  return launch->block[0] == TL_HOPPER_THREADS && blocks && launch->grid[0] % blocks == 0 &&
         launch->shared_bytes >= tl_hopper_shared_bytes(plan, run->entry->slices) && plan->stages > 1 &&
         plan->stages <= TL_HOPPER_MAX_STAGES && (plan->one_tile || plan->splits == 1) &&
         (!plan->one_tile || launch->grid[0] / blocks >= plan->tiles);
}

// The blocks that divide a tile's k are run as one, once their shares are seen to cover it.
static bool run_team(const twin *run, uint32_t index, tl_tile_walk *walk) {
  const tl_hopper_plan *plan = run->plan;
  for (uint32_t sharer = 0; sharer < (uint32_t)plan->team_m * plan->team_n; sharer++) {
    tl_hopper_rank rank = tl_hopper_rank_of(plan, sharer);
    tl_hopper_tile tile = {0};
    uint32_t covered = 0;
    for (; rank.split < plan->splits; rank.split++) {
      tile = tl_hopper_locate(&run->header->common, plan, run->table, index, rank, walk);
      covered += tile.k_first == covered ? tile.k_tiles * TL_HOPPER_K : 0;
    }
    if (tile.flags & TL_HOPPER_END || !require(run, covered >= tile.k, "matmul: the shares of k leave a gap") ||
        (tile.m && !run_tile(run, &tile))) {
      return false;
    }
  }
  return true;
}

void tl_hopper_run_twin(const tl_twin_launch *launch) {
  const tl_hopper_parameter *parameter = launch->parameters[0];
  const tl_hopper_header *header = &parameter->header;
  const tl_gemm_header *common = &header->common;
  const uint64_t bytes = tl_hopper_table_offset(header) + tl_gemm_table_bytes(common);
  twin run = {launch, launch->data, header,
              .maps = common->table ? launch->touch(launch, common->table, bytes, 1, bytes, false) : parameter->bytes};
  if (!run.maps || !require(&run, common->table % TL_HOPPER_MAP_BYTES == 0, "matmul: the maps are misaligned")) {
    return;
  }
  run.table = run.maps + tl_hopper_table_offset(header);
  tl_tile_walk walk = {0};
  if (!tl_twin_offsets(launch, common, run.table, &walk.offsets)) {
    return;
  }
  const uint32_t plan = walk.offsets ? tl_hopper_pick_plan(header, walk.offsets[0]) : 0;
  run.plan = &header->plans[plan];
  run.maps += tl_hopper_map_offset(plan, 0);
  bool more = require(&run, suits_launch(&run), "matmul: the launch does not suit its plan");
  for (uint32_t index = 0; more; index++) {
    more = run_team(&run, index, &walk);
  }
}
