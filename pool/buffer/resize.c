#include "pool/buffer/resize.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/backend/elastic.h"
#include "tideline/elastic.h"

tl_status tl_buffer_reserve(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                            tl_buffer **out_buffer) {
  TL_TRY(tl_pool_require_elastic("reserve", pool));
  if (max_size > TL_TLSF_MAX_SIZE) {
    return TL_FAIL(TL_OUT_OF_RANGE, "reserve: %" PRIu64 " bytes is more than 2^48", max_size);
  }
  tl_buffer *buffer = tl_buffer_new(pool->lanes, max_size);
  if (!buffer) {
    return TL_NO_HOST_MEMORY("a buffer");
  }
  buffer->traits = pool->traits | TL_TRAIT_GROWABLE;
  buffer->state = TL_BUFFER_BOUND;
  tl_growable *growable = NULL;
  const tl_status status = max_size ? tl_growable_create(pool, lane, max_size, &growable) : TL_OK;
  if (status != TL_OK) {
    tl_buffer_release_deferred(buffer);
    return status;
  }
  if (growable) {
    buffer->block = &growable->block;
    buffer->heap = tl_heap_of(buffer->block);
    buffer->lane_index = (uint16_t)lane->index;
    buffer->address = growable->range.address;
    growable->block.buffer = buffer;
  }
  *out_buffer = buffer;
  return TL_OK;
}

tl_status tl_buffer_check_resize(const tl_buffer *buffer, uint64_t size) {
  if (!(buffer->traits & TL_TRAIT_GROWABLE)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "resize: %s %s", tl_buffer_describe(buffer).text,
                   buffer->viewed ? "is a view" : "did not come from tl_queue_reserve()");
  }
  return size <= buffer->size
             ? TL_OK
             : TL_FAIL(TL_OUT_OF_RANGE, "resize: %" PRIu64 " is above the maximum of %s", size,
                       tl_buffer_describe(buffer).text);
}

tl_status tl_buffer_resize(tl_buffer *buffer, tl_lane *lane, tl_resize resize) {
  // Another thread's free is held back meanwhile, as it is by parked work.
  tl_spin_lock(&buffer->lock);
  tl_status status = resize.submitted || buffer->state == TL_BUFFER_BOUND
                         ? TL_OK
                         : tl_buffer_refuse_locked(buffer);
  buffer->blockers += status == TL_OK;
  tl_spin_unlock(&buffer->lock);
  TL_TRY(status);
  status = buffer->block ? tl_growable_resize(tl_growable_of(buffer), lane, resize) : TL_OK;
  tl_spin_lock(&buffer->lock);
  --buffer->blockers;
  tl_buffer_unlock_and_free_if_unused(buffer);
  return status;
}

uint64_t tl_buffer_current_size(tl_buffer *buffer) {
  tl_buffer *root = buffer ? tl_buffer_root(buffer) : NULL;
  if (!root || !(root->traits & TL_TRAIT_GROWABLE) || tl_is_forked_child) {
    return tl_buffer_size(buffer);
  }
  uint64_t size = 0;
  tl_spin_lock(&root->lock);
  if (root->block) {
    tl_heap_lock(root->heap);
    size = tl_growable_of(root)->size;
    tl_heap_unlock(root->heap);
  }
  tl_spin_unlock(&root->lock);
  return tl_min(buffer->size, size - tl_min(size, buffer->view_offset));
}

tl_status tl_buffer_pin(const tl_buffer *buffer, tl_lane *lane, uint64_t extent) {
  tl_fences alloc_fences = {0};
  const uint64_t size = tl_growable_pin(tl_growable_of(buffer), &alloc_fences);
  const tl_status status = extent <= size ? tl_fences_stream_wait(&alloc_fences, lane)
                                          : TL_FAIL(TL_OUT_OF_RANGE,
                                                    "the list needs %" PRIu64
                                                    " bytes of %s, whose current size is %" PRIu64,
                                                    extent, tl_buffer_describe(buffer).text, size);
  tl_fences_clear(&alloc_fences);
  if (status != TL_OK) {
    tl_growable_unpin(tl_growable_of(buffer), lane);
  }
  return status;
}
