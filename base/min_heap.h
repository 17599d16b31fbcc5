// An intrusive min-heap (a pairing heap). It never allocates, and never recurses.
#ifndef BASE_MIN_HEAP_H_
#define BASE_MIN_HEAP_H_

#include <stdint.h>

typedef struct tl_heap_node {
  uint64_t key;
  struct tl_heap_node *child, *sibling;
  struct tl_heap_node *back;  // The previous sibling, or the parent of a first child.
} tl_heap_node;

// Zero is empty.
typedef struct tl_min_heap {
  tl_heap_node *least;
} tl_min_heap;

void tl_min_heap_insert(tl_min_heap *heap, tl_heap_node *node);
void tl_min_heap_remove(tl_min_heap *heap, tl_heap_node *node);

// Removes the least node if its key is at most `limit`, and otherwise gives NULL.
tl_heap_node *tl_min_heap_pop(tl_min_heap *heap, uint64_t limit);

// Starting from `least`, this visits every node once, in no order. NULL after the last.
const tl_heap_node *tl_min_heap_next(const tl_min_heap *heap, const tl_heap_node *node);

#endif  // BASE_MIN_HEAP_H_
