#include "pool/backend/slabs.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "pool/backend/source.h"
#include "pool/core/reclaim.h"
#include "pool/core/survey.h"

// What the driver rounds a plain allocation up to.
#define PAGE (2 * TL_MIB)

// What its pools grow by.
#define DRIVER_POOL_STEP (32 * TL_MIB)

// A short run of small slabs has at most these bytes, and this part of its heap's peak live bytes.
#define SMALL_RUN (16 * TL_MIB)
enum { SMALL_RUN_SHARES = 16 };

// A slab that is shared by blocks takes at most this part of a budget.
enum { BUDGET_SHARES = 16, SLABS_AT_ONCE = 32, SHED_WAIT_NS = 20000000 };

// ---- Freeing idle slabs ----

// In transit, except while a capture is in the way: the thread that has to end that may be awaiting
// the transits.
static void await_lane(tl_pool *pool, tl_heap *heap) {
  const tl_fence end = tl_lane_fence(heap->lane);
  for (const uint64_t start = tl_now_ns(); tl_fence_record_late(end) == TL_INVALID_STATE;) {
    tl_pool_end_transit(pool);
    ++heap->paused_transits;
    tl_mutex_unlock(&pool->lock);
    (void)tl_nap(start, TL_FOREVER);
    tl_mutex_lock(&pool->lock);
    --heap->paused_transits;
    tl_pool_begin_transit(pool);
  }
  (void)tl_fence_wait(end, TL_FOREVER);
}

// Frees the heap's idle slabs until the pool holds at most `keep_bytes`. True if it had any.
static bool free_slabs(tl_pool *pool, tl_heap *heap, uint64_t keep_bytes) {
  const tl_source_ops *ops = pool->source->ops;
  bool any = false;
  for (size_t count = SLABS_AT_ONCE; count == SLABS_AT_ONCE && pool->slab_bytes > keep_bytes &&
                                     !tl_lane_is_in_any_capture(heap->lane);) {
    uint64_t addresses[SLABS_AT_ONCE];
    uint64_t sizes[SLABS_AT_ONCE];
    uint64_t bytes = 0;
    tl_heap_lock(heap);
    for (count = 0; count < SLABS_AT_ONCE && pool->slab_bytes - bytes > keep_bytes &&
                    tl_heap_remove_slab(heap, &addresses[count], &sizes[count]);
         ++count) {
      bytes += sizes[count];
    }
    tl_heap_unlock(heap);
    if (count == 0) {
      break;
    }
    tl_pool_begin_transit(pool);
    if (!ops->stream_ordered) {
      await_lane(pool, heap);
    }
    for (size_t i = 0; i < count; ++i) {
      ops->free(pool->source, heap->lane, addresses[i], sizes[i]);
    }
    tl_pool_end_transit(pool);
    heap->returns += ops->stream_ordered;
    tl_pool_count_slabs(pool, pool->slab_bytes - bytes);
    any = true;
  }
  return any;
}

// `user`, unless it is NULL, waits for the lanes that freed slabs. That lets the driver reuse the
// same memory for it, where otherwise the pool would reserve more than its budget.
static tl_status free_idle_slabs(tl_pool *pool, uint64_t keep_bytes, tl_lane *user) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    if (free_slabs(pool, heap, keep_bytes) && user && heap->returns_slabs) {
      tl_mutex_unlock(&pool->lock);
      const tl_status status = tl_lane_stream_wait(user, tl_lane_fence(heap->lane));
      tl_mutex_lock(&pool->lock);
      TL_TRY(status);
    }
  }
  tl_pool_await_transits(pool);
  return TL_OK;
}

static tl_status trim_source(tl_pool *pool, uint64_t keep_bytes) {
  // The driver counts a free only once the host has synchronised with it.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    const uint64_t returns = heap->returns;
    if (returns > heap->synchronised_returns && !tl_lane_is_in_any_capture(heap->lane)) {
      tl_mutex_unlock(&pool->lock);
      const tl_status status = tl_lane_synchronize(heap->lane);
      tl_mutex_lock(&pool->lock);
      if (status == TL_INVALID_STATE) {
        continue;
      }
      TL_TRY(status);
      heap->synchronised_returns = tl_max(heap->synchronised_returns, returns);
    }
  }
  return pool->source->ops->trim(pool->source, keep_bytes);
}

