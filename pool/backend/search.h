// Looking for room among the blocks that a pool already has. The pool is locked, and its context
// entered. For memory that the host can touch, these may drop the lock and block.
#ifndef POOL_BACKEND_SEARCH_H_
#define POOL_BACKEND_SEARCH_H_

#include "pool/pool.h"

// As tl_heap_collect(). The heap is locked too.
tl_status tl_search_collect(tl_heap *heap, tl_collect how);

// Looks among the blocks of the size's own class, or with TL_SEARCH_ANYWHERE of every class. Any
// search but the quick one is for scarce memory, and takes blocks that are still pending too.
// `*out_block` is NULL if there is no room.
tl_status tl_search_heap(tl_heap *heap, uint64_t size, tl_search how, tl_block **out_block);

// The same in every heap of the pool, `own` first.
tl_status tl_search_all(tl_heap *own, uint64_t size, tl_search how, tl_block **out_block);

#endif  // POOL_BACKEND_SEARCH_H_
