// Counts the locks that a thread holds and that other queues need, so that the emulator can report
// a blocking driver call under one. Until the emulator starts, a lock pays one untaken branch.
//
// A mutex that only one queue or one call needs uses the pthread functions. Never mix the two.
#ifndef BASE_LOCK_CHECK_H_
#define BASE_LOCK_CHECK_H_

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

// Set once, by the emulator.
__attribute__((visibility("hidden"))) extern atomic_bool tl_locks_are_counted;

__attribute__((cold)) void tl_count_lock_slowly(int change);

static inline void tl_count_lock(int change) {
  if (__builtin_expect(atomic_load_explicit(&tl_locks_are_counted, memory_order_relaxed), 0)) {
    tl_count_lock_slowly(change);
  }
}

bool tl_holds_shared_lock(void);

static inline void tl_mutex_lock(pthread_mutex_t *mutex) {
  pthread_mutex_lock(mutex);
  tl_count_lock(1);
}

static inline void tl_mutex_unlock(pthread_mutex_t *mutex) {
  tl_count_lock(-1);
  pthread_mutex_unlock(mutex);
}

#endif  // BASE_LOCK_CHECK_H_
