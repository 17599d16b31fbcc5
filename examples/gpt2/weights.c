#include "examples/gpt2/weights.h"

#include <inttypes.h>
#include <stdlib.h>

#include "examples/gpt2/elements.h"
#include "examples/gpt2/errors.h"
#include "examples/gpt2/safetensors.h"

enum { TENSORS_IN_A_LAYER = 12, OTHER_TENSORS = 5, NAME_SIZE = 64 };

typedef struct loader {
  safetensors tensors;
  tl_queue *queue;
  tl_list *list;
  gpt2_weights *weights;
  char prefix[16];  // Of the layer that is being loaded.
} loader;

// The list borrows the file's mapping where it can, and otherwise keeps its own copy.
static bool record_upload(tl_list *list, tl_buffer *target, tl_type type, stored_tensor source) {
  const uint64_t size = tl_buffer_size(target);
  if (source.type == type) {
    return ok(tl_list_upload_borrowed(list, target, 0, source.data, size));
  }
  void *converted = malloc(size);
  if (!converted) {
    return FAIL("out of host memory for a tensor of %" PRIu64 " bytes", size);
  }
  const size_t count = size / element_size(type);
  for (size_t i = 0; i < count; i++) {
    element_set(type, converted, i, element_get(source.type, source.data, i));
  }
  const bool recorded = ok(tl_list_upload(list, target, 0, converted, size));
  free(converted);
  return recorded;
}

// A matrix, or a vector if `rows` is 0. Each is submitted at once, so that it crosses the bus while
// the next is converted.
static bool load(loader *from, const char *module, const char *part, uint32_t rows,
                 uint32_t columns, tl_buffer **out_buffer) {
  char name[NAME_SIZE];
  snprintf(name, sizeof name, "%s%s.%s", from->prefix, module, part);
  gpt2_weights *weights = from->weights;
  const tl_type type = rows ? weights->type : TL_F32;
  const uint64_t size = element_size(type) * columns * (rows ? rows : 1);
  stored_tensor source;
  if (!safetensors_get(&from->tensors, name, rows, columns, &source) ||
      !ok(tl_queue_alloc(from->queue, NULL, size, out_buffer))) {
    return false;
  }
  weights->owned[weights->owned_count++] = *out_buffer;
  tl_list_reset(from->list);
  return ok(tl_buffer_set_label(*out_buffer, name)) &&
         record_upload(from->list, *out_buffer, type, source) &&
         ok(tl_queue_submit(from->queue,
                            &(tl_submission){sizeof(tl_submission), .list = from->list}));
}

static bool load_norm(loader *from, const char *module, gpt2_norm *out_norm) {
  const uint32_t width = from->weights->config.width;
  return load(from, module, "weight", 0, width, &out_norm->gain) &&
         load(from, module, "bias", 0, width, &out_norm->bias);
}

static bool load_linear(loader *from, const char *module, uint32_t inputs, uint32_t outputs,
                        gpt2_linear *out_linear) {
  *out_linear = (gpt2_linear){inputs, outputs, .layout = TL_ROW_MAJOR};
  return load(from, module, "weight", inputs, outputs, &out_linear->matrix) &&
         load(from, module, "bias", 0, outputs, &out_linear->bias);
}

static bool load_layers(loader *from) {
  const gpt2_config *config = &from->weights->config;
  const uint32_t width = config->width;
  for (uint32_t i = 0; i < config->layers; i++) {
    gpt2_layer *layer = &from->weights->layers[i];
    snprintf(from->prefix, sizeof from->prefix, "h.%u.", i);
    if (!(load_norm(from, "ln_1", &layer->attention_norm) &&
          load_linear(from, "attn.c_attn", width, 3 * width, &layer->qkv) &&
          load_linear(from, "attn.c_proj", width, width, &layer->attention_out) &&
          load_norm(from, "ln_2", &layer->mlp_norm) &&
          load_linear(from, "mlp.c_fc", width, config->inner, &layer->mlp_in) &&
          load_linear(from, "mlp.c_proj", config->inner, width, &layer->mlp_out))) {
      return false;
    }
  }
  from->prefix[0] = '\0';
  char beyond[NAME_SIZE];
  snprintf(beyond, sizeof beyond, "h.%u.ln_1.weight", config->layers);
  return !safetensors_has(&from->tensors, beyond) ||
         FAIL("%s has %s, but n_layer is %u", from->tensors.file.path, beyond, config->layers);
}

// A tied model may store its one matrix under either name.
static bool load_vocabulary(loader *from) {
  gpt2_weights *weights = from->weights;
  const uint32_t rows = weights->config.vocabulary, width = weights->config.width;
  const bool has_head = safetensors_has(&from->tensors, "lm_head.weight");
  weights->head = (gpt2_linear){width, rows, .layout = TL_TRANSPOSED};
  if (!weights->config.tied || (has_head && safetensors_has(&from->tensors, "wte.weight"))) {
    return load(from, "wte", "weight", rows, width, &weights->token_embedding) &&
           load(from, "lm_head", "weight", rows, width, &weights->head.matrix);
  }
  const bool loaded =
      load(from, has_head ? "lm_head" : "wte", "weight", rows, width, &weights->token_embedding);
  weights->head.matrix = weights->token_embedding;
  return loaded;
}

bool weights_load(const char *folder, const gpt2_config *config, tl_type type, tl_device *device,
                  tl_queue *queue, gpt2_weights *out_weights) {
  *out_weights = (gpt2_weights){
      .config = *config,
      .type = type,
      .layers = calloc(config->layers, sizeof(gpt2_layer)),
      .owned = calloc(config->layers * TENSORS_IN_A_LAYER + OTHER_TENSORS, sizeof(tl_buffer *))};
  loader from = {.queue = queue, .weights = out_weights};
  const bool submitted = allocated(out_weights->layers) && allocated(out_weights->owned) &&
                         safetensors_open(folder, &from.tensors) &&
                         ok(tl_list_create(device, &from.list)) && load_vocabulary(&from) &&
                         load(&from, "wpe", "weight", config->positions, config->width,
                              &out_weights->position_embedding) &&
                         load_layers(&from) && load_norm(&from, "ln_f", &out_weights->final_norm);
  // Even after a failure, uploads may still be reading the mapping.
  const tl_status finished = tl_queue_finish(queue, TL_FOREVER);
  const bool loaded = submitted && ok(finished);
  tl_list_release(from.list);
  safetensors_close(&from.tensors);
  return loaded;
}

void weights_release(gpt2_weights *weights) {
  for (size_t i = 0; i < weights->owned_count; i++) {
    tl_buffer_release(weights->owned[i]);
  }
  free(weights->owned);
  free(weights->layers);
}

uint64_t weights_bytes_per_token(const gpt2_weights *weights) {
  uint64_t bytes = tl_buffer_size(weights->head.matrix);
  for (size_t i = 0; i < weights->owned_count; i++) {
    const tl_buffer *buffer = weights->owned[i];
    if (buffer != weights->head.matrix && buffer != weights->token_embedding &&
        buffer != weights->position_embedding) {
      bytes += tl_buffer_size(buffer);
    }
  }
  return bytes;
}
