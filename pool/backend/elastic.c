#include "pool/backend/elastic.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/backend/growable.h"
#include "pool/backend/sleep.h"
#include "pool/core/reclaim.h"
#include "pool/core/survey.h"
#include "semaphores/recorder.h"

// Larger pages take fewer driver calls, and smaller ones waste less of a budget. A soft limit can
// be passed, so waste costs less there.
#define LARGEST_DEFAULT_PAGE (8 * TL_MIB)
#define LARGEST_DEFAULT_SOFT_PAGE (16 * TL_MIB)
#define LARGEST_PAGE (1024 * TL_MIB)
enum { PAGES_IN_A_BUDGET = 2048 };

// Addresses cost nothing, so the range leaves each heap's slabs room to grow and to wander.
enum { RANGE_OVER_BUDGET = 64, RANGE_OVER_DEVICE = 8 };

// The soft limit is this share above the peak live bytes.
enum { SOFT_LIMIT_SHARE = 33 };

// A new span is placed beside one of this many slabs, or one of as many free blocks.
enum { PLACES_TRIED = 64 };

// ---- Getting pages ----

static void count_pages(tl_pool *pool) {
  const tl_pages *pages = &pool->elastic->pages;
  tl_pool_count_slabs(pool, (pages->used + pages->spare) * pages->page_bytes);
}

static size_t room_in_pages(const tl_pool *pool) {
  const tl_pages *pages = &pool->elastic->pages;
  return pool->budget ? pool->budget / pages->page_bytes - pages->used - pages->spare : SIZE_MAX;
}

static bool has_room(const tl_pool *pool, uint64_t size) {
  const tl_pages *pages = &pool->elastic->pages;
  return !pool->budget ||
         pages->used + tl_ceil_div(size, pages->page_bytes) <= pool->budget / pages->page_bytes;
}

void tl_elastic_sweep(tl_pool *pool) {
  tl_pages_sweep(&pool->elastic->pages, SIZE_MAX, false);
  tl_growables_sweep(pool, false);
}

static void spare_from_heap(tl_heap *heap, const tl_lane *user, size_t wanted) {
  tl_pages *pages = &heap->pool->elastic->pages;
  if (pages->spare >= wanted) {
    return;
  }
  const size_t before = pages->spare;
  tl_heap_lock(heap);
  tl_heap_collect(heap);
  const tl_fences uses = {.count = 1, .few = {tl_heap_fence(heap)}};
  const bool reachable = !tl_fence_is_behind_capture(uses.few[0]);
  for (tl_span idle; reachable && pages->spare < wanted &&
                     heap->bytes.cached >= pages->page_bytes &&
                     tl_heap_cut_pages(heap, pages->page_bytes, wanted - pages->spare,
                                       &idle.address, &idle.size);) {
    tl_pages_free(pages, idle, &uses, false);
    heap->gift_ticket = uses.few[0].ticket;
  }
  tl_heap_unlock(heap);
  if (pages->spare > before && user && user != heap->lane && tl_pool_heap_seems_idle(heap)) {
    (void)tl_fence_completes_soon(uses.few[0]);  // Only then do the pages move without a wait.
  }
}

// Makes idle pages spare until there are `wanted`. The lane's own come first, since the others make
// one queue wait for another.
static void spare_idle_pages(tl_pool *pool, const tl_lane *lane, size_t wanted) {
  tl_heap *own = lane ? pool->heaps[lane->index] : NULL;
  if (own) {
    spare_from_heap(own, lane, wanted);
  }
  TL_EACH_HEAP(heap, pool, TL_HEAPS_WITH_DONORS) {
    if (pool->elastic->pages.spare >= wanted) {
      break;
    }
    spare_from_heap(heap, lane, wanted);
  }
  tl_growables_sweep(pool, false);
}

