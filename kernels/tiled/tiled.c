// Loads the tiled and the portable family, and chooses a tile shape for a set of matmuls.
#include <stdio.h>

#include "base/math.h"
#include "kernels/plan/family.h"
#include "kernels/tiled/shapes.h"
#include "kernels/twins/tile.h"

// A row of kernels/tiled/shapes.h, for one arithmetic.
typedef struct tl_gemm_shape {
  const char *name;
  tl_arithmetic arithmetic;
  uint32_t m, n;
  uint32_t threads, shared_bytes;
  uint32_t slices;
  uint32_t classes;
  uint32_t tile_cost, k_cost, k_alone;
} tl_gemm_shape;

extern const unsigned char tl_gemm_f32_image[], tl_gemm_f16_image[], tl_gemm_bf16_image[],
    tl_gemm_tf32_image[], tl_gemm_portable_image[], tl_portable_image[];

#define SHAPE(prefix, arithmetic, bytes, name, m, n, k, warps_m, warps_n, slices, stages, \
              transpose, blocks, ...)                                                     \
  {prefix #name,                                                                          \
   arithmetic,                                                                            \
   m,                                                                                     \
   n,                                                                                     \
   32 * (warps_m) * (warps_n) * (slices),                                                 \
   TL_SHARED_BYTES(m, n, k, slices, stages, bytes),                                       \
   slices,                                                                                \
   __VA_ARGS__},
#define F32_SHAPE(...) SHAPE("tl_gemm_f32_", TL_ARITHMETIC_F32, 4, __VA_ARGS__)
#define F16_SHAPE(...) SHAPE("tl_gemm_f16_", TL_ARITHMETIC_F16, 2, __VA_ARGS__)
#define BF16_SHAPE(...) SHAPE("tl_gemm_bf16_", TL_ARITHMETIC_BF16, 2, __VA_ARGS__)
#define TF32_SHAPE(...) SHAPE("tl_gemm_tf32_", TL_ARITHMETIC_TF32, 4, __VA_ARGS__)

// NOLINTBEGIN(bugprone-branch-clone): TL_LARGER of two equal sizes.
static const tl_gemm_shape shapes[] = {TL_F32_SHAPES(F32_SHAPE) TL_MMA_SHAPES(F16_SHAPE)
                                           TL_MMA_SHAPES(BF16_SHAPE) TL_TF32_SHAPES(TF32_SHAPE)};
// NOLINTEND(bugprone-branch-clone)

static const unsigned char *const images[] = {[TL_ARITHMETIC_F32] = tl_gemm_f32_image,
                                              [TL_ARITHMETIC_F16] = tl_gemm_f16_image,
                                              [TL_ARITHMETIC_BF16] = tl_gemm_bf16_image,
                                              [TL_ARITHMETIC_TF32] = tl_gemm_tf32_image};

#define PORTABLE_SHAPE(name, type) \
  { name, type, TL_PORTABLE_SIDE, TL_PORTABLE_SIDE, TL_PORTABLE_THREADS, .slices = 1, .classes = 1 }
static const tl_gemm_shape portable_shapes[] = {
    PORTABLE_SHAPE("tl_portable_f32", TL_ARITHMETIC_F32),
    PORTABLE_SHAPE("tl_portable_f16", TL_ARITHMETIC_F16),
    PORTABLE_SHAPE("tl_portable_bf16", TL_ARITHMETIC_BF16)};

// Split-K among a cluster costs each block about SPLIT_CYCLES.
enum { MOST_SPLITS = 8, SPLIT_CYCLES = 2000 };

// About what a further launch costs.
enum { LAUNCH_CYCLES = 4000 };

// What shifting adds, for each 16 of k and each row or column of a tile.
#define SHIFT_CYCLES 1.4

// A shape that this device can run.
typedef struct tiled_kernel {
  const tl_gemm_shape *shape;
  CUfunction entries[TL_GEMM_CLASS_COUNT];
  tl_twin twins[TL_GEMM_CLASS_COUNT];
  uint32_t most_splits;
} tiled_kernel;

