#include "pool/buffer/buffer.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/inline.h"
#include "pool/buffer/handles.h"
#include "pool/buffer/resize.h"
#include "pool/buffer/use_set.h"

static tl_buffer_state state_of(const tl_buffer *buffer) {
  return atomic_load_explicit(&buffer->state, memory_order_acquire);
}

static void set_state(tl_buffer *buffer, tl_buffer_state state) {
  atomic_store_explicit(&buffer->state, state, memory_order_release);
}

tl_buffer *tl_buffer_new(const tl_lanes *device, uint64_t size) {
  // Zeroing it instead compiles to a string instruction, which is slow to start.
  static const tl_buffer blank = {.refs = 1};
  const tl_buffer *volatile source = &blank;
  tl_buffer *buffer = tl_handle_alloc(sizeof *buffer);
  if (buffer) {
    memcpy(buffer, source, sizeof *buffer);
    buffer->size = size;
    buffer->device = device;
    tl_dlist_init(&buffer->references);
  }
  return buffer;
}

tl_buffer *tl_buffer_new_address_space(const tl_lanes *device) {
  tl_buffer *buffer = tl_buffer_new(device, INT64_MAX);
  if (buffer) {
    buffer->is_address_space = true;
    set_state(buffer, TL_BUFFER_BOUND);
  }
  return buffer;
}

static void destroy(tl_buffer *buffer) {
  if (buffer->error || buffer->label) {
    tl_error_release(buffer->error);
    tl_free(buffer->label);
  }
  tl_handle_free(buffer);
}

TL_NEVER_INLINE tl_buffer_name tl_buffer_describe(const tl_buffer *buffer) {
  const char *label = buffer->label;
  tl_buffer_name name;
  (void)snprintf(name.text, sizeof name.text, "the buffer%s%s%s of %" PRIu64 " bytes",
                 label ? " '" : "", label ? label : "", label ? "'" : "", buffer->size);
  return name;
}

tl_status tl_buffer_check_freeable(const tl_buffer *buffer) {
  if (state_of(buffer) == TL_BUFFER_PARAMETER) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "free: %s is a parameter", tl_buffer_describe(buffer).text);
  }
  if (buffer->is_address_space) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "free: the address space is not the caller's to free");
  }
  return buffer->viewed ? TL_FAIL(TL_INVALID_ARGUMENT, "free: %s is a view; free what it views",
                                  tl_buffer_describe(buffer).text)
                        : TL_OK;
}

// The memory goes back once its uses have completed.
static void free_memory(tl_buffer *buffer) {
  if (buffer->block) {
    (TL_UNLIKELY(buffer->release_block) ? buffer->release_block : tl_pool_free_block)(
        buffer->block, &buffer->uses);
    buffer->block = NULL;
  }
  tl_fences_clear(&buffer->uses);
}

// True if nothing can reach the handle any more either.
static bool free_memory_if_unused(tl_buffer *buffer) {
  const bool dead = buffer->dropped && tl_dlist_empty(&buffer->references) && !buffer->blockers;
  if (dead || (state_of(buffer) == TL_BUFFER_FREED && !buffer->blockers)) {
    free_memory(buffer);
  }
  return dead;
}

void tl_buffer_unlock_and_free_if_unused(tl_buffer *buffer) {
  const bool dead = free_memory_if_unused(buffer);
  tl_spin_unlock(&buffer->lock);
  if (dead) {
    destroy(buffer);
  }
}

// ---- Holds by a caller's graph ----

typedef struct hold {
  tl_task task;
  tl_buffer *buffer;
  tl_growable *pinned;
} hold;

static void end_hold(tl_task *task) {
  hold *held = TL_CONTAINER(task, hold, task);
  if (held->pinned) {
    tl_growable_unpin(held->pinned, NULL);
  }
  tl_spin_lock(&held->buffer->lock);
  assert(held->buffer->blockers > 0);
  --held->buffer->blockers;
  tl_buffer_unlock_and_free_if_unused(held->buffer);
  tl_free(held);
}

