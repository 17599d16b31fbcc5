#include "pool/slabs.h"

#include <inttypes.h>

#include "base/alloc.h"

#define SMALL_SLAB (2 * TL_MIB)

// A lane runs ahead of the others by at most this much freed memory, or by its live bytes if those
// are more. Beyond that it follows them instead of growing.
#define PENDING_ALLOWANCE (256 * TL_MIB)

enum { SLABS_AT_ONCE = 32 };

// Gives back wholly free slabs of one fit, until the pool holds at most `keep_bytes`.
static void return_slabs(tl_pool *pool, tl_heap *heap, tl_fit *fit, uint64_t keep_bytes) {
  const tl_source_ops *ops = pool->source.ops;
  for (size_t count = SLABS_AT_ONCE; count == SLABS_AT_ONCE;) {
    uint64_t addresses[SLABS_AT_ONCE];
    uint64_t bytes = 0;
    uint64_t size = 0;
    pthread_mutex_lock(&heap->lock);
    for (count = 0; count < SLABS_AT_ONCE && pool->slab_bytes - bytes > keep_bytes &&
                    tl_fit_remove_slab(fit, &addresses[count], &size);
         ++count) {
      bytes += size;
    }
    pthread_mutex_unlock(&heap->lock);
    const bool stalls = count > 0 && !ops->stream_ordered;
    if (stalls) {
      ++pool->returning;
      pthread_mutex_unlock(&pool->lock);
      (void)tl_mark_wait(tl_lane_mark(heap->lane), TL_FOREVER);
    }
    for (size_t i = 0; i < count; ++i) {
      ops->give(&pool->source, heap->lane, addresses[i]);
    }
    if (count > 0 && !stalls) {
      heap->last_return = tl_lane_mark(heap->lane);
    }
    if (stalls) {
      pthread_mutex_lock(&pool->lock);
      --pool->returning;
      pthread_cond_broadcast(&pool->returned);
    }
    pool->slab_bytes -= bytes;
  }
}

static void return_idle_slabs(tl_pool *pool, uint64_t keep_bytes) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    return_slabs(pool, heap, &heap->large.fit, keep_bytes);
  }
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    return_slabs(pool, heap, &heap->small.fit, keep_bytes);
  }
  while (pool->returning) {
    pthread_cond_wait(&pool->returned, &pool->lock);
  }
}

static tl_status collect(tl_heap *heap, tl_collect how) {
  pthread_mutex_lock(&heap->lock);
  const tl_status status = tl_heap_collect(heap, how);
  pthread_mutex_unlock(&heap->lock);
  return status;
}

tl_status tl_slabs_trim(tl_pool *pool, uint64_t keep_bytes) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    TL_TRY(collect(heap, TL_COLLECT_FOLLOW));
  }
  return_idle_slabs(pool, keep_bytes);
  if (!pool->source.ops->trim) {
    return TL_OK;
  }
  // The driver counts a free only once the host has seen it complete.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    const tl_mark mark = heap->last_return;
    pthread_mutex_unlock(&pool->lock);
    (void)tl_mark_wait(mark, TL_FOREVER);
    pthread_mutex_lock(&pool->lock);
  }
  return pool->source.ops->trim(&pool->source, keep_bytes);
}

// Looks in the fit that suits the size, and in the other too if memory is `scarce`.
static tl_status search(tl_heap *heap, uint64_t size, bool scarce, tl_block **out_block) {
  tl_fit *fit = tl_heap_fit_for(heap, size);
  tl_fit *other = fit == &heap->small.fit ? &heap->large.fit : &heap->small.fit;
  pthread_mutex_lock(&heap->lock);
  const uint64_t allowance = tl_max(PENDING_ALLOWANCE, heap->live_bytes);
  tl_status status = tl_heap_collect(heap, TL_COLLECT_FINISHED);
  *out_block = tl_heap_take(heap, fit, size, scarce);
  if (!*out_block && status == TL_OK && (scarce || heap->pending_bytes > allowance)) {
    status = tl_heap_collect(heap, TL_COLLECT_FOLLOW);
    *out_block = tl_heap_take(heap, fit, size, scarce);
  }
  if (!*out_block && scarce) {
    *out_block = tl_heap_take(heap, other, size, true);
  }
  pthread_mutex_unlock(&heap->lock);
  return *out_block ? TL_OK : status;
}

static tl_status grow(tl_pool *pool, tl_heap *heap, uint64_t size, uint64_t slab_size,
                      tl_block **out_block) {
  uint64_t address = 0;
  TL_TRY(pool->source.ops->take(&pool->source, heap->lane, slab_size, &address));
  tl_fit *fit = tl_heap_fit_for(heap, size);
  pthread_mutex_lock(&heap->lock);
  const tl_status status = tl_fit_reserve(fit);
  if (status == TL_OK) {
    tl_fit_add_slab(fit, address, slab_size);
    pool->slab_bytes += slab_size;
    *out_block = tl_heap_take(heap, fit, size, true);
  }
  pthread_mutex_unlock(&heap->lock);
  if (status != TL_OK) {
    pool->source.ops->give(&pool->source, heap->lane, address);
  }
  return status != TL_OK || *out_block ? status : TL_NO_HOST_MEMORY("a pool's records");
}

static tl_status out_of_memory(tl_pool *pool, uint64_t size) {
  uint64_t live = 0;
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    pthread_mutex_lock(&heap->lock);
    live += heap->live_bytes;
    pthread_mutex_unlock(&heap->lock);
  }
  return TL_FAIL(TL_OUT_OF_MEMORY,
                 "out of memory: requested %" PRIu64 " bytes; the pool has %" PRIu64
                 " live in %" PRIu64 " of slabs, and the device %" PRIu64 " in all (%s)",
                 size, live, pool->slab_bytes, pool->lanes->context->caps.memory_bytes,
                 tl_last_error());
}

// Tries the cheapest remedies first: any heap's free blocks, then its idle slabs, and only then a
// wait for the device.
static tl_status reclaim(tl_pool *pool, tl_heap *own, uint64_t size, tl_block **out_block) {
  TL_TRY(search(own, size, true, out_block));
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    if (!*out_block && heap != own) {
      TL_TRY(search(heap, size, true, out_block));
    }
  }
  if (*out_block) {
    return TL_OK;
  }
  return_idle_slabs(pool, 0);
  tl_status status = grow(pool, own, size, size, out_block);
  if (status == TL_OUT_OF_MEMORY) {
    TL_TRY(tl_slabs_trim(pool, 0));
    status = grow(pool, own, size, size, out_block);
  }
  return status == TL_OUT_OF_MEMORY ? out_of_memory(pool, size) : status;
}

tl_status tl_slabs_find(tl_pool *pool, tl_heap *heap, uint64_t size, tl_block **out_block) {
  TL_TRY(search(heap, size, false, out_block));
  if (*out_block) {
    return TL_OK;
  }
  uint64_t slab_size = size <= TL_SMALL_BLOCK ? SMALL_SLAB : size;
  if (pool->source.ops->stream_ordered) {
    // Slabs that are held back fragment the driver's pool, which could have joined them.
    return_slabs(pool, heap, &heap->large.fit, 0);
  } else {
    slab_size = tl_round_up(slab_size, SMALL_SLAB);
  }
  const tl_status status = grow(pool, heap, size, slab_size, out_block);
  return status == TL_OUT_OF_MEMORY ? reclaim(pool, heap, size, out_block) : status;
}
