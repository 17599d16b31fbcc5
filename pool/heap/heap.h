// One lane's share of a pool: its slabs, and the blocks that other lanes may still be using.
//
// The invariant: every use of a free block comes before the present end of the heap's lane. So the
// lane can reuse it at once, and any other lane can after a stream wait for that point.
//
// The host may write a new buffer at once. So where it can see the memory, every use of a free
// block has completed.
//
// A heap is *inherited* while the queue that has its lane has never allocated from it. Every use of
// a free block has then completed or came before that queue, so its backlog or capture holds none.
#ifndef POOL_HEAP_HEAP_H_
#define POOL_HEAP_HEAP_H_

#include "base/inline.h"
#include "base/math.h"
#include "base/spinlock.h"
#include "pool/heap/tlsf.h"

// Each class has slabs of its own, so that a small block never pins a large slab.
typedef enum tl_size_class { TL_SMALL, TL_MEDIUM, TL_LARGE, TL_SIZE_CLASSES } tl_size_class;

static inline tl_size_class tl_size_class_of(uint64_t size) {
  return size <= TL_MIB ? TL_SMALL : size <= 16 * TL_MIB ? TL_MEDIUM : TL_LARGE;
}

enum { TL_CACHED_SIZES = 512 };

typedef struct tl_heap tl_heap;

typedef struct tl_heap_tlsf {
  tl_heap *heap;  // Beside the TLSF's bitmaps, which are in the cache.
  tl_tlsf tlsf;
} tl_heap_tlsf;

// Every byte of a heap's slabs is in one of these.
typedef struct tl_accounts {
  uint64_t live, pending, cached;
} tl_accounts;

// One heap's figures as its pool last counted them, or the sum of those.
typedef struct tl_figures {
  tl_accounts bytes, peak;
  uint64_t most_live;
} tl_figures;

// The pending blocks that wait for one lane, by ticket.
typedef struct tl_blocker {
  tl_lane *lane;
  tl_min_heap blocks;
} tl_blocker;

struct tl_heap {
  tl_pool *pool;
  tl_lane *lane;
  bool returns_slabs;  // Its source takes slabs back cheaply, so it does so to make room.
  bool host_visible;
  bool elastic;
  tl_size_class medium_class;              // TL_LARGE if medium blocks share the large ones' slabs.
  tl_heap *next;                           // In its pool.
  uint64_t returns, synchronised_returns;  // Of slabs, in stream order. Guarded by the pool's lock.
  uint64_t gift_ticket;      // Of the fence behind which it last gave pages away. Likewise.
  uint64_t small_run;        // Bytes of the small slabs that it has just taken in a row. Likewise.
  uint32_t paused_transits;  // Of its slabs, until a capture of its stream has ended. Likewise.

  // Guards the rest. Other threads take it only to free one of its blocks, or when memory is short.
  tl_spinlock lock;
  bool orphaned;  // The pool has been released, and each allocated block holds a reference to it.
  bool resting;   // Its bit in `active` is clear. See pool/core/survey.h.
  bool asleep;    // Its pool is, so it gives out no block.
  _Atomic uint64_t tenure;  // Its lane's, when that last allocated from it.
  uint64_t allocated_blocks;
  tl_accounts bytes, peak;
  uint64_t earlier_peak_live;  // From before the peaks were last reset.
  tl_dlist shrunk;  // Blocks of growable buffers that may have pages to give up, by `shrunk_link`.
  // Freed, with uses that the lane is not yet after. Linked by `next`, until a collection moves
  // them to `blockers`.
  tl_block *pending;
  // Sizes repeat, and joining a block only to cut it again is most of the cost of a pair. So some
  // small ones wait whole for a request of their size, and count as cached.
  uint64_t size_cache_bytes;
  uint64_t sizes_cached[TL_CACHED_SIZES / 64];  // A bit for each list that may have a block.
  tl_block *size_cache[TL_CACHED_SIZES];  // By size, in units of the alignment. Linked by `next`.
  tl_heap_tlsf tlsfs[TL_SIZE_CLASSES];
  tl_blocker *blockers;  // None is empty.
  size_t blocker_count, blocker_capacity;

  uint32_t index;            // Of its lane, and of its bit in `active`.
  _Atomic uint64_t *active;  // Its pool's.
  tl_figures counted;        // Guarded by the pool's lock.
};

// NULL with no host memory. It rests at first.
tl_heap *tl_heap_create(tl_pool *pool, tl_lane *lane, _Atomic uint64_t *active);
void tl_heap_destroy(tl_heap *heap);  // It has no slabs.

