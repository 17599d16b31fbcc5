#include "pool/slabs.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "pool/accounts.h"

// What the driver rounds a plain allocation up to.
#define PAGE (2 * TL_MIB)

// A lane runs ahead of the others by at most this much freed memory, or by its live bytes if those
// are more. Beyond that it follows them instead of growing.
#define PENDING_ALLOWANCE (256 * TL_MIB)

// A slab that is shared by blocks takes at most this part of a budget.
enum { BUDGET_SHARES = 16, SLABS_AT_ONCE = 32 };

// Blocks do not lie in a merged slab quite as they did in its rehearsal, so it is a little larger.
enum { MERGED_MARGIN_SHARE = 16 };

// Gives back the heap's idle slabs until the pool holds at most `keep_bytes`. True if it had any.
static bool return_slabs(tl_pool *pool, tl_heap *heap, uint64_t keep_bytes) {
  const tl_source_ops *ops = pool->source.ops;
  if (tl_lane_is_captured(heap->lane)) {
    return false;
  }
  bool any = false;
  for (size_t count = SLABS_AT_ONCE; count == SLABS_AT_ONCE; any |= count > 0) {
    uint64_t addresses[SLABS_AT_ONCE];
    uint64_t sizes[SLABS_AT_ONCE];
    uint64_t bytes = 0;
    tl_spin_lock(&heap->lock);
    for (count = 0; count < SLABS_AT_ONCE && pool->slab_bytes - bytes > keep_bytes &&
                    tl_heap_remove_slab(heap, &addresses[count], &sizes[count]);
         ++count) {
      bytes += sizes[count];
    }
    tl_spin_unlock(&heap->lock);
    const bool stalls = count > 0 && !ops->stream_ordered;
    if (stalls) {
      ++pool->returning;
      pthread_mutex_unlock(&pool->lock);
      (void)tl_mark_wait(tl_lane_mark(heap->lane), TL_FOREVER);
    }
    for (size_t i = 0; i < count; ++i) {
      ops->give(&pool->source, heap->lane, addresses[i], sizes[i]);
    }
    if (stalls) {
      pthread_mutex_lock(&pool->lock);
      --pool->returning;
      pthread_cond_broadcast(&pool->returned);
    } else if (count > 0) {
      ++heap->returns;
    }
    pool->slab_bytes -= bytes;
    tl_trace_slabs(&pool->trace, pool->slab_bytes);
  }
  return any;
}

// `user`, unless it is NULL, follows the lanes that gave slabs back. That lets the driver reuse the
// same memory for it, where otherwise the pool would reserve more than its budget.
static tl_status return_idle_slabs(tl_pool *pool, uint64_t keep_bytes, tl_lane *user) {
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    if (return_slabs(pool, heap, keep_bytes) && user && heap->returns_slabs) {
      TL_TRY(tl_lane_follow(user, tl_lane_mark(heap->lane)));
    }
  }
  while (pool->returning) {
    pthread_cond_wait(&pool->returned, &pool->lock);
  }
  return TL_OK;
}

// As tl_heap_collect(), with the pool locked too. The host cannot follow a use, so for memory that
// it can touch this drops both locks and waits.
static tl_status collect(tl_heap *heap, tl_collect how) {
  if (how == TL_COLLECT_FINISHED || !heap->host_visible) {
    return tl_heap_collect(heap, how);
  }
  tl_marks uses = {0};
  for (const tl_block *block = heap->pending; block; block = block->next) {
    tl_marks_merge(&uses, &block->uses);
  }
  tl_spin_unlock(&heap->lock);
  pthread_mutex_unlock(&heap->pool->lock);
  for (const tl_mark *use = tl_marks_items(&uses); use < tl_marks_items(&uses) + uses.count;
       ++use) {
    if (!tl_lane_is_captured(use->lane)) {
      (void)tl_mark_wait(*use, TL_FOREVER);  // If the device is lost, every block is collected.
    }
  }
  tl_marks_clear(&uses);
  pthread_mutex_lock(&heap->pool->lock);
  tl_spin_lock(&heap->lock);
  return tl_heap_collect(heap, TL_COLLECT_FINISHED);
}

static tl_status collect_and_return(tl_pool *pool, tl_collect how, uint64_t keep_bytes) {
  for (tl_heap *heap = pool->first_heap; heap && pool->slab_bytes > keep_bytes; heap = heap->next) {
    tl_spin_lock(&heap->lock);
    const tl_status status = collect(heap, how);
    tl_spin_unlock(&heap->lock);
    TL_TRY(status);
  }
  return return_idle_slabs(pool, keep_bytes, NULL);
}

