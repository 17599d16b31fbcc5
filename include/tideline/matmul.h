// The description of a matmul: C = activation(alpha * A * B + beta * C + bias), row-major.
// Accumulation and the epilogue are in f32, with one rounding to the type of C.
#ifndef TIDELINE_MATMUL_H_
#define TIDELINE_MATMUL_H_

#include "tideline/types.h"

typedef enum tl_type {
  TL_F32 = 0,
  TL_F16 = 1,
  TL_BF16 = 2,
  TL_F8 = 3,  // e4m3. Only for an A that has scales, and whose B is packed for it.
} tl_type;

typedef enum tl_layout {
  TL_ROW_MAJOR = 0,   // A is stored [m,k], B [k,n] and C [m,n].
  TL_TRANSPOSED = 1,  // A is stored [k,m], B [n,k] and C [n,m].
} tl_layout;

typedef struct tl_matrix {
  tl_buffer *buffer;  // May be NULL if the matrix has no elements.
  uint64_t offset;    // In bytes. The address must be a multiple of the element size.
  uint64_t ld;        // Elements from one stored row to the next. 0 means packed.
  uint64_t stride;    // Elements from one batch entry to the next. 0 broadcasts A or B.
  tl_type type;
  tl_layout layout;
} tl_matrix;

typedef enum tl_activation {
  TL_ACTIVATION_NONE = 0,
  TL_ACTIVATION_RELU = 1,
  TL_ACTIVATION_GELU = 2,       // x * Phi(x), with the error function.
  TL_ACTIVATION_GELU_TANH = 3,  // Its tanh approximation, as in GPT-2.
  TL_ACTIVATION_SILU = 4,
  TL_ACTIVATION_RELU_SQUARED = 5,
  // Only with a gate, as in gpt-oss. With g = min(gate, limit) and u = up clamped to +-limit, the
  // result is g * sigmoid(alpha * g) * (u + 1).
  TL_ACTIVATION_CLAMPED_SILU = 6,
} tl_activation;

typedef enum tl_matmul_flags {
  // f32 inputs may be rounded to TF32's 10-bit mantissa, for the tensor cores. Never the default.
  TL_MATMUL_ALLOW_TF32 = 1 << 0,
} tl_matmul_flags;

// n elements, added to every row of every batch entry.
typedef struct tl_bias {
  tl_buffer *buffer;  // NULL for none.
  uint64_t offset;    // In bytes; a multiple of the element size.
  tl_type type;       // That of A and B, or f32.
  uint32_t reserved;  // 0.
} tl_bias;

// Where column j of C has its gate and its up, among the n columns of B and of the bias.
typedef enum tl_gating {
  TL_UNGATED = 0,
  TL_GATE_CONCATENATED = 1,  // Columns j and n/2 + j.
  TL_GATE_INTERLEAVED = 2,   // Columns 2j and 2j + 1.
} tl_gating;

// A gated matmul has an even n, a beta of 0 and a row-major C of n/2 columns. Each element of C is
// activation(gate) * up, from two columns of alpha * A * B + bias. SiLU gives SwiGLU.
typedef struct tl_gate {
  tl_gating gating;
  float alpha, limit;  // Of TL_ACTIVATION_CLAMPED_SILU, whose limit is above 0. Otherwise ignored.
  uint32_t reserved;   // 0.
} tl_gate;

// A grouped matmul reads its row counts on the device, so one list serves every step. A and C are
// row-major with room for m rows, and the batch is 1. Group g has the rows from the end of the
// group before it to offsets[g], and its B is g * b.stride elements on. One group is a dense matmul
// whose m changes.
//
// Each offset is clamped between the end before it and m. Rows of C past the last group are left
// alone, and the B of a group with no rows is not read.
typedef struct tl_row_groups {
  tl_buffer *buffer;     // Of `count` int32 offsets. NULL if the matmul is not grouped.
  uint64_t offset;       // In bytes; a multiple of 4.
  uint64_t count;        // Below 2^31.
  uint64_t bias_stride;  // Elements from one group's bias to the next's, below 2^31. 0 shares one.
} tl_row_groups;