static tl_status hold_locked(tl_buffer *buffer, tl_capture *capture) {
  hold *held = tl_malloc(sizeof *held);
  if (!held) {
    return TL_NO_HOST_MEMORY("a graph's hold on a buffer");
  }
  *held = (hold){.buffer = buffer, .pinned = tl_growable_of(buffer)};
  if (held->pinned) {
    tl_fences unused = {0};
    (void)tl_growable_pin(held->pinned, &unused);
    tl_fences_clear(&unused);
  }
  ++buffer->blockers;
  buffer->newest_set = tl_max(buffer->newest_set, 1);
  tl_capture_keep(capture, &held->task, end_hold);
  return TL_OK;
}

tl_status tl_buffer_hold(tl_buffer *buffer, tl_capture *capture) {
  tl_spin_lock(&buffer->lock);
  const tl_status status = hold_locked(buffer, capture);
  tl_spin_unlock(&buffer->lock);
  return status;
}

static tl_lane *lane_of(const tl_buffer *buffer) { return buffer->device->all[buffer->lane_index]; }

static bool may_be_captured(const tl_buffer *buffer) {
  return buffer->block && buffer->heap && TL_UNLIKELY(lane_of(buffer)->capturable);
}

// False if there may be a graph, and it could not take the hold.
static bool try_to_hold(tl_buffer *buffer) {
  tl_capture *capture = NULL;
  tl_status status = tl_capture_find(lane_of(buffer), &capture);
  status = capture ? hold_locked(buffer, capture) : status;
  tl_capture_release(capture);
  return status == TL_OK || status == TL_INVALID_STATE || status == TL_DEVICE_LOST;
}

// Captured work may use the buffer by its address. A release cannot be refused, so it tries twice,
// and after that the buffer is never freed.
static TL_NEVER_INLINE void hold_if_captured(tl_buffer *buffer) {
  if (!try_to_hold(buffer)) {
    const bool held = try_to_hold(buffer);
    buffer->blockers += !held;
  }
}

TL_NEVER_INLINE tl_status tl_buffer_refuse_locked(const tl_buffer *buffer) {
  static const char *const problems[] = {
      [TL_BUFFER_UNBOUND] = "has no memory yet: its alloc has not been issued",
      [TL_BUFFER_BOUND] = "already has a free submitted",
      [TL_BUFFER_FREED] = "has been freed",
      [TL_BUFFER_TEMPORARY] = "is a temporary: its list frees it",
      [TL_BUFFER_PARAMETER] = "is a parameter: only its own list can name it",
  };
  const tl_buffer_state state = state_of(buffer);
  if (state == TL_BUFFER_FAILED) {
    return tl_error_report(buffer->error);
  }
  return TL_FAIL(state == TL_BUFFER_UNBOUND ? TL_NOT_READY : TL_INVALID_STATE, "%s %s",
                 tl_buffer_describe(buffer).text, problems[state]);
}

static tl_status alloc_block(const tl_buffer *buffer, tl_pool *pool, tl_lane *lane,
                             tl_block **out_block) {
  *out_block = NULL;
  return buffer->size ? tl_pool_alloc_block(pool, lane, buffer->size, buffer, out_block) : TL_OK;
}

static void attach_block(tl_buffer *buffer, tl_block *block, tl_lane *lane) {
  if (block) {
    buffer->block = block;
    buffer->heap = tl_heap_of(block);
    buffer->lane_index = (uint16_t)lane->index;
    buffer->address = block->address;
    buffer->alloc_fence = tl_lane_fence(lane);
    // A block from another lane's heap is not covered by that heap's invariant.
    if (buffer->heap->lane != lane) {
      tl_fences_add(&buffer->uses, buffer->alloc_fence);
    }
  }
  set_state(buffer, TL_BUFFER_BOUND);
}

