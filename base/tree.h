// An intrusive ordered tree (a treap). It never allocates, and never recurses.
#ifndef BASE_TREE_H_
#define BASE_TREE_H_

#include <stdint.h>

// Its owner sets `key` and `weight` before the insert. Nodes with equal keys keep their order.
typedef struct tl_tree_node {
  uint64_t key;
  uint32_t weight;
  uint32_t most;  // The highest weight in its subtree.
  struct tl_tree_node *child[2], *parent;
} tl_tree_node;

// Zero is empty.
typedef struct tl_tree {
  tl_tree_node *root;
} tl_tree;

void tl_tree_insert(tl_tree *tree, tl_tree_node *node);
void tl_tree_remove(tl_tree *tree, tl_tree_node *node);
void tl_tree_set_weight(tl_tree_node *node, uint32_t weight);

// The rest give NULL if there is no such node.

// The first whose key is at least `key`, and the last whose key is less.
tl_tree_node *tl_tree_first_from(const tl_tree *tree, uint64_t key);
tl_tree_node *tl_tree_last_below(const tl_tree *tree, uint64_t key);

// The first after `node` whose weight is at least `least`. With 0, that is the next one.
tl_tree_node *tl_tree_next(const tl_tree_node *node, uint32_t least);

#endif  // BASE_TREE_H_
