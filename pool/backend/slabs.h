// A pool's slow paths: getting slabs when a heap has no room, and giving idle ones back.
#ifndef POOL_BACKEND_SLABS_H_
#define POOL_BACKEND_SLABS_H_

#include "pool/pool.h"

// Both are called with the pool locked and inside a scope of its context. They drop the lock while
// they block.

// Finds `size` bytes that the heap's quick search did not. The block may be another heap's.
tl_status tl_slabs_find(tl_pool *pool, tl_heap *heap, uint64_t size, tl_block **out_block);

// Returns idle memory to the device until at most `keep_bytes` are held. Blocks for its last uses.
tl_status tl_slabs_trim(tl_pool *pool, uint64_t keep_bytes);

#endif  // POOL_BACKEND_SLABS_H_