static tl_status trim(tl_pool *pool, uint64_t keep_bytes) {
  // A stream wait makes one queue wait for another, so it comes second.
  const tl_collect steps[] = {TL_COLLECT_FINISHED, TL_COLLECT_WHOLE_SLABS};
  for (size_t i = 0; i < TL_COUNT_OF(steps); ++i) {
    TL_TRY(pool->slab_bytes > keep_bytes ? tl_pool_collect(pool, steps[i]) : TL_OK);
    TL_TRY(free_idle_slabs(pool, keep_bytes, NULL));
  }
  return pool->source->ops->trim ? trim_source(pool, keep_bytes) : TL_OK;
}

// ---- Keeping within twice the peak, when sizes or queues keep changing ----

static void run_shedding(tl_task *task) {
  tl_pool *pool = TL_CONTAINER(task, tl_source, shed_task)->pool;
  tl_scope scope;
  tl_context_enter_to_clean_up(pool->lanes->context, &scope);
  tl_mutex_lock(&pool->lock);
  if (pool->returns_slabs) {
    (void)trim_source(pool, pool->source->keep_bytes);
  }
  // More may have become idle while a free was stalled.
  for (bool any = !pool->returns_slabs; any;) {
    any = false;
    TL_EACH_HEAP(heap, pool, TL_HEAPS_WITH_DONORS) {
      any |= free_slabs(pool, heap, pool->source->keep_bytes);
    }
  }
  pool->source->shedding = false;
  pthread_cond_broadcast(&pool->arrived);
  tl_mutex_unlock(&pool->lock);
  tl_context_leave(&scope);
  tl_pool_release_deferred(pool);
}

// Frees idle slabs where that stalls behind every queue, and otherwise trims the driver's pool,
// which waits for queues too. So another thread does it, and this one waits only briefly.
static void shed(tl_pool *pool, uint64_t keep_bytes) {
  tl_source *source = pool->source;
  source->keep_bytes = keep_bytes;
  if (source->shedding || !tl_workers_try_post(pool->lanes->workers, TL_SERIES_STALLS,
                                               &source->shed_task, run_shedding)) {
    return;
  }
  tl_pool_retain(pool);  // In time, since the task needs the pool's lock.
  source->shedding = true;
  const uint64_t deadline = tl_deadline(SHED_WAIT_NS);
  while (source->shedding && tl_cond_wait_until(&pool->arrived, &pool->lock, deadline)) {
  }
}

static bool has_drained(const tl_heap *heap) {
  return tl_fence_completes_soon(tl_lane_fence(heap->lane));
}

// Gives the request a block of the heap, if every use of that has completed.
static void borrow(tl_request *request, tl_heap *heap) {
  tl_heap_lock(heap);
  tl_block *block =
      tl_heap_alloc(heap, tl_size_class_of(request->size), request->size, TL_SEARCH_THOROUGH);
  tl_heap_unlock(heap);
  if (block && (heap->host_visible || has_drained(heap))) {
    request->block = block;
  } else if (block) {
    tl_heap_lock(heap);
    tl_heap_free(heap, block, NULL);
    tl_heap_unlock(heap);
  }
}

static bool has_idle_memory(tl_heap *heap) {
  tl_heap_lock(heap);
  tl_heap_collect(heap);
  const bool has_any = heap->bytes.cached != 0;
  tl_heap_unlock(heap);
  return has_any && tl_pool_heap_seems_idle(heap) && !tl_lane_is_captured(heap->lane);
}

// No queue waits for another here. The driver's pool reuses a slab once its free has completed.
static void take_from_idle_queues(tl_request *request, uint64_t keep_bytes) {
  tl_pool *pool = request->heap->pool;
  TL_EACH_HEAP(heap, pool, TL_HEAPS_WITH_DONORS) {
    if (request->block || pool->slab_bytes <= keep_bytes) {
      break;
    }
    if (heap == request->heap || !has_idle_memory(heap)) {
      continue;
    }
    if (!pool->returns_slabs) {
      borrow(request, heap);
    } else if (has_drained(heap) && free_slabs(pool, heap, keep_bytes)) {
      (void)has_drained(heap);
    }
  }
}

// The driver's pool keeps what queues took before their sizes were seen to change.
static bool reserves_far_more(tl_pool *pool, uint64_t limit) {
  uint64_t bytes = 0;
  return pool->source->ops->reserved(pool->source, false, &bytes, &(uint64_t){0}) == TL_OK &&
         bytes > limit + tl_max(limit / 8, DRIVER_POOL_STEP);
}

