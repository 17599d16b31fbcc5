// Checks a matmul, and records it in the form that the kernels take.
#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/record/list.h"

enum { C = TL_MATMUL_C, A = TL_MATMUL_A, B = TL_MATMUL_B, BIAS = TL_MATMUL_BIAS };

// One matrix as it is stored.
typedef struct stored {
  const tl_matrix *matrix;
  uint64_t rows, columns, ld;
} stored;

static const char *type_name(tl_type type) {
  return type == TL_F32 ? "f32" : type == TL_F16 ? "f16" : "bf16";
}

static stored store(const tl_matrix *matrix, uint64_t rows, uint64_t columns) {
  const bool transposed = matrix->layout == TL_TRANSPOSED;
  const uint64_t width = transposed ? rows : columns;
  return (stored){matrix, transposed ? columns : rows, width, matrix->ld ? matrix->ld : width};
}

// The bytes from the first element to the end of the last. False if they overflow.
static bool extent_of(const stored *form, uint64_t batch, uint64_t element, uint64_t *out_bytes) {
  uint64_t blocks = 0;
  uint64_t total = 0;
  return !__builtin_mul_overflow(batch - 1, form->matrix->stride, &blocks) &&
         !__builtin_mul_overflow(form->rows - 1, form->ld, &total) &&
         !__builtin_add_overflow(total, blocks, &total) &&
         !__builtin_add_overflow(total, form->columns, &total) &&
         !__builtin_mul_overflow(total, element, out_bytes);
}

static tl_status describe(const char *name, const stored *form, uint64_t batch,
                          tl_operand *out_operand) {
  const tl_matrix *matrix = form->matrix;
  if ((unsigned)matrix->type > TL_BF16 || (unsigned)matrix->layout > TL_TRANSPOSED) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: %s has an unknown type (%d) or layout (%d)", name,
                   (int)matrix->type, (int)matrix->layout);
  }
  out_operand->name = name;
  out_operand->buffer = matrix->buffer;
  out_operand->region.offset = matrix->offset;
  out_operand->to_end = false;
  out_operand->unused = form->rows == 0 || form->columns == 0 || batch == 0;
  if (out_operand->unused) {
    return matrix->buffer ? tl_operand_resolve("matmul", out_operand, 0) : TL_OK;
  }
  const uint64_t element = matrix->type == TL_F32 ? 4 : 2;
  if (form->ld < form->columns) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: %s has ld %" PRIu64 ", less than its stored rows of %" PRIu64
                   " elements",
                   name, form->ld, form->columns);
  }
  const uint64_t offset = matrix->offset + (matrix->buffer ? tl_buffer_skew(matrix->buffer) : 0);
  if (offset & (element - 1)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: %s has offset %" PRIu64 ", not a multiple of its %" PRIu64
                   "-byte elements",
                   name, offset, element);
  }
  uint64_t extent = 0;
  if (!extent_of(form, batch, element, &extent)) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: the size of %s overflows: %" PRIu64 " by %" PRIu64 " with ld %" PRIu64
                   ", %" PRIu64 " times with stride %" PRIu64,
                   name, form->rows, form->columns, form->ld, batch, matrix->stride);
  }
  // A step that is never taken may be anything, so it must not be multiplied.
  const uint64_t width = form->columns * element;
  out_operand->region = (tl_region){matrix->offset, width,
                                    form->rows,     form->rows > 1 ? form->ld * element : width,
                                    batch,          batch > 1 ? matrix->stride * element : 0};
  return tl_operand_resolve("matmul", out_operand, extent);
}

static tl_status check_shape(const tl_matmul *matmul) {
  if ((matmul->m | matmul->n | matmul->k | matmul->batch) > INT32_MAX) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "matmul: m %" PRIu64 ", n %" PRIu64 ", k %" PRIu64 " and batch %" PRIu64
                   " must each be below 2^31",
                   matmul->m, matmul->n, matmul->k, matmul->batch);
  }
  return TL_OK;
}

static tl_status describe_bias(const tl_matmul *matmul, tl_operand *out_operand) {
  const tl_bias *bias = &matmul->bias;
  if ((unsigned)matmul->activation > TL_ACTIVATION_SILU ||
      matmul->flags & ~(uint32_t)TL_MATMUL_ALLOW_TF32) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: unknown activation (%d) or flags (0x%" PRIx32 ")",
                   (int)matmul->activation, matmul->flags);
  }
  *out_operand = (tl_operand){.unused = true};
  if (!bias->buffer) {
    return TL_OK;
  }
  const tl_matrix row = {bias->buffer, bias->offset, .type = bias->type};
  TL_TRY(describe("the bias", &(stored){&row, 1, matmul->n, matmul->n}, 1, out_operand));
  if (bias->type != matmul->a.type && bias->type != TL_F32) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "matmul: the bias is %s, and must be %s like A, or f32",
                   type_name(bias->type), type_name(matmul->a.type));
  }
  return TL_OK;
}

