// The Hopper family: which matmuls it wants, and their tile shape.
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/math.h"
#include "kernels/hopper/maps.h"

// The borders with the tiled family. Work is in multiply-adds, with n and k rounded up to 64: thin
// matmuls are bound by memory, which this family moves faster.
#define MIN_WORK 0x1p28       // Of a launch, which takes longer to start.
#define MIN_WORK_EACH 0x1p24  // Of an average matmul, to pay for encoding its maps.
#define MIN_FILL 0.5          // The part of the tiles' rows that is not padding.
#define MIN_BUSY 0.3          // The part of the multiprocessors that get a tile, or a share of one.
#define MIN_SHARE 512         // Of k, for that count.

// The cost model, in cycles and in bytes for each cycle.
#define TILE_CYCLES 400
#define COLUMN_CYCLES 4       // Of the epilogue.
#define PAIR_CYCLES 500       // Once in a launch.
#define PAIR_STEP_CYCLES 360  // The least for a step that two blocks take together.
#define SPLIT_CYCLES 3000
#define L2_RATE 54.0    // For each multiprocessor, when all of them load.
#define PORT_RATE 85.0  // The most that one of them gets.

extern const unsigned char tl_hopper_f16_image[], tl_hopper_bf16_image[];

#define SHAPE_MARK(...) 0,
enum { SHAPE_COUNT = sizeof(char[]){TL_HOPPER_SHAPES(SHAPE_MARK)} };

typedef struct hopper_kernel {
  tl_type type;
  uint32_t tile_n, step_cycles;
  CUfunction function;
  tl_twin twin;
} hopper_kernel;

typedef struct hopper_state {
  tl_context *context;
  // How many clusters of each size run at once. They may leave gaps, since none can span two GPCs.
  uint32_t resident[TL_HOPPER_MAX_SPLITS + 1];
  CUmodule modules[2];  // f16, then bf16.
  hopper_kernel kernels[2][SHAPE_COUNT];
} hopper_state;

// How to run a set. Only `splits` changes the order in which an element's products are added.
typedef struct hopper_choice {
  const hopper_kernel *kernel;
  uint32_t pairing, splits;
} hopper_choice;

static void run_twin(const tl_twin_launch *launch) {
  const hopper_kernel *kernel = launch->data;
  const tl_hopper_header *header = launch->parameters[0];
  const uint32_t splits = header->common.splits;
  if (launch->block[0] != TL_HOPPER_THREADS || launch->shared_bytes < TL_HOPPER_SHARED_BYTES ||
      (splits > 1 &&
       (kernel->tile_n > TL_HOPPER_MAX_SPLIT_N || launch->grid[0] != header->tiles * splits))) {
    launch->fault(launch, "matmul: the grid or the block does not suit the kernel");
    return;
  }
  tl_hopper_twin_run_tiles(launch, (tl_hopper_twin_kernel){kernel->type, TL_HOPPER_M,
                                                           kernel->tile_n, .takes_b_across = true});
}

static bool runs_on(const tl_context *context) {
  return tl_hopper_maps_run_on(context) && context->caps.shared_bytes >= TL_HOPPER_SHARED_BYTES &&
         context->driver->max_active_clusters;
}

static tl_status load_type(hopper_state *hopper, tl_type type) {
#define SHAPE(columns, cycles) {.tile_n = (columns), .step_cycles = (cycles)},
  static const hopper_kernel shapes[] = {TL_HOPPER_SHAPES(SHAPE)};
  static const size_t parameter_bytes = sizeof(tl_hopper_parameter);
  const bool bf16 = type == TL_BF16;
  TL_TRY(tl_module_load(hopper->context, bf16 ? tl_hopper_bf16_image : tl_hopper_f16_image,
                        &hopper->modules[bf16]));
  for (size_t i = 0; i < SHAPE_COUNT; i++) {
    hopper_kernel *kernel = &hopper->kernels[bf16][i];
    *kernel = shapes[i];
    kernel->type = type;
    kernel->twin = (tl_twin){run_twin, kernel, 1, &parameter_bytes};
    char name[32];
    (void)snprintf(name, sizeof name, "tl_hopper_%s_%u", bf16 ? "bf16" : "f16", kernel->tile_n);
    TL_TRY(tl_module_resolve(hopper->context, hopper->modules[bf16], name, &kernel->twin,
                             TL_HOPPER_SHARED_BYTES, &kernel->function));
  }
  return TL_OK;
}