typedef enum tl_weight_format {
  TL_WEIGHTS_PLAIN = 0,  // Not packed.
  TL_WEIGHTS_INT4 = 1,   // scale * (code - zero point)
  TL_WEIGHTS_MXFP4 = 2,  // e2m1, times a power of two.
  TL_WEIGHTS_FP8 = 3,    // e4m3, times a scale.
} tl_weight_format;

typedef enum tl_packing_flags {
  TL_PACKING_ZERO_POINTS = 1 << 0,  // Of int4. Without it, they are all 8.
} tl_packing_flags;

// Says how narrow weights were packed: see narrow.h. A weight with a scale for its group is rounded
// to a 16-bit `type`, and so is an int4 group's scale. Any other is exact.
typedef struct tl_packing {
  tl_weight_format format;
  tl_type type;  // Of A: f16 or bf16, or for FP8 weights also TL_F8.
  // The k that share a scale, or 0 for all: 32, 64, 128 or 0 for int4, and 32 for MXFP4. For FP8 it
  // is 128, which means blocks of 128 x 128, or 0.
  uint32_t group_size;
  uint32_t flags;  // tl_packing_flags
} tl_packing;

typedef enum tl_scaling {
  TL_SCALE_TENSOR = 0,  // One for all.
  TL_SCALE_ROW = 1,     // [m]
  TL_SCALE_BLOCK = 2,   // [m,ceil(k/128)]
} tl_scaling;

// The f32 that an FP8 A is multiplied by.
typedef struct tl_scales {
  tl_buffer *buffer;
  uint64_t offset;  // In bytes; a multiple of 4.
  tl_scaling scaling;
  uint32_t reserved;  // 0.
} tl_scales;

// A and B have one type. C has that type or f32, and overlaps no input, nor itself. C is not
// read when beta is 0; A and B are not read when alpha or k is 0. m, n, k and batch are below 2^31.
typedef struct tl_matmul {
  size_t struct_size;
  uint64_t m, n, k;
  uint64_t batch;
  float alpha, beta;
  tl_matrix a, b, c;
  tl_bias bias;
  tl_activation activation;
  uint32_t flags;  // tl_matmul_flags
  tl_gate gate;
  tl_row_groups groups;

  // A packed B starts at a multiple of 16 bytes, and needs a row-major C. Its type, ld and layout
  // are ignored, and any stride but 0 leads to the next packed matrix.
  tl_packing packing;
  // Only for an A of TL_F8, which is row-major, with a batch of 1. C then has any other type, and
  // the bias has that type or f32.
  tl_scales a_scales;
} tl_matmul;

// C[m,n] = A[m,k] * B[k,n] on packed row-major matrices at the start of their buffers. Change the
// fields of the result for anything else; its strides already suit a packed batch.
static inline tl_matmul tl_matmul_make(tl_type type, uint64_t m, uint64_t n, uint64_t k,
                                       tl_buffer *a, tl_buffer *b, tl_buffer *c) {
  const tl_matrix left = {a, 0, 0, m * k, type, TL_ROW_MAJOR};
  const tl_matrix right = {b, 0, 0, k * n, type, TL_ROW_MAJOR};
  const tl_matrix result = {c, 0, 0, m * n, type, TL_ROW_MAJOR};
  const tl_bias none = {NULL, 0, type, 0};
  const tl_gate ungated = {TL_UNGATED, 0.0F, 0.0F, 0};
  const tl_row_groups ungrouped = {NULL, 0, 0, 0};
  const tl_packing plain = {TL_WEIGHTS_PLAIN, type, 0, 0};
  const tl_scales unscaled = {NULL, 0, TL_SCALE_TENSOR, 0};
  const tl_matmul matmul = {
      sizeof(tl_matmul),  m, n,       k,         1,     1.0F,    0.0F, left, right, result, none,
      TL_ACTIVATION_NONE, 0, ungated, ungrouped, plain, unscaled};
  return matmul;
}

#endif  // TIDELINE_MATMUL_H_
