// A segment tree that gives the highest level among the recorded intervals that overlap a new one.
//
// A tree of n leaves is 2n zeroed nodes: node i has the children 2i and 2i + 1, and the leaves
// start at n. An interval is recorded on the few nodes that tile it, and on the path from its first
// leaf to the root. Two intervals overlap just when the tiling of one meets the path of the other,
// so nothing is ever pushed down.
#ifndef SCHEDULER_PROGRAM_HAZARDS_LEVEL_TREE_H_
#define SCHEDULER_PROGRAM_HAZARDS_LEVEL_TREE_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The lowest levels that are still open, for a read at [false] and for a write at [true].
typedef struct tl_level_node {
  uint32_t tiling[2], path[2];
} tl_level_node;

// The nodes from `begin` to before `end`, all leaves, of the tree that starts at node `tree`.
typedef struct tl_level_span {
  size_t tree, begin, end;
  bool write;
} tl_level_span;

static inline uint32_t tl_higher_level(uint32_t a, uint32_t b) { return a > b ? a : b; }

// The lowest level, at least `level`, above the recorded spans that conflict with this one.
static inline uint32_t tl_level_tree_query(const tl_level_node *nodes, tl_level_span span,
                                           uint32_t level) {
  const tl_level_node *tree = nodes + span.tree;
  for (size_t i = span.begin; i > 0; i /= 2) {
    level = tl_higher_level(level, tree[i].tiling[span.write]);
  }
  for (size_t begin = span.begin, end = span.end; begin < end; begin /= 2, end /= 2) {
    if (begin % 2) {
      level = tl_higher_level(level, tree[begin++].path[span.write]);
    }
    if (end % 2) {
      level = tl_higher_level(level, tree[--end].path[span.write]);
    }
  }
  return level;
}

// Every access holds back later writes; only a write holds back later reads. True if it was news.
static inline bool tl_close_level(uint32_t open[2], uint32_t level, bool write) {
  if (open[!write] > level) {
    return false;
  }
  open[!write] = level + 1;
  open[true] = tl_higher_level(open[true], level + 1);
  return true;
}

static inline void tl_level_tree_record(tl_level_node *nodes, tl_level_span span, uint32_t level) {
  tl_level_node *tree = nodes + span.tree;
  // A parent's path levels are at least its child's, so the climb ends where nothing changes.
  size_t i = span.begin;
  while (i > 0 && tl_close_level(tree[i].path, level, span.write)) {
    i /= 2;
  }
  for (size_t begin = span.begin, end = span.end; begin < end; begin /= 2, end /= 2) {
    if (begin % 2) {
      tl_close_level(tree[begin++].tiling, level, span.write);
    }
    if (end % 2) {
      tl_close_level(tree[--end].tiling, level, span.write);
    }
  }
}

#endif  // SCHEDULER_PROGRAM_HAZARDS_LEVEL_TREE_H_