static tl_status load(tl_context *context, void *state) {
  hopper_state *hopper = state;
  hopper->context = context;
  TL_TRY(load_type(hopper, TL_F16));
  TL_TRY(load_type(hopper, TL_BF16));
  // Every shape fills a multiprocessor, so one answer serves them all.
  hopper->resident[1] = context->caps.multiprocessors;
  for (uint32_t size = 2; size <= TL_HOPPER_MAX_SPLITS; size++) {
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {size, 1, 1}};
    const CUlaunchConfig config = {
        size, 1, 1, TL_HOPPER_THREADS, 1, 1, TL_HOPPER_SHARED_BYTES, NULL, &cluster, 1};
    int count = 0;
    TL_TRY(TL_CU(context, max_active_clusters, &count, hopper->kernels[0][0].function, &config));
    hopper->resident[size] = (uint32_t)count;
  }
  return TL_OK;
}

static void unload(tl_context *context, void *state) {
  const hopper_state *hopper = state;
  tl_module_unload(context, hopper->modules[0]);
  tl_module_unload(context, hopper->modules[1]);
}

static bool takes(const void *state, const tl_gemm *gemm) {
  (void)state;
  return tl_hopper_maps_take(gemm);
}

// Sizes are below 2^30 here, so neither product overflows.
static inline double work_of(const tl_gemm *gemm, uint64_t rows) {
  const uint64_t each = tl_round_up(gemm->n, TL_HOPPER_SPAN) * tl_round_up(gemm->k, TL_HOPPER_K);
  return (double)(int64_t)each * (double)(int64_t)(rows * gemm->batch);
}

// Not by whether the set is repeated: a list must give the same bits at every submission.
static bool prefers(const void *state, const tl_gemm_set *set) {
  const hopper_state *hopper = state;
  double work = 0, padded = 0, tiles = 0;
  for (size_t i = 0; i < set->count; i++) {
    work += work_of(set->gemms[i], set->gemms[i]->m);
  }
  // Sets of small matmuls, whose time is mostly the host's, leave before the dearer questions.
  if (work < MIN_WORK || work < MIN_WORK_EACH * (double)set->count) {
    return false;
  }
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const uint64_t shares = set->invariant ? 1 : tl_ceil_div(gemm->k, MIN_SHARE);
    padded += work_of(gemm, tl_round_up(gemm->m, TL_HOPPER_M / 2));
    tiles += (double)(tl_ceil_div(gemm->n, TL_HOPPER_SPAN) * gemm->batch) *
             (double)(tl_ceil_div(gemm->m, TL_HOPPER_M) * tl_min(shares, TL_HOPPER_MAX_SPLITS));
  }
  return work > MIN_FILL * padded && tiles >= MIN_BUSY * hopper->context->caps.multiprocessors;
}

// What a set amounts to, in the tiles of clusters.
typedef struct tiling {
  double tiles, steps;
  uint64_t most_steps;  // Of one tile.
} tiling;

static tiling tile_with(const tl_gemm_set *set, uint32_t tile_n, uint32_t pairing) {
  const uint32_t cluster_m = tl_hopper_cluster_m(pairing);
  const uint32_t cluster_n = tl_hopper_cluster_n(pairing, tile_n);
  tiling total = {0};
  for (size_t i = 0; i < set->count; i++) {
    const tl_gemm *gemm = set->gemms[i];
    const uint32_t down = (gemm->m - 1) / cluster_m + 1, along = (gemm->n - 1) / cluster_n + 1;
    const uint64_t steps = tl_ceil_div(gemm->k, TL_HOPPER_K);
    const double tiles = (double)down * along * gemm->batch;
    total.tiles += tiles;
    total.steps += tiles * (double)steps;
    total.most_steps = tl_max(total.most_steps, steps);
  }
  return total;
}

static uint32_t cluster_blocks(hopper_choice choice) {
  return tl_hopper_cluster_blocks(choice.pairing) * choice.splits;
}

