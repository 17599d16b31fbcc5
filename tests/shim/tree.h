// base/tree.h for C++: a tree with a fixed set of nodes, which are known by their indices. A search
// gives the number of nodes if it finds none.
#ifndef TESTS_SHIM_TREE_H_
#define TESTS_SHIM_TREE_H_

#include "tideline/types.h"

typedef struct shim_tree shim_tree;

TL_API shim_tree *shim_tree_create(size_t node_count);
TL_API void shim_tree_destroy(shim_tree *tree);
TL_API void shim_tree_insert(shim_tree *tree, size_t node, uint64_t key, uint32_t weight);
TL_API void shim_tree_remove(shim_tree *tree, size_t node);
TL_API void shim_tree_set_weight(shim_tree *tree, size_t node, uint32_t weight);
TL_API size_t shim_tree_first_from(const shim_tree *tree, uint64_t key);
TL_API size_t shim_tree_last_below(const shim_tree *tree, uint64_t key);
TL_API size_t shim_tree_next(const shim_tree *tree, size_t node, uint32_t least);

// The steps from the node to the root.
TL_API size_t shim_tree_depth(const shim_tree *tree, size_t node);

#endif  // TESTS_SHIM_TREE_H_
