// A growable buffer's memory: a range of addresses of its own, with pages under its start.
//
// Its block belongs to a heap, so it is freed, held back and counted as any other. A shrink only
// moves bytes to `cached`; the pool takes the pages at its next sweep.
#ifndef POOL_BACKEND_GROWABLE_H_
#define POOL_BACKEND_GROWABLE_H_

#include "pool/backend/pages.h"
#include "pool/core/pool.h"

// A size that tl_queue_grow_now() has given, and the count of all grants by then.
typedef struct tl_grant {
  uint64_t size, number;
} tl_grant;

enum { TL_GRANTS_KEPT = 4 };

typedef struct tl_growable {
  tl_block block;  // Its size is the current one in whole pages. `free` says that it has ended.
  tl_span range;
  tl_dlist link;  // In its pool, until nothing is mapped in its range. Guarded by the pool's lock.

  // Guarded by the heap's lock, as the block is. `backed` changes with the pool's held too.
  uint64_t size, backed;
  uint32_t pins;           // Runs that are issuing work on it, and graphs that use it.
  uint64_t pinned_bytes;   // The most that one of those may touch.
  tl_fences uses;          // Of the work that has been issued.
  tl_fences shed;          // Those from before a shrink. The next growth makes them alloc fences.
  tl_fences alloc_fences;  // The earlier uses of its memory, which all of its own come after.
  uint32_t grant_count;
  tl_grant grants[TL_GRANTS_KEPT];  // The oldest, and largest, is first.
} tl_growable;

// In the lane's heap, with a size of 0.
tl_status tl_growable_create(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                             tl_growable **out_growable);

// How many grants there have been, to any buffer.
uint64_t tl_growable_grant_count(void);

typedef struct tl_resize {
  uint64_t size;  // Within the buffer's range.
  bool grants;    // It never shrinks the buffer.
  // For one that was submitted: the count of grants at that time. It takes no later one back.
  bool submitted;
  uint64_t grants_before;
} tl_resize;

// For work put on `lane` from now on.
tl_status tl_growable_resize(tl_growable *growable, tl_lane *lane, tl_resize resize);

// Keeps its pages in place, and gives its size. The caller waits for the fences that are added.
uint64_t tl_growable_pin(tl_growable *growable, tl_fences *alloc_fences);

// Both declare everything that is on the lane's stream now. The first accepts a NULL lane.
void tl_growable_unpin(tl_growable *growable, tl_lane *lane);
void tl_growable_add_use(tl_growable *growable, tl_lane *lane);

// These are called with the pool locked.

// Makes spare the pages beyond each buffer's size, and destroys a few of the buffers that have been
// freed, or all.
void tl_growables_sweep(tl_pool *pool, bool all);

// Destroys them all, in a pool that has no pages any more.
void tl_growables_destroy(tl_pool *pool);

// See tl_backend.
void tl_growables_visit(const tl_heap *heap, tl_growable_visitor visit, void *context);

#endif  // POOL_BACKEND_GROWABLE_H_