tl_status tl_buffer_alloc(tl_pool *pool, tl_lane *lane, uint64_t size, tl_buffer **out_buffer) {
  tl_buffer *buffer = tl_buffer_new(pool->lanes, size);
  if (!buffer) {
    return TL_NO_HOST_MEMORY("a buffer");
  }
  buffer->traits = pool->traits;
  tl_block *block = NULL;
  const tl_status status = alloc_block(buffer, pool, lane, &block);
  if (status != TL_OK) {
    destroy(buffer);
    return status;
  }
  attach_block(buffer, block, lane);
  *out_buffer = buffer;
  return TL_OK;
}

tl_status tl_buffer_bind(tl_buffer *buffer, tl_pool *pool, tl_lane *lane) {
  tl_block *block = NULL;
  TL_TRY(alloc_block(buffer, pool, lane, &block));
  tl_spin_lock(&buffer->lock);
  buffer->alloc_fence = tl_lane_fence(lane);  // Work that parked for it follows an empty one too.
  attach_block(buffer, block, lane);
  TL_DLIST_EACH(link, &buffer->references) { tl_use_resolve(TL_CONTAINER(link, tl_use, link)); }
  tl_spin_unlock(&buffer->lock);
  return TL_OK;
}

void tl_buffer_set_lane(tl_buffer *buffer, tl_lane *lane) {
  tl_spin_lock(&buffer->lock);
  buffer->lane_index = (uint16_t)lane->index;
  tl_spin_unlock(&buffer->lock);
}

void tl_buffer_fail_locked(tl_buffer *buffer, tl_error *error) {
  if (state_of(buffer) == TL_BUFFER_UNBOUND) {
    buffer->error = tl_error_retain(error);
    set_state(buffer, TL_BUFFER_FAILED);
    TL_DLIST_EACH(link, &buffer->references) { tl_use_resolve(TL_CONTAINER(link, tl_use, link)); }
  }
}

void tl_buffer_fail(tl_buffer *buffer, tl_error *error) {
  tl_spin_lock(&buffer->lock);
  tl_buffer_fail_locked(buffer, error);
  tl_spin_unlock(&buffer->lock);
}

tl_status tl_buffer_reserve_free(tl_buffer *buffer) {
  tl_status status = TL_OK;
  tl_spin_lock(&buffer->lock);
  if (state_of(buffer) == TL_BUFFER_FREED) {
    status = tl_buffer_refuse_locked(buffer);
  } else if (buffer->free_submitted) {
    status = TL_FAIL(TL_INVALID_STATE, "%s already has a free submitted",
                     tl_buffer_describe(buffer).text);
  } else {
    buffer->free_submitted = true;
  }
  tl_spin_unlock(&buffer->lock);
  return status;
}

void tl_buffer_revoke_free(tl_buffer *buffer) {
  tl_spin_lock(&buffer->lock);
  buffer->free_submitted = false;
  tl_spin_unlock(&buffer->lock);
}

tl_status tl_buffer_free(tl_buffer *buffer, const tl_free_site *site) {
  // With many buffers alive this one is not in the cache, and a lock makes its misses queue up.
  __builtin_prefetch(&buffer->block, 1);
  __builtin_prefetch(&buffer->references, 1);
  tl_spin_lock(&buffer->lock);
  if (state_of(buffer) != TL_BUFFER_BOUND || (buffer->free_submitted && !site->set)) {
    const tl_status status = tl_buffer_refuse_locked(buffer);
    tl_spin_unlock(&buffer->lock);
    return status;
  }
  set_state(buffer, TL_BUFFER_FREED);
  // Only in device memory from a pool does the heap's invariant cover its own lane.
  if (buffer->block && ((buffer->traits & ~TL_TRAIT_ELASTIC) || buffer->heap->lane != site->lane ||
                        tl_heap_is_inherited(buffer->heap))) {
    tl_fences_add(&buffer->uses, tl_lane_fence(site->lane));
  }
  TL_DLIST_EACH(link, &buffer->references) { tl_use_freed(TL_CONTAINER(link, tl_use, link), site); }
  if (buffer->blockers && buffer->block && !(buffer->traits & TL_TRAIT_IMPORTED)) {
    tl_pool_hold_back(buffer->block);
  }
  tl_buffer_unlock_and_free_if_unused(buffer);
  return TL_OK;
}

