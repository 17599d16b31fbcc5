// Checks and records the commands that pack and unpack weights, and quantise activations.
#include "tideline/narrow.h"

#include <inttypes.h>

#include "base/arguments.h"
#include "scheduler/record/list.h"
#include "scheduler/record/packing.h"

// The operands of one command, target first.
typedef struct draft {
  const char *command;
  tl_operand operands[1 + TL_PACK_SOURCES];
  size_t count;
} draft;

static tl_status check_sizes(const char *command, uint64_t first, uint64_t second, uint64_t third) {
  return (first | second | third) <= INT32_MAX
             ? TL_OK
             : TL_FAIL(TL_OUT_OF_RANGE, "%s: each size must be below 2^31, but one is %" PRIu64,
                       command, tl_max(first, tl_max(second, third)));
}

// `rows` runs of `width` bytes, which start at multiples of `alignment`.
typedef struct rows {
  tl_buffer *buffer;
  uint64_t offset, alignment;
  uint64_t width, rows, pitch;
} rows;

static tl_status add_rows(draft *next, const char *name, rows form, bool write) {
  uint64_t extent = 0;
  const bool empty = !form.width || !form.rows;
  if (empty && !form.buffer) {
    return TL_OK;
  }
  if (!empty && (__builtin_mul_overflow(form.rows - 1, form.pitch, &extent) ||
                 __builtin_add_overflow(extent, form.width, &extent))) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: the size of %s overflows", next->command, name);
  }
  tl_operand *operand = &next->operands[next->count++];
  *operand = (tl_operand){name,
                          form.buffer,
                          {form.offset, form.width, form.rows, form.pitch, 1, 0},
                          write,
                          .unused = empty};
  TL_TRY(tl_operand_resolve(next->command, operand, extent));
  const uint64_t start = operand->region.offset + tl_buffer_skew(operand->buffer);
  if (!empty && start % form.alignment) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "%s: %s has offset %" PRIu64 ", not a multiple of %" PRIu64 " bytes",
                   next->command, name, start, form.alignment);
  }
  for (const tl_operand *other = next->operands; !empty && other < operand; ++other) {
    if ((write || other->write) && !other->unused && other->buffer == operand->buffer &&
        tl_regions_overlap(&other->region, &operand->region)) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "%s: %s overlaps %s", next->command, other->name, name);
    }
  }
  return TL_OK;
}

// `count` matrices of `each` bytes.
static tl_status add_matrices(draft *next, const char *name, rows form, uint64_t count,
                              uint64_t each) {
  if (__builtin_mul_overflow(count, each, &form.width)) {
    return TL_FAIL(TL_OUT_OF_RANGE, "%s: the size of %s overflows", next->command, name);
  }
  form.rows = 1;
  form.pitch = form.width;
  return add_rows(next, name, form, /*write=*/next->count == 0);
}

static tl_status finish(tl_list *list, const draft *next, bool empty, const tl_command *command) {
  return tl_return(
      tl_list_record(list, next->command, empty ? NULL : command, next->operands, next->count));
}

tl_status tl_packed_size(const tl_packing *packing, uint64_t n, uint64_t k, uint64_t *out_bytes) {
  TL_REQUIRE(packing);
  TL_REQUIRE(out_bytes);
  TL_TRY(tl_check_packing("packed size", packing));
  TL_TRY(check_sizes("packed size", n, k, 0));
  *out_bytes = tl_packing_matrix_bytes(packing, n, k);
  return TL_OK;
}

// ---- Packing ----

// The dimensions of one matrix's tensor, and the bytes of its elements.
typedef struct dimensions {
  uint64_t rows, columns, element;
} dimensions;

static void find_dimensions(const tl_pack *pack, dimensions out[TL_PACK_SOURCES]) {
  const uint64_t n = pack->n, k = pack->k, size = pack->packing.group_size;
  const uint64_t groups = size ? tl_ceil_div(k, size) : 1, n_words = tl_ceil_div(n, 8),
                 k_words = tl_ceil_div(k, 8);
  const uint64_t scale = tl_narrow_bytes(pack->scale_type);
  const uint64_t fp8_rows = size                                       ? tl_ceil_div(n, size)
                            : pack->scales.size == pack->count * scale ? 1
                                                                       : n;
  const dimensions all[][TL_PACK_SOURCES] = {
      [TL_CHECKPOINT_GPTQ] = {{k_words, n, 4}, {groups, n, scale}, {groups, n_words, 4}},
      [TL_CHECKPOINT_GPTQ_V2] = {{k_words, n, 4}, {groups, n, scale}, {groups, n_words, 4}},
      [TL_CHECKPOINT_AWQ] = {{k, n_words, 4}, {groups, n, scale}, {groups, n_words, 4}},
      [TL_CHECKPOINT_COMPRESSED_TENSORS] = {{n, k_words, 4},
                                            {n, groups, scale},
                                            {n_words, groups, 4}},
      [TL_CHECKPOINT_MXFP4] = {{n, groups * 16, 1}, {n, groups, 1}},
      [TL_CHECKPOINT_FP8] = {{n, k, 1}, {fp8_rows, groups, scale}}};
  for (size_t i = 0; i < TL_PACK_SOURCES; ++i) {
    out[i] = all[pack->checkpoint][i];
  }
}

