// A point is one layer at one row count. An iteration multiplies one A by each copy of the weights
// into one C, so the matmuls run one after another, as a model's do, and none finds its weights in
// L2. The copies hold different values, so the check also shows that the last one came last.
#include "bench/gemm/layers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "bench/common/heat_map.h"
#include "bench/common/progress.h"
#include "bench/gemm/summary.h"
#include "bench/gemm/table.h"

// The upper limit is reached only by weights under 200 KB, which then stay in L2.
enum { MIN_COPIES = 2, MAX_COPIES = 1024 };
enum { ELEMENT_BYTES = 2, NAME_WIDTH = 15, CELL_WIDTH = 6 };

// A grid has hundreds of points, so its turns are shorter than those of the other cases.
#define TURN_SECONDS 0.004
#define TRIAL_TURN_SECONDS 0.001

// One layer's buffers, which serve all of its row counts.
typedef struct operands {
  gemm_layer layer;
  size_t copies;
  tl_buffer *a, *c;
  tl_buffer **weights;
} operands;

// A grid's results, by layer and then by row count.
typedef struct results {
  const gemm_grid *grid;
  gemm_point *points;
} results;

static uint64_t weight_bytes(gemm_layer layer) { return layer.n * layer.k * ELEMENT_BYTES; }

static size_t count_copies(const gemm_rig *rig, gemm_layer layer) {
  if (bench_device_is_emulated(rig->device)) return MIN_COPIES;
  const double copies = ceil(GEMM_COLD_BYTES / (double)weight_bytes(layer));
  return (size_t)fmin(fmax(copies, MIN_COPIES), MAX_COPIES);
}

static uint64_t most_rows(const gemm_grid *grid) {
  uint64_t most = 0;
  for (size_t i = 0; i < grid->row_count; ++i) most = grid->rows[i] > most ? grid->rows[i] : most;
  return most;
}

static bench_cell name_layer(gemm_layer layer) {
  return bench_cell_format("%" PRIu64 " x %" PRIu64, layer.n, layer.k);
}

static void require_room(const gemm_rig *rig, gemm_layer layer, uint64_t rows) {
  const double bytes = (double)count_copies(rig, layer) * (double)weight_bytes(layer) +
                       (double)rows * (double)(layer.n + layer.k) * ELEMENT_BYTES;
  const bench_cell name = name_layer(layer);
  gemm_require_memory(rig->device, name.text, bytes, 0);
}

static operands make_operands(gemm_rig *rig, gemm_layer layer, uint64_t rows) {
  operands made = {.layer = layer, .copies = count_copies(rig, layer)};
  gemm_filler filler = gemm_filler_begin(rig->device, NULL, &rig->values);
  made.a = gemm_filler_operand(&filler, 0, GEMM_A, TL_BF16, rows * layer.k * ELEMENT_BYTES);
  made.c = bench_device_alloc(rig->device, rows * layer.n * ELEMENT_BYTES);
  made.weights = bench_alloc(made.copies, sizeof(tl_buffer *));
  // The last copy has the values of problem 0, which is the one that the checker knows.
  for (size_t i = 0; i < made.copies; ++i) {
    made.weights[i] =
        gemm_filler_operand(&filler, made.copies - 1 - i, GEMM_B, TL_BF16, weight_bytes(layer));
  }
  gemm_filler_finish(&filler);
  return made;
}

static void free_operands(gemm_rig *rig, operands *buffers) {
  for (size_t i = 0; i < buffers->copies; ++i) tl_buffer_release(buffers->weights[i]);
  free(buffers->weights);
  tl_buffer_release(buffers->a);
  tl_buffer_release(buffers->c);
  bench_device_trim(rig->device);
}

// The matmuls of one point. It must not move, since its parts point to each other.
typedef struct chain {
  gemm_case work, last;
  gemm_batch batch;
  gemm_checker *checker;
} chain;

// With `rows`, the list is recorded for all of the operands' rows, and reads m there.
static void record_chain(const operands *buffers, uint64_t m, tl_buffer *rows,
                         tl_matmul *out_matmuls, tl_list *list) {
  const gemm_layer layer = buffers->layer;
  for (size_t i = 0; i < buffers->copies; ++i) {
    tl_matmul *matmul = &out_matmuls[i];
    *matmul =
        tl_matmul_make(TL_BF16, m, layer.n, layer.k, buffers->a, buffers->weights[i], buffers->c);
    matmul->b.layout = TL_TRANSPOSED;
    matmul->groups = (tl_row_groups){rows, .count = rows != NULL};
    BENCH_TRY(tl_list_matmul(list, matmul));
  }
}

