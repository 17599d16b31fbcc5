#include "pool/backend/growable.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "pool/backend/elastic.h"
#include "pool/core/reclaim.h"
#include "pool/core/survey.h"

enum { ENDED_PER_SWEEP = 4 };

static tl_heap *heap_of(const tl_growable *growable) { return tl_heap_of(&growable->block); }

static uint64_t in_pages(const tl_growable *growable, uint64_t size) {
  return tl_round_up(size, heap_of(growable)->pool->elastic->pages.page_bytes);
}

// ---- Lifetime ----

// A freed buffer keeps its addresses for as long as one of its pages is mapped there.
static tl_status reserve_range(tl_pool *pool, uint64_t size, tl_span *out_range) {
  tl_pages *pages = &pool->elastic->pages;
  size = tl_round_up(size, pages->page_bytes);
  tl_elastic_sweep(pool);
  const tl_status status = tl_pages_reserve(pages, size, out_range);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  TL_TRY(pool->backend->trim(pool, 0));
  return tl_pages_reserve(pages, size, out_range);
}

static tl_status attach(tl_pool *pool, tl_lane *lane, uint64_t max_size, tl_growable *growable) {
  tl_heap *heap = NULL;
  TL_TRY(pool->asleep ? tl_pool_refuse_asleep(pool) : TL_OK);
  TL_TRY(tl_pool_heap(pool, lane, &heap));
  TL_TRY(reserve_range(pool, max_size, &growable->range));
  growable->block = (tl_block){
      .address = growable->range.address, .tlsf = &heap->tlsfs[TL_LARGE].tlsf, .growable = true};
  tl_dlist_init(&growable->block.shrunk_link);
  tl_dlist_append(&pool->elastic->growables, &growable->link);
  tl_heap_lock(heap);
  ++heap->allocated_blocks;
  tl_heap_unlock(heap);
  return TL_OK;
}

tl_status tl_growable_create(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                             tl_growable **out_growable) {
  tl_growable *growable = tl_calloc(1, sizeof *growable);
  tl_scope scope;
  tl_status status = growable ? tl_pool_enter(pool, &scope) : TL_NO_HOST_MEMORY("a buffer");
  if (status == TL_OK) {
    status = attach(pool, lane, max_size, growable);
    tl_pool_leave(pool, &scope);
  }
  if (status == TL_OK) {
    *out_growable = growable;
  } else {
    tl_free(growable);
  }
  return status;
}

// Its heap is locked. Pages that are pinned, or behind a capture, stay for the next time.
static void give_up_pages(tl_growable *growable) {
  tl_heap *heap = heap_of(growable);
  tl_elastic *elastic = heap->pool->elastic;
  const bool ended = growable->block.free;
  const uint64_t needed = ended ? 0 : growable->block.size,
                 keep = tl_max(needed, growable->pinned_bytes);
  if (ended && growable->backed) {
    tl_fences_add(&growable->uses, tl_lane_fence(heap->lane));
  }
  if (growable->backed > keep && !tl_fences_are_behind_capture(&growable->uses)) {
    tl_pages_free(&elastic->pages,
                  (tl_span){growable->range.address + keep, growable->range.size - keep},
                  &growable->uses, !ended);
    heap->bytes.cached -= growable->backed - keep;
    growable->backed = keep;
  }
  if (growable->backed <= needed) {
    tl_dlist_remove(&growable->block.shrunk_link);
  }
  if (ended && !growable->backed) {
    tl_dlist_remove(&growable->link);
    tl_dlist_append(&elastic->ended, &growable->link);
  }
}

static void destroy(tl_pages *pages, tl_growable *growable) {
  tl_pages_unreserve(pages, growable->range);
  tl_dlist_remove(&growable->link);
  tl_fences_clear(&growable->block.uses);
  tl_fences_clear(&growable->uses);
  tl_fences_clear(&growable->shed);
  tl_fences_clear(&growable->alloc_fences);
  tl_free(growable);
}

void tl_growables_sweep(tl_pool *pool, bool all) {
  tl_elastic *elastic = pool->elastic;
  TL_EACH_HEAP(heap, pool, TL_HEAPS_ACTIVE) {
    tl_heap_lock(heap);
    TL_DLIST_EACH(link, &heap->shrunk) {
      give_up_pages(TL_CONTAINER(link, tl_growable, block.shrunk_link));
    }
    tl_heap_unlock(heap);
  }
  // Those that are still mapped go to the back.
  const tl_dlist *last = elastic->ended.prev;
  bool more = !tl_dlist_empty(&elastic->ended);
  for (size_t looks = 0; more && (all || looks < ENDED_PER_SWEEP); ++looks) {
    tl_growable *growable = TL_CONTAINER(elastic->ended.next, tl_growable, link);
    more = &growable->link != last;
    if (tl_pages_any(&elastic->pages, growable->range, TL_PAGE_SPARE) ||
        tl_pages_any(&elastic->pages, growable->range, TL_PAGE_STALE)) {
      tl_dlist_remove(&growable->link);
      tl_dlist_append(&elastic->ended, &growable->link);
    } else {
      destroy(&elastic->pages, growable);
    }
  }
}

