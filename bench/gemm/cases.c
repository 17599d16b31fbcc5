#include "bench/gemm/cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/csv.h"
#include "bench/common/file.h"
#include "bench/gemm/values.h"

gemm_problem gemm_problem_make(uint64_t m, uint64_t n, uint64_t k, tl_type type, tl_layout a_layout,
                               tl_layout b_layout) {
  return (gemm_problem){
      m, n, k, type, a_layout, b_layout, 1.0F, false, a_layout == TL_ROW_MAJOR ? k : m, GEMM_PLAIN};
}

bool gemm_case_is_narrow(const gemm_case *work) {
  for (size_t i = 0; i < work->count; ++i) {
    if (work->problems[i].format) return true;
  }
  return false;
}

gemm_totals gemm_case_totals(const gemm_case *work) {
  gemm_totals totals = {0};
  for (size_t i = 0; i < work->count; ++i) {
    const gemm_problem *problem = &work->problems[i];
    totals.flops += 2.0 * (double)problem->m * (double)problem->n * (double)problem->k;
    totals.input_bytes += (double)gemm_a_bytes(problem) + (double)gemm_b_bytes(problem);
    totals.output_bytes += (double)gemm_c_bytes(problem);
  }
  return totals;
}

static void add_problems(gemm_case *work, gemm_problem problem, size_t count) {
  work->problems = bench_resize(work->problems, work->count + count, sizeof(gemm_problem));
  for (size_t i = 0; i < count; ++i) work->problems[work->count++] = problem;
}

static gemm_case *add_case(gemm_cases *cases, gemm_case work) {
  cases->items = bench_resize(cases->items, cases->count + 1, sizeof(gemm_case));
  cases->items[cases->count] = work;
  return &cases->items[cases->count++];
}

static void free_case(gemm_case *work) {
  free(work->name);
  free(work->fresh_name);
  free(work->problems);
}

void gemm_cases_free(gemm_cases *cases) {
  for (size_t i = 0; i < cases->count; ++i) free_case(&cases->items[i]);
  free(cases->items);
  *cases = (gemm_cases){0};
}

// ---- Built in ----

typedef enum traits { PLAIN, WITH_FRESH, MEMORY_BOUND } traits;

static char *concatenate(const char *first, const char *second) {
  const size_t size = strlen(first) + strlen(second) + 1;
  char *text = bench_alloc(size, 1);
  snprintf(text, size, "%s%s", first, second);
  return text;
}

static gemm_case *start_case(gemm_cases *cases, const char *name, traits kind) {
  const gemm_case work = {.name = concatenate(name, ""),
                          .fresh_name = kind == WITH_FRESH ? concatenate(name, "_fresh") : NULL,
                          .memory_bound = kind == MEMORY_BOUND};
  return add_case(cases, work);
}

static gemm_problem f32_nn(uint64_t m, uint64_t n, uint64_t k) {
  return gemm_problem_make(m, n, k, TL_F32, TL_ROW_MAJOR, TL_ROW_MAJOR);
}

static gemm_problem bf16_nt(uint64_t m, uint64_t n, uint64_t k) {
  return gemm_problem_make(m, n, k, TL_BF16, TL_ROW_MAJOR, TL_TRANSPOSED);
}

static void add_ragged(gemm_case *work, gemm_problem (*make)(uint64_t, uint64_t, uint64_t)) {
  for (uint64_t i = 0; i < 256; ++i) {
    const uint64_t m = 8 * (1 + 7 * i % 32);
    const uint64_t n = 8 * (1 + (13 * i + i / 32) % 32);
    const uint64_t k = 8 * (1 + (29 * i + 3 * (i / 32)) % 32);
    add_problems(work, make(m, n, k), 1);
  }
}

static void add_experts(gemm_case *work, uint64_t fewest_rows, uint64_t step, uint64_t spread) {
  for (uint64_t i = 0; i < 64; ++i) {
    add_problems(work, bf16_nt(fewest_rows + step * i % spread, 1408, 2048), 1);
  }
}

static void add_decode_chain(gemm_case *work, uint64_t m) {
  static const uint64_t kLayer[4][2] = {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}};
  work->ordered = true;
  for (size_t i = 0; i < 8 * BENCH_COUNT(kLayer); ++i) {
    const uint64_t *shape = kLayer[i % BENCH_COUNT(kLayer)];
    gemm_problem problem = bf16_nt(m, shape[0], shape[1]);
    // This keeps the variance, so that the last output is as large as the first.
    problem.alpha = (float)(1 / sqrt((double)problem.k * GEMM_MEAN_SQUARE));
    problem.chained = i > 0;
    if (problem.chained) problem.lda = work->problems[i - 1].n;
    add_problems(work, problem, 1);
  }
}

