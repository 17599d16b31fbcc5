#include "base/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static bool (*_Atomic hook)(void);

void tl_set_alloc_hook(bool (*should_fail)(void)) { atomic_store(&hook, should_fail); }

bool tl_alloc_is_refused(void) {
  bool (*should_fail)(void) = atomic_load_explicit(&hook, memory_order_acquire);
  return should_fail && should_fail();
}

void *tl_malloc(size_t size) { return tl_alloc_is_refused() ? NULL : malloc(size ? size : 1); }

void *tl_calloc(size_t count, size_t size) {
  return tl_alloc_is_refused() ? NULL : calloc(count ? count : 1, size);
}

void *tl_calloc_aligned(size_t size) {
  void *memory = tl_alloc_is_refused() ? NULL : aligned_alloc(size, size);
  if (memory && size == TL_HUGE_PAGE) {
    (void)madvise(memory, size, MADV_HUGEPAGE);
  }
  return memory ? memset(memory, 0, size) : NULL;
}

void tl_free(void *memory) { free(memory); }

tl_status tl_grow_exactly(void *array, size_t *capacity, size_t count, size_t item_size) {
  size_t bytes = 0;
  void *items = NULL;
  memcpy((void *)&items, array, sizeof items);
  if (__builtin_mul_overflow(count, item_size, &bytes) || tl_alloc_is_refused() ||
      !(items = realloc(items, bytes))) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for %zu items of %zu bytes", count,
                   item_size);
  }
  memcpy(array, (void *)&items, sizeof items);
  *capacity = count;
  return TL_OK;
}

tl_status tl_grow(void *array, size_t *capacity, size_t count, size_t item_size) {
  const size_t doubled = *capacity < 4 ? 4 : *capacity * 2;
  return tl_grow_exactly(array, capacity, doubled < count ? count : doubled, item_size);
}
