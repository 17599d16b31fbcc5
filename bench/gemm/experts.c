// A point is one model at one count of tokens. Each side runs a list of the same few routings, one
// after another, so that even one token's experts are not in L2.
#include "bench/gemm/experts.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "bench/common/progress.h"
#include "bench/gemm/layers.h"
#include "bench/gemm/routing.h"
#include "bench/gemm/summary.h"

#define TURN_SECONDS 0.012

enum { ELEMENT = 2, MOST_ROUTINGS = 8, CHECKED_COLUMNS = 8, MODELS = 2, TOKEN_COUNTS = 6 };
typedef enum side { KNOWN, GROUPED, LAYER, SIDES } side;

// The operands' numbers among the filler's problems.
enum { UP, DOWN };

typedef struct workload {
  gemm_rig *rig;
  gemm_model model;
  tl_buffer *up, *down;

  uint64_t tokens;
  tl_buffer *input, *output;
  tl_buffer *sorted, *ups, *downs;  // A row for each token and expert chosen, in order of expert.
  gemm_routing last;
} workload;

static tl_buffer *upload(const workload *work, const void *data, uint64_t size) {
  tl_buffer *buffer = bench_device_alloc(work->rig->device, size);
  tl_list *list = bench_device_begin(work->rig->device);
  BENCH_TRY(tl_list_upload_borrowed(list, buffer, 0, data, size));
  bench_device_finish(work->rig->device, list);
  return buffer;
}

// With no gate between them, the down projection reads the first half of each row of ups.
static tl_matmul projection(const workload *work, bool down, uint64_t expert, uint64_t first_row,
                            uint64_t rows) {
  const uint64_t hidden = work->model.hidden, inner = work->model.inner;
  tl_matmul matmul =
      down ? tl_matmul_make(TL_BF16, rows, hidden, inner, work->ups, work->down, work->downs)
           : tl_matmul_make(TL_BF16, rows, 2 * inner, hidden, work->sorted, work->up, work->ups);
  matmul.a.ld = down ? 2 * inner : hidden;
  matmul.a.offset = first_row * matmul.a.ld * ELEMENT;
  matmul.b.layout = TL_TRANSPOSED;
  matmul.b.offset = expert * matmul.b.stride * ELEMENT;
  matmul.c.offset = first_row * matmul.n * ELEMENT;
  return matmul;
}

static void record(const workload *work, const gemm_routing *routing, gemm_batch *sides) {
  const gemm_model model = work->model;
  const uint64_t pairs = work->tokens * model.chosen;
  tl_buffer *offsets = upload(work, routing->offsets, model.experts * sizeof(int32_t));
  for (int down = 0; down < 2; ++down) {
    for (uint64_t expert = 0; expert < model.experts; ++expert) {
      const uint64_t first = gemm_routing_start(routing, expert);
      const tl_matmul known =
          projection(work, down, expert, first, routing->offsets[expert] - first);
      BENCH_TRY(tl_list_matmul(sides[KNOWN].recorded, &known));
    }
    tl_matmul grouped = projection(work, down, 0, 0, pairs);
    grouped.groups = (tl_row_groups){offsets, .count = model.experts};
    BENCH_TRY(tl_list_matmul(sides[GROUPED].recorded, &grouped));
  }
  tl_experts layer = tl_experts_make(TL_BF16, work->tokens, model.hidden, model.inner,
                                     model.experts, model.chosen);
  layer.input.buffer = work->input;
  layer.output.buffer = work->output;
  layer.up.buffer = work->up;
  layer.down.buffer = work->down;
  layer.ids.buffer = upload(work, routing->ids, pairs * sizeof(int32_t));
  layer.weights.buffer = upload(work, routing->weights, pairs * sizeof(float));
  BENCH_TRY(tl_list_experts(sides[LAYER].recorded, &layer));
  tl_buffer_release(layer.ids.buffer);
  tl_buffer_release(layer.weights.buffer);
  tl_buffer_release(offsets);
}

