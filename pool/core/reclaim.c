#include "pool/core/reclaim.h"

#include "pool/core/accounts.h"
#include "pool/core/survey.h"
#include "semaphores/recorder.h"

// A lane runs ahead of the others by at most this much freed memory, or by its live bytes if those
// are more. Beyond that it waits for them instead of growing.
#define PENDING_ALLOWANCE (256 * TL_MIB)

static tl_status wait_for(const tl_heap *heap, tl_fence use, tl_collect how) {
  if (how == TL_COLLECT_WITHOUT_BLOCKING && !tl_fence_record_soon(use)) {
    use.ticket = use.lane->recorded;
  }
  if (tl_fence_is_behind_capture(use)) {
    return TL_OK;
  }
  if (heap->host_visible) {
    (void)tl_fence_wait(use, TL_FOREVER);  // If the device is lost, every block is collected.
    return TL_OK;
  }
  return tl_lane_is_in_any_capture(heap->lane) ? TL_OK : tl_lane_stream_wait(heap->lane, use);
}

// The heap is locked too.
static tl_status collect(tl_heap *heap, tl_collect how) {
  tl_heap_collect(heap);
  if (how == TL_COLLECT_FINISHED || !tl_heap_has_pending(heap)) {
    return TL_OK;
  }
  if (!tl_lane_is_in_any_capture(heap->lane)) {
    tl_heap_adopt(heap);  // Its lane is about to wait for them.
  }
  tl_fences uses = {0};
  tl_heap_add_pending_uses(heap, how == TL_COLLECT_WHOLE_SLABS, &uses);
  tl_heap_unlock(heap);
  tl_mutex_unlock(&heap->pool->lock);
  for (uint32_t i = 0; i < uses.count && how == TL_COLLECT_WITHOUT_BLOCKING; ++i) {
    (void)tl_fence_try_record(tl_fences_items(&uses)[i]);
  }
  tl_status status = TL_OK;
  for (uint32_t i = 0; i < uses.count && status == TL_OK; ++i) {
    status = wait_for(heap, tl_fences_items(&uses)[i], how);
  }
  tl_fences_clear(&uses);
  tl_mutex_lock(&heap->pool->lock);
  tl_heap_lock(heap);
  tl_heap_collect(heap);
  return status;
}

tl_status tl_pool_collect(tl_pool *pool, tl_collect how) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_heap_lock(heap);
    const tl_status status = collect(heap, how);
    tl_heap_unlock(heap);
    TL_TRY(status);
  }
  return TL_OK;
}

// Looks among the blocks of the size's own class, or with TL_SEARCH_ANYWHERE of every class. Any
// search but the quick one is for scarce memory, and takes blocks that are still pending too.
static tl_status search_heap(tl_heap *heap, tl_request *request, tl_search how) {
  const uint64_t size = request->size;
  const bool quick = how == TL_SEARCH_QUICK;
  tl_heap_lock(heap);
  if (heap != request->heap && tl_fence_is_behind_capture(tl_heap_fence(heap))) {
    tl_heap_unlock(heap);
    return TL_OK;
  }
  const uint64_t allowance = !quick               ? 0
                             : heap->host_visible ? UINT64_MAX
                                                  : tl_max(PENDING_ALLOWANCE, heap->bytes.live);
  tl_heap_collect(heap);
  tl_block *block = heap->asleep ? NULL : tl_heap_alloc(heap, tl_size_class_of(size), size, how);
  tl_status status = TL_OK;
  if (!block && heap->bytes.pending > allowance) {
    status = collect(heap, quick ? TL_COLLECT_WITHOUT_BLOCKING : TL_COLLECT_ALL);
    block = heap->asleep ? NULL : tl_heap_alloc(heap, tl_size_class_of(size), size, how);
  }
  for (int other = 0;
       !block && !heap->asleep && how == TL_SEARCH_ANYWHERE && other < TL_SIZE_CLASSES; ++other) {
    block = tl_heap_alloc(heap, (tl_size_class)other, size, how);
  }
  request->after = block ? tl_heap_fence(heap) : (tl_fence){0};
  tl_heap_unlock(heap);
  request->block = block;
  return block ? TL_OK : status;
}

