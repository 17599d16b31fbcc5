#include "base/spinlock.h"

#include "base/inline.h"

TL_NEVER_INLINE void tl_spin_lock_slowly(tl_spinlock *lock) {
  for (unsigned attempt = 0; !tl_spin_try_lock(lock);) {
    while (atomic_load_explicit(lock, memory_order_relaxed)) {
      tl_back_off(attempt++);
    }
  }
}