tl_status tl_elastic_back(tl_heap *heap, tl_span span, tl_effort effort, tl_lane *lane,
                          tl_fences *earlier_uses) {
  tl_pool *pool = heap->pool;
  tl_pages *pages = &pool->elastic->pages;
  const size_t count = span.size / pages->page_bytes;
  const size_t room = tl_min(room_in_pages(pool), count);
  const tl_peaks peaks = tl_pool_peaks(pool, heap, span.size);
  const size_t bound = tl_ceil_div(tl_pool_most_kept(pool, peaks), pages->page_bytes);
  const uint64_t soft_limit = peaks.together + peaks.together / SOFT_LIMIT_SHARE;
  const size_t most =
      pool->elastic->has_soft_limit ? tl_ceil_div(soft_limit, pages->page_bytes) : bound;
  const size_t held = pages->used + pages->spare;
  const size_t wanted_new =
      effort == TL_DEVICE_FULL
          ? 0
          : tl_min(most - tl_min(most, held), effort == TL_REUSE_IDLE ? room : count);
  // What it took before its sizes were seen to change goes back, and so does what it took while an
  // idle queue seemed busy. One queue passes a soft limit only for pages that it needs again.
  const size_t kept = peaks.apart > soft_limit ? tl_min(most, bound) : bound;
  const size_t excess = pool->misses.sizes_change ? held - tl_min(held, kept) : 0;
  if (wanted_new < count) {
    spare_idle_pages(pool, lane, count - wanted_new + excess);
  }
  if (pages->spare + room < count) {
    return TL_FAIL(TL_OUT_OF_MEMORY,
                   "it needs %zu pages of %" PRIu64 " bytes, and %zu of the limit's %" PRIu64
                   " are in use",
                   count, pages->page_bytes, pages->used, pool->budget / pages->page_bytes);
  }
  TL_TRY(tl_pages_back(pages, span, room, lane, earlier_uses));
  if (excess) {
    tl_pages_sweep(pages, kept, false);
  }
  count_pages(pool);
  return TL_OK;
}

// Once a capture has begun, no fence of its stream can be recorded, and the pages behind one would
// be out of reach. Another queue's stream may be full, so the taker waits only briefly for it.
void tl_elastic_record_gifts(tl_pool *pool, const tl_lane *taker) {
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) {
    if (tl_heap_owes_record(heap) && heap->lane != taker) {
      (void)tl_fence_try_record((tl_fence){heap->lane, heap->gift_ticket});
    }
  }
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) {
    if (tl_heap_owes_record(heap) && !tl_lane_is_captured(heap->lane)) {
      const tl_fence gift = {heap->lane, heap->gift_ticket};
      tl_pool_begin_transit(pool);
      if (heap->lane == taker) {
        (void)tl_fence_record(gift);
      } else {
        (void)tl_fence_record_soon(gift);
      }
      tl_pool_end_transit(pool);
    }
  }
}

// ---- Placing a slab ----

// Pages that, with the free blocks beside them, make room for a request.
typedef struct place {
  tl_span span;
  tl_block *sides[2];  // Either may be NULL.
} place;

// A spare stays where it is if a new span covers it, and the span's lane then waits for its uses.
// So the places below avoid those that `eager` would wait for, unless it is NULL.
static const tl_page *in_the_way(const tl_elastic *elastic, const tl_lane *eager, tl_span span) {
  return eager ? tl_pages_busy_spare(&elastic->pages, span, eager) : NULL;
}

static void consider(const tl_elastic *elastic, const tl_lane *eager, place candidate,
                     place *best) {
  const tl_span span = candidate.span;
  if (!span.size || (best->span.size && span.size >= best->span.size)) {
    return;
  }
  for (size_t i = 0; i < elastic->range_count; ++i) {
    const tl_span range = elastic->ranges[i];
    if (span.address >= range.address && span.address < tl_span_end(range) &&
        span.size <= tl_span_end(range) - span.address &&
        !tl_pages_first(&elastic->pages.taken, span) && !in_the_way(elastic, eager, span)) {
      *best = candidate;
    }
  }
}

static tl_block *if_free(tl_block *block) { return block && block->free ? block : NULL; }
static uint64_t size_of(const tl_block *block) { return block ? block->size : 0; }

static void consider_slab(const tl_elastic *elastic, const tl_lane *eager, tl_block *first,
                          uint64_t size, place *best) {
  const uint64_t page = elastic->pages.page_bytes;
  tl_block *head = if_free(first);
  tl_block *tail = if_free(first->other_end);
  tl_block *next = tl_tlsf_next_slab(first->tlsf, first);
  const uint64_t end = first->other_end->address + first->other_end->size;
  const uint64_t above = tl_round_up(size - tl_min(size, size_of(tail)), page);
  const uint64_t below = tl_round_up(size - tl_min(size, size_of(head)), page);
  consider(elastic, eager, (place){{end, above}, {tail}}, best);
  consider(elastic, eager, (place){{first->address - below, below}, {head}}, best);
  if (next && size_of(tail) + (next->address - end) + size_of(if_free(next)) >= size) {
    consider(elastic, eager, (place){{end, next->address - end}, {tail, if_free(next)}}, best);
  }
}

