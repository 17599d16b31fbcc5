#include "pool/buffer/growable.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/accounts.h"
#include "pool/backend/elastic.h"
#include "tideline/elastic.h"

static tl_heap *heap_of(const tl_growable *growable) { return tl_heap_of(&growable->block); }

static uint64_t in_pages(const tl_growable *growable, uint64_t size) {
  return tl_round_up(size, heap_of(growable)->pool->elastic->pages.page_bytes);
}

// ---- Lifetime ----

// A freed buffer keeps its addresses for as long as one of its pages is mapped there.
static tl_status reserve_range(tl_pool *pool, uint64_t size, tl_span *out_range) {
  tl_pages *pages = &pool->elastic->pages;
  size = tl_round_up(size, pages->page_bytes);
  tl_elastic_settle(pool);
  const tl_status status = tl_pages_reserve(pages, size, out_range);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  TL_TRY(tl_elastic_trim(pool, 0));
  return tl_pages_reserve(pages, size, out_range);
}

static tl_status attach_locked(tl_pool *pool, tl_lane *lane, tl_buffer *buffer,
                               tl_growable *growable) {
  tl_elastic *elastic = pool->elastic;
  tl_heap *heap = NULL;
  TL_TRY(elastic->asleep ? tl_elastic_refuse(pool) : TL_OK);
  TL_TRY(tl_pool_heap(pool, lane, &heap));
  TL_TRY(reserve_range(pool, buffer->size, &growable->range));
  growable->block = (tl_block){.address = growable->range.address,
                               .buffer = buffer,
                               .tlsf = &heap->tlsfs[TL_LARGE].tlsf,
                               .growable = true};
  tl_dlist_append(&elastic->growables, &growable->link);
  tl_spin_lock(&heap->lock);
  ++heap->taken_blocks;
  tl_spin_unlock(&heap->lock);
  buffer->block = &growable->block;
  buffer->heap = heap;
  buffer->address = growable->range.address;
  return TL_OK;
}

static tl_status attach(tl_pool *pool, tl_lane *lane, tl_buffer *buffer) {
  tl_growable *growable = tl_calloc(1, sizeof *growable);
  tl_scope scope;
  tl_status status = growable ? tl_pool_enter(pool, &scope) : TL_NO_HOST_MEMORY("a buffer");
  if (status == TL_OK) {
    status = attach_locked(pool, lane, buffer, growable);
    tl_pool_leave(pool, &scope);
  }
  if (status != TL_OK) {
    tl_free(growable);
  }
  return status;
}

tl_status tl_growable_create(tl_pool *pool, tl_lane *lane, uint64_t max_size,
                             tl_buffer **out_buffer) {
  TL_TRY(tl_pool_require_elastic("reserve", pool));
  if (max_size > TL_TLSF_MAX_SIZE) {
    return TL_FAIL(TL_OUT_OF_RANGE, "reserve: %" PRIu64 " bytes is more than 2^48", max_size);
  }
  tl_buffer *buffer = tl_buffer_new(pool->lanes, max_size);
  if (!buffer) {
    return TL_NO_HOST_MEMORY("a buffer");
  }
  buffer->traits = pool->traits | TL_TRAIT_GROWABLE;
  buffer->state = TL_BUFFER_BOUND;
  const tl_status status = max_size ? attach(pool, lane, buffer) : TL_OK;
  if (status == TL_OK) {
    *out_buffer = buffer;
  } else {
    tl_buffer_release_deferred(buffer);
  }
  return status;
}

static bool is_behind_capture(const tl_fences *uses) {
  bool captured = false;
  for (const tl_fence *use = tl_fences_items(uses); use < tl_fences_items(uses) + uses->count;
       ++use) {
    captured = captured || (use->lane->recorded < use->ticket && tl_lane_is_captured(use->lane));
  }
  return captured;
}