tl_status tl_slabs_trim(tl_pool *pool, uint64_t keep_bytes) {
  // Following makes one queue wait for another, so it comes second.
  TL_TRY(collect_and_return(pool, TL_COLLECT_FINISHED, keep_bytes));
  TL_TRY(collect_and_return(pool, TL_COLLECT_SLABS, keep_bytes));
  if (!pool->source.ops->trim) {
    return TL_OK;
  }
  // The driver counts a free only once the host has synchronised with it.
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    const uint64_t returns = heap->returns;
    if (returns > heap->synchronised_returns && !tl_lane_is_captured(heap->lane)) {
      pthread_mutex_unlock(&pool->lock);
      const tl_status status = tl_lane_synchronize(heap->lane);
      pthread_mutex_lock(&pool->lock);
      TL_TRY(status);
      heap->synchronised_returns = tl_max(heap->synchronised_returns, returns);
    }
  }
  return pool->source.ops->trim(&pool->source, keep_bytes);
}

// Looks among the blocks of the size's own class, or with TL_SEARCH_ANYWHERE of every class. Any
// search but the quick one is for scarce memory, and takes blocks that are still pending too.
static tl_status search(tl_heap *heap, uint64_t size, tl_search how, tl_block **out_block) {
  const tl_size_class own = tl_size_class_of(size);
  tl_spin_lock(&heap->lock);
  const uint64_t allowance = how != TL_SEARCH_QUICK ? 0
                             : heap->host_visible   ? UINT64_MAX
                                                    : tl_max(PENDING_ALLOWANCE, heap->bytes.live);
  tl_status status = tl_heap_collect(heap, TL_COLLECT_FINISHED);
  *out_block = tl_heap_take(heap, own, size, how);
  if (!*out_block && status == TL_OK && heap->bytes.pending > allowance) {
    status = collect(heap, TL_COLLECT_FOLLOW);
    *out_block = tl_heap_take(heap, own, size, how);
  }
  for (int other = 0; !*out_block && how == TL_SEARCH_ANYWHERE && other < TL_SIZE_CLASSES;
       ++other) {
    *out_block = tl_heap_take(heap, (tl_size_class)other, size, how);
  }
  tl_spin_unlock(&heap->lock);
  return *out_block ? TL_OK : status;
}

static tl_status search_all(tl_heap *own, uint64_t size, tl_search how, tl_block **out_block) {
  TL_TRY(search(own, size, how, out_block));
  for (tl_heap *heap = own->pool->first_heap; heap && !*out_block; heap = heap->next) {
    TL_TRY(heap == own || tl_lane_is_captured(heap->lane) ? TL_OK
                                                          : search(heap, size, how, out_block));
  }
  return TL_OK;
}

static uint64_t room_in_budget(const tl_pool *pool) {
  return pool->budget
             ? (pool->budget - pool->slab_bytes) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT
             : UINT64_MAX;
}

static uint64_t preferred_slab(const tl_pool *pool, uint64_t size) {
  static const uint64_t shared[TL_SIZE_CLASSES] = {[TL_SMALL] = PAGE, [TL_MEDIUM] = 32 * TL_MIB};
  // Memory that the host can touch is too scarce and too slow to pin for a large shared slab.
  uint64_t slab = pool->traits & TL_TRAIT_HOST_VISIBLE ? PAGE : shared[tl_size_class_of(size)];
  if (!pool->source.ops->stream_ordered) {
    slab = tl_max(slab, tl_round_up(size, PAGE));
  }
  if (pool->budget) {
    slab = tl_min(slab, tl_round_up(pool->budget / BUDGET_SHARES, TL_BUFFER_ALIGNMENT));
  }
  return tl_max(size, tl_min(slab, room_in_budget(pool)));
}

static tl_status grow(tl_heap *heap, tl_size_class size_class, uint64_t size, uint64_t slab_size,
                      tl_block **out_block) {
  tl_pool *pool = heap->pool;
  if (slab_size > room_in_budget(pool)) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "no free block is large enough, and the limit leaves %" PRIu64,
                   pool->budget - pool->slab_bytes);
  }
  uint64_t address = 0;
  TL_TRY(pool->source.ops->take(&pool->source, heap->lane, slab_size, &address));
  tl_spin_lock(&heap->lock);
  const tl_status status = tl_heap_add_slab(heap, size_class, address, slab_size);
  if (status == TL_OK) {
    pool->slab_bytes += slab_size;
    tl_trace_slabs(&pool->trace, pool->slab_bytes);
    pool->peak_slab_bytes = tl_max(pool->peak_slab_bytes, pool->slab_bytes);
    *out_block = tl_heap_take(heap, tl_size_class_of(size), size, TL_SEARCH_ANYWHERE);
    heap->peak.cached = tl_max(heap->peak.cached, heap->bytes.cached);
  }
  tl_spin_unlock(&heap->lock);
  if (status != TL_OK) {
    pool->source.ops->give(&pool->source, heap->lane, address, slab_size);
  }
  return status != TL_OK || *out_block ? status : TL_NO_HOST_MEMORY("a pool's records");
}

// The device itself is full, so every pool of it gives back what is idle.
static tl_status trim_every_pool(tl_pool *own) {
  pthread_mutex_unlock(&own->lock);
  tl_group_trim(own->group);
  pthread_mutex_lock(&own->lock);
  return tl_context_check(own->lanes->context);
}

