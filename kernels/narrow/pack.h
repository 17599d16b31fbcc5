// Packing and unpacking, one word or one weight at a time. This file is both C and CUDA C++, so
// the kernels and their twins are the same code.
#ifndef KERNELS_NARROW_PACK_H_
#define KERNELS_NARROW_PACK_H_

#include "kernels/common/table.h"

// The values of tl_checkpoint and of tl_type.
enum {
  TL_PACK_GPTQ = 1,
  TL_PACK_GPTQ_V2,
  TL_PACK_AWQ,
  TL_PACK_COMPRESSED,
  TL_PACK_MXFP4,
  TL_PACK_FP8
};
enum { TL_NARROW_F32, TL_NARROW_F16, TL_NARROW_BF16 };

enum { TL_NARROW_THREADS = 256 };

TL_INLINE uint32_t tl_narrow_bytes(uint32_t type) { return type == TL_NARROW_F32 ? 4 : 2; }

TL_INLINE float tl_narrow_load(uint32_t type, const char *elements, uint64_t index) {
  return type == TL_NARROW_F32
             ? ((const float *)elements)[index]
             : tl_half_widen(type == TL_NARROW_BF16, ((const uint16_t *)elements)[index]);
}

// Of a checked command.
typedef struct tl_weights_shape {
  tl_packed_form form;
  uint32_t n, k, count;
  uint8_t checkpoint;
  uint8_t type;       // Of the checkpoint's scales, or of the unpacked weights.
  uint8_t one_scale;  // An FP8 matrix has only one.
} tl_weights_shape;

TL_INLINE uint64_t tl_weights_matrix_bytes(const tl_weights_shape *shape) {
  return tl_gemm_ceil_div(shape->n, TL_PACKED_COLUMNS) *
         tl_packed_slice_bytes(shape->form, shape->k);
}

// A checkpoint's tensors. To unpack, the codes are the packed weights.
enum { TL_PACK_CODES, TL_PACK_SCALES, TL_PACK_ZEROS, TL_PACK_SOURCES };

typedef struct tl_pack_parameter {
  tl_weights_shape shape;
  uint64_t target;
  uint64_t sources[TL_PACK_SOURCES], source_bytes[TL_PACK_SOURCES];  // The bytes are one matrix's.
} tl_pack_parameter;

// One matrix of a checkpoint.
typedef struct tl_pack_source {
  const tl_weights_shape *shape;
  const char *codes, *scales, *zeros;
} tl_pack_source;

TL_INLINE uint32_t tl_pack_group_count(const tl_weights_shape *shape) {
  return shape->form.group_shift ? ((shape->k - 1) >> shape->form.group_shift) + 1 : 1;
}

TL_INLINE uint32_t tl_pack_nibble(const char *words, uint64_t word, uint32_t nibble) {
  return (uint8_t)words[word * 4 + nibble / 2] >> nibble % 2 * 4 & 15;
}

// AWQ's nibbles hold the outputs 0, 2, 4, 6, 1, 3, 5 and 7.
TL_INLINE uint32_t tl_pack_awq_nibble(uint32_t column) { return column % 8 / 2 + column % 2 * 4; }

TL_INLINE uint32_t tl_pack_exponent(tl_pack_source from, uint64_t column, uint32_t group) {
  const uint32_t groups = tl_pack_group_count(from.shape);
  return column < from.shape->n && group < groups ? (uint8_t)from.scales[column * groups + group]
                                                  : 0;
}

// Padding is 0, here and below.
TL_INLINE uint32_t tl_pack_code(tl_pack_source from, uint64_t column, uint64_t k) {
  const tl_weights_shape *shape = from.shape;
  if (column >= shape->n || k >= shape->k) {
    return 0;
  }
  switch (shape->checkpoint) {
    case TL_PACK_AWQ:
      return tl_pack_nibble(from.codes, k * tl_gemm_ceil_div(shape->n, 8) + column / 8,
                            tl_pack_awq_nibble((uint32_t)column));
    case TL_PACK_COMPRESSED:
      return tl_pack_nibble(from.codes, column * tl_gemm_ceil_div(shape->k, 8) + k / 8, k % 8);
    case TL_PACK_MXFP4:
      return tl_pack_exponent(from, column, (uint32_t)k / 32) == 255
                 ? 0
                 : tl_pack_nibble(from.codes, column * tl_pack_group_count(shape) * 4 + k / 8,
                                  k % 8);
    case TL_PACK_FP8:
      return (uint8_t)from.codes[column * shape->k + k];
    default:
      return tl_pack_nibble(from.codes, k / 8 * shape->n + column, k % 8);
  }
}

