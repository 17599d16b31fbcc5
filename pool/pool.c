#include "pool/pool.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/inline.h"
#include "pool/backend/elastic.h"
#include "pool/backend/slabs.h"

static tl_status check_options(const tl_capabilities *caps, const tl_pool_options *options) {
  const uint32_t unknown =
      options->flags & ~(uint32_t)(TL_POOL_NO_AUTO_PREFETCH | TL_POOL_OVERSUBSCRIBE |
                                   TL_POOL_ELASTIC | TL_POOL_SEPARATE_MEDIUM);
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown pool flags 0x%" PRIx32, unknown);
  }
  if (options->flags & TL_POOL_ELASTIC ? options->kind != TL_MEMORY_DEVICE
                                       : options->page_bytes != 0) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s",
                   options->flags & TL_POOL_ELASTIC ? "only a pool of device memory can be elastic"
                                                    : "page_bytes needs TL_POOL_ELASTIC");
  }
  return tl_kind_require("pool", caps, options->kind, 0, TL_COMPATIBLE_ALLOCATE);
}

static tl_status open_source(tl_pool *pool, tl_pool_set *pool_set, const tl_pool_options *options) {
  tl_context *context = pool_set->lanes->context;
  if (pool->traits & TL_TRAIT_ELASTIC) {
    return tl_elastic_open(pool, options->page_bytes);
  }
  if (pool->traits & TL_TRAIT_MANAGED) {
    tl_source_open_managed(context, &pool_set->managed_bytes,
                           options->flags & TL_POOL_OVERSUBSCRIBE, &pool->source);
  } else if (pool->traits & TL_TRAIT_HOST_RESIDENT) {
    tl_source_open_pinned(context, &pool->source);
  } else if (pool_set->use_driver_pools) {
    return tl_source_open_driver_pool(context, &pool->source);
  } else {
    tl_source_open_plain(context, &pool->source);
  }
  return TL_OK;
}

tl_status tl_pool_new(tl_pool_set *pool_set, const tl_pool_options *options, tl_pool **out_pool) {
  tl_context *context = pool_set->lanes->context;
  tl_pool_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_pool_options, budget_bytes, options, &chosen));
  TL_TRY(check_options(&context->caps, &chosen));
  TL_TRY(tl_context_check(context));
  tl_pool *pool = tl_calloc(1, sizeof *pool);
  if (!pool) {
    return TL_NO_HOST_MEMORY("a pool");
  }
  pool->traits = tl_kind_traits(&context->caps, chosen.kind) &
                 ~(chosen.flags & TL_POOL_NO_AUTO_PREFETCH ? TL_TRAIT_AUTO_PREFETCH : 0);
  pool->traits |= chosen.flags & TL_POOL_ELASTIC ? TL_TRAIT_ELASTIC : 0;
  pool->lanes = pool_set->lanes;
  pool->separates_medium = chosen.flags & TL_POOL_SEPARATE_MEDIUM;
  pool->budget = chosen.budget_bytes;
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  if (status == TL_OK) {
    status = open_source(pool, pool_set, &chosen);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_free(pool);
    return status;
  }
  atomic_init(&pool->refs, 1);
  tl_copy_label(pool->label, chosen.label ? chosen.label : "unlabelled");
  pthread_mutex_init(&pool->lock, NULL);
  tl_trace_init(&pool->trace, pool_set->lanes->trace_group, pool->label);
  pthread_cond_init(&pool->returned, NULL);
  tl_pool_set_add(pool_set, pool);
  *out_pool = pool;
  return TL_OK;
}

tl_status tl_pool_enter(tl_pool *pool, tl_scope *out_scope) {
  TL_TRY(tl_context_enter(pool->lanes->context, out_scope));
  pthread_mutex_lock(&pool->lock);
  return TL_OK;
}

void tl_pool_leave(tl_pool *pool, tl_scope *scope) {
  pthread_mutex_unlock(&pool->lock);
  tl_context_leave(scope);
}

static void destroy(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, destroy_task);
  pthread_mutex_lock(&pool->pool_set->reaping);
  if (pool->trace.file) {
    (void)tl_trace_stop(&pool->trace);
  }
  tl_scope scope;
  tl_context_enter_to_clean_up(pool->lanes->context, &scope);
  // With every use complete, the trim has nothing to follow, and so gives back every slab.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_lane_await_end_of_capture(heap->lane);
    for (const tl_block *block = heap->pending; block; block = block->next) {
      (void)tl_fences_wait(&block->uses);
    }
  }
  pthread_mutex_lock(&pool->lock);
  (void)tl_slabs_trim(pool, 0);
  pthread_mutex_unlock(&pool->lock);
  if (pool->elastic) {
    tl_elastic_close(pool);
  } else if (pool->source.ops->destroy) {
    pool->source.ops->destroy(&pool->source);
  }
  tl_context_leave(&scope);
  while (pool->first_heap) {
    tl_heap *heap = pool->first_heap;
    pool->first_heap = heap->next;
    tl_heap_destroy(heap);
  }
  tl_pool_set_remove(pool);
  pthread_mutex_unlock(&pool->pool_set->reaping);
  tl_pool_set_release(pool->pool_set);
  pthread_mutex_destroy(&pool->trace.lock);
  pthread_cond_destroy(&pool->returned);
  pthread_mutex_destroy(&pool->lock);
  tl_free(pool);
}

