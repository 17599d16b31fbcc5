#include "kernels/twins/tile.h"

#include <assert.h>
#include <string.h>

#include "base/math.h"
#include "kernels/common/finish.h"
#include "kernels/twins/element.h"

// A tile is computed in cubes of this side, and those in patches that fit the CPU's registers.
enum { SIDE = 64, PATCH_ROWS = 4, PATCH_COLUMNS = 8, MOST_ROWS = 256 };

typedef float vector __attribute__((vector_size(16)));

typedef union square {
  float values[SIDE][SIDE];
  vector vectors[SIDE][SIDE / 4];
} square;

// A tile's part of an operand in host memory. Steps are in bytes; `across` runs along m for A and C
// and along n for B, and `along` runs along k, or along n for C.
typedef struct view {
  char *first;
  uint64_t across, along;
  tl_type type;
  bool tf32;
  const char *const *lines;  // Of a gathered A, in place of `first` and `across`.

  // Of a packed B, `first` is a slice, the steps are a column's and a slice's, and `skipped`
  // columns come before the tile's. Of an FP8 A, `scales` is for its first row.
  const tl_gemm_extras *narrow;
  uint32_t skipped;
  const char *scales;
} view;

static inline char *element_of(const view *matrix, uint64_t across, uint64_t along) {
  char *line =
      matrix->lines ? (char *)matrix->lines[across] : matrix->first + across * matrix->across;
  return line + along * matrix->along;
}

static float load_narrow(const view *matrix, uint32_t across, uint32_t k) {
  if (matrix->scales) {
    return tl_e4m3_widen(*(const uint8_t *)element_of(matrix, across, k)) *
           tl_twin_element(TL_F32,
                           matrix->scales + tl_gemm_a_scale_offset(matrix->narrow, across, k), 0);
  }
  const uint32_t column = matrix->skipped + across * (uint32_t)matrix->across;
  return tl_packed_weight(matrix->narrow->packed,
                          matrix->first + column / TL_PACKED_COLUMNS * matrix->along, column, k);
}

// Fills `out` as [k][across], with zeros up to a whole patch.
static void pack(view from, uint32_t across, uint32_t extent, uint32_t k, uint32_t depth,
                 square *out) {
  const uint32_t padded = (uint32_t)tl_round_up(extent, PATCH_COLUMNS);
  for (uint32_t i = 0; i < depth; i++) {
    for (uint32_t j = 0; j < padded; j++) {
      const float value = j >= extent ? 0
                          : from.narrow
                              ? load_narrow(&from, across + j, k + i)
                              : tl_twin_element(from.type, element_of(&from, across + j, k + i), 0);
      out->values[i][j] = from.tf32 ? tl_tf32_round(value) : value;
    }
  }
}

// The sanitizers would slow this loop many times over, and it sees only the twin's own squares.
__attribute__((no_sanitize("address", "thread", "undefined"))) static void accumulate(
    const square *a, const square *b, uint32_t rows, uint32_t columns, uint32_t depth,
    square *sums) {
  for (uint32_t row = 0; row < rows; row += PATCH_ROWS) {
    for (uint32_t column = 0; column * 4 < columns; column += PATCH_COLUMNS / 4) {
      vector patch[PATCH_ROWS][2] = {0};
      for (uint32_t k = 0; k < depth; k++) {
#pragma GCC unroll 4
        for (uint32_t i = 0; i < PATCH_ROWS; i++) {
          patch[i][0] += a->values[k][row + i] * b->vectors[k][column];
          patch[i][1] += a->values[k][row + i] * b->vectors[k][column + 1];
        }
      }
#pragma GCC unroll 4
      for (uint32_t i = 0; i < PATCH_ROWS; i++) {
        sums->vectors[row + i][column] += patch[i][0];
        sums->vectors[row + i][column + 1] += patch[i][1];
      }
    }
  }
}

// A gated tile has two of B and of the bias: the gates, and the ups.
typedef struct operands {
  view a, b[2], c, bias[2];
} operands;

static void multiply(const tl_gemm_tile *tile, view a, view b, uint32_t row, uint32_t column,
                     square *out_sums) {
  const uint32_t rows = tl_gemm_at_most(tile->m - row, SIDE);
  const uint32_t columns = tl_gemm_at_most(tile->n - column, SIDE);
  square packed_a, packed_b;
  memset(out_sums, 0, tl_round_up(rows, PATCH_ROWS) * sizeof out_sums->values[0]);
  for (uint32_t k = 0; k < tile->k; k += SIDE) {
    const uint32_t depth = tl_gemm_at_most(tile->k - k, SIDE);
    pack(a, row, rows, k, depth, &packed_a);
    pack(b, column, columns, k, depth, &packed_b);
    accumulate(&packed_a, &packed_b, rows, columns, depth, out_sums);
  }
}