static void make_chain(gemm_rig *rig, const operands *buffers, uint64_t m, char *name, chain *out) {
  gemm_problem *problems = bench_alloc(buffers->copies, sizeof(gemm_problem));
  for (size_t i = 0; i < buffers->copies; ++i) {
    problems[i] = gemm_problem_make(m, buffers->layer.n, buffers->layer.k, TL_BF16, TL_ROW_MAJOR,
                                    TL_TRANSPOSED);
  }
  out->work =
      (gemm_case){.name = name, .problems = problems, .count = buffers->copies, .ordered = true};
  out->last = (gemm_case){.name = name, .problems = problems, .count = 1};
  out->batch = (gemm_batch){.device = rig->device,
                            .work = &out->work,
                            .matmuls = bench_alloc(buffers->copies, sizeof(tl_matmul)),
                            .recorded = bench_device_begin(rig->device),
                            .spins = !bench_device_is_emulated(rig->device)};
  out->checker = gemm_checker_create_sparse(&out->last, &rig->values);
  record_chain(buffers, m, NULL, out->batch.matmuls, out->batch.recorded);
}

static void free_chain(chain *made) {
  gemm_checker_free(made->checker);
  tl_list_release(made->batch.recorded);
  free(made->batch.matmuls);
  free(made->work.problems);
}

void gemm_layers_measure_device_rows(gemm_rig *rig, gemm_layer layer, const uint64_t *rows,
                                     size_t count, gemm_point *out_points) {
  operands buffers = make_operands(rig, layer, rows[count - 1]);
  tl_buffer *on_device = bench_device_alloc(rig->device, sizeof(int32_t));
  tl_matmul *matmuls = bench_alloc(buffers.copies, sizeof(tl_matmul));
  tl_list *once = bench_device_begin(rig->device);
  record_chain(&buffers, rows[count - 1], on_device, matmuls, once);
  for (size_t i = 0; i < count; ++i) {
    gemm_point *point = &out_points[i];
    point->name =
        bench_cell_format("dense_%" PRIu64 "x%" PRIu64 "_%" PRIu64, layer.n, layer.k, rows[i]);
    tl_list *list = bench_device_begin(rig->device);
    BENCH_TRY(tl_list_upload(list, on_device, 0, &(int32_t){(int32_t)rows[i]}, sizeof(int32_t)));
    bench_device_finish(rig->device, list);
    chain known;
    make_chain(rig, &buffers, rows[i], point->name.text, &known);
    gemm_batch ours = known.batch;
    ours.recorded = once;
    bench_contender sides[] = {{.run = gemm_batch_run, .context = &ours},
                               {.run = gemm_batch_run, .context = &known.batch}};
    bench_time_in_turns(sides, 2, BENCH_MIN_REPEATS + 1,
                        rig->turn_seconds > 0 ? rig->turn_seconds : TURN_SECONDS);
    point->ours = sides[0].seconds * 1e6 / (double)buffers.copies;
    point->peer = sides[1].seconds * 1e6 / (double)buffers.copies;
    point->correct =
        gemm_batch_verify(&ours, known.checker, "rows on the device", gemm_batch_run, &ours) &&
        gemm_batch_verify(&ours, known.checker, "known rows", gemm_batch_run, &known.batch);
    free_chain(&known);
  }
  tl_list_release(once);
  free(matmuls);
  tl_buffer_release(on_device);
  free_operands(rig, &buffers);
}

static gemm_point measure_point(gemm_rig *rig, const operands *buffers, uint64_t m,
                                bench_report *report) {
  const gemm_layer layer = buffers->layer;
  gemm_point point = {.name = bench_cell_format(BENCH_HEAT_MAP_NAME, layer.n, layer.k, m)};
  bench_progress("%s", point.name.text);
  gemm_measurement measured;
  chain made;
  make_chain(rig, buffers, m, point.name.text, &made);
  gemm_measure_batch(rig, &made.batch, made.checker, false,
                     (gemm_pace){TURN_SECONDS, TRIAL_TURN_SECONDS}, &measured);
  free_chain(&made);
  const double copies = (double)buffers->copies;
  point.ours = measured.ours * 1e6 / copies;
  point.peer = measured.peer * 1e6 / copies;
  point.correct = measured.correct;

  const bench_field fields[] = {
      {"m", NULL, (double)m},
      {"n", NULL, (double)layer.n},
      {"k", NULL, (double)layer.k},
      {"copies", NULL, copies},
      {"launches", NULL, (double)measured.launches / copies},
      {"l2", gemm_l2_state(rig, copies * (double)weight_bytes(layer)), NAN},
  };
  const bench_result result = {.name = point.name.text,
                               .unit = "us",
                               .ours = point.ours,
                               .peer = point.peer,
                               .peer_name = measured.trial.winner,
                               .correct = point.correct,
                               .fields = fields,
                               .field_count = BENCH_COUNT(fields)};
  bench_report_add(report, &result, NULL);
  gemm_table_list_forms(report, point.name.text, &measured.trial, copies, rig->verbose);
  return point;
}