tl_status tl_buffer_add_use(tl_buffer *buffer, tl_lane *lane) {
  tl_status status = TL_OK;
  tl_spin_lock(&buffer->lock);
  if (state_of(buffer) != TL_BUFFER_BOUND) {
    status = tl_buffer_refuse_locked(buffer);
  } else if (buffer->block) {
    tl_fences_add(&buffer->uses, tl_lane_fence(lane));
    if (tl_growable_of(buffer)) {
      tl_growable_add_use(tl_growable_of(buffer), lane);
    }
  }
  tl_spin_unlock(&buffer->lock);
  return status;
}

void tl_buffer_release_deferred(tl_buffer *buffer) {
  while (buffer && tl_unref_private(&buffer->refs)) {
    tl_buffer *viewed = buffer->viewed;
    // Only a list or a graph that has had it could reach it without a reference.
    if (buffer->newest_set || may_be_captured(buffer)) {
      tl_spin_lock(&buffer->lock);
      if (may_be_captured(buffer)) {
        hold_if_captured(buffer);
      }
      buffer->dropped = true;
      tl_buffer_unlock_and_free_if_unused(buffer);
    } else {
      free_memory(buffer);
      destroy(buffer);
    }
    buffer = viewed;
  }
}

tl_status tl_buffer_view(tl_buffer *buffer, uint64_t offset, uint64_t size, tl_buffer **out_view) {
  TL_REQUIRE(buffer);
  TL_REQUIRE(out_view);
  if (offset > buffer->size || size > buffer->size - offset) {
    return TL_FAIL(TL_OUT_OF_RANGE,
                   "view: %" PRIu64 " bytes from offset %" PRIu64 " lie outside %s", size, offset,
                   tl_buffer_describe(buffer).text);
  }
  tl_buffer *view = tl_buffer_new(buffer->device, size);
  if (!view) {
    return TL_NO_HOST_MEMORY("a view");
  }
  view->viewed = tl_buffer_root(buffer);
  view->view_offset = buffer->view_offset + offset;
  tl_ref(&view->viewed->refs);
  *out_view = view;
  return TL_OK;
}

tl_status tl_buffer_set_label(tl_buffer *buffer, const char *label) {
  TL_REQUIRE(buffer);
  TL_REQUIRE(label);
  char *copy = tl_malloc(TL_LABEL_SIZE);
  if (!copy) {
    return TL_NO_HOST_MEMORY("a label");
  }
  tl_copy_label(copy, label);
  if (!atomic_compare_exchange_strong(&buffer->label, &(char *){NULL}, copy)) {
    tl_free(copy);
    return TL_FAIL(TL_INVALID_STATE, "%s already has a label", tl_buffer_describe(buffer).text);
  }
  return TL_OK;
}

void tl_buffer_retain(tl_buffer *buffer) {
  if (buffer) {
    tl_ref(&buffer->refs);
  }
}

TL_INLINE_CALLEES void tl_buffer_release(tl_buffer *buffer) {
  if (TL_LIKELY(!tl_is_forked_child)) {
    tl_buffer_release_deferred(buffer);
    tl_run_deferred();
  }
}

uint64_t tl_buffer_size(const tl_buffer *buffer) { return buffer ? buffer->size : 0; }

tl_status tl_buffer_address(tl_buffer *buffer, uint64_t *out_address) {
  TL_REQUIRE(buffer);
  TL_REQUIRE(out_address);
  const uint64_t offset = buffer->view_offset;
  buffer = tl_buffer_root(buffer);
  if (state_of(buffer) != TL_BUFFER_BOUND) {
    tl_spin_lock(&buffer->lock);
    const tl_status status =
        state_of(buffer) == TL_BUFFER_BOUND ? TL_OK : tl_buffer_refuse_locked(buffer);
    tl_spin_unlock(&buffer->lock);
    TL_TRY(status);
  }
  *out_address = buffer->address + offset;
  return TL_OK;
}
