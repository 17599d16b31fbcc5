// A model's parameters on the device. Matrices have the type that it runs in, and vectors are f32.
#ifndef EXAMPLES_GPT2_WEIGHTS_H_
#define EXAMPLES_GPT2_WEIGHTS_H_

#include "examples/gpt2/config.h"
#include "tideline/tideline.h"

typedef struct gpt2_norm {
  tl_buffer *gain, *bias;
} gpt2_norm;

typedef struct gpt2_linear {
  uint32_t inputs, outputs;
  tl_layout layout;
  tl_buffer *matrix, *bias;
} gpt2_linear;

typedef struct gpt2_layer {
  gpt2_norm attention_norm, mlp_norm;
  gpt2_linear qkv, attention_out, mlp_in, mlp_out;
} gpt2_layer;

// The buffers in it are borrowed from `owned`.
typedef struct gpt2_weights {
  gpt2_config config;
  tl_type type;
  tl_buffer *token_embedding, *position_embedding;
  gpt2_layer *layers;
  gpt2_norm final_norm;
  gpt2_linear head;
  tl_buffer **owned;
  size_t owned_count;
} gpt2_weights;

// Blocks until they are on the device. Release them even if this fails.
bool weights_load(const char *folder, const gpt2_config *config, tl_type type, tl_device *device,
                  tl_queue *queue, gpt2_weights *out_weights);
void weights_release(gpt2_weights *weights);

// What one token reads of them: all but the embeddings, of which it needs only a row.
uint64_t weights_bytes_per_token(const gpt2_weights *weights);

#endif  // EXAMPLES_GPT2_WEIGHTS_H_
