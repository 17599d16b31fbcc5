// Host allocation. The library allocates only through here, so that tests can count and fail it.
#ifndef BASE_ALLOC_H_
#define BASE_ALLOC_H_

#include "base/status.h"

void *tl_malloc(size_t size);
void *tl_calloc(size_t count, size_t size);
void tl_free(void *memory);

enum { TL_HUGE_PAGE = 2 << 20 };

// Zeroed memory that is aligned to its size, a power of two. TL_HUGE_PAGE bytes ask for such a
// page.
void *tl_calloc_aligned(size_t size);

#define TL_NO_HOST_MEMORY(what) TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for %s", (what))

// Grows the array whose pointer is at `array` to hold at least `count` items. New items are not
// initialised. On failure the array is unchanged.
tl_status tl_grow(void *array, size_t *capacity, size_t count, size_t item_size);

#define TL_RESERVE(array, capacity, count) \
  ((count) <= (capacity) ? TL_OK : tl_grow((void *)&(array), &(capacity), (count), sizeof *(array)))

// The same with no room to spare, for arrays of which there are many, and which rarely grow.
tl_status tl_grow_exactly(void *array, size_t *capacity, size_t count, size_t item_size);

#define TL_RESERVE_EXACTLY(array, capacity, count) \
  ((count) <= (capacity)                           \
       ? TL_OK                                     \
       : tl_grow_exactly((void *)&(array), &(capacity), (count), sizeof *(array)))

// Asked before each allocation, from any thread; true fails it. NULL removes the hook.
void tl_set_alloc_hook(bool (*should_fail)(void));
bool tl_alloc_is_refused(void);  // Asks it.

#endif  // BASE_ALLOC_H_
