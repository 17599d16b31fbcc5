#include "pool/use_set.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"

// Below this many uses a search needs no index.
enum { FEW_USES = 8, MAX_USES = 1 << 29 };

void tl_use_set_init(tl_use_set *set) { tl_chain_init(&set->waiters); }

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

// The buffer's number, or `count`.
static uint32_t find(const tl_use_set *set, const tl_buffer *buffer) {
  if (set->index) {
    const uint32_t entry = *index_entry(set, buffer);
    return entry ? entry - 1 : set->count;
  }
  uint32_t number = 0;
  while (number < set->count && tl_use_at(set, number)->buffer != buffer) {
    ++number;
  }
  return number;
}

static tl_status make_room(tl_use_set *set) {
  if (set->count == MAX_USES) {
    return TL_FAIL(TL_OUT_OF_RANGE, "a list can name %d buffers", MAX_USES);
  }
  const uint32_t shifted = set->count + TL_FIRST_USE_CHUNK;
  if ((shifted & (shifted - 1)) == 0) {
    tl_use **chunk = &set->chunks[__builtin_ctz(shifted / TL_FIRST_USE_CHUNK)];
    if (!*chunk && !(*chunk = tl_malloc(shifted * sizeof(tl_use)))) {
      return TL_NO_HOST_MEMORY("a list's buffers");
    }
  }
  if (set->count >= FEW_USES && set->count * 4 >= set->index_size) {
    const uint32_t size = set->index_size ? set->index_size * 2 : FEW_USES * 8;
    uint32_t *index = tl_calloc(size, sizeof *index);
    if (!index) {
      return TL_NO_HOST_MEMORY("a list's buffers");
    }
    tl_free(set->index);
    set->index = index;
    set->index_size = size;
    // In order, so that removing the newest entry never cuts another's probe short.
    for (uint32_t i = 0; i < set->count; ++i) {
      *index_entry(set, tl_use_at(set, i)->buffer) = i + 1;
    }
  }
  return TL_OK;
}

static tl_status link_locked(tl_use *use) {
  tl_use_set *set = use->set;
  tl_buffer *buffer = use->buffer;
  const tl_buffer_state state = buffer->state;
  if (state == TL_BUFFER_BOUND) {
    use->address = buffer->address;
    tl_marks_add(&set->births, buffer->birth);
  } else if (state == TL_BUFFER_FREED || state == TL_BUFFER_TEMPORARY) {
    return tl_buffer_refuse_locked(buffer);
  } else if (!use->allocates) {
    tl_spin_lock(&set->lock);
    use->unbound = state == TL_BUFFER_UNBOUND;
    use->failed = state == TL_BUFFER_FAILED;
    set->unbound += use->unbound;
    set->failed += use->failed;
    tl_spin_unlock(&set->lock);
  }
  tl_chain_append(&buffer->named_by, &use->link);
  return TL_OK;
}

tl_status tl_use_set_add(tl_use_set *set, tl_buffer *buffer, bool allocates, uint32_t *out_number) {
  const uint32_t number = *out_number = find(set, buffer);
  if (number < set->count) {
    if (tl_use_at(set, number)->frees || buffer->state == TL_BUFFER_FREED) {
      return TL_FAIL(TL_INVALID_STATE, "%s has been freed%s", tl_buffer_describe(buffer).text,
                     tl_use_at(set, number)->frees ? " by this list" : "");
    }
    return TL_OK;
  }
  TL_TRY(make_room(set));
  tl_use *use = tl_use_at(set, number);
  *use = (tl_use){.buffer = buffer, .set = set, .allocates = allocates};
  tl_spin_lock(&buffer->lock);
  const tl_status status = link_locked(use);
  tl_spin_unlock(&buffer->lock);
  TL_TRY(status);
  if (set->index) {
    *index_entry(set, buffer) = number + 1;
  }
  set->traits |= buffer->traits;
  ++set->count;
  return TL_OK;
}

