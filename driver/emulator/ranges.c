#include "driver/emulator/ranges.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/math.h"

bool tl_emu_strided(uint64_t start, uint64_t width, uint64_t rows, uint64_t pitch,
                    emu_range *out_range) {
  uint64_t span = 0;
  if (width == 0 || rows == 0 || __builtin_mul_overflow(rows - 1, pitch, &span) ||
      __builtin_add_overflow(span, width, &span) || span > UINT64_MAX - start) {
    return false;
  }
  *out_range = rows == 1 || pitch <= width ? tl_emu_dense(start, span)
                                           : (emu_range){start, start + span, width, pitch};
  return true;
}

// The first byte of `range` at or after `address`, which is below its end.
static uint64_t next_byte(const emu_range *range, uint64_t address) {
  if (address <= range->start) {
    return range->start;
  }
  const uint64_t column = (address - range->start) % range->pitch;
  return column < range->width ? address : address - column + range->pitch;
}

bool tl_emu_overlap(const emu_range *a, const emu_range *b, uint64_t *out_byte) {
  const uint64_t first = tl_max(a->start, b->start);
  uint64_t end = tl_min(a->end, b->end);
  // With equal pitches the pattern repeats, so one period decides.
  if (a->pitch == b->pitch && first < end && end - first > a->pitch) {
    end = first + a->pitch;
  }
  // Each range skips the other's gaps in turn.
  for (uint64_t address = first; address < end;) {
    const uint64_t in_a = next_byte(a, address);
    if (in_a >= end) {
      break;
    }
    address = next_byte(b, in_a);
    if (address == in_a) {
      *out_byte = address;
      return true;
    }
  }
  return false;
}

emu_text tl_emu_range_text(const emu_range *range) {
  emu_text out;
  const uint64_t span = range->end - range->start;
  if (range->width == span) {
    snprintf(out.text, sizeof out.text, "%" PRIu64 " bytes at 0x%" PRIx64, span, range->start);
  } else {
    snprintf(out.text, sizeof out.text,
             "%" PRIu64 " rows of %" PRIu64 " bytes, %" PRIu64 " apart, at 0x%" PRIx64,
             span / range->pitch + 1, range->width, range->pitch, range->start);
  }
  return out;
}

uint64_t tl_emu_mix(uint64_t value) {
  for (int round = 0; round < 2; round++) {
    value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15u + 1;
  }
  return value ^ (value >> 29);
}

static int compare(const emu_range *a, const emu_range *b) {
  if (a->start != b->start) {
    return a->start < b->start ? -1 : 1;
  }
  if (a->end != b->end) {
    return a->end < b->end ? -1 : 1;
  }
  if (a->width != b->width) {
    return a->width < b->width ? -1 : 1;
  }
  return (a->pitch > b->pitch) - (a->pitch < b->pitch);
}

static uint64_t priority(const emu_node *node) { return tl_emu_mix((uintptr_t)node); }

static emu_node *summarise(emu_node *node) {
  node->max_end = node->range.end;
  node->max_weight = node->weight;
  const emu_node *children[] = {node->left, node->right};
  for (int i = 0; i < 2; i++) {
    if (children[i]) {
      node->max_end = tl_max(node->max_end, children[i]->max_end);
      node->max_weight = tl_max(node->max_weight, children[i]->max_weight);
    }
  }
  return node;
}

static void split(emu_node *tree, const emu_range *key, emu_node **out_low, emu_node **out_high) {
  if (!tree) {
    *out_low = *out_high = NULL;
  } else if (compare(&tree->range, key) < 0) {
    split(tree->right, key, &tree->right, out_high);
    *out_low = summarise(tree);
  } else {
    split(tree->left, key, out_low, &tree->left);
    *out_high = summarise(tree);
  }
}

static emu_node *merge(emu_node *low, emu_node *high) {
  if (!low || !high) {
    return low ? low : high;
  }
  if (priority(low) > priority(high)) {
    low->right = merge(low->right, high);
    return summarise(low);
  }
  high->left = merge(low, high->left);
  return summarise(high);
}

void tl_emu_tree_insert(emu_node **tree, emu_node *node) {
  emu_node *root = *tree;
  if (!root || priority(node) > priority(root)) {
    split(root, &node->range, &node->left, &node->right);
    *tree = summarise(node);
    return;
  }
  tl_emu_tree_insert(compare(&node->range, &root->range) < 0 ? &root->left : &root->right, node);
  summarise(root);
}

void tl_emu_tree_remove(emu_node **tree, emu_node *node) {
  emu_node *root = *tree;
  assert(root);  // The node is in the tree, and its range has not changed.
  if (root == node) {
    *tree = merge(node->left, node->right);
    return;
  }
  tl_emu_tree_remove(compare(&node->range, &root->range) < 0 ? &root->left : &root->right, node);
  summarise(root);
}

emu_node *tl_emu_tree_equal(emu_node *tree, const emu_range *range) {
  while (tree) {
    const int order = compare(range, &tree->range);
    if (order == 0) {
      break;
    }
    tree = order < 0 ? tree->left : tree->right;
  }
  return tree;
}

emu_node *tl_emu_tree_find(emu_node *tree, const emu_range *range, uint64_t min_weight) {
  for (; tree && tree->max_end > range->start && tree->max_weight >= min_weight;
       tree = tree->right) {
    emu_node *found = tl_emu_tree_find(tree->left, range, min_weight);
    if (found || tree->range.start >= range->end) {
      return found;
    }
    uint64_t byte = 0;
    if (tree->weight >= min_weight && tl_emu_overlap(&tree->range, range, &byte)) {
      return tree;
    }
  }
  return NULL;
}

emu_node *tl_emu_tree_at(emu_node *tree, uint64_t address) {
  const emu_range byte = tl_emu_dense(address, 1);
  return tl_emu_tree_find(tree, &byte, 0);
}

emu_node *tl_emu_tree_first(emu_node *tree, uint64_t min_weight) {
  const emu_range everything = tl_emu_dense(0, UINT64_MAX);
  return tl_emu_tree_find(tree, &everything, min_weight);
}