static tl_status check_together(const tl_matmul *matmul, const tl_operand *operands) {
  const tl_type input = matmul->a.type;
  if (matmul->b.type != input || (matmul->c.type != input && matmul->c.type != TL_F32)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: A is %s, B is %s and C is %s; A and B must have one type, and C that "
                   "type or f32",
                   type_name(input), type_name(matmul->b.type), type_name(matmul->c.type));
  }
  const tl_operand *c = &operands[C];
  if (c->unused) {
    return TL_OK;
  }
  if (matmul->batch > 1 && tl_region_overlaps_itself(&c->region)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "matmul: the %" PRIu64 " batch entries of C overlap, with stride %" PRIu64,
                   matmul->batch, matmul->c.stride);
  }
  for (const tl_operand *source = &operands[A]; source <= &operands[BIAS]; ++source) {
    if (!source->unused && source->buffer == c->buffer &&
        tl_regions_overlap(&source->region, &c->region)) {
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "matmul: C at offset %" PRIu64 " overlaps %s at offset %" PRIu64,
                     c->region.offset, source->name, source->region.offset);
    }
  }
  return TL_OK;
}

static uint64_t ld_of(const stored *form) { return form->rows > 1 ? form->ld : form->columns; }

tl_status tl_list_record_matmul(tl_list *list, const tl_matmul *matmul) {
  tl_matmul copy;
  if (matmul->struct_size != sizeof *matmul) {
    TL_TRY(TL_READ_STRUCT(tl_matmul, flags, matmul, &copy));
    matmul = &copy;
  }
  TL_TRY(check_shape(matmul));
  const stored forms[] = {[C] = store(&matmul->c, matmul->m, matmul->n),
                          [A] = store(&matmul->a, matmul->m, matmul->k),
                          [B] = store(&matmul->b, matmul->k, matmul->n)};
  // The kernels write C row by row. A transposed C is the product of the transposes, swapped.
  const bool swap = matmul->c.layout == TL_TRANSPOSED;
  const stored *left = &forms[swap ? B : A];
  const stored *right = &forms[swap ? A : B];
  tl_operand operands[TL_MOST_OPERANDS];
  TL_TRY(describe("A", &forms[A], matmul->batch, &operands[swap ? B : A]));
  TL_TRY(describe("B", &forms[B], matmul->batch, &operands[swap ? A : B]));
  TL_TRY(describe("C", &forms[C], matmul->batch, &operands[C]));
  TL_TRY(describe_bias(matmul, &operands[BIAS]));
  const bool reads = matmul->k > 0 && matmul->alpha != 0 && !operands[C].unused;
  operands[A].unused = operands[B].unused = !reads;
  operands[A].write = operands[B].write = false;
  operands[C].write = true;
  TL_TRY(check_together(matmul, operands));

  const bool batched = matmul->batch > 1;
  const tl_gemm gemm = {.lda = reads ? ld_of(left) : 0,
                        .ldb = reads ? ld_of(right) : 0,
                        .ldc = ld_of(&forms[C]),
                        .stride_a = batched && reads ? left->matrix->stride : 0,
                        .stride_b = batched && reads ? right->matrix->stride : 0,
                        .stride_c = batched ? matmul->c.stride : 0,
                        .m = (uint32_t)forms[C].rows,
                        .n = (uint32_t)forms[C].columns,
                        .k = reads ? (uint32_t)matmul->k : 0,
                        .batch = (uint32_t)matmul->batch,
                        .alpha = reads ? matmul->alpha : 0,
                        .beta = matmul->beta,
                        .input_type = (uint8_t)matmul->a.type,
                        .output_type = (uint8_t)matmul->c.type,
                        .bias_type = (uint8_t)matmul->bias.type,
                        .activation = (uint8_t)matmul->activation,
                        .bias_per_row = swap,
                        .allow_tf32 = matmul->flags & TL_MATMUL_ALLOW_TF32,
                        .a_transposed = (left->matrix->layout == TL_TRANSPOSED) != swap,
                        .b_transposed = (right->matrix->layout == TL_TRANSPOSED) != swap};
  const size_t count = matmul->bias.buffer ? BIAS + 1 : BIAS;
  return operands[C].unused ? tl_list_record(list, "matmul", NULL, operands, count)
                            : tl_list_record_gemm(list, &gemm, operands, count);
}
