// The packed form of narrow weights. This file is both C and CUDA C++.
//
// A matrix is a run of slices of 64 columns of B. A slice is a run of cells of 128 k, so that one
// bulk copy brings a stage its codes and their scales. A cell is its scales, and then four planes
// of 32 k, of which the slice's last cell has only those that it needs. A plane has 8 or 16 bytes
// for each thread of a warpgroup, which hold that thread's part of wgmma's first operand. For FP8
// activations nothing is decoded, and a plane lies as wgmma reads it: for each 8 columns, 16 k of
// each, and then the next 16.
//
// A thread has two columns, eight apart, and the scales lie in the order of such pairs. Scales
// that serve a whole column are f32, and come before the slice's cells.
#ifndef KERNELS_COMMON_PACKED_H_
#define KERNELS_COMMON_PACKED_H_

#include "kernels/common/half.h"

enum {
  TL_PACKED_INT4 = 1,
  TL_PACKED_MXFP4,
  TL_PACKED_FP8,       // For activations of 16 bits.
  TL_PACKED_FP8_BOTH,  // For FP8 activations.
  TL_PACKED_FORMATS,
};

enum {
  TL_PACKED_COLUMNS = 64,
  TL_PACKED_PAIRS = 32,
  TL_PACKED_CELL_SHIFT = 7,
  TL_PACKED_CELL_K = 1 << TL_PACKED_CELL_SHIFT,
  TL_PACKED_PLANE_K = 32,
  TL_PACKED_PLANES = TL_PACKED_CELL_K / TL_PACKED_PLANE_K,
  TL_PACKED_COLUMN_SCALE_BYTES = 4 * TL_PACKED_COLUMNS,
  TL_PACKED_BLOCK_SCALE_BYTES = 128,  // One f32, padded so that the codes stay aligned.
  TL_PACKED_SYMMETRIC_ZERO = 8,
};

typedef struct tl_packed_form {
  uint8_t format;       // 0 if the weights are not packed.
  uint8_t group_shift;  // The log2 of the k that a scale serves, or 0 for all of k.
  uint8_t zero_points;
  uint8_t bf16;  // The type that a group's weights are rounded to, and that its int4 scale has.
  uint16_t scale_bytes, cell_bytes;  // Of a cell.
} tl_packed_form;

TL_INLINE uint32_t tl_packed_plane_bytes(uint32_t format) {
  return TL_PACKED_COLUMNS * TL_PACKED_PLANE_K / (format >= TL_PACKED_FP8 ? 1 : 2);
}

TL_INLINE uint32_t tl_packed_groups(tl_packed_form form) {
  return form.group_shift ? TL_PACKED_CELL_K >> form.group_shift : 0;
}

TL_INLINE tl_packed_form tl_packed_form_of(uint32_t format, uint32_t group_shift, bool zero_points,
                                           bool bf16) {
  tl_packed_form form = {(uint8_t)format, (uint8_t)group_shift, zero_points, bf16, 0, 0};
  const uint32_t each = format == TL_PACKED_INT4    ? (4U + zero_points) * TL_PACKED_PAIRS
                        : format == TL_PACKED_MXFP4 ? (uint32_t)TL_PACKED_COLUMNS
                                                    : (uint32_t)TL_PACKED_BLOCK_SCALE_BYTES;
  form.scale_bytes = (uint16_t)(tl_packed_groups(form) * each);
  form.cell_bytes = (uint16_t)(form.scale_bytes + TL_PACKED_PLANES * tl_packed_plane_bytes(format));
  return form;
}

// ---- Byte offsets in a slice ----

TL_INLINE uint32_t tl_packed_first_cell(tl_packed_form form) {
  return form.group_shift ? 0 : TL_PACKED_COLUMN_SCALE_BYTES + form.zero_points * TL_PACKED_PAIRS;
}

TL_INLINE uint64_t tl_packed_cell_of(tl_packed_form form, uint32_t k) {
  return tl_packed_first_cell(form) + (uint64_t)(k / TL_PACKED_CELL_K) * form.cell_bytes;
}

TL_INLINE uint64_t tl_packed_plane_of(tl_packed_form form, uint32_t k) {
  return tl_packed_cell_of(form, k) + form.scale_bytes +
         (uint64_t)(k % TL_PACKED_CELL_K / TL_PACKED_PLANE_K) * tl_packed_plane_bytes(form.format);
}

TL_INLINE uint64_t tl_packed_slice_bytes(tl_packed_form form, uint32_t k) {
  return k ? tl_packed_plane_of(form, k - 1) + tl_packed_plane_bytes(form.format) : 0;
}

TL_INLINE uint32_t tl_packed_pair_of(uint32_t column) { return column % 64 / 16 * 8 + column % 8; }
TL_INLINE uint32_t tl_packed_side_of(uint32_t column) { return column / 8 % 2; }

TL_INLINE uint32_t tl_packed_column_at(uint32_t pair, uint32_t side) {
  return pair / 8 * 16 + side * 8 + pair % 8;
}

