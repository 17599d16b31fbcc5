// Tracks the locks that a thread holds and that other queues need, so that the emulator can report
// a blocking driver call under one. Until the emulator starts, a lock pays one untaken branch.
//
// Every tl_spinlock is tracked, and every mutex that is taken by tl_mutex_lock(). A mutex that only
// one queue or one call needs may use the pthread functions. Never mix the two on one mutex.
#ifndef BASE_LOCK_CHECK_H_
#define BASE_LOCK_CHECK_H_

#include <pthread.h>
#include <stdatomic.h>

// Set once, by the emulator.
__attribute__((visibility("hidden"))) extern atomic_bool tl_locks_are_tracked;

// `site` says where the lock was taken. NULL means that it is being released.
__attribute__((cold)) void tl_track_lock_slowly(const void *lock, const char *site);

static inline void tl_track_lock(const void *lock, const char *site) {
  if (__builtin_expect(atomic_load_explicit(&tl_locks_are_tracked, memory_order_relaxed), 0)) {
    tl_track_lock_slowly(lock, site);
  }
}

// Where this thread took the newest tracked lock that it holds, or NULL.
const char *tl_held_lock_site(void);

#define TL_TEXT_OF(token) #token
#define TL_SITE_AT(line) __FILE__ ":" TL_TEXT_OF(line)
#define TL_SITE TL_SITE_AT(__LINE__)

static inline void tl_mutex_lock_at(pthread_mutex_t *mutex, const char *site) {
  pthread_mutex_lock(mutex);
  tl_track_lock(mutex, site);
}

#define tl_mutex_lock(mutex) tl_mutex_lock_at((mutex), TL_SITE)

static inline void tl_mutex_unlock(pthread_mutex_t *mutex) {
  tl_track_lock(mutex, NULL);
  pthread_mutex_unlock(mutex);
}

#endif  // BASE_LOCK_CHECK_H_
