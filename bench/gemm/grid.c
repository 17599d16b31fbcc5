#include "bench/gemm/grid.h"

#include <stdlib.h>
#include <string.h>

#include "bench/common/csv.h"
#include "bench/common/random.h"

// A scaled-down grid has these fractions of the layers, of each layer's sides, and of the rows.
enum { LAYER_STEP = 4, SIDE_DIVISOR = 32, ROW_STEP = 3, ROW_DIVISOR = 4 };

static const char *const kNames[] = {"main", "other"};

static const gemm_grid kGrids[] = {
    {
        .layers =
            {
                // Llama 3.1 8B: QKV, output, gate with up, and down.
                {6144, 4096},
                {4096, 4096},
                {28672, 4096},
                {4096, 14336},
                // Llama 3.2 1B: the same four.
                {3072, 2048},
                {2048, 2048},
                {16384, 2048},
                {2048, 8192},
                // Qwen2.5 7B: QKV and down.
                {4608, 3584},
                {3584, 18944},
                // GPT-2: QKV and down.
                {2304, 768},
                {768, 3072},
                // Qwen2.5 0.5B: the vocabulary.
                {151936, 896},
            },
        .layer_count = 13,
        .rows = {1, 8, 32, 64, 65, 96, 128, 192, 256, 384, 512, 777, 1024, 2048, 4096},
        .row_count = 15,
    },
    {
        .layers =
            {
                // Llama 3.1 70B: QKV and down.
                {10240, 8192},
                {8192, 28672},
                // Qwen2.5 14B: QKV and down.
                {7168, 5120},
                {5120, 13824},
                // Gemma 2 2B: gate with up, and down.
                {18432, 2304},
                {2304, 9216},
                // Phi-3 mini: QKV and output.
                {9216, 3072},
                {3072, 3072},
                // Qwen2.5 1.5B: QKV and down.
                {2048, 1536},
                {1536, 8960},
                // BERT large: up and output.
                {4096, 1024},
                {1024, 1024},
                // Llama 2 7B: the vocabulary.
                {32000, 4096},
            },
        .layer_count = 13,
        .rows = {3, 17, 47, 73, 111, 145, 201, 289, 333, 451, 601, 901, 1501, 3001},
        .row_count = 14,
    },
};

static bool add_layer(gemm_grid *grid, gemm_layer layer, bench_error *error) {
  for (size_t i = 0; i < grid->layer_count; ++i) {
    if (grid->layers[i].n == layer.n && grid->layers[i].k == layer.k) return true;
  }
  if (grid->layer_count == GEMM_GRID_MAX_SIDE) {
    return bench_refuse(error, "a grid may have %d layers at most", GEMM_GRID_MAX_SIDE);
  }
  grid->layers[grid->layer_count++] = layer;
  return true;
}

static bool add_rows(gemm_grid *grid, uint64_t rows, bench_error *error) {
  for (size_t i = 0; i < grid->row_count; ++i) {
    if (grid->rows[i] == rows) return true;
  }
  if (grid->row_count == GEMM_GRID_MAX_SIDE) {
    return bench_refuse(error, "a grid may have %d row counts at most", GEMM_GRID_MAX_SIDE);
  }
  grid->rows[grid->row_count++] = rows;
  return true;
}

static bool parse_size(const char *name, const char *text, uint64_t *out_size, bench_error *error) {
  if (!bench_parse_number(name, text, INT32_MAX, out_size, error)) return false;
  return *out_size > 0 || bench_refuse(error, "%s is 0, but must be at least 1", name);
}

static bool parse_layer(gemm_grid *grid, char *text, bench_error *error) {
  const char *n = strsep(&text, "xX");
  if (!text) return bench_refuse(error, "a layer is NxK, such as 6144x4096");
  gemm_layer layer;
  return parse_size("n", n, &layer.n, error) && parse_size("k", text, &layer.k, error) &&
         add_layer(grid, layer, error);
}

static bool parse_rows(gemm_grid *grid, char *text, bench_error *error) {
  uint64_t rows = 0;
  return parse_size("a row count", text, &rows, error) && add_rows(grid, rows, error);
}

static bool parse_lists(const char *option, const bench_strings *lists, gemm_grid *grid,
                        bool (*parse)(gemm_grid *, char *, bench_error *), bench_error *error) {
  for (size_t i = 0; i < lists->count; ++i) {
    bench_strings items = {0};
    bool ok = bench_strings_split(&items, lists->items[i], error);
    for (size_t j = 0; ok && j < items.count; ++j) ok = parse(grid, items.items[j], error);
    bench_strings_free(&items);
    if (!ok) return bench_refuse_within(error, "%s '%s'", option, lists->items[i]);
  }
  return true;
}

static uint64_t divide_up(uint64_t value, uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}

static void scale_down(gemm_grid *grid) {
  const gemm_grid whole = *grid;
  bench_error cannot_happen;
  grid->layer_count = grid->row_count = 0;
  for (size_t i = 0; i < whole.layer_count; i += LAYER_STEP) {
    const gemm_layer layer = {whole.layers[i].n / SIDE_DIVISOR, whole.layers[i].k / SIDE_DIVISOR};
    add_layer(grid, layer, &cannot_happen);
  }
  for (size_t i = 0; i < whole.row_count; i += ROW_STEP) {
    add_rows(grid, divide_up(whole.rows[i], ROW_DIVISOR), &cannot_happen);
  }
}

bool gemm_grid_make(const gemm_grid_options *options, bool scaled_down, gemm_grid *out_grid,
                    bench_error *error) {
  size_t index = 0;
  if (options->names.count > 1) return bench_refuse(error, "--grid can be given only once");
  if (options->names.count && !bench_parse_choice("--grid", options->names.items[0], kNames,
                                                  BENCH_COUNT(kNames), &index, error)) {
    return false;
  }
  *out_grid = kGrids[index];
  if (options->narrow) {
    static const uint64_t kRows[] = {1, 16, 64, 256, 4096};
    memcpy(out_grid->rows, kRows, sizeof kRows);
    out_grid->row_count = BENCH_COUNT(kRows);
    out_grid->layer_count = 4;
  }
  if (scaled_down) scale_down(out_grid);
  if (options->layers.count) out_grid->layer_count = 0;
  if (options->rows.count) out_grid->row_count = 0;
  return parse_lists("--layer", &options->layers, out_grid, parse_layer, error) &&
         parse_lists("--rows", &options->rows, out_grid, parse_rows, error);
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  uint64_t state = hash ^ value;
  return bench_random(&state);
}

uint32_t gemm_grid_hash(const gemm_grid *grid) {
  uint64_t hash = grid->layer_count;
  for (size_t i = 0; i < grid->layer_count; ++i) {
    hash = mix(mix(hash, grid->layers[i].n), grid->layers[i].k);
  }
  for (size_t i = 0; i < grid->row_count; ++i) hash = mix(hash, grid->rows[i]);
  return (uint32_t)hash;
}

void gemm_grid_options_free(gemm_grid_options *options) {
  bench_strings_free(&options->names);
  bench_strings_free(&options->layers);
  bench_strings_free(&options->rows);
}
