#include "pool/core/accounts.h"

#include <inttypes.h>

#include "base/arguments.h"
#include "pool/core/survey.h"

// Polls pending blocks first, so that "pending" means that work is really still running.
static tl_status read_stats(tl_pool *pool, tl_pool_stats *out_stats) {
  tl_pool_stats stats = {.slab_bytes = pool->slab_bytes,
                         .reserved_bytes = pool->slab_bytes,
                         .budget_bytes = pool->budget,
                         .peak_slab_bytes = pool->peak_slab_bytes,
                         .peak_reserved_bytes = pool->peak_slab_bytes};
  tl_pool_survey(pool);
  stats.live_bytes = pool->totals.bytes.live;
  stats.cached_bytes = pool->totals.bytes.cached;
  stats.peak_live_bytes = pool->totals.peak.live;
  stats.peak_pending_bytes = pool->totals.peak.pending;
  stats.peak_cached_bytes = pool->totals.peak.cached;
  const tl_status status = pool->backend->add_stats(pool, false, &stats);
  // Slabs that are on their way back to the driver are in no heap.
  stats.pending_bytes = stats.slab_bytes - stats.live_bytes - stats.cached_bytes;
  stats.peak_live_bytes = tl_min(stats.peak_live_bytes, stats.peak_slab_bytes);
  stats.peak_pending_bytes = tl_min(stats.peak_pending_bytes, stats.peak_slab_bytes);
  stats.peak_cached_bytes = tl_min(stats.peak_cached_bytes, stats.peak_slab_bytes);
  *out_stats = stats;
  return status;
}

tl_status tl_pool_out_of_memory(tl_pool *pool, uint64_t size) {
  char cause[TL_MESSAGE_SIZE / 3];
  (void)snprintf(cause, sizeof cause, "%.*s", (int)sizeof cause - 1, tl_last_error());
  tl_pool_stats stats;
  (void)read_stats(pool, &stats);
  tl_context *context = pool->lanes->context;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  (void)TL_CU(context, mem_get_info, &free_bytes, &total_bytes);
  char limit[24] = "none";
  if (pool->budget) {
    (void)snprintf(limit, sizeof limit, "%" PRIu64, pool->budget);
  }
  char holders[TL_MESSAGE_SIZE / 3] = "";
  if (free_bytes < size + 32 * TL_MIB) {
    tl_pool_set_describe(pool->pool_set, holders, sizeof holders);
  }
  return TL_FAIL(TL_OUT_OF_MEMORY,
                 "out of memory in pool '%s': requested %" PRIu64 " bytes; live %" PRIu64
                 " + pending %" PRIu64 " + cached %" PRIu64 " = slabs %" PRIu64
                 "; reserved %" PRIu64 "; limit %s; the device has %zu free of %zu%s%s: %s",
                 pool->label, size, stats.live_bytes, stats.pending_bytes, stats.cached_bytes,
                 stats.slab_bytes, stats.reserved_bytes, limit, free_bytes, total_bytes,
                 *holders ? ", and the largest pools hold " : "", holders, cause);
}

// A soft limit keeps to a peak from before a reset only while the pool still holds that memory. So
// it takes a trim as well to start a new phase.
static void forget_trimmed_peaks(tl_pool *pool) {
  for (tl_heap *heap = pool->first_heap; heap && pool->traits & TL_TRAIT_ELASTIC;
       heap = heap->next) {
    tl_heap_lock(heap);
    heap->earlier_peak_live = tl_min(heap->earlier_peak_live, tl_heap_slab_bytes(heap));
    tl_heap_unlock(heap);
  }
}

static tl_status trim(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released) {
  tl_pool_stats before;
  tl_pool_stats after;
  TL_TRY(tl_context_check(pool->lanes->context));
  TL_TRY(read_stats(pool, &before));
  TL_TRY(pool->backend->trim(pool, keep_bytes));
  TL_TRY(read_stats(pool, &after));
  if (keep_bytes && after.reserved_bytes > keep_bytes) {
    // The driver's pool rounds up, so slabs within the limit can reserve more than it.
    TL_TRY(pool->backend->trim(pool, 0));
    TL_TRY(read_stats(pool, &after));
  }
  forget_trimmed_peaks(pool);
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    tl_heap_shed_records(heap);
    tl_heap_unlock(heap);
  }
  if (out_released) {
    *out_released = before.reserved_bytes - tl_min(before.reserved_bytes, after.reserved_bytes);
  }
  return TL_OK;
}

