#include "semaphores/marks.h"

#include <string.h>

#include "base/inline.h"

static bool grow(tl_marks *marks) {
  const uint32_t capacity = marks->count * 2;
  tl_mark *many = tl_malloc(capacity * sizeof *many);
  if (!many) {
    return false;
  }
  memcpy(many, tl_marks_items(marks), marks->count * sizeof *many);
  if (marks->capacity) {
    tl_free(marks->many);
  }
  marks->many = many;
  marks->capacity = capacity;
  return true;
}

TL_NEVER_INLINE void tl_marks_add_slowly(tl_marks *marks, tl_mark mark) {
  tl_mark *items = (tl_mark *)tl_marks_items(marks);
  tl_mark *stale = NULL;
  for (uint32_t i = 0; i < marks->count; ++i) {
    if (items[i].lane == mark.lane) {
      items[i].ticket = tl_max(items[i].ticket, mark.ticket);
      return;
    }
    if (tl_mark_seen(items[i])) {
      stale = &items[i];
    }
  }
  if (stale) {
    *stale = mark;
  } else if (marks->count < tl_max(marks->capacity, TL_INLINE_MARKS) || grow(marks)) {
    ((tl_mark *)tl_marks_items(marks))[marks->count++] = mark;
  } else {
    (void)tl_mark_wait(mark, TL_FOREVER);
  }
}

bool tl_marks_precede(const tl_marks *marks, const tl_lane *lane) {
  for (uint32_t i = 0; i < marks->count; ++i) {
    if (!tl_lane_is_after(lane, tl_marks_items(marks)[i])) {
      return false;
    }
  }
  return true;
}

tl_status tl_marks_follow(const tl_marks *marks, tl_lane *lane) {
  for (uint32_t i = 0; i < marks->count; ++i) {
    TL_TRY(tl_lane_follow(lane, tl_marks_items(marks)[i]));
  }
  return TL_OK;
}

tl_status tl_marks_wait(const tl_marks *marks) {
  for (uint32_t i = 0; i < marks->count; ++i) {
    TL_TRY(tl_mark_wait(tl_marks_items(marks)[i], TL_FOREVER));
  }
  return TL_OK;
}

void tl_marks_wait_unless_captured(const tl_marks *marks) {
  for (uint32_t i = 0; i < marks->count; ++i) {
    if (!tl_lane_is_captured(tl_marks_items(marks)[i].lane)) {
      (void)tl_mark_wait(tl_marks_items(marks)[i], TL_FOREVER);
    }
  }
}
