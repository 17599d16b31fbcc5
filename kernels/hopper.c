// The Hopper family: which matmuls it wants, their tile shape, and their tensor maps.
#include "kernels/hopper.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/math.h"

_Static_assert(sizeof(tl_hopper_parameter) == TL_HOPPER_PARAMETER_BYTES &&
                   sizeof(CUtensorMap) == TL_HOPPER_MAP_BYTES,
               "the kernels find the maps by these sizes");

// The copy engine's coordinates are signed, and its strides are below 2^40 bytes.
#define MAX_SIZE (1U << 30)
#define MAX_STRIDE ((uint64_t)1 << 39)

// The borders with the tiled family. Work is in multiply-adds.
#define MIN_WORK 0x1p28       // Of a launch, which takes longer to start.
#define MIN_WORK_EACH 0x1p24  // Of an average matmul, to pay for encoding its maps.
#define MIN_FILL 0.5          // The part of the tensor cores' work that is not padding.
#define MIN_BUSY 0.3          // The part of the multiprocessors that get a tile: k is never split.

// The cost model, in cycles and in bytes for each cycle.
#define TILE_CYCLES 400
#define COLUMN_CYCLES 4  // Of the epilogue.
#define PAIR_CYCLES 500  // Once in a launch.
#define L2_RATE 42.0     // For each multiprocessor, when all of them load.
#define PORT_RATE 64.0   // The most that one of them gets.

#define BAND_ROWS 2048

extern const unsigned char tl_hopper_f16_image[], tl_hopper_bf16_image[];

static bool runs_on(const tl_context *context) {
  const tl_driver *driver = context->driver;
  return context->caps.compute_capability == 90 && tl_module_nvcc_runs_on(context) &&
         context->caps.shared_bytes >= TL_HOPPER_SHARED_BYTES && driver->launch_kernel_ex &&
         driver->tensor_map_encode && driver->max_active_clusters;
}

static tl_status load_type(tl_hopper *hopper, tl_type type) {
#define SHAPE(columns, cycles) {.tile_n = (columns), .step_cycles = (cycles)},
  static const tl_hopper_kernel shapes[] = {TL_HOPPER_SHAPES(SHAPE)};
  static const size_t parameter_bytes = sizeof(tl_hopper_parameter);
  const bool bf16 = type == TL_BF16;
  TL_TRY(tl_module_load(hopper->context, bf16 ? tl_hopper_bf16_image : tl_hopper_f16_image,
                        &hopper->modules[bf16]));
  for (size_t i = 0; i < TL_HOPPER_SHAPE_COUNT; i++) {
    tl_hopper_kernel *kernel = &hopper->kernels[bf16][i];
    *kernel = shapes[i];
    kernel->type = type;
    kernel->twin = (tl_twin){tl_hopper_twin_run, kernel, 1, &parameter_bytes};
    char name[32];
    (void)snprintf(name, sizeof name, "tl_hopper_%s_%u", bf16 ? "bf16" : "f16", kernel->tile_n);
    TL_TRY(tl_module_resolve(hopper->context, hopper->modules[bf16], name, &kernel->twin,
                             TL_HOPPER_SHARED_BYTES, &kernel->function));
  }
  return TL_OK;
}

static tl_status load(tl_context *context, void *state) {
  tl_hopper *hopper = state;
  hopper->context = context;
  TL_TRY(load_type(hopper, TL_F16));
  TL_TRY(load_type(hopper, TL_BF16));
  // Every shape fills a multiprocessor, so one answer serves them all.
  CUlaunchAttribute pair = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                            .value.clusterDim = {2, 1, 1}};
  const CUlaunchConfig config = {2,    1,     1, TL_HOPPER_THREADS, 1, 1, TL_HOPPER_SHARED_BYTES,
                                 NULL, &pair, 1};
  int pairs = 0;
  TL_TRY(TL_CU(context, max_active_clusters, &pairs, hopper->kernels[0][0].function, &config));
  hopper->resident_pairs = (uint32_t)pairs;
  return TL_OK;
}

static void unload(tl_context *context, void *state) {
  const tl_hopper *hopper = state;
  tl_module_unload(context, hopper->modules[0]);
  tl_module_unload(context, hopper->modules[1]);
}

static bool takes(const void *state, const tl_gemm *gemm) {
  (void)state;
  const uint64_t batched = gemm->batch > 1 ? UINT64_MAX : 0;
  const uint64_t steps = gemm->lda | gemm->ldb | ((gemm->stride_a | gemm->stride_b) & batched);
  return gemm->input_type != TL_F32 && gemm->k && (gemm->a | gemm->b | steps * 2) % 16 == 0 &&
         (steps | gemm->ldc | (gemm->stride_c & batched)) < MAX_STRIDE &&
         (gemm->m | gemm->n | gemm->k) < MAX_SIZE;
}

