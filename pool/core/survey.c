#include "pool/core/survey.h"

// A wrapped stream is asked whether it is idle only for more than this share of the pool's peak.
enum { WORTH_ASKING_SHARE = 16 };

tl_heap *tl_pool_next_heap(const tl_pool *pool, const tl_heap *previous, tl_heap_choice choice) {
  for (uint32_t end = previous ? previous->index : pool->lanes->count; end > 0;
       end = (end - 1) / 64 * 64) {
    const uint32_t word = (end - 1) / 64;
    const uint64_t chosen =
        pool->active[word] | (choice == TL_HEAPS_WITH_DONORS ? pool->donors[word] : 0);
    const uint64_t below = chosen & UINT64_MAX >> (63 - (end - 1) % 64);
    if (below) {
      return pool->heaps[word * 64 + 63 - (uint32_t)__builtin_clzll(below)];
    }
  }
  return NULL;
}

static void recount(tl_accounts *total, tl_accounts *counted, tl_accounts now) {
  total->live += now.live - counted->live;
  total->pending += now.pending - counted->pending;
  total->cached += now.cached - counted->cached;
  *counted = now;
}

// The heap is locked.
static void count_heap(tl_pool *pool, tl_heap *heap) {
  recount(&pool->totals.bytes, &heap->counted.bytes, heap->bytes);
  recount(&pool->totals.peak, &heap->counted.peak, heap->peak);
  pool->totals.most_live += tl_heap_most_live(heap) - heap->counted.most_live;
  heap->counted.most_live = tl_heap_most_live(heap);
  pool->most_live = tl_max(pool->most_live, heap->counted.most_live);
}

// Counts the heap, and lets it rest if it can. True if its lane is taken to be idle.
static bool visit(tl_pool *pool, tl_heap *heap, bool collects) {
  tl_heap_lock(heap);
  if (collects) {
    tl_heap_collect(heap);
  }
  count_heap(pool, heap);
  const bool settled =
      !tl_heap_has_pending(heap) && tl_dlist_empty(&heap->shrunk) && !tl_heap_owes_record(heap);
  if (settled) {
    tl_heap_rest(heap);
  }
  tl_heap_unlock(heap);
  const uint64_t bit = UINT64_C(1) << heap->index % 64;
  uint64_t *donors = &pool->donors[heap->index / 64];
  *donors = heap->counted.bytes.cached >= pool->least_gift ? *donors | bit : *donors & ~bit;
  // It is asked last, so that any later use of the heap wakes it.
  const bool idle =
      heap->counted.most_live == heap->counted.bytes.live || !tl_lane_is_at_work(heap->lane);
  if (settled && !idle) {
    tl_heap_lock(heap);  // That wakes it.
    tl_heap_unlock(heap);
  }
  return idle;
}

void tl_pool_survey(tl_pool *pool) {
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) { (void)visit(pool, heap, true); }
}

// Only the holder of the pool's lock ever has several heaps locked. A heap that wakes meanwhile is
// not among them.
uint64_t tl_pool_surely_live(tl_pool *pool) {
  tl_heap *locked[TL_MAX_LANES];
  size_t count = 0, active = 0;
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) {
    tl_heap_lock(locked[count++] = heap);
    count_heap(pool, heap);
  }
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) { ++active; }
  for (size_t i = 0; i < count; ++i) {
    tl_heap_unlock(locked[i]);
  }
  return active == count ? pool->totals.bytes.live : 0;
}

bool tl_pool_heap_seems_idle(const tl_heap *heap) {
  return heap->lane->wrapped ? heap->pool->misses.sizes_change && tl_lane_proves_idle(heap->lane)
                             : tl_lane_seems_idle(heap->lane);
}

// What the heap of a wrapped stream has freed, and its work may still use.
static uint64_t in_flight_on_wrapped(const tl_heap *heap) {
  const tl_figures *own = &heap->counted;
  const uint64_t freed =
      tl_min(own->bytes.pending + own->bytes.cached, own->most_live - own->bytes.live);
  return freed > heap->pool->most_live / WORTH_ASKING_SHARE && !tl_pool_heap_seems_idle(heap)
             ? freed
             : 0;
}

tl_peaks tl_pool_peaks(tl_pool *pool, tl_heap *heap, uint64_t more) {
  tl_heap_lock(heap);
  count_heap(pool, heap);
  tl_heap_unlock(heap);
  const uint64_t own_peak = tl_max(heap->counted.most_live, heap->counted.bytes.live + more);
  // Its own earlier peak is not added, since what is live in the others may have come after that.
  uint64_t beyond_live = more, on_wrapped = 0;
  TL_EACH_HEAP(each, pool, TL_HEAPS_ACTIVE) {
    if (each == heap || visit(pool, each, false)) {
      continue;
    }
    const uint64_t freed = each->counted.most_live - each->counted.bytes.live;
    if (!each->lane->wrapped) {
      beyond_live += freed;
    } else {
      on_wrapped += pool->misses.sizes_change ? in_flight_on_wrapped(each) : freed;
    }
  }
  const uint64_t together = pool->totals.bytes.live + beyond_live;
  const uint64_t apart = pool->totals.most_live + own_peak - heap->counted.most_live;
  // The heaps' peaks can be forgotten. A wrapped stream's part is not kept, since on a busy host an
  // idle one can seem to be at work.
  pool->most_live = tl_min(tl_max(pool->most_live, together), apart);
  return (tl_peaks){apart, tl_max(pool->most_live, together + on_wrapped)};
}
