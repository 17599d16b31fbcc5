#include "pool/backend/slabs.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/accounts.h"
#include "pool/backend/elastic.h"
#include "pool/backend/search.h"

// What the driver rounds a plain allocation up to.
#define PAGE (2 * TL_MIB)

// A slab that is shared by blocks takes at most this part of a budget.
enum { BUDGET_SHARES = 16, SLABS_AT_ONCE = 32 };

// Gives back the heap's idle slabs until the pool holds at most `keep_bytes`. True if it had any.
static bool return_slabs(tl_pool *pool, tl_heap *heap, uint64_t keep_bytes) {
  const tl_source_ops *ops = pool->source.ops;
  if (tl_lane_is_captured(heap->lane)) {
    return false;
  }
  bool any = false;
  for (size_t count = SLABS_AT_ONCE; count == SLABS_AT_ONCE; any |= count > 0) {
    uint64_t addresses[SLABS_AT_ONCE];
    uint64_t sizes[SLABS_AT_ONCE];
    uint64_t bytes = 0;
    tl_spin_lock(&heap->lock);
    for (count = 0; count < SLABS_AT_ONCE && pool->slab_bytes - bytes > keep_bytes &&
                    tl_heap_remove_slab(heap, &addresses[count], &sizes[count]);
         ++count) {
      bytes += sizes[count];
    }
    tl_spin_unlock(&heap->lock);
    const bool stalls = count > 0 && !ops->stream_ordered;
    if (stalls) {
      ++pool->returning;
      pthread_mutex_unlock(&pool->lock);
      (void)tl_fence_wait(tl_lane_fence(heap->lane), TL_FOREVER);
    }
    for (size_t i = 0; i < count; ++i) {
      ops->give(&pool->source, heap->lane, addresses[i], sizes[i]);
    }
    if (stalls) {
      pthread_mutex_lock(&pool->lock);
      --pool->returning;
      pthread_cond_broadcast(&pool->returned);
    } else if (count > 0) {
      ++heap->returns;
    }
    pool->slab_bytes -= bytes;
    tl_trace_slabs(&pool->trace, pool->slab_bytes);
  }
  return any;
}

// `user`, unless it is NULL, follows the lanes that gave slabs back. That lets the driver reuse the
// same memory for it, where otherwise the pool would reserve more than its budget.
static tl_status return_idle_slabs(tl_pool *pool, uint64_t keep_bytes, tl_lane *user) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    if (return_slabs(pool, heap, keep_bytes) && user && heap->returns_slabs) {
      TL_TRY(tl_lane_stream_wait(user, tl_lane_fence(heap->lane)));
    }
  }
  while (pool->returning) {
    pthread_cond_wait(&pool->returned, &pool->lock);
  }
  return TL_OK;
}

static tl_status collect_and_return(tl_pool *pool, tl_collect how, uint64_t keep_bytes) {
  for (tl_heap *heap = pool->first_heap; heap && pool->slab_bytes > keep_bytes; heap = heap->next) {
    tl_spin_lock(&heap->lock);
    const tl_status status = tl_search_collect(heap, how);
    tl_spin_unlock(&heap->lock);
    TL_TRY(status);
  }
  return return_idle_slabs(pool, keep_bytes, NULL);
}

tl_status tl_slabs_trim(tl_pool *pool, uint64_t keep_bytes) {
  if (pool->elastic) {
    return tl_elastic_trim(pool, keep_bytes);
  }
  // Following makes one queue wait for another, so it comes second.
  TL_TRY(collect_and_return(pool, TL_COLLECT_FINISHED, keep_bytes));
  TL_TRY(collect_and_return(pool, TL_COLLECT_SLABS, keep_bytes));
  if (!pool->source.ops->trim) {
    return TL_OK;
  }
  // The driver counts a free only once the host has synchronised with it.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    const uint64_t returns = heap->returns;
    if (returns > heap->synchronised_returns && !tl_lane_is_captured(heap->lane)) {
      pthread_mutex_unlock(&pool->lock);
      const tl_status status = tl_lane_synchronize(heap->lane);
      pthread_mutex_lock(&pool->lock);
      TL_TRY(status);
      heap->synchronised_returns = tl_max(heap->synchronised_returns, returns);
    }
  }
  return pool->source.ops->trim(&pool->source, keep_bytes);
}

static uint64_t room_in_budget(const tl_pool *pool) {
  return pool->budget
             ? (pool->budget - pool->slab_bytes) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT
             : UINT64_MAX;
}