// The fewest pages, and then the lowest, at an end of a slab or between two. Empty if there is
// none. Of many slabs it tries the lowest, and those that end in the largest free blocks.
static place place_beside(const tl_elastic *elastic, const tl_lane *eager, const tl_tlsf *tlsf,
                          uint64_t size) {
  place best = {{0}, {NULL}};
  tl_block *first = NULL;
  for (int i = 0; (first = tl_tlsf_next_slab(tlsf, first)) && i < PLACES_TRIED; ++i) {
    consider_slab(elastic, eager, first, size, &best);
  }
  tl_block *idle = NULL;
  for (int i = 0; first && i < PLACES_TRIED && (idle = tl_tlsf_next_free(tlsf, idle)); ++i) {
    if (!idle->before || !idle->after) {
      consider_slab(elastic, eager, idle->before ? idle->other_end : idle, size, &best);
    }
  }
  return best;
}

static tl_span middle_of(tl_span gap, uint64_t size, uint64_t page) {
  return (tl_span){gap.address + (gap.size - size) / page / 2 * page, size};
}

// Narrows the gap until nothing is in the way of its middle, or it is too small.
static tl_span clear_part(const tl_elastic *elastic, const tl_lane *eager, tl_span gap,
                          uint64_t size) {
  const uint64_t page = elastic->pages.page_bytes;
  for (const tl_page *spare = NULL;
       gap.size >= size && (spare = in_the_way(elastic, eager, middle_of(gap, size, page)));) {
    const uint64_t below = tl_page_address(spare) - gap.address, above = gap.size - below - page;
    gap = below >= above ? (tl_span){gap.address, below}
                         : (tl_span){tl_page_address(spare) + page, above};
  }
  return gap;
}

// In the middle of the widest gap, so that it and its neighbours can all grow.
static tl_status place_apart(tl_pool *pool, const tl_lane *eager, uint64_t size,
                             tl_span *out_span) {
  tl_elastic *elastic = pool->elastic;
  const uint64_t page = elastic->pages.page_bytes;
  size = tl_round_up(size, page);
  tl_span gap = {0};
  for (size_t i = 0; i < elastic->range_count && gap.size < size; ++i) {
    gap =
        clear_part(elastic, eager, tl_pages_widest_gap(&elastic->pages, elastic->ranges[i]), size);
  }
  if (gap.size < size) {
    const uint64_t memory = pool->lanes->context->caps.memory_bytes;
    const uint64_t bytes =
        tl_min(RANGE_OVER_DEVICE * memory,
               RANGE_OVER_BUDGET * (pool->budget ? tl_min(pool->budget, memory) : memory));
    TL_TRY(TL_RESERVE(elastic->ranges, elastic->range_capacity, elastic->range_count + 1));
    TL_TRY(tl_pages_reserve(&elastic->pages, tl_round_up(bytes, page),
                            &elastic->ranges[elastic->range_count]));
    gap = elastic->ranges[elastic->range_count++];
  }
  *out_span = middle_of(gap, size, page);
  return TL_OK;
}

