// A set of marks with at most one for each lane: the last uses of some memory.
#ifndef SEMAPHORES_MARKS_H_
#define SEMAPHORES_MARKS_H_

#include "base/alloc.h"
#include "base/math.h"
#include "semaphores/lane.h"

enum { TL_INLINE_MARKS = 2 };

// Zero is empty, and a set may be moved by assignment. Its owner guards it.
typedef struct tl_marks {
  uint32_t count, capacity;  // The capacity is 0 while they are inline.
  union {
    tl_mark few[TL_INLINE_MARKS];
    tl_mark *many;
  };
} tl_marks;

static inline const tl_mark *tl_marks_items(const tl_marks *marks) {
  return marks->capacity ? marks->many : marks->few;
}

// Cannot fail, since freeing depends on it: with no host memory it waits for the mark instead.
void tl_marks_add_slowly(tl_marks *marks, tl_mark mark);

// Adds the mark only if that is quick, because its lane is the first one's.
static inline bool tl_marks_raise(tl_marks *marks, tl_mark mark) {
  if (marks->count && !marks->capacity && marks->few[0].lane == mark.lane) {
    marks->few[0].ticket = tl_max(marks->few[0].ticket, mark.ticket);
    return true;
  }
  return false;
}

static inline void tl_marks_add(tl_marks *marks, tl_mark mark) {
  if (!tl_marks_raise(marks, mark) && !tl_mark_seen(mark)) {
    tl_marks_add_slowly(marks, mark);
  }
}

static inline void tl_marks_merge(tl_marks *marks, const tl_marks *more) {
  for (uint32_t i = 0; i < more->count; ++i) {
    tl_marks_add(marks, tl_marks_items(more)[i]);
  }
}

static inline void tl_marks_clear(tl_marks *marks) {
  if (marks->capacity) {
    tl_free(marks->many);
  }
  marks->count = marks->capacity = 0;
}

// tl_lane_is_after(), tl_lane_follow() and tl_mark_wait() for every mark.
bool tl_marks_precede(const tl_marks *marks, const tl_lane *lane);
tl_status tl_marks_follow(const tl_marks *marks, tl_lane *lane);
tl_status tl_marks_wait(const tl_marks *marks);

// For a wait that is only worth trying: this thread may be the one that has to end a capture.
void tl_marks_wait_unless_captured(const tl_marks *marks);

#endif  // SEMAPHORES_MARKS_H_
