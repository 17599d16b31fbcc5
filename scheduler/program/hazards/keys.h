// Turns one buffer's accesses into a few intervals of keys each, which overlap when the bytes do.
//
// Outside clusters (see hazards.h) the byte at offset x has the keys 2x and 2x + 1. A cluster
// rearranges its own keys: it is a matrix, cut into strips of columns at the left edges of its
// blocks, and numbered strip by strip and then row by row. Two keys a byte leave room to complete
// its last row. A range that covers whole clusters is thus still one interval.
#ifndef SCHEDULER_PROGRAM_HAZARDS_KEYS_H_
#define SCHEDULER_PROGRAM_HAZARDS_KEYS_H_

#include "scheduler/program/hazards/hazards.h"
#include "scheduler/program/hazards/intervals.h"

// Starts zeroed, and keeps its memory from one buffer and list to the next.
typedef struct tl_keys {
  tl_intervals intervals;  // The result, in no order.
  size_t point_count;      // The result's keys are ranks, below this.

  uint64_t spare_allowance;  // What is left of the list's.
  tl_intervals clusters;     // In bytes. `access` counts the cluster's parts.
  struct tl_part *parts;
  struct tl_part **grouped;  // The parts, cluster after cluster.
  size_t part_count, part_capacity, grouped_capacity;
  tl_intervals columns, rows;  // In parallel: the rectangles of the cluster in hand.
  tl_sorter sorter;
} tl_keys;

void tl_keys_begin_list(tl_keys *keys);

// Maps the `count` accesses whose indices are in `members`.
tl_status tl_keys_map_buffer(tl_keys *keys, const tl_access *accesses, const size_t *members,
                             size_t count);

void tl_keys_free(tl_keys *keys);

#endif  // SCHEDULER_PROGRAM_HAZARDS_KEYS_H_
