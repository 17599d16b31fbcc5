#include "base/spinlock.h"

#include "base/inline.h"

TL_NEVER_INLINE void tl_spin_acquire_slowly(tl_spinlock *lock) {
  for (unsigned attempt = 0; !tl_spin_try_acquire(lock);) {
    while (atomic_load_explicit(lock, memory_order_relaxed)) {
      tl_back_off(attempt++);
    }
  }
}
