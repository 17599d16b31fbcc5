// An elastic pool's slow paths: its slabs are runs of pages in one range of addresses, which grow
// at their ends and give up idle pages from anywhere.
//
// Unless they say otherwise, these are called with the pool locked and inside a scope of its
// context. Those that block drop the lock meanwhile.
#ifndef POOL_BACKEND_ELASTIC_H_
#define POOL_BACKEND_ELASTIC_H_

#include "pool/backend/pages.h"
#include "pool/pool.h"

typedef struct tl_backup tl_backup;

// Guarded by the pool's lock.
struct tl_elastic {
  tl_pages pages;
  tl_span *ranges;  // For slabs. A second is reserved only if the first has no gap for a request.
  size_t range_count, range_capacity;
  tl_dlist growables;

  atomic_bool refuses_work;  // From the start of a sleep to the end of its wake.
  bool asleep;               // Its pages have no memory, or are about to lose it.
  tl_backup *backup;         // Their contents meanwhile, or NULL.
};

// For a pool that is being made or destroyed, and is not locked. `page_bytes` may be 0.
tl_status tl_elastic_open(tl_pool *pool, uint64_t page_bytes);
void tl_elastic_close(tl_pool *pool);

// As tl_slabs_find() and tl_slabs_trim().
tl_status tl_elastic_find(tl_pool *pool, tl_heap *heap, uint64_t size, tl_block **out_block);
tl_status tl_elastic_trim(tl_pool *pool, uint64_t keep_bytes);

// How hard to look for pages.
typedef enum tl_effort {
  TL_WITHIN_ROOM,  // Only spares, and new ones.
  TL_MOVE_IDLE,    // Idle ones too, where the budget has no room.
  TL_DEVICE_FULL,  // Idle ones before any new one.
} tl_effort;

// Makes spare what growable buffers no longer need, and drops the mappings that can go.
void tl_elastic_settle(tl_pool *pool);

// Records the last uses of pages that are to become spare. A lost device needs none.
tl_status tl_elastic_record(const tl_pool *pool, const tl_fences *uses);

// As tl_pages_back(), within the budget. It keeps the lock.
tl_status tl_elastic_back(tl_pool *pool, tl_span span, tl_effort effort, tl_lane *lane,
                          tl_fences *followed);

// Whether `size` bytes would fit in the budget if every page were new.
bool tl_elastic_has_room(const tl_pool *pool, uint64_t size);

// Blocks for the uses of the span's spare and left pages.
void tl_elastic_await(tl_pool *pool, tl_span span);

// TL_INVALID_STATE, with a message that says that the pool is asleep. Needs no lock.
tl_status tl_elastic_refuse(const tl_pool *pool);

#endif  // POOL_BACKEND_ELASTIC_H_
