#include "bench/stress/serving.h"

#include <stddef.h>
#include <string.h>

#include "bench/common/peer_cuda.h"
#include "bench/common/random.h"
#include "tideline/emulator.h"

// With these sizes, f16 holds every sum exactly.
enum { TOKENS = 12, WIDTH = 8, EXPERTS = 4, CHOSEN = 2, STEPS = 6 };
enum { STATES = TOKENS * WIDTH, STACK = EXPERTS * WIDTH * WIDTH };

typedef struct routing {
  int32_t ids[TOKENS][CHOSEN], offsets[EXPERTS];
  float weights[TOKENS][CHOSEN];
} routing;

typedef struct results {
  float layer[TOKENS][WIDTH], grouped[TOKENS][WIDTH];
} results;

typedef struct episode {
  stress_rig *rig;
  uint64_t random;
  int32_t tokens;                  // Of the expert layer. One has kernels of its own.
  uint8_t values[STATES + STACK];  // The input, and then the weights of both projections.
  tl_queue *router, *owner, *wrapped;
  tl_buffer *routed, *output;
  tl_list *step;
  bench_cuda cuda;
  void *graph;  // NULL unless the step is captured.
} episode;

static uint64_t below(episode *self, uint64_t limit) { return bench_random(&self->random) % limit; }

static tl_list *new_list(const episode *self) {
  tl_list *list = NULL;
  STRESS_TRY(self->rig, tl_list_create(self->rig->device.handle, &list));
  return list;
}

// A point whose semaphore is NULL is left out.
static void submit(const episode *self, tl_queue *queue, tl_list *list, tl_point wait,
                   tl_point signal) {
  const tl_submission submission = {sizeof submission,       "serving", &wait,
                                    wait.semaphore != NULL,  list,      &signal,
                                    signal.semaphore != NULL};
  STRESS_TRY(self->rig, tl_queue_submit(queue, &submission));
}

static void record_step(episode *self, tl_queue *queue) {
  stress_rig *rig = self->rig;
  const tl_type type = below(self, 2) ? TL_F32 : TL_F16;
  const size_t size = stress_type_size(type);
  uint8_t stored[sizeof self->values * sizeof(float)];
  for (size_t i = 0; i < sizeof self->values; ++i) {
    self->values[i] = (uint8_t)below(self, STRESS_INTEGER_LIMIT);
    memcpy(stored + i * size, &(uint32_t){stress_integer_bits(type, self->values[i])}, size);
  }
  tl_buffer *constants = NULL;
  STRESS_TRY(rig, tl_queue_alloc(queue, NULL, sizeof stored, &constants));
  tl_experts layer = tl_experts_make(type, (uint64_t)self->tokens, WIDTH, WIDTH, EXPERTS, CHOSEN);
  layer.gate.gating = TL_UNGATED;
  layer.activation = TL_ACTIVATION_NONE;
  layer.input.buffer = layer.up.buffer = layer.down.buffer = constants;
  layer.up.offset = layer.down.offset = STATES * size;
  layer.ids.buffer = layer.weights.buffer = self->routed;
  layer.weights.offset = offsetof(routing, weights);
  layer.output = (tl_matrix){self->output, .type = TL_F32};
  tl_matmul grouped = tl_matmul_make(type, TOKENS, WIDTH, WIDTH, constants, NULL, NULL);
  grouped.b = layer.up;
  grouped.b.stride = WIDTH * WIDTH;
  grouped.c = (tl_matrix){self->output, offsetof(results, grouped), .type = TL_F32};
  grouped.groups = (tl_row_groups){self->routed, offsetof(routing, offsets), .count = EXPERTS};
  self->step = new_list(self);
  STRESS_TRY(rig, tl_list_upload(self->step, constants, 0, stored, sizeof self->values * size));
  STRESS_TRY(rig, tl_list_fill(self->step, self->output, 0, sizeof(results), "", 1));
  STRESS_TRY(rig, tl_list_experts(self->step, &layer));
  STRESS_TRY(rig, tl_list_matmul(self->step, &grouped));
  tl_buffer_release(constants);
}

// ---- The caller's graph ----

static bool issue_captured(void *context, bench_error *error) {
  (void)error;
  episode *self = context;
  record_step(self, self->wrapped);
  submit(self, self->wrapped, self->step, (tl_point){0}, (tl_point){0});
  tl_list_release(self->step);
  self->step = NULL;
  return true;
}

static void capture(episode *self) {
  void *stream = tl_queue_native_stream(self->owner);
  bench_error error;
  if (bench_device_is_emulated(&self->rig->device)) {
    STRESS_TRY(self->rig, tl_emulator_capture_stream(stream, true));
    issue_captured(self, &error);
    STRESS_TRY(self->rig, tl_emulator_end_capture(stream, (tl_emulator_graph **)&self->graph));
  } else if (!bench_cuda_open(self->rig->device.info.ordinal, &self->cuda, &error) ||
             !bench_cuda_capture(&self->cuda, stream, issue_captured, self,
                                 (CUgraphExec *)&self->graph, &error)) {
    stress_fail(self->rig, "capture: %s", error.message);
  }
  stress_count(&self->rig->counts.captures, 1);
}

