#include "bench/gemm/checker.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "bench/common/random.h"

// In multiply-adds. A case that costs less than the first is checked in full. Otherwise its
// problems share the second, or the third where every check needs new references.
#define FULL_BUDGET 0x1p30
#define SAMPLED_BUDGET 0x1p28
#define CHAINED_BUDGET 0x1p25

// A sparse checker has this budget for each problem, and samples at most so many rows and columns.
#define SPARSE_BUDGET 0x1p23
enum { SPARSE_ROWS = 32, SPARSE_COLUMNS = 256 };

// An element counts as at least this deep, which bounds the memory for references too.
#define MIN_DEPTH 64

typedef struct sample {
  double expected;
  double tolerance;
} sample;

typedef struct reference {
  void *output;            // All of C, or in a sparse checker its sampled rows.
  uint64_t rows, columns;  // How many of each are sampled.
  sample *samples;         // [rows, columns]
} reference;

struct gemm_checker {
  const gemm_case *work;
  gemm_values *values;
  reference *references;  // One for each problem.
  bool sparse;
  gemm_piece *pieces;
  size_t piece_count;
};

// A matrix as lines of k elements: the rows of A, or the columns of B.
typedef struct lines {
  const void *elements;
  tl_type type;
  uint64_t start, period;
  uint64_t line_step, element_step;
} lines;

// The i-th of `count` indices below `size`: both ends, and between them one from each equal part.
static uint64_t pick(uint64_t i, uint64_t count, uint64_t size) {
  if (i == 0 || count == size) return i;
  if (i == count - 1) return size - 1;
  const uint64_t first = i * size / count;
  const uint64_t width = (i + 1) * size / count - first;
  return first + bench_random(&i) % width;
}

// Returns the line's length as a vector.
static double gather(const lines *matrix, uint64_t line, uint64_t k, float *out_values) {
  uint64_t index = (matrix->start + line * matrix->line_step) % matrix->period;
  const uint64_t step = matrix->element_step % matrix->period;
  double squares = 0;
  for (uint64_t i = 0; i < k; ++i) {
    out_values[i] = gemm_element(matrix->elements, matrix->type, index);
    squares += (double)out_values[i] * out_values[i];
    index += step;
    if (index >= matrix->period) index -= matrix->period;
  }
  return sqrt(squares);
}

static lines lines_of(gemm_checker *checker, size_t index, gemm_operand operand) {
  const gemm_problem *problem = &checker->work->problems[index];
  if (operand == GEMM_A && problem->chained) {
    const void *input = checker->references[index - 1].output;
    return (lines){input, problem->type, 0, UINT64_MAX, problem->lda, 1};
  }
  const uint64_t ld = operand == GEMM_A ? problem->lda : gemm_ldb(problem);
  const bool contiguous =
      operand == GEMM_A ? problem->a_layout == TL_ROW_MAJOR : problem->b_layout == TL_TRANSPOSED;
  return (lines){.elements = gemm_values_block(checker->values, problem->type),
                 .type = problem->type,
                 .start = gemm_values_start(checker->values, index, operand),
                 .period = checker->values->period,
                 .line_step = contiguous ? ld : 1,
                 .element_step = contiguous ? 1 : ld};
}

