#include "semaphores/fences.h"

#include <string.h>

#include "base/inline.h"
#include "semaphores/capture.h"

static bool grow(tl_fences *fences) {
  const uint32_t capacity = fences->count * 2;
  tl_fence *many = tl_malloc(capacity * sizeof *many);
  if (!many) {
    return false;
  }
  memcpy(many, tl_fences_items(fences), fences->count * sizeof *many);
  if (fences->capacity) {
    tl_free(fences->many);
  }
  fences->many = many;
  fences->capacity = capacity;
  return true;
}

TL_NEVER_INLINE void tl_fences_add_slowly(tl_fences *fences, tl_fence fence) {
  tl_fence *items = (tl_fence *)tl_fences_items(fences);
  tl_fence *stale = NULL;
  for (uint32_t i = 0; i < fences->count; ++i) {
    if (items[i].lane == fence.lane) {
      items[i].ticket = tl_max(items[i].ticket, fence.ticket);
      return;
    }
    if (tl_fence_seen(items[i])) {
      stale = &items[i];
    }
  }
  if (stale) {
    *stale = fence;
  } else if (fences->count < tl_max(fences->capacity, TL_INLINE_FENCES) || grow(fences)) {
    ((tl_fence *)tl_fences_items(fences))[fences->count++] = fence;
  } else {
    (void)tl_fence_wait(fence, TL_FOREVER);
  }
}

bool tl_fences_precede(const tl_fences *fences, const tl_lane *lane) {
  for (uint32_t i = 0; i < fences->count; ++i) {
    if (!tl_lane_is_after(lane, tl_fences_items(fences)[i])) {
      return false;
    }
  }
  return true;
}

tl_status tl_fences_stream_wait(const tl_fences *fences, tl_lane *lane) {
  for (uint32_t i = 0; i < fences->count; ++i) {
    TL_TRY(tl_lane_stream_wait(lane, tl_fences_items(fences)[i]));
  }
  return TL_OK;
}

bool tl_fences_poll(const tl_fences *fences, tl_fence *busy) {
  for (uint32_t i = 0; i < fences->count; ++i) {
    const tl_fence fence = tl_fences_items(fences)[i];
    if (!tl_fence_poll_once(fence, busy) && !fence.lane->context->lost) {
      return false;
    }
  }
  return true;
}

tl_status tl_fences_wait(const tl_fences *fences) {
  for (uint32_t i = 0; i < fences->count; ++i) {
    TL_TRY(tl_fence_wait(tl_fences_items(fences)[i], TL_FOREVER));
  }
  return TL_OK;
}

void tl_fences_wait_unless_captured(const tl_fences *fences) {
  for (uint32_t i = 0; i < fences->count; ++i) {
    if (!tl_fence_is_behind_capture(tl_fences_items(fences)[i])) {
      (void)tl_fence_wait(tl_fences_items(fences)[i], TL_FOREVER);
    }
  }
}
