// A buffer: a handle, the block that it is bound to, and the lists that reference it.
#ifndef POOL_BUFFER_BUFFER_H_
#define POOL_BUFFER_BUFFER_H_

#include "base/spinlock.h"
#include "pool/core/pool.h"

typedef struct tl_use_set tl_use_set;

typedef enum tl_buffer_state {
  TL_BUFFER_UNBOUND,    // Its alloc is in a list, and has not been issued.
  TL_BUFFER_BOUND,      // It has its memory.
  TL_BUFFER_FAILED,     // Its alloc will never be issued.
  TL_BUFFER_FREED,      // Its memory is gone, or goes when `blockers` is zero.
  TL_BUFFER_TEMPORARY,  // Its list frees it too, and each submission binds its own.
  TL_BUFFER_PARAMETER,  // It stands for the buffer that its list binds to it.
} tl_buffer_state;

// It lives until `dropped` is set, no use set references it, and it has no blockers.
struct tl_buffer {
  tl_refcount refs;  // The caller's references.
  uint64_t size;
  const tl_lanes *device;  // Only a block of a pool keeps it alive.
  char *_Atomic label;     // Set once.

  // A view is only these: the buffer that it retains, which is no view, and its offset there.
  tl_buffer *viewed;
  uint64_t view_offset;

  _Atomic uint64_t resident;  // See residency.h.
  uint8_t traits;             // tl_traits. Set before the handle is given out, and 0 in a view.
  bool is_address_space;      // Set before the handle is given out.

  // Guards the rest. Taken before a use set's lock and a heap's.
  tl_spinlock lock;
  _Atomic uint8_t state;  // tl_buffer_state. Storing BOUND or FAILED publishes the fields for it.
  bool dropped;
  bool free_submitted;  // A free has been submitted, and not yet issued or failed.
  uint16_t lane_index;  // Of the queue that allocated the block, which may not be the heap's.
  uint32_t blockers;    // Parked work, and callers' graphs, that hold the memory back.
  uint64_t address;
  tl_block *block;  // NULL for zero bytes of a pool.
  // Frees a block that no pool owns, as tl_pool_free_block() does. Otherwise NULL.
  void (*release_block)(tl_block *block, tl_fences *uses);
  tl_heap *heap;         // The block's, unless it is imported.
  tl_fence alloc_fence;  // Other lanes wait for this before they use the memory.
  tl_fences
      uses;  // The last uses that no use set stands for. Only a block keeps their lanes alive.
  tl_error *error;
  tl_dlist references;  // Of tl_use.
  uint64_t newest_set;  // The highest serial of any use set that has ever had it, or 0.
};

_Static_assert(sizeof(tl_buffer) <= 192, "a buffer is no larger than three cache lines");

// The buffer that has the memory. Everything below but tl_buffer_release_deferred() takes only such
// a one.
static inline tl_buffer *tl_buffer_root(tl_buffer *buffer) {
  return buffer->viewed ? buffer->viewed : buffer;
}

// Where a buffer or a view starts, as far as alignment goes. A pool's memory is always aligned, so
// this is known before the buffer is bound.
static inline uint64_t tl_buffer_skew(tl_buffer *buffer) {
  const tl_buffer *root = tl_buffer_root(buffer);
  return buffer->view_offset +
         (root->traits & TL_TRAIT_IMPORTED ? root->address % TL_BUFFER_ALIGNMENT : 0);
}

// "the buffer 'label' of 64 bytes", for messages.
typedef struct tl_buffer_name {
  char text[TL_LABEL_SIZE + 48];
} tl_buffer_name;
tl_buffer_name tl_buffer_describe(const tl_buffer *buffer);

// Refuses a view, a parameter and the address space, which cannot be freed.
tl_status tl_buffer_check_freeable(const tl_buffer *buffer);

// A buffer that is bound at once on `lane`, with one reference.
tl_status tl_buffer_alloc(tl_pool *pool, tl_lane *lane, uint64_t size, tl_buffer **out_buffer);

// An unbound buffer with one reference. NULL with no host memory.
tl_buffer *tl_buffer_new(const tl_lanes *device, uint64_t size);

// The buffer whose offsets are addresses. It is bound, and has no block. NULL with no host memory.
tl_buffer *tl_buffer_new_address_space(const tl_lanes *device);

// Safe under any lock but the buffer's own.
void tl_buffer_release_deferred(tl_buffer *buffer);

// Issues the alloc of an unbound buffer on `lane`, and wakes the work that is parked on it.
tl_status tl_buffer_bind(tl_buffer *buffer, tl_pool *pool, tl_lane *lane);

// For a buffer that was bound on the helper lane, in place of this one.
void tl_buffer_set_lane(tl_buffer *buffer, tl_lane *lane);

// Fails the buffer if it is still unbound, and the work that is parked on it.
void tl_buffer_fail(tl_buffer *buffer, tl_error *error);

// Notes that a free has been submitted, which is refused if one already has; or that it has failed.
tl_status tl_buffer_reserve_free(tl_buffer *buffer);
void tl_buffer_revoke_free(tl_buffer *buffer);

// Where a free is issued.
typedef struct tl_free_site {
  tl_lane *lane;
  bool in_order;
  const tl_use_set
      *set;  // The one of the free's list, which has reserved it. NULL for a direct call.
} tl_free_site;

// Issues the free of a bound buffer. Gives TL_NOT_READY for an unbound one, and the error of any
// other. A free that was reserved cannot fail.
tl_status tl_buffer_free(tl_buffer *buffer, const tl_free_site *site);

// Adds everything that is on the lane's stream now to the buffer's uses.
tl_status tl_buffer_add_use(tl_buffer *buffer, tl_lane *lane);

// Keeps the buffer's memory in place, through any free, until the capture's graph is gone.
tl_status tl_buffer_hold(tl_buffer *buffer, tl_capture *capture);

// For use sets, with the buffer locked.
void tl_buffer_fail_locked(tl_buffer *buffer, tl_error *error);
tl_status tl_buffer_refuse_locked(const tl_buffer *buffer);  // The error for its state.

// Frees its memory if it has been freed or dropped and nothing holds it back, and then its handle
// too if nothing can reach it.
void tl_buffer_unlock_and_free_if_unused(tl_buffer *buffer);

#endif  // POOL_BUFFER_BUFFER_H_