void gemm_cases_add_built_in(gemm_cases *cases) {
  add_problems(start_case(cases, "small_uniform", WITH_FRESH), f32_nn(60, 80, 90), 40);
  add_ragged(start_case(cases, "ragged_f32", WITH_FRESH), f32_nn);
  add_ragged(start_case(cases, "ragged_bf16", WITH_FRESH), bf16_nt);
  add_experts(start_case(cases, "moe_decode", MEMORY_BOUND), 1, 37, 32);
  add_experts(start_case(cases, "moe_prefill", PLAIN), 64, 149, 640);
  add_decode_chain(start_case(cases, "decode_m1", MEMORY_BOUND), 1);
  add_decode_chain(start_case(cases, "decode_m16", MEMORY_BOUND), 16);
  add_decode_chain(start_case(cases, "decode_m64", MEMORY_BOUND), 64);
  add_problems(start_case(cases, "square_2048", PLAIN), bf16_nt(2048, 2048, 2048), 1);
  add_problems(start_case(cases, "square_4096", PLAIN), bf16_nt(4096, 4096, 4096), 1);
  add_problems(start_case(cases, "square_8192", PLAIN), bf16_nt(8192, 8192, 8192), 1);
  add_problems(start_case(cases, "square_f32", PLAIN), f32_nn(4096, 4096, 4096), 1);
}

// ---- Shape files ----

enum { COLUMN_M, COLUMN_N, COLUMN_K, COLUMN_TYPE, COLUMN_LAYOUT, COLUMN_COUNT };
static const char *const kColumns[] = {"m", "n", "k", "type", "layout", "count"};
static const char *const kLayouts[] = {"nn", "nt", "tn", "tt"};

// By tl_type, and from bf16 on by gemm_format.
static const char *const kTypes[] = {"f32",   "f16",  "bf16", "int4",
                                     "mxfp4", "fp8w", "fp8",  "fp8block"};

const char *gemm_format_name(gemm_format format) { return kTypes[TL_BF16 + format]; }

static bool add_row(void *context, const char *const *fields, bench_error *error) {
  gemm_case *work = context;
  uint64_t sizes[3];
  for (size_t i = COLUMN_M; i <= COLUMN_K; ++i) {
    if (!bench_parse_number(kColumns[i], fields[i], INT32_MAX, &sizes[i], error)) return false;
  }
  size_t type = 0;
  size_t layout = 0;
  uint64_t count = 0;
  if (!bench_parse_choice("type", fields[COLUMN_TYPE], kTypes, BENCH_COUNT(kTypes), &type, error) ||
      !bench_parse_choice("layout", fields[COLUMN_LAYOUT], kLayouts, BENCH_COUNT(kLayouts), &layout,
                          error) ||
      !bench_parse_number("count", fields[COLUMN_COUNT], GEMM_MAX_PROBLEMS, &count, error)) {
    return false;
  }
  if (work->count + count > GEMM_MAX_PROBLEMS) {
    return bench_refuse(error, "the counts add up to more than the limit of %d", GEMM_MAX_PROBLEMS);
  }
  const gemm_format format = type > TL_BF16 ? (gemm_format)(type - TL_BF16) : GEMM_PLAIN;
  if (format && strcmp(kLayouts[layout], "nt") != 0) {
    return bench_refuse(error, "the layout is %s, but %s needs nt", kLayouts[layout], kTypes[type]);
  }
  gemm_problem problem =
      gemm_problem_make(sizes[COLUMN_M], sizes[COLUMN_N], sizes[COLUMN_K], (tl_type)(type - format),
                        kLayouts[layout][0] == 't' ? TL_TRANSPOSED : TL_ROW_MAJOR,
                        kLayouts[layout][1] == 't' ? TL_TRANSPOSED : TL_ROW_MAJOR);
  problem.format = format;
  add_problems(work, problem, count);
  return true;
}

bool gemm_cases_add_file(gemm_cases *cases, const char *path, bench_error *error) {
  gemm_case work = {.name = bench_file_stem(path)};
  bool ok = bench_csv_read(path, kColumns, BENCH_COUNT(kColumns), add_row, &work, error);
  // Even a row whose count is 0 leaves an array.
  if (ok && !work.problems) ok = bench_refuse(error, "%s: no rows follow the header", path);
  if (ok) {
    add_case(cases, work);
  } else {
    free_case(&work);
  }
  return ok;
}
