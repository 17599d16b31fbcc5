#include "bench/gemm/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/error.h"
#include "bench/common/random.h"
#include "bench/gemm/cases.h"

static uint32_t random_f32_bits(uint64_t *state) {
  const uint64_t random = bench_random(state);
  const float magnitude = 0.25F + 0.75F * (float)(random >> 40) * 0x1p-24F;
  uint32_t bits;
  memcpy(&bits, &magnitude, sizeof(bits));
  return bits | (uint32_t)(random & 1) << 31;
}

// Truncates, and is right only for values that are normal in f16.
static uint16_t to_f16(uint32_t bits) {
  return (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - ((127U - 15) << 23)) >> 13;
}

const void *gemm_values_block(gemm_values *values, tl_type type) {
  if (values->blocks[type]) return values->blocks[type];
  void *block = bench_alloc(values->period, gemm_type_size(type));
  uint64_t state = type;
  for (uint64_t i = 0; i < values->period; ++i) {
    const uint32_t bits = random_f32_bits(&state);
    if (type == TL_F32) {
      ((uint32_t *)block)[i] = bits;
    } else if (type == TL_F8) {
      const uint8_t code = (uint8_t)bench_random(&state);
      ((uint8_t *)block)[i] = code - (code % 128 == 127);
    } else {
      ((uint16_t *)block)[i] = type == TL_F16 ? to_f16(bits) : bits >> 16;
    }
  }
  values->blocks[type] = block;
  return block;
}

uint64_t gemm_values_start(const gemm_values *values, size_t problem, gemm_operand operand) {
  const uint64_t step = (uint64_t)((double)values->period * 0.618034);  // Spreads them evenly.
  return (2 * problem + operand) * step % values->period;
}

void gemm_values_free(gemm_values *values) {
  for (size_t i = 0; i < BENCH_COUNT(values->blocks); ++i) {
    free(values->blocks[i]);
    values->blocks[i] = NULL;
  }
}

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

float gemm_element(const void *elements, tl_type type, uint64_t index) {
  if (type == TL_F32) return from_bits(((const uint32_t *)elements)[index]);
  if (type == TL_F8) {
    const uint32_t code = ((const uint8_t *)elements)[index];
    return from_bits((code & 0x80) << 24 | (code & 0x7f) << 20) * 0x1p120F;
  }
  const uint32_t bits = ((const uint16_t *)elements)[index];
  if (type == TL_BF16) return from_bits(bits << 16);
  if ((bits & 0x7c00) == 0x7c00) return NAN;
  return from_bits((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112F;
}