TL_INLINE uint64_t tl_packed_scale_of(tl_packed_form form, uint32_t column, uint32_t k) {
  const uint32_t pair = tl_packed_pair_of(column), side = tl_packed_side_of(column);
  const uint32_t group = k % TL_PACKED_CELL_K >> form.group_shift;
  if (!form.group_shift) {
    return pair * 8 + side * 4;
  }
  return tl_packed_cell_of(form, k) +
         (form.format == TL_PACKED_INT4    ? (group * TL_PACKED_PAIRS + pair) * 4 + side * 2
          : form.format == TL_PACKED_MXFP4 ? pair * 8 + group * 2 + side
                                           : 0);
}

// A byte has the zero points of a pair, the first in its low bits.
TL_INLINE uint64_t tl_packed_zeros_of(tl_packed_form form, uint32_t column, uint32_t k) {
  const uint32_t pair = tl_packed_pair_of(column);
  const uint32_t group = k % TL_PACKED_CELL_K >> form.group_shift;
  return form.group_shift ? tl_packed_cell_of(form, k) + pair +
                                (4 * tl_packed_groups(form) + group) * TL_PACKED_PAIRS
                          : TL_PACKED_COLUMN_SCALE_BYTES + pair;
}

// ---- Codes ----

// A word of a plane, and a place in it. Of four bits, places p and p + 4 are neighbours along k,
// and so the two halves of a register.
typedef struct tl_packed_place {
  uint32_t word, place;
} tl_packed_place;

TL_INLINE tl_packed_place tl_packed_place_of(uint32_t format, uint32_t column, uint32_t k) {
  k %= TL_PACKED_PLANE_K;
  if (format == TL_PACKED_FP8_BOTH) {
    const tl_packed_place found = {
        ((column % TL_PACKED_COLUMNS / 8 * 2 + k / 16) * 8 + column % 8) * 4 + k / 4 % 4, k % 4};
    return found;
  }
  // A thread's registers alternate between its columns.
  const uint32_t thread = tl_packed_pair_of(column) * 4 + k / 2 % 4;
  const uint32_t reg = k / 8 * 2 + tl_packed_side_of(column);
  const bool fp8 = format == TL_PACKED_FP8;
  const tl_packed_place found = {fp8 ? thread * 4 + reg / 2 : thread * 2 + reg / 4,
                                 fp8 ? reg % 2 * 2 + k % 2 : reg % 4 + k % 2 * 4};
  return found;
}

// An e2m1 code is spread over its 16 bits, so that shifts and masks give a bf16.
TL_INLINE uint32_t tl_packed_e2m1_sign(uint32_t place) {
  return place / 4 * 16 + (0xedcfU >> place % 4 * 4 & 15);
}

TL_INLINE uint32_t tl_packed_e2m1_magnitude(uint32_t place) {
  return place / 4 * 16 + (0x9036U >> place % 4 * 4 & 15);
}

TL_INLINE uint32_t tl_packed_insert(uint32_t format, uint32_t place, uint32_t code) {
  return format == TL_PACKED_MXFP4
             ? code / 8 << tl_packed_e2m1_sign(place) | code % 8 << tl_packed_e2m1_magnitude(place)
             : code << place * (format == TL_PACKED_INT4 ? 4 : 8);
}

TL_INLINE uint32_t tl_packed_extract(uint32_t format, uint32_t place, uint32_t word) {
  if (format == TL_PACKED_MXFP4) {
    return (word >> tl_packed_e2m1_sign(place) & 1) * 8 +
           (word >> tl_packed_e2m1_magnitude(place) & 7);
  }
  return format == TL_PACKED_INT4 ? word >> place * 4 & 15 : word >> place * 8 & 255;
}

// The exponent 255 gives infinity, and packing makes its codes 0, so its weights are NaN.
TL_INLINE float tl_packed_mxfp4(uint32_t code, uint32_t exponent) {
  const float magnitude = (float)(0xc8643210U >> code % 8 * 4 & 15) / 2;
  return (code & 8 ? -magnitude : magnitude) * tl_float_of(exponent ? exponent << 23 : 1 << 22);
}

// The weight that a matmul uses. `slice` is the column's own.
TL_INLINE float tl_packed_weight(tl_packed_form form, const char *slice, uint32_t column,
                                 uint32_t k) {
  const tl_packed_place at = tl_packed_place_of(form.format, column, k);
  const uint32_t code = tl_packed_extract(
      form.format, at.place, ((const uint32_t *)(slice + tl_packed_plane_of(form, k)))[at.word]);
  const char *scale = slice + tl_packed_scale_of(form, column, k);
  float weight = 0;
  if (form.format == TL_PACKED_INT4) {
    const uint32_t zero = form.zero_points ? (uint8_t)slice[tl_packed_zeros_of(form, column, k)] >>
                                                     tl_packed_side_of(column) * 4 &
                                                 15
                                           : (uint32_t)TL_PACKED_SYMMETRIC_ZERO;
    weight = ((float)code - (float)zero) * (form.group_shift
                                                ? tl_half_widen(form.bf16, *(const uint16_t *)scale)
                                                : *(const float *)scale);
  } else if (form.format == TL_PACKED_MXFP4) {
    weight = tl_packed_mxfp4(code, (uint8_t)*scale);
  } else {
    weight = tl_e4m3_widen(code) * *(const float *)scale;
  }
  return form.group_shift && form.format != TL_PACKED_FP8_BOTH
             ? tl_half_widen(form.bf16, tl_half_narrow(form.bf16, weight))
             : weight;
}

#endif  // KERNELS_COMMON_PACKED_H_
