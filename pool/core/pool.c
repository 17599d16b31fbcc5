#include "pool/core/pool.h"

#include <assert.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/clock.h"
#include "base/inline.h"
#include "pool/core/reclaim.h"

void tl_pool_start(tl_pool *pool, const char *label) {
  atomic_init(&pool->refs, 1);
  pool->checker = pool->lanes->context->driver->checker;
  tl_copy_label(pool->label, label ? label : "unlabelled");
  pthread_mutex_init(&pool->lock, NULL);
  tl_trace_init(&pool->trace, pool->lanes->trace_group, pool->label);
  tl_cond_init(&pool->arrived);
  tl_pool_set_add(pool);
}

tl_status tl_pool_enter(tl_pool *pool, tl_scope *out_scope) {
  TL_TRY(tl_context_enter(pool->lanes->context, out_scope));
  tl_mutex_lock(&pool->lock);
  return TL_OK;
}

void tl_pool_leave(tl_pool *pool, tl_scope *scope) {
  tl_mutex_unlock(&pool->lock);
  tl_context_leave(scope);
}

// With every use complete, the trim has nothing to wait for, and so gives back every slab.
static void destroy(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, end.task);
  if (pool->trace.file) {
    (void)tl_trace_stop(&pool->trace);
  }
  tl_scope scope;
  tl_context_enter_to_clean_up(pool->lanes->context, &scope);
  // The caller cannot know when this runs, and may begin a capture on any stream but the helper's.
  tl_lane *helper = NULL;
  if (pool->first_heap && tl_lanes_helper(pool->lanes, &helper) == TL_OK) {
    tl_pool_set_move_heaps(pool, helper);
  }
  tl_mutex_lock(&pool->lock);
  (void)pool->backend->trim(pool, 0);
  tl_mutex_unlock(&pool->lock);
  tl_pool_set_remove(pool);
  pool->backend->close(pool);
  tl_context_leave(&scope);
  while (pool->first_heap) {
    tl_heap *heap = pool->first_heap;
    pool->first_heap = heap->next;
    tl_heap_destroy(heap);
  }
  --pool->pool_set->ending;
  tl_pool_set_release(pool->pool_set);
  pthread_mutex_destroy(&pool->trace.lock);
  pthread_cond_destroy(&pool->arrived);
  pthread_mutex_destroy(&pool->lock);
  tl_free(pool);
}

// On a worker, since with no host memory adding a fence waits for it.
static void post_destroy(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, end.task);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    tl_heap_add_pending_uses(heap, false, &pool->end.uses);
    tl_heap_unlock(heap);
    tl_fences_add(&pool->end.uses, tl_lane_fence(heap->lane));
  }
  // A pool that sleeps may have a pinned copy.
  pool->end.stalls = pool->traits & TL_TRAIT_ELASTIC ? pool->refuses_work : !pool->returns_slabs;
  tl_clean_up_post(pool->lanes->workers, &pool->end, destroy);
}

// A count that every alloc touched would be a cache line shared by all queues. So live blocks
// become references only here, when nothing can allocate any more.
static void on_last_reference(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_pool, end.task);
  if (pool->orphaned) {
    ++pool->pool_set->ending;
    tl_workers_post(pool->lanes->workers, TL_SERIES_CLEAN_UPS, task, post_destroy);
    return;
  }
  pool->orphaned = true;
  atomic_store(&pool->refs, 1);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    heap->orphaned = true;
    atomic_fetch_add(&pool->refs, heap->allocated_blocks);
    tl_heap_unlock(heap);
  }
  tl_pool_release_deferred(pool);
}

void tl_pool_release_deferred(tl_pool *pool) {
  if (pool && tl_unref(&pool->refs)) {
    tl_defer(&pool->end.task, on_last_reference);
  }
}

tl_status tl_pool_refuse_asleep(const tl_pool *pool) {
  return TL_FAIL(TL_INVALID_STATE, "the pool '%s' is asleep: call tl_pool_wake() first",
                 pool->label);
}

void tl_pool_count_slabs(tl_pool *pool, uint64_t slab_bytes) {
  assert(!pool->budget || slab_bytes <= pool->budget);
  pool->slab_bytes = slab_bytes;
  pool->peak_slab_bytes = tl_max(pool->peak_slab_bytes, slab_bytes);
  tl_trace_slabs(&pool->trace, slab_bytes);
}