void tl_growables_destroy(tl_pool *pool) {
  tl_dlist *const lists[] = {&pool->elastic->growables, &pool->elastic->ended};
  for (size_t i = 0; i < TL_COUNT_OF(lists); ++i) {
    TL_DLIST_EACH(link, lists[i]) {
      destroy(&pool->elastic->pages, TL_CONTAINER(link, tl_growable, link));
    }
  }
}

void tl_growables_visit(const tl_heap *heap, tl_growable_visitor visit, void *context) {
  TL_DLIST_EACH(link, &heap->pool->elastic->growables) {
    const tl_growable *growable = TL_CONTAINER(link, tl_growable, link);
    if (heap_of(growable) == heap) {
      visit(&growable->block, growable->size, growable->backed, context);
    }
  }
}

// ---- Resizing ----

// The buffer has the pages for this size, and its heap is locked.
static void set_size(tl_growable *growable, tl_lane *lane, uint64_t size) {
  assert(size <= growable->backed);
  if (size > growable->size) {
    tl_fences_merge(&growable->alloc_fences, &growable->shed);
    tl_fences_clear(&growable->shed);
  }
  tl_fences_add(&growable->uses, tl_lane_fence(lane));
  if (size < growable->size) {
    tl_fences_merge(&growable->shed, &growable->uses);
  }
  growable->size = size;
  tl_heap_resize(heap_of(growable), &growable->block, in_pages(growable, size));
}

static _Atomic uint64_t grant_count;

uint64_t tl_growable_grant_count(void) { return grant_count; }

// With no room, the two closest in size become one that has the larger size and the later number.
static void note_grant(tl_growable *growable, uint64_t size) {
  tl_grant *grants = growable->grants;
  while (growable->grant_count && grants[growable->grant_count - 1].size <= size) {
    --growable->grant_count;
  }
  if (growable->grant_count == TL_GRANTS_KEPT) {
    uint32_t at = 0;
    for (uint32_t i = 1; i + 1 < TL_GRANTS_KEPT; ++i) {
      at = grants[i].size - grants[i + 1].size < grants[at].size - grants[at + 1].size ? i : at;
    }
    grants[at + 1].size = grants[at].size;
    memmove(&grants[at], &grants[at + 1], (--growable->grant_count - at) * sizeof *grants);
  }
  grants[growable->grant_count++] = (tl_grant){size, ++grant_count};
}

// The buffer has the pages for the resize, and its heap is locked.
static void apply(tl_growable *growable, tl_lane *lane, tl_resize resize) {
  uint64_t kept = resize.grants ? growable->size : 0;
  for (uint32_t i = 0; resize.submitted && i < growable->grant_count; ++i) {
    kept = tl_max(kept,
                  growable->grants[i].number > resize.grants_before ? growable->grants[i].size : 0);
  }
  set_size(growable, lane, tl_max(resize.size, tl_min(kept, growable->size)));
  if (resize.grants) {
    note_grant(growable, resize.size);
  }
}

// What the buffer lacks for this size. The pool is locked.
static tl_span missing(const tl_growable *growable, uint64_t size) {
  return (tl_span){growable->range.address + growable->backed,
                   in_pages(growable, size) - tl_min(growable->backed, in_pages(growable, size))};
}

// An address cannot be mapped again while its old memory is still in use there.
static tl_status clear_addresses(tl_growable *growable, uint64_t size) {
  tl_pool *pool = heap_of(growable)->pool;
  tl_elastic_sweep(pool);
  for (bool waited = false;
       tl_pages_any(&pool->elastic->pages, missing(growable, size), TL_PAGE_STALE); waited = true) {
    TL_TRY(waited ? tl_lanes_check_captures(pool->lanes) : TL_OK);
    tl_elastic_await(pool, missing(growable, size));
    TL_TRY(pool->asleep ? tl_pool_refuse_asleep(pool) : TL_OK);  // A sleep may be copying by now.
    tl_pages_sweep(&pool->elastic->pages, SIZE_MAX, true);
    tl_growables_sweep(pool, false);
  }
  return TL_OK;
}

