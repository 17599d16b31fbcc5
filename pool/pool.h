// A pool: a heap for each lane, over one source of slabs.
#ifndef POOL_POOL_H_
#define POOL_POOL_H_

#include "pool/backend/source.h"
#include "pool/buffer/kind.h"
#include "pool/heap/heap.h"
#include "pool/pool_set.h"
#include "pool/trace.h"

typedef struct tl_elastic tl_elastic;

// Shared by reference count. Live blocks keep it alive too, without touching the count.
struct tl_pool {
  tl_refcount refs;
  tl_lanes *lanes;
  tl_pool_set *pool_set;
  tl_dlist link;  // In the group, and guarded by its lock.
  char label[TL_LABEL_SIZE];
  uint64_t budget;  // 0 if there is none.
  uint8_t traits;   // The tl_traits of its buffers.
  bool separates_medium;
  tl_source source;
  tl_elastic *elastic;  // In place of the source, or NULL.
  tl_trace trace;
  tl_task destroy_task;
  bool orphaned;  // The count has been to zero once, and now counts live blocks.

  // Guards adding heaps, and the fields below. It is held for the whole of a miss, except while
  // that blocks, and taken before any heap's lock.
  pthread_mutex_t lock;
  pthread_cond_t returned;
  tl_heap *first_heap;
  uint64_t slab_bytes, peak_slab_bytes;
  uint32_t returning;  // Threads that are giving slabs back, with the lock dropped.

  tl_heap *_Atomic heaps[TL_MAX_LANES];  // By lane index.
};

tl_status tl_pool_new(tl_pool_set *pool_set, const tl_pool_options *options, tl_pool **out_pool);

// Safe under any lock but the pool's own: destruction is deferred.
void tl_pool_release_deferred(tl_pool *pool);

// Enters the pool's context and takes its lock; and the reverse, unless entering failed.
tl_status tl_pool_enter(tl_pool *pool, tl_scope *out_scope);
void tl_pool_leave(tl_pool *pool, tl_scope *scope);

// For a pool that is locked. The first gives the lane's heap, making it if need be. The second is
// for a device that is full: it drops the lock, and has every pool give back what is idle.
tl_status tl_pool_heap(tl_pool *pool, tl_lane *lane, tl_heap **out_heap);
tl_status tl_pool_trim_all(tl_pool *pool);

tl_status tl_pool_require_elastic(const char *call, const tl_pool *pool);

// Gives at least `size` bytes, which is not 0, for work put on `lane` from now on. Blocks only to
// reclaim memory. `buffer` is NULL for a workspace, and otherwise outlives its use of the block.
tl_status tl_pool_alloc_block(tl_pool *pool, tl_lane *lane, uint64_t size, const tl_buffer *buffer,
                              tl_block **out_block);

// Counts a block as freed, while parked work keeps it from being given back.
void tl_pool_hold_back(tl_block *block);

// Frees a block once `uses` have completed, and everything that is on the stream of the lane that
// owns it. Empties `uses`. Makes no driver call.
void tl_pool_free_block(tl_block *block, tl_fences *uses);

// The same, for a block that only `lane` has used.
void tl_pool_free_block_after(tl_block *block, tl_lane *lane);

#endif  // POOL_POOL_H_