void tl_pool_begin_transit(tl_pool *pool) {
  ++pool->in_transit;
  tl_mutex_unlock(&pool->lock);
}

void tl_pool_end_transit(tl_pool *pool) {
  tl_mutex_lock(&pool->lock);
  --pool->in_transit;
  pthread_cond_broadcast(&pool->arrived);
}

static bool has_transits(const tl_pool *pool) {
  bool any = pool->in_transit;
  for (tl_heap *heap = pool->first_heap; heap && !any; heap = heap->next) {
    any = heap->paused_transits && !tl_lane_is_in_any_capture(heap->lane);
  }
  return any;
}

bool tl_pool_await_transits(tl_pool *pool) {
  bool waited = false;
  for (; has_transits(pool); waited = true) {
    pthread_cond_wait(&pool->arrived, &pool->lock);
  }
  return waited;
}

tl_status tl_pool_heap(tl_pool *pool, tl_lane *lane, tl_heap **out_heap) {
  tl_heap *heap = pool->heaps[lane->index];
  if (!heap) {
    heap = tl_heap_create(pool, lane, pool->active);
    if (!heap) {
      return TL_NO_HOST_MEMORY("a pool's heap");
    }
    heap->returns_slabs = pool->returns_slabs;
    heap->host_visible = pool->traits & TL_TRAIT_HOST_VISIBLE;
    heap->elastic = pool->traits & TL_TRAIT_ELASTIC;
    heap->medium_class = pool->medium_class;
    heap->asleep = pool->asleep;
    heap->next = pool->first_heap;
    pool->first_heap = heap;
    pool->heaps[lane->index] = heap;
  }
  if (tl_heap_is_inherited(heap)) {
    tl_heap_lock(heap);
    tl_heap_adopt(heap);
    tl_heap_unlock(heap);
  }
  *out_heap = heap;
  return TL_OK;
}

static TL_NEVER_INLINE tl_status alloc_after_miss(tl_pool *pool, tl_lane *lane, uint64_t size,
                                                  tl_block **out_block) {
  TL_TRY(tl_lane_check_capture(lane));
  tl_scope scope;
  TL_TRY(tl_pool_enter(pool, &scope));
  tl_request request = {.size = size, .grow = pool->backend->grow, .wants_block = true};
  tl_status status = tl_pool_heap(pool, lane, &request.heap);
  status = status == TL_OK ? tl_pool_reclaim(&request) : status;
  tl_pool_leave(pool, &scope);
  *out_block = request.block;
  if (status == TL_OK && !(pool->traits & TL_TRAIT_HOST_VISIBLE) &&
      (status = tl_lane_stream_wait(lane, request.after)) != TL_OK) {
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
    tl_heap_lock(heap);
    tl_heap_adopt(heap);
    block = heap->asleep ? NULL
                         : tl_heap_alloc(heap, tl_size_class_of(rounded), rounded, TL_SEARCH_QUICK);
    tl_heap_unlock(heap);
  }
  if (!block) {
    TL_TRY(alloc_after_miss(pool, lane, rounded, &block));
  }
  atomic_store_explicit(&block->buffer, buffer, memory_order_release);
  if (tl_trace_is_on(&pool->trace)) {
    tl_trace_alloc(&pool->trace, block, size);
  }
  if (TL_UNLIKELY(pool->checker)) {
    pool->checker->note_alloc(lane->stream, block->address, rounded);
  }
  *out_block = block;
  return TL_OK;
}

void tl_pool_hold_back(tl_block *block) {
  tl_heap *heap = tl_heap_of(block);
  tl_heap_lock(heap);
  tl_heap_hold_back(heap, block);
  tl_heap_unlock(heap);
}

void tl_pool_free_block(tl_block *block, tl_fences *uses) {
  tl_heap *heap = tl_heap_of(block);
  if (tl_trace_is_on(&heap->pool->trace) && block->traced) {
    tl_trace_free(&heap->pool->trace, block);
  }
  tl_heap_lock(heap);
  tl_heap_free(heap, block, uses);
  tl_pool *counted = heap->orphaned ? heap->pool : NULL;
  tl_heap_unlock(heap);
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
  if (!tl_is_forked_child) {
    tl_pool_release_deferred(pool);
    tl_run_deferred();
  }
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
