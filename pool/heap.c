#include "pool/heap.h"

#include "base/alloc.h"

tl_heap *tl_heap_create(tl_pool *pool, tl_lane *lane) {
  tl_heap *heap = tl_calloc(1, sizeof *heap);
  if (heap) {
    heap->pool = pool;
    heap->lane = lane;
    heap->small.heap = heap->large.heap = heap;
    pthread_mutex_init(&heap->lock, NULL);
  }
  return heap;
}

void tl_heap_destroy(tl_heap *heap) {
  tl_fit_destroy(&heap->small.fit);
  tl_fit_destroy(&heap->large.fit);
  pthread_mutex_destroy(&heap->lock);
  tl_free(heap);
}

tl_block *tl_heap_take(tl_heap *heap, tl_fit *fit, uint64_t size, bool thorough) {
  if (!tl_fit_is_reserved(fit) && tl_fit_reserve(fit) != TL_OK) {
    return NULL;
  }
  tl_block *block = tl_fit_take(fit, size, thorough);
  if (block) {
    ++heap->live_blocks;
    heap->live_bytes += size;
  }
  return block;
}

void tl_heap_give(tl_heap *heap, tl_block *block, tl_marks *uses) {
  --heap->live_blocks;
  heap->live_bytes -= block->size;
  if (uses && uses->count && !tl_marks_precede(uses, heap->lane)) {
    block->uses = *uses;
    *uses = (tl_marks){0};
    block->next = heap->pending;
    heap->pending = block;
    heap->pending_bytes += block->size;
  } else {
    tl_fit_give(block);
  }
}

// The heap's own lane needs no look: the invariant allows its uses to be still running.
static bool others_finished(const tl_heap *heap, const tl_marks *uses) {
  for (uint32_t i = 0; i < uses->count; ++i) {
    const tl_mark mark = tl_marks_items(uses)[i];
    if (!tl_lane_is_after(heap->lane, mark) && !tl_mark_poll(mark)) {
      return false;
    }
  }
  return true;
}

tl_status tl_heap_collect(tl_heap *heap, tl_collect how) {
  for (tl_block **link = &heap->pending; *link;) {
    tl_block *block = *link;
    // On a lost device nothing runs any more.
    if (!others_finished(heap, &block->uses) && !heap->lane->context->lost) {
      if (how == TL_COLLECT_FINISHED) {
        link = &block->next;
        continue;
      }
      TL_TRY(tl_marks_follow(&block->uses, heap->lane));
    }
    *link = block->next;
    heap->pending_bytes -= block->size;
    tl_marks_clear(&block->uses);
    tl_fit_give(block);
  }
  return TL_OK;
}