// The last launch outlives its graph's handle.
static void launch(const episode *self, bool last) {
  void *stream = tl_queue_native_stream(self->owner);
  bench_error error;
  if (bench_device_is_emulated(&self->rig->device)) {
    STRESS_TRY(self->rig, tl_emulator_launch_graph(self->graph, stream));
    if (last) tl_emulator_release_graph(self->graph);
  } else if (!BENCH_CUDA(&self->cuda, &error, cuGraphLaunch, self->graph, stream)) {
    stress_fail(self->rig, "capture: %s", error.message);
  } else if (last) {
    self->cuda.cuGraphExecDestroy(self->graph);
    bench_cuda_close(&self->cuda);
  }
}

// ---- Steps ----

static void project(const episode *self, size_t expert, const float *row, float weight,
                    float *sums) {
  const uint8_t *weights = self->values + STATES + expert * WIDTH * WIDTH;
  for (size_t i = 0; i < (size_t)WIDTH * WIDTH; ++i) {
    sums[i / WIDTH] += weight * row[i % WIDTH] * (float)weights[i];
  }
}

// Some ids and offsets are out of range.
static routing route(episode *self, results *out_expected) {
  routing made;
  *out_expected = (results){0};
  for (size_t i = 0; i < EXPERTS; ++i) made.offsets[i] = (int32_t)below(self, TOKENS + 4) - 2;
  for (int32_t token = 0; token < TOKENS; ++token) {
    float row[WIDTH];
    for (int32_t i = 0; i < WIDTH; ++i) row[i] = self->values[token * WIDTH + i];
    for (size_t j = 0; j < CHOSEN; ++j) {
      const int32_t id = made.ids[token][j] = (int32_t)below(self, EXPERTS + 2) - 1;
      made.weights[token][j] = (float)below(self, 4);
      if (id < 0 || id >= EXPERTS || token >= self->tokens) continue;
      float inner[WIDTH] = {0};
      project(self, id, row, 1, inner);
      project(self, id, inner, made.weights[token][j], out_expected->layer[token]);
    }
    size_t group = 0;
    while (group < EXPERTS && made.offsets[group] <= token) ++group;
    if (group < EXPERTS) project(self, group, row, 1, out_expected->grouped[token]);
  }
  return made;
}

// The host runs ahead: each step's routing waits for the step before it, on another queue.
static void run_steps(episode *self, tl_semaphore *timeline) {
  stress_rig *rig = self->rig;
  results expected[STEPS], actual[STEPS];
  for (uint64_t i = 0; i < STEPS; ++i) {
    const routing made = route(self, &expected[i]);
    tl_list *before = new_list(self), *after = new_list(self);
    STRESS_TRY(rig, tl_list_delay(before, below(self, 200000)));
    STRESS_TRY(rig, tl_list_upload(before, self->routed, 0, &made, sizeof made));
    STRESS_TRY(rig, tl_list_download(after, &actual[i], self->output, 0, sizeof(results)));
    const tl_point ready = {timeline, 2 * i + 1}, done = {timeline, 2 * i + 2};
    submit(self, self->router, before, (tl_point){timeline, 2 * i}, ready);
    submit(self, self->wrapped, self->step, ready, (tl_point){0});
    if (self->graph) launch(self, i + 1 == STEPS);
    submit(self, self->owner, after, (tl_point){0}, done);
    tl_list_release(before);
    tl_list_release(after);
  }
  STRESS_TRY(rig, tl_semaphore_wait(timeline, (uint64_t)2 * STEPS, TL_FOREVER));
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): all are whole numbers, and none is -0.
  if (memcmp(actual, expected, sizeof actual) != 0) {
    stress_fail(rig, "a routed step is wrong%s", self->graph ? " in the caller's graph" : "");
  }
  stress_count(&rig->counts.routed_steps, STEPS);
  stress_count(&rig->counts.bytes_compared, sizeof actual);
}

void stress_serving_episode(stress_rig *rig, uint64_t seed) {
  episode self = {rig, seed, .graph = NULL};
  self.tokens = below(&self, 3) ? TOKENS : 1;
  tl_device *device = rig->device.handle;
  tl_semaphore *timeline = NULL, *request = NULL;
  STRESS_TRY(rig, tl_semaphore_create(device, NULL, &timeline));
  STRESS_TRY(rig, tl_semaphore_create(device, NULL, &request));
  STRESS_TRY(rig, tl_queue_create(device, NULL, &self.router));
  STRESS_TRY(rig, tl_queue_create(device, NULL, &self.owner));
  STRESS_TRY(rig, tl_queue_wrap(device, tl_queue_native_stream(self.owner), NULL, &self.wrapped));
  submit(&self, self.router, NULL, (tl_point){timeline, UINT64_MAX}, (tl_point){request, 1});
  STRESS_TRY(rig, tl_queue_alloc_now(self.router, NULL, sizeof(routing), &self.routed));
  STRESS_TRY(rig, tl_queue_cancel(self.router, (tl_point){request, 1}));
  STRESS_TRY(rig, tl_queue_alloc(self.wrapped, NULL, sizeof(results), &self.output));
  if (below(&self, 2)) {
    capture(&self);
  } else {
    record_step(&self, self.router);
  }
  run_steps(&self, timeline);
  tl_list_release(self.step);
  tl_buffer_release(self.routed);
  tl_buffer_release(self.output);
  tl_queue_release(self.wrapped);
  tl_queue_release(self.owner);
  tl_queue_release(self.router);
  tl_semaphore_release(timeline);
  tl_semaphore_release(request);
}
