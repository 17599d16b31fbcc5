#include "examples/gpt2/twins.h"

#include "examples/gpt2/elements.h"
#include "examples/gpt2/kernels.h"

static gpt2_shape shape_of(const tl_twin_call *call) {
  return *(const gpt2_shape *)call->arguments[0];
}

static tl_type type_of(gpt2_shape shape) { return shape.bf16 ? TL_BF16 : TL_F32; }

// `count` items of `size` bytes, from item `first` of a pointer argument. NULL if it is invalid.
static void *items(const tl_twin_call *call, int argument, size_t size, uint64_t first,
                   uint64_t count, tl_access_kind access) {
  const uint64_t address = *(const uint64_t *)call->arguments[argument];
  return tl_twin_touch(call, address + first * size, count * size, access);
}

void twin_embed(const tl_twin_call *call) {
  const gpt2_shape shape = shape_of(call);
  const tl_type type = type_of(shape);
  const size_t row_size = shape.width * element_size(type);
  const uint32_t *position = items(call, 1, sizeof *position, 0, 1, TL_READ);
  for (uint32_t row = 0; position && row < call->grid[0]; row++) {
    const uint32_t *token = items(call, 2, sizeof *token, *position + row, 1, TL_READ);
    const void *what = token ? items(call, 3, row_size, *token, 1, TL_READ) : NULL;
    const void *where = items(call, 4, row_size, *position + row, 1, TL_READ);
    float *x = items(call, 5, shape.width * sizeof *x, row, 1, TL_WRITE);
    if (!what || !where || !x) {
      return;
    }
    for (uint32_t i = 0; i < shape.width; i++) {
      x[i] = element_get(type, what, i) + element_get(type, where, i);
    }
  }
}

void twin_normalize(const tl_twin_call *call) {
  const gpt2_shape shape = shape_of(call);
  const tl_type type = type_of(shape);
  const uint64_t width = shape.width, count = call->grid[0] * width;
  const float *x = items(call, 1, sizeof *x, 0, count, TL_READ);
  const float *gain = items(call, 2, sizeof *gain, 0, width, TL_READ);
  const float *bias = items(call, 3, sizeof *bias, 0, width, TL_READ);
  void *out = items(call, 4, element_size(type), 0, count, TL_WRITE);
  if (!x || !gain || !bias || !out) {
    return;
  }
  for (uint64_t row = 0; row < count; row += width) {
    float sum = 0, squares = 0;
    for (uint32_t i = 0; i < width; i++) {
      sum += x[row + i];
    }
    const float mean = sum / width;
    for (uint32_t i = 0; i < width; i++) {
      squares += (x[row + i] - mean) * (x[row + i] - mean);
    }
    const float scale = 1 / sqrtf(squares / width + shape.epsilon);
    for (uint32_t i = 0; i < width; i++) {
      element_set(type, out, row + i, (x[row + i] - mean) * scale * gain[i] + bias[i]);
    }
  }
}

// The head that starts at `column`, for one query, over the cache's positions up to `last`.
static void attend_head(gpt2_shape shape, uint32_t layer, const void *cache, uint32_t last,
                        uint32_t column, const void *query, void *out) {
  const tl_type type = type_of(shape);
  const uint32_t head_width = shape.width / shape.heads;
  float highest = -INFINITY, weights = 0, sums[GPT2_MAX_HEAD_WIDTH] = {0};
  for (uint32_t at = 0; at <= last; at++) {
    const uint64_t key = gpt2_cache_index(shape, at, layer) + column, value = key + shape.width;
    float score = 0;
    for (uint32_t i = 0; i < head_width; i++) {
      score += element_get(type, query, column + i) * element_get(type, cache, key + i);
    }
    score /= sqrtf(head_width);
    const float raised = fmaxf(highest, score);
    const float factor = expf(highest - raised), weight = expf(score - raised);
    highest = raised;
    weights = weights * factor + weight;
    for (uint32_t i = 0; i < head_width; i++) {
      sums[i] = sums[i] * factor + weight * element_get(type, cache, value + i);
    }
  }
  for (uint32_t i = 0; i < head_width; i++) {
    element_set(type, out, column + i, sums[i] / weights);
  }
}

void twin_attend(const tl_twin_call *call) {
  const gpt2_shape shape = shape_of(call);
  const size_t size = element_size(type_of(shape)), row_size = shape.width * size;
  const uint32_t layer = *(const uint32_t *)call->arguments[1], rows = call->grid[0];
  const uint32_t *position = items(call, 2, sizeof *position, 0, 1, TL_READ);
  if (!position) {
    return;
  }
  const char *qkv = items(call, 3, 3 * row_size, 0, rows, TL_READ);
  char *cache = items(call, 4, size, 0, gpt2_cache_index(shape, *position + rows, 0), TL_WRITE);
  char *out = items(call, 5, row_size, 0, rows, TL_WRITE);
  if (!qkv || !cache || !out) {
    return;
  }
  for (uint32_t row = 0; row < rows; row++, qkv += 3 * row_size, out += row_size) {
    const uint32_t last = *position + row;
    memcpy(cache + gpt2_cache_index(shape, last, layer) * size, qkv + row_size, 2 * row_size);
    for (uint32_t head = 0; head < call->grid[1]; head++) {
      attend_head(shape, layer, cache, last, head * (shape.width / shape.heads), qkv, out);
    }
  }
}

void twin_pick(const tl_twin_call *call) {
  const gpt2_shape shape = shape_of(call);
  const float *logits = items(call, 2, sizeof *logits, 0, shape.vocabulary, TL_READ);
  uint32_t *position = items(call, 3, sizeof *position, 0, 1, TL_WRITE);
  if (!logits || !position) {
    return;
  }
  gpt2_choice best = {0, -INFINITY};
  for (uint32_t token = 0; token < shape.vocabulary; token++) {
    const float logit = isnan(logits[token]) ? INFINITY : logits[token];
    if (logit > best.logit) {
      best = (gpt2_choice){token, logit};
    }
  }
  *position += *(const uint32_t *)call->arguments[1];
  uint32_t *token = items(call, 4, sizeof *token, *position, 1, TL_WRITE);
  gpt2_choice *pick = items(call, 5, sizeof *pick, *position, 1, TL_WRITE);
  if (token && pick) {
    *token = best.token;
    *pick = best;
  }
}