tl_status tl_pool_trim(tl_pool *pool, uint64_t keep_bytes, uint64_t *out_released) {
  TL_REQUIRE(pool);
  TL_TRY(tl_check_unlocked("trim"));
  tl_scope scope;
  tl_status status = tl_pool_enter(pool, &scope);
  if (status == TL_OK) {
    status = trim(pool, keep_bytes, out_released);
    tl_pool_leave(pool, &scope);
  }
  return tl_return(status);
}

static tl_status set_budget(tl_pool *pool, uint64_t budget) {
  if (budget && pool->slab_bytes > budget) {
    TL_TRY(trim(pool, budget, NULL));
  }
  if (budget && pool->slab_bytes > budget) {
    return TL_FAIL(TL_OUT_OF_MEMORY,
                   "the pool '%s' needs %" PRIu64 " bytes, which is more than a budget of %" PRIu64,
                   pool->label, pool->slab_bytes, budget);
  }
  pool->budget = budget;
  return TL_OK;
}

tl_status tl_pool_set_budget(tl_pool *pool, uint64_t budget_bytes) {
  TL_REQUIRE(pool);
  TL_TRY(tl_check_unlocked("set budget"));
  tl_scope scope;
  tl_status status = tl_pool_enter(pool, &scope);
  if (status == TL_OK) {
    status = set_budget(pool, budget_bytes);
    tl_pool_leave(pool, &scope);
  }
  return tl_return(status);
}

tl_status tl_pool_get_stats(tl_pool *pool, tl_pool_stats *out_stats) {
  TL_REQUIRE(pool);
  TL_REQUIRE(out_stats);
  tl_pool_stats stats;
  tl_scope scope;
  tl_status status = tl_pool_enter(pool, &scope);
  if (status == TL_OK) {
    status = read_stats(pool, &stats);
    tl_pool_leave(pool, &scope);
  }
  if (status == TL_OK) {
    status = TL_WRITE_STRUCT(tl_pool_stats, peak_reserved_bytes, &stats, out_stats);
  }
  return tl_return(status);
}

static tl_status reset_peaks(tl_pool *pool) {
  TL_TRY(pool->backend->add_stats(pool, true, &(tl_pool_stats){0}));
  pool->peak_slab_bytes = pool->slab_bytes;
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    heap->earlier_peak_live = tl_heap_most_live(heap);
    heap->peak = heap->bytes;
    tl_heap_unlock(heap);
  }
  forget_trimmed_peaks(pool);
  return TL_OK;
}

tl_status tl_pool_reset_peaks(tl_pool *pool) {
  TL_REQUIRE(pool);
  tl_scope scope;
  tl_status status = tl_pool_enter(pool, &scope);
  if (status == TL_OK) {
    status = reset_peaks(pool);
    tl_pool_leave(pool, &scope);
  }
  return tl_return(status);
}

static void count_growable(const tl_block *block, uint64_t size, uint64_t backed, void *context) {
  (void)size;
  tl_accounts *counted = context;
  const uint64_t allocated = block->free ? 0 : block->size;
  *(block->held_back ? &counted->pending : &counted->live) += allocated;
  counted->cached += backed - allocated;
}

const char *tl_pool_validate(tl_pool *pool) {
  const char *problem = NULL;
  tl_scope scope;
  tl_context_enter_to_clean_up(pool->lanes->context, &scope);
  tl_mutex_lock(&pool->lock);
  tl_pool_stats outside_heaps = {0};
  (void)pool->backend->add_stats(pool, false, &outside_heaps);
  uint64_t bytes = outside_heaps.cached_bytes;
  for (tl_heap *heap = pool->first_heap; heap && !problem; heap = heap->next) {
    tl_heap_lock(heap);
    tl_accounts growables = {0};
    if (pool->backend->visit_growables) {
      pool->backend->visit_growables(heap, count_growable, &growables);
    }
    problem = tl_heap_validate(heap, growables);
    bytes += tl_heap_slab_bytes(heap);
    tl_heap_unlock(heap);
  }
  if (!problem && !pool->in_transit && bytes != pool->slab_bytes) {
    problem = "the heaps' accounts do not add up to the pool's slabs";
  }
  if (!problem && pool->budget && pool->slab_bytes > pool->budget) {
    problem = "the slabs exceed the budget";
  }
  tl_pool_leave(pool, &scope);
  return problem;
}
