// The twins of the kernels for one token. Each does the columns that its grid covers.
#include <math.h>
#include <string.h>

#include "base/math.h"
#include "kernels/common/finish.h"
#include "kernels/common/tile_scheduler.h"
#include "kernels/experts/token_parameter.h"
#include "kernels/experts/twins.h"
#include "kernels/twins/element.h"

typedef struct projection {
  const tl_twin_launch *launch;
  const tl_token_parameter *layer;
  bool failed;  // An access was bad, and has been reported.
} projection;

static void *touch(projection *work, uint64_t address, uint64_t size, bool write) {
  void *bytes =
      work->failed ? NULL : work->launch->touch(work->launch, address, size, 1, size, write);
  work->failed = !bytes;
  return bytes;
}

static float load(projection *work, uint32_t type, uint64_t start, uint64_t index) {
  const uint32_t size = tl_combine_bytes(type);
  const void *element = touch(work, start + index * size, size, false);
  return element ? tl_twin_element(type, element, 0) : 0;
}

static void store(projection *work, uint64_t index, float value) {
  const uint32_t type = tl_token_target_type(work->layer), size = tl_combine_bytes(type);
  void *element = touch(work, work->layer->target + index * size, size, true);
  if (element) {
    tl_twin_set_element(type, element, 0, value);
  }
}

static uint64_t id_of(projection *work, uint64_t choice) {
  const uint32_t size = work->layer->id_bytes;
  const void *stored = touch(work, work->layer->ids + choice * size, size, false);
  uint64_t id = 0;
  if (stored) {
    memcpy(&id, stored, size);
  }
  return id;
}

// With its bias.
static float dot(projection *work, uint64_t source, uint64_t expert, uint32_t row) {
  const tl_token_parameter *layer = work->layer;
  const void *inputs = touch(work, source, layer->k * 2ULL, false);
  const void *weights = touch(work, layer->b + expert * layer->b_stride + row * layer->b_pitch,
                              layer->k * 2ULL, false);
  double sum = 0;
  for (uint32_t i = 0; !work->failed && i < layer->k; ++i) {
    sum +=
        (double)tl_twin_element(layer->type, inputs, i) * tl_twin_element(layer->type, weights, i);
  }
  const uint64_t bias = tl_token_bias_index(layer, expert, row);
  return (float)sum + (layer->flags & TL_GEMM_BIAS
                           ? load(work, tl_token_bias_type(layer), layer->bias, bias)
                           : 0);
}

static projection begin(const tl_twin_launch *launch, bool down) {
  const tl_token_parameter *layer = launch->parameters[0];
  const uint32_t warps =
      down ? layer->chosen << layer->share_shift : tl_token_up_warps(layer->flags);
  const bool wrong =
      launch->block[0] != warps * TL_EXPERTS_WARP || warps > TL_TOKEN_MOST_WARPS ||
      (layer->source | layer->b | layer->b_pitch | layer->b_stride) % TL_COMBINE_VECTOR_BYTES ||
      (layer->n | layer->k) % TL_TOKEN_UNIT || layer->ids % layer->id_bytes ||
      layer->type == TL_COMBINE_F32;
  if (wrong) {
    launch->fault(launch, "experts: the launch does not suit the kernels for one token");
  }
  return (projection){launch, layer, wrong};
}

static float activate(projection *work, uint64_t expert, uint32_t column) {
  const tl_token_parameter *layer = work->layer;
  const uint32_t flags = layer->flags, row = tl_gemm_gate_column(flags, column);
  const float sum = dot(work, layer->source, expert, row);
  if (!(flags & TL_GEMM_GATED)) {
    return tl_gemm_activate(sum, flags);
  }
  const float up = dot(work, layer->source, expert, row + tl_gemm_up_distance(flags, layer->n));
  return tl_gemm_gate(sum, flags, layer->gate_alpha, layer->gate_limit) *
         tl_gemm_up(up, flags, layer->gate_limit);
}

static void run_up(const tl_twin_launch *launch) {
  projection work = begin(launch, false);
  const tl_token_parameter *layer = work.layer;
  for (uint64_t choice = 0; choice < launch->grid[1]; ++choice) {
    const uint64_t expert = id_of(&work, choice);
    for (uint32_t i = 0; expert < layer->experts && i < launch->grid[0] * TL_TOKEN_UNIT; ++i) {
      store(&work, choice * layer->n + i, activate(&work, expert, i));
    }
  }
}

static void run_down(const tl_twin_launch *launch) {
  projection work = begin(launch, true);
  const tl_token_parameter *layer = work.layer;
  for (uint32_t column = 0; column < launch->grid[0] * TL_TOKEN_ROWS; ++column) {
    float total = 0;
    for (uint64_t choice = 0; choice < layer->chosen; ++choice) {
      const uint64_t expert = id_of(&work, choice);
      const float weight = load(&work, layer->weights_type, layer->weights, choice);
      if (expert < layer->experts) {
        const bool bf16 = layer->type == TL_BF16;
        const float sum = dot(&work, layer->source + choice * layer->k * 2, expert, column);
        total = fmaf(weight, tl_half_widen(bf16, tl_half_narrow(bf16, sum)), total);
      }
    }
    store(&work, column, total);
  }
}

static const size_t sizes[] = {sizeof(tl_token_parameter)};

const tl_twin tl_token_up_twin = {run_up, NULL, TL_COUNT_OF(sizes), sizes};
const tl_twin tl_token_down_twin = {run_down, NULL, TL_COUNT_OF(sizes), sizes};
