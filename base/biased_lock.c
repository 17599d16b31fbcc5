#include "base/biased_lock.h"

tl_guard_line tl_guards[1 + TL_GUARD_COUNT];

tl_guard tl_guard_of_thread(void) {
  static atomic_uint threads;
  static _Thread_local tl_guard guard;
  if (!guard) {
    guard = 1 + atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed) % TL_GUARD_COUNT;
  }
  return guard;
}

void tl_biased_end_loan(tl_biased_lock *lock) {
  const tl_guard guard = tl_biased_guard(lock);
  tl_guard_enter(guard);
  atomic_store_explicit(&lock->lent_to, 0, memory_order_relaxed);
  tl_guard_leave(guard);
}