// Tries the cheapest remedies first: any heap's free blocks, then its idle slabs, and only then a
// wait for the device.
static tl_status reclaim(tl_heap *own, uint64_t size, tl_block **out_block) {
  tl_pool *pool = own->pool;
  TL_TRY(search_all(own, size, TL_SEARCH_THOROUGH, out_block));
  if (*out_block) {
    return TL_OK;
  }
  TL_TRY(return_idle_slabs(pool, 0, own->lane));
  tl_status status = grow(own, tl_size_class_of(size), size, size, out_block);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  TL_TRY(search_all(own, size, TL_SEARCH_ANYWHERE, out_block));
  if (*out_block) {
    return TL_OK;
  }
  TL_TRY(size <= room_in_budget(pool) ? trim_every_pool(pool)
                                      : return_idle_slabs(pool, 0, own->lane));
  status = grow(own, tl_size_class_of(size), size, size, out_block);
  if (status != TL_OUT_OF_MEMORY) {
    return status;
  }
  // Other threads may have freed blocks while this one waited.
  TL_TRY(search_all(own, size, TL_SEARCH_ANYWHERE, out_block));
  return *out_block ? TL_OK : tl_pool_out_of_memory(pool, size);
}

// What a miss of a medium or large block tells the heap's rehearsal, and the span that has settled.
// A pool with a budget has none, since a merged slab could fragment it into refusing an alloc.
static uint64_t rehearse_miss(tl_heap *heap, uint64_t size) {
  tl_spin_lock(&heap->lock);
  if (!heap->rehearsal && heap->returns_slabs && !heap->pool->budget &&
      tl_size_class_of(size) == TL_LARGE) {
    heap->rehearsal = tl_rehearsal_create();
  } else if (tl_heap_is_merged(heap)) {
    tl_rehearsal_unsettle(heap->rehearsal);
  }
  const uint64_t span = heap->rehearsal ? tl_rehearsal_settled_span(heap->rehearsal) : 0;
  tl_spin_unlock(&heap->lock);
  return span;
}

// The bytes that the driver's pool reserves anyway, less those that the heap cannot give back now
// and those that other heaps may want again.
static uint64_t reserved_for(tl_heap *own) {
  tl_pool *pool = own->pool;
  uint64_t reserved = 0;
  if (pool->source.ops->reserved(&pool->source, &reserved, NULL) != TL_OK) {
    return 0;
  }
  for (tl_heap *heap = pool->first_heap; heap; heap = heap->next) {
    tl_spin_lock(&heap->lock);
    uint64_t taken = tl_max(tl_heap_slab_bytes(heap), heap == own ? 0 : heap->peak.live);
    for (int i = 0; heap == own && i < TL_SIZE_CLASSES; ++i) {
      taken -= heap->fits[i].fit.idle_bytes;
    }
    tl_spin_unlock(&heap->lock);
    reserved -= tl_min(reserved, taken);
  }
  return reserved;
}

// Trades the heap's idle slabs for one merged slab, if that costs the device nothing more.
static bool merge(tl_heap *heap, uint64_t size, tl_block **out_block) {
  const uint64_t span = tl_size_class_of(size) == TL_SMALL ? 0 : rehearse_miss(heap, size);
  const uint64_t room = span >= size ? reserved_for(heap) : 0;
  if (!room || room < span) {
    return false;
  }
  (void)return_slabs(heap->pool, heap, 0);
  const uint64_t margin = tl_min((room - span) / 2, span / MERGED_MARGIN_SHARE);
  return grow(heap, TL_MERGED, size, span + margin / PAGE * PAGE, out_block) == TL_OK;
}

tl_status tl_slabs_find(tl_pool *pool, tl_heap *heap, uint64_t size, tl_block **out_block) {
  const bool over_budget = pool->budget && size > pool->budget;
  const bool on_device = !(pool->traits & TL_TRAIT_HOST_VISIBLE);
  const uint64_t most = on_device ? pool->lanes->context->caps.memory_bytes : TL_FIT_MAX_SIZE;
  if (over_budget || size > most) {
    tl_set_message("the request alone is more than %s", over_budget ? "the limit"
                                                        : on_device ? "the device has"
                                                                    : "any host has");
    return tl_pool_out_of_memory(pool, size);
  }
  TL_TRY(search(heap, size, TL_SEARCH_QUICK, out_block));
  if (*out_block || merge(heap, size, out_block)) {
    return TL_OK;
  }
  // Near the peak, slabs that are held back fragment the driver's pool, which could join them.
  tl_spin_lock(&heap->lock);
  const bool make_room = heap->returns_slabs && !tl_heap_has_headroom(heap, size) &&
                         !(tl_size_class_of(size) == TL_SMALL && tl_heap_is_merged(heap));
  tl_spin_unlock(&heap->lock);
  if (make_room) {
    (void)return_slabs(pool, heap, 0);
  }
  const tl_status status =
      grow(heap, tl_size_class_of(size), size, preferred_slab(pool, size), out_block);
  return status == TL_OUT_OF_MEMORY ? reclaim(heap, size, out_block) : status;
}
