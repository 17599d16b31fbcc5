// A pool: a heap for each lane, over one source of slabs.
#ifndef POOL_POOL_H_
#define POOL_POOL_H_

#include "pool/heap.h"
#include "pool/source.h"

// Shared by reference count. Live blocks keep it alive too, without touching the count.
struct tl_pool {
  tl_refcount refs;
  tl_lanes *lanes;
  tl_source source;
  tl_task destroy_task;
  bool orphaned;  // The count has been to zero once, and now counts live blocks.

  // Guards adding heaps, and the fields below. It is held for the whole of a miss, except while
  // that blocks, and taken before any heap's lock.
  pthread_mutex_t lock;
  pthread_cond_t returned;
  tl_heap *first_heap;
  uint64_t slab_bytes;
  uint32_t returning;  // Threads that are giving slabs back, with the lock dropped.

  tl_heap *_Atomic heaps[TL_MAX_LANES];  // By lane index.
};

tl_status tl_pool_new(tl_lanes *lanes, bool use_driver_pool, tl_pool **out_pool);
tl_pool *tl_pool_hold(tl_pool *pool);

// Safe under any lock but the pool's own: destruction is deferred.
void tl_pool_drop(tl_pool *pool);

// Gives at least `size` bytes, which is not 0, for work put on `lane` from now on. Blocks only to
// reclaim memory.
tl_status tl_pool_take(tl_pool *pool, tl_lane *lane, uint64_t size, tl_block **out_block);

// Frees a block once `uses` have completed, and everything that is on the stream of the lane that
// owns it. Empties `uses`. Makes no driver call.
void tl_pool_give(tl_block *block, tl_marks *uses);

// The same, for a block that only `lane` has used.
void tl_pool_give_after(tl_block *block, tl_lane *lane);

#endif  // POOL_POOL_H_