tl_status tl_use_set_add_free(tl_use *use) {
  tl_buffer *buffer = use->buffer;
  tl_status status = TL_OK;
  tl_spin_lock(&buffer->lock);
  if (use->allocates && buffer->named_by.next != buffer->named_by.prev) {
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

static void unlink_use(tl_use *use) {
  tl_use_set *set = use->set;
  tl_buffer *buffer = use->buffer;
  tl_spin_lock(&buffer->lock);
  tl_chain_remove(&use->link);
  if (use->unbound || use->failed || use->freed) {
    tl_spin_lock(&set->lock);
    set->unbound -= use->unbound;
    set->failed -= use->failed;
    set->freed -= use->freed;
    tl_spin_unlock(&set->lock);
  }
  if (buffer->state == TL_BUFFER_BOUND && buffer->block) {
    tl_marks_merge(&buffer->uses, &set->ends);
  } else if (buffer->state == TL_BUFFER_UNBOUND && use->allocates) {
    tl_error *error = tl_error_capture(TL_FAIL(
        TL_CANCELLED, "the alloc of %" PRIu64 " bytes was in a list that was never submitted",
        buffer->size));
    tl_buffer_fail_locked(buffer, error);
    tl_error_release(error);
  }
  tl_buffer_unlock(buffer);
}

void tl_use_set_truncate(tl_use_set *set, uint32_t count) {
  // Clearing a mostly empty index entry by entry is cheaper than clearing all of it.
  const bool wipe = set->index && count == 0 && set->count * 64 >= set->index_size;
  for (; set->count > count; --set->count) {
    tl_use *use = tl_use_at(set, set->count - 1);
    if (set->index && !wipe) {
      *index_entry(set, use->buffer) = 0;
    }
    unlink_use(use);
  }
  if (wipe) {
    memset(set->index, 0, set->index_size * sizeof *set->index);
  }
  if (count == 0) {
    set->traits = 0;
    tl_marks_clear(&set->births);
    tl_marks_clear(&set->late_births);
    tl_marks_clear(&set->ends);
  }
}

static void notify_waiters(tl_use_set *set, tl_error *error) {
  TL_CHAIN_EACH(link, &set->waiters) {
    tl_waiter *waiter = TL_CONTAINER(link, tl_waiter, link);
    tl_chain_remove(link);
    waiter->notify(waiter, error);
  }
}

void tl_use_settle(tl_use *use) {
  tl_use_set *set = use->set;
  const tl_buffer *buffer = use->buffer;
  use->address = buffer->address;
  if (!use->unbound) {
    return;
  }
  tl_spin_lock(&set->lock);
  use->unbound = false;
  use->failed = buffer->error != NULL;
  set->failed += use->failed;
  tl_marks_add(&set->late_births, buffer->birth);
  if (--set->unbound == 0 || use->failed) {
    notify_waiters(set, buffer->error);
  }
  tl_spin_unlock(&set->lock);
}

void tl_use_freed(tl_use *use, const tl_free_site *site) {
  tl_use_set *set = use->set;
  tl_spin_lock(&set->lock);
  use->freed = true;
  ++set->freed;
  if (set->pending == 0 || set == site->set) {
    tl_marks_merge(&use->buffer->uses, &set->ends);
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

tl_status tl_use_set_begin(tl_use_set *set, tl_waiter *waiter) {
  tl_status status = TL_OK;
  tl_error *error = NULL;
  tl_chain_init(&waiter->link);
  tl_spin_lock(&set->lock);
  for (uint32_t i = 0; (set->freed || set->failed) && i < set->count && status == TL_OK; ++i) {
    const tl_use *use = tl_use_at(set, i);
    status = use->freed ? use_after_free(use) : TL_OK;
    error = !error && use->failed ? use->buffer->error : error;
  }
  if (status == TL_OK) {
    ++set->pending;
    if (set->unbound && !error) {
      tl_chain_append(&set->waiters, &waiter->link);
    } else {
      waiter->notify(waiter, error);
    }
  }
  tl_spin_unlock(&set->lock);
  return status;
}

tl_status tl_use_set_follow(tl_use_set *set, tl_lane *lane) {
  if (set->freed) {
    tl_status status = TL_OK;
    tl_spin_lock(&set->lock);
    for (uint32_t i = 0; i < set->count && status == TL_OK; ++i) {
      const tl_use *use = tl_use_at(set, i);
      status = use->freed_before == lane ? use_after_free(use) : TL_OK;
    }
    tl_spin_unlock(&set->lock);
    TL_TRY(status);
  }
  TL_TRY(tl_marks_follow(&set->births, lane));
  return tl_marks_follow(&set->late_births, lane);
}

void tl_use_set_end(tl_use_set *set, tl_waiter *waiter, tl_mark mark) {
  tl_spin_lock(&set->lock);
  tl_chain_remove(&waiter->link);
  tl_marks_add(&set->ends, mark);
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
      tl_marks_merge(&use->buffer->uses, &set->ends);
      tl_buffer_unlock(use->buffer);
    }
  }
}