typedef struct tiled_state {
  uint32_t multiprocessors;
  bool pdl;
  uint32_t pdl_period;
  CUmodule modules[TL_ARITHMETIC_COUNT];
  size_t count;
  tiled_kernel kernels[TL_COUNT_OF(shapes)];
} tiled_state;

// The twin of every entry. Its data is the tl_gemm_shape.
static void run_twin(const tl_twin_launch *launch) {
  const tl_gemm_shape *shape = launch->data;
  const tl_gemm_header *header = launch->parameters[0];
  if (launch->block[0] != shape->threads || launch->shared_bytes < shape->shared_bytes) {
    launch->fault(launch, "matmul: the block or its shared memory does not suit the kernel");
    return;
  }
  const char *table = tl_twin_table(launch, header);
  const int32_t *offsets = NULL;
  static const tl_gemm_extras none;
  const tl_gemm_extras *extras =
      table && header->has_extras ? tl_gemm_extras_of(header, table) : &none;
  if (!table || !tl_twin_offsets(launch, extras, &offsets)) {
    return;
  }
  // The blocks that divide a tile's k are run as one.
  for (uint32_t index = 0; index < launch->grid[0] / header->splits; index++) {
    const tl_gemm_tile tile =
        tl_gemm_locate(header, table, tl_gemm_find(header, table, index), index, shape->m, shape->n,
                       tl_type_bytes(tl_arithmetic_type(shape->arithmetic)), offsets, true);
    if (!tile.m || !tl_twin_run_tile(launch, &tile, extras, shape->arithmetic)) {
      return;
    }
  }
}

static tl_status add_kernel(tl_context *context, tiled_state *state, CUmodule module,
                            const tl_gemm_shape *shape) {
  tiled_kernel *kernel = &state->kernels[state->count++];
  kernel->shape = shape;
  for (uint32_t i = 0; i < shape->classes && i < TL_GEMM_CLASS_COUNT; i++) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s_%u", shape->name, i);
    kernel->twins[i] = (tl_twin){run_twin, shape, 1, &tl_gemm_class_bytes[i]};
    TL_TRY(tl_module_resolve(context, module, name, &kernel->twins[i], shape->shared_bytes,
                             &kernel->entries[i]));
  }
  kernel->most_splits = 1;
  uint32_t clusters = shape->slices > 1 && context->caps.compute_capability == 90;
  while (clusters && kernel->most_splits < MOST_SPLITS) {
    TL_TRY(tl_module_count_clusters(context, kernel->entries[0], shape->threads,
                                    shape->shared_bytes, 2 * kernel->most_splits, &clusters));
    kernel->most_splits *= clusters ? 2 : 1;
  }
  return TL_OK;
}

static tl_status load_tiled(tl_context *context, void *opaque) {
  tiled_state *state = opaque;
  state->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  state->pdl = context->caps.compute_capability >= 90;
  state->pdl_period = tl_tuning_for(&context->caps)->tiled_pdl_period;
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

static bool portable_runs_on(const tl_context *context) {
  return context->caps.compute_capability >= 50;
}

static tl_status load_portable_from(tl_context *context, const void *image, tiled_state *state) {
  state->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  TL_TRY(tl_module_load(context, image, &state->modules[0]));
  for (size_t i = 0; i < TL_COUNT_OF(portable_shapes); i++) {
    TL_TRY(add_kernel(context, state, state->modules[0], &portable_shapes[i]));
  }
  return TL_OK;
}

static tl_status load_portable(tl_context *context, void *state) {
  return load_portable_from(context, tl_portable_image, state);
}

static tl_status load_native_portable(tl_context *context, void *state) {
  return load_portable_from(context, tl_gemm_portable_image, state);
}

static void unload(tl_context *context, void *opaque) {
  tiled_state *state = opaque;
  for (size_t i = 0; i < TL_COUNT_OF(state->modules); i++) {
    tl_module_unload(context, state->modules[i]);
  }
}

// Planning is on the submit path, so one pass over the matmuls counts for a vector of shapes.
enum { LANES = 4 };
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));

