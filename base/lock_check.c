#include "base/lock_check.h"

#include <stddef.h>

enum { MAX_TRACKED = 16 };

atomic_bool tl_locks_are_tracked;

static _Thread_local struct {
  const void *lock;
  const char *site;
} held[MAX_TRACKED];
static _Thread_local size_t held_count;

// A release may find no entry: the lock was taken before tracking began, or the table was full.
void tl_track_lock_slowly(const void *lock, const char *site) {
  size_t kept = 0;
  for (size_t i = 0; i < held_count; ++i) {
    if (held[i].lock != lock) {
      held[kept++] = held[i];
    }
  }
  if (site && kept < MAX_TRACKED) {
    held[kept].lock = lock;
    held[kept++].site = site;
  }
  held_count = kept;
}

const char *tl_held_lock_site(void) { return held_count ? held[held_count - 1].site : NULL; }
