// One lane's share of a pool: its slabs, and the blocks that other lanes may still be using.
//
// The invariant: every use of a free block comes before the present end of the heap's lane. So the
// lane can reuse it at once, and any other lane can after following that point.
#ifndef POOL_HEAP_H_
#define POOL_HEAP_H_

#include "base/math.h"
#include "pool/fit.h"

// Blocks up to this size have slabs of their own, so that they never pin a large one.
#define TL_SMALL_BLOCK TL_MIB

typedef struct tl_heap tl_heap;

typedef struct tl_heap_fit {
  tl_fit fit;
  tl_heap *heap;
} tl_heap_fit;

struct tl_heap {
  tl_pool *pool;
  tl_lane *lane;
  tl_heap *next;        // In its pool.
  tl_mark last_return;  // After the last slab that it gave back. Guarded by the pool's lock.

  // Guards the rest. Other threads take it only to free one of its blocks, or when memory is short.
  pthread_mutex_t lock;
  uint64_t live_blocks, live_bytes;
  tl_block *pending;  // Freed, with uses that the lane is not yet after. Linked by `next`.
  uint64_t pending_bytes;
  bool orphaned;  // The pool has been released, and each live block holds a reference to it.
  tl_heap_fit small, large;
};

tl_heap *tl_heap_create(tl_pool *pool, tl_lane *lane);  // NULL with no host memory.
void tl_heap_destroy(tl_heap *heap);                    // It has no slabs.

static inline tl_heap *tl_heap_of(const tl_block *block) {
  return TL_CONTAINER(block->fit, tl_heap_fit, fit)->heap;
}

static inline tl_fit *tl_heap_fit_for(tl_heap *heap, uint64_t size) {
  return size <= TL_SMALL_BLOCK ? &heap->small.fit : &heap->large.fit;
}

// The calls below are made with the heap locked.

// NULL if there is no room, or no host memory.
tl_block *tl_heap_take(tl_heap *heap, tl_fit *fit, uint64_t size, bool thorough);

// Takes over `uses`, which may be NULL.
void tl_heap_give(tl_heap *heap, tl_block *block, tl_marks *uses);

typedef enum tl_collect {
  TL_COLLECT_FINISHED,  // Only the blocks whose uses have completed.
  TL_COLLECT_FOLLOW,    // All, by making the lane follow their uses.
} tl_collect;

// Makes pending blocks free.
tl_status tl_heap_collect(tl_heap *heap, tl_collect how);

#endif  // POOL_HEAP_H_
