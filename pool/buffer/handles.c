#include "pool/buffer/handles.h"

#include <pthread.h>

#include "base/alloc.h"

#ifdef __SANITIZE_ADDRESS__
enum { MOST_SPARES = 0 };  // The sanitizer has to see each handle, to find leaks and late uses.
#else
enum { MOST_SPARES = 1024 };
#endif

typedef struct spare {
  struct spare *next;
} spare;

static _Thread_local struct {
  spare *first;
  int room;  // 0 until the thread's exit is watched.
  bool watched;
} own;

static pthread_key_t exit_key;  // Never deleted: a library that has opened a device stays loaded.
static bool has_exit_key;

static void on_thread_exit(void *unused) {
  (void)unused;
  own.room = 0;
  for (spare *next = NULL; own.first; own.first = next) {
    next = own.first->next;
    tl_free(own.first);
  }
}

static void make_key(void) { has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0; }

static TL_NEVER_INLINE void free_slowly(void *handle) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!own.watched) {
    pthread_once(&once, make_key);
    own.watched = true;
    own.room = has_exit_key && pthread_setspecific(exit_key, &own) == 0 ? MOST_SPARES : 0;
  }
  tl_free(handle);
}

void *tl_handle_alloc(size_t size) {
  spare *handle = own.first;
  if (!handle) {
    return tl_malloc(size);
  }
  if (tl_alloc_is_refused()) {
    return NULL;
  }
  own.first = handle->next;
  ++own.room;
  return handle;
}

void tl_handle_free(void *handle) {
  if (own.room == 0) {
    free_slowly(handle);
    return;
  }
  ((spare *)handle)->next = own.first;
  own.first = handle;
  --own.room;
}
