// Quantising activations to FP8. This file is both C and CUDA C++.
#ifndef KERNELS_NARROW_QUANTIZE_H_
#define KERNELS_NARROW_QUANTIZE_H_

#include "kernels/narrow/pack.h"

// The values of tl_scaling.
enum { TL_QUANTIZE_TENSOR, TL_QUANTIZE_ROW, TL_QUANTIZE_BLOCK };

// Of a checked command.
typedef struct tl_activations_shape {
  uint32_t m, k;
  uint8_t type, scaling;
} tl_activations_shape;

// A block takes one row at a time.
typedef struct tl_quantize_parameter {
  tl_activations_shape shape;
  uint64_t input, input_pitch, output, output_pitch, scales;
} tl_quantize_parameter;

// A NaN stays one by itself, and so leaves the scale of its neighbours alone.
TL_INLINE float tl_quantize_larger(float largest, float value) {
  const float magnitude = tl_float_of(tl_bits_of(value) & 0x7fffffff);
  return magnitude > largest ? magnitude : largest;
}

TL_INLINE float tl_quantize_scale(float largest) {
  return tl_quantize_larger(1e-10F, largest) / TL_E4M3_MOST;
}

#endif  // KERNELS_NARROW_QUANTIZE_H_
