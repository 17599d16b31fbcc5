// The address ranges that are live, to catch an allocator that hands out the same bytes twice.
#ifndef BENCH_POOL_RANGES_H_
#define BENCH_POOL_RANGES_H_

#include <pthread.h>

#include "bench/common/error.h"

// Any thread may add and remove. Start from {.lock = PTHREAD_MUTEX_INITIALIZER}.
typedef struct pool_ranges {
  pthread_mutex_t lock;  // Guards the rest.
  void *tree;            // A tsearch() tree of ranges that do not overlap.
  bool wrong;
  bench_error first_wrong;
} pool_ranges;

// A range that overlaps a live one, or is null or misaligned, sets `wrong`. Empty ones are ignored.
void pool_ranges_add(pool_ranges *ranges, uint64_t address, uint64_t bytes);
void pool_ranges_remove(pool_ranges *ranges, uint64_t address);
void pool_ranges_free(pool_ranges *ranges);

#endif  // BENCH_POOL_RANGES_H_