static bool prefers(const void *state, const tl_gemm_set *set) {
  const tl_hopper *hopper = state;
  double work = 0, padded = 0, tiles = 0;
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const double columns = (double)(tl_ceil_div(gemm->n, TL_HOPPER_SPAN) * gemm->batch);
    work += (double)gemm->m * gemm->n * gemm->k * gemm->batch;
    padded += columns * TL_HOPPER_SPAN *
              (double)(tl_round_up(gemm->m, TL_HOPPER_M / 2) * tl_round_up(gemm->k, TL_HOPPER_K));
    tiles += columns * (double)tl_ceil_div(gemm->m, TL_HOPPER_M);
  }
  // Not by whether the set is repeated: a list must give the same bits at every submission.
  return work >= MIN_WORK && work >= MIN_WORK_EACH * (double)set->count &&
         work > MIN_FILL * padded && tiles >= MIN_BUSY * hopper->context->caps.multiprocessors;
}

static uint32_t resident_clusters(const tl_hopper *hopper, uint32_t pairing) {
  return pairing == TL_HOPPER_ALONE ? hopper->context->caps.multiprocessors
                                    : hopper->resident_pairs;
}

// The cycles of the busiest cluster. A step takes as long as its products or its loads.
static double estimate(const tl_hopper *hopper, const tl_gemm_set *set, tl_hopper_choice choice) {
  const uint32_t tile_n = choice.kernel->tile_n, blocks = tl_hopper_cluster_blocks(choice.pairing);
  const uint32_t cluster_m = tl_hopper_cluster_m(choice.pairing);
  const uint32_t cluster_n = tl_hopper_cluster_n(choice.pairing, tile_n);
  double tiles = 0, steps = 0;
  uint64_t most_steps = 0;
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const uint32_t down = (gemm->m - 1) / cluster_m + 1, along = (gemm->n - 1) / cluster_n + 1;
    const uint64_t own_steps = tl_ceil_div(gemm->k, TL_HOPPER_K);
    const double own_tiles = (double)down * along * gemm->batch;
    tiles += own_tiles;
    steps += own_tiles * (double)own_steps;
    most_steps = tl_max(most_steps, own_steps);
  }
  const double clusters = resident_clusters(hopper, choice.pairing);
  const double rate = fmin(PORT_RATE, L2_RATE * fmax(1, clusters / tiles));
  const double bytes = 2.0 * TL_HOPPER_K * (cluster_m + cluster_n) / blocks;
  const double step = fmax(choice.kernel->step_cycles, bytes / rate);
  const double ends = TILE_CYCLES + COLUMN_CYCLES * tile_n;
  const double share = ceil(tiles / clusters) * (ends + step * steps / tiles);
  return fmax(share, ends + step * (double)most_steps) + (blocks - 1) * PAIR_CYCLES;
}

static tl_status plan(const void *state, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const tl_hopper *hopper = state;
  const tl_hopper_kernel *kernels = hopper->kernels[set->type == TL_BF16];
  const uint32_t pairings = hopper->resident_pairs ? TL_HOPPER_PAIRING_COUNT : 1;
  tl_hopper_choice best = {kernels, TL_HOPPER_ALONE, BAND_ROWS};
  double best_cycles = INFINITY;
  for (size_t i = 0; i < TL_HOPPER_SHAPE_COUNT; i++) {
    for (uint32_t pairing = 0; pairing < pairings; pairing++) {
      const tl_hopper_choice choice = {&kernels[i], pairing, BAND_ROWS};
      const double cycles = estimate(hopper, set, choice);
      // Of equals the last wins, which loads the least.
      if (cycles <= best_cycles) {
        best = choice;
        best_cycles = cycles;
      }
    }
  }
  // The driver encodes maps only with a current context.
  tl_scope scope;
  tl_status status = tl_context_enter(hopper->context, &scope);
  if (status == TL_OK) {
    status = tl_hopper_add_launch(hopper, set, best, batch);
  }
  tl_context_leave(&scope);
  return status;
}

// A matrix as it is stored, in elements.
typedef struct stored {
  uint64_t address, ld, stride;
  uint32_t width, rows, box_rows;
} stored;

// An operand that has `size` rows or columns of C, and `extent` of them in a tile.
static stored operand_of(stored place, uint32_t size, uint32_t k, uint32_t extent, bool across,
                         bool halved) {
  place.width = across ? size : k;
  place.rows = across ? k : size;
  place.box_rows = tl_hopper_box_rows(extent, across, halved);
  return place;
}

