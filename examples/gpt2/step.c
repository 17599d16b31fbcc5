#include "examples/gpt2/step.h"

#include "examples/gpt2/elements.h"
#include "examples/gpt2/errors.h"
#include "examples/gpt2/twins.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define VALUE(variable) tl_argument_value(&(variable), sizeof(variable))
#define READS(buffer) tl_argument_buffer(buffer, TL_READ)
#define WRITES(buffer) tl_argument_buffer(buffer, TL_WRITE)

extern const unsigned char gpt2_image[];
extern const unsigned long gpt2_image_size;

static bool find_kernel(tl_executable *executable, const char *name, tl_twin_function twin,
                        tl_kernel **out_kernel) {
  const tl_kernel_options options = {sizeof options, .twin = twin, .flags = TL_KERNEL_WAITS_ITSELF};
  return ok(tl_executable_get_kernel(executable, name, &options, out_kernel));
}

bool step_load_kernels(tl_device *device, gpt2_kernels *out_kernels) {
  if (!ok(tl_executable_load(device, gpt2_image, gpt2_image_size, &out_kernels->executable))) {
    return false;
  }
  tl_executable *executable = out_kernels->executable;
  return find_kernel(executable, "gpt2_embed", twin_embed, &out_kernels->embed) &&
         find_kernel(executable, "gpt2_normalize", twin_normalize, &out_kernels->normalize) &&
         find_kernel(executable, "gpt2_attend", twin_attend, &out_kernels->attend) &&
         find_kernel(executable, "gpt2_pick", twin_pick, &out_kernels->pick);
}

static gpt2_shape shape_of(const gpt2_weights *weights) {
  const gpt2_config *config = &weights->config;
  return (gpt2_shape){weights->type == TL_BF16, config->vocabulary, config->width,
                      config->layers,           config->heads,      config->epsilon};
}

uint64_t step_cache_bytes(const gpt2_weights *weights) {
  return gpt2_cache_index(shape_of(weights), 1, 0) * element_size(weights->type);
}

// The activations are temporaries of the list, with a row for each token. The residual stream is
// f32 in either type of model, and the others have the model's type.
enum { RESIDUAL, NORMED, QKV, ATTENDED, HIDDEN, ACTIVATIONS };

typedef struct step {
  tl_list *list;
  const gpt2_kernels *kernels;
  const gpt2_weights *weights;
  const gpt2_state *state;
  gpt2_shape shape;
  uint32_t rows;
  tl_buffer *at[ACTIVATIONS];
} step;

static bool dispatch(const step *s, tl_kernel *kernel, uint32_t blocks_x, uint32_t blocks_y,
                     uint32_t threads, const tl_argument *arguments, size_t count) {
  const tl_dispatch launch = {sizeof launch,
                              kernel,
                              .grid = {blocks_x, blocks_y},
                              .block = {threads},
                              .arguments = arguments,
                              .argument_count = count};
  return ok(tl_list_dispatch(s->list, &launch));
}

static bool embed(const step *s) {
  const tl_argument arguments[] = {VALUE(s->shape),
                                   READS(s->state->position),
                                   READS(s->state->tokens),
                                   READS(s->weights->token_embedding),
                                   READS(s->weights->position_embedding),
                                   WRITES(s->at[RESIDUAL])};
  return dispatch(s, s->kernels->embed, s->rows, 1, GPT2_MAX_THREADS, arguments, COUNT(arguments));
}

// The residual's rows from `first` go to the start of NORMED.
static bool normalize(const step *s, const gpt2_norm *norm, uint32_t first) {
  const tl_range rows = {s->at[RESIDUAL], sizeof(float) * s->shape.width * first, TL_TO_END,
                         TL_READ};
  const tl_argument arguments[] = {VALUE(s->shape),
                                   {.range = rows},
                                   READS(norm->gain),
                                   READS(norm->bias),
                                   WRITES(s->at[NORMED])};
  const uint32_t warps = (s->shape.width - 1) / (32 * GPT2_PER_THREAD) + 1;
  return dispatch(s, s->kernels->normalize, s->rows - first, 1, 32 * warps, arguments,
                  COUNT(arguments));
}

