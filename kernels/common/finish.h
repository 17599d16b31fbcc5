// What becomes of a sum before it is rounded to the type of C. This file is both C and CUDA C++.
#ifndef KERNELS_COMMON_FINISH_H_
#define KERNELS_COMMON_FINISH_H_

#include "kernels/common/table.h"

// The values of tl_activation.
enum {
  TL_GEMM_RELU = 1,
  TL_GEMM_GELU = 2,
  TL_GEMM_GELU_TANH = 3,
  TL_GEMM_SILU = 4,
  TL_GEMM_RELU_SQUARED = 5,
  TL_GEMM_CLAMPED_SILU = 6,
};

#ifdef TL_ON_DEVICE
// Both are within two units in the last place.
TL_INLINE float tl_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TL_INLINE float tl_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#define TL_FMA fmaf
#else
#include <math.h>
TL_INLINE float tl_exp2(float x) { return exp2f(x); }
TL_INLINE float tl_reciprocal(float x) { return 1 / x; }
#define TL_FMA(a, b, c) ((a) * (b) + (c))
#endif

#define TL_LOG2_E 1.44269504F

// The normal distribution function, by formula 26.2.17 of Abramowitz and Stegun, whose error is
// below 7.5e-8.
TL_INLINE float tl_gemm_phi(float x) {
  const float t = tl_reciprocal(TL_FMA(0.2316419F, x < 0 ? -x : x, 1.0F));
  float series = TL_FMA(1.330274429F, t, -1.821255978F);
  series = TL_FMA(series, t, 1.781477937F);
  series = TL_FMA(series, t, -0.356563782F);
  series = TL_FMA(series, t, 0.319381530F) * t;
  const float density = 0.39894228F * tl_exp2(-0.5F * TL_LOG2_E * x * x);
  return x < 0 ? density * series : TL_FMA(-density, series, 1.0F);
}

TL_INLINE float tl_logistic(float slope, float x) {
  return tl_reciprocal(1 + tl_exp2(-TL_LOG2_E * slope * x));
}

TL_INLINE uint32_t tl_gemm_activation(uint32_t flags) {
  return flags >> TL_GEMM_ACTIVATION_SHIFT & 7;
}

TL_INLINE float tl_gemm_activate(float x, uint32_t flags) {
  const uint32_t activation = tl_gemm_activation(flags);
  if (activation <= TL_GEMM_RELU) {
    return activation == TL_GEMM_RELU && x < 0 ? 0 : x;
  }
  if (activation == TL_GEMM_RELU_SQUARED) {
    return x < 0 ? 0 : x * x;
  }
  if (activation == TL_GEMM_GELU) {
    return x * tl_gemm_phi(x);
  }
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  const float slope = activation == TL_GEMM_SILU ? 1 : TL_FMA(0.0713548163F * x, x, 1.59576912F);
  return x * tl_logistic(slope, x);
}

// A gated result is the product of these two. The clamps keep a NaN.
TL_INLINE float tl_gemm_gate(float x, uint32_t flags, float alpha, float limit) {
  if (tl_gemm_activation(flags) != TL_GEMM_CLAMPED_SILU) {
    return tl_gemm_activate(x, flags);
  }
  x = x > limit ? limit : x;
  return x * tl_logistic(alpha, x);
}

TL_INLINE float tl_gemm_up(float x, uint32_t flags, float limit) {
  if (tl_gemm_activation(flags) != TL_GEMM_CLAMPED_SILU) {
    return x;
  }
  return (x > limit ? limit : x < -limit ? -limit : x) + 1;
}

// Both arguments have their alpha and their bias.
TL_INLINE float tl_gemm_finish_gated(float gate, float up, uint32_t flags,
                                     const tl_gemm_extras *extras) {
  return tl_gemm_gate(gate, flags, extras->gate_alpha, extras->gate_limit) *
         tl_gemm_up(up, flags, extras->gate_limit);
}

// `scaled` is alpha times the sum. `old` is the element of C, and is ignored if `beta` is 0; `bias`
// is ignored unless `flags` has TL_GEMM_BIAS.
TL_INLINE float tl_gemm_finish(float scaled, float beta, float old, float bias, uint32_t flags) {
  const float sum = beta != 0 ? TL_FMA(beta, old, scaled) : scaled;
  return tl_gemm_activate(flags & TL_GEMM_BIAS ? sum + bias : sum, flags);
}

#endif  // KERNELS_COMMON_FINISH_H_