// The sides are held meanwhile, or another thread could take them, or this one move their pages.
static tl_status grow_at(tl_heap *heap, uint64_t size, tl_effort effort, bool apart,
                         tl_block **out_block) {
  tl_pool *pool = heap->pool;
  const tl_size_class own = tl_size_class_of(size);
  const tl_size_class size_class = own == TL_MEDIUM ? heap->medium_class : own;
  const bool may_take_new =
      effort == TL_WITHIN_ROOM &&
      tl_ceil_div(size, pool->elastic->pages.page_bytes) <= room_in_pages(pool);
  const tl_lane *eager = may_take_new ? heap->lane : NULL;
  tl_heap_lock(heap);
  *out_block = tl_heap_alloc(heap, size_class, size, TL_SEARCH_THOROUGH);
  place chosen = {{0}, {NULL}};
  if (!*out_block && !apart) {
    chosen = place_beside(pool->elastic, eager, &heap->tlsfs[size_class].tlsf, size);
  }
  for (size_t i = 0; i < TL_COUNT_OF(chosen.sides); ++i) {
    tl_tlsf_alloc_exact(chosen.sides[i]);
  }
  tl_heap_unlock(heap);
  if (*out_block) {
    return TL_OK;
  }
  tl_status status = chosen.span.size ? TL_OK : place_apart(pool, eager, size, &chosen.span);
  tl_fences earlier_uses = {0};
  if (status == TL_OK) {
    status = tl_elastic_back(heap, chosen.span, effort, heap->lane, &earlier_uses);
  }
  const bool backed = status == TL_OK;
  if (backed && !tl_fences_precede(&earlier_uses, heap->lane)) {
    tl_pool_begin_transit(pool);
    status = tl_fences_stream_wait(&earlier_uses, heap->lane);
    tl_pool_end_transit(pool);
  }
  tl_heap_lock(heap);
  status = status == TL_OK
               ? tl_heap_join_slab(heap, size_class, chosen.span.address, chosen.span.size)
               : status;
  if (backed && status != TL_OK) {
    tl_pages_free(&pool->elastic->pages, chosen.span, &earlier_uses, false);
  }
  tl_fences_clear(&earlier_uses);
  for (size_t i = 0; i < TL_COUNT_OF(chosen.sides); ++i) {
    if (chosen.sides[i]) {
      tl_tlsf_free(chosen.sides[i]);
    }
  }
  *out_block = status == TL_OK ? tl_heap_alloc(heap, size_class, size, TL_SEARCH_THOROUGH) : NULL;
  heap->peak.cached = tl_max(heap->peak.cached, heap->bytes.cached);
  tl_heap_unlock(heap);
  return status != TL_OK || *out_block ? status : TL_NO_HOST_MEMORY("a pool's records");
}

// A slab that stands apart needs nothing of where the idle pages lie.
static tl_status grow(tl_request *request, tl_effort effort) {
  tl_elastic_sweep(request->heap->pool);
  tl_status status = grow_at(request->heap, request->size, effort, false, &request->block);
  if (status == TL_OUT_OF_MEMORY && effort == TL_DEVICE_FULL) {
    status = grow_at(request->heap, request->size, effort, true, &request->block);
  }
  tl_elastic_record_gifts(request->heap->pool, request->heap->lane);
  return status;
}

// ---- Giving pages back ----

void tl_elastic_await(tl_pool *pool, tl_span span) {
  tl_fences uses = {0};
  tl_pages_add_uses(&pool->elastic->pages, span, &uses);
  if (uses.count) {
    tl_mutex_unlock(&pool->lock);
    tl_fences_wait_unless_captured(&uses);  // If the device is lost, every use counts as finished.
    tl_mutex_lock(&pool->lock);
  }
  tl_fences_clear(&uses);
}

static tl_status trim_pages(tl_pool *pool, uint64_t keep_bytes) {
  tl_pages *pages = &pool->elastic->pages;
  const size_t keep = keep_bytes / pages->page_bytes;
  tl_elastic_sweep(pool);
  // A stream wait makes one queue wait for another, so it comes second.
  const tl_collect steps[] = {TL_COLLECT_FINISHED, TL_COLLECT_ALL};
  for (size_t i = 0; i < TL_COUNT_OF(steps) && pages->used > keep; ++i) {
    TL_TRY(tl_pool_collect(pool, steps[i]));
    spare_idle_pages(pool, NULL, pages->used + pages->spare - tl_min(keep, pages->used));
  }
  if (pages->used + pages->spare > keep || keep == 0) {
    tl_elastic_await(pool, TL_EVERYWHERE);
  }
  tl_pages_sweep(pages, keep, true);
  tl_growables_sweep(pool, true);
  count_pages(pool);
  return TL_OK;
}

// It drops the lock to wait, so it counts as in transit, which keeps a sleep from starting.
static tl_status trim(tl_pool *pool, uint64_t keep_bytes) {
  if (pool->elastic->copying) {
    return TL_OK;
  }
  ++pool->in_transit;
  const tl_status status = trim_pages(pool, keep_bytes);
  --pool->in_transit;
  pthread_cond_broadcast(&pool->arrived);
  return status;
}

// ---- The backend ----