static float bias_at(const view *bias, uint32_t row, uint32_t column) {
  return bias->first ? tl_twin_element(bias->type, element_of(bias, row, column), 0) : 0;
}

static void compute_square(const tl_gemm_tile *tile, const tl_gemm_extras *extras,
                           const operands *views, uint32_t row, uint32_t column) {
  const bool gated = tile->flags & TL_GEMM_GATED;
  square sums[2];
  for (int i = 0; i <= gated; i++) {
    multiply(tile, views->a, views->b[i], row, column, &sums[i]);
  }
  for (uint32_t i = row; i < tile->m && i - row < SIDE; i++) {
    for (uint32_t j = column; j < tile->n && j - column < SIDE; j++) {
      char *at = element_of(&views->c, i, j);
      const float scaled = tile->alpha * sums[0].values[i - row][j - column];
      const float bias = bias_at(&views->bias[0], i, j);
      if (gated) {
        const float up =
            tile->alpha * sums[1].values[i - row][j - column] + bias_at(&views->bias[1], i, j);
        tl_twin_set_element(views->c.type, at, 0,
                            tl_gemm_finish_gated(scaled + bias, up, tile->flags, extras));
      } else {
        const float old = tile->beta != 0 ? tl_twin_element(views->c.type, at, 0) : 0;
        tl_twin_set_element(views->c.type, at, 0,
                            tl_gemm_finish(scaled, tile->beta, old, bias, tile->flags));
      }
    }
  }
}

// A tile's part of an operand in device memory.
typedef struct region {
  uint64_t address, pitch;
  uint32_t across, along;  // In elements.
  bool rows_run_along;
  uint32_t alignment;
  tl_type type;
} region;

// False if the launch has faulted.
static bool open_view(const tl_twin_launch *launch, const region *part, bool write,
                      view *out_view) {
  const uint64_t element = tl_type_bytes(part->type);
  const uint64_t rows = part->rows_run_along ? part->across : part->along;
  const uint64_t width = (part->rows_run_along ? part->along : part->across) * element;
  const uint64_t pitch = rows > 1 ? part->pitch : width;
  if (part->alignment < element || (part->address | (rows > 1 ? pitch : 0)) % part->alignment) {
    launch->fault(launch, "matmul: an operand's rows are less aligned than the table says");
    return false;
  }
  *out_view = (view){launch->touch(launch, part->address, width, rows, pitch, write),
                     part->rows_run_along ? pitch : element, part->rows_run_along ? element : pitch,
                     .type = part->type};
  return out_view->first != NULL;
}

// Views the bias, from a column of B on, as a matrix like C.
static bool open_bias(const tl_twin_launch *launch, const tl_gemm_tile *tile, tl_type input,
                      uint32_t first, view *out_view) {
  const tl_type type = tile->flags & TL_GEMM_F32_BIAS ? TL_F32 : input;
  const bool per_row = tile->flags & TL_GEMM_BIAS_PER_ROW;
  const uint64_t element = tl_type_bytes(type);
  const uint64_t step = element * tl_gemm_gate_column(tile->flags, 1);
  const uint64_t bytes = element + step * ((per_row ? tile->m : tile->n) - 1);
  *out_view = (view){launch->touch(launch, tile->bias + first * element, bytes, 1, bytes, false),
                     per_row ? step : 0, per_row ? 0 : step, .type = type};
  return out_view->first != NULL;
}

static bool open_packed(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                        const tl_gemm_extras *extras, uint32_t first, view *out_view) {
  const uint32_t step = tl_gemm_gate_column(tile->flags, 1), column = tile->first_column + first;
  const uint32_t skipped = column % TL_PACKED_COLUMNS;
  const uint64_t bytes =
      tl_ceil_div(skipped + (tile->n - 1) * step + 1, TL_PACKED_COLUMNS) * tile->b_pitch;
  const uint64_t address = tile->b + column / TL_PACKED_COLUMNS * tile->b_pitch;
  *out_view = (view){launch->touch(launch, address, bytes, 1, bytes, false), step, tile->b_pitch,
                     .narrow = extras, .skipped = skipped};
  return out_view->first != NULL;
}