static bool attend(const step *s, uint32_t layer) {
  const tl_argument arguments[] = {VALUE(s->shape),
                                   VALUE(layer),
                                   READS(s->state->position),
                                   READS(s->at[QKV]),
                                   WRITES(s->state->cache.buffer),
                                   WRITES(s->at[ATTENDED])};
  return dispatch(s, s->kernels->attend, s->rows, s->shape.heads, GPT2_ATTEND_THREADS, arguments,
                  COUNT(arguments));
}

static bool pick(const step *s) {
  const tl_argument arguments[] = {VALUE(s->shape),          VALUE(s->rows),
                                   READS(s->state->logits),  WRITES(s->state->position),
                                   WRITES(s->state->tokens), WRITES(s->state->picks)};
  return dispatch(s, s->kernels->pick, 1, 1, GPT2_MAX_THREADS, arguments, COUNT(arguments));
}

static tl_matmul describe(const step *s, const gpt2_linear *linear, tl_buffer *in, tl_buffer *out) {
  tl_matmul matmul = tl_matmul_make(s->weights->type, s->rows, linear->outputs, linear->inputs, in,
                                    linear->matrix, out);
  matmul.b.layout = linear->layout;
  matmul.bias = (tl_bias){.buffer = linear->bias, .type = TL_F32};
  return matmul;
}

static bool project(const step *s, const gpt2_linear *linear, tl_activation activation, int out) {
  tl_matmul matmul = describe(s, linear, s->at[NORMED], s->at[out]);
  matmul.activation = activation;
  return ok(tl_list_matmul(s->list, &matmul));
}

static bool add_to_residual(const step *s, const gpt2_linear *linear, int in) {
  tl_matmul matmul = describe(s, linear, s->at[in], s->at[RESIDUAL]);
  matmul.c.type = TL_F32;
  matmul.beta = 1;
  return ok(tl_list_matmul(s->list, &matmul));
}

// Only the last row's logits are needed.
static bool predict(const step *s) {
  tl_matmul head = describe(s, &s->weights->head, s->at[NORMED], s->state->logits);
  head.m = 1;
  head.c.type = TL_F32;
  return normalize(s, &s->weights->final_norm, s->rows - 1) && ok(tl_list_matmul(s->list, &head)) &&
         pick(s);
}

static bool forward(const step *s) {
  bool recorded = embed(s);
  for (uint32_t i = 0; recorded && i < s->shape.layers; i++) {
    const gpt2_layer *layer = &s->weights->layers[i];
    recorded = normalize(s, &layer->attention_norm, 0) &&
               project(s, &layer->qkv, TL_ACTIVATION_NONE, QKV) && attend(s, i) &&
               add_to_residual(s, &layer->attention_out, ATTENDED) &&
               normalize(s, &layer->mlp_norm, 0) &&
               project(s, &layer->mlp_in, TL_ACTIVATION_GELU_TANH, HIDDEN) &&
               add_to_residual(s, &layer->mlp_out, HIDDEN);
  }
  return recorded && predict(s);
}

bool step_record(tl_list *list, const gpt2_kernels *kernels, const gpt2_weights *weights,
                 const gpt2_state *state, uint32_t rows) {
  step s = {list, kernels, weights, state, shape_of(weights), .rows = rows};
  const uint64_t width = s.shape.width, size = element_size(weights->type);
  const uint64_t row_bytes[ACTIVATIONS] = {[RESIDUAL] = width * sizeof(float),
                                           [NORMED] = width * size,
                                           [QKV] = 3 * width * size,
                                           [ATTENDED] = width * size,
                                           [HIDDEN] = weights->config.inner * size};
  bool recorded = true;
  for (int i = 0; recorded && i < ACTIVATIONS; i++) {
    recorded = ok(tl_list_alloc(list, NULL, rows * row_bytes[i], &s.at[i]));
  }
  recorded = recorded && forward(&s);
  for (int i = 0; i < ACTIVATIONS; i++) {
    recorded = recorded && ok(tl_list_free(list, s.at[i]));
    tl_buffer_release(s.at[i]);
  }
  return recorded;
}
