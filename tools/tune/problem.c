#include "tools/tune/problem.h"

#include <math.h>
#include <stdlib.h>

#include "bench/common/error.h"
#include "bench/common/random.h"

#define LEAST_WEIGHT_BYTES 2e6
#define MOST_WEIGHT_BYTES 1.3e9
#define MOST_MULTIPLY_ADDS 3e11

static double uniform(uint64_t *random) { return (double)(bench_random(random) >> 11) * 0x1p-53; }

// Even on a logarithmic scale, in multiples of `unit`.
static uint32_t between(uint64_t *random, double least, double most, uint32_t unit) {
  return unit * (uint32_t)fmax(1, round(least * pow(most / least, uniform(random)) / unit));
}

static tune_problem draw(uint64_t *random) {
  const double kind = uniform(random), form = uniform(random);
  const uint32_t unit = 64U << bench_random(random) % 5;
  tune_problem problem = {.count = 1,
                          .form = form < 0.1    ? TUNE_ROW_MAJOR
                                  : form > 0.85 ? TUNE_FUSED
                                                : TUNE_LINEAR};
  problem.n = between(random, 768, kind < 0.04 ? 160000 : 36000, unit);
  problem.k = between(random, 768, 24000, unit);
  problem.m = uniform(random) < 0.3 ? between(random, 1, 64, 1) : between(random, 48, 4500, 1);
  if (kind > 0.8) {
    problem.groups = between(random, 8, 256, 8);
    problem.m = between(random, 2, 1500.0 * problem.groups, 2);
    problem.n = between(random, 512, 16000, unit);
    problem.k = between(random, 512, 14000, unit);
    problem.form = form < 0.4 ? TUNE_GATED : TUNE_LINEAR;
  } else if (kind > 0.7) {
    problem.count = between(random, 2, 64, 1);
    problem.n = between(random, 256, 4096, unit);
    problem.k = between(random, 256, 4096, unit);
    problem.form = form < 0.5 ? TUNE_ROW_MAJOR : TUNE_LINEAR;
  }
  if (problem.count == 1 && problem.form != TUNE_ROW_MAJOR && uniform(random) < 0.4) {
    const uint32_t formats = problem.form == TUNE_GATED ? TUNE_FP8 : TUNE_FORMATS;
    problem.format = 1 + (uint32_t)(bench_random(random) % (formats - 1));
  }
  return problem;
}

static tl_packed_form form_of(tune_problem problem) {
  static const uint32_t forms[TUNE_FORMATS][2] = {
      [TUNE_INT4] = {TL_PACKED_INT4, 7},    [TUNE_MXFP4] = {TL_PACKED_MXFP4, 5},
      [TUNE_FP8_WEIGHTS] = {TL_PACKED_FP8}, [TUNE_FP8_BLOCK_WEIGHTS] = {TL_PACKED_FP8, 7},
      [TUNE_FP8] = {TL_PACKED_FP8_BOTH},    [TUNE_FP8_BLOCKS] = {TL_PACKED_FP8_BOTH, 7}};
  const uint32_t *form = forms[problem.format];
  return problem.format ? tl_packed_form_of(form[0], form[1], false, true) : (tl_packed_form){0};
}

static uint64_t matrix_bytes(tune_problem problem) {
  const uint32_t columns = problem.n << (problem.form == TUNE_GATED);
  return problem.format ? tl_gemm_ceil_div(columns, TL_PACKED_COLUMNS) *
                              tl_packed_slice_bytes(form_of(problem), problem.k)
                        : 2ULL * columns * problem.k;
}

uint64_t tune_problem_weight_bytes(tune_problem problem) {
  return (uint64_t)problem.count * (problem.groups ? problem.groups : 1) * matrix_bytes(problem);
}

tune_problem tune_problem_random(uint64_t *random, bool tiny) {
  tune_problem problem;
  double bytes = 0;
  do {
    problem = draw(random);
    bytes = (double)tune_problem_weight_bytes(problem);
  } while (bytes < LEAST_WEIGHT_BYTES || bytes > MOST_WEIGHT_BYTES ||
           (double)problem.count * problem.m * problem.n * problem.k > MOST_MULTIPLY_ADDS ||
           (double)problem.m * problem.count * fmax(problem.n, problem.k) > 2e8);
  if (tiny) {
    problem = (tune_problem){problem.m % 20 + 1,
                             problem.format ? 64 : problem.n / 64 % 20 * 8 + 8,
                             problem.k / 64 % 10 * 16 + 16,
                             problem.count > 1 ? 2 : 1,
                             problem.groups ? 3 : 0,
                             problem.form,
                             problem.format};
  }
  return problem;
}

tl_gemm tune_problem_gemm(tune_problem problem) {
  const bool gated = problem.form == TUNE_GATED, gathers = gated && problem.groups;
  const tl_packed_form packed = form_of(problem);
  const uint64_t ldb = problem.form == TUNE_ROW_MAJOR ? problem.n : problem.k;
  return (tl_gemm){
      .bias = problem.form == TUNE_FUSED,
      .offsets = problem.groups != 0,
      .rows = gathers,
      .a_scales = problem.format >= TUNE_FP8,
      .lda = problem.k,
      .ldb = problem.format ? tl_packed_slice_bytes(packed, problem.k) : ldb,
      .ldc = problem.n,
      .stride_b = problem.groups ? matrix_bytes(problem) / (problem.format ? 1 : 2) : 0,
      .m = problem.m,
      .n = problem.n,
      .k = problem.k,
      .batch = 1,
      .alpha = 1,
      .groups = problem.groups,
      .source_rows = gathers ? (problem.m + 3) / 4 : 0,
      .gating = gated ? TL_GEMM_GATES_FIRST : TL_GEMM_UNGATED,
      .packed = packed,
      .a_scaling = problem.format == TUNE_FP8_BLOCKS ? TL_SCALE_BLOCK : TL_SCALE_TENSOR,
      .input_type = TL_BF16,
      .output_type = TL_BF16,
      .bias_type = TL_BF16,
      .activation = gated || problem.form == TUNE_FUSED ? TL_ACTIVATION_SILU : TL_ACTIVATION_NONE,
      .b_transposed = problem.form != TUNE_ROW_MAJOR};
}

tl_hopper_work tune_problem_work(tune_problem problem) {
  const tl_gemm gemm = tune_problem_gemm(problem), *only = &gemm;
  return tl_hopper_work_of(&(tl_gemm_set){.gemms = &only, .count = problem.count, .alike = true});
}

void tune_problem_offsets(tune_problem problem, uint64_t *random, int32_t *out_offsets) {
  double *ends = bench_alloc(problem.groups, sizeof *ends), total = 0;
  for (uint32_t i = 0; i < problem.groups; ++i) {
    const double normal = 2 * (uniform(random) + uniform(random) + uniform(random) - 1.5);
    ends[i] = total += exp(0.65 * normal);
    out_offsets[i] = 0;
  }
  for (uint32_t row = 0; row < problem.m; ++row) {
    const double drawn = uniform(random) * total;
    for (uint32_t i = problem.groups; i > 0 && ends[i - 1] >= drawn; --i) ++out_offsets[i - 1];
  }
  free(ends);
}