// True if the buffer has ended and has no pages, so that nothing can reach it any more. Pages whose
// uses cannot be recorded now stay for the next time.
static bool give_up_pages(tl_growable *growable) {
  tl_heap *heap = heap_of(growable);
  tl_spin_lock(&heap->lock);
  const bool ended = growable->block.free;
  const uint64_t keep = ended ? 0 : tl_max(growable->block.size, growable->claimed);
  if (ended && growable->backed) {
    tl_fences_add(&growable->uses, tl_lane_fence(heap->lane));
  }
  if (growable->backed > keep && !is_behind_capture(&growable->uses) &&
      tl_elastic_record(heap->pool, &growable->uses) == TL_OK) {
    tl_pages_free(&heap->pool->elastic->pages,
                  (tl_span){growable->range.address + keep, growable->range.size - keep},
                  &growable->uses, !ended);
    heap->bytes.cached -= growable->backed - keep;
    growable->backed = keep;
  }
  tl_spin_unlock(&heap->lock);
  return ended && !growable->backed;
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

void tl_growables_settle(tl_pool *pool) {
  tl_pages *pages = &pool->elastic->pages;
  TL_DLIST_EACH(link, &pool->elastic->growables) {
    tl_growable *growable = TL_CONTAINER(link, tl_growable, link);
    if (give_up_pages(growable) && !tl_pages_count(pages, growable->range, TL_PAGE_SPARE) &&
        !tl_pages_count(pages, growable->range, TL_PAGE_STALE)) {
      destroy(pages, growable);
    }
  }
}

void tl_growables_destroy(tl_pool *pool) {
  TL_DLIST_EACH(link, &pool->elastic->growables) {
    destroy(&pool->elastic->pages, TL_CONTAINER(link, tl_growable, link));
  }
}

void tl_growables_visit(const tl_heap *heap, void (*visit)(const tl_growable *, void *context),
                        void *context) {
  if (heap->pool->elastic) {
    TL_DLIST_EACH(link, &heap->pool->elastic->growables) {
      const tl_growable *growable = TL_CONTAINER(link, tl_growable, link);
      if (heap_of(growable) == heap) {
        visit(growable, context);
      }
    }
  }
}

// ---- Resizing ----

tl_status tl_growable_check(const tl_buffer *buffer, uint64_t size) {
  if (!(buffer->traits & TL_TRAIT_GROWABLE)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "resize: %s %s", tl_buffer_describe(buffer).text,
                   buffer->viewed ? "is a view" : "did not come from tl_queue_reserve()");
  }
  return size <= buffer->size
             ? TL_OK
             : TL_FAIL(TL_OUT_OF_RANGE, "resize: %" PRIu64 " is above the maximum of %s", size,
                       tl_buffer_describe(buffer).text);
}

// The buffer has the pages for this size, and its heap is locked.
static tl_status set_size(tl_growable *growable, tl_lane *lane, uint64_t size) {
  tl_status status = TL_OK;
  if (size > growable->size) {
    tl_fences_merge(&growable->alloc_fences, &growable->shed);
    tl_fences_clear(&growable->shed);
    status = tl_fences_stream_wait(&growable->alloc_fences, lane);
  }
  tl_fences_add(&growable->uses, tl_lane_fence(lane));
  TL_TRY(status);
  if (size < growable->size) {
    tl_fences_merge(&growable->shed, &growable->uses);
  }
  growable->size = size;
  tl_heap_resize(heap_of(growable), &growable->block, in_pages(growable, size));
  return TL_OK;
}

// What the buffer lacks for this size. The pool is locked, and has settled.
static tl_span missing(const tl_growable *growable, uint64_t size) {
  return (tl_span){growable->range.address + growable->backed,
                   in_pages(growable, size) - tl_min(growable->backed, in_pages(growable, size))};
}

// An address cannot be mapped again while its old memory is still in use there.
static tl_status clear_addresses(tl_growable *growable, uint64_t size) {
  tl_pool *pool = heap_of(growable)->pool;
  tl_elastic_settle(pool);
  while (tl_pages_count(&pool->elastic->pages, missing(growable, size), TL_PAGE_STALE)) {
    tl_elastic_await(pool, missing(growable, size));
    tl_elastic_settle(pool);
  }
  return pool->elastic->asleep ? tl_elastic_refuse(pool) : TL_OK;
}

static tl_status try_growth(tl_growable *growable, tl_lane *lane, uint64_t size, tl_effort effort) {
  tl_heap *heap = heap_of(growable);
  TL_TRY(clear_addresses(growable, size));
  const tl_span span = missing(growable, size);
  // As a claim does, this keeps the pages below the span while the pool looks for idle ones.
  tl_spin_lock(&heap->lock);
  ++growable->claims;
  growable->claimed = growable->backed;
  tl_spin_unlock(&heap->lock);
  tl_fences followed = {0};
  tl_status status = span.size ? tl_elastic_back(heap->pool, span, effort, lane, &followed) : TL_OK;
  tl_spin_lock(&heap->lock);
  if (status == TL_OK) {
    growable->backed += span.size;
    heap->bytes.cached += span.size;
    tl_fences_merge(&growable->alloc_fences, &followed);
    status = set_size(growable, lane, size);
  }
  growable->claimed = --growable->claims ? growable->claimed : 0;
  tl_spin_unlock(&heap->lock);
  tl_fences_clear(&followed);
  return status;
}