static inline tl_heap *tl_heap_of(const tl_block *block) {
  return TL_CONTAINER(block->tlsf, tl_heap_tlsf, tlsf)->heap;
}

TL_COLD void tl_heap_wake(tl_heap *heap);

static inline void tl_heap_lock(tl_heap *heap) {
  tl_spin_lock(&heap->lock);
  if (TL_UNLIKELY(heap->resting)) {
    tl_heap_wake(heap);
  }
}

static inline void tl_heap_unlock(tl_heap *heap) { tl_spin_unlock(&heap->lock); }

static inline bool tl_heap_is_inherited(const tl_heap *heap) {
  return heap->tenure != heap->lane->tenure;
}

// Whether a capture could put pages that it gave away out of reach. The pool is locked.
static inline bool tl_heap_owes_record(const tl_heap *heap) {
  return heap->lane->capturable && heap->lane->recorded < heap->gift_ticket;
}

// The calls below are made with the heap locked.

static inline void tl_heap_adopt(tl_heap *heap) {
  atomic_store_explicit(&heap->tenure, heap->lane->tenure, memory_order_relaxed);
}

// A fence that every use of its free blocks comes before.
tl_fence tl_heap_fence(const tl_heap *heap);

void tl_heap_rest(tl_heap *heap);

// Blocks that parked work holds back are not among these.
static inline bool tl_heap_has_pending(const tl_heap *heap) {
  return heap->pending || heap->blocker_count;
}

static inline uint64_t tl_heap_slab_bytes(const tl_heap *heap) {
  return heap->bytes.live + heap->bytes.pending + heap->bytes.cached;
}

static inline uint64_t tl_heap_most_live(const tl_heap *heap) {
  return tl_max(heap->peak.live, heap->earlier_peak_live);
}

// Whether its slabs, and `more` bytes, are at most half of the most that it has had live. Memory
// that it wastes then does not raise the pool's peak.
static inline bool tl_heap_has_headroom(const tl_heap *heap, uint64_t more) {
  return tl_heap_slab_bytes(heap) + more <= tl_heap_most_live(heap) / 2;
}

typedef enum tl_search {
  TL_SEARCH_QUICK,
  TL_SEARCH_THOROUGH,  // Overlooks no block, but may still leave a much larger idle slab whole.
  TL_SEARCH_ANYWHERE,
} tl_search;

// NULL if there is no room, or no host memory.
tl_block *tl_heap_alloc(tl_heap *heap, tl_size_class size_class, uint64_t size, tl_search how);

// Counts an allocated block as pending: it has been freed, and parked work holds it back.
void tl_heap_hold_back(tl_heap *heap, tl_block *block);

// Takes over `uses`, which may be NULL.
void tl_heap_free(tl_heap *heap, tl_block *block, tl_fences *uses);

// Frees the blocks of the size-class cache. Until then they look allocated.
void tl_heap_flush_size_cache(tl_heap *heap);

tl_status tl_heap_add_slab(tl_heap *heap, tl_size_class size_class, uint64_t address,
                           uint64_t size);

// Forgets an idle slab, of the largest class that has one. False if there is none.
bool tl_heap_remove_slab(tl_heap *heap, uint64_t *out_address, uint64_t *out_size);

// For an elastic pool, as the TLSF's calls of these names.
tl_status tl_heap_join_slab(tl_heap *heap, tl_size_class size_class, uint64_t address,
                            uint64_t size);
bool tl_heap_cut_pages(tl_heap *heap, uint64_t page, uint64_t most, uint64_t *out_address,
                       uint64_t *out_size);

// Gives a growable buffer's block another size, out of the cached bytes or into them.
void tl_heap_resize(tl_heap *heap, tl_block *block, uint64_t size);

// Frees the pending blocks whose uses have completed or, in device memory, precede the lane's end.
void tl_heap_collect(tl_heap *heap);

// Gives back the host memory of records that a burst of blocks has left.
void tl_heap_shed_records(tl_heap *heap);

// Adds the uses of the pending blocks; or only of those whose slabs have no live one.
void tl_heap_add_pending_uses(const tl_heap *heap, bool of_whole_slabs, tl_fences *uses);

// Checks the TLSFs, and the accounts against the blocks and the `counted` bytes that are in no
// TLSF. NULL, or what is wrong.
const char *tl_heap_validate(tl_heap *heap, tl_accounts counted);

#endif  // POOL_HEAP_HEAP_H_
