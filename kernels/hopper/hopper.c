// The Hopper family: loading it, and which matmuls it wants.
#include "kernels/hopper/hopper.h"

#include <stdio.h>
#include <string.h>

#include "base/math.h"

extern const unsigned char tl_hopper_f16_image[], tl_hopper_bf16_image[],
    tl_hopper_packed_f16_image[], tl_hopper_packed_bf16_image[];

enum { LEAST_SHARED_BYTES = 227 << 10, FEW_ROWS = 64 };

// ---- Loading ----

static bool runs_on(const tl_context *context) {
  return context->caps.compute_capability == 90 && tl_module_nvcc_runs_on(context) &&
         context->caps.shared_bytes >= LEAST_SHARED_BYTES && context->driver->launch_kernel_ex &&
         context->driver->tensor_map_encode;
}

static tl_status load_image(tl_hopper_state *hopper, size_t image) {
  static const unsigned char *const images[TL_HOPPER_IMAGES] = {
      tl_hopper_f16_image, tl_hopper_bf16_image, tl_hopper_packed_f16_image,
      tl_hopper_packed_bf16_image};
#define ENTRY(count, each) {.accumulators = (count), .slices = (each)},
  static const tl_hopper_entry entries[] = {TL_HOPPER_ENTRIES(ENTRY)};
  static const size_t parameter_bytes = sizeof(tl_hopper_parameter);
  tl_context *context = hopper->context;
  const tl_type type = image % 2 ? TL_BF16 : TL_F16;
  TL_TRY(tl_module_load(context, images[image], &hopper->modules[image]));
  for (size_t i = 0; i < TL_HOPPER_ENTRY_COUNT; i++) {
    tl_hopper_entry *entry = &hopper->entries[image][i];
    *entry = entries[i];
    entry->type = type;
    entry->twin = (tl_twin){tl_hopper_run_twin, entry, 1, &parameter_bytes};
    char name[48];
    (void)snprintf(name, sizeof name, "tl_hopper_%s%s_%u_%u", image / 2 ? "packed_" : "",
                   tl_types[type].name, entry->accumulators, entry->slices);
    TL_TRY(tl_module_resolve(context, hopper->modules[image], name, &entry->twin,
                             context->caps.shared_bytes, &entry->function));
    TL_TRY(tl_module_prefer_shared(context, entry->function));
  }
  return TL_OK;
}

static tl_status load(tl_context *context, void *state) {
  tl_hopper_state *hopper = state;
  const tl_capabilities *caps = &context->caps;
  hopper->context = context;
  hopper->card =
      (tl_hopper_card){tl_tuning_for(caps), caps->multiprocessors, caps->shared_bytes, {{0}}};
  for (size_t image = 0; image < TL_HOPPER_IMAGES; image++) {
    TL_TRY(load_image(hopper, image));
  }
  // The first entry is a small one, so its shared memory decides how many blocks fit.
  for (uint32_t doubled = 0; doubled < 2; doubled++) {
    hopper->card.clusters[doubled][1] = caps->multiprocessors << doubled;
    for (uint32_t size = 2; size <= TL_HOPPER_MAX_CLUSTER; size++) {
      TL_TRY(tl_module_count_clusters(context, hopper->entries[0][0].function, TL_HOPPER_THREADS,
                                      doubled ? caps->shared_bytes / 3 : caps->shared_bytes, size,
                                      &hopper->card.clusters[doubled][size]));
    }
  }
  return TL_OK;
}

static void unload(tl_context *context, void *state) {
  const tl_hopper_state *hopper = state;
  for (size_t image = 0; image < TL_HOPPER_IMAGES; image++) {
    tl_module_unload(context, hopper->modules[image]);
  }
}

// ---- The border with the tiled family ----

// The alignment of the caller's A depends on m if it is transposed, and the family must not.
static bool takes(const tl_gemm *gemm, bool invariant) {
  const bool transposed = gemm->bias_per_row ? !gemm->b_transposed : gemm->a_transposed;
  return !(invariant && transposed) && tl_hopper_can_map(gemm);
}

// With a limit on m, a row's bits would depend on it.
static bool takes_few_rows(const tl_gemm *gemm, bool invariant) {
  return (invariant || gemm->m <= FEW_ROWS) && !gemm->a_transposed && takes(gemm, invariant);
}

// Work is in multiply-adds, with every size rounded up to 64: thin matmuls are bound by memory,
// which this family moves faster.
#define LEAST_WORK 0x1p28       // Of a launch, which takes longer to start than a tiled one.
#define LEAST_WORK_EACH 0x1p24  // Of an average matmul, to pay for encoding its maps.

