// Arrays of closed intervals: merging them, and renumbering them densely, in linear time.
#ifndef SCHEDULER_PROGRAM_HAZARDS_INTERVALS_H_
#define SCHEDULER_PROGRAM_HAZARDS_INTERVALS_H_

#include "base/alloc.h"

typedef struct tl_interval {
  uint64_t first, last;
  size_t access;  // The index of the access that it comes from.
} tl_interval;

typedef struct tl_intervals {
  tl_interval *items;
  size_t count, capacity;
} tl_intervals;

// Scratch memory for sorting. Starts zeroed; its owner frees `entries`.
typedef struct tl_sorter {
  struct tl_sort_entry *entries;
  size_t capacity;
} tl_sorter;

static inline tl_status tl_intervals_add(tl_intervals *intervals, uint64_t first, uint64_t last,
                                         size_t access) {
  TL_TRY(TL_RESERVE(intervals->items, intervals->capacity, intervals->count + 1));
  intervals->items[intervals->count++] = (tl_interval){first, last, access};
  return TL_OK;
}

// Replaces each group of overlapping intervals by its union, in rising order and with `access` 0.
tl_status tl_intervals_merge(tl_intervals *intervals, tl_sorter *sorter);

// Numbers the distinct first points from 0, and replaces each interval by the numbers of those that
// it holds. Two intervals overlap just when one holds the other's first point, so overlaps stay
// exactly as they were.
tl_status tl_intervals_rank(tl_intervals *intervals, tl_sorter *sorter, size_t *out_points);

#endif  // SCHEDULER_PROGRAM_HAZARDS_INTERVALS_H_
