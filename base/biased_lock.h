// A spin lock that costs next to nothing while one thread keeps using its object.
//
// Such a thread *lends* the lock to its **guard**, one of a fixed set of spin locks. Whoever holds
// a guard then holds every lock that is lent to it, so one atomic operation covers any number of
// objects. Taking a lock in the ordinary way ends its loan. A guard comes after every biased lock
// in the order of locks, and no thread holds two guards.
#ifndef BASE_BIASED_LOCK_H_
#define BASE_BIASED_LOCK_H_

#include <stdint.h>

#include "base/spinlock.h"

// A guard's number. 0 is none. Threads share guards when there are more of them.
typedef uint8_t tl_guard;
enum { TL_GUARD_COUNT = 64 };

// Zero is unlocked, and not lent.
typedef struct tl_biased_lock {
  tl_spinlock own;
  _Atomic tl_guard lent_to;  // Set with `own` held, and cleared with that guard held too.
  tl_guard last_offer;       // Guarded by `own`.
} tl_biased_lock;

typedef struct tl_guard_line {
  _Alignas(128) tl_spinlock lock;  // Cache lines travel in pairs.
} tl_guard_line;
extern tl_guard_line tl_guards[1 + TL_GUARD_COUNT];

tl_guard tl_guard_of_thread(void);

static inline void tl_guard_enter(tl_guard guard) { tl_spin_lock(&tl_guards[guard].lock); }
static inline void tl_guard_leave(tl_guard guard) { tl_spin_unlock(&tl_guards[guard].lock); }

// Only a hint, unless the answer is a guard that the caller holds.
static inline tl_guard tl_biased_guard(const tl_biased_lock *lock) {
  return atomic_load_explicit(&lock->lent_to, memory_order_acquire);
}

// Enters the guard that the lock is lent to, and gives it. 0 if there is none.
static inline tl_guard tl_biased_enter(const tl_biased_lock *lock) {
  const tl_guard guard = tl_biased_guard(lock);
  if (guard) {
    tl_guard_enter(guard);
    if (tl_biased_guard(lock) == guard) {
      return guard;
    }
    tl_guard_leave(guard);
  }
  return 0;
}

void tl_biased_end_loan(tl_biased_lock *lock);

static inline void tl_biased_take(tl_biased_lock *lock) {
  tl_spin_lock(&lock->own);
  if (tl_biased_guard(lock)) {
    tl_biased_end_loan(lock);
  }
}

static inline void tl_biased_give(tl_biased_lock *lock) { tl_spin_unlock(&lock->own); }

// Gives the lock up, and lends it if the offer before this one was to the same guard. Ending a loan
// disturbs the guard's thread, so an object that threads take turns with is better off without.
static inline void tl_biased_offer(tl_biased_lock *lock, tl_guard guard) {
  if (lock->last_offer == guard) {
    atomic_store_explicit(&lock->lent_to, guard, memory_order_release);
  }
  lock->last_offer = guard;
  tl_biased_give(lock);
}

#endif  // BASE_BIASED_LOCK_H_