typedef struct growth {
  tl_request request;
  tl_growable *growable;
  tl_lane *lane;
  tl_resize resize;
} growth;

static void unpin_locked(tl_growable *growable) {
  assert(growable->pins > 0);
  growable->pinned_bytes = --growable->pins ? growable->pinned_bytes : 0;
}

static tl_status try_growth(tl_request *request, tl_effort effort) {
  const growth *wanted = TL_CONTAINER(request, growth, request);
  tl_growable *growable = wanted->growable;
  tl_heap *heap = request->heap;
  TL_TRY(clear_addresses(growable, wanted->resize.size));
  const tl_span span = missing(growable, wanted->resize.size);
  request->size = span.size;
  // The pin keeps the pages below the span while the pool looks for idle ones.
  tl_heap_lock(heap);
  ++growable->pins;
  growable->pinned_bytes = growable->backed;
  tl_heap_unlock(heap);
  tl_fences earlier_uses = {0};
  const tl_status status =
      span.size ? tl_elastic_back(heap, span, effort, wanted->lane, &earlier_uses) : TL_OK;
  tl_heap_lock(heap);
  if (status == TL_OK) {
    growable->backed += span.size;
    heap->bytes.cached += span.size;
    tl_fences_merge(&growable->alloc_fences, &earlier_uses);
    tl_fences_merge(&growable->uses, &earlier_uses);
    apply(growable, wanted->lane, wanted->resize);
  }
  unpin_locked(growable);
  tl_heap_unlock(heap);
  tl_fences_clear(&earlier_uses);
  tl_elastic_record_gifts(heap->pool, wanted->lane);
  return status;
}

static tl_status add_pages(tl_growable *growable, tl_lane *lane, tl_resize resize) {
  tl_heap *heap = heap_of(growable);
  tl_scope scope;
  TL_TRY(tl_pool_enter(heap->pool, &scope));
  growth wanted = {{heap, missing(growable, resize.size).size, try_growth, .wants_block = false},
                   growable,
                   lane,
                   resize};
  const tl_status status = tl_pool_reclaim(&wanted.request);
  tl_pool_leave(heap->pool, &scope);
  return status;
}

tl_status tl_growable_resize(tl_growable *growable, tl_lane *lane, tl_resize resize) {
  tl_heap *heap = heap_of(growable);
  tl_heap_lock(heap);
  const uint64_t old_size = growable->size, size = resize.size;
  const bool has_pages = !heap->asleep && size <= growable->backed;
  if (has_pages) {
    apply(growable, lane, resize);
  }
  const bool shrunk = growable->size < old_size;
  tl_heap_unlock(heap);
  TL_TRY(has_pages ? TL_OK : add_pages(growable, lane, resize));
  if (heap->pool->checker && (shrunk || !old_size)) {
    // The library orders the uses of bytes that are given up and then come back.
    heap->pool->checker->note_alloc(NULL, growable->range.address, growable->range.size);
  }
  if (size <= old_size) {
    return TL_OK;
  }
  // A stream wait can block, so it is made with no lock held.
  tl_fences alloc_fences = {0};
  (void)tl_growable_pin(growable, &alloc_fences);
  const tl_status status = tl_fences_stream_wait(&alloc_fences, lane);
  tl_fences_clear(&alloc_fences);
  tl_heap_lock(heap);
  if (status != TL_OK) {
    set_size(growable, lane, tl_min(old_size, growable->size));
  }
  unpin_locked(growable);
  tl_heap_unlock(heap);
  return status;
}

// ---- Uses ----

uint64_t tl_growable_pin(tl_growable *growable, tl_fences *alloc_fences) {
  tl_heap *heap = heap_of(growable);
  tl_heap_lock(heap);
  const uint64_t size = growable->size;
  ++growable->pins;
  growable->pinned_bytes = tl_max(growable->pinned_bytes, growable->block.size);
  tl_fences_merge(alloc_fences, &growable->alloc_fences);
  tl_heap_unlock(heap);
  return size;
}

void tl_growable_unpin(tl_growable *growable, tl_lane *lane) {
  tl_heap *heap = heap_of(growable);
  tl_heap_lock(heap);
  if (lane) {
    tl_fences_add(&growable->uses, tl_lane_fence(lane));
  }
  unpin_locked(growable);
  tl_heap_unlock(heap);
}

void tl_growable_add_use(tl_growable *growable, tl_lane *lane) {
  tl_heap *heap = heap_of(growable);
  tl_heap_lock(heap);
  tl_fences_add(&growable->uses, tl_lane_fence(lane));
  tl_heap_unlock(heap);
}