static tl_status add_stats(tl_pool *pool, bool resets_peak, tl_pool_stats *stats) {
  (void)resets_peak;
  const tl_pages *pages = &pool->elastic->pages;
  stats->cached_bytes += pages->spare * pages->page_bytes;
  stats->peak_cached_bytes = tl_max(stats->peak_cached_bytes, stats->cached_bytes);
  // Unless they are being copied, all pages have their memory or none does.
  const tl_page *any = tl_pages_first(pages->spare ? &pages->spares : &pages->taken, TL_EVERYWHERE);
  if (!pool->elastic->copying && any && !any->mapped) {
    stats->reserved_bytes = 0;
  }
  stats->page_bytes = pages->page_bytes;
  stats->moved_pages = pages->moved;
  stats->saved_bytes = tl_sleep_saved_bytes(pool);
  stats->asleep = pool->refuses_work;
  return TL_OK;
}

static void close_pages(tl_pool *pool) {
  tl_elastic *elastic = pool->elastic;
  // The trim that came before has passed over any use that was behind a capture.
  if (elastic->pages.count) {
    tl_lanes_drain(pool->lanes);
  }
  tl_pages_destroy(&elastic->pages);
  tl_growables_destroy(pool);
  tl_sleep_abandon(pool);
  for (size_t i = 0; i < elastic->range_count; ++i) {
    tl_pages_unreserve(&elastic->pages, elastic->ranges[i]);
  }
  tl_free(elastic->ranges);
  tl_free(elastic);
}

static tl_status choose_page(const tl_pool *pool, bool has_soft_limit, uint64_t *page_bytes) {
  const uint64_t least = pool->lanes->context->caps.page_bytes;
  if (!least) {
    return TL_FAIL(TL_UNSUPPORTED, "an elastic pool needs virtual memory, which %s does not have",
                   pool->lanes->context->caps.name);
  }
  if (!*page_bytes) {
    const uint64_t most = pool->budget ? pool->budget / PAGES_IN_A_BUDGET : UINT64_MAX;
    const uint64_t largest = has_soft_limit ? LARGEST_DEFAULT_SOFT_PAGE : LARGEST_DEFAULT_PAGE;
    for (*page_bytes = least; *page_bytes * 2 <= tl_min(most, largest);) {
      *page_bytes *= 2;
    }
  }
  if (*page_bytes < least || *page_bytes > LARGEST_PAGE || (*page_bytes & (*page_bytes - 1))) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "page_bytes is %" PRIu64 ", not a power of two from %" PRIu64 " to 2^30",
                   *page_bytes, least);
  }
  if (pool->budget && pool->budget < *page_bytes) {
    return TL_FAIL(TL_INVALID_ARGUMENT,
                   "a budget of %" PRIu64 " bytes is less than an elastic pool's page of %" PRIu64,
                   pool->budget, *page_bytes);
  }
  return TL_OK;
}

tl_status tl_elastic_open(tl_pool *pool, const tl_pool_options *options) {
  static const tl_backend backend = {grow,      has_room,           trim,
                                     add_stats, tl_growables_visit, close_pages};
  uint64_t page_bytes = options->page_bytes;
  const bool has_soft_limit = options->flags & TL_POOL_SOFT_LIMIT;
  TL_TRY(choose_page(pool, has_soft_limit, &page_bytes));
  if (!(pool->elastic = tl_calloc(1, sizeof *pool->elastic))) {
    return TL_NO_HOST_MEMORY("a pool");
  }
  pool->elastic->pages = (tl_pages){pool->lanes->context, page_bytes, .count = 0};
  tl_dlist_init(&pool->elastic->pages.stale);
  pool->elastic->has_soft_limit = has_soft_limit;
  tl_dlist_init(&pool->elastic->growables);
  tl_dlist_init(&pool->elastic->ended);
  pool->backend = &backend;
  pool->least_gift = page_bytes;
  pool->medium_class = options->flags & TL_POOL_SEPARATE_MEDIUM ? TL_MEDIUM : TL_LARGE;
  return TL_OK;
}

tl_status tl_pool_require_elastic(const char *call, const tl_pool *pool) {
  return pool->traits & TL_TRAIT_ELASTIC
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "%s: the pool '%s' was not made with TL_POOL_ELASTIC",
                       call, pool->label);
}
