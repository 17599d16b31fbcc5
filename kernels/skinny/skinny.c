// The skinny family on the host: its entries, what it takes, its launches and its twin.
#include <stdio.h>

#include "base/math.h"
#include "kernels/hopper/maps.h"
#include "kernels/skinny/choice.h"

_Static_assert(sizeof(tl_hopper_header) % 16 == 0 &&
                   sizeof(tl_skinny_header) <= TL_HOPPER_MAP_BYTES,
               "the plan lies where the kernels see it, before the maps");

extern const unsigned char tl_skinny_f16_image[], tl_skinny_bf16_image[];

enum {
  // With a shorter k there is no stream to speak of.
  MIN_K = 256,
  // The elements of B that are worth a launch of their own, beside that of other matmuls.
  MIN_SEPARATE_ELEMENTS = 16 << 20,
  // Those of an average matmul that pay for encoding its maps, unless there are few.
  MIN_ELEMENTS_EACH = 1 << 20,
  FEW_MATMULS = 4,
};

typedef struct entry_shape {
  tl_type type;
  uint32_t rows, groups;
} entry_shape;

#define F16_SHAPE(rows, groups) {TL_F16, rows, groups},
#define BF16_SHAPE(rows, groups) {TL_BF16, rows, groups},
static const entry_shape shapes[] = {TL_SKINNY_ENTRIES(F16_SHAPE) TL_SKINNY_ENTRIES(BF16_SHAPE)};

static const size_t parameter_bytes = sizeof(tl_hopper_parameter);

typedef struct skinny_state {
  tl_context *context;
  uint32_t multiprocessors;
  CUmodule f16, bf16;
  CUfunction entries[TL_COUNT_OF(shapes)];
  tl_twin twins[TL_COUNT_OF(shapes)];
} skinny_state;

// ---- The twin ----

static void run_twin(const tl_twin_launch *launch) {
  const entry_shape *shape = launch->data;
  const tl_skinny_header *header = launch->parameters[0];
  const tl_skinny_plan *plan = &header->plan;
  if (launch->block[0] != TL_SKINNY_THREADS ||
      launch->grid[0] != header->tiling.tiles * header->tiling.common.splits || plan->width % 8 ||
      plan->width > shape->groups * TL_SKINNY_GROUP ||
      (shape->groups > 1 && plan->width < TL_SKINNY_GROUP) || !plan->depth || !plan->stages ||
      plan->stages > TL_SKINNY_MAX_STAGES ||
      launch->shared_bytes < tl_skinny_shared_bytes(plan, shape->rows, shape->groups)) {
    launch->fault(launch, "few-rows matmul: the launch does not suit its plan");
    return;
  }
  tl_hopper_twin_run_tiles(
      launch, (tl_hopper_twin_kernel){shape->type, shape->rows, plan->width,
                                      .takes_b_across = plan->width % TL_SKINNY_GROUP == 0});
}

// ---- Loading ----

static tl_status load(tl_context *context, void *opaque) {
  skinny_state *state = opaque;
  state->context = context;
  state->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  TL_TRY(tl_module_load(context, tl_skinny_f16_image, &state->f16));
  TL_TRY(tl_module_load(context, tl_skinny_bf16_image, &state->bf16));
  for (size_t i = 0; i < TL_COUNT_OF(shapes); i++) {
    const bool f16 = shapes[i].type == TL_F16;
    char name[64];
    (void)snprintf(name, sizeof name, "tl_skinny_%s_%u_%u", f16 ? "f16" : "bf16", shapes[i].rows,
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
  const skinny_state *state = opaque;
  tl_module_unload(context, state->f16);
  tl_module_unload(context, state->bf16);
}

// ---- Planning ----

static bool takes(const void *state, const tl_gemm *gemm) {
  (void)state;
  return gemm->m <= TL_SKINNY_MAX_ROWS && !gemm->a_transposed && tl_hopper_maps_take(gemm);
}

// The set as matmuls of the largest m, and of the mean n and k.
static tl_skinny_work work_of(const tl_gemm_set *set) {
  tl_skinny_work work = {0};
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

static bool prefers(const void *state, const tl_gemm_set *set) {
  (void)state;
  const tl_skinny_work work = work_of(set);
  const double each = (double)work.n * work.k, elements = each * (double)work.count;
  return work.k >= MIN_K && (set->others == 0 || elements >= MIN_SEPARATE_ELEMENTS) &&
         (set->count <= FEW_MATMULS || elements >= MIN_ELEMENTS_EACH * (double)set->count);
}

static CUfunction entry_for(const skinny_state *state, tl_type type,
                            const tl_skinny_choice *choice) {
  size_t i = 0;
  while (shapes[i].type != type || shapes[i].rows != choice->rows ||
         shapes[i].groups != choice->groups) {
    i++;
  }
  return state->entries[i];
}

static tl_status plan_set(const void *opaque, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const skinny_state *state = opaque;
  const tl_skinny_work work = work_of(set);
  const tl_skinny_choice choice = tl_skinny_choose(&work, state->multiprocessors, set->invariant);
  tl_skinny_header header = {.plan = choice.plan};
  TL_TRY(tl_hopper_maps_measure(set, choice.plan.width, choice.splits, &header.tiling));
  const tl_launch launch = {
      .function = entry_for(state, tl_arithmetic_type(set->arithmetic), &choice),
      .grid = {header.tiling.tiles * choice.splits, 1, 1},
      .block = {TL_SKINNY_THREADS, 1, 1},
      .shared_bytes = tl_skinny_shared_bytes(&choice.plan, choice.rows, choice.groups),
      .cluster = choice.splits,
      .pdl = true};
  // Fetching the next slab's line with each one makes a stream from memory slower.
  const tl_hopper_boxes boxes = {.m = choice.rows, .n = choice.plan.width, .fetch_ahead = false};
  return tl_hopper_maps_add_launch(state->context, set, boxes, &header.tiling, sizeof header,
                                   &launch, batch);
}

const tl_family tl_skinny_family = {.id = TL_KERNELS_FEW_ROWS,
                                    .name = "few-rows",
                                    .state_bytes = sizeof(skinny_state),
                                    .runs_on = tl_hopper_maps_run_on,
                                    .load = load,
                                    .unload = unload,
                                    .only_16_bit = true,
                                    .takes = takes,
                                    .prefers = prefers,
                                    .plan = plan_set};
