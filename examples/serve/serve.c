// A server's step: a router and an expert layer, recorded once, for a batch that changes at every
// step. The host never sees the routing, and queues each step before it waits for the one before.
#include <stdio.h>
#include <stdlib.h>

#include "examples/serve/route.h"
#include "tideline/tideline.h"

enum { HIDDEN = 32, INNER = 24 };

extern const unsigned char route_image[];
extern const unsigned long route_image_size;

// Every weight is stored [n,k], and an expert has its gates before its ups.
static struct {
  float router[EXPERTS][HIDDEN];
  float up[EXPERTS][2 * INNER][HIDDEN];
  float down[EXPERTS][HIDDEN][INNER];
} model;

typedef struct batch {
  int tokens;
  float input[MOST_TOKENS][HIDDEN], output[MOST_TOKENS][HIDDEN];
} batch;

typedef struct server {
  tl_device *device;
  tl_queue *queue;
  tl_semaphore *done;  // Counts the steps.
  tl_list *step;
  tl_buffer *tokens, *states;  // What changes from step to step, in device memory.
} server;

static void check(tl_status status) {
  if (status != TL_OK) {
    fprintf(stderr, "%s\n", tl_last_error());
    exit(EXIT_FAILURE);
  }
}

// ---- The step ----

static void *touch(const tl_twin_call *call, int argument, size_t size, tl_access_kind access) {
  return tl_twin_touch(call, *(const uint64_t *)call->arguments[argument], size, access);
}

static void route_twin(const tl_twin_call *call) {
  const int *tokens = touch(call, 0, sizeof(int), TL_READ);
  const float *logits = touch(call, 1, sizeof(float[MOST_TOKENS][EXPERTS]), TL_READ);
  int *ids = touch(call, 2, sizeof(int[MOST_TOKENS][CHOSEN]), TL_WRITE);
  float *weights = touch(call, 3, sizeof(float[MOST_TOKENS][CHOSEN]), TL_WRITE);
  for (int token = 0; tokens && logits && ids && weights && token < MOST_TOKENS; ++token) {
    route_token(token, *tokens, logits, ids, weights);
  }
}

static void record_routing(const server *s, tl_buffer *router, tl_buffer *ids, tl_buffer *weights) {
  tl_buffer *logits;
  check(tl_list_alloc(s->step, NULL, sizeof(float[MOST_TOKENS][EXPERTS]), &logits));
  tl_matmul scores =
      tl_matmul_make(TL_F32, MOST_TOKENS, EXPERTS, HIDDEN, s->states, router, logits);
  scores.b.layout = TL_TRANSPOSED;
  scores.groups = (tl_row_groups){.buffer = s->tokens, .count = 1};  // m is read on the device.
  check(tl_list_matmul(s->step, &scores));

  tl_executable *image;
  const tl_kernel_options options = {.struct_size = sizeof options, .twin = route_twin};
  const tl_argument arguments[] = {
      tl_argument_buffer(s->tokens, TL_READ), tl_argument_buffer(logits, TL_READ),
      tl_argument_buffer(ids, TL_WRITE), tl_argument_buffer(weights, TL_WRITE)};
  tl_dispatch route = {.struct_size = sizeof route,
                       .grid = {1},
                       .block = {MOST_TOKENS},
                       .arguments = arguments,
                       .argument_count = 4};
  check(tl_executable_load(s->device, route_image, route_image_size, &image));
  check(tl_executable_get_kernel(image, "route", &options, &route.kernel));
  check(tl_list_dispatch(s->step, &route));
  check(tl_list_free(s->step, logits));

  // The list keeps what it needs.
  tl_buffer_release(logits);
  tl_executable_release(image);
}

// Submits a list that is not needed again. A `step` above 0 is signalled.
static void submit_once(const server *s, tl_list *list, uint64_t step) {
  const tl_point point = {s->done, step};
  const tl_submission submission = {
      .struct_size = sizeof submission, .list = list, .signals = &point, .signal_count = step > 0};
  check(tl_queue_submit(s->queue, &submission));
  tl_list_release(list);
}

static tl_buffer *load(const server *s, const void *values, size_t size) {
  tl_buffer *buffer;
  tl_list *list;
  check(tl_queue_alloc(s->queue, NULL, size, &buffer));
  check(tl_list_create(s->device, &list));
  check(tl_list_upload(list, buffer, 0, values, size));
  submit_once(s, list, 0);
  return buffer;
}