// For a source whose frees stall. While one does, nothing can be freed. So any slab is cut, and new
// ones double in size, which keeps their sum in proportion to the peak.
static uint64_t shed_or_make_do(tl_request *request, uint64_t slab_size, uint64_t limit,
                                uint64_t keep_bytes) {
  tl_heap *heap = request->heap;
  const bool stalled = heap->pool->source->shedding;
  if (stalled && !request->block) {
    tl_heap_lock(heap);
    request->block =
        tl_heap_alloc(heap, tl_size_class_of(request->size), request->size, TL_SEARCH_ANYWHERE);
    tl_heap_unlock(heap);
  }
  if (!request->block || heap->pool->slab_bytes > limit) {
    shed(heap->pool, request->block ? limit : keep_bytes);
  }
  return stalled ? 2 * slab_size : slab_size;
}

static uint64_t cut_to_need(uint64_t slab_size, uint64_t size, uint64_t most_live) {
  return tl_round_up(tl_max(tl_min(slab_size, most_live), size), PAGE);
}

// Before the pool grows by `slab_size`. Gives the size to grow by, unless it gives the request a
// block instead.
static uint64_t keep_within_bound(tl_request *request, uint64_t slab_size) {
  tl_pool *pool = request->heap->pool;
  const tl_peaks peaks = tl_pool_peaks(pool, request->heap, request->size);
  const uint64_t limit = tl_pool_most_kept(pool, peaks) + 2 * pool->source->awaited_bytes;
  if (pool->slab_bytes + slab_size <= limit) {
    return slab_size;
  }
  const uint64_t keep_bytes = limit - tl_min(limit, slab_size);
  if (pool->misses.sizes_change) {
    take_from_idle_queues(request, keep_bytes);
    if (pool->slab_bytes > keep_bytes) {
      slab_size =
          tl_min(slab_size, tl_round_up(request->size, PAGE));  // Too little is left to share.
    }
  } else if (pool->first_heap->next && pool->slab_bytes >= DRIVER_POOL_STEP) {
    // Or each queue would pass the bound by a whole shared slab, however little it needs. The first
    // stays whole: cut, it would share the driver's first step with small blocks, which pin that.
    slab_size =
        tl_min(slab_size, cut_to_need(slab_size, request->size, request->heap->counted.most_live));
  }
  if (!pool->returns_slabs) {
    return shed_or_make_do(request, slab_size, limit, keep_bytes);
  }
  if (pool->slab_bytes <= keep_bytes && reserves_far_more(pool, limit)) {
    shed(pool, limit);
  }
  return slab_size;
}

// ---- Growing ----

static uint64_t room_in_budget(const tl_pool *pool) {
  return pool->budget
             ? (pool->budget - pool->slab_bytes) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT
             : UINT64_MAX;
}

static bool has_room(const tl_pool *pool, uint64_t size) { return size <= room_in_budget(pool); }

static uint64_t preferred_slab(const tl_pool *pool, uint64_t size, uint64_t most_live) {
  static const uint64_t shared[TL_SIZE_CLASSES] = {[TL_SMALL] = PAGE, [TL_MEDIUM] = 32 * TL_MIB};
  // Memory that the host can touch is too scarce and too slow to pin for a large shared slab.
  uint64_t slab = pool->traits & TL_TRAIT_HOST_VISIBLE ? PAGE : shared[tl_size_class_of(size)];
  if (!pool->returns_slabs) {
    // A slab far beyond its heap's needs would make the pool shed those of other heaps.
    slab = cut_to_need(slab, size, most_live);
  }
  if (pool->budget) {
    slab = tl_min(slab, tl_round_up(pool->budget / BUDGET_SHARES, TL_BUFFER_ALIGNMENT));
  }
  return tl_max(size, tl_min(slab, room_in_budget(pool)));
}

// The pool is not locked, since a stream that is full blocks the driver's alloc.
static tl_status fetch_slab(tl_request *request, uint64_t slab_size) {
  tl_heap *heap = request->heap;
  tl_source *source = heap->pool->source;
  const tl_size_class size_class = tl_size_class_of(request->size);
  uint64_t address = 0;
  TL_TRY(source->ops->alloc(source, heap->lane, slab_size, &address));
  tl_heap_lock(heap);
  const tl_status status = tl_heap_add_slab(heap, size_class, address, slab_size);
  if (status == TL_OK) {
    request->block = tl_heap_alloc(heap, size_class, request->size, TL_SEARCH_ANYWHERE);
    heap->peak.cached = tl_max(heap->peak.cached, heap->bytes.cached);
  }
  tl_heap_unlock(heap);
  if (status != TL_OK) {
    source->ops->free(source, heap->lane, address, slab_size);
  }
  return status;
}

