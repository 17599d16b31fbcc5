// One step of the model as a command list: from some tokens to the one that follows them.
#ifndef EXAMPLES_GPT2_STEP_H_
#define EXAMPLES_GPT2_STEP_H_

#include "examples/gpt2/cache.h"
#include "examples/gpt2/kernels.h"
#include "examples/gpt2/weights.h"

typedef struct gpt2_kernels {
  tl_executable *executable;  // It owns the others.
  tl_kernel *embed, *normalize, *attend, *pick;
} gpt2_kernels;

// What one step leaves for the next. A step reads its position here and not from arguments, so
// the same list serves every position.
typedef struct gpt2_state {
  tl_buffer *position;  // A uint32_t: how many positions are in the cache.
  tl_buffer *tokens;    // A uint32_t for each position.
  tl_buffer *picks;     // A gpt2_choice for each position, in pinned memory, for the host.
  gpt2_cache cache;     // Lists declare it with TL_TO_END, which means its current size.
  tl_buffer *logits;    // Of the latest step, in f32.
} gpt2_state;

bool step_load_kernels(tl_device *device, gpt2_kernels *out_kernels);

// The cache's bytes for one position.
uint64_t step_cache_bytes(const gpt2_weights *weights);

// Records a step over `rows` tokens.
bool step_record(tl_list *list, const gpt2_kernels *kernels, const gpt2_weights *weights,
                 const gpt2_state *state, uint32_t rows);

#endif  // EXAMPLES_GPT2_STEP_H_
