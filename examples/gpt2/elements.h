// Arrays of f32, f16 or bf16 on the host, at any alignment.
#ifndef EXAMPLES_GPT2_ELEMENTS_H_
#define EXAMPLES_GPT2_ELEMENTS_H_

#include <math.h>
#include <string.h>

#include "tideline/matmul.h"

static inline size_t element_size(tl_type type) { return type == TL_F32 ? 4 : 2; }

static inline float f16_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float magnitude = (float)fraction * 0x1p-24F;
  if (exponent == 31) {
    magnitude = fraction ? NAN : INFINITY;
  } else if (exponent) {
    magnitude = (float)(1024 + fraction) * 0x1p-25F * (float)(1 << exponent);
  }
  return bits >> 15 ? -magnitude : magnitude;
}

static inline float element_get(tl_type type, const void *array, size_t index) {
  uint32_t bits = 0;
  if (type == TL_F32) {
    memcpy(&bits, (const char *)array + index * 4, 4);
  } else {
    memcpy(&bits, (const char *)array + index * 2, 2);
    if (type == TL_F16) {
      return f16_value((uint16_t)bits);
    }
    bits <<= 16;
  }
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

// For f32 and bf16. It rounds to nearest, with ties to even.
static inline void element_set(tl_type type, void *array, size_t index, float value) {
  if (type == TL_F32) {
    memcpy((char *)array + index * 4, &value, 4);
    return;
  }
  uint32_t bits;
  memcpy(&bits, &value, 4);
  const uint16_t upper = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16) % 2) >> 16;
  memcpy((char *)array + index * 2, &upper, 2);
}

#endif  // EXAMPLES_GPT2_ELEMENTS_H_
