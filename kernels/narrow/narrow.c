#include "kernels/narrow/narrow.h"

#include <string.h>

#include "base/math.h"
#include "kernels/plan/registry.h"
#include "tideline/narrow.h"

extern const unsigned char tl_narrow_image[], tl_portable_narrow_image[];

_Static_assert((int)TL_PACK_GPTQ == TL_CHECKPOINT_GPTQ && (int)TL_PACK_FP8 == TL_CHECKPOINT_FP8 &&
                   (int)TL_NARROW_BF16 == TL_BF16 && (int)TL_QUANTIZE_BLOCK == TL_SCALE_BLOCK,
               "the kernels have their own names for the public values");

enum { BLOCKS_EACH = 16, BLOCK_K = TL_NARROW_THREADS / 32 * TL_PACKED_CELL_K };

// ---- Twins ----

static void *touch(const tl_twin_launch *launch, uint64_t address, uint64_t size, bool write) {
  return launch->touch(launch, address, size, 1, size, write);
}

static void run_pack(const tl_twin_launch *launch) {
  tl_pack_parameter pack;
  memcpy(&pack, launch->parameters[0], sizeof pack);
  const tl_weights_shape *shape = &pack.shape;
  const char *sources[TL_PACK_SOURCES] = {NULL};
  for (size_t i = 0; i < TL_PACK_SOURCES; i++) {
    const bool needed = i == TL_PACK_CODES ||
                        (shape->checkpoint && (i == TL_PACK_SCALES || shape->form.zero_points));
    if (needed && !(sources[i] = touch(launch, pack.sources[i], shape->count * pack.source_bytes[i],
                                       false))) {
      return;
    }
  }
  const uint64_t each = shape->checkpoint
                            ? tl_weights_matrix_bytes(shape)
                            : (uint64_t)shape->n * shape->k * tl_narrow_bytes(shape->type);
  void *target = touch(launch, pack.target, shape->count * each, true);
  if (target && shape->checkpoint) {
    tl_pack_words(&pack, sources, target, 0, 1);
  } else if (target) {
    tl_unpack_weights(shape, sources[0], target, 0, 1);
  }
}

// Gives the scale: the given one, or else the one that it finds.
static float quantize_run(uint32_t type, const char *input, uint8_t *output, uint64_t count,
                          const float *given) {
  float largest = 0;
  for (uint64_t i = 0; i < count; i++) {
    largest = tl_quantize_larger(largest, tl_narrow_load(type, input, i));
  }
  const float scale = given ? *given : tl_quantize_scale(largest);
  for (uint64_t i = 0; i < count; i++) {
    output[i] = tl_e4m3_narrow(tl_narrow_load(type, input, i) / scale);
  }
  return scale;
}

static void run_quantize(const tl_twin_launch *launch) {
  tl_quantize_parameter work;
  memcpy(&work, launch->parameters[0], sizeof work);
  const uint64_t m = work.shape.m, k = work.shape.k, element = tl_narrow_bytes(work.shape.type);
  const uint64_t span = work.shape.scaling == TL_QUANTIZE_BLOCK ? TL_PACKED_CELL_K : k;
  const bool given = work.shape.scaling == TL_QUANTIZE_TENSOR;
  const char *input = launch->touch(launch, work.input, k * element, m, work.input_pitch, false);
  uint8_t *output = launch->touch(launch, work.output, k, m, work.output_pitch, true);
  float *scales =
      touch(launch, work.scales, sizeof(float) * (given ? 1 : m * tl_ceil_div(k, span)), !given);
  for (uint64_t row = 0; input && output && scales && row < m; row++) {
    for (uint64_t first = 0; first < k; first += span) {
      const float scale = quantize_run(
          work.shape.type, input + row * work.input_pitch + first * element,
          output + row * work.output_pitch + first, tl_min(span, k - first), given ? scales : NULL);
      if (!given) {
        *scales++ = scale;
      }
    }
  }
}

// ---- Launches ----

static uint32_t most_blocks(const tl_kernels *kernels) {
  return BLOCKS_EACH * (uint32_t)tl_max(kernels->context->caps.multiprocessors, 1);
}

void tl_kernels_describe_pack(const tl_kernels *kernels, tl_narrow_launch *launch) {
  const tl_weights_shape *shape = &launch->pack.shape;
  const uint64_t words = tl_weights_matrix_bytes(shape) / 4 * shape->count;
  launch->launch = (tl_launch){
      .function = shape->checkpoint ? kernels->pack : kernels->unpack,
      .grid = {(uint32_t)tl_min(tl_ceil_div(words, TL_NARROW_THREADS), most_blocks(kernels)), 1, 1},
      .block = {TL_NARROW_THREADS, 1, 1},
      .parameters = {&launch->pack}};
}

// A few rows are spread over several blocks, unless each needs its largest element.
void tl_kernels_describe_quantize(const tl_kernels *kernels, tl_narrow_launch *launch) {
  const tl_activations_shape shape = launch->quantize.shape;
  const uint32_t rows = (uint32_t)tl_min(shape.m, most_blocks(kernels));
  const uint32_t parts =
      shape.scaling == TL_QUANTIZE_ROW
          ? 1
          : tl_gemm_at_most(tl_gemm_ceil_div(shape.k, BLOCK_K), most_blocks(kernels) / rows);
  launch->launch = (tl_launch){.function = kernels->quantize,
                               .grid = {rows, parts, 1},
                               .block = {TL_NARROW_THREADS, 1, 1},
                               .pdl = kernels->narrow_pdl,
                               .parameters = {&launch->quantize}};
}

tl_status tl_kernels_load_narrow(tl_kernels *kernels, bool portable) {
  static const size_t pack_bytes = sizeof(tl_pack_parameter),
                      quantize_bytes = sizeof(tl_quantize_parameter);
  static const tl_twin pack = {run_pack, NULL, 1, &pack_bytes},
                       quantize = {run_quantize, NULL, 1, &quantize_bytes};
  tl_context *context = kernels->context;
  kernels->narrow_pdl = !portable && context->caps.compute_capability >= 90;
  TL_TRY(tl_module_load(context, portable ? tl_portable_narrow_image : tl_narrow_image,
                        &kernels->narrow));
  TL_TRY(tl_module_resolve(context, kernels->narrow, "tl_pack", &pack, 0, &kernels->pack));
  TL_TRY(tl_module_resolve(context, kernels->narrow, "tl_unpack", &pack, 0, &kernels->unpack));
  return tl_module_resolve(context, kernels->narrow, "tl_quantize", &quantize, 0,
                           &kernels->quantize);
}