// The quick search stays in the request's own heap.
static tl_status search(tl_request *request, tl_search how) {
  tl_pool *pool = request->heap->pool;
  if (!request->wants_block) {
    return how == TL_SEARCH_ANYWHERE ? tl_pool_collect(pool, TL_COLLECT_ALL) : TL_OK;
  }
  TL_TRY(search_heap(request->heap, request, how));
  for (tl_heap *heap = pool->first_heap; heap && !request->block && how != TL_SEARCH_QUICK;
       heap = heap->next) {
    TL_TRY(heap == request->heap ? TL_OK : search_heap(heap, request, how));
  }
  return TL_OK;
}

tl_status tl_pool_trim_all(tl_pool *pool) {
  tl_mutex_unlock(&pool->lock);
  tl_pool_set_trim(pool->pool_set);
  tl_mutex_lock(&pool->lock);
  return tl_context_check(pool->lanes->context);
}

static uint64_t memory_bytes(const tl_pool *pool) {
  return pool->traits & TL_TRAIT_HOST_VISIBLE ? TL_TLSF_MAX_SIZE
                                              : pool->lanes->context->caps.memory_bytes;
}

static tl_status check_possible(tl_pool *pool, uint64_t size) {
  const bool over_budget = pool->budget && size > pool->budget;
  if (!over_budget && size <= memory_bytes(pool)) {
    return TL_OK;
  }
  tl_set_message("the request alone is more than %s", over_budget ? "the limit"
                                                      : pool->traits & TL_TRAIT_HOST_VISIBLE
                                                          ? "any host has"
                                                          : "the device has");
  return tl_pool_out_of_memory(pool, size);
}

// Whether the live bytes leave no room for a possible request, whatever else is reclaimed.
static bool is_hopeless(tl_pool *pool, uint64_t size) {
  const uint64_t most_live =
      tl_min(pool->budget ? pool->budget : UINT64_MAX, memory_bytes(pool)) - size;
  return pool->slab_bytes > most_live && tl_pool_surely_live(pool) > most_live;
}

// A rung looks for a free block, and then tries to grow. True if that settles the request.
static bool try_rung(tl_request *request, tl_search how, tl_effort effort, tl_status *out_status) {
  tl_pool *pool = request->heap->pool;
  if ((*out_status = search(request, how)) != TL_OK || request->block) {
    return true;
  }
  *out_status = pool->asleep ? tl_pool_refuse_asleep(pool) : request->grow(request, effort);
  return *out_status != TL_OUT_OF_MEMORY;
}

// While the lock is dropped, another thread's miss can hold memory that is in no heap, or bring
// some to a heap that has been searched. The last rung is tried again for that, this often at most.
enum { MOST_RETRIES = 16 };

static tl_status climb(tl_request *request) {
  tl_pool *pool = request->heap->pool;
  tl_status status = TL_OK;
  TL_TRY(check_possible(pool, request->size));
  if (!pool->asleep && is_hopeless(pool, request->size)) {
    // Reclaiming would make queues wait for nothing. The backend says what it lacks.
    status = request->grow(request, TL_WITHIN_ROOM);
    return status == TL_OUT_OF_MEMORY ? tl_pool_out_of_memory(pool, request->size) : status;
  }
  // The cheapest remedies come first.
  if (try_rung(request, TL_SEARCH_QUICK, TL_WITHIN_ROOM, &status) ||
      try_rung(request, TL_SEARCH_THOROUGH, TL_REUSE_IDLE, &status) ||
      try_rung(request, TL_SEARCH_ANYWHERE, TL_DEVICE_FULL, &status)) {
    return status;
  }
  TL_TRY(pool->backend->has_room(pool, request->size) ? tl_pool_trim_all(pool) : TL_OK);
  for (int retries = 0; retries <= MOST_RETRIES; ++retries) {
    const uint64_t misses_met = pool->misses_met;
    if (try_rung(request, TL_SEARCH_ANYWHERE, TL_DEVICE_FULL, &status)) {
      return status;
    }
    if (!tl_pool_await_transits(pool) && pool->misses_met == misses_met) {
      break;
    }
  }
  return tl_pool_out_of_memory(pool, request->size);
}

tl_status tl_pool_reclaim(tl_request *request) {
  tl_pool *pool = request->heap->pool;
  tl_misses_note(&pool->misses, request->heap, request->size);
  const tl_status status = climb(request);
  pool->misses_met += status == TL_OK;
  if (request->block) {
    tl_misses_note_block(&pool->misses, request->heap, request->block);
  }
  return status;
}
