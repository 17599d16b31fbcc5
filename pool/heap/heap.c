#include "pool/heap/heap.h"

#include <assert.h>

#include "base/alloc.h"

tl_heap *tl_heap_create(tl_pool *pool, tl_lane *lane, _Atomic uint64_t *active) {
  tl_heap *heap = tl_calloc(1, sizeof *heap);
  if (heap) {
    heap->pool = pool;
    heap->lane = lane;
    heap->index = lane->index;
    heap->active = active;
    heap->resting = true;
    tl_dlist_init(&heap->shrunk);
    for (int i = 0; i < TL_SIZE_CLASSES; ++i) {
      heap->tlsfs[i].heap = heap;
    }
  }
  return heap;
}

void tl_heap_destroy(tl_heap *heap) {
  for (int i = 0; i < TL_SIZE_CLASSES; ++i) {
    tl_tlsf_destroy(&heap->tlsfs[i].tlsf);
  }
  tl_free(heap->blockers);
  tl_free(heap);
}

TL_NEVER_INLINE void tl_heap_wake(tl_heap *heap) {
  heap->resting = false;
  heap->active[heap->index / 64] |= UINT64_C(1) << heap->index % 64;
}

void tl_heap_rest(tl_heap *heap) {
  heap->resting = true;
  heap->active[heap->index / 64] &= ~(UINT64_C(1) << heap->index % 64);
}

tl_fence tl_heap_fence(const tl_heap *heap) {
  const uint64_t ticket = tl_heap_is_inherited(heap) ? heap->lane->first_ticket : 0;
  return ticket ? (tl_fence){heap->lane, ticket} : tl_lane_fence(heap->lane);
}

// Whether the invariant allows a use that the lane is after to be still running. It is asked after
// that, since the lane may change hands at any moment.
static bool trusts_lane(const tl_heap *heap) {
  return !heap->host_visible && !tl_heap_is_inherited(heap);
}

#define MOVE_BYTES(heap, from, to, size)                     \
  ((heap)->bytes.from -= (size), (heap)->bytes.to += (size), \
   (heap)->peak.to = tl_max((heap)->peak.to, (heap)->bytes.to))

// A block that is cut from an idle slab pins all of it, where the driver could have used the rest.
static uint64_t largest_slab_to_cut(const tl_heap *heap, tl_size_class size_class, uint64_t size,
                                    tl_search how) {
  if (size_class != TL_LARGE || heap->elastic || how == TL_SEARCH_ANYWHERE) {
    return UINT64_MAX;
  }
  return size + (!heap->returns_slabs || tl_heap_has_headroom(heap, 0) ? size : size / 8);
}

enum { SIZE_CACHE_SHARE = 16 };

static bool fits_size_cache(uint64_t size) { return size / TL_BUFFER_ALIGNMENT < TL_CACHED_SIZES; }

// Makes a block free, or leaves it whole for the next request of its size.
static void cache_or_free(tl_heap *heap, tl_block *block) {
  if (!fits_size_cache(block->size) ||
      heap->size_cache_bytes + block->size > heap->bytes.live / SIZE_CACHE_SHARE) {
    tl_tlsf_free(block);
    return;
  }
  atomic_store_explicit(&block->buffer, NULL, memory_order_relaxed);
  const uint64_t index = block->size / TL_BUFFER_ALIGNMENT;
  block->next = heap->size_cache[index];
  heap->size_cache[index] = block;
  heap->sizes_cached[index / 64] |= UINT64_C(1) << index % 64;
  heap->size_cache_bytes += block->size;
}

static tl_block *pop_cached(tl_heap *heap, uint64_t index) {
  tl_block *block =
      heap->size_cache_bytes && index < TL_CACHED_SIZES ? heap->size_cache[index] : NULL;
  if (block) {
    heap->size_cache[index] = block->next;
    heap->size_cache_bytes -= block->size;
  }
  return block;
}

void tl_heap_flush_size_cache(tl_heap *heap) {
  for (uint64_t word = 0; heap->size_cache_bytes; ++word) {
    for (uint64_t *bits = &heap->sizes_cached[word]; *bits; *bits &= *bits - 1) {
      const uint64_t index = word * 64 + (uint64_t)__builtin_ctzll(*bits);
      for (tl_block *block = NULL; (block = pop_cached(heap, index));) {
        tl_tlsf_free(block);
      }
    }
  }
}

static tl_block *cut(tl_heap *heap, tl_size_class size_class, uint64_t size, tl_search how) {
  tl_tlsf *tlsf = &heap->tlsfs[size_class].tlsf;
  if (!tl_tlsf_is_reserved(tlsf) && tl_tlsf_reserve(tlsf) != TL_OK) {
    return NULL;
  }
  return tl_tlsf_alloc(tlsf, size, how != TL_SEARCH_QUICK,
                       largest_slab_to_cut(heap, size_class, size, how));
}

