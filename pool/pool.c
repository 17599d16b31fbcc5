#include "pool/pool.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "pool/slabs.h"

tl_status tl_pool_new(tl_lanes *lanes, bool use_driver_pool, tl_pool **out_pool) {
  tl_pool *pool = tl_calloc(1, sizeof *pool);
  if (!pool) {
    return TL_NO_HOST_MEMORY("a pool");
  }
  tl_scope scope;
  tl_status status = tl_context_enter(lanes->context, &scope);
  if (status == TL_OK && use_driver_pool) {
    status = tl_source_open_driver_pool(lanes->context, &pool->source);
  } else {
    tl_source_open_plain(lanes->context, &pool->source);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_free(pool);
    return status;
  }
  atomic_init(&pool->refs, 1);
  pool->lanes = tl_lanes_retain(lanes);
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->returned, NULL);
  *out_pool = pool;
  return TL_OK;
}

tl_pool *tl_pool_hold(tl_pool *pool) {
  tl_ref(&pool->refs);
  return pool;
}

static void destroy(tl_pool *pool) {
  tl_scope scope;
  tl_context_enter_to_clean_up(pool->lanes->context, &scope);
  // With every use complete, the trim has nothing to follow, and so gives back every slab.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    for (const tl_block *block = heap->pending; block; block = block->next) {
      (void)tl_marks_wait(&block->uses);
    }
  }
  pthread_mutex_lock(&pool->lock);
  (void)tl_slabs_trim(pool, 0);
  pthread_mutex_unlock(&pool->lock);
  if (pool->source.ops->destroy) {
    pool->source.ops->destroy(&pool->source);
  }
  tl_context_leave(&scope);
  while (pool->first_heap) {
    tl_heap *heap = pool->first_heap;
    pool->first_heap = heap->next;
    tl_heap_destroy(heap);
  }
  tl_lanes_drop(pool->lanes);
  pthread_cond_destroy(&pool->returned);
  pthread_mutex_destroy(&pool->lock);
  tl_free(pool);
}

// A count that every alloc touched would be a cache line shared by all queues. So live blocks
// become references only here, when nothing can allocate any more.
static void on_last_reference(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, destroy_task);
  if (pool->orphaned) {
    destroy(pool);
    return;
  }
  pool->orphaned = true;
  atomic_store(&pool->refs, 1);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    pthread_mutex_lock(&heap->lock);
    heap->orphaned = true;
    atomic_fetch_add(&pool->refs, heap->live_blocks);
    pthread_mutex_unlock(&heap->lock);
  }
  tl_pool_drop(pool);
}

void tl_pool_drop(tl_pool *pool) {
  if (pool && tl_unref(&pool->refs)) {
    tl_defer(&pool->destroy_task, on_last_reference);
  }
}

static tl_status find_locked(tl_pool *pool, tl_lane *lane, uint64_t size, tl_block **out_block) {
  tl_heap *heap = pool->heaps[lane->index];
  if (!heap) {
    heap = tl_heap_create(pool, lane);
    if (!heap) {
      return TL_NO_HOST_MEMORY("a pool's heap");
    }
    heap->next = pool->first_heap;
    pool->first_heap = heap;
    pool->heaps[lane->index] = heap;
  }
  return tl_slabs_find(pool, heap, size, out_block);
}

static tl_status take_slowly(tl_pool *pool, tl_lane *lane, uint64_t size, tl_block **out_block) {
  tl_scope scope;
  TL_TRY(tl_context_enter(lane->context, &scope));
  tl_block *block = NULL;
  pthread_mutex_lock(&pool->lock);
  tl_status status = find_locked(pool, lane, size, &block);
  pthread_mutex_unlock(&pool->lock);
  if (status == TL_OK) {
    status = tl_lane_follow(lane, tl_lane_mark(tl_heap_of(block)->lane));
    if (status == TL_OK) {
      *out_block = block;
    } else {
      tl_pool_give(block, NULL);
    }
  }
  tl_context_leave(&scope);
  return status;
}