// The cycles of the busiest cluster. A step takes as long as its products or its loads.
static double estimate(const hopper_state *hopper, tiling work, hopper_choice choice) {
  const uint32_t tile_n = choice.kernel->tile_n, sharers = tl_hopper_cluster_blocks(choice.pairing);
  const double clusters = hopper->resident[cluster_blocks(choice)];
  if (clusters == 0 || (choice.splits > 1 && work.tiles > clusters)) {
    return INFINITY;
  }
  const double busy = fmin(work.tiles, clusters) * cluster_blocks(choice);
  const double rate = fmin(PORT_RATE, L2_RATE * hopper->resident[1] / busy);
  const double bytes =
      2.0 * TL_HOPPER_K *
      (tl_hopper_cluster_m(choice.pairing) + tl_hopper_cluster_n(choice.pairing, tile_n)) / sharers;
  const double step =
      fmax(choice.kernel->step_cycles, fmax(bytes / rate, (sharers - 1) * PAIR_STEP_CYCLES));
  const double ends = TILE_CYCLES + COLUMN_CYCLES * tile_n;
  if (choice.splits > 1) {
    return ends + SPLIT_CYCLES + step * (double)tl_ceil_div(work.most_steps, choice.splits);
  }
  const double share = ceil(work.tiles / clusters) * (ends + step * work.steps / work.tiles);
  return fmax(share, ends + step * (double)work.most_steps) + (sharers - 1) * PAIR_CYCLES;
}

static hopper_choice choose(const hopper_state *hopper, const tl_gemm_set *set) {
  const hopper_kernel *kernels = hopper->kernels[set->arithmetic == TL_ARITHMETIC_BF16];
  hopper_choice best = {kernels, TL_HOPPER_ALONE, 1};
  double best_cycles = DBL_MAX;
  for (const hopper_kernel *kernel = kernels; kernel < kernels + SHAPE_COUNT; kernel++) {
    for (uint32_t pairing = 0; pairing < TL_HOPPER_PAIRING_COUNT; pairing++) {
      const tiling work = tile_with(set, kernel->tile_n, pairing);
      const bool may_split =
          pairing == TL_HOPPER_ALONE && kernel->tile_n <= TL_HOPPER_MAX_SPLIT_N && !set->invariant;
      for (uint32_t splits = may_split ? TL_HOPPER_MAX_SPLITS : 1; splits; splits--) {
        const hopper_choice choice = {kernel, pairing, splits};
        const double cycles = estimate(hopper, work, choice);
        // Of equals the last wins, which loads the least.
        if (cycles <= best_cycles) {
          best = choice;
          best_cycles = cycles;
        }
      }
    }
  }
  return best;
}

static tl_status plan(const void *state, const tl_gemm_set *set, tl_gemm_batch *batch) {
  const hopper_state *hopper = state;
  const hopper_choice choice = choose(hopper, set);
  const uint32_t tile_n = choice.kernel->tile_n, blocks = cluster_blocks(choice);
  tl_hopper_header header = {.pairing = choice.pairing, .maps_c = choice.splits == 1};
  TL_TRY(tl_hopper_maps_measure(set, tile_n, choice.splits, &header));
  const uint32_t clusters = (uint32_t)tl_min(header.tiles, hopper->resident[blocks]);
  const tl_launch launch = {.function = choice.kernel->function,
                            .grid = {clusters * blocks, 1, 1},
                            .block = {TL_HOPPER_THREADS, 1, 1},
                            .shared_bytes = TL_HOPPER_SHARED_BYTES,
                            .cluster = blocks,
                            .pdl = true};
  const tl_hopper_boxes boxes = {.m = TL_HOPPER_M, .n = tile_n, .fetch_ahead = true};
  return tl_hopper_maps_add_launch(hopper->context, set, boxes, &header, sizeof header, &launch,
                                   batch);
}

const tl_family tl_hopper_family = {.id = TL_KERNELS_HOPPER,
                                    .name = "hopper",
                                    .state_bytes = sizeof(hopper_state),
                                    .runs_on = runs_on,
                                    .load = load,
                                    .unload = unload,
                                    .only_16_bit = true,
                                    .takes = takes,
                                    .prefers = prefers,
                                    .plan = plan};