// ---- The printed grids ----

typedef enum quantity { RATIO, OUR_TIME, PEER_TIME } quantity;

static bench_cell format_point(const gemm_point *point, quantity shown) {
  if (!point->correct) return bench_cell_text("WRONG");
  if (shown == RATIO) return bench_cell_number(gemm_point_ratio(point), 2, "");
  const double time = shown == OUR_TIME ? point->ours : point->peer;
  return bench_cell_number(time, (time < 100) + (time < 1000), "");
}

static gemm_point column_mean(const results *all, size_t column) {
  gemm_point mean =
      gemm_points_mean(all->points + column, all->grid->layer_count, all->grid->row_count);
  mean.name = bench_cell_format("m = %" PRIu64, all->grid->rows[column]);
  return mean;
}

static void print_grid(const bench_report *report, const results *all, quantity shown,
                       const char *title) {
  const gemm_grid *grid = all->grid;
  bench_report_note(report, "\n%s", title);
  FILE *out = bench_report_notes(report);
  fprintf(out, "%*s", NAME_WIDTH, "n x k \\ m");
  for (size_t j = 0; j < grid->row_count; ++j)
    fprintf(out, " %*" PRIu64, CELL_WIDTH, grid->rows[j]);
  for (size_t i = 0; i <= grid->layer_count; ++i) {
    const bool is_mean = i == grid->layer_count;
    const bench_cell name =
        is_mean ? bench_cell_text("geometric mean") : name_layer(grid->layers[i]);
    fprintf(out, "\n%*s", NAME_WIDTH, name.text);
    for (size_t j = 0; j < grid->row_count; ++j) {
      const gemm_point point = is_mean ? column_mean(all, j) : all->points[i * grid->row_count + j];
      const bench_cell cell = format_point(&point, shown);
      fprintf(out, " %*s", CELL_WIDTH, cell.text);
    }
  }
  fputc('\n', out);
}

static void conclude(const gemm_rig *rig, const results *all, bench_report *report) {
  const gemm_grid *grid = all->grid;
  print_grid(report, all, OUR_TIME, "Tideline, in microseconds for each matmul:");
  if (rig->peer) {
    print_grid(report, all, PEER_TIME, "cuBLAS in its fastest form, in microseconds:");
    print_grid(report, all, RATIO, "The ratio; above 1, Tideline is faster:");
  }
  gemm_point *columns = bench_alloc(grid->row_count, sizeof(gemm_point));
  for (size_t j = 0; j < grid->row_count; ++j) columns[j] = column_mean(all, j);
  const size_t count = grid->layer_count * grid->row_count;
  gemm_summary_start(report);
  gemm_summary_add_mean(report, "layers", "cublas", all->points, count);
  gemm_summary_add_lowest(report, "layers_worst_row_count", "cublas", columns, grid->row_count);
  gemm_summary_add_lowest(report, "layers_lowest", "cublas", all->points, count);
  free(columns);
}

void gemm_layers_run(gemm_rig *rig, const gemm_grid *grid, bench_report *report) {
  for (size_t i = 0; i < grid->layer_count; ++i)
    require_room(rig, grid->layers[i], most_rows(grid));
  if (bench_device_is_emulated(rig->device)) {
    bench_report_note(report,
                      "On the emulator the built-in layers and row counts are scaled down, and the "
                      "weights have %d copies.",
                      MIN_COPIES);
  }
  const results all = {grid, bench_alloc(grid->layer_count * grid->row_count, sizeof(gemm_point))};
  for (size_t i = 0; i < grid->layer_count; ++i) {
    operands buffers = make_operands(rig, grid->layers[i], most_rows(grid));
    if (buffers.copies == MAX_COPIES) {
      const bench_cell name = name_layer(buffers.layer);
      bench_report_note(report, "%s is so small that its copies may fit in L2.", name.text);
    }
    for (size_t j = 0; j < grid->row_count; ++j) {
      all.points[i * grid->row_count + j] = measure_point(rig, &buffers, grid->rows[j], report);
    }
    free_operands(rig, &buffers);
  }
  conclude(rig, &all, report);
  free(all.points);
}
