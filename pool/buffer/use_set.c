#include "pool/buffer/use_set.h"

#include <assert.h>
#include <inttypes.h>

#include "base/alloc.h"

enum { MOST_UNINDEXED = 4, FIRST_INDEX_SIZE = 64, MAX_USES = 1 << 29 };

void tl_use_set_init(tl_use_set *set) { tl_dlist_init(&set->waiters); }

void tl_use_set_destroy(tl_use_set *set) {
  tl_use_set_truncate(set, 0);
  for (size_t i = 0; i < TL_USE_CHUNKS && set->chunks[i]; ++i) {
    tl_free(set->chunks[i]);
  }
  tl_free(set->index);
}

// The buffer's entry in the index, or the empty one where it would go.
static uint32_t *index_entry(const tl_use_set *set, const tl_buffer *buffer) {
  const uint32_t mask = set->index_size - 1;
  uint32_t at = (uint32_t)(((uintptr_t)buffer * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & mask;
  while (set->index[at] && tl_use_at(set, set->index[at] - 1)->buffer != buffer) {
    at = (at + 1) & mask;
  }
  return &set->index[at];
}

static bool update_index(tl_use_set *set) {
  if (set->count * 2 >= set->index_size) {
    uint32_t size = FIRST_INDEX_SIZE;
    while (size <= set->count * 3) {
      size *= 2;
    }
    uint32_t *index = tl_calloc(size, sizeof *index);
    if (!index) {
      return false;
    }
    tl_free(set->index);
    set->index = index;
    set->index_size = size;
    set->indexed = 0;
  }
  // In order, so that removing the newest entry never cuts another's probe short.
  for (; set->indexed < set->count; ++set->indexed) {
    *index_entry(set, tl_use_at(set, set->indexed)->buffer) = set->indexed + 1;
  }
  return true;
}

tl_use *tl_use_set_find(tl_use_set *set, const tl_buffer *buffer) {
  if (set->count > MOST_UNINDEXED && update_index(set)) {
    const uint32_t entry = *index_entry(set, buffer);
    return entry ? tl_use_at(set, entry - 1) : NULL;
  }
  for (uint32_t i = 0; i < set->count; ++i) {
    if (tl_use_at(set, i)->buffer == buffer) {
      return tl_use_at(set, i);
    }
  }
  return NULL;
}

static tl_status reserve_one(tl_use_set *set) {
  if (set->count < set->capacity) {
    return TL_OK;
  }
  const uint32_t size = set->capacity + TL_FIRST_USE_CHUNK;
  if (size == MAX_USES) {
    return TL_FAIL(TL_OUT_OF_RANGE, "a list can name %" PRIu32 " buffers", set->capacity);
  }
  tl_use *chunk = tl_malloc(size * sizeof *chunk);
  if (!chunk) {
    return TL_NO_HOST_MEMORY("a list's buffers");
  }
  for (uint32_t i = 0; i < size; ++i) {
    chunk[i] = (tl_use){.set = set, .position = set->capacity + i};
  }
  set->chunks[__builtin_ctz(size / TL_FIRST_USE_CHUNK)] = chunk;
  set->capacity += size;
  return TL_OK;
}

// tl_use_set_find() for a locked buffer, which can usually answer without the set's index.
static tl_use *find_locked(tl_use_set *set, const tl_buffer *buffer) {
  if (buffer->newest_set < set->serial || tl_dlist_empty(&buffer->references)) {
    return NULL;
  }
  tl_use *latest = TL_CONTAINER(buffer->references.prev, tl_use, link);
  return latest->set == set ? latest : tl_use_set_find(set, buffer);
}

tl_status tl_use_set_add_slowly(tl_use_set *set, tl_buffer *buffer, bool allocates,
                                tl_use **out_use) {
  static _Atomic uint64_t last_serial;
  if (!set->serial) {
    set->serial = ++last_serial;
  }
  const tl_buffer_state state = buffer->state;
  tl_use *known = find_locked(set, buffer);
  if (known) {
    *out_use = known;
    if (known->frees || state == TL_BUFFER_FREED) {
      return TL_FAIL(TL_INVALID_STATE, "%s has been freed%s", tl_buffer_describe(buffer).text,
                     known->frees ? " by this list" : "");
    }
    return TL_OK;
  }
  if (state != TL_BUFFER_BOUND && state != TL_BUFFER_UNBOUND && state != TL_BUFFER_FAILED) {
    return tl_buffer_refuse_locked(buffer);
  }
  TL_TRY(reserve_one(set));
  tl_use *use = tl_use_set_link(set, buffer);
  use->allocates = allocates;
  if (state != TL_BUFFER_BOUND && !allocates) {
    tl_spin_lock(&set->lock);
    use->unbound = state == TL_BUFFER_UNBOUND;
    use->failed = state == TL_BUFFER_FAILED;
    set->unbound += use->unbound;
    set->failed += use->failed;
    tl_spin_unlock(&set->lock);
  }
  *out_use = use;
  return TL_OK;
}

tl_status tl_use_set_add_parameter(tl_use_set *set, tl_buffer *buffer, uint32_t number) {
  tl_use *use = NULL;
  TL_TRY(tl_use_set_add(set, buffer, true, &use));
  assert(use);
  use->allocates = false;
  use->is_parameter = true;
  use->number = number;
  buffer->state = TL_BUFFER_PARAMETER;
  return TL_OK;
}

tl_status tl_use_set_add_free(tl_use *use) {
  tl_buffer *buffer = use->buffer;
  tl_status status = TL_OK;
  tl_spin_lock(&buffer->lock);
  if (use->allocates && buffer->references.next != buffer->references.prev) {
    status = TL_FAIL(TL_INVALID_STATE,
                     "another list names %s, so the list that allocates it cannot free it",
                     tl_buffer_describe(buffer).text);
  } else {
    use->frees = true;
    if (use->allocates) {
      buffer->state = TL_BUFFER_TEMPORARY;
    }
  }
  tl_spin_unlock(&buffer->lock);
  return status;
}

// Unlocks the buffer of an unlinked use, if it is not bound or the caller has released it.
static TL_NEVER_INLINE void finish_unlink_slowly(tl_use *use) {
  tl_use_set *set = use->set;
  tl_buffer *buffer = use->buffer;
  if (use->unbound || use->failed || use->freed) {
    tl_spin_lock(&set->lock);
    set->unbound -= use->unbound;
    set->failed -= use->failed;
    set->freed -= use->freed;
    tl_spin_unlock(&set->lock);
  }
  if (buffer->state == TL_BUFFER_UNBOUND && use->allocates) {
    tl_error *error = tl_error_capture(TL_FAIL(
        TL_CANCELLED, "the alloc of %" PRIu64 " bytes was in a list that was never submitted",
        buffer->size));
    tl_buffer_fail_locked(buffer, error);
    tl_error_release(error);
  }
  tl_buffer_unlock_and_free_if_unused(buffer);
}

static void unlink_use(const tl_use_set *set, tl_use *use, tl_fence only_end) {
  tl_buffer *buffer = use->buffer;
  tl_spin_lock(&buffer->lock);
  tl_dlist_bypass(&use->link);
  const bool bound = buffer->state == TL_BUFFER_BOUND;
  if (TL_LIKELY(bound) && !tl_fences_raise(&buffer->uses, only_end) && buffer->block) {
    tl_fences_merge(&buffer->uses, &set->ends);
  }
  if (TL_LIKELY(bound && !buffer->dropped)) {
    tl_spin_unlock(&buffer->lock);
  } else {
    finish_unlink_slowly(use);
  }
}

void tl_use_set_truncate(tl_use_set *set, uint32_t count) {
  for (; set->indexed > count; --set->indexed) {
    *index_entry(set, tl_use_at(set, set->indexed - 1)->buffer) = 0;
  }
  // Most lists have run on one lane, as the earlier lists of their buffers have.
  const tl_fence only_end = set->ends.count == 1 ? *tl_fences_items(&set->ends) : (tl_fence){0};
  for (uint32_t left = set->count; left > count; --left) {
    unlink_use(set, tl_use_at(set, left - 1), only_end);
  }
  set->count = count;
  if (count == 0) {
    set->serial = 0;
    set->traits = 0;
    tl_fences_clear(&set->alloc_fences);
    tl_fences_clear(&set->late_alloc_fences);
    tl_fences_clear(&set->ends);
  }
}

static void notify_waiters(tl_use_set *set, tl_error *error) {
  TL_DLIST_EACH(link, &set->waiters) {
    tl_waiter *waiter = TL_CONTAINER(link, tl_waiter, link);
    tl_dlist_remove(link);
    waiter->notify(waiter, error);
  }
}

void tl_use_resolve(tl_use *use) {
  tl_use_set *set = use->set;
  const tl_buffer *buffer = use->buffer;
  if (!use->unbound) {
    return;
  }
  tl_spin_lock(&set->lock);
  use->unbound = false;
  use->failed = buffer->error != NULL;
  set->failed += use->failed;
  tl_fences_add(&set->late_alloc_fences, buffer->alloc_fence);
  if (--set->unbound == 0 || use->failed) {
    notify_waiters(set, buffer->error);
  }
  tl_spin_unlock(&set->lock);
}

TL_NEVER_INLINE void tl_use_freed(tl_use *use, const tl_free_site *site) {
  tl_use_set *set = use->set;
  tl_spin_lock(&set->lock);
  use->freed = true;
  use->freed_before = NULL;
  ++set->freed;
  if (set->pending == 0 || set == site->set) {
    tl_fences_merge(&use->buffer->uses, &set->ends);
  } else {
    use->blocking = true;
    use->freed_before = site->in_order ? site->lane : NULL;
    ++set->blocking;
    ++use->buffer->blockers;
  }
  tl_spin_unlock(&set->lock);
}

static tl_status use_after_free(const tl_use *use) {
  return TL_FAIL(TL_INVALID_STATE, "the list names %s, which has been freed",
                 tl_buffer_describe(use->buffer).text);
}

bool tl_use_set_has_unbound(tl_use_set *set) {
  tl_spin_lock(&set->lock);
  const bool unbound = set->unbound > 0;
  tl_spin_unlock(&set->lock);
  return unbound;
}

tl_status tl_use_set_admit(tl_use_set *set, bool *out_ready) {
  tl_status status = TL_OK;
  tl_spin_lock(&set->lock);
  for (uint32_t i = 0; set->freed && i < set->count && status == TL_OK; ++i) {
    status = tl_use_at(set, i)->freed ? use_after_free(tl_use_at(set, i)) : TL_OK;
  }
  set->pending += status == TL_OK;
  *out_ready = !set->unbound && !set->failed;
  tl_spin_unlock(&set->lock);
  return status;
}

void tl_use_set_await(tl_use_set *set, tl_waiter *waiter) {
  tl_error *error = NULL;
  tl_spin_lock(&set->lock);
  for (uint32_t i = 0; set->failed && !error && i < set->count; ++i) {
    error = tl_use_at(set, i)->failed ? tl_use_at(set, i)->buffer->error : NULL;
  }
  if (set->unbound && !error) {
    tl_dlist_append(&set->waiters, &waiter->link);
  } else {
    waiter->notify(waiter, error);
  }
  tl_spin_unlock(&set->lock);
}

tl_status tl_use_set_stream_wait(tl_use_set *set, tl_lane *lane) {
  if (set->freed) {
    tl_status status = TL_OK;
    tl_spin_lock(&set->lock);
    for (uint32_t i = 0; i < set->count && status == TL_OK; ++i) {
      const tl_use *use = tl_use_at(set, i);
      status = use->freed && use->freed_before == lane ? use_after_free(use) : TL_OK;
    }
    tl_spin_unlock(&set->lock);
    TL_TRY(status);
  }
  TL_TRY(tl_fences_stream_wait(&set->alloc_fences, lane));
  return tl_fences_stream_wait(&set->late_alloc_fences, lane);
}

void tl_use_set_end(tl_use_set *set, tl_waiter *waiter, tl_fence fence) {
  tl_spin_lock(&set->lock);
  tl_dlist_remove(&waiter->link);
  tl_fences_add(&set->ends, fence);
  const bool unblock = --set->pending == 0 && set->blocking;
  if (unblock) {
    set->blocking = 0;
  }
  tl_spin_unlock(&set->lock);
  // A set with a freed buffer begins nothing more, so `ends` is final and no use starts to block.
  for (uint32_t i = 0; unblock && i < set->count; ++i) {
    tl_use *use = tl_use_at(set, i);
    if (use->blocking) {
      tl_spin_lock(&use->buffer->lock);
      use->blocking = false;
      --use->buffer->blockers;
      tl_fences_merge(&use->buffer->uses, &set->ends);
      tl_buffer_unlock_and_free_if_unused(use->buffer);
    }
  }
}
