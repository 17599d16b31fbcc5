// The description of a matmul: C = alpha * A * B + beta * C, row-major, accumulated in f32.
#ifndef TIDELINE_MATMUL_H_
#define TIDELINE_MATMUL_H_

#include "tideline/types.h"

typedef enum tl_type {
  TL_F32 = 0,
  TL_F16 = 1,
  TL_BF16 = 2,
} tl_type;

typedef enum tl_layout {
  TL_ROW_MAJOR = 0,   // A is stored [m,k], B [k,n] and C [m,n].
  TL_TRANSPOSED = 1,  // A is stored [k,m], B [n,k] and C [n,m].
} tl_layout;

typedef struct tl_matrix {
  tl_buffer *buffer;  // May be NULL if the matrix has no elements.
  uint64_t offset;    // In bytes; a multiple of the element size.
  uint64_t ld;        // Elements from one stored row to the next. 0 means packed.
  uint64_t stride;    // Elements from one batch entry to the next. 0 broadcasts A or B.
  tl_type type;
  tl_layout layout;
} tl_matrix;

// A and B have one type. C has that type or f32, and overlaps neither A, B nor itself. C is not
// read when beta is 0; A and B are not read when alpha or k is 0. m, n, k and batch are below 2^31.
typedef struct tl_matmul {
  size_t struct_size;
  uint64_t m, n, k;
  uint64_t batch;
  float alpha, beta;
  tl_matrix a, b, c;
} tl_matmul;

// C[m,n] = A[m,k] * B[k,n] on packed row-major matrices at the start of their buffers. Change the
// fields of the result for anything else; its strides already suit a packed batch.
static inline tl_matmul tl_matmul_make(tl_type type, uint64_t m, uint64_t n, uint64_t k,
                                       tl_buffer *a, tl_buffer *b, tl_buffer *c) {
  const tl_matrix left = {a, 0, 0, m * k, type, TL_ROW_MAJOR};
  const tl_matrix right = {b, 0, 0, k * n, type, TL_ROW_MAJOR};
  const tl_matrix result = {c, 0, 0, m * n, type, TL_ROW_MAJOR};
  const tl_matmul matmul = {sizeof(tl_matmul), m, n, k, 1, 1.0F, 0.0F, left, right, result};
  return matmul;
}

#endif  // TIDELINE_MATMUL_H_
