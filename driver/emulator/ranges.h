// Strided byte ranges, and a tree that finds them by address or by weight.
#ifndef DRIVER_EMULATOR_RANGES_H_
#define DRIVER_EMULATOR_RANGES_H_

#include <stdbool.h>
#include <stdint.h>

// Rows of `width` bytes, `pitch` apart, from `start` to `end`. A dense range is one row. Not empty.
typedef struct emu_range {
  uint64_t start, end, width, pitch;
} emu_range;

static inline emu_range tl_emu_dense(uint64_t start, uint64_t size) {
  return (emu_range){start, start + size, size, size};
}

// False if the range is empty or passes the end of the address space.
bool tl_emu_strided(uint64_t start, uint64_t width, uint64_t rows, uint64_t pitch,
                    emu_range *out_range);

// True if they share a byte, and then gives one.
bool tl_emu_overlap(const emu_range *a, const emu_range *b, uint64_t *out_byte);

// For messages. The text lives until the end of the full expression.
typedef struct emu_text {
  char text[112];
} emu_text;
emu_text tl_emu_range_text(const emu_range *range);

// A node of a treap, embedded in its owner. A tree is a pointer to its root, and holds no two equal
// ranges. `range` and `weight` stay as they are while the node is in a tree.
typedef struct emu_node {
  emu_range range;
  uint64_t weight;
  uint64_t max_end, max_weight;  // Over the subtree.
  struct emu_node *left, *right;
} emu_node;

void tl_emu_tree_insert(emu_node **tree, emu_node *node);
void tl_emu_tree_remove(emu_node **tree, emu_node *node);
emu_node *tl_emu_tree_equal(emu_node *tree, const emu_range *range);

// The lowest node of at least this weight that shares a byte with `range`, or NULL.
emu_node *tl_emu_tree_find(emu_node *tree, const emu_range *range, uint64_t min_weight);
emu_node *tl_emu_tree_at(emu_node *tree, uint64_t address);
emu_node *tl_emu_tree_first(emu_node *tree, uint64_t min_weight);

// A 64-bit integer hash.
uint64_t tl_emu_mix(uint64_t value);

#endif  // DRIVER_EMULATOR_RANGES_H_