// ---- The check, of the last token against float64 ----

static float *read_row(const workload *work, tl_buffer *buffer, uint64_t row, uint64_t columns) {
  uint16_t *stored = bench_alloc(columns, ELEMENT);
  float *values = bench_alloc(columns, sizeof(float));
  tl_list *list = bench_device_begin(work->rig->device);
  BENCH_TRY(tl_list_download(list, stored, buffer, row * columns * ELEMENT, columns * ELEMENT));
  bench_device_finish(work->rig->device, list);
  for (uint64_t i = 0; i < columns; ++i) values[i] = gemm_element(stored, TL_BF16, i);
  free(stored);
  return values;
}

// A sum, and the sum of its terms' squares.
typedef struct dot {
  double sum, squares;
} dot;

static void add_dot(const workload *work, int stack, uint64_t weight_row, const float *row,
                    uint64_t k, double scale, dot *total) {
  gemm_values *values = &work->rig->values;
  const void *block = gemm_values_block(values, TL_BF16);
  const uint64_t start = gemm_values_start(values, stack, GEMM_B) + weight_row * k;
  for (uint64_t i = 0; i < k; ++i) {
    const double term = scale * row[i] * gemm_element(block, TL_BF16, (start + i) % values->period);
    total->sum += term;
    total->squares += term * term;
  }
}

// Each term has been rounded to bf16 a few times, and so has the sum.
static bool is_near(float got, dot wanted) {
  return fabs(got - wanted.sum) <= 0.04 * sqrt(wanted.squares) + fabs(wanted.sum) / 128;
}

static uint64_t checked_column(uint64_t i, uint64_t columns) {
  return i * (columns - 1) / (CHECKED_COLUMNS - 1);
}

// The last token is the last row of each of its experts. Adds that expert's share to `outputs`.
static bool check_choice(const workload *work, uint64_t pair, dot *outputs) {
  const uint64_t hidden = work->model.hidden, inner = work->model.inner;
  const uint64_t expert = work->last.ids[pair], row = work->last.offsets[expert] - 1;
  float *input = read_row(work, work->sorted, row, hidden),
        *ups = read_row(work, work->ups, row, 2 * inner);
  float *downs = read_row(work, work->downs, row, hidden),
        *gated = bench_alloc(inner, sizeof(float));
  for (uint64_t i = 0; i < inner; ++i) gated[i] = ups[i] / (1 + expf(-ups[i])) * ups[inner + i];
  bool right = true;
  for (uint64_t i = 0; i < CHECKED_COLUMNS; ++i) {
    const uint64_t up_column = checked_column(i, 2 * inner), column = checked_column(i, hidden);
    dot up = {0}, down = {0};
    add_dot(work, UP, expert * 2 * inner + up_column, input, hidden, 1, &up);
    add_dot(work, DOWN, expert * hidden + column, ups, inner, 1, &down);
    add_dot(work, DOWN, expert * hidden + column, gated, inner, work->last.weights[pair],
            &outputs[i]);
    right &= is_near(ups[up_column], up) && is_near(downs[column], down);
  }
  free(input);
  free(ups);
  free(downs);
  free(gated);
  return right;
}

