// The few-rows family on the host: its entries, what it takes, its launches and its twin.
#include <stdio.h>

#include "base/math.h"
#include "kernels/family.h"
#include "kernels/few_rows_choice.h"

_Static_assert(sizeof(tl_few_rows_plan) % 16 == 0, "the kernels see the plan aligned to 16 bytes");

extern const unsigned char tl_few_rows_f16_image[], tl_few_rows_bf16_image[];

enum {
  // With a shorter k there is no stream to speak of.
  MIN_K = 256,
  // Beyond so many columns for each multiprocessor, a group of matmuls streams as well in tiles.
  MAX_GROUPED_COLUMNS = 512,
  // The elements of B that are worth a launch of their own, beside that of other matmuls.
  MIN_SEPARATE_ELEMENTS = 16 << 20,
};

typedef struct entry_shape {
  tl_type type;
  uint32_t rows, groups;
} entry_shape;

#define F16_SHAPE(rows, groups) {TL_F16, rows, groups},
#define BF16_SHAPE(rows, groups) {TL_BF16, rows, groups},
static const entry_shape shapes[] = {TL_FEW_ROWS_ENTRIES(F16_SHAPE)
                                         TL_FEW_ROWS_ENTRIES(BF16_SHAPE)};

static const size_t parameter_bytes = sizeof(tl_few_rows_parameter);

typedef struct few_rows_state {
  uint32_t multiprocessors;
  CUmodule f16, bf16;
  CUfunction entries[TL_COUNT_OF(shapes)];
  tl_twin twins[TL_COUNT_OF(shapes)];
} few_rows_state;

// ---- The twin ----

static bool suits_kernel(uint32_t flags) {
  return !(flags & TL_GEMM_A_TRANSPOSED) &&
         tl_gemm_alignment(flags, TL_GEMM_A_ALIGNMENT_SHIFT) == 16 &&
         tl_gemm_alignment(flags, TL_GEMM_B_ALIGNMENT_SHIFT) == 16;
}

static bool plan_fits(const tl_twin_launch *launch, const tl_few_rows_plan *plan,
                      const entry_shape *shape) {
  return launch->block[0] == TL_FEW_ROWS_THREADS && plan->width && plan->width % 8 == 0 &&
         plan->width <= shape->groups * TL_FEW_ROWS_GROUP && plan->split &&
         plan->split <= TL_FEW_ROWS_MAX_SPLIT && launch->grid[0] % plan->split == 0 &&
         (plan->depth == 1 || plan->depth == 2 || plan->depth == 4) && plan->stages &&
         plan->stages <= TL_FEW_ROWS_MAX_STAGES &&
         plan->stage_bytes % TL_FEW_ROWS_ATOM_BYTES == 0 &&
         launch->shared_bytes >= tl_few_rows_shared_bytes(plan, shape->rows, shape->groups);
}

static bool tile_fits(const tl_gemm_tile *tile, const tl_few_rows_plan *plan,
                      const entry_shape *shape) {
  const uint32_t held =
      tile->flags & TL_GEMM_B_TRANSPOSED ? plan->width : shape->groups * TL_FEW_ROWS_GROUP;
  return suits_kernel(tile->flags) && tile->m <= shape->rows &&
         plan->stage_bytes >= plan->depth * (held + shape->rows) * TL_FEW_ROWS_LINE_BYTES;
}

// A cluster is run as one block, over the shares of all.
static void run_twin(const tl_twin_launch *launch) {
  const entry_shape *shape = launch->data;
  const tl_few_rows_parameter *parameter = launch->parameters[0];
  const tl_few_rows_plan *plan = &parameter->plan;
  if (!plan_fits(launch, plan, shape)) {
    launch->fault(launch, "few-rows matmul: the launch does not suit its plan");
    return;
  }
  const char *table = tl_twin_table(launch, &parameter->header);
  for (uint32_t block = 0; table && block < launch->grid[0]; block += plan->split) {
    tl_gemm_tile tile = tl_few_rows_locate(parameter, table, block);
    for (uint32_t rank = 1; rank < plan->split; rank++) {
      tile.k += tl_few_rows_locate(parameter, table, block + rank).k;
    }
    if (!tile_fits(&tile, plan, shape)) {
      launch->fault(launch, "few-rows matmul: a tile does not suit the kernel");
      return;
    }
    if (!tl_twin_run_tile(launch, &tile, shape->type, false)) {
      return;
    }
  }
}

// ---- Loading ----

static bool runs_on(const tl_context *context) {
  return tl_module_nvcc_runs_on(context) && context->caps.compute_capability == 90;
}

static tl_status load(tl_context *context, void *opaque) {
  few_rows_state *state = opaque;
  state->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  TL_TRY(tl_module_load(context, tl_few_rows_f16_image, &state->f16));
  TL_TRY(tl_module_load(context, tl_few_rows_bf16_image, &state->bf16));
  for (size_t i = 0; i < TL_COUNT_OF(shapes); i++) {
    const bool f16 = shapes[i].type == TL_F16;
    char name[64];
    (void)snprintf(name, sizeof name, "tl_few_rows_%s_%u_%u", f16 ? "f16" : "bf16", shapes[i].rows,
                   shapes[i].groups);
    state->twins[i] = (tl_twin){run_twin, &shapes[i], 1, &parameter_bytes};
    TL_TRY(tl_module_resolve(context, f16 ? state->f16 : state->bf16, name, &state->twins[i],
                             context->caps.shared_bytes, &state->entries[i]));
    // A launch can move in beside another only if both divide L1 and shared memory alike.
    TL_TRY(TL_CU(context, func_set_attribute, state->entries[i],
                 CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED));
  }
  return TL_OK;
}

