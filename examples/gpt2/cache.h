// The memory of the KV cache. Where the device has virtual memory, it grows with the text. Its
// address never changes, so the lists that use it, and their graphs, stay valid.
#ifndef EXAMPLES_GPT2_CACHE_H_
#define EXAMPLES_GPT2_CACHE_H_

#include <stdbool.h>

#include "tideline/tideline.h"

typedef struct gpt2_cache {
  tl_buffer *buffer;
  tl_pool *pool;  // Its own elastic pool, or NULL if it has its full size from the device's pool.
  uint64_t position_bytes;
} gpt2_cache;

// `fixed` asks for the full size on any device. Release the cache even if this fails.
bool cache_create(tl_device *device, tl_queue *queue, uint64_t position_bytes,
                  uint32_t most_positions, bool fixed, gpt2_cache *out_cache);
void cache_release(gpt2_cache *cache);

// Makes room for the work that is submitted next, without waiting for earlier work.
bool cache_grow(gpt2_cache *cache, tl_queue *queue, uint32_t positions);

#endif  // EXAMPLES_GPT2_CACHE_H_
