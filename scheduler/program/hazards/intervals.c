#include "scheduler/program/hazards/intervals.h"

typedef struct tl_sort_entry {
  uint64_t key, value;
} entry;

enum { FEW_ENTRIES = 48, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

static void insertion_sort(entry *entries, size_t count) {
  for (size_t i = 1; i < count; i++) {
    const entry moved = entries[i];
    size_t j = i;
    for (; j > 0 && entries[j - 1].key > moved.key; j--) {
      entries[j] = entries[j - 1];
    }
    entries[j] = moved;
  }
}

static void sort_by_digit(const entry *from, size_t count, int shift, entry *to) {
  size_t next[DIGITS + 1] = {0};
  for (size_t i = 0; i < count; i++) {
    next[(from[i].key >> shift) % DIGITS + 1]++;
  }
  for (size_t digit = 1; digit < DIGITS; digit++) {
    next[digit] += next[digit - 1];
  }
  for (size_t i = 0; i < count; i++) {
    to[next[(from[i].key >> shift) % DIGITS]++] = from[i];
  }
}

// A stable sort, in an array with room for twice `count`. Returns the half that has the result.
// qsort would be slower, and may call malloc.
static const entry *sort(entry *entries, size_t count) {
  if (count <= FEW_ENTRIES) {
    insertion_sort(entries, count);
    return entries;
  }
  uint64_t varying = 0;
  bool sorted = true;
  for (size_t i = 1; i < count; i++) {
    varying |= entries[i].key ^ entries[0].key;
    sorted &= entries[i - 1].key <= entries[i].key;
  }
  entry *spare = entries + count;
  while (!sorted && varying != 0) {
    const int shift = __builtin_ctzll(varying);
    varying &= ~((uint64_t)(DIGITS - 1) << shift);
    sort_by_digit(entries, count, shift, spare);
    entry *const result = spare;
    spare = entries;
    entries = result;
  }
  return entries;
}

tl_status tl_intervals_merge(tl_intervals *intervals, tl_sorter *sorter) {
  const size_t count = intervals->count;
  tl_interval *items = intervals->items;
  TL_TRY(TL_RESERVE(sorter->entries, sorter->capacity, 2 * count));
  for (size_t i = 0; i < count; i++) {
    sorter->entries[i] = (entry){items[i].first, items[i].last};
  }
  const entry *sorted = sort(sorter->entries, count);
  size_t merged = 0;
  for (size_t i = 0; i < count; i++) {
    if (merged == 0 || sorted[i].key > items[merged - 1].last) {
      items[merged++] = (tl_interval){sorted[i].key, sorted[i].value, 0};
    } else if (sorted[i].value > items[merged - 1].last) {
      items[merged - 1].last = sorted[i].value;
    }
  }
  intervals->count = merged;
  return TL_OK;
}

tl_status tl_intervals_rank(tl_intervals *intervals, tl_sorter *sorter, size_t *out_points) {
  const size_t count = intervals->count;
  tl_interval *items = intervals->items;
  TL_TRY(TL_RESERVE(sorter->entries, sorter->capacity, 4 * count));
  entry *for_firsts = sorter->entries;
  entry *for_lasts = sorter->entries + 2 * count;
  for (size_t i = 0; i < count; i++) {
    for_firsts[i] = (entry){items[i].first, i};
    for_lasts[i] = (entry){items[i].last, i};
  }
  const entry *firsts = sort(for_firsts, count);
  const entry *lasts = sort(for_lasts, count);
  size_t points = 0;
  size_t opened = 0;
  for (size_t closed = 0; closed < count; closed++) {
    for (; opened < count && firsts[opened].key <= lasts[closed].key; opened++) {
      points += opened == 0 || firsts[opened].key != firsts[opened - 1].key;
      items[firsts[opened].value].first = points - 1;
    }
    items[lasts[closed].value].last = points - 1;
  }
  *out_points = points;
  return TL_OK;
}
