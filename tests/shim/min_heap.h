// base/min_heap.h for C++: a heap with a fixed set of nodes, which are known by their indices.
#ifndef TESTS_SHIM_MIN_HEAP_H_
#define TESTS_SHIM_MIN_HEAP_H_

#include "tideline/types.h"

typedef struct shim_heap shim_heap;

TL_API shim_heap *shim_heap_create(size_t node_count);
TL_API void shim_heap_destroy(shim_heap *heap);
TL_API void shim_heap_insert(shim_heap *heap, size_t node, uint64_t key);
TL_API void shim_heap_remove(shim_heap *heap, size_t node);
TL_API bool shim_heap_pop(shim_heap *heap, uint64_t limit, size_t *out_node);

#endif  // TESTS_SHIM_MIN_HEAP_H_