TL_INLINE float tl_pack_scale(tl_pack_source from, uint64_t column, uint64_t group) {
  const tl_weights_shape *shape = from.shape;
  const uint32_t groups = tl_pack_group_count(shape);
  if (column >= shape->n || group >= groups) {
    return 0;
  }
  const uint64_t row = shape->one_scale                                              ? 0
                       : shape->checkpoint == TL_PACK_FP8 && shape->form.group_shift ? column / 128
                                                                                     : column;
  return tl_narrow_load(
      shape->type, from.scales,
      shape->checkpoint <= TL_PACK_AWQ ? group * shape->n + column : row * groups + group);
}

TL_INLINE uint32_t tl_pack_zero(tl_pack_source from, uint32_t column, uint64_t group) {
  const tl_weights_shape *shape = from.shape;
  const uint64_t groups = tl_pack_group_count(shape);
  if (column >= shape->n || group >= groups) {
    return 0;
  }
  const uint32_t stored = tl_pack_nibble(
      from.zeros,
      shape->checkpoint == TL_PACK_COMPRESSED ? column / 8 * groups + group
                                              : group * tl_gemm_ceil_div(shape->n, 8) + column / 8,
      shape->checkpoint == TL_PACK_AWQ ? tl_pack_awq_nibble(column) : column % 8);
  return (stored + (shape->checkpoint == TL_PACK_GPTQ)) % 16;
}

// In these, `first` is the slice's first column. A word of zero points is four pairs'.
TL_INLINE uint32_t tl_pack_zeros_word(tl_pack_source from, uint32_t first, uint32_t word,
                                      uint32_t group) {
  uint32_t bits = 0;
  for (uint32_t i = 0; i < 8; i++) {
    bits |= tl_pack_zero(from, first + tl_packed_column_at(word * 4 + i / 2, i % 2), group)
            << i * 4;
  }
  return bits;
}

TL_INLINE uint32_t tl_pack_scales_word(tl_pack_source from, uint32_t first, uint32_t cell,
                                       uint32_t word) {
  const tl_packed_form form = from.shape->form;
  const uint32_t groups = tl_packed_groups(form), group = cell * groups;
  uint32_t bits = 0;
  if (form.format == TL_PACKED_MXFP4) {
    for (uint32_t i = 0; i < 4; i++) {
      bits |= tl_pack_exponent(from, first + tl_packed_column_at(word / 2, i % 2),
                               group + word % 2 * 2 + i / 2)
              << i * 8;
    }
  } else if (form.format != TL_PACKED_INT4) {
    bits = tl_bits_of(tl_pack_scale(from, first, cell));
  } else if (word >= groups * TL_PACKED_PAIRS) {
    bits = tl_pack_zeros_word(from, first, word % 8, group + (word - groups * TL_PACKED_PAIRS) / 8);
  } else {
    for (uint32_t side = 0; side < 2; side++) {
      const float scale =
          tl_pack_scale(from, first + tl_packed_column_at(word % TL_PACKED_PAIRS, side),
                        group + word / TL_PACKED_PAIRS);
      bits |= (uint32_t)tl_half_narrow(form.bf16, scale) << side * 16;
    }
  }
  return bits;
}