static tl_status check_checkpoint(const tl_pack *pack) {
  const tl_checkpoint checkpoint = pack->checkpoint;
  const tl_weight_format format = checkpoint == TL_CHECKPOINT_FP8     ? TL_WEIGHTS_FP8
                                  : checkpoint == TL_CHECKPOINT_MXFP4 ? TL_WEIGHTS_MXFP4
                                                                      : TL_WEIGHTS_INT4;
  if (checkpoint < TL_CHECKPOINT_GPTQ || checkpoint > TL_CHECKPOINT_FP8 ||
      format != pack->packing.format) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "pack: checkpoint layout %d is unknown, or does not hold weights of format %d",
                   (int)checkpoint, (int)pack->packing.format);
  }
  if (format != TL_WEIGHTS_MXFP4 && !tl_type_is_valid(pack->scale_type)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "pack: the scales have an unknown type (%d)",
                   (int)pack->scale_type);
  }
  if (pack->zero_points.size && !(pack->packing.flags & TL_PACKING_ZERO_POINTS)) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "pack: there are zero points, but the packing lacks TL_PACKING_ZERO_POINTS");
  }
  const uint32_t size = pack->packing.group_size;
  for (uint64_t i = 0; pack->group_indices && i < pack->k; ++i) {
    const uint64_t group = size ? i / size : 0;
    if ((uint64_t)pack->group_indices[i] != group) {
      return TL_FAIL(TL_UNSUPPORTED,
                     "pack: the checkpoint has act-order, which is not supported: input %" PRIu64
                     " is in group %" PRId32 ", and not %" PRIu64,
                     i, pack->group_indices[i], group);
    }
  }
  return TL_OK;
}

static tl_status add_tensor(draft *next, const tl_pack *pack, const char *name, tl_tensor tensor,
                            dimensions wanted) {
  const uint64_t each = wanted.rows * wanted.columns * wanted.element;
  if (pack->count ? tensor.size % pack->count || tensor.size / pack->count != each : tensor.size) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "pack: %s has %" PRIu64 " bytes, but n %" PRIu64 ", k %" PRIu64
                   " and group size %" PRIu32 " need [%" PRIu64 ",%" PRIu64 ",%" PRIu64
                   "] elements of %" PRIu64,
                   name, tensor.size, pack->n, pack->k, pack->packing.group_size, pack->count,
                   wanted.rows, wanted.columns, wanted.element);
  }
  return add_matrices(next, name, (rows){tensor.buffer, tensor.offset, .alignment = wanted.element},
                      pack->count, each);
}

tl_status tl_list_pack(tl_list *list, const tl_pack *pack) {
  TL_REQUIRE(list);
  TL_REQUIRE(pack);
  tl_pack chosen;
  TL_TRY(TL_READ_STRUCT(tl_pack, target_offset, pack, &chosen));
  const uint64_t n = chosen.n, k = chosen.k;
  TL_TRY(tl_check_packing("pack", &chosen.packing));
  TL_TRY(check_sizes("pack", n, k, chosen.count));
  TL_TRY(check_checkpoint(&chosen));
  dimensions wanted[TL_PACK_SOURCES];
  find_dimensions(&chosen, wanted);
  draft next = {.command = "pack"};
  const tl_packed_form form = tl_packing_form(&chosen.packing);
  TL_TRY(add_matrices(&next, "the target",
                      (rows){chosen.target, chosen.target_offset, .alignment = TL_PACKED_ALIGNMENT},
                      chosen.count, tl_packing_matrix_bytes(&chosen.packing, n, k)));
  TL_TRY(add_tensor(&next, &chosen, "the tensor of codes", chosen.codes, wanted[TL_PACK_CODES]));
  TL_TRY(add_tensor(&next, &chosen, "the tensor of scales", chosen.scales, wanted[TL_PACK_SCALES]));
  TL_TRY(form.zero_points ? add_tensor(&next, &chosen, "the tensor of zero points",
                                       chosen.zero_points, wanted[TL_PACK_ZEROS])
                          : TL_OK);
  const bool one_scale = chosen.checkpoint == TL_CHECKPOINT_FP8 && wanted[TL_PACK_SCALES].rows == 1;
  const tl_weights_shape shape = {form,
                                  (uint32_t)n,
                                  (uint32_t)k,
                                  (uint32_t)chosen.count,
                                  (uint8_t)chosen.checkpoint,
                                  (uint8_t)chosen.scale_type,
                                  one_scale};
  return finish(list, &next, !n || !k || !chosen.count,
                &(tl_command){TL_COMMAND_PACK, .weights = shape});
}

