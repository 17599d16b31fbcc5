// Pools, and the buffers that come from them.
#ifndef TIDELINE_MEMORY_H_
#define TIDELINE_MEMORY_H_

#include "tideline/status.h"

// Every buffer's address is a multiple of this.
#define TL_BUFFER_ALIGNMENT 256

typedef struct tl_pool_stats {
  size_t struct_size;
  uint64_t live_bytes;      // In buffers and workspaces, rounded up to the alignment.
  uint64_t reserved_bytes;  // Held from the device.
} tl_pool_stats;

// The pool that an alloc uses when it names none. Borrowed: it lives as long as the device.
TL_API tl_pool *tl_device_pool(tl_device *device);

// Set out_stats->struct_size first.
TL_API tl_status tl_pool_get_stats(tl_pool *pool, tl_pool_stats *out_stats);

// Gives idle memory back to the device until at most `keep_bytes` are reserved or none is idle.
// Blocks for issued work that last used that memory. `out_released` may be NULL.
TL_API tl_status tl_pool_trim(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released);

TL_API void tl_buffer_retain(tl_buffer *buffer);

// Dropping the last reference frees a buffer that has not been freed, after its last declared use
// on every queue. Lists and submitted work hold references of their own.
TL_API void tl_buffer_release(tl_buffer *buffer);

TL_API uint64_t tl_buffer_size(const tl_buffer *buffer);

// The device address, which is 0 for zero bytes. TL_NOT_READY until the alloc has been issued, the
// alloc's error if it failed, and TL_INVALID_STATE after the free.
TL_API tl_status tl_buffer_address(tl_buffer *buffer, uint64_t *out_address);

// Declares that work launched outside the library, and already on the queue's native stream, uses
// the buffer. Its memory is not reused before that work has finished.
TL_API tl_status tl_buffer_declare_use(tl_buffer *buffer, tl_queue *queue);

#endif  // TIDELINE_MEMORY_H_
