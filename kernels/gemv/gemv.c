// The GEMV family: loading it, which matmuls it wants, their launches, and its twin.
#include <string.h>

#include "base/math.h"
#include "kernels/gemv/parameter.h"
#include "kernels/plan/family.h"
#include "kernels/twins/tile.h"

extern const unsigned char tl_gemv_image[];

enum {
  ENTRIES = 4,
  LEAST_K = 256,  // Shorter sums are left to the tiled family.
  MOST_K = TL_GEMV_MOST_WARPS * TL_GEMV_MOST_STEPS * TL_GEMV_STEP_K,
  USUAL_STEPS = 3,  // More warps would only crowd the next launch out.
  MOST_SHARED_BYTES = TL_GEMV_MOST_WARPS * TL_GEMV_MOST_STEPS * TL_GEMV_STEP_BYTES,
};

typedef struct gemv_entry {
  const char *name;
  tl_arithmetic arithmetic;
  bool b_transposed;
} gemv_entry;

static const gemv_entry entries[ENTRIES] = {{"tl_gemv_f16_kn", TL_ARITHMETIC_F16, false},
                                            {"tl_gemv_f16_nk", TL_ARITHMETIC_F16, true},
                                            {"tl_gemv_bf16_kn", TL_ARITHMETIC_BF16, false},
                                            {"tl_gemv_bf16_nk", TL_ARITHMETIC_BF16, true}};

typedef struct gemv_state {
  CUmodule module;
  CUfunction functions[ENTRIES];
  tl_twin twins[ENTRIES];
  uint32_t multiprocessors, most_bytes;
  bool pdl;
} gemv_state;

static void run_twin(const tl_twin_launch *launch) {
  static const tl_gemm_extras none;
  const gemv_entry *entry = launch->data;
  const tl_gemv_parameter *parameter = launch->parameters[0];
  const tl_gemm_tile *whole = &parameter->whole;
  const uint32_t warps = launch->block[0] / 32;
  if (warps < TL_GEMV_LEAST_WARPS || warps > TL_GEMV_MOST_WARPS ||
      warps * parameter->steps * TL_GEMV_STEP_K < whole->k ||
      parameter->steps > TL_GEMV_MOST_STEPS ||
      launch->shared_bytes < warps * parameter->steps * TL_GEMV_STEP_BYTES ||
      whole->m > TL_GEMV_ROWS || entry->b_transposed == !(whole->flags & TL_GEMM_B_TRANSPOSED) ||
      (whole->a | whole->b | whole->a_pitch | whole->b_pitch | whole->k * 2) % 16) {
    launch->fault(launch, "matmul: the launch does not suit the GEMV kernel");
    return;
  }
  bool more = true;
  for (uint32_t block = 0; more && block < launch->grid[0]; block++) {
    const tl_gemm_tile tile = tl_gemv_tile(whole, block);
    more = tl_twin_run_tile(launch, &tile, &none, entry->arithmetic);
  }
}

static bool runs_on(const tl_context *context) {
  return tl_module_nvcc_runs_on(context) && context->caps.shared_bytes >= MOST_SHARED_BYTES;
}

static tl_status load(tl_context *context, void *state) {
  static const size_t parameter_bytes = sizeof(tl_gemv_parameter);
  gemv_state *gemv = state;
  gemv->multiprocessors = (uint32_t)tl_max(context->caps.multiprocessors, 1);
  gemv->most_bytes = tl_tuning_for(&context->caps)->gemv_bytes;
  gemv->pdl = context->caps.compute_capability >= 90;
  TL_TRY(tl_module_load(context, tl_gemv_image, &gemv->module));
  for (size_t i = 0; i < ENTRIES; i++) {
    gemv->twins[i] = (tl_twin){run_twin, &entries[i], 1, &parameter_bytes};
    TL_TRY(tl_module_resolve(context, gemv->module, entries[i].name, &gemv->twins[i],
                             MOST_SHARED_BYTES, &gemv->functions[i]));
    TL_TRY(tl_module_prefer_shared(context, gemv->functions[i]));
  }
  return TL_OK;
}

static void unload(tl_context *context, void *state) {
  tl_module_unload(context, ((const gemv_state *)state)->module);
}

// With a limit on m, a row's bits would depend on it.
static bool takes(const tl_gemm *gemm, bool invariant) {
  return gemm->m <= TL_GEMV_ROWS && !invariant && gemm->batch == 1 && !gemm->groups &&
         !gemm->a_transposed && gemm->k >= LEAST_K && gemm->k <= MOST_K &&
         (gemm->a | gemm->b | (gemm->lda | gemm->ldb | gemm->k) * 2) % 16 == 0;
}

static uint32_t blocks_of(const tl_gemm *gemm) {
  return tl_gemm_ceil_div(gemm->n, TL_GEMV_COLUMNS);
}

static bool prefers(const void *state, const tl_gemm_set *set) {
  const gemv_state *gemv = state;
  const tl_gemm *gemm = set->gemms[0];
  const uint64_t waves = tl_ceil_div(blocks_of(gemm), gemv->multiprocessors);
  return set->count == 1 && !set->others &&
         waves * 2 * TL_GEMV_COLUMNS * gemm->k <= gemv->most_bytes;
}

static tl_status add_launch(const gemv_state *gemv, const tl_gemm *gemm, tl_gemm_batch *batch) {
  const uint32_t all_steps = tl_gemm_ceil_div(gemm->k, TL_GEMV_STEP_K);
  const uint32_t warps = tl_gemm_at_most(
      tl_gemm_at_least(tl_gemm_ceil_div(all_steps, USUAL_STEPS), TL_GEMV_LEAST_WARPS),
      TL_GEMV_MOST_WARPS);
  const tl_gemv_parameter parameter = {
      .whole = {.a = gemm->a,
                .b = gemm->b,
                .c = gemm->c,
                .a_pitch = gemm->lda * 2,
                .b_pitch = gemm->ldb * 2,
                .c_pitch = gemm->ldc * tl_type_bytes(gemm->output_type),
                .m = gemm->m,
                .n = gemm->n,
                .k = gemm->k,
                .alpha = gemm->alpha,
                .beta = gemm->beta,
                .flags = tl_table_flags(gemm),
                .bias = gemm->bias},
      .steps = tl_gemm_ceil_div(all_steps, warps)};
  const tl_launch launch = {
      .function = gemv->functions[2 * (gemm->input_type == TL_BF16) + gemm->b_transposed],
      .grid = {blocks_of(gemm), 1, 1},
      .block = {32 * warps, 1, 1},
      .shared_bytes = warps * parameter.steps * TL_GEMV_STEP_BYTES,
      .cluster = 1,
      .pdl = gemv->pdl};
  void *room = NULL;
  TL_TRY(tl_gemm_batch_add(batch, &launch, sizeof parameter, 0, &room, NULL));
  memcpy(room, &parameter, sizeof parameter);
  return TL_OK;
}

static tl_status plan(void *state, const tl_gemm_set *set, tl_gemm_batch *batch) {
  for (size_t i = 0; i < set->count; i++) {
    TL_TRY(add_launch(state, set->gemms[i], batch));
  }
  return TL_OK;
}

const tl_family tl_gemv_family = {.name = "gemv",
                                  .state_bytes = sizeof(gemv_state),
                                  .runs_on = runs_on,
                                  .load = load,
                                  .unload = unload,
                                  .only_16_bit = true,
                                  .only_plain = true,
                                  .takes = takes,
                                  .prefers = prefers,
                                  .plan = plan};
