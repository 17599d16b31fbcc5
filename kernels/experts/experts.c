#include "kernels/experts/experts.h"

#include <assert.h>

#include "base/math.h"
#include "kernels/experts/twins.h"
#include "kernels/plan/registry.h"
#include "tideline/experts.h"

extern const unsigned char tl_experts_image[], tl_portable_experts_image[];

enum {
  WARP = TL_EXPERTS_WARP,
  SHARED_COUNTS = 48 * 1024 / sizeof(uint32_t),  // What every card gives without being asked.
  // Each block reads all the ids, so more of them would only share L2's bandwidth.
  MOST_ROUTE_BLOCKS = 32,
  // With fewer tokens than multiprocessors, small blocks spread a token's loads over several.
  FEW_COMBINE_THREADS = 64,
  TALLEST_GRID = 65535,
  FEWEST_TOKEN_WARPS = 4,  // With fewer choices, warps share a k, so that enough loads overlap.
};

_Static_assert(SHARED_COUNTS / TL_MAX_EXPERTS >= 3, "a block has room for one ranker's tallies");
_Static_assert((int)TL_COMBINE_F32 == TL_F32 && (int)TL_COMBINE_F16 == TL_F16 &&
                   (int)TL_COMBINE_BF16 == TL_BF16,
               "the kernel has its own names for the types");

tl_routing_layout tl_routing_layout_of(uint64_t experts, uint64_t pairs) {
  const uint64_t rows = tl_round_up(experts * sizeof(int32_t), TL_COMBINE_VECTOR_BYTES);
  const uint64_t each = pairs * sizeof(int32_t);
  return (tl_routing_layout){0, rows, rows + each, rows + 2 * each};
}

void tl_kernels_describe_route(const tl_kernels *kernels, const tl_layer_shape *shape,
                               uint64_t routing, tl_pitched ids, tl_experts_launch *out_launch) {
  const uint32_t pairs = shape->tokens * shape->chosen, experts = shape->experts;
  assert(pairs && experts && experts <= TL_MAX_EXPERTS);
  const uint32_t threads =
      (uint32_t)tl_min(tl_round_up(tl_max(pairs, experts), WARP), TL_ROUTE_MOST_THREADS);
  const uint32_t rankers = (uint32_t)tl_min(tl_min(tl_ceil_div(pairs, WARP), threads / WARP),
                                            SHARED_COUNTS / experts - tl_route_tallies(0));
  uint32_t span_shift = (uint32_t)__builtin_ctz(WARP);
  while ((uint64_t)rankers * MOST_ROUTE_BLOCKS << span_shift < pairs) {
    ++span_shift;
  }
  const bool packed = shape->tokens == 1 || ids.pitch == (uint64_t)shape->chosen * shape->id_bytes;
  const tl_routing_layout layout = tl_routing_layout_of(experts, pairs);
  out_launch->route = (tl_route_parameter){.ids = ids.address,
                                           .ids_pitch = packed ? 0 : ids.pitch,
                                           .offsets = routing + layout.offsets,
                                           .rows = routing + layout.rows,
                                           .positions = routing + layout.positions,
                                           .pairs = pairs,
                                           .chosen = shape->chosen,
                                           .experts = experts,
                                           .id_bytes = shape->id_bytes,
                                           .rankers = rankers,
                                           .span_shift = span_shift};
  out_launch->launch =
      (tl_launch){.function = kernels->route,
                  .grid = {(uint32_t)tl_ceil_div(pairs, (uint64_t)rankers << span_shift), 1, 1},
                  .block = {threads, 1, 1},
                  .shared_bytes = tl_route_tallies(rankers) * experts * (uint32_t)sizeof(uint32_t),
                  .pdl = kernels->experts_pdl,
                  .parameters = {&out_launch->route}};
}

