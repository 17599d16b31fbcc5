// A lock for short sections on hot paths: one atomic operation, where a mutex takes two. Zero is
// unlocked.
#ifndef BASE_SPINLOCK_H_
#define BASE_SPINLOCK_H_

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "base/lock_check.h"

typedef atomic_bool tl_spinlock;

// One step of a wait for another thread's short section. It ends up sleeping, so that a real-time
// waiter cannot starve that thread.
static inline void tl_back_off(unsigned attempt) {
  if (attempt >= 256) {
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
  } else if (attempt >= 64) {
    sched_yield();
  }
}

// These three are for a lock that only one queue needs. The others count it: see lock_check.h.
static inline bool tl_spin_try_acquire(tl_spinlock *lock) {
  return !atomic_exchange_explicit(lock, true, memory_order_acquire);
}

void tl_spin_acquire_slowly(tl_spinlock *lock);

static inline void tl_spin_acquire(tl_spinlock *lock) {
  if (__builtin_expect(!tl_spin_try_acquire(lock), 0)) {
    tl_spin_acquire_slowly(lock);
  }
}

static inline void tl_spin_release(tl_spinlock *lock) {
  atomic_store_explicit(lock, false, memory_order_release);
}

static inline bool tl_spin_try_lock(tl_spinlock *lock) {
  const bool locked = tl_spin_try_acquire(lock);
  tl_count_lock(locked);
  return locked;
}

static inline void tl_spin_lock(tl_spinlock *lock) {
  tl_spin_acquire(lock);
  tl_count_lock(1);
}

static inline void tl_spin_unlock(tl_spinlock *lock) {
  tl_spin_release(lock);
  tl_count_lock(-1);
}

#endif  // BASE_SPINLOCK_H_
