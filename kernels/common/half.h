// Narrow floats in plain arithmetic, rounded as the GPU rounds them: to nearest, ties to even. This
// file is both C and CUDA C++.
#ifndef KERNELS_COMMON_HALF_H_
#define KERNELS_COMMON_HALF_H_

#include "kernels/common/compiler.h"

typedef union tl_float_bits {
  float value;
  uint32_t bits;
} tl_float_bits;

TL_INLINE float tl_float_of(uint32_t bits) {
  tl_float_bits both;
  both.bits = bits;
  return both.value;
}

TL_INLINE uint32_t tl_bits_of(float value) {
  const tl_float_bits both = {value};
  return both.bits;
}

TL_INLINE float tl_bf16_widen(uint16_t half) { return tl_float_of((uint32_t)half << 16); }

TL_INLINE uint16_t tl_bf16_narrow(float value) {
  const uint32_t bits = tl_bits_of(value);
  if ((bits & 0x7fffffff) > 0x7f800000) {
    return 0x7fff;
  }
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// To TF32's 10-bit mantissa. Here the GPU takes ties away from zero.
TL_INLINE float tl_tf32_round(float value) {
  const uint32_t bits = tl_bits_of(value);
  return (bits & 0x7fffffff) >= 0x7f800000 ? value : tl_float_of((bits + 0x1000) & ~0x1fffU);
}

TL_INLINE float tl_f16_widen(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  const uint32_t magnitude = half & 0x7fff;
  if (magnitude < 0x400) {
    return tl_float_of(sign | tl_bits_of((float)magnitude * 0x1p-24F));
  }
  const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return tl_float_of(sign | ((magnitude << 13) + (rebias << 23)));
}

TL_INLINE uint16_t tl_f16_narrow(float value) {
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

TL_INLINE float tl_half_widen(bool bf16, uint16_t half) {
  return bf16 ? tl_bf16_widen(half) : tl_f16_widen(half);
}

TL_INLINE uint16_t tl_half_narrow(bool bf16, float value) {
  return bf16 ? tl_bf16_narrow(value) : tl_f16_narrow(value);
}

#define TL_E4M3_MOST 448.0F

TL_INLINE float tl_e4m3_widen(uint32_t code) {
  const uint32_t half = (code & 0x80) << 8 | (code & 0x7f) << 7;
  return (code & 0x7f) == 0x7f ? tl_float_of(0x7fffffff) : tl_f16_widen((uint16_t)half) * 256;
}

// What lies beyond the largest value becomes that.
TL_INLINE uint8_t tl_e4m3_narrow(float value) {
  const uint32_t sign = tl_bits_of(value) >> 24 & 0x80;
  const uint32_t magnitude = tl_bits_of(value) & 0x7fffffff;
  if (magnitude >= tl_bits_of(TL_E4M3_MOST)) {
    return (uint8_t)(magnitude > 0x7f800000 ? 0x7f : sign | 0x7e);
  }
  if (magnitude < tl_bits_of(0x1p-6F)) {
    return (uint8_t)(sign | (tl_bits_of(tl_float_of(magnitude) + 0x1p14F) - tl_bits_of(0x1p14F)));
  }
  const uint32_t rounded = magnitude + 0x7ffff + (magnitude >> 20 & 1);
  return (uint8_t)(sign | (rounded - ((127 - 7) << 23)) >> 20);
}

#endif  // KERNELS_COMMON_HALF_H_