static tl_status encode(tl_context *context, const tl_gemm *gemm, stored matrix, char *out_map) {
  const bool batched = gemm->batch > 1 && matrix.stride;
  const cuuint64_t sizes[] = {matrix.width, matrix.rows, batched ? gemm->batch : 1};
  const cuuint64_t strides[] = {matrix.ld * 2, (batched ? matrix.stride : matrix.ld) * 2};
  const cuuint32_t box[] = {TL_HOPPER_SPAN, matrix.box_rows, 1}, steps[] = {1, 1, 1};
  _Alignas(TL_HOPPER_MAP_BYTES) CUtensorMap map;
  TL_TRY(TL_CU(
      context, tensor_map_encode, &map,
      gemm->input_type == TL_F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
      3, (void *)matrix.address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B,
      strides[0] % 256 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  memcpy(out_map, &map, sizeof map);
  return TL_OK;
}

static tl_status encode_problem(tl_context *context, const tl_gemm *gemm, tl_hopper_choice choice,
                                char *out_maps) {
  const stored a = {.address = gemm->a, .ld = gemm->lda, .stride = gemm->stride_a};
  const stored b = {.address = gemm->b, .ld = gemm->ldb, .stride = gemm->stride_b};
  const stored matrices[] = {
      operand_of(a, gemm->m, gemm->k, TL_HOPPER_M, gemm->a_transposed,
                 choice.pairing == TL_HOPPER_SHARE_A),
      operand_of(b, gemm->n, gemm->k, choice.kernel->tile_n, !gemm->b_transposed,
                 choice.pairing == TL_HOPPER_SHARE_B),
      {gemm->c, gemm->ldc, gemm->stride_c, gemm->n, gemm->m, TL_HOPPER_STORE_ROWS}};
  const uint32_t used = tl_hopper_stores_by_map(tl_table_flags(gemm), gemm->beta, gemm->n) ? 3 : 2;
  for (uint32_t i = 0; i < used; i++) {
    TL_TRY(encode(context, gemm, matrices[i], out_maps + tl_hopper_map_offset(0, i)));
  }
  return TL_OK;
}

tl_status tl_hopper_add_launch(const tl_hopper *hopper, const tl_gemm_set *set,
                               tl_hopper_choice choice, tl_gemm_batch *batch) {
  const uint32_t cluster_m = tl_hopper_cluster_m(choice.pairing);
  const uint32_t cluster_n = tl_hopper_cluster_n(choice.pairing, choice.kernel->tile_n);
  tl_hopper_header header = {.pairing = choice.pairing, .band = choice.band_rows / cluster_m};
  const uint64_t tiles = tl_table_measure(set, cluster_m, cluster_n, &header.common);
  if (tiles > TL_GEMM_MAX_TILES) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: %zu independent matmuls of one type need more than the %u tiles that "
                   "a launch can hold; submit fewer batch entries at a time",
                   set->count, TL_GEMM_MAX_TILES);
  }
  header.tiles = (uint32_t)tiles;
  const uint32_t blocks = tl_hopper_cluster_blocks(choice.pairing);
  const uint32_t clusters = (uint32_t)tl_min(tiles, resident_clusters(hopper, choice.pairing));
  const tl_launch launch = {.function = choice.kernel->function,
                            .grid = {clusters * blocks, 1, 1},
                            .block = {TL_HOPPER_THREADS, 1, 1},
                            .shared_bytes = TL_HOPPER_SHARED_BYTES,
                            .cluster = blocks,
                            .overlaps = true};
  const size_t map_bytes = tl_hopper_map_offset(header.common.count, 0);
  const size_t bytes = map_bytes + tl_gemm_table_bytes(&header.common);
  const size_t inside = offsetof(tl_hopper_parameter, bytes);
  const bool uploaded = inside + bytes > sizeof(tl_hopper_parameter);
  void *parameter = NULL, *table = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, sizeof(tl_hopper_parameter), uploaded ? bytes : 0,
                           &parameter, &table));
  memcpy(parameter, &header, sizeof header);
  char *maps = uploaded ? table : (char *)parameter + inside;
  tl_table_write(set, cluster_m, cluster_n, &header.common, maps + map_bytes);
  for (uint32_t i = 0; i < header.common.count; i++) {
    TL_TRY(
        encode_problem(hopper->context, set->gemms[i], choice, maps + tl_hopper_map_offset(i, 0)));
  }
  return TL_OK;
}

const tl_family tl_hopper_family = {.id = TL_KERNELS_HOPPER,
                                    .name = "hopper",
                                    .state_bytes = sizeof(tl_hopper),
                                    .runs_on = runs_on,
                                    .load = load,
                                    .unload = unload,
                                    .only_16_bit = true,
                                    .takes = takes,
                                    .prefers = prefers,
                                    .plan = plan};