static tl_status grow_locked(tl_growable *growable, tl_lane *lane, uint64_t size) {
  tl_pool *pool = heap_of(growable)->pool;
  if (size > pool->lanes->context->caps.memory_bytes) {
    tl_set_message("the size alone is more than the device has");
    return tl_pool_out_of_memory(pool, missing(growable, size).size);
  }
  tl_status status = try_growth(growable, lane, size, TL_MOVE_IDLE);
  if (status == TL_OUT_OF_MEMORY) {
    status = try_growth(growable, lane, size, TL_DEVICE_FULL);
  }
  if (status == TL_OUT_OF_MEMORY && tl_elastic_has_room(pool, missing(growable, size).size)) {
    TL_TRY(tl_pool_trim_all(pool));
    status = try_growth(growable, lane, size, TL_DEVICE_FULL);
  }
  return status == TL_OUT_OF_MEMORY ? tl_pool_out_of_memory(pool, missing(growable, size).size)
                                    : status;
}

tl_status tl_growable_resize(const tl_buffer *buffer, tl_lane *lane, uint64_t size) {
  tl_growable *growable = tl_growable_of(buffer);
  if (!growable) {
    return TL_OK;
  }
  tl_heap *heap = heap_of(growable);
  tl_spin_lock(&heap->lock);
  const bool has_pages = !heap->asleep && size <= growable->backed;
  tl_status status = has_pages ? set_size(growable, lane, size) : TL_OK;
  tl_spin_unlock(&heap->lock);
  if (has_pages) {
    return status;
  }
  tl_scope scope;
  TL_TRY(tl_pool_enter(heap->pool, &scope));
  status = grow_locked(growable, lane, size);
  tl_pool_leave(heap->pool, &scope);
  return status;
}

tl_status tl_growable_resize_directly(tl_buffer *buffer, tl_lane *lane, uint64_t size) {
  // Another thread's free is held back meanwhile, as it is by parked work.
  tl_spin_lock(&buffer->lock);
  tl_status status = buffer->state == TL_BUFFER_BOUND ? TL_OK : tl_buffer_refuse_locked(buffer);
  buffer->blockers += status == TL_OK;
  tl_spin_unlock(&buffer->lock);
  TL_TRY(status);
  status = tl_growable_resize(buffer, lane, size);
  tl_spin_lock(&buffer->lock);
  --buffer->blockers;
  tl_buffer_unlock(buffer);
  return status;
}

uint64_t tl_buffer_current_size(tl_buffer *buffer) {
  tl_buffer *root = buffer ? tl_buffer_root(buffer) : NULL;
  if (!root || !(root->traits & TL_TRAIT_GROWABLE)) {
    return tl_buffer_size(buffer);
  }
  uint64_t size = 0;
  tl_spin_lock(&root->lock);
  if (root->block) {
    tl_spin_lock(&root->heap->lock);
    size = tl_growable_of(root)->size;
    tl_spin_unlock(&root->heap->lock);
  }
  tl_spin_unlock(&root->lock);
  return tl_min(buffer->size, size - tl_min(size, buffer->view_offset));
}

// ---- Uses ----

tl_status tl_growable_claim(const tl_buffer *buffer, tl_lane *lane, uint64_t reach) {
  tl_growable *growable = tl_growable_of(buffer);
  tl_heap *heap = heap_of(growable);
  tl_fences alloc_fences = {0};
  tl_spin_lock(&heap->lock);
  const uint64_t size = growable->size;
  ++growable->claims;
  growable->claimed = tl_max(growable->claimed, growable->block.size);
  tl_fences_merge(&alloc_fences, &growable->alloc_fences);
  tl_spin_unlock(&heap->lock);
  const tl_status status = reach <= size ? tl_fences_stream_wait(&alloc_fences, lane)
                                         : TL_FAIL(TL_OUT_OF_RANGE,
                                                   "the list needs %" PRIu64
                                                   " bytes of %s, whose current size is %" PRIu64,
                                                   reach, tl_buffer_describe(buffer).text, size);
  tl_fences_clear(&alloc_fences);
  if (status != TL_OK) {
    tl_growable_release(growable, lane);
  }
  return status;
}

void tl_growable_release(tl_growable *growable, tl_lane *lane) {
  tl_heap *heap = heap_of(growable);
  tl_spin_lock(&heap->lock);
  tl_fences_add(&growable->uses, tl_lane_fence(lane));
  growable->claimed = --growable->claims ? growable->claimed : 0;
  tl_spin_unlock(&heap->lock);
}

void tl_growable_add_use(tl_growable *growable, tl_lane *lane) {
  tl_heap *heap = heap_of(growable);
  tl_spin_lock(&heap->lock);
  tl_fences_add(&growable->uses, tl_lane_fence(lane));
  tl_spin_unlock(&heap->lock);
}