// The reverse of tl_packed_place_of(), for each place of a word. `k` is the plane's first.
TL_INLINE uint32_t tl_pack_codes_word(tl_pack_source from, uint32_t first, uint32_t k,
                                      uint32_t word) {
  const uint32_t format = from.shape->form.format;
  const uint32_t words = format == TL_PACKED_FP8 ? 4 : 2, thread = word / words, own = word % words;
  uint32_t bits = 0;
  for (uint32_t place = 0; place < (format >= TL_PACKED_FP8 ? 4U : 8U); place++) {
    const uint32_t reg = format == TL_PACKED_FP8 ? own * 2 + place / 2 : own * 4 + place % 4;
    const uint32_t element = format == TL_PACKED_FP8 ? place % 2 : place / 4;
    const bool both = format == TL_PACKED_FP8_BOTH;
    const uint32_t column =
        both ? word / 64 * 8 + word / 4 % 8 : tl_packed_column_at(thread / 4, reg % 2);
    const uint32_t along =
        both ? word / 32 % 2 * 16 + word % 4 * 4 + place : reg / 2 * 8 + thread % 4 * 2 + element;
    bits |= tl_packed_insert(format, place, tl_pack_code(from, first + column, k + along));
  }
  return bits;
}

// The word at a byte offset of one packed matrix.
TL_INLINE uint32_t tl_pack_word(tl_pack_source from, uint64_t offset) {
  const tl_packed_form form = from.shape->form;
  const uint64_t slice_bytes = tl_packed_slice_bytes(form, from.shape->k);
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): with no k there is no word.
  const uint32_t first = (uint32_t)(offset / slice_bytes) * TL_PACKED_COLUMNS;
  offset %= slice_bytes;
  if (offset < tl_packed_first_cell(form)) {
    const uint32_t word = (uint32_t)offset / 4;
    return word < TL_PACKED_COLUMNS || !form.zero_points
               ? tl_bits_of(tl_pack_scale(from, first + tl_packed_column_at(word / 2, word % 2), 0))
               : tl_pack_zeros_word(from, first, word - TL_PACKED_COLUMNS, 0);
  }
  offset -= tl_packed_first_cell(form);
  const uint32_t cell = (uint32_t)(offset / form.cell_bytes),
                 within = (uint32_t)(offset % form.cell_bytes);
  if (within < form.scale_bytes) {
    return tl_pack_scales_word(from, first, cell, within / 4);
  }
  const uint32_t plane_bytes = tl_packed_plane_bytes(form.format), code = within - form.scale_bytes;
  return tl_pack_codes_word(from, first,
                            cell * TL_PACKED_CELL_K + code / plane_bytes * TL_PACKED_PLANE_K,
                            code % plane_bytes / 4);
}

// What one thread does: words or weights from `index` on, `step` apart. The pointers stand for
// the parameter's addresses.
TL_INLINE void tl_pack_words(const tl_pack_parameter *pack, const char *const *sources,
                             uint32_t *target, uint64_t index, uint64_t step) {
  const uint64_t words = tl_weights_matrix_bytes(&pack->shape) / 4;
  for (; index < words * pack->shape.count; index += step) {
    const uint64_t matrix = index / words;
    const tl_pack_source from = {
        &pack->shape, sources[TL_PACK_CODES] + matrix * pack->source_bytes[TL_PACK_CODES],
        sources[TL_PACK_SCALES] + matrix * pack->source_bytes[TL_PACK_SCALES],
        pack->shape.form.zero_points
            ? sources[TL_PACK_ZEROS] + matrix * pack->source_bytes[TL_PACK_ZEROS]
            : sources[TL_PACK_ZEROS]};
    target[index] = tl_pack_word(from, index % words * 4);
  }
}

TL_INLINE void tl_unpack_weights(const tl_weights_shape *shape, const char *packed, char *target,
                                 uint64_t index, uint64_t step) {
  const uint64_t slice_bytes = tl_packed_slice_bytes(shape->form, shape->k);
  for (; index < (uint64_t)shape->count * shape->n * shape->k; index += step) {
    const uint64_t row = index / shape->k;
    const uint32_t column = (uint32_t)(row % shape->n);
    const char *slice = packed + row / shape->n * tl_weights_matrix_bytes(shape) +
                        column / TL_PACKED_COLUMNS * slice_bytes;
    const float weight = tl_packed_weight(shape->form, slice, column, (uint32_t)(index % shape->k));
    if (shape->type == TL_NARROW_F32) {
      ((float *)target)[index] = weight;
    } else {
      ((uint16_t *)target)[index] = tl_half_narrow(shape->type == TL_NARROW_BF16, weight);
    }
  }
}

#endif  // KERNELS_NARROW_PACK_H_
