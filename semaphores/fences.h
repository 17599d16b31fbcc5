// A set of fences with at most one for each lane: the last uses of some memory.
#ifndef SEMAPHORES_FENCES_H_
#define SEMAPHORES_FENCES_H_

#include "base/alloc.h"
#include "base/math.h"
#include "semaphores/lane.h"

enum { TL_INLINE_FENCES = 2 };

// Zero is empty, and a set may be moved by assignment. Its owner guards it.
typedef struct tl_fences {
  uint32_t count, capacity;  // The capacity is 0 while they are inline.
  union {
    tl_fence few[TL_INLINE_FENCES];
    tl_fence *many;
  };
} tl_fences;

static inline const tl_fence *tl_fences_items(const tl_fences *fences) {
  return fences->capacity ? fences->many : fences->few;
}

// Cannot fail, since freeing depends on it: with no host memory it waits for the fence instead.
void tl_fences_add_slowly(tl_fences *fences, tl_fence fence);

// Adds the fence only if that is quick, because its lane is the first one's.
static inline bool tl_fences_raise(tl_fences *fences, tl_fence fence) {
  if (fences->count && !fences->capacity && fences->few[0].lane == fence.lane) {
    fences->few[0].ticket = tl_max(fences->few[0].ticket, fence.ticket);
    return true;
  }
  return false;
}

static inline void tl_fences_add(tl_fences *fences, tl_fence fence) {
  if (!tl_fences_raise(fences, fence) && !tl_fence_seen(fence)) {
    tl_fences_add_slowly(fences, fence);
  }
}

static inline void tl_fences_merge(tl_fences *fences, const tl_fences *more) {
  for (uint32_t i = 0; i < more->count; ++i) {
    tl_fences_add(fences, tl_fences_items(more)[i]);
  }
}

static inline void tl_fences_clear(tl_fences *fences) {
  if (fences->capacity) {
    tl_free(fences->many);
  }
  fences->count = fences->capacity = 0;
}

// tl_lane_is_after(), tl_lane_stream_wait() and tl_fence_wait() for every fence.
bool tl_fences_precede(const tl_fences *fences, const tl_lane *lane);
tl_status tl_fences_stream_wait(const tl_fences *fences, tl_lane *lane);
tl_status tl_fences_wait(const tl_fences *fences);

// tl_fence_poll_once() for every fence. On a lost device nothing runs any more, so all count as
// completed.
bool tl_fences_poll(const tl_fences *fences, tl_fence *busy);

// For a wait that is only worth trying: this thread may be the one that has to end a capture.
void tl_fences_wait_unless_captured(const tl_fences *fences);

#endif  // SEMAPHORES_FENCES_H_