static void record_step(const server *s) {
  tl_experts layer = tl_experts_make(TL_F32, MOST_TOKENS, HIDDEN, INNER, EXPERTS, CHOSEN);
  tl_buffer *router = load(s, model.router, sizeof model.router);
  layer.up.buffer = load(s, model.up, sizeof model.up);
  layer.down.buffer = load(s, model.down, sizeof model.down);
  layer.input.buffer = s->states;
  layer.output.buffer = s->states;
  check(tl_list_alloc(s->step, NULL, sizeof(int[MOST_TOKENS][CHOSEN]), &layer.ids.buffer));
  check(tl_list_alloc(s->step, NULL, sizeof(float[MOST_TOKENS][CHOSEN]), &layer.weights.buffer));
  record_routing(s, router, layer.ids.buffer, layer.weights.buffer);
  check(tl_list_experts(s->step, &layer));
  check(tl_list_free(s->step, layer.ids.buffer));
  check(tl_list_free(s->step, layer.weights.buffer));
  check(tl_queue_prepare(s->queue, s->step));

  tl_buffer_release(router);
  tl_buffer_release(layer.up.buffer);
  tl_buffer_release(layer.down.buffer);
  tl_buffer_release(layer.ids.buffer);
  tl_buffer_release(layer.weights.buffer);
}

// It waits for nothing: the download is small enough to hold no later step back.
static void start_step(const server *s, batch *work, uint64_t step) {
  const size_t size = (size_t)work->tokens * sizeof work->input[0];
  tl_list *inputs, *outputs;
  check(tl_list_create(s->device, &inputs));
  check(tl_list_upload(inputs, s->tokens, 0, &work->tokens, sizeof work->tokens));
  check(tl_list_upload(inputs, s->states, 0, work->input, size));
  submit_once(s, inputs, 0);

  const tl_submission replay = {.struct_size = sizeof replay, .label = "step", .list = s->step};
  check(tl_queue_submit(s->queue, &replay));

  check(tl_list_create(s->device, &outputs));
  check(tl_list_download(outputs, work->output, s->states, 0, size));
  submit_once(s, outputs, step);
}

// ---- The same on the host ----

static double dot(const float *a, const float *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    sum += (double)a[i] * b[i];
  }
  return sum;
}

static bool is_right(const float *input, const float *output) {
  float logits[EXPERTS], weights[CHOSEN], inner[CHOSEN][INNER];
  int ids[CHOSEN];
  for (int expert = 0; expert < EXPERTS; ++expert) {
    logits[expert] = (float)dot(input, model.router[expert], HIDDEN);
  }
  route_token(0, 1, logits, ids, weights);
  for (int j = 0; j < CHOSEN; ++j) {
    for (int i = 0; i < INNER; ++i) {
      const double gate = dot(input, model.up[ids[j]][i], HIDDEN);
      const double up = dot(input, model.up[ids[j]][INNER + i], HIDDEN);
      inner[j][i] = (float)(gate / (1 + exp(-gate)) * up);
    }
  }
  bool right = true;
  for (int i = 0; i < HIDDEN; ++i) {
    double sum = 0;
    for (int j = 0; j < CHOSEN; ++j) {
      sum += weights[j] * dot(inner[j], model.down[ids[j]][i], INNER);
    }
    right = right && fabs(output[i] - sum) < 1e-4;
  }
  return right;
}

static bool finish_step(const server *s, const batch *work, uint64_t step) {
  check(tl_semaphore_wait(s->done, step, TL_FOREVER));
  int right = 0;
  for (int token = 0; token < work->tokens; ++token) {
    right += is_right(work->input[token], work->output[token]);
  }
  printf("step %d: %d of %d tokens are right\n", (int)step, right, work->tokens);
  return right == work->tokens;
}

// Multiples of 1/64, so that the logits are exact, and the host routes as the device does.
static void make_values(void *values, size_t size) {
  static uint32_t state = 1;
  for (size_t i = 0; i < size / sizeof(float); ++i) {
    state = state * 1664525 + 1013904223;
    ((float *)values)[i] = (float)(state >> 26) / 64 - 0.5F;
  }
}

int main(void) {
  static const int sizes[] = {5, 48, 1, 0, 17, 33};
  static batch batches[2];
  const uint64_t steps = sizeof sizes / sizeof sizes[0];
  server s;
  make_values(&model, sizeof model);
  check(tl_device_open(NULL, &s.device));
  check(tl_queue_create(s.device, NULL, &s.queue));
  check(tl_semaphore_create(s.device, NULL, &s.done));
  check(tl_queue_alloc(s.queue, NULL, sizeof(int), &s.tokens));
  check(tl_queue_alloc(s.queue, NULL, sizeof batches[0].input, &s.states));
  check(tl_list_create(s.device, &s.step));
  record_step(&s);

  bool right = true;
  for (uint64_t step = 1; step <= steps + 1; ++step) {
    if (step <= steps) {
      batch *next = &batches[step % 2];
      next->tokens = sizes[step - 1];
      make_values(next->input, sizeof next->input);
      start_step(&s, next, step);
    }
    if (step > 1 && !finish_step(&s, &batches[(step - 1) % 2], step - 1)) {
      right = false;
    }
  }
  tl_queue_counters counters = {.struct_size = sizeof counters};
  check(tl_queue_get_counters(s.queue, &counters));
  printf("%d steps ran as a CUDA graph\n", (int)counters.graphs);

  tl_list_release(s.step);
  tl_buffer_release(s.tokens);
  tl_buffer_release(s.states);
  tl_semaphore_release(s.done);
  tl_queue_release(s.queue);
  tl_device_close(s.device);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
