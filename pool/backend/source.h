// Where a pool's slabs come from. Every call is made inside a scope of the context.
#ifndef POOL_BACKEND_SOURCE_H_
#define POOL_BACKEND_SOURCE_H_

#include "semaphores/lanes.h"

typedef struct tl_source tl_source;

typedef struct tl_source_ops {
  // Whether `free` is a cheap call in stream order. If not, it stalls behind the whole device, and
  // its caller has waited for the lane.
  bool stream_ordered;

  // The slab may be used on `lane` at once, and on other lanes after that point.
  tl_status (*alloc)(tl_source *source, tl_lane *lane, uint64_t size, uint64_t *out_address);

  // Every use of the slab comes before this point of `lane`.
  void (*free)(tl_source *source, tl_lane *lane, uint64_t address, uint64_t size);

  // Both may be NULL if the source holds nothing but its slabs. `trim` returns to the device what
  // was freed and has completed.
  tl_status (*reserved)(tl_source *source, bool resets_peak, uint64_t *out_bytes,
                        uint64_t *out_peak);
  tl_status (*trim)(tl_source *source, uint64_t keep_bytes);

  void (*destroy)(tl_source *source);
} tl_source_ops;

struct tl_source {
  const tl_source_ops *ops;
  tl_context *context;
  CUmemoryPool driver_pool;
  _Atomic uint64_t *managed_bytes;  // Of all the device's pools.
  bool oversubscribes;

  tl_pool *pool;      // Its owner, which sets this.
  tl_task shed_task;  // It retains the pool.

  // Guarded by the pool's lock.
  bool shedding;           // Another thread is freeing idle slabs.
  uint64_t keep_bytes;     // What that leaves.
  uint64_t awaited_bytes;  // Of requests whose slabs the pool counts, but does not have yet.
};

// A private CUmemoryPool.
tl_status tl_source_open_driver_pool(tl_context *context, tl_source *out_source);

// cuMemAlloc.
void tl_source_open_plain(tl_context *context, tl_source *out_source);

// cuMemHostAlloc.
void tl_source_open_pinned(tl_context *context, tl_source *out_source);

// cuMemAllocManaged. Unless it oversubscribes, it keeps `*managed_bytes` within the free memory.
void tl_source_open_managed(tl_context *context, _Atomic uint64_t *managed_bytes,
                            bool oversubscribes, tl_source *out_source);

#endif  // POOL_BACKEND_SOURCE_H_
