// The parameter of the two kernels that run an expert layer for one token. This file is both C and
// CUDA C++.
//
// One token has nothing to sort, so each warp finds its weights from an id. A warp multiplies a
// vector by a few stored rows of B. The first kernel gives each choice a row of activations. In the
// second, a block has all choices for its columns, and so combines them too.
#ifndef KERNELS_EXPERTS_TOKEN_PARAMETER_H_
#define KERNELS_EXPERTS_TOKEN_PARAMETER_H_

#include "kernels/experts/parameters.h"

enum {
  TL_TOKEN_ROWS = 4,  // Of B, for a warp. A block of the second kernel has as many columns.
  // Both n and k are multiples of the 16-bit elements in a vector. A block of the first kernel has
  // as many columns, and the grid's y is its choice.
  TL_TOKEN_UNIT = TL_COMBINE_VECTOR_BYTES / 2,
  TL_TOKEN_MOST_WARPS = 16,
};

// The activations are packed. They, the input and the rows of B start at whole vectors.
typedef struct tl_token_parameter {
  uint64_t target, source;
  uint64_t ids, weights;  // Only the second kernel reads the routing weights.
  uint64_t b, b_pitch, b_stride, bias;
  uint32_t n, k, experts, chosen;
  uint32_t flags;        // As those of a tl_gemm_problem, but for the layouts.
  uint32_t share_shift;  // In the second kernel, the log2 of the warps that share a choice's k.
  float gate_alpha, gate_limit;
  uint32_t type, weights_type, id_bytes;
} tl_token_parameter;

TL_INLINE uint32_t tl_token_up_warps(uint32_t flags) {
  return (flags & TL_GEMM_GATED ? 2 : 1) * TL_TOKEN_UNIT / TL_TOKEN_ROWS;
}

TL_INLINE uint32_t tl_token_bias_type(const tl_token_parameter *layer) {
  return layer->flags & TL_GEMM_F32_BIAS ? (uint32_t)TL_COMBINE_F32 : layer->type;
}

TL_INLINE uint32_t tl_token_target_type(const tl_token_parameter *layer) {
  return layer->flags & TL_GEMM_F32_OUTPUT ? (uint32_t)TL_COMBINE_F32 : layer->type;
}

// The place of an expert's bias for one stored row of B.
TL_INLINE uint64_t tl_token_bias_index(const tl_token_parameter *layer, uint64_t expert,
                                       uint32_t row) {
  return expert * layer->n * (layer->flags & TL_GEMM_GATED ? 2 : 1) + row;
}

#endif  // KERNELS_EXPERTS_TOKEN_PARAMETER_H_
