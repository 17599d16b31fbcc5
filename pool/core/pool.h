// A pool: a heap for each lane, over one backend.
#ifndef POOL_CORE_POOL_H_
#define POOL_CORE_POOL_H_

#include "pool/core/backend.h"
#include "pool/core/kind.h"
#include "pool/core/misses.h"
#include "pool/core/pool_set.h"
#include "pool/core/trace.h"
#include "semaphores/capture.h"
#include "semaphores/clean_up.h"

// Shared by reference count. Live blocks keep it alive too, without touching the count.
struct tl_pool {
  tl_refcount refs;
  tl_lanes *lanes;
  tl_pool_set *pool_set;
  // In its set, whose lock guards these two. A visitor keeps it there.
  tl_dlist link;
  uint32_t visitors;
  char label[TL_LABEL_SIZE];
  uint64_t budget;            // 0 if there is none.
  uint8_t traits;             // The tl_traits of its buffers.
  const tl_checker *checker;  // The driver's.

  // The backend sets these.
  const tl_backend *backend;
  union {
    struct tl_source *source;
    struct tl_elastic *elastic;  // With TL_TRAIT_ELASTIC.
  };
  uint64_t least_gift;  // The idle bytes that a heap needs to give any up.
  bool returns_slabs;   // See tl_heap.
  tl_size_class medium_class;

  tl_trace trace;
  tl_clean_up end;
  bool orphaned;  // The count has been to zero once, and now counts live blocks.

  // Guards adding heaps, and the fields below. It is held for the whole of a miss, except while
  // that blocks, and taken before any heap's lock.
  pthread_mutex_t lock;
  pthread_cond_t arrived;  // `in_transit` has fallen.
  tl_heap *first_heap;
  _Atomic uint64_t slab_bytes;  // May be read without the lock.
  uint64_t peak_slab_bytes;
  uint64_t most_live;  // At once, as far as its misses have shown.
  tl_misses misses;
  uint64_t misses_met;
  uint32_t in_transit;  // Threads that have memory which is counted and in no heap, with the lock
                        // dropped.
  bool asleep;          // Its memory is gone, or about to go, so it allocates nothing.
  atomic_bool refuses_work;  // From the start of a sleep to the end of its wake.

  tl_figures totals;  // Of its heaps, as of the last survey.

  // A bit for each heap. Whoever locks one sets it in the first. See survey.h.
  _Atomic uint64_t active[TL_MAX_LANES / 64];
  uint64_t donors[TL_MAX_LANES / 64];

  tl_heap *_Atomic heaps[TL_MAX_LANES];  // By lane index.
};

// Completes a pool whose backend is open, and adds it to its set.
void tl_pool_start(tl_pool *pool, const char *label);

// Safe under any lock but the pool's own: destruction is deferred.
void tl_pool_release_deferred(tl_pool *pool);

// Enters the pool's context and takes its lock; and the reverse, unless entering failed.
tl_status tl_pool_enter(tl_pool *pool, tl_scope *out_scope);
void tl_pool_leave(tl_pool *pool, tl_scope *scope);

// These are for a pool that is locked.

// Gives the lane's heap, making it if need be.
tl_status tl_pool_heap(tl_pool *pool, tl_lane *lane, tl_heap **out_heap);
void tl_pool_count_slabs(tl_pool *pool, uint64_t slab_bytes);

// Around a call that may block, made for memory that is in no heap: drops the lock, and takes it
// again.
void tl_pool_begin_transit(tl_pool *pool);
void tl_pool_end_transit(tl_pool *pool);

// Blocks, with the lock dropped, until no thread is between those two, or has paused there for a
// capture that is over. True if it had to.
bool tl_pool_await_transits(tl_pool *pool);

// TL_INVALID_STATE, with a message that says that the pool is asleep. Needs no lock.
tl_status tl_pool_refuse_asleep(const tl_pool *pool);

// ---- Blocks ----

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

#endif  // POOL_CORE_POOL_H_
