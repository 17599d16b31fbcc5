// f16 and bf16 on the host, rounded as the GPU rounds them: to nearest, ties to even.
#ifndef KERNELS_TWINS_HALF_H_
#define KERNELS_TWINS_HALF_H_

#include <stdint.h>

typedef union tl_float_bits {
  float value;
  uint32_t bits;
} tl_float_bits;

static inline float tl_float_of(uint32_t bits) { return (tl_float_bits){.bits = bits}.value; }
static inline uint32_t tl_bits_of(float value) { return (tl_float_bits){.value = value}.bits; }

static inline float tl_bf16_widen(uint16_t half) { return tl_float_of((uint32_t)half << 16); }

static inline uint16_t tl_bf16_narrow(float value) {
  const uint32_t bits = tl_bits_of(value);
  if ((bits & 0x7fffffff) > 0x7f800000) {
    return 0x7fff;
  }
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// To TF32's 10-bit mantissa. Here the GPU takes ties away from zero.
static inline float tl_tf32_round(float value) {
  const uint32_t bits = tl_bits_of(value);
  return (bits & 0x7fffffff) >= 0x7f800000 ? value : tl_float_of((bits + 0x1000) & ~0x1fffU);
}

static inline float tl_f16_widen(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  const uint32_t magnitude = half & 0x7fff;
  if (magnitude < 0x400) {
    return tl_float_of(sign | tl_bits_of((float)magnitude * 0x1p-24F));
  }
  const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return tl_float_of(sign | ((magnitude << 13) + (rebias << 23)));
}

static inline uint16_t tl_f16_narrow(float value) {
  const uint32_t sign = tl_bits_of(value) >> 16 & 0x8000;
  const uint32_t magnitude = tl_bits_of(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) {
    return 0x7fff;
  }
  if (magnitude >= tl_bits_of(65520.0F)) {
    return (uint16_t)(sign | 0x7c00);
  }
  if (magnitude < tl_bits_of(0x1p-14F)) {
    // Floats just above one half are as far apart as subnormal halves, so the addition rounds.
    return (uint16_t)(sign | (tl_bits_of(tl_float_of(magnitude) + 0.5F) - tl_bits_of(0.5F)));
  }
  const uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
  return (uint16_t)(sign | (rounded - ((127 - 15) << 23)) >> 13);
}

#endif  // KERNELS_TWINS_HALF_H_
