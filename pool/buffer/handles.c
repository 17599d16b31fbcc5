#include "pool/buffer/handles.h"

#include <pthread.h>

#include "base/alloc.h"
#include "base/inline.h"
#include "base/math.h"
#include "base/spinlock.h"

#ifdef __SANITIZE_ADDRESS__
enum { CHECKED = true };  // The sanitizer has to see each handle, to find leaks and late uses.
#else
enum { CHECKED = false };
#endif

enum { BATCH = 32, FIRST_RUN_BYTES = 16 << 10 };

typedef struct spare {
  struct spare *next;
} spare;

typedef struct spares {
  spare *first;
  size_t count;
} spares;

static _Thread_local spares own;
static _Thread_local bool exit_is_watched;

static tl_spinlock lock;  // Guards these.
static spares shared;
static spare *runs;  // Each starts with the link to the one before.
static size_t next_run_bytes = FIRST_RUN_BYTES;

static pthread_key_t exit_key;  // Never deleted: a library that has opened a device stays loaded.
static bool has_exit_key;

static TL_ALWAYS_INLINE void push(spares *list, spare *item) {
  item->next = list->first;
  list->first = item;
  ++list->count;
}

static TL_ALWAYS_INLINE spare *pop(spares *list) {
  spare *item = list->first;
  list->first = item->next;
  --list->count;
  return item;
}

static void move(spares *from, spares *to, size_t most) {
  for (; most > 0 && from->first; --most) {
    push(to, pop(from));
  }
}

static TL_NEVER_INLINE void share(size_t count) {
  tl_spin_lock(&lock);
  move(&own, &shared, count);
  tl_spin_unlock(&lock);
}

static void on_thread_exit(void *unused) {
  (void)unused;
  exit_is_watched = false;
  share(own.count);
}

static void make_key(void) { has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0; }

static TL_NEVER_INLINE void watch_exit(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_key);
  exit_is_watched = true;
  if (has_exit_key) {
    (void)pthread_setspecific(exit_key, &own);
  }
}

static void add_run(void) {
  char *run = tl_calloc_aligned(next_run_bytes);
  if (!run) {
    return;
  }
  ((spare *)run)->next = runs;
  runs = (spare *)run;
  for (size_t at = TL_HANDLE_BYTES; at + TL_HANDLE_BYTES <= next_run_bytes; at += TL_HANDLE_BYTES) {
    push(&shared, (spare *)(run + at));
  }
  next_run_bytes = tl_min(2 * next_run_bytes, TL_HUGE_PAGE);
}

static TL_NEVER_INLINE bool refill(void) {
  watch_exit();
  tl_spin_lock(&lock);
  if (!shared.first) {
    add_run();
  }
  move(&shared, &own, BATCH);
  tl_spin_unlock(&lock);
  return own.first != NULL;
}

void *tl_handle_alloc(void) {
  if (CHECKED) {
    return tl_malloc(TL_HANDLE_BYTES);
  }
  return !tl_alloc_is_refused() && (own.first || refill()) ? pop(&own) : NULL;
}

void tl_handle_free(void *handle) {
  if (CHECKED) {
    tl_free(handle);
    return;
  }
  push(&own, handle);
  if (!exit_is_watched) {
    watch_exit();
  }
  if (own.count > 2 * (size_t)BATCH) {
    share(BATCH);
  }
}
