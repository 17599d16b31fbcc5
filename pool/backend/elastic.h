// The backend of an elastic pool: its slabs are spans of pages in one range of addresses, which
// grow at their ends and give up idle pages from anywhere.
//
// Unless they say otherwise, these are called with the pool locked and inside a scope of its
// context. Those that block drop the lock meanwhile.
#ifndef POOL_BACKEND_ELASTIC_H_
#define POOL_BACKEND_ELASTIC_H_

#include "pool/backend/pages.h"
#include "pool/core/pool.h"

typedef struct tl_backup tl_backup;

// Guarded by the pool's lock.
typedef struct tl_elastic {
  tl_pages pages;
  bool has_soft_limit;
  bool copying;     // A sleep or a wake is at work on the pages, without the lock.
  tl_span *ranges;  // For slabs. A second is reserved only if the first has no gap for a request.
  size_t range_count, range_capacity;
  tl_dlist growables;
  tl_dlist ended;     // Freed ones whose addresses may still have pages.
  tl_backup *backup;  // The contents of a pool that is asleep, or NULL.
} tl_elastic;

// For a pool that is being made, and is not locked.
tl_status tl_elastic_open(tl_pool *pool, const tl_pool_options *options);

// Refuses any other pool. Needs no lock.
tl_status tl_pool_require_elastic(const char *call, const tl_pool *pool);

// Makes spare what growable buffers no longer need, and drops the mappings that can go.
void tl_elastic_sweep(tl_pool *pool);

// As tl_pages_back(), within the budget. It keeps the lock.
tl_status tl_elastic_back(tl_heap *heap, tl_span span, tl_effort effort, tl_lane *lane,
                          tl_fences *earlier_uses);

// Follows it. Records the fences of the pages that heaps have given away, which can block.
void tl_elastic_record_gifts(tl_pool *pool, const tl_lane *taker);

// Blocks for the uses of the span's spare and stale pages, but not through a capture.
void tl_elastic_await(tl_pool *pool, tl_span span);

#endif  // POOL_BACKEND_ELASTIC_H_