typedef struct tilings {
  floats tiles;
  floats k_units;  // Over all tiles, in the 16s that k_cost counts.
} tilings;

static inline floats tiles_along(uint32_t extent, floats inverse_side) {
  const integers whole = __builtin_convertvector((float)(extent - 1) * inverse_side, integers);
  return __builtin_convertvector(whole, floats) + 1;
}

static tilings tile_with(const tiled_kernel *const *kernels, size_t count, const tl_gemm_set *set) {
  floats inverse_m = {0}, inverse_n = {0};
  for (size_t lane = 0; lane < count; lane++) {
    inverse_m[lane] = 1 / (float)kernels[lane]->shape->m;
    inverse_n[lane] = 1 / (float)kernels[lane]->shape->n;
  }
  tilings total = {{0}, {0}};
  const size_t distinct = set->alike ? 1 : set->count;
  for (size_t i = 0; i < distinct; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const floats tiles =
        tiles_along(gemm->m, inverse_m) * tiles_along(gemm->n, inverse_n) * (float)gemm->batch;
    total.tiles += tiles;
    total.k_units += tiles * (float)((gemm->k + 15) >> 4);
  }
  const float each = set->alike ? (float)set->count : 1;
  return (tilings){total.tiles * each, total.k_units * each};
}

typedef struct choice {
  const tiled_kernel *kernel;
  uint32_t splits;
  double cycles;
} choice;

// Whether the rows of A or B must be shifted into place in shared memory.
static bool is_shifted(const tl_gemm *gemm) {
  return gemm->input_type != TL_F32 && (gemm->a | gemm->b | (gemm->lda | gemm->ldb) * 2) % 16;
}

// Estimates the cycles of the busiest multiprocessor: its share of average blocks, or the longest
// block. So large tiles win on efficiency unless they leave multiprocessors idle or are mostly
// padding.
static void consider(const tiled_state *state, const tl_gemm_set *set, const tiled_kernel *kernel,
                     double tiles, double k_units, choice *best) {
  const tl_gemm_shape *shape = kernel->shape;
  const bool may_split = tiles < 2 * state->multiprocessors;
  const double shifting = is_shifted(set->gemms[0]) ? SHIFT_CYCLES * (shape->m + shape->n) : 0;
  for (uint32_t splits = 1; splits <= (may_split ? kernel->most_splits : 1); splits *= 2) {
    const double fixed = shape->tile_cost + (splits > 1 ? SPLIT_CYCLES : 0);
    const double average = fixed + (shape->k_cost + shifting) * k_units / (tiles * splits);
    const double longest = fixed + (shape->k_alone + shifting) * (set->gemms[0]->k / 16.0) / splits;
    // If no shape's tiles fit a grid, that with the fewest is the one to be refused.
    const double share =
        tiles > TL_GEMM_MAX_TILES
            ? tiles * 0x1p80
            : average * (double)tl_ceil_div((uint64_t)tiles * splits, state->multiprocessors);
    const double cycles = share > longest ? share : longest;
    if (!best->kernel || cycles < best->cycles) {
      *best = (choice){kernel, splits, cycles};
    }
  }
}

// Shapes with one slice all add in order of k. TF32 is allowed and not required, so f32 shapes
// compete for it, unless that would make a result depend on its batch.
static bool suits(const tiled_state *state, const tl_gemm_shape *shape, const tl_gemm_set *set) {
  if (set->invariant && shape->slices > 1) {
    return false;
  }
  return shape->arithmetic == set->arithmetic ||
         (shape->arithmetic == TL_ARITHMETIC_F32 && set->arithmetic == TL_ARITHMETIC_TF32 &&
          !(set->invariant && state->modules[TL_ARITHMETIC_TF32]));
}