// The columns of B from `first` on: all of them, or every other one of interleaved weights.
static bool open_b(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                   const tl_gemm_extras *extras, tl_type type, uint32_t first, view *out_view) {
  if (extras->packed.format) {
    return open_packed(launch, tile, extras, first, out_view);
  }
  const bool k_major = tile->flags & TL_GEMM_B_TRANSPOSED;
  const uint32_t element = tl_type_bytes(type), step = tl_gemm_gate_column(tile->flags, 1);
  const region part = {tile->b + first * (k_major ? tile->b_pitch : element),
                       tile->b_pitch,
                       (tile->n - 1) * step + 1,
                       tile->k,
                       k_major,
                       first ? element : tl_gemm_alignment(tile->flags, TL_GEMM_B_ALIGNMENT_SHIFT),
                       type};
  const bool opened = open_view(launch, &part, false, out_view);
  out_view->across *= step;
  return opened;
}

static bool open_a_scales(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                          const tl_gemm_extras *extras, view *a) {
  const uint64_t address = extras->a_scales + tl_gemm_a_scale_offset(extras, tile->first_row, 0);
  const uint64_t bytes = tl_gemm_a_scale_offset(extras, tile->m - 1, tile->k - 1) + sizeof(float);
  a->narrow = extras;
  a->scales = launch->touch(launch, address, bytes, 1, bytes, false);
  return a->scales != NULL;
}

static bool open_a(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                   const tl_gemm_extras *extras, tl_type type, const char **lines, view *out_view) {
  region part = {tile->a,
                 tile->a_pitch,
                 tile->rows ? 1 : tile->m,
                 tile->k,
                 !(tile->flags & TL_GEMM_A_TRANSPOSED),
                 tl_gemm_alignment(tile->flags, TL_GEMM_A_ALIGNMENT_SHIFT),
                 type};
  if (extras->packed.format == TL_PACKED_FP8_BOTH) {
    part.type = TL_F8;
    return open_view(launch, &part, false, out_view) &&
           open_a_scales(launch, tile, extras, out_view);
  }
  if (!tile->rows) {
    return open_view(launch, &part, false, out_view);
  }
  const uint64_t bytes = tile->m * sizeof(uint32_t);
  const uint32_t *indices = launch->touch(launch, tile->rows, bytes, 1, bytes, false);
  for (uint32_t i = 0; indices && i < tile->m; i++) {
    part.address = tile->a + tl_gemm_source_row(extras, indices[i]) * tile->a_pitch;
    if (!open_view(launch, &part, false, out_view)) {
      return false;
    }
    lines[i] = out_view->first;
  }
  out_view->lines = lines;
  return indices != NULL;
}

bool tl_twin_run_tile(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                      const tl_gemm_extras *extras, tl_arithmetic arithmetic) {
  assert(tile->m <= MOST_ROWS);
  const tl_type type = tl_arithmetic_type(arithmetic);
  const uint32_t flags = tile->flags;
  const region c_part = {tile->c,
                         tile->c_pitch,
                         tile->m,
                         tile->n,
                         true,
                         tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT),
                         flags & TL_GEMM_F32_OUTPUT ? TL_F32 : type};
  operands views = {0};
  const char *lines[MOST_ROWS];
  for (uint32_t i = 0; i < (flags & TL_GEMM_GATED ? 2U : 1U); i++) {
    if ((flags & TL_GEMM_BIAS &&
         !open_bias(launch, tile, type, i * tile->up_distance, &views.bias[i])) ||
        (tile->k && !open_b(launch, tile, extras, type, i * tile->up_distance, &views.b[i]))) {
      return false;
    }
  }
  if ((tile->k && !open_a(launch, tile, extras, type, lines, &views.a)) ||
      (tile->beta != 0 && !open_view(launch, &c_part, false, &views.c)) ||
      !open_view(launch, &c_part, true, &views.c)) {
    return false;
  }
  views.a.tf32 = views.b[0].tf32 = views.b[1].tf32 = arithmetic == TL_ARITHMETIC_TF32;
  for (uint32_t row = 0; row < tile->m; row += SIDE) {
    for (uint32_t column = 0; column < tile->n; column += SIDE) {
      compute_square(tile, extras, &views, row, column);
    }
  }
  return true;
}

bool tl_twin_offsets(const tl_twin_launch *launch, const tl_gemm_extras *extras,
                     const int32_t **out_offsets) {
  const uint64_t bytes = extras->groups * sizeof(int32_t);
  *out_offsets = bytes ? launch->touch(launch, extras->offsets, bytes, 1, bytes, false) : NULL;
  return !bytes || *out_offsets;
}

const char *tl_twin_table(const tl_twin_launch *launch, const tl_gemm_header *header) {
  if (header->table % 16) {
    launch->fault(launch, "matmul: the table is misaligned");
    return NULL;
  }
  const uint64_t bytes = tl_gemm_table_bytes(header);
  return header->table ? launch->touch(launch, header->table, bytes, 1, bytes, false)
                       : (const char *)(header + 1);
}
