// Loads the tiled family, and chooses a tile shape for a set of matmuls.
#include "kernels/tiled.h"

#include <stdio.h>

#include "base/math.h"
#include "kernels/shapes.h"

extern const unsigned char tl_gemm_f32_image[], tl_gemm_f16_image[], tl_gemm_bf16_image[];

#define SHAPE(prefix, arithmetic, bytes, name, m, n, k, warps_m, warps_n, slices, stages, turn, \
              blocks, ...)                                                                      \
  {prefix #name,                                                                                \
   arithmetic,                                                                                  \
   m,                                                                                           \
   n,                                                                                           \
   32 * (warps_m) * (warps_n) * (slices),                                                       \
   TL_SHARED_BYTES(m, n, k, slices, stages, bytes),                                             \
   slices,                                                                                      \
   __VA_ARGS__},
#define F32_SHAPE(...) SHAPE("tl_gemm_f32_", TL_F32, 4, __VA_ARGS__)
#define F16_SHAPE(...) SHAPE("tl_gemm_f16_", TL_F16, 2, __VA_ARGS__)
#define BF16_SHAPE(...) SHAPE("tl_gemm_bf16_", TL_BF16, 2, __VA_ARGS__)

// NOLINTBEGIN(bugprone-branch-clone): TL_LARGER of two equal sizes.
static const tl_gemm_shape shapes[] = {TL_F32_SHAPES(F32_SHAPE) TL_MMA_SHAPES(F16_SHAPE)
                                           TL_MMA_SHAPES(BF16_SHAPE)};
// NOLINTEND(bugprone-branch-clone)

static const unsigned char *const images[] = {
    [TL_F32] = tl_gemm_f32_image, [TL_F16] = tl_gemm_f16_image, [TL_BF16] = tl_gemm_bf16_image};

// A shape that this device can run.
typedef struct tiled_kernel {
  const tl_gemm_shape *shape;
  CUfunction entries[TL_GEMM_CLASS_COUNT];
  tl_twin twins[TL_GEMM_CLASS_COUNT];
} tiled_kernel;

typedef struct tiled_state {
  uint32_t multiprocessors;
  bool overlaps;
  CUmodule modules[TL_ARITHMETIC_COUNT];
  size_t count;
  tiled_kernel kernels[TL_COUNT_OF(shapes)];
} tiled_state;

static tl_status add_kernel(tl_context *context, tiled_state *state, CUmodule module,
                            const tl_gemm_shape *shape) {
  tiled_kernel *kernel = &state->kernels[state->count++];
  kernel->shape = shape;
  for (uint32_t i = 0; i < shape->classes && i < TL_GEMM_CLASS_COUNT; i++) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s_%u", shape->name, i);
    kernel->twins[i] = (tl_twin){tl_gemm_twin_run, shape, 1, &tl_gemm_class_bytes[i]};
    TL_TRY(tl_module_resolve(context, module, name, &kernel->twins[i], shape->shared_bytes,
                             &kernel->entries[i]));
  }
  return TL_OK;
}

static tl_status load_tiled(tl_context *context, void *opaque) {
  tiled_state *state = opaque;
  state->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  state->overlaps = context->caps.compute_capability >= 90;
  for (size_t i = 0; i < TL_COUNT_OF(images); i++) {
    TL_TRY(tl_module_load(context, images[i], &state->modules[i]));
  }
  for (const tl_gemm_shape *shape = shapes; shape < shapes + TL_COUNT_OF(shapes); shape++) {
    if (shape->shared_bytes <= context->caps.shared_bytes) {
      TL_TRY(add_kernel(context, state, state->modules[shape->arithmetic], shape));
    }
  }
  return TL_OK;
}

static void unload(tl_context *context, void *opaque) {
  tiled_state *state = opaque;
  for (size_t i = 0; i < TL_COUNT_OF(state->modules); i++) {
    tl_module_unload(context, state->modules[i]);
  }
}

// The cycles of the busiest multiprocessor: its share of average tiles, or the longest tile. So
// large tiles win on efficiency unless they leave multiprocessors idle or are mostly padding.
static double estimate(const tl_gemm_shape *shape, const tl_gemm_set *set,
                       uint32_t multiprocessors) {
  const int shift_m = __builtin_ctz(shape->m), shift_n = __builtin_ctz(shape->n);
  double tiles = 0, k_units = 0;
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const double each =
        (double)(((gemm->m - 1) >> shift_m) + 1) * (((gemm->n - 1) >> shift_n) + 1) * gemm->batch;
    tiles += each;
    k_units += each * (double)tl_ceil_div(gemm->k, 16);
  }
  if (tiles > TL_GEMM_MAX_TILES) {
    return tiles * 0x1p80;
  }
  const double average = shape->tile_cost + shape->k_cost * k_units / tiles;
  const double share = average * (double)tl_ceil_div((uint64_t)tiles, multiprocessors);
  const double longest =
      shape->tile_cost + shape->k_cost * (double)tl_ceil_div(set->gemms[0]->k, 16);
  return share > longest ? share : longest;
}

static tl_status plan(const void *opaque, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const tiled_state *state = opaque;
  const tiled_kernel *best = NULL;
  double best_cycles = 0;
  for (const tiled_kernel *kernel = state->kernels; kernel < state->kernels + state->count;
       kernel++) {
    // Shapes with one slice all add in order of k.
    if (kernel->shape->arithmetic == (int)set->type &&
        (!set->invariant || kernel->shape->slices == 1)) {
      const double cycles = estimate(kernel->shape, set, state->multiprocessors);
      if (!best || cycles < best_cycles) {
        best = kernel;
        best_cycles = cycles;
      }
    }
  }
  if (!best) {
    return TL_FAIL(TL_UNSUPPORTED, "matmul: no kernel fits this device's shared memory");
  }
  const tl_gemm_shape *shape = best->shape;
  tl_gemm_header header;
  const uint64_t tiles = tl_table_measure(set, shape->m, shape->n, &header);
  if (tiles > TL_GEMM_MAX_TILES) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: %zu independent matmuls of one type need more than the %u tiles that "
                   "a launch can hold; submit fewer batch entries at a time",
                   set->count, TL_GEMM_MAX_TILES);
  }
  const tl_launch launch = {.grid = {(uint32_t)tiles, 1, 1},
                            .block = {shape->threads, 1, 1},
                            .shared_bytes = shape->shared_bytes,
                            .overlaps = state->overlaps};
  return tl_table_add_launch(batch, set, shape->m, shape->n, &header, launch, best->entries,
                             shape->classes);
}

const tl_family tl_tiled_family = {.id = TL_KERNELS_TILED,
                                   .name = "tiled",
                                   .state_bytes = sizeof(tiled_state),
                                   .runs_on = tl_module_nvcc_runs_on,
                                   .load = load_tiled,
                                   .unload = unload,
                                   .plan = plan};
