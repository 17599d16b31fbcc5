// What the kernels, their twins and the code that dispatches them agree on.
//
// A step runs the `rows` tokens from *position onwards. T is f32 or bf16.
//
//   gpt2_embed(shape, position, tokens, T token_embedding, T position_embedding, f32 x)
//     One block for each row: x = the sum of the two embeddings.
//   gpt2_normalize(shape, f32 x, f32 gain, f32 bias, T out)
//     One block for each row, with a thread for every GPT2_PER_THREAD columns.
//   gpt2_attend(shape, layer, position, T qkv, T cache, T out)
//     One block for each row (x) and head (y). It adds the rows' keys and values to the cache.
//   gpt2_pick(shape, rows, f32 logits, position, tokens, picks)
//     One block. It advances the position, and puts the likeliest token there in both arrays.
#ifndef EXAMPLES_GPT2_KERNELS_H_
#define EXAMPLES_GPT2_KERNELS_H_

#include <stdint.h>

#ifdef __CUDACC__
#define GPT2_SHARED __host__ __device__ static inline
#else
#define GPT2_SHARED static inline
#endif

enum {
  GPT2_PER_THREAD = 8,
  GPT2_MAX_THREADS = 1024,
  GPT2_ATTEND_THREADS = 512,
  GPT2_MAX_WIDTH = GPT2_MAX_THREADS * GPT2_PER_THREAD,
  GPT2_MAX_HEAD_WIDTH = 32 * GPT2_PER_THREAD,
};

typedef struct gpt2_shape {
  uint32_t bf16;  // Whether T is bf16.
  uint32_t vocabulary, width, layers, heads;
  float epsilon;
} gpt2_shape;

// Ties go to the lowest token. A NaN counts as infinity, so that the host notices it.
typedef struct gpt2_choice {
  uint32_t token;
  float logit;
} gpt2_choice;

// The cache is [position][layer][key, value][width], so the part in use is always its start. This
// is the index of a key's first element, and the value follows the key.
GPT2_SHARED uint64_t gpt2_cache_index(gpt2_shape shape, uint64_t position, uint32_t layer) {
  return (position * shape.layers + layer) * 2 * shape.width;
}

#endif  // EXAMPLES_GPT2_KERNELS_H_