static double dot(const float *a, const float *b, uint64_t k) {
  double sums[4] = {0};
  uint64_t i = 0;
  for (; i + 4 <= k; i += 4) {
    sums[0] += (double)a[i] * b[i];
    sums[1] += (double)a[i + 1] * b[i + 1];
    sums[2] += (double)a[i + 2] * b[i + 2];
    sums[3] += (double)a[i + 3] * b[i + 3];
  }
  for (; i < k; ++i) sums[0] += (double)a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

// Allows one rounding to the output type, and f32 accumulation in any order, with the truncation
// that tensor cores use. `magnitude` is at least the sum of the products' absolute values.
static double tolerance(const gemm_problem *problem, double expected, double magnitude) {
  static const double kRounding[] = {[TL_F32] = 0x1p-24, [TL_F16] = 0x1p-11, [TL_BF16] = 0x1p-8};
  const double accumulation = magnitude * 0x1p-23 * (4 + sqrt((double)problem->k) / 2);
  const double subnormal = problem->type == TL_F16 ? 0x1p-25 : 0;
  return accumulation + subnormal + (fabs(expected) + accumulation) * kRounding[problem->type];
}

static void compute_reference(gemm_checker *checker, size_t index) {
  const gemm_problem *problem = &checker->work->problems[index];
  const reference *grid = &checker->references[index];
  const uint64_t k = problem->k;
  const lines a = lines_of(checker, index, GEMM_A);
  const lines b = lines_of(checker, index, GEMM_B);
  float *rows = bench_alloc(grid->rows * k, sizeof(float));
  float *column = bench_alloc(grid->columns ? k : 0, sizeof(float));
  double *row_lengths = bench_alloc(grid->rows, sizeof(double));
  for (uint64_t i = 0; i < grid->rows; ++i) {
    row_lengths[i] = gather(&a, pick(i, grid->rows, problem->m), k, rows + i * k);
  }
  for (uint64_t j = 0; j < grid->columns; ++j) {
    const double length = gather(&b, pick(j, grid->columns, problem->n), k, column);
    for (uint64_t i = 0; i < grid->rows; ++i) {
      const double expected = problem->alpha * dot(rows + i * k, column, k);
      const double magnitude = problem->alpha * row_lengths[i] * length;
      grid->samples[i * grid->columns + j] =
          (sample){expected, tolerance(problem, expected, magnitude)};
    }
  }
  free(row_lengths);
  free(column);
  free(rows);
}

static double depth(const gemm_problem *problem) { return fmax((double)problem->k, MIN_DEPTH); }

static void size_grid(const gemm_problem *problem, double budget, reference *grid) {
  if (problem->m == 0 || problem->n == 0) return;
  const double m = (double)problem->m;
  const double n = (double)problem->n;
  const double samples = fmax(budget / depth(problem), 16);
  const double rows = fmin(m, fmax(sqrt(samples), samples / n));
  grid->rows = (uint64_t)rows;
  grid->columns = (uint64_t)fmin(n, ceil(samples / rows));
}

static gemm_checker *allocate_checker(const gemm_case *work, gemm_values *values, bool sparse) {
  gemm_checker *checker = bench_alloc(1, sizeof(*checker));
  *checker = (gemm_checker){
      .work = work,
      .values = values,
      .references = bench_alloc(work->count, sizeof(reference)),
      .sparse = sparse,
      .pieces = bench_alloc(work->count * (sparse ? SPARSE_ROWS : 1), sizeof(gemm_piece))};
  return checker;
}

gemm_checker *gemm_checker_create_sparse(const gemm_case *work, gemm_values *values) {
  gemm_checker *checker = allocate_checker(work, values, true);
  for (size_t i = 0; i < work->count; ++i) {
    const gemm_problem *problem = &work->problems[i];
    assert(!problem->chained);
    reference *grid = &checker->references[i];
    grid->rows = (uint64_t)fmin((double)problem->m, SPARSE_ROWS);
    const double affordable = fmax(SPARSE_BUDGET / depth(problem) / fmax((double)grid->rows, 1), 2);
    grid->columns = (uint64_t)fmin((double)problem->n, fmin(affordable, SPARSE_COLUMNS));
    const uint64_t row_bytes = problem->n * gemm_type_size(problem->type);
    char *output = grid->output = bench_alloc(grid->rows * row_bytes, 1);
    grid->samples = bench_alloc(grid->rows * grid->columns, sizeof(sample));
    for (uint64_t row = 0; row < grid->rows; ++row) {
      checker->pieces[checker->piece_count++] = (gemm_piece){
          i, pick(row, grid->rows, problem->m) * row_bytes, row_bytes, output + row * row_bytes};
    }
    compute_reference(checker, i);
  }
  return checker;
}

gemm_checker *gemm_checker_create(const gemm_case *work, gemm_values *values) {
  gemm_checker *checker = allocate_checker(work, values, false);
  double cost = 0;
  for (size_t i = 0; i < work->count; ++i) {
    const gemm_problem *problem = &work->problems[i];
    cost += (double)problem->m * (double)problem->n * depth(problem);
  }
  for (size_t i = 0; i < work->count; ++i) {
    const gemm_problem *problem = &work->problems[i];
    reference *grid = &checker->references[i];
    const double share = (problem->chained ? CHAINED_BUDGET : SAMPLED_BUDGET) / (double)work->count;
    size_grid(problem, cost <= FULL_BUDGET && !problem->chained ? FULL_BUDGET : share, grid);
    grid->output = bench_alloc(gemm_c_bytes(problem), 1);
    grid->samples = bench_alloc(grid->rows * grid->columns, sizeof(sample));
    checker->pieces[checker->piece_count++] =
        (gemm_piece){i, 0, gemm_c_bytes(problem), grid->output};
    if (!problem->chained) compute_reference(checker, i);
  }
  return checker;
}

void gemm_checker_free(gemm_checker *checker) {
  for (size_t i = 0; i < checker->work->count; ++i) {
    free(checker->references[i].output);
    free(checker->references[i].samples);
  }
  free(checker->references);
  free(checker->pieces);
  free(checker);
}

const gemm_piece *gemm_checker_pieces(const gemm_checker *checker, size_t *out_count) {
  *out_count = checker->piece_count;
  return checker->pieces;
}

// The index of the first infinity or NaN, or `count`.
static uint64_t find_not_finite(const void *elements, tl_type type, uint64_t count) {
  uint64_t i = 0;
  if (type == TL_F32) {
    while (i < count && (~((const uint32_t *)elements)[i] & 0x7f800000)) ++i;
  } else {
    const unsigned exponent = type == TL_F16 ? 0x7c00 : 0x7f80;
    while (i < count && (((const uint16_t *)elements)[i] & exponent) != exponent) ++i;
  }
  return i;
}

static bool check_problem(const gemm_problem *problem, const reference *grid, bool sparse,
                          bench_error *error) {
  const uint64_t held = (sparse ? grid->rows : problem->m) * problem->n;
  const uint64_t bad = find_not_finite(grid->output, problem->type, held);
  if (bad < held) {
    const uint64_t row = sparse ? pick(bad / problem->n, grid->rows, problem->m) : bad / problem->n;
    return bench_refuse(error, "C[%" PRIu64 ",%" PRIu64 "] was not written, or is not finite", row,
                        bad % problem->n);
  }
  for (uint64_t i = 0; i < grid->rows; ++i) {
    const uint64_t row = pick(i, grid->rows, problem->m);
    for (uint64_t j = 0; j < grid->columns; ++j) {
      const uint64_t column = pick(j, grid->columns, problem->n);
      const sample *wanted = &grid->samples[i * grid->columns + j];
      const double actual =
          gemm_element(grid->output, problem->type, (sparse ? i : row) * problem->n + column);
      if (fabs(actual - wanted->expected) <= wanted->tolerance) continue;
      return bench_refuse(error, "C[%" PRIu64 ",%" PRIu64 "] is %.9g, but must be %.9g within %.3g",
                          row, column, actual, wanted->expected, wanted->tolerance);
    }
  }
  return true;
}

bool gemm_checker_check(gemm_checker *checker, bench_error *error) {
  for (size_t i = 0; i < checker->work->count; ++i) {
    const gemm_problem *problem = &checker->work->problems[i];
    if (problem->chained) compute_reference(checker, i);
    if (check_problem(problem, &checker->references[i], checker->sparse, error)) continue;
    return bench_refuse_within(error, "problem %zu (m=%" PRIu64 " n=%" PRIu64 " k=%" PRIu64 ")", i,
                               problem->m, problem->n, problem->k);
  }
  return true;
}