static void unload(tl_context *context, void *opaque) {
  const few_rows_state *state = opaque;
  tl_module_unload(context, state->f16);
  tl_module_unload(context, state->bf16);
}

// ---- Planning ----

static bool takes(const void *state, const tl_gemm *gemm) {
  (void)state;
  return gemm->m <= TL_FEW_ROWS_MAX_ROWS && gemm->input_type != TL_F32 && gemm->k &&
         suits_kernel(tl_table_flags(gemm));
}

// The set as matmuls of the largest m, and of the mean n and k.
static tl_few_rows_work work_of(const tl_gemm_set *set) {
  tl_few_rows_work work = {0};
  double columns = 0, elements = 0;
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    work.count += gemm->batch;
    work.m = (uint32_t)tl_max(work.m, gemm->m);
    work.turned |= !gemm->b_transposed;
    columns += (double)gemm->batch * gemm->n;
    elements += (double)gemm->batch * gemm->n * gemm->k;
  }
  work.n = (uint32_t)tl_max((uint64_t)(columns / (double)work.count), 1);
  work.k = (uint32_t)tl_max((uint64_t)(elements / columns), 1);
  return work;
}

static bool prefers(const void *opaque, const tl_gemm_set *set) {
  const few_rows_state *state = opaque;
  const tl_few_rows_work work = work_of(set);
  const double columns = (double)work.count * work.n;
  return work.k >= MIN_K && (set->others == 0 || columns * work.k >= MIN_SEPARATE_ELEMENTS) &&
         (work.count == 1 || columns <= (double)state->multiprocessors * MAX_GROUPED_COLUMNS);
}

static uint64_t tiles_of(const tl_gemm *gemm, uint32_t width) {
  return (uint64_t)((gemm->n + width - 1) / width) * gemm->batch;
}

// The table's writer counts tiles whose sides are powers of two, and a width is any multiple of 8.
// Gives the number of tiles, or a number above TL_GEMM_MAX_TILES.
static uint64_t measure_table(const tl_gemm_set *set, uint32_t width, tl_gemm_header *out_header) {
  (void)tl_table_measure(set, TL_FEW_ROWS_MAX_ROWS, TL_FEW_ROWS_MAX_WIDTH, out_header);
  const uint64_t first = tiles_of(set->gemms[0], width);
  uint64_t total = 0, differences = 0;
  for (size_t i = 0; i < set->count && total <= TL_GEMM_MAX_TILES; i++) {
    const uint64_t tiles = tiles_of(set->gemms[i], width);
    total += tiles;
    differences |= tiles ^ first;
  }
  out_header->tiles_each = differences ? 0 : (uint32_t)first;
  return total;
}

static void write_table(const tl_gemm_set *set, uint32_t width, const tl_gemm_header *header,
                        char *out_table) {
  tl_table_write(set, TL_FEW_ROWS_MAX_ROWS, TL_FEW_ROWS_MAX_WIDTH, header, out_table);
  uint32_t first_tile = 0;
  for (size_t i = 0; i < set->count; i++) {
    if (!header->brief) {
      ((tl_gemm_problem *)out_table)[i].first_tile = first_tile;
    }
    if (!header->tiles_each) {
      ((uint32_t *)(out_table + tl_gemm_starts_offset(header)))[i] = first_tile;
    }
    first_tile += (uint32_t)tiles_of(set->gemms[i], width);
  }
}

static CUfunction entry_for(const few_rows_state *state, tl_type type,
                            const tl_few_rows_choice *choice) {
  size_t i = 0;
  while (shapes[i].type != type || shapes[i].rows != choice->rows ||
         shapes[i].groups != choice->groups) {
    i++;
  }
  return state->entries[i];
}

static tl_status plan_set(const void *opaque, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const few_rows_state *state = opaque;
  const tl_few_rows_work work = work_of(set);
  const tl_few_rows_choice choice =
      tl_few_rows_choose(&work, state->multiprocessors, set->invariant);
  const tl_few_rows_plan *plan = &choice.plan;
  tl_gemm_header header;
  const uint64_t blocks = measure_table(set, plan->width, &header) * plan->split;
  if (blocks > TL_GEMM_MAX_TILES) {
    return TL_FAIL(TL_OUT_OF_RANGE, "matmul: the batch needs more than %u tiles in one launch",
                   TL_GEMM_MAX_TILES);
  }
  const tl_launch launch = {
      .function = entry_for(state, set->type, &choice),
      .grid = {(uint32_t)blocks, 1, 1},
      .block = {TL_FEW_ROWS_THREADS, 1, 1},
      .shared_bytes = tl_few_rows_shared_bytes(plan, choice.rows, choice.groups),
      .cluster = plan->split,
      .overlaps = true};
  tl_few_rows_parameter *parameter = NULL;
  const size_t bytes = tl_gemm_table_bytes(&header);
  const bool uploaded = bytes > sizeof parameter->table;
  void *room = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, parameter_bytes, uploaded ? bytes : 0, &room, &table));
  parameter = room;
  parameter->header = header;
  parameter->plan = *plan;
  write_table(set, plan->width, &header, uploaded ? table : parameter->table);
  return TL_OK;
}

const tl_family tl_few_rows_family = {.id = TL_KERNELS_FEW_ROWS,
                                      .name = "few-rows",
                                      .state_bytes = sizeof(few_rows_state),
                                      .runs_on = runs_on,
                                      .load = load,
                                      .unload = unload,
                                      .only_16_bit = true,
                                      .takes = takes,
                                      .prefers = prefers,
                                      .plan = plan_set};
