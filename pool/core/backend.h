// Where a pool's memory comes from: slabs of the driver's pool, of cuMemAlloc or of host memory, or
// pages of virtual memory. Every call is made inside a scope of the context. Unless it says
// otherwise the pool is locked, and a call drops that lock while it blocks.
#ifndef POOL_CORE_BACKEND_H_
#define POOL_CORE_BACKEND_H_

#include "pool/heap/heap.h"

// How hard to look for memory.
typedef enum tl_effort {
  TL_WITHIN_ROOM,  // Only what the budget and the device have free.
  TL_REUSE_IDLE,   // The pool's idle memory too, where the budget has no room.
  TL_DEVICE_FULL,  // Idle memory before any new.
} tl_effort;

// A miss, on its way up the reclaim ladder.
typedef struct tl_request {
  tl_heap *heap;
  uint64_t size;
  // Gets the memory, or gives TL_OUT_OF_MEMORY to be asked again with more effort.
  tl_status (*grow)(struct tl_request *request, tl_effort effort);
  bool wants_block;  // A free block of any heap will do. Otherwise only `grow` can meet it.
  tl_block *block;
  tl_fence after;  // What the block's earlier uses come before.
} tl_request;

// A block outside the slabs, with the bytes that its user sees and the bytes of memory under it.
typedef void (*tl_growable_visitor)(const tl_block *block, uint64_t size, uint64_t backed,
                                    void *context);

typedef struct tl_backend {
  // Adds memory to the request's heap, and allocates its block there.
  tl_status (*grow)(tl_request *request, tl_effort effort);

  // Whether the budget would allow `size` bytes, if the device had them.
  bool (*has_room)(const tl_pool *pool, uint64_t size);

  // Returns idle memory to the device until at most `keep_bytes` are held. Blocks for its last
  // uses.
  tl_status (*trim)(tl_pool *pool, uint64_t keep_bytes);

  // Corrects figures that were counted from the heaps alone. `resets_peak` does that first.
  tl_status (*add_stats)(tl_pool *pool, bool resets_peak, tl_pool_stats *stats);

  // Visits a locked heap's growable buffers, freed ones too. May be NULL.
  void (*visit_growables)(const tl_heap *heap, tl_growable_visitor visit, void *context);

  // After the last trim, with no lock.
  void (*close)(tl_pool *pool);
} tl_backend;

#endif  // POOL_CORE_BACKEND_H_
