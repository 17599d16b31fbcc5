// One matrix holds a grid of tiles: a column for each chain, and a row for each layer. A matmul
// multiplies a tile by a weight that all chains share, and writes the tile below it. The chains are
// recorded one after another, so the scheduler has to find the layers.
#include "bench/gemm/long_list.h"

#include <inttypes.h>
#include <stdlib.h>

#include "bench/common/progress.h"
#include "bench/common/timing.h"

enum { SIDE = 8, WEIGHTS = 7, SHORTER = 10 };
enum { GPU_CHAINS = 250, GPU_LAYERS = 400, EMULATOR_CHAINS = 20, EMULATOR_LAYERS = 50 };

#define TURN_SECONDS 0.05

typedef struct grid {
  bench_device *device;
  tl_buffer *const *weights;
  uint64_t chains, layers;
  tl_buffer *tiles;  // The first row of tiles is the input.
  tl_list *list;
} grid;

static uint64_t width_of(const grid *self) { return self->chains * SIDE; }
static uint64_t layer_elements(const grid *self) { return SIDE * width_of(self); }
static uint64_t weight_of(uint64_t chain, uint64_t layer) { return (chain + layer) % WEIGHTS; }

// A weight moves the columns of a tile round and negates one, so every result is exact.
static uint64_t source_column(uint64_t weight, uint64_t column) {
  return (column + weight + 1) % SIDE;
}

static float sign_of(uint64_t weight, uint64_t column) { return column == weight ? -1.0F : 1.0F; }

static tl_buffer *make_weight(bench_device *device, uint64_t weight) {
  float values[SIDE][SIDE] = {0};
  for (uint64_t column = 0; column < SIDE; ++column) {
    values[source_column(weight, column)][column] = sign_of(weight, column);
  }
  tl_buffer *buffer = bench_device_alloc(device, sizeof(values));
  tl_list *list = bench_device_begin(device);
  BENCH_TRY(tl_list_upload(list, buffer, 0, values, sizeof(values)));
  bench_device_finish(device, list);
  return buffer;
}

static grid make_grid(bench_device *device, tl_buffer *const *weights, uint64_t chains,
                      uint64_t layers) {
  grid self = {device, weights, chains, layers, .list = bench_device_begin(device)};
  self.tiles = bench_device_alloc(device, (layers + 1) * layer_elements(&self) * sizeof(float));
  return self;
}

static void record(const grid *self) {
  tl_matmul matmul = tl_matmul_make(TL_F32, SIDE, SIDE, SIDE, self->tiles, NULL, self->tiles);
  matmul.a.ld = matmul.c.ld = width_of(self);
  for (uint64_t chain = 0; chain < self->chains; ++chain) {
    matmul.c.offset = chain * SIDE * sizeof(float);
    for (uint64_t layer = 0; layer < self->layers; ++layer) {
      matmul.a.offset = matmul.c.offset;
      matmul.b.buffer = self->weights[weight_of(chain, layer)];
      matmul.c.offset += layer_elements(self) * sizeof(float);
      BENCH_TRY(tl_list_matmul(self->list, &matmul));
    }
  }
}

static void run(void *context, uint64_t iterations) {
  const grid *self = context;
  for (uint64_t i = 0; i < iterations; ++i) {
    tl_list_reset(self->list);
    record(self);
    bench_device_submit(self->device, self->list);
  }
  bench_device_wait(self->device);
}

// Writes the input, and NaN in every other tile.
static void prepare(const grid *self) {
  const uint64_t count = layer_elements(self);
  float *input = bench_alloc(count, sizeof(float));
  for (uint64_t i = 0; i < count; ++i) input[i] = (float)(i + 1);
  const unsigned char poison = 0xff;
  tl_list *list = bench_device_begin(self->device);
  BENCH_TRY(tl_list_fill(list, self->tiles, 0, tl_buffer_size(self->tiles), &poison, 1));
  BENCH_TRY(tl_list_upload(list, self->tiles, 0, input, count * sizeof(float)));
  bench_device_finish(self->device, list);
  free(input);
}

static bool is_right(const grid *self, const float *values) {
  const uint64_t each = layer_elements(self);
  for (uint64_t i = 0; i < self->layers * each; ++i) {
    const uint64_t column = i % SIDE;
    const uint64_t chain = i % width_of(self) / SIDE;
    const uint64_t weight = weight_of(chain, i / each);
    const float expected =
        sign_of(weight, column) * values[i - column + source_column(weight, column)];
    if (values[each + i] != expected) {
      bench_warn(GEMM_LONG_LIST ": layer %" PRIu64 " of chain %" PRIu64 " has %g in place of %g",
                 i / each, chain, values[each + i], expected);
      return false;
    }
  }
  return true;
}

static bool verify(grid *self) {
  prepare(self);
  run(self, 1);
  float *values = bench_alloc(tl_buffer_size(self->tiles), 1);
  tl_list *list = bench_device_begin(self->device);
  BENCH_TRY(tl_list_download(list, values, self->tiles, 0, tl_buffer_size(self->tiles)));
  bench_device_finish(self->device, list);
  const bool right = is_right(self, values);
  free(values);
  return right;
}

gemm_scaling gemm_measure_long_list(bench_device *device) {
  bench_progress(GEMM_LONG_LIST ": timing");
  const bool emulated = bench_device_is_emulated(device);
  const uint64_t chains = emulated ? EMULATOR_CHAINS : GPU_CHAINS;
  const uint64_t layers = emulated ? EMULATOR_LAYERS : GPU_LAYERS;
  tl_buffer *weights[WEIGHTS];
  for (uint64_t i = 0; i < WEIGHTS; ++i) weights[i] = make_weight(device, i);
  grid grids[] = {make_grid(device, weights, chains, layers),
                  make_grid(device, weights, chains, layers / SHORTER)};
  gemm_scaling result = {.dispatches = chains * layers};
  result.peer_name = bench_cell_format("our list of %" PRIu64, result.dispatches / SHORTER);

  bench_contender sides[] = {{.run = run, .context = &grids[0]},
                             {.run = run, .context = &grids[1]}};
  for (size_t i = 0; i < BENCH_COUNT(grids); ++i) prepare(&grids[i]);
  bench_time_in_turns(sides, BENCH_COUNT(sides), BENCH_MIN_REPEATS + 1, TURN_SECONDS);
  result.ours = sides[0].seconds / (double)result.dispatches;
  result.peer = sides[1].seconds * SHORTER / (double)result.dispatches;

  const uint64_t before = bench_device_counters(device).launches;
  result.correct = verify(&grids[0]);
  result.launches = bench_device_counters(device).launches - before;
  result.correct &= verify(&grids[1]);
  for (size_t i = 0; i < BENCH_COUNT(grids); ++i) {
    tl_list_release(grids[i].list);
    tl_buffer_release(grids[i].tiles);
  }
  for (uint64_t i = 0; i < WEIGHTS; ++i) tl_buffer_release(weights[i]);
  result.correct &= bench_check_findings(device->info.driver);
  return result;
}
