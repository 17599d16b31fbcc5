#include "examples/gpt2/cache.h"

#include "examples/gpt2/errors.h"

bool cache_create(tl_device *device, tl_queue *queue, uint64_t position_bytes,
                  uint32_t most_positions, bool fixed, gpt2_cache *out_cache) {
  *out_cache = (gpt2_cache){.position_bytes = position_bytes};
  const uint64_t full_size = most_positions * position_bytes;
  tl_device_info info = {.struct_size = sizeof info};
  if (!ok(tl_device_get_info(device, &info))) {
    return false;
  }
  if (fixed || info.page_bytes == 0) {
    return ok(tl_queue_alloc(queue, NULL, full_size, &out_cache->buffer));
  }
  const tl_pool_options options = {sizeof options, "KV cache", .flags = TL_POOL_ELASTIC,
                                   .page_bytes = info.page_bytes};
  return ok(tl_pool_create(device, &options, &out_cache->pool)) &&
         ok(tl_queue_reserve(queue, out_cache->pool, full_size, &out_cache->buffer));
}

void cache_release(gpt2_cache *cache) {
  tl_buffer_release(cache->buffer);
  tl_pool_release(cache->pool);
}

bool cache_grow(gpt2_cache *cache, tl_queue *queue, uint32_t positions) {
  return !cache->pool ||
         ok(tl_queue_resize(queue, cache->buffer, positions * cache->position_bytes));
}
