// The one reclaim ladder, which every miss climbs, whatever the backend. The pool is locked and its
// context entered. These drop the lock while they block.
#ifndef POOL_CORE_RECLAIM_H_
#define POOL_CORE_RECLAIM_H_

#include "pool/core/pool.h"

tl_status tl_pool_reclaim(tl_request *request);

typedef enum tl_collect {
  TL_COLLECT_FINISHED,  // Only the blocks whose uses have completed.
  // The others too, by a stream wait; or where the host can touch the memory, by a host wait.
  TL_COLLECT_WITHOUT_BLOCKING,  // Only those whose uses are recorded, or can be at once.
  TL_COLLECT_WHOLE_SLABS,       // Only those whose slabs have no live block.
  TL_COLLECT_ALL,
} tl_collect;

// Frees pending blocks of every heap, and passes over what is behind a capture.
tl_status tl_pool_collect(tl_pool *pool, tl_collect how);

// For a device that is full: has every pool give back what is idle.
tl_status tl_pool_trim_all(tl_pool *pool);

#endif  // POOL_CORE_RECLAIM_H_
