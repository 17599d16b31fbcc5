// Growable buffers, from the side of their handles.
#ifndef POOL_BUFFER_RESIZE_H_
#define POOL_BUFFER_RESIZE_H_

#include "pool/backend/growable.h"
#include "pool/buffer/buffer.h"

// NULL unless the buffer is growable and has addresses. The caller keeps it from being freed.
static inline tl_growable *tl_growable_of(const tl_buffer *buffer) {
  return buffer->traits & TL_TRAIT_GROWABLE ? (tl_growable *)buffer->block : NULL;
}

// As tl_queue_reserve(), in the lane's heap.
tl_status tl_buffer_reserve(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                            tl_buffer **out_buffer);

// Refuses a buffer that is not growable, and a size above its maximum.
tl_status tl_buffer_check_resize(const tl_buffer *buffer, uint64_t size);

// Resizes a checked buffer for work put on `lane` from now on. Refuses one whose memory has gone.
// The list of a submitted resize references the buffer, so a free of it may be held back.
tl_status tl_buffer_resize(tl_buffer *buffer, tl_lane *lane, tl_resize resize);

// Pins a growable buffer while work on its first `extent` bytes is put on the lane, and refuses if
// it has fewer. tl_growable_unpin() ends that.
tl_status tl_buffer_pin(const tl_buffer *buffer, tl_lane *lane, uint64_t extent);

#endif  // POOL_BUFFER_RESIZE_H_