// The layer is judged by the ups that the side before it left.
static bool check(const workload *work, side which, gemm_batch *batch) {
  const uint64_t chosen = work->model.chosen, token = work->tokens - 1,
                 row_bytes = work->model.hidden * ELEMENT;
  tl_buffer *const written[] = {work->output, work->ups, work->downs};
  tl_list *before = bench_device_begin(work->rig->device);
  for (size_t i = 0; i < (which == LAYER ? 1 : BENCH_COUNT(written)); ++i) {
    BENCH_TRY(tl_list_fill(before, written[i], 0, tl_buffer_size(written[i]),
                           &(unsigned char){GEMM_POISON}, 1));
  }
  for (uint64_t pair = token * chosen; pair < work->tokens * chosen; ++pair) {
    const uint64_t row = work->last.offsets[work->last.ids[pair]] - 1;
    BENCH_TRY(tl_list_copy(before, work->sorted, row * row_bytes, work->input, token * row_bytes,
                           row_bytes));
  }
  bench_device_finish(work->rig->device, before);
  gemm_batch_run(batch, 1);
  dot outputs[CHECKED_COLUMNS] = {{0}};
  bool right = true;
  for (uint64_t pair = token * chosen; pair < work->tokens * chosen; ++pair)
    right &= check_choice(work, pair, outputs);
  float *output = read_row(work, work->output, token, work->model.hidden);
  for (uint64_t i = 0; which == LAYER && i < CHECKED_COLUMNS; ++i) {
    right &= is_near(output[checked_column(i, work->model.hidden)], outputs[i]);
  }
  free(output);
  return right;
}

// ---- Measuring ----

static void measure(workload *work, bench_report *report, gemm_point *out_grouped,
                    gemm_point *out_layer) {
  gemm_rig *rig = work->rig;
  const gemm_model model = work->model;
  const uint64_t pairs = work->tokens * model.chosen, row_bytes = model.hidden * ELEMENT;
  const double expert_elements = 3.0 * (double)(model.hidden * model.inner);
  bench_progress("%s, %" PRIu64 " tokens", model.name, work->tokens);
  gemm_filler filler = gemm_filler_begin(rig->device, NULL, &rig->values);
  work->input = gemm_filler_operand(&filler, 0, GEMM_A, TL_BF16, work->tokens * row_bytes);
  work->sorted = gemm_filler_operand(&filler, 1, GEMM_A, TL_BF16, pairs * row_bytes);
  gemm_filler_finish(&filler);
  work->output = bench_device_alloc(rig->device, work->tokens * row_bytes);
  work->ups = bench_device_alloc(rig->device, pairs * 2 * model.inner * ELEMENT);
  work->downs = bench_device_alloc(rig->device, pairs * row_bytes);

  gemm_batch sides[SIDES];
  bench_contender contenders[SIDES];
  for (side i = 0; i < SIDES; ++i) {
    sides[i] = (gemm_batch){rig->device, .recorded = bench_device_begin(rig->device),
                            .spins = !bench_device_is_emulated(rig->device)};
    contenders[i] = (bench_contender){.run = gemm_batch_run, .context = &sides[i]};
  }
  uint64_t random = work->tokens;
  double routings = 0, bytes = 0;
  do {
    gemm_routing_free(&work->last);
    work->last = gemm_routing_make(&model, work->tokens, &random);
    record(work, &work->last, sides);
    bytes += (double)work->last.busy * expert_elements * ELEMENT;
  } while (++routings < MOST_ROUTINGS && bytes < 2 * GEMM_COLD_BYTES);
  bench_time_in_turns(contenders, SIDES, BENCH_MIN_REPEATS + 1,
                      rig->turn_seconds > 0 ? rig->turn_seconds : TURN_SECONDS);

  const bool peer_right = check(work, KNOWN, &sides[KNOWN]);
  for (side i = GROUPED; i < SIDES; ++i) {
    gemm_point *point = i == GROUPED ? out_grouped : out_layer;
    *point = (gemm_point){bench_cell_format("%s_%s_%" PRIu64, i == GROUPED ? "grouped" : "experts",
                                            model.name, work->tokens),
                          contenders[i].seconds * 1e6 / routings,
                          contenders[KNOWN].seconds * 1e6 / routings,
                          check(work, i, &sides[i]) && peer_right};
    gemm_summary_add_point(report, point, "known rows", 2 * (double)pairs * expert_elements,
                           bytes / routings);
  }
  for (side i = 0; i < SIDES; ++i) tl_list_release(sides[i].recorded);
  tl_buffer *const buffers[] = {work->input, work->sorted, work->output, work->ups, work->downs};
  for (size_t i = 0; i < BENCH_COUNT(buffers); ++i) tl_buffer_release(buffers[i]);
  bench_device_trim(rig->device);
}

