#include "tests/shim/min_heap.h"

#include <stdlib.h>

#include "base/min_heap.h"

struct shim_heap {
  tl_min_heap heap;
  tl_heap_node nodes[];
};

shim_heap *shim_heap_create(size_t node_count) {
  return calloc(1, sizeof(shim_heap) + node_count * sizeof(tl_heap_node));
}

void shim_heap_destroy(shim_heap *heap) { free(heap); }

void shim_heap_insert(shim_heap *heap, size_t node, uint64_t key) {
  heap->nodes[node].key = key;
  tl_min_heap_insert(&heap->heap, &heap->nodes[node]);
}

void shim_heap_remove(shim_heap *heap, size_t node) {
  tl_min_heap_remove(&heap->heap, &heap->nodes[node]);
}

bool shim_heap_pop(shim_heap *heap, uint64_t limit, size_t *out_node) {
  const tl_heap_node *node = tl_min_heap_pop(&heap->heap, limit);
  if (node) {
    *out_node = (size_t)(node - heap->nodes);
  }
  return node != NULL;
}
