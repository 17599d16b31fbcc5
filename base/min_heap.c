#include "base/min_heap.h"

#include <stddef.h>

// Joins two trees, ignoring the siblings of their roots.
static tl_heap_node *meld(tl_heap_node *a, tl_heap_node *b) {
  if (!a || !b) {
    return a ? a : b;
  }
  tl_heap_node *root = b->key < a->key ? b : a;
  tl_heap_node *other = root == a ? b : a;
  other->sibling = root->child;
  other->back = root;
  if (root->child) {
    root->child->back = other;
  }
  root->child = other;
  return root;
}

// Melds siblings in pairs from the left, then the pairs from the right.
static tl_heap_node *meld_siblings(tl_heap_node *first) {
  tl_heap_node *pairs = NULL;
  while (first) {
    tl_heap_node *second = first->sibling;
    tl_heap_node *rest = second ? second->sibling : NULL;
    tl_heap_node *pair = meld(first, second);
    pair->sibling = pairs;
    pairs = pair;
    first = rest;
  }
  tl_heap_node *root = NULL;
  while (pairs) {
    tl_heap_node *rest = pairs->sibling;
    root = meld(root, pairs);
    pairs = rest;
  }
  return root;
}

void tl_min_heap_insert(tl_min_heap *heap, tl_heap_node *node) {
  node->child = node->sibling = node->back = NULL;
  heap->least = meld(heap->least, node);
}

void tl_min_heap_remove(tl_min_heap *heap, tl_heap_node *node) {
  tl_heap_node *children = meld_siblings(node->child);
  if (node == heap->least) {
    heap->least = children;
    return;
  }
  if (node->back->child == node) {
    node->back->child = node->sibling;
  } else {
    node->back->sibling = node->sibling;
  }
  if (node->sibling) {
    node->sibling->back = node->back;
  }
  heap->least = meld(heap->least, children);
}

tl_heap_node *tl_min_heap_pop(tl_min_heap *heap, uint64_t limit) {
  tl_heap_node *least = heap->least;
  if (!least || least->key > limit) {
    return NULL;
  }
  tl_min_heap_remove(heap, least);
  return least;
}

const tl_heap_node *tl_min_heap_next(const tl_min_heap *heap, const tl_heap_node *node) {
  if (node->child) {
    return node->child;
  }
  while (node != heap->least && !node->sibling) {
    while (node->back->child != node) {
      node = node->back;
    }
    node = node->back;
  }
  return node == heap->least ? NULL : node->sibling;
}