static void measure_dense_rows(gemm_rig *rig, bench_report *report) {
  gemm_grid grid;
  bench_error error;
  const bool emulated = bench_device_is_emulated(rig->device);
  if (!gemm_grid_make(&(gemm_grid_options){0}, emulated, &grid, &error))
    bench_exit(BENCH_EXIT_FAILED, "%s", error.message);
  static const uint64_t rows[2][5] = {{1, 8, 64, 192, 512}, {1, 2, 8, 17, 24}};
  enum { LAYERS = 4, ROWS = BENCH_COUNT(rows[0]) };
  gemm_point points[LAYERS * ROWS];
  for (size_t i = 0; i < LAYERS; ++i) {
    const gemm_layer layer = grid.layers[i];
    gemm_layers_measure_device_rows(rig, layer, rows[emulated], ROWS, &points[i * ROWS]);
    const double elements = (double)(layer.n * layer.k);
    for (size_t j = 0; j < ROWS; ++j)
      gemm_summary_add_point(report, &points[i * ROWS + j], "known rows",
                             2 * (double)rows[emulated][j] * elements, elements * ELEMENT);
  }
  gemm_summary_add_mean(report, "dense_rows", "known rows", points, BENCH_COUNT(points));
}

void gemm_experts_run(gemm_rig *rig, bench_report *report) {
  static const gemm_model models[2][MODELS] = {
      {{"qwen3", 128, 8, 2048, 768}, {"mixtral", 8, 2, 4096, 14336}},
      {{"qwen3", 16, 4, 32, 16}, {"mixtral", 4, 2, 32, 56}}};
  static const uint64_t tokens[2][TOKEN_COUNTS] = {{1, 8, 64, 512, 4096, 16384},
                                                   {1, 2, 4, 8, 16, 32}};
  const bool emulated = bench_device_is_emulated(rig->device);
  if (emulated)
    bench_report_note(report,
                      "On the emulator the models and the counts of tokens are scaled down.");
  gemm_require_memory(rig->device, "--experts", emulated ? 0 : 8e9, 0);
  gemm_summary_start(report);
  gemm_point grouped[MODELS * TOKEN_COUNTS], layers[MODELS * TOKEN_COUNTS];
  for (size_t i = 0; i < MODELS; ++i) {
    workload work = {rig, models[emulated][i], .up = NULL};
    const uint64_t down_bytes = work.model.experts * work.model.hidden * work.model.inner * ELEMENT;
    gemm_filler filler = gemm_filler_begin(rig->device, NULL, &rig->values);
    work.up = gemm_filler_operand(&filler, UP, GEMM_B, TL_BF16, 2 * down_bytes);
    work.down = gemm_filler_operand(&filler, DOWN, GEMM_B, TL_BF16, down_bytes);
    gemm_filler_finish(&filler);
    for (size_t j = 0; j < TOKEN_COUNTS; ++j) {
      work.tokens = tokens[emulated][j];
      measure(&work, report, &grouped[i * TOKEN_COUNTS + j], &layers[i * TOKEN_COUNTS + j]);
    }
    gemm_routing_free(&work.last);
    tl_buffer_release(work.up);
    tl_buffer_release(work.down);
  }
  measure_dense_rows(rig, report);
  gemm_summary_add_mean(report, "grouped", "known rows", grouped, BENCH_COUNT(grouped));
  gemm_summary_add_lowest(report, "grouped_lowest", "known rows", grouped, BENCH_COUNT(grouped));
  gemm_summary_add_mean(report, "experts", "known rows", layers, BENCH_COUNT(layers));
  gemm_summary_add_lowest(report, "experts_lowest", "known rows", layers, BENCH_COUNT(layers));
}