static tl_status add_slab(tl_request *request, uint64_t slab_size) {
  tl_pool *pool = request->heap->pool;
  if (!has_room(pool, slab_size)) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "no free block is large enough, and the limit leaves %" PRIu64,
                   pool->budget - pool->slab_bytes);
  }
  pool->slab_bytes += slab_size;
  pool->source->awaited_bytes += request->size;
  tl_pool_begin_transit(pool);
  const tl_status status = fetch_slab(request, slab_size);
  tl_pool_end_transit(pool);
  pool->source->awaited_bytes -= request->size;
  tl_pool_count_slabs(pool, pool->slab_bytes - (status == TL_OK ? 0 : slab_size));
  return status != TL_OK || request->block ? status : TL_NO_HOST_MEMORY("a pool's records");
}

// A small slab would split one that has just been freed, and so pin a whole step of the driver's
// pool. A short run of them does not make the heap free any.
static bool is_in_short_run(tl_heap *heap, uint64_t size, uint64_t most_live) {
  const bool in_run = tl_size_class_of(size) == TL_SMALL &&
                      heap->small_run + PAGE <= tl_min(SMALL_RUN, most_live / SMALL_RUN_SHARES);
  heap->small_run = in_run ? heap->small_run + PAGE : 0;
  return in_run;
}

static tl_status add_preferred_slab(tl_request *request, uint64_t most_live) {
  tl_pool *pool = request->heap->pool;
  const uint64_t wanted =
      keep_within_bound(request, preferred_slab(pool, request->size, most_live));
  return request->block
             ? TL_OK
             : add_slab(request, tl_max(request->size, tl_min(wanted, room_in_budget(pool))));
}

static tl_status grow(tl_request *request, tl_effort effort) {
  tl_heap *heap = request->heap;
  tl_pool *pool = heap->pool;
  if (effort != TL_WITHIN_ROOM) {
    TL_TRY(free_idle_slabs(pool, 0, heap->lane));
    return add_slab(request, request->size);
  }
  // Near the peak, slabs that are held back fragment the driver's pool, which could join them.
  tl_heap_lock(heap);
  const bool near_peak = !tl_heap_has_headroom(heap, request->size);
  const uint64_t most_live = tl_heap_most_live(heap);
  tl_heap_unlock(heap);
  const bool frees = pool->returns_slabs && near_peak;
  const bool in_run = is_in_short_run(heap, request->size, most_live);
  if (frees && !in_run) {
    (void)free_slabs(pool, heap, 0);
  }
  const tl_status status = add_preferred_slab(request, most_live);
  // Its own idle slabs go before anything is tried that waits for another queue.
  return status == TL_OUT_OF_MEMORY && frees && in_run && free_slabs(pool, heap, 0)
             ? add_preferred_slab(request, most_live)
             : status;
}

// ---- The backend ----

static tl_status add_stats(tl_pool *pool, bool resets_peak, tl_pool_stats *stats) {
  tl_source *source = pool->source;
  return source->ops->reserved && !source->context->lost
             ? source->ops->reserved(source, resets_peak, &stats->reserved_bytes,
                                     &stats->peak_reserved_bytes)
             : TL_OK;
}

static void close_source(tl_pool *pool) {
  if (pool->source->ops->destroy) {
    pool->source->ops->destroy(pool->source);
  }
  tl_free(pool->source);
}

tl_status tl_slabs_open(tl_pool *pool, bool oversubscribes) {
  static const tl_backend backend = {grow, has_room, trim, add_stats, NULL, close_source};
  tl_context *context = pool->lanes->context;
  tl_source *source = tl_malloc(sizeof *source);
  if (!source) {
    return TL_NO_HOST_MEMORY("a pool");
  }
  tl_status status = TL_OK;
  if (pool->traits & TL_TRAIT_MANAGED) {
    tl_source_open_managed(context, &pool->pool_set->managed_bytes, oversubscribes, source);
  } else if (pool->traits & TL_TRAIT_HOST_RESIDENT) {
    tl_source_open_pinned(context, source);
  } else if (pool->pool_set->use_driver_pools) {
    status = tl_source_open_driver_pool(context, source);
  } else {
    tl_source_open_plain(context, source);
  }
  if (status != TL_OK) {
    tl_free(source);
    return status;
  }
  pool->backend = &backend;
  pool->least_gift = PAGE;
  pool->source = source;
  source->pool = pool;
  pool->returns_slabs = source->ops->stream_ordered;
  pool->medium_class = TL_MEDIUM;
  return TL_OK;
}