tl_block *tl_heap_alloc(tl_heap *heap, tl_size_class size_class, uint64_t size, tl_search how) {
  tl_block *block = NULL;
  if (size_class == TL_SMALL) {
    block = pop_cached(heap, size / TL_BUFFER_ALIGNMENT);
  } else if (size_class == TL_MEDIUM) {
    size_class = heap->medium_class;
  }
  block = block ? block : cut(heap, size_class, size, how);
  if (block) {
    atomic_store_explicit(&block->buffer, NULL, memory_order_relaxed);
    ++heap->allocated_blocks;
    MOVE_BYTES(heap, cached, live, size);
  }
  return block;
}

void tl_heap_hold_back(tl_heap *heap, tl_block *block) {
  atomic_store_explicit(&block->buffer, NULL, memory_order_relaxed);
  if (!block->held_back) {
    block->held_back = true;
    MOVE_BYTES(heap, live, pending, block->size);
  }
}

static void note_shrunk(tl_heap *heap, tl_block *block) {
  if (tl_dlist_empty(&block->shrunk_link)) {
    tl_dlist_append(&heap->shrunk, &block->shrunk_link);
  }
}

static void make_free(tl_heap *heap, tl_block *block, bool may_cache) {
  if (block->held_back) {
    MOVE_BYTES(heap, pending, cached, block->size);
  } else {
    MOVE_BYTES(heap, live, cached, block->size);
  }
  block->held_back = false;
  if (block->growable) {
    block->free = true;
    note_shrunk(heap, block);
  } else if (may_cache) {
    cache_or_free(heap, block);
  } else {
    tl_tlsf_free(block);
  }
}

void tl_heap_free(tl_heap *heap, tl_block *block, tl_fences *uses) {
  assert(heap->allocated_blocks > 0 && !block->free);
  --heap->allocated_blocks;
  if (uses && uses->count && !(tl_fences_precede(uses, heap->lane) && trusts_lane(heap))) {
    tl_heap_hold_back(heap, block);
    block->uses = *uses;
    *uses = (tl_fences){0};
    block->next = heap->pending;
    heap->pending = block;
  } else {
    make_free(heap, block, true);
  }
}

tl_status tl_heap_add_slab(tl_heap *heap, tl_size_class size_class, uint64_t address,
                           uint64_t size) {
  tl_tlsf *tlsf = &heap->tlsfs[size_class].tlsf;
  TL_TRY(tl_tlsf_reserve(tlsf));
  tl_tlsf_add_slab(tlsf, address, size);
  heap->bytes.cached += size;
  return TL_OK;
}

bool tl_heap_remove_slab(tl_heap *heap, uint64_t *out_address, uint64_t *out_size) {
  for (int i = TL_SIZE_CLASSES; i-- > 0;) {
    if (tl_tlsf_remove_slab(&heap->tlsfs[i].tlsf, out_address, out_size)) {
      heap->bytes.cached -= *out_size;
      return true;
    }
  }
  return false;
}

tl_status tl_heap_join_slab(tl_heap *heap, tl_size_class size_class, uint64_t address,
                            uint64_t size) {
  TL_TRY(tl_tlsf_reserve(&heap->tlsfs[size_class].tlsf));
  tl_tlsf_join_slab(&heap->tlsfs[size_class].tlsf, address, size);
  heap->bytes.cached += size;
  return TL_OK;
}

bool tl_heap_cut_pages(tl_heap *heap, uint64_t page, uint64_t most, uint64_t *out_address,
                       uint64_t *out_size) {
  const bool found =
      tl_tlsf_cut_pages(&heap->tlsfs[TL_LARGE].tlsf, page, most, out_address, out_size) ||
      tl_tlsf_cut_pages(&heap->tlsfs[TL_MEDIUM].tlsf, page, most, out_address, out_size) ||
      tl_tlsf_cut_pages(&heap->tlsfs[TL_SMALL].tlsf, page, most, out_address, out_size);
  heap->bytes.cached -= found ? *out_size : 0;
  return found;
}

void tl_heap_resize(tl_heap *heap, tl_block *block, uint64_t size) {
  const uint64_t growth = size - block->size;  // Wraps around for a shrink.
  if (block->held_back) {
    MOVE_BYTES(heap, cached, pending, growth);
  } else {
    MOVE_BYTES(heap, cached, live, growth);
  }
  heap->peak.cached = tl_max(heap->peak.cached, heap->bytes.cached);
  if (size < block->size) {
    note_shrunk(heap, block);
  }
  block->size = size;
}