tl_status tl_list_unpack(tl_list *list, const tl_unpack *unpack) {
  TL_REQUIRE(list);
  TL_REQUIRE(unpack);
  tl_unpack chosen;
  TL_TRY(TL_READ_STRUCT(tl_unpack, reserved, unpack, &chosen));
  const uint64_t n = chosen.n, k = chosen.k;
  TL_TRY(tl_check_packing("unpack", &chosen.packing));
  TL_TRY(check_sizes("unpack", n, k, chosen.count));
  if (!tl_type_is_valid(chosen.type) || chosen.reserved) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "unpack: the type (%d) must be f32, f16 or bf16, and the reserved field 0",
                   (int)chosen.type);
  }
  const uint64_t element = tl_type_bytes(chosen.type);
  draft next = {.command = "unpack"};
  TL_TRY(add_matrices(&next, "the target",
                      (rows){chosen.target, chosen.target_offset, .alignment = element},
                      chosen.count, n * k * element));
  TL_TRY(add_matrices(&next, "the source",
                      (rows){chosen.source, chosen.source_offset, .alignment = TL_PACKED_ALIGNMENT},
                      chosen.count, tl_packing_matrix_bytes(&chosen.packing, n, k)));
  const tl_weights_shape shape = {tl_packing_form(&chosen.packing), (uint32_t)n, (uint32_t)k,
                                  (uint32_t)chosen.count, .type = (uint8_t)chosen.type};
  return finish(list, &next, !n || !k || !chosen.count,
                &(tl_command){TL_COMMAND_PACK, .weights = shape});
}

// ---- Quantising ----

static tl_status add_matrix(draft *next, const char *name, const tl_matrix *matrix, uint64_t m,
                            uint64_t k) {
  const uint64_t element = tl_type_bytes(matrix->type), ld = matrix->ld && m > 1 ? matrix->ld : k;
  if (matrix->layout != TL_ROW_MAJOR || ld < k || ld > UINT64_MAX / element) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "quantize: %s must be row-major, with an ld that covers its rows of %" PRIu64,
                   name, k);
  }
  return add_rows(next, name,
                  (rows){matrix->buffer, matrix->offset, element, k * element, m, ld * element},
                  matrix->type == TL_F8);
}

tl_status tl_list_quantize(tl_list *list, const tl_quantize *quantize) {
  TL_REQUIRE(list);
  TL_REQUIRE(quantize);
  tl_quantize chosen;
  TL_TRY(TL_READ_STRUCT(tl_quantize, scales, quantize, &chosen));
  const uint64_t m = chosen.m, k = chosen.k;
  const tl_scales *scales = &chosen.scales;
  TL_TRY(check_sizes("quantize", m, k, 0));
  TL_TRY(tl_check_scales("quantize", scales));
  if (!tl_type_is_valid(chosen.input.type) || chosen.output.type != TL_F8) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "quantize: the input must be f32, f16 or bf16, and the output f8");
  }
  const uint64_t bytes = m && k ? tl_scale_count(scales->scaling, m, k) * sizeof(float) : 0;
  draft next = {.command = "quantize"};
  TL_TRY(add_matrix(&next, "the output", &chosen.output, m, k));
  TL_TRY(add_matrix(&next, "the input", &chosen.input, m, k));
  TL_TRY(add_rows(&next, "the array of scales",
                  (rows){scales->buffer, scales->offset, sizeof(float), bytes, 1, bytes},
                  scales->scaling != TL_SCALE_TENSOR));
  const tl_activations_shape shape = {(uint32_t)m, (uint32_t)k, (uint8_t)chosen.input.type,
                                      (uint8_t)scales->scaling};
  return finish(list, &next, !m || !k, &(tl_command){TL_COMMAND_QUANTIZE, .activations = shape});
}