// A count that every alloc touched would be a cache line shared by all queues. So live blocks
// become references only here, when nothing can allocate any more.
static void on_last_reference(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, destroy_task);
  if (pool->orphaned) {
    tl_workers_post_serial(pool->lanes->workers, TL_SERIAL_CLEAN_UPS, task, destroy);
    return;
  }
  pool->orphaned = true;
  atomic_store(&pool->refs, 1);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_spin_lock(&heap->lock);
    heap->orphaned = true;
    atomic_fetch_add(&pool->refs, heap->taken_blocks);
    tl_spin_unlock(&heap->lock);
  }
  tl_pool_release_deferred(pool);
}

void tl_pool_release_deferred(tl_pool *pool) {
  if (pool && tl_unref(&pool->refs)) {
    tl_defer(&pool->destroy_task, on_last_reference);
  }
}

tl_status tl_pool_require_elastic(const char *call, const tl_pool *pool) {
  return pool->elastic
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "%s: the pool '%s' was not made with TL_POOL_ELASTIC",
                       call, pool->label);
}

tl_status tl_pool_trim_all(tl_pool *pool) {
  pthread_mutex_unlock(&pool->lock);
  tl_pool_set_trim(pool->pool_set);
  pthread_mutex_lock(&pool->lock);
  return tl_context_check(pool->lanes->context);
}

tl_status tl_pool_heap(tl_pool *pool, tl_lane *lane, tl_heap **out_heap) {
  tl_heap *heap = pool->heaps[lane->index];
  if (!heap) {
    heap = tl_heap_create(pool, lane);
    if (!heap) {
      return TL_NO_HOST_MEMORY("a pool's heap");
    }
    heap->returns_slabs = pool->source.ops->stream_ordered;
    heap->host_visible = pool->traits & TL_TRAIT_HOST_VISIBLE;
    heap->elastic = pool->elastic;
    heap->medium_class = pool->elastic && !pool->separates_medium ? TL_LARGE : TL_MEDIUM;
    heap->asleep = pool->elastic && pool->elastic->asleep;
    heap->next = pool->first_heap;
    pool->first_heap = heap;
    pool->heaps[lane->index] = heap;
  }
  *out_heap = heap;
  return TL_OK;
}

static TL_NEVER_INLINE tl_status take_slowly(tl_pool *pool, tl_lane *lane, uint64_t size,
                                             tl_block **out_block) {
  TL_TRY(tl_lane_check_capture(lane));
  tl_scope scope;
  TL_TRY(tl_pool_enter(pool, &scope));
  tl_heap *heap = NULL;
  tl_status status = tl_pool_heap(pool, lane, &heap);
  status = status == TL_OK ? tl_slabs_find(pool, heap, size, out_block) : status;
  tl_pool_leave(pool, &scope);
  if (status == TL_OK && !(pool->traits & TL_TRAIT_HOST_VISIBLE) &&
      (status = tl_lane_stream_wait(lane, tl_lane_fence(tl_heap_of(*out_block)->lane))) != TL_OK) {
    tl_pool_free_block(*out_block, NULL);
  }
  return status;
}

tl_status tl_pool_alloc_block(tl_pool *pool, tl_lane *lane, uint64_t size, const tl_buffer *buffer,
                              tl_block **out_block) {
  const bool possible = size <= TL_TLSF_MAX_SIZE;
  const uint64_t rounded = possible ? tl_round_up(size, TL_BUFFER_ALIGNMENT) : size;
  tl_heap *heap = atomic_load_explicit(&pool->heaps[lane->index], memory_order_acquire);
  tl_block *block = NULL;
  if (heap && possible) {
    tl_spin_lock(&heap->lock);
    block = heap->asleep ? NULL
                         : tl_heap_alloc(heap, tl_size_class_of(rounded), rounded, TL_SEARCH_QUICK);
    tl_spin_unlock(&heap->lock);
  }
  if (!block) {
    TL_TRY(take_slowly(pool, lane, rounded, &block));
  }
  atomic_store_explicit(&block->buffer, buffer, memory_order_release);
  if (tl_trace_is_on(&pool->trace)) {
    tl_trace_alloc(&pool->trace, block, size);
  }
  *out_block = block;
  return TL_OK;
}

void tl_pool_hold_back(tl_block *block) {
  tl_heap *heap = tl_heap_of(block);
  tl_spin_lock(&heap->lock);
  tl_heap_hold_back(heap, block);
  tl_spin_unlock(&heap->lock);
}

void tl_pool_free_block(tl_block *block, tl_fences *uses) {
  tl_heap *heap = tl_heap_of(block);
  if (tl_trace_is_on(&heap->pool->trace) && block->traced) {
    tl_trace_free(&heap->pool->trace, block);
  }
  tl_spin_lock(&heap->lock);
  tl_heap_free(heap, block, uses);
  tl_pool *counted = heap->orphaned ? heap->pool : NULL;
  tl_spin_unlock(&heap->lock);
  if (uses) {
    tl_fences_clear(uses);
  }
  tl_pool_release_deferred(counted);
}

void tl_pool_free_block_after(tl_block *block, tl_lane *lane) {
  tl_fences uses = {.count = 1, .few = {tl_lane_fence(lane)}};
  tl_pool_free_block(block, &uses);
}

void tl_pool_retain(tl_pool *pool) {
  if (pool) {
    tl_ref(&pool->refs);
  }
}

void tl_pool_release(tl_pool *pool) {
  tl_pool_release_deferred(pool);
  tl_run_deferred();
}

tl_status tl_pool_start_trace(tl_pool *pool, const char *path) {
  TL_REQUIRE(pool);
  TL_REQUIRE(path);
  return tl_trace_start(&pool->trace, path);
}

tl_status tl_pool_stop_trace(tl_pool *pool) {
  TL_REQUIRE(pool);
  return tl_trace_stop(&pool->trace);
}
