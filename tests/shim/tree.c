#include "tests/shim/tree.h"

#include <stdlib.h>

#include "base/tree.h"

struct shim_tree {
  tl_tree tree;
  size_t count;
  tl_tree_node nodes[];
};

shim_tree *shim_tree_create(size_t node_count) {
  shim_tree *tree = calloc(1, sizeof(shim_tree) + node_count * sizeof(tl_tree_node));
  if (tree) {
    tree->count = node_count;
  }
  return tree;
}

void shim_tree_destroy(shim_tree *tree) { free(tree); }

void shim_tree_insert(shim_tree *tree, size_t node, uint64_t key, uint32_t weight) {
  tree->nodes[node] = (tl_tree_node){.key = key, .weight = weight};
  tl_tree_insert(&tree->tree, &tree->nodes[node]);
}

void shim_tree_remove(shim_tree *tree, size_t node) {
  tl_tree_remove(&tree->tree, &tree->nodes[node]);
}

void shim_tree_set_weight(shim_tree *tree, size_t node, uint32_t weight) {
  tl_tree_set_weight(&tree->nodes[node], weight);
}

static size_t index_of(const shim_tree *tree, const tl_tree_node *node) {
  return node ? (size_t)(node - tree->nodes) : tree->count;
}

size_t shim_tree_first_from(const shim_tree *tree, uint64_t key) {
  return index_of(tree, tl_tree_first_from(&tree->tree, key));
}

size_t shim_tree_last_below(const shim_tree *tree, uint64_t key) {
  return index_of(tree, tl_tree_last_below(&tree->tree, key));
}

size_t shim_tree_next(const shim_tree *tree, size_t node, uint32_t least) {
  return index_of(tree, tl_tree_next(&tree->nodes[node], least));
}

size_t shim_tree_depth(const shim_tree *tree, size_t node) {
  size_t depth = 0;
  for (const tl_tree_node *above = tree->nodes[node].parent; above; above = above->parent) {
    ++depth;
  }
  return depth;
}
