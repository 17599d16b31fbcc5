// The buffers that one list references, and the work of that list that may still use them.
//
// A submission leaves its fence on the set, not on its buffers, so it costs the same however many
// there are. A free looks at the sets that reference the buffer; a set that is cleared hands its
// fences to its buffers.
#ifndef POOL_BUFFER_USE_SET_H_
#define POOL_BUFFER_USE_SET_H_

#include "base/inline.h"
#include "pool/buffer/buffer.h"
#include "semaphores/semaphore.h"

// One buffer in one set. It keeps the buffer alive.
typedef struct tl_use {
  tl_dlist link;  // In the buffer's `references`.
  tl_buffer *buffer;
  tl_use_set *set;

  // The recorder's.
  uint32_t position;  // In its set. Set once, with its chunk, as `set` is.
  uint32_t number;    // Among the list's temporaries, or among its parameters.
  bool allocates, frees, is_parameter, written;

  // Changed with both the buffer and the set locked.
  bool unbound, failed, freed;
  bool blocking;                // It is one of the buffer's `blockers`.
  const tl_lane *freed_before;  // If freed: NULL, or an in-order lane on which later work comes
                                // after the free.
} tl_use;

// Uses never move: chunk i holds TL_FIRST_USE_CHUNK << i of them.
enum { TL_FIRST_USE_CHUNK = 4, TL_USE_CHUNKS = 28 };

struct tl_use_set {
  // The recorder's, and immutable from the first tl_use_set_admit() until the set is cleared.
  tl_use *chunks[TL_USE_CHUNKS];
  uint32_t count, capacity;
  // Sets are numbered in the order in which they get their first buffer; an empty one may have 0.
  // A buffer whose `newest_set` is lower cannot be in this set, which saves most look-ups.
  uint64_t serial;
  uint32_t *index;               // A hash table from buffer to 1 + its number.
  uint32_t index_size, indexed;  // It is brought up to date only when it is needed.
  tl_fences alloc_fences;        // Of the buffers that were bound when they were added.
  uint8_t traits;                // Every tl_traits that one of the buffers may have.

  tl_spinlock lock;  // Guards the rest.
  uint32_t unbound, failed, blocking;
  _Atomic uint32_t freed;
  tl_fences late_alloc_fences;  // Of the others. Immutable once none is unbound.
  tl_dlist waiters;             // Of tl_waiter: submissions that are parked on unbound buffers.
  size_t pending;               // Submissions that have begun and not ended.
  tl_fences ends;
};

static inline tl_use *tl_use_at(const tl_use_set *set, uint32_t number) {
  const uint64_t shifted = (uint64_t)number + TL_FIRST_USE_CHUNK;
  const uint64_t top = 63 ^ (uint64_t)__builtin_clzll(shifted);
  return &set->chunks[top - (unsigned)__builtin_ctz(TL_FIRST_USE_CHUNK)]
                     [shifted ^ UINT64_C(1) << top];
}

static inline bool tl_use_is_temporary(const tl_use *use) { return use->allocates && use->frees; }

// `set` is zeroed.
void tl_use_set_init(tl_use_set *set);
void tl_use_set_destroy(tl_use_set *set);

// NULL if the set does not reference the buffer. Only the recorder may ask.
tl_use *tl_use_set_find(tl_use_set *set, const tl_buffer *buffer);

// Adds a buffer that is new to the set, which has room for it. The caller holds the buffer's lock.
static TL_ALWAYS_INLINE tl_use *tl_use_set_link(tl_use_set *set, tl_buffer *buffer) {
  tl_use *use = tl_use_at(set, set->count++);
  use->buffer = buffer;
  use->allocates = use->frees = use->is_parameter = use->written = false;
  use->unbound = use->failed = use->freed = use->blocking = false;
  tl_dlist_append(&buffer->references, &use->link);
  buffer->newest_set = tl_max(buffer->newest_set, set->serial);
  set->traits |= buffer->traits;
  tl_fences_add(&set->alloc_fences, buffer->alloc_fence);
  return use;
}

// tl_use_set_add() for any buffer, whose lock the caller holds.
tl_status tl_use_set_add_slowly(tl_use_set *set, tl_buffer *buffer, bool allocates,
                                tl_use **out_use);

// Gives the buffer's use, adding it if it is new. Refuses a buffer that has been freed.
// `allocates` says that this list holds the buffer's alloc.
static TL_ALWAYS_INLINE tl_status tl_use_set_add(tl_use_set *set, tl_buffer *buffer, bool allocates,
                                                 tl_use **out_use) {
  tl_status status = TL_OK;
  tl_spin_lock(&buffer->lock);
  if (TL_LIKELY(buffer->newest_set < set->serial && set->count < set->capacity &&
                buffer->state == TL_BUFFER_BOUND)) {
    *out_use = tl_use_set_link(set, buffer);
  } else {
    tl_use *use = NULL;  // A local of its own lets the caller's stay in a register.
    status = tl_use_set_add_slowly(set, buffer, allocates, &use);
    *out_use = use;
  }
  tl_spin_unlock(&buffer->lock);
  return status;
}

// Notes that the list frees the buffer. If it allocates it too, no other list may have referenced
// it.
tl_status tl_use_set_add_free(tl_use *use);

// Forgets the uses from `count` on; with 0 the set is as new. No submission is pending.
void tl_use_set_truncate(tl_use_set *set, uint32_t count);

// Adds a buffer that is new and unbound as one that stands for others, and no other list may
// reference.
tl_status tl_use_set_add_parameter(tl_use_set *set, tl_buffer *buffer, uint32_t number);

bool tl_use_set_has_unbound(tl_use_set *set);

// Begins a submission, unless a buffer has been freed.
// `out_ready` says that every buffer is bound, so there is nothing to await.
tl_status tl_use_set_admit(tl_use_set *set, bool *out_ready);

// Notifies the waiter of an admitted submission, perhaps within this call, once every buffer is
// bound or one has failed.
void tl_use_set_await(tl_use_set *set, tl_waiter *waiter);

// Orders the lane after the allocs, for a submission that has been notified. Fails if the lane is
// already past a free of one of the buffers.
tl_status tl_use_set_stream_wait(tl_use_set *set, tl_lane *lane);

// Ends a submission, whose uses all come before `fence`. The waiter's link is initialised.
void tl_use_set_end(tl_use_set *set, tl_waiter *waiter, tl_fence fence);

// For the buffer, which is locked: it has been bound or has failed, or it has been freed.
void tl_use_resolve(tl_use *use);
void tl_use_freed(tl_use *use, const tl_free_site *site);

#endif  // POOL_BUFFER_USE_SET_H_
