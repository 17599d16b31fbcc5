#include "kernels/twins/tile.h"

#include <string.h>

#include "base/math.h"
#include "kernels/common/finish.h"
#include "kernels/twins/half.h"

// A tile is computed in cubes of this side, and those in patches that fit the CPU's registers.
enum { SIDE = 64, PATCH_ROWS = 4, PATCH_COLUMNS = 8 };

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
} view;

static inline float load(tl_type type, const char *at) {
  if (type == TL_F32) {
    return *(const float *)at;
  }
  const uint16_t half = *(const uint16_t *)at;
  return type == TL_F16 ? tl_f16_widen(half) : tl_bf16_widen(half);
}

static inline void store(tl_type type, char *at, float value) {
  if (type == TL_F32) {
    *(float *)at = value;
  } else {
    *(uint16_t *)at = type == TL_F16 ? tl_f16_narrow(value) : tl_bf16_narrow(value);
  }
}

// Fills `out` as [k][across], with zeros up to a whole patch.
static void pack(view from, uint32_t across, uint32_t extent, uint32_t k, uint32_t depth,
                 square *out) {
  const uint32_t padded = (uint32_t)tl_round_up(extent, PATCH_COLUMNS);
  for (uint32_t i = 0; i < depth; i++) {
    const char *line = from.first + across * from.across + (k + i) * from.along;
    for (uint32_t j = 0; j < padded; j++) {
      const float value = j < extent ? load(from.type, line + j * from.across) : 0;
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

static void compute_square(const tl_gemm_tile *tile, view a, view b, view c, view bias,
                           uint32_t row, uint32_t column) {
  const uint32_t rows = tl_gemm_at_most(tile->m - row, SIDE);
  const uint32_t columns = tl_gemm_at_most(tile->n - column, SIDE);
  square packed_a, packed_b, sums;
  memset(&sums, 0, tl_round_up(rows, PATCH_ROWS) * sizeof sums.values[0]);
  for (uint32_t k = 0; k < tile->k; k += SIDE) {
    const uint32_t depth = tl_gemm_at_most(tile->k - k, SIDE);
    pack(a, row, rows, k, depth, &packed_a);
    pack(b, column, columns, k, depth, &packed_b);
    accumulate(&packed_a, &packed_b, rows, columns, depth, &sums);
  }
  for (uint32_t i = 0; i < rows; i++) {
    for (uint32_t j = 0; j < columns; j++) {
      char *at = c.first + (row + i) * c.across + (column + j) * c.along;
      const float old = tile->beta != 0 ? load(c.type, at) : 0;
      const float added =
          bias.first
              ? load(bias.type, bias.first + (row + i) * bias.across + (column + j) * bias.along)
              : 0;
      store(c.type, at,
            tl_gemm_finish(tile->alpha * sums.values[i][j], tile->beta, old, added, tile->flags));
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
                     part->type, false};
  return out_view->first != NULL;
}

// Views the bias as a matrix like C.
static bool open_bias(const tl_twin_launch *launch, const tl_gemm_tile *tile, tl_type input,
                      view *out_view) {
  const tl_type type = tile->flags & TL_GEMM_F32_BIAS ? TL_F32 : input;
  const bool per_row = tile->flags & TL_GEMM_BIAS_PER_ROW;
  const uint64_t element = tl_type_bytes(type);
  const uint64_t bytes = element * (per_row ? tile->m : tile->n);
  *out_view = (view){launch->touch(launch, tile->bias, bytes, 1, bytes, false),
                     per_row ? element : 0, per_row ? 0 : element, type, false};
  return out_view->first != NULL;
}

bool tl_twin_run_tile(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                      tl_arithmetic arithmetic) {
  const tl_type type = tl_arithmetic_type(arithmetic);
  const uint32_t flags = tile->flags;
  const region a_part = {tile->a,
                         tile->a_pitch,
                         tile->m,
                         tile->k,
                         !(flags & TL_GEMM_A_TRANSPOSED),
                         tl_gemm_alignment(flags, TL_GEMM_A_ALIGNMENT_SHIFT),
                         type};
  const region b_part = {tile->b,
                         tile->b_pitch,
                         tile->n,
                         tile->k,
                         flags & TL_GEMM_B_TRANSPOSED,
                         tl_gemm_alignment(flags, TL_GEMM_B_ALIGNMENT_SHIFT),
                         type};
  const region c_part = {tile->c,
                         tile->c_pitch,
                         tile->m,
                         tile->n,
                         true,
                         tl_gemm_alignment(flags, TL_GEMM_C_ALIGNMENT_SHIFT),
                         flags & TL_GEMM_F32_OUTPUT ? TL_F32 : type};
  view a = {0}, b = {0}, c = {0}, bias = {0};
  if (flags & TL_GEMM_BIAS && !open_bias(launch, tile, type, &bias)) {
    return false;
  }
  if (tile->k &&
      !(open_view(launch, &a_part, false, &a) && open_view(launch, &b_part, false, &b))) {
    return false;
  }
  if ((tile->beta != 0 && !open_view(launch, &c_part, false, &c)) ||
      !open_view(launch, &c_part, true, &c)) {
    return false;
  }
  a.tf32 = b.tf32 = arithmetic == TL_ARITHMETIC_TF32;
  for (uint32_t row = 0; row < tile->m; row += SIDE) {
    for (uint32_t column = 0; column < tile->n; column += SIDE) {
      compute_square(tile, a, b, c, bias, row, column);
    }
  }
  return true;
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
