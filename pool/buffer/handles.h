// The memory of buffer handles. Each thread keeps a few, which makes most allocs and frees cheap.
#ifndef POOL_BUFFER_HANDLES_H_
#define POOL_BUFFER_HANDLES_H_

#include <stddef.h>

// Every call gives the same size. NULL with no host memory.
void *tl_handle_alloc(size_t size);
void tl_handle_free(void *handle);

#endif  // POOL_BUFFER_HANDLES_H_