static uint64_t preferred_slab(const tl_pool *pool, uint64_t size) {
  static const uint64_t shared[TL_SIZE_CLASSES] = {[TL_SMALL] = PAGE, [TL_MEDIUM] = 32 * TL_MIB};
  // Memory that the host can touch is too scarce and too slow to pin for a large shared slab.
  uint64_t slab = pool->traits & TL_TRAIT_HOST_VISIBLE ? PAGE : shared[tl_size_class_of(size)];
  if (!pool->source.ops->stream_ordered) {
    slab = tl_max(slab, tl_round_up(size, PAGE));
  }
  if (pool->budget) {
    slab = tl_min(slab, tl_round_up(pool->budget / BUDGET_SHARES, TL_BUFFER_ALIGNMENT));
  }
  return tl_max(size, tl_min(slab, room_in_budget(pool)));
}

static tl_status grow(tl_heap *heap, tl_size_class size_class, uint64_t size, uint64_t slab_size,
                      tl_block **out_block) {
  tl_pool *pool = heap->pool;
  if (slab_size > room_in_budget(pool)) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "no free block is large enough, and the limit leaves %" PRIu64,
                   pool->budget - pool->slab_bytes);
  }
  uint64_t address = 0;
  TL_TRY(pool->source.ops->take(&pool->source, heap->lane, slab_size, &address));
  tl_spin_lock(&heap->lock);
  const tl_status status = tl_heap_add_slab(heap, size_class, address, slab_size);
  if (status == TL_OK) {
    pool->slab_bytes += slab_size;
    tl_trace_slabs(&pool->trace, pool->slab_bytes);
    pool->peak_slab_bytes = tl_max(pool->peak_slab_bytes, pool->slab_bytes);
    *out_block = tl_heap_alloc(heap, tl_size_class_of(size), size, TL_SEARCH_ANYWHERE);
    heap->peak.cached = tl_max(heap->peak.cached, heap->bytes.cached);
  }
  tl_spin_unlock(&heap->lock);
  if (status != TL_OK) {
    pool->source.ops->give(&pool->source, heap->lane, address, slab_size);
  }
  return status != TL_OK || *out_block ? status : TL_NO_HOST_MEMORY("a pool's records");
}

// Tries the cheapest remedies first: any heap's free blocks, then its idle slabs, and only then a
// wait for the device.
static tl_status reclaim(tl_heap *own, uint64_t size, tl_block **out_block) {
  tl_pool *pool = own->pool;
  TL_TRY(tl_search_all(own, size, TL_SEARCH_THOROUGH, out_block));
  if (*out_block) {
    return TL_OK;
  }
  TL_TRY(return_idle_slabs(pool, 0, own->lane));
  tl_status status = grow(own, tl_size_class_of(size), size, size, out_block);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  TL_TRY(tl_search_all(own, size, TL_SEARCH_ANYWHERE, out_block));
  if (*out_block) {
    return TL_OK;
  }
  TL_TRY(size <= room_in_budget(pool) ? tl_pool_trim_all(pool)
                                      : return_idle_slabs(pool, 0, own->lane));
  status = grow(own, tl_size_class_of(size), size, size, out_block);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  // Other threads may have freed blocks while this one waited.
  TL_TRY(tl_search_all(own, size, TL_SEARCH_ANYWHERE, out_block));
  return *out_block ? TL_OK : tl_pool_out_of_memory(pool, size);
}

tl_status tl_slabs_find(tl_pool *pool, tl_heap *heap, uint64_t size, tl_block **out_block) {
  const bool over_budget = pool->budget && size > pool->budget;
  const bool on_device = !(pool->traits & TL_TRAIT_HOST_VISIBLE);
  const uint64_t most = on_device ? pool->lanes->context->caps.memory_bytes : TL_TLSF_MAX_SIZE;
  if (over_budget || size > most) {
    tl_set_message("the request alone is more than %s", over_budget ? "the limit"
                                                        : on_device ? "the device has"
                                                                    : "any host has");
    return tl_pool_out_of_memory(pool, size);
  }
  if (pool->elastic) {
    return tl_elastic_find(pool, heap, size, out_block);
  }
  TL_TRY(tl_search_heap(heap, size, TL_SEARCH_QUICK, out_block));
  if (*out_block) {
    return TL_OK;
  }
  // Near the peak, slabs that are held back fragment the driver's pool, which could join them.
  tl_spin_lock(&heap->lock);
  const bool make_room = heap->returns_slabs && !tl_heap_has_headroom(heap, size);
  tl_spin_unlock(&heap->lock);
  if (make_room) {
    (void)return_slabs(pool, heap, 0);
  }
  const tl_status status =
      grow(heap, tl_size_class_of(size), size, preferred_slab(pool, size), out_block);
  return status == TL_OUT_OF_MEMORY ? reclaim(heap, size, out_block) : status;
}
