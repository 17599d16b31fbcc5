// A growable buffer's memory: a range of its own, with pages under its start.
//
// It poses as a block of a heap, so it is freed, held back and counted as any other. A shrink only
// moves bytes to `cached`; the pool takes the pages when it next settles.
#ifndef POOL_BUFFER_GROWABLE_H_
#define POOL_BUFFER_GROWABLE_H_

#include "pool/backend/pages.h"
#include "pool/buffer/buffer.h"

typedef struct tl_growable {
  tl_block block;  // Its size is the current one in whole pages. `free` says that it has ended.
  tl_span range;
  tl_dlist link;  // In its pool, until nothing is mapped in its range. Guarded by the pool's lock.

  // Guarded by the heap's lock, as the block is. `backed` changes with the pool's held too.
  uint64_t size, backed;
  uint32_t claims;         // Runs that are issuing work on it.
  uint64_t claimed;        // The most that one of those may touch.
  tl_fences uses;          // Of the work that has been issued.
  tl_fences shed;          // Those from before a shrink. The next growth makes them births.
  tl_fences alloc_fences;  // The earlier uses of its memory, which all of its own follow.
} tl_growable;

// NULL unless the buffer is growable and has addresses. The caller keeps it from being freed.
static inline tl_growable *tl_growable_of(const tl_buffer *buffer) {
  return buffer->traits & TL_TRAIT_GROWABLE ? (tl_growable *)buffer->block : NULL;
}

// As tl_queue_reserve(), in the lane's heap.
tl_status tl_growable_create(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                             tl_buffer **out_buffer);

// Refuses a buffer that is not growable, and a size above its maximum.
tl_status tl_growable_check(const tl_buffer *buffer, uint64_t size);

// Resizes a checked buffer for work put on `lane` from now on. The first is for a run whose list
// names it; the second refuses one that has been freed.
tl_status tl_growable_resize(const tl_buffer *buffer, tl_lane *lane, uint64_t size);
tl_status tl_growable_resize_directly(tl_buffer *buffer, tl_lane *lane, uint64_t size);

// Keeps the buffer's pages in place while work on its first `reach` bytes is put on the lane, and
// refuses if it has fewer. The release declares that work.
tl_status tl_growable_claim(const tl_buffer *buffer, tl_lane *lane, uint64_t reach);
void tl_growable_release(tl_growable *growable, tl_lane *lane);

// Declares everything that is on the lane's stream now.
void tl_growable_add_use(tl_growable *growable, tl_lane *lane);

// These are called with the pool locked.

// Makes spare the pages beyond each buffer's size, and ends the buffers that have been freed.
void tl_growables_settle(tl_pool *pool);

// Ends them all, in a pool that has no pages any more.
void tl_growables_destroy(tl_pool *pool);

// Visits each of the heap's growable buffers, freed ones too. The heap is locked as well.
void tl_growables_visit(const tl_heap *heap, void (*visit)(const tl_growable *, void *context),
                        void *context);

#endif  // POOL_BUFFER_GROWABLE_H_