void tl_kernels_describe_combine(const tl_kernels *kernels, const tl_layer_shape *shape,
                                 tl_pitched output, tl_pitched results, uint64_t routing,
                                 tl_pitched weights, tl_experts_launch *out_launch) {
  const uint32_t pairs = shape->tokens * shape->chosen;
  const uint64_t vectors =
      tl_ceil_div((uint64_t)shape->hidden * tl_type_bytes(shape->type), TL_COMBINE_VECTOR_BYTES);
  const bool few = shape->tokens < kernels->context->caps.multiprocessors;
  const uint64_t blocks = tl_ceil_div(vectors, few ? FEW_COMBINE_THREADS : TL_COMBINE_MOST_THREADS);
  const uint64_t grid_y = tl_min(blocks, TALLEST_GRID);
  out_launch->combine = (tl_combine_parameter){
      .output = output.address,
      .output_pitch = output.pitch,
      .results = results.address,
      .results_pitch = results.pitch,
      .weights = weights.address,
      .weights_pitch = weights.pitch,
      .positions = routing + tl_routing_layout_of(shape->experts, pairs).positions,
      .pairs = pairs,
      .chosen = shape->chosen,
      .hidden = shape->hidden,
      .type = shape->type,
      .output_type = shape->output_type,
      .weights_type = shape->weights_type};
  out_launch->launch =
      (tl_launch){.function = kernels->combine,
                  .grid = {shape->tokens, (uint32_t)grid_y, (uint32_t)tl_ceil_div(blocks, grid_y)},
                  .block = {(uint32_t)tl_round_up(tl_ceil_div(vectors, blocks), WARP), 1, 1},
                  .pdl = kernels->experts_pdl,
                  .parameters = {&out_launch->combine}};
}

// These kernels add in another order than the matmuls do, so batch invariance excludes them.
bool tl_kernels_suit_token(const tl_kernels *kernels, const tl_layer_shape *shape) {
  return shape->tokens == 1 && !kernels->batch_invariant && shape->type != TL_F32 &&
         shape->chosen && shape->chosen <= TL_TOKEN_MOST_WARPS && shape->inner &&
         (shape->hidden | shape->inner) % TL_TOKEN_UNIT == 0;
}

void tl_kernels_describe_token(const tl_kernels *kernels, const tl_layer_shape *shape, bool down,
                               tl_experts_launch *launch) {
  tl_token_parameter *layer = &launch->token;
  layer->n = down ? shape->hidden : shape->inner;
  layer->k = down ? shape->inner : shape->hidden;
  layer->experts = shape->experts;
  layer->chosen = shape->chosen;
  layer->flags = shape->flags;
  layer->gate_alpha = shape->gate_alpha;
  layer->gate_limit = shape->gate_limit;
  layer->type = shape->type;
  layer->weights_type = shape->weights_type;
  layer->id_bytes = shape->id_bytes;
  while (layer->chosen << layer->share_shift < FEWEST_TOKEN_WARPS) {
    ++layer->share_shift;
  }
  const uint32_t warps =
      down ? layer->chosen << layer->share_shift : tl_token_up_warps(layer->flags);
  launch->launch = (tl_launch){
      .function = down ? kernels->token_down : kernels->token_up,
      .grid = {layer->n / (down ? TL_TOKEN_ROWS : TL_TOKEN_UNIT), down ? 1 : layer->chosen, 1},
      .block = {warps * WARP, 1, 1},
      .pdl = kernels->experts_pdl,
      .parameters = {layer}};
}

tl_status tl_kernels_load_experts(tl_kernels *kernels, bool portable) {
  tl_context *context = kernels->context;
  kernels->experts_pdl = !portable && context->caps.compute_capability >= 90;
  TL_TRY(tl_module_load(context, portable ? tl_portable_experts_image : tl_experts_image,
                        &kernels->experts));
  CUmodule module = kernels->experts;
  TL_TRY(tl_module_resolve(context, module, "tl_route", &tl_route_twin, 0, &kernels->route));
  TL_TRY(
      tl_module_resolve(context, module, "tl_token_up", &tl_token_up_twin, 0, &kernels->token_up));
  TL_TRY(tl_module_resolve(context, module, "tl_token_down", &tl_token_down_twin, 0,
                           &kernels->token_down));
  return tl_module_resolve(context, module, "tl_combine", &tl_combine_twin, 0, &kernels->combine);
}
