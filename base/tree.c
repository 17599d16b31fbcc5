#include "base/tree.h"

#include <stdbool.h>
#include <stddef.h>

// A hash of the address, so that the tree is balanced whatever the order of its keys.
static uint64_t priority(const tl_tree_node *node) {
  const uint64_t golden = UINT64_C(0x9E3779B97F4A7C15);
  const uint64_t once = (uintptr_t)node * golden;
  return (once ^ once >> 32) * golden;
}

static void sum_up(tl_tree_node *node) {
  node->most = node->weight;
  for (int side = 0; side < 2; ++side) {
    const tl_tree_node *child = node->child[side];
    node->most = child && child->most > node->most ? child->most : node->most;
  }
}

static void sum_up_to_root(tl_tree_node *node) {
  for (; node; node = node->parent) {
    sum_up(node);
  }
}

// Puts `heir`, which may be NULL, where `node` hangs.
static void replace(tl_tree *tree, const tl_tree_node *node, tl_tree_node *heir) {
  tl_tree_node *parent = node->parent;
  *(parent ? &parent->child[parent->child[1] == node] : &tree->root) = heir;
  if (heir) {
    heir->parent = parent;
  }
}

static void rotate_up(tl_tree *tree, tl_tree_node *node) {
  tl_tree_node *parent = node->parent;
  const bool side = parent->child[1] == node;
  replace(tree, parent, node);
  if ((parent->child[side] = node->child[!side])) {
    parent->child[side]->parent = parent;
  }
  node->child[!side] = parent;
  parent->parent = node;
  sum_up(parent);
}

void tl_tree_insert(tl_tree *tree, tl_tree_node *node) {
  node->child[0] = node->child[1] = node->parent = NULL;
  tl_tree_node **link = &tree->root;
  while (*link) {
    node->parent = *link;
    link = &(*link)->child[node->key >= (*link)->key];
  }
  *link = node;
  while (node->parent && priority(node) > priority(node->parent)) {
    rotate_up(tree, node);
  }
  sum_up_to_root(node);
}

void tl_tree_remove(tl_tree *tree, tl_tree_node *node) {
  while (node->child[0] && node->child[1]) {
    rotate_up(tree, node->child[priority(node->child[1]) > priority(node->child[0])]);
  }
  replace(tree, node, node->child[!node->child[0]]);
  sum_up_to_root(node->parent);
}

void tl_tree_set_weight(tl_tree_node *node, uint32_t weight) {
  node->weight = weight;
  sum_up_to_root(node);
}

// The nearest node on one side of the place just before `key`.
static tl_tree_node *beside(const tl_tree *tree, uint64_t key, bool below) {
  tl_tree_node *found = NULL;
  for (tl_tree_node *node = tree->root; node; node = node->child[node->key < key]) {
    found = (node->key < key) == below ? node : found;
  }
  return found;
}

tl_tree_node *tl_tree_first_from(const tl_tree *tree, uint64_t key) {
  return beside(tree, key, false);
}

tl_tree_node *tl_tree_last_below(const tl_tree *tree, uint64_t key) {
  return beside(tree, key, true);
}

static bool has_weight(const tl_tree_node *subtree, uint32_t least) {
  return subtree && subtree->most >= least;
}

tl_tree_node *tl_tree_next(const tl_tree_node *node, uint32_t least) {
  while (!has_weight(node->child[1], least)) {
    while (node->parent && node->parent->child[1] == node) {
      node = node->parent;
    }
    if (!node->parent || node->parent->weight >= least) {
      return node->parent;
    }
    node = node->parent;
  }
  tl_tree_node *first = node->child[1];
  while (has_weight(first->child[0], least) || first->weight < least) {
    first = first->child[!has_weight(first->child[0], least)];
  }
  return first;
}
