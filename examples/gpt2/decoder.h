// Greedy decoding of one sequence: its state on the device, and the submissions that advance it.
#ifndef EXAMPLES_GPT2_DECODER_H_
#define EXAMPLES_GPT2_DECODER_H_

#include "examples/gpt2/step.h"

typedef struct gpt2_request {
  const uint32_t *prompt;
  uint32_t prompt_length;  // At least 1.
  uint32_t count;          // The most tokens that will be taken; at least 1.
  bool wants_logits, fixed_cache;
} gpt2_request;

typedef struct gpt2_decoder {
  tl_queue *queue;  // Borrowed.
  gpt2_request request;
  gpt2_kernels kernels;
  gpt2_state state;
  tl_list *prefill, *decode;  // The first step, over the whole prompt, and every later one.
  tl_semaphore *steps;        // Its value is the number of steps that have finished.
  uint32_t submitted, taken;
  const gpt2_choice *picks;  // The host's view of state.picks.
  float *logits;             // If they are wanted, those of the token that was taken last.
} gpt2_decoder;

// The request must fit the model. Close the decoder even if this fails.
bool decoder_open(tl_device *device, tl_queue *queue, const gpt2_weights *weights,
                  const gpt2_request *request, gpt2_decoder *out_decoder);
void decoder_close(gpt2_decoder *decoder);

// Gives the next token, with one host wait.
bool decoder_take(gpt2_decoder *decoder, uint32_t *out_token);

#endif  // EXAMPLES_GPT2_DECODER_H_
