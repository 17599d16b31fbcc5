#include "pool/backend/search.h"

// A lane runs ahead of the others by at most this much freed memory, or by its live bytes if those
// are more. Beyond that it follows them instead of growing.
#define PENDING_ALLOWANCE (256 * TL_MIB)

// The host cannot follow a use, so for memory that it can touch this drops both locks and waits.
tl_status tl_search_collect(tl_heap *heap, tl_collect how) {
  if (how == TL_COLLECT_FINISHED || !heap->host_visible) {
    return tl_heap_collect(heap, how);
  }
  tl_fences uses = {0};
  for (const tl_block *block = heap->pending; block; block = block->next) {
    tl_fences_merge(&uses, &block->uses);
  }
  tl_spin_unlock(&heap->lock);
  pthread_mutex_unlock(&heap->pool->lock);
  tl_fences_wait_unless_captured(&uses);  // If the device is lost, every block is collected.
  tl_fences_clear(&uses);
  pthread_mutex_lock(&heap->pool->lock);
  tl_spin_lock(&heap->lock);
  return tl_heap_collect(heap, TL_COLLECT_FINISHED);
}

tl_status tl_search_heap(tl_heap *heap, uint64_t size, tl_search how, tl_block **out_block) {
  const tl_size_class own = tl_size_class_of(size);
  tl_spin_lock(&heap->lock);
  const uint64_t allowance = how != TL_SEARCH_QUICK ? 0
                             : heap->host_visible   ? UINT64_MAX
                                                    : tl_max(PENDING_ALLOWANCE, heap->bytes.live);
  tl_status status = tl_heap_collect(heap, TL_COLLECT_FINISHED);
  *out_block = tl_heap_alloc(heap, own, size, how);
  if (!*out_block && status == TL_OK && heap->bytes.pending > allowance) {
    status = tl_search_collect(heap, TL_COLLECT_STREAM_WAIT);
    *out_block = tl_heap_alloc(heap, own, size, how);
  }
  for (int other = 0; !*out_block && how == TL_SEARCH_ANYWHERE && other < TL_SIZE_CLASSES;
       ++other) {
    *out_block = tl_heap_alloc(heap, (tl_size_class)other, size, how);
  }
  tl_spin_unlock(&heap->lock);
  return *out_block ? TL_OK : status;
}

tl_status tl_search_all(tl_heap *own, uint64_t size, tl_search how, tl_block **out_block) {
  TL_TRY(tl_search_heap(own, size, how, out_block));
  for (tl_heap *heap = own->pool->first_heap; heap && !*out_block; heap = heap->next) {
    TL_TRY(heap == own || tl_lane_is_captured(heap->lane)
               ? TL_OK
               : tl_search_heap(heap, size, how, out_block));
  }
  return TL_OK;
}