// A few matmuls with a long k are a stream of weights, however small they are.
enum { FEW_MATMULS = 4, STREAM_K = 256 };

// Not by whether the set is repeated: a list must give the same bits at every submission.
static bool prefers(const void *state, const tl_gemm_set *set) {
  (void)state;
  const tl_gemm *first = set->gemms[0];
  if (tl_gemm_has_extras(first) ||
      (set->count <= FEW_MATMULS && !set->others && first->batch == 1 && first->k >= STREAM_K)) {
    return true;
  }
  double work = 0;
  for (size_t i = 0; i < set->count; i++) {
    // Sizes are below 2^30 here, so neither product overflows.
    const tl_gemm *gemm = set->gemms[i];
    const uint64_t weights =
        tl_round_up(gemm->n, TL_HOPPER_SLICE) * tl_round_up(gemm->k, TL_HOPPER_K);
    work += (double)(int64_t)weights *
            (double)(int64_t)(tl_round_up(gemm->m, TL_HOPPER_SLICE) * gemm->batch);
  }
  return work >= LEAST_WORK && work >= LEAST_WORK_EACH * (double)set->count * first->batch;
}

// ---- Planning ----

// Never 0, which marks an empty place.
static uint64_t hash_of(const tl_hopper_work *work) {
  uint32_t words[sizeof *work / sizeof(uint32_t)];
  memcpy(words, work, sizeof words);
  const size_t used =
      offsetof(tl_hopper_work, classes) + work->class_count * sizeof(tl_hopper_class);
  uint64_t hash = 0;
  for (size_t i = 0; i < used / sizeof words[0]; i++) {
    hash = (hash ^ hash >> 29 ^ words[i]) * UINT64_C(0x9E3779B97F4A7C15) + 1;
  }
  return hash | 1;
}

static tl_hopper_choice recall_or_choose(tl_hopper_state *hopper, const tl_hopper_work *work) {
  const uint64_t hash = hash_of(work);
  const size_t at = (hash >> 40) % TL_HOPPER_REMEMBERED;
  tl_spin_lock(&hopper->lock);
  const bool known = hopper->remembered[at].hash == hash;
  tl_hopper_choice choice = hopper->remembered[at].choice;
  tl_spin_unlock(&hopper->lock);
  if (!known) {
    choice = tl_hopper_choose(&hopper->card, work);
    tl_spin_lock(&hopper->lock);
    hopper->remembered[at].hash = hash;
    hopper->remembered[at].choice = choice;
    tl_spin_unlock(&hopper->lock);
  }
  return choice;
}

typedef struct proposal {
  tl_gemm_set set;
  tl_hopper_work work;
  tl_hopper_choice choice;
} proposal;

static proposal propose(tl_hopper_state *hopper, const tl_gemm_set *set) {
  proposal made = {*set, tl_hopper_work_of(set), .choice = {0}};
  made.choice = recall_or_choose(hopper, &made.work);
  return made;
}

// Deep matmuls and shallow ones want different tiles, which may be worth a launch for each.
static tl_status plan(void *state, const tl_gemm_set *set, tl_gemm_batch *batch) {
  proposal rest = propose(state, set);
  for (tl_gemm_set deep, shallow; tl_gemm_set_divide(&rest.set, &deep, &shallow);) {
    const proposal first = propose(state, &deep), second = propose(state, &shallow);
    if (first.choice.ns + second.choice.ns > rest.choice.ns) {
      break;
    }
    TL_TRY(tl_hopper_add_launch(state, &deep, &first.work, &first.choice, batch));
    rest = second;
  }
  return tl_hopper_add_launch(state, &rest.set, &rest.work, &rest.choice, batch);
}

const tl_family tl_hopper_family = {.name = "hopper",
                                    .state_bytes = sizeof(tl_hopper_state),
                                    .runs_on = runs_on,
                                    .load = load,
                                    .unload = unload,
                                    .only_16_bit = true,
                                    .takes = takes,
                                    .prefers = prefers,
                                    .plan = plan};

// The same kernel, for callers that force it on skinny GEMMs only.
const tl_family tl_few_rows_family = {.name = "few-rows",
                                      .state_bytes = sizeof(tl_hopper_state),
                                      .runs_on = runs_on,
                                      .load = load,
                                      .unload = unload,
                                      .only_16_bit = true,
                                      .takes = takes_few_rows,
                                      .plan = plan};