static choice choose(const tiled_state *state, const tl_gemm_set *set) {
  const tiled_kernel *suited[TL_COUNT_OF(shapes)];
  size_t count = 0;
  for (size_t i = 0; i < state->count; i++) {
    if (suits(state, state->kernels[i].shape, set)) {
      suited[count++] = &state->kernels[i];
    }
  }
  choice best = {0};
  for (size_t first = 0; first < count; first += LANES) {
    const size_t lanes = tl_min(count - first, LANES);
    const tilings tiled = tile_with(suited + first, lanes, set);
    for (size_t lane = 0; lane < lanes; lane++) {
      consider(state, set, suited[first + lane], tiled.tiles[lane], tiled.k_units[lane], &best);
    }
  }
  return best;
}

// As for a batch whose entries share the rows evenly.
static choice choose_for_groups(const tiled_state *state, const tl_gemm_set *set) {
  tl_gemm even = *set->gemms[0];
  even.batch = tl_gemm_most_busy_groups(&even, even.m);
  even.m = (uint32_t)tl_ceil_div(even.m, even.batch);
  const tl_gemm *only = &even;
  tl_gemm_set stand_in = *set;
  stand_in.gemms = &only;
  return choose(state, &stand_in);
}

static tl_status add_launch(const tiled_state *state, const tl_gemm_set *set, choice best,
                            tl_gemm_batch *batch) {
  if (!best.kernel) {
    return TL_FAIL(TL_UNSUPPORTED, "matmul: no kernel fits this device's shared memory");
  }
  const tl_gemm_shape *shape = best.kernel->shape;
  tl_gemm_header header;
  uint32_t tiles = 0;
  TL_TRY(tl_table_measure(set, shape->m, shape->n, best.splits, &header, &tiles));
  const tl_launch launch = {.grid = {tiles * best.splits, 1, 1},
                            .block = {shape->threads, 1, 1},
                            .shared_bytes = shape->shared_bytes,
                            .cluster = best.splits,
                            .pdl = state->pdl,
                            .pdl_period = state->pdl_period};
  return tl_table_add_launch(batch, set, shape->m, shape->n, &header, launch, best.kernel->entries,
                             shape->classes);
}

// Deep matmuls and shallow ones want different tiles, which may be worth a launch for each.
static tl_status plan(void *opaque, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const tiled_state *state = opaque;
  if (set->gemms[0]->groups) {
    return add_launch(state, set, choose_for_groups(state, set), batch);
  }
  tl_gemm_set rest = *set;
  choice whole = choose(state, &rest);
  tl_gemm_set deep, shallow;
  while (whole.cycles > LAUNCH_CYCLES && tl_gemm_set_divide(&rest, &deep, &shallow)) {
    const choice first = choose(state, &deep), second = choose(state, &shallow);
    if (first.cycles + second.cycles + LAUNCH_CYCLES > whole.cycles) {
      break;
    }
    TL_TRY(add_launch(state, &deep, first, batch));
    rest = shallow;
    whole = second;
  }
  return add_launch(state, &rest, whole, batch);
}

const tl_family tl_tiled_family = {.name = "tiled",
                                   .state_bytes = sizeof(tiled_state),
                                   .runs_on = tl_module_nvcc_runs_on,
                                   .load = load_tiled,
                                   .unload = unload,
                                   .only_plain = true,
                                   .plan = plan};

const tl_family tl_portable_family = {.name = "portable",
                                      .state_bytes = sizeof(tiled_state),
                                      .runs_on = portable_runs_on,
                                      .load = load_portable,
                                      .unload = unload,
                                      .plan = plan};

// The same kernels as machine code, for what the tiled family leaves.
const tl_family tl_native_portable_family = {.name = "portable",
                                             .state_bytes = sizeof(tiled_state),
                                             .runs_on = tl_module_nvcc_runs_on,
                                             .load = load_native_portable,
                                             .unload = unload,
                                             .plan = plan};