tl_status tl_pool_take(tl_pool *pool, tl_lane *lane, uint64_t size, tl_block **out_block) {
  if (size > TL_FIT_MAX_SIZE) {
    return TL_FAIL(TL_OUT_OF_MEMORY,
                   "out of memory: requested %" PRIu64 " bytes, and the device has %" PRIu64, size,
                   lane->context->caps.memory_bytes);
  }
  size = tl_round_up(size, TL_BUFFER_ALIGNMENT);
  tl_heap *heap = atomic_load_explicit(&pool->heaps[lane->index], memory_order_acquire);
  if (heap) {
    pthread_mutex_lock(&heap->lock);
    tl_block *block = tl_heap_take(heap, tl_heap_fit_for(heap, size), size, false);
    pthread_mutex_unlock(&heap->lock);
    if (block) {
      *out_block = block;
      return TL_OK;
    }
  }
  return take_slowly(pool, lane, size, out_block);
}

void tl_pool_give(tl_block *block, tl_marks *uses) {
  tl_heap *heap = tl_heap_of(block);
  pthread_mutex_lock(&heap->lock);
  tl_heap_give(heap, block, uses);
  tl_pool *counted = heap->orphaned ? heap->pool : NULL;
  pthread_mutex_unlock(&heap->lock);
  if (uses) {
    tl_marks_clear(uses);
  }
  tl_pool_drop(counted);
}

void tl_pool_give_after(tl_block *block, tl_lane *lane) {
  tl_marks uses = {.count = 1, .few = {tl_lane_mark(lane)}};
  tl_pool_give(block, &uses);
}

// Inside a scope, with the pool locked.
static tl_status reserved_bytes(tl_pool *pool, uint64_t *out_bytes) {
  *out_bytes = pool->slab_bytes;
  const tl_source_ops *ops = pool->source.ops;
  return ops->reserved && !pool->lanes->context->lost ? ops->reserved(&pool->source, out_bytes)
                                                      : TL_OK;
}

tl_status tl_pool_get_stats(tl_pool *pool, tl_pool_stats *out_stats) {
  TL_REQUIRE(pool);
  TL_REQUIRE(out_stats);
  tl_pool_stats stats = {0};
  tl_scope scope;
  tl_status status = tl_context_enter(pool->lanes->context, &scope);
  pthread_mutex_lock(&pool->lock);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    pthread_mutex_lock(&heap->lock);
    stats.live_bytes += heap->live_bytes;
    pthread_mutex_unlock(&heap->lock);
  }
  if (status == TL_OK) {
    status = reserved_bytes(pool, &stats.reserved_bytes);
  }
  pthread_mutex_unlock(&pool->lock);
  tl_context_leave(&scope);
  if (status == TL_OK) {
    status = TL_WRITE_STRUCT(tl_pool_stats, reserved_bytes, &stats, out_stats);
  }
  return tl_return(status);
}

static tl_status trim_locked(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released) {
  uint64_t before = 0;
  uint64_t after = 0;
  TL_TRY(tl_context_check(pool->lanes->context));
  TL_TRY(reserved_bytes(pool, &before));
  TL_TRY(tl_slabs_trim(pool, keep_bytes));
  TL_TRY(reserved_bytes(pool, &after));
  if (out_released) {
    *out_released = before - tl_min(before, after);
  }
  return TL_OK;
}

tl_status tl_pool_trim(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released) {
  TL_REQUIRE(pool);
  tl_scope scope;
  tl_status status = tl_context_enter(pool->lanes->context, &scope);
  if (status == TL_OK) {
    pthread_mutex_lock(&pool->lock);
    status = trim_locked(pool, keep_bytes, out_released);
    pthread_mutex_unlock(&pool->lock);
  }
  tl_context_leave(&scope);
  return tl_return(status);
}
