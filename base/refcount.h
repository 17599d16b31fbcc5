// Atomic reference counts.
#ifndef BASE_REFCOUNT_H_
#define BASE_REFCOUNT_H_

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef atomic_size_t tl_refcount;

static inline void tl_ref(tl_refcount *refs) {
  atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

// True if that was the last reference.
static inline bool tl_unref(tl_refcount *refs) {
  return atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

// The same, for an object that no registry can hand out: its only holder needs no atomic operation.
static inline bool tl_unref_private(tl_refcount *refs) {
  return atomic_load_explicit(refs, memory_order_acquire) == 1 || tl_unref(refs);
}

// For an object found in a registry that does not own it. False if it is being destroyed.
static inline bool tl_try_ref(tl_refcount *refs) {
  size_t count = atomic_load_explicit(refs, memory_order_relaxed);
  while (count != 0) {
    if (atomic_compare_exchange_weak(refs, &count, count + 1)) {
      return true;
    }
  }
  return false;
}

#endif  // BASE_REFCOUNT_H_