static const tl_fence *first_unfinished(const tl_heap *heap, const tl_fence *fences, uint32_t count,
                                        tl_fence *busy) {
  // On a lost device nothing runs any more.
  for (const tl_fence *fence = fences; fence < fences + count; ++fence) {
    if (!(tl_lane_is_after(heap->lane, *fence) && trusts_lane(heap)) &&
        !tl_fence_poll_once(*fence, busy) && !heap->lane->context->lost) {
      return fence;
    }
  }
  return NULL;
}

// False with no host memory.
static bool await_fence(tl_heap *heap, tl_block *block, tl_fence fence) {
  size_t at = 0;
  while (at < heap->blocker_count && heap->blockers[at].lane != fence.lane) {
    ++at;
  }
  if (at == heap->blocker_count) {
    if (TL_RESERVE(heap->blockers, heap->blocker_capacity, at + 1) != TL_OK) {
      return false;
    }
    heap->blockers[heap->blocker_count++] = (tl_blocker){.lane = fence.lane};
  }
  block->traced = false;  // A trace that stopped has left it set.
  block->pending_node.key = fence.ticket;
  tl_min_heap_insert(&heap->blockers[at].blocks, &block->pending_node);
  return true;
}

// Moves back to `pending` the blocks whose fences have passed.
static void unblock(tl_heap *heap, tl_fence *busy) {
  for (size_t at = heap->blocker_count; at-- > 0;) {
    tl_blocker *blocker = &heap->blockers[at];
    tl_heap_node *least = NULL;
    while ((least = blocker->blocks.least) &&
           !first_unfinished(heap, &(tl_fence){blocker->lane, least->key}, 1, busy)) {
      tl_min_heap_remove(&blocker->blocks, least);
      tl_block *block = TL_CONTAINER(least, tl_block, pending_node);
      block->next = heap->pending;
      heap->pending = block;
    }
    if (!least) {
      *blocker = heap->blockers[--heap->blocker_count];
    }
  }
}

// A block that parked work holds back has no uses yet, and counts as live.
static bool is_live(const tl_block *block) { return !block->free && !block->uses.count; }

static bool shares_slab_with_live(const tl_block *block) {
  const tl_block *before = block->before;
  const tl_block *after = block->after;
  while (before && !is_live(before)) {
    before = before->before;
  }
  while (!before && after && !is_live(after)) {
    after = after->after;
  }
  return before || after;
}

// The size-class cache is flushed first, since a block in it looks live to its neighbours.
void tl_heap_collect(tl_heap *heap) {
  tl_heap_flush_size_cache(heap);
  tl_fence busy = {0};
  unblock(heap, &busy);
  for (tl_block **link = &heap->pending; *link;) {
    tl_block *block = *link;
    const tl_fence *fence =
        first_unfinished(heap, tl_fences_items(&block->uses), block->uses.count, &busy);
    if (fence && !await_fence(heap, block, *fence)) {
      link = &block->next;
      continue;
    }
    *link = block->next;
    if (!fence) {
      tl_fences_clear(&block->uses);
      make_free(heap, block, false);
    }
  }
}

void tl_heap_shed_records(tl_heap *heap) {
  for (int i = 0; i < TL_SIZE_CLASSES; ++i) {
    tl_tlsf_shed_records(&heap->tlsfs[i].tlsf);
  }
}

static void add_uses(const tl_block *block, bool of_whole_slabs, tl_fences *uses) {
  if (!of_whole_slabs || !shares_slab_with_live(block)) {
    tl_fences_merge(uses, &block->uses);
  }
}

void tl_heap_add_pending_uses(const tl_heap *heap, bool of_whole_slabs, tl_fences *uses) {
  for (const tl_block *block = heap->pending; block; block = block->next) {
    add_uses(block, of_whole_slabs, uses);
  }
  for (size_t at = 0; at < heap->blocker_count; ++at) {
    const tl_min_heap *blocks = &heap->blockers[at].blocks;
    for (const tl_heap_node *node = blocks->least; node; node = tl_min_heap_next(blocks, node)) {
      add_uses(TL_CONTAINER(node, tl_block, pending_node), of_whole_slabs, uses);
    }
  }
}

static void count_block(const tl_block *block, void *context) {
  tl_accounts *counted = context;
  *(block->held_back ? &counted->pending : &counted->live) += block->size;
}

const char *tl_heap_validate(tl_heap *heap, tl_accounts counted) {
  tl_heap_flush_size_cache(heap);
  for (int i = 0; i < TL_SIZE_CLASSES; ++i) {
    const tl_tlsf *tlsf = &heap->tlsfs[i].tlsf;
    const char *problem = tl_tlsf_validate(tlsf);
    if (problem) {
      return problem;
    }
    counted.cached += tlsf->free_bytes;
    tl_tlsf_visit(tlsf, count_block, &counted);
  }
  return counted.live == heap->bytes.live && counted.pending == heap->bytes.pending &&
                 counted.cached == heap->bytes.cached
             ? NULL
             : "a heap's accounts disagree with its blocks";
}
