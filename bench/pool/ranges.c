#include "bench/pool/ranges.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "tideline/memory.h"

typedef struct range {
  uint64_t start, end;
} range;

// Ranges that overlap are equal, so a search finds any that is in the way.
static int compare(const void *left, const void *right) {
  const range *a = left;
  const range *b = right;
  return (a->start >= b->end) - (a->end <= b->start);
}

static bool insert(void **tree, range wanted, bench_error *error) {
  if (wanted.start == 0 || wanted.start % TL_BUFFER_ALIGNMENT != 0) {
    return bench_refuse(error, "a block is at %#" PRIx64 ", which is null or misaligned",
                        wanted.start);
  }
  range *added = bench_alloc(1, sizeof(range));
  *added = wanted;
  range **found = tsearch(added, tree, compare);
  if (!found) bench_exit(BENCH_EXIT_FAILED, "out of memory");
  const range *other = *found;
  if (other == added) return true;
  free(added);
  return bench_refuse(error,
                      "%#" PRIx64 " to %#" PRIx64 " overlaps the live %#" PRIx64 " to %#" PRIx64,
                      wanted.start, wanted.end, other->start, other->end);
}

void pool_ranges_add(pool_ranges *ranges, uint64_t address, uint64_t bytes) {
  pthread_mutex_lock(&ranges->lock);
  if (bytes && !ranges->wrong) {
    ranges->wrong = !insert(&ranges->tree, (range){address, address + bytes}, &ranges->first_wrong);
  }
  pthread_mutex_unlock(&ranges->lock);
}

void pool_ranges_remove(pool_ranges *ranges, uint64_t address) {
  const range key = {address, address + 1};
  pthread_mutex_lock(&ranges->lock);
  range **found = tfind(&key, &ranges->tree, compare);
  if (found) {
    range *removed = *found;
    tdelete(&key, &ranges->tree, compare);
    free(removed);
  }
  pthread_mutex_unlock(&ranges->lock);
}

void pool_ranges_free(pool_ranges *ranges) {
  tdestroy(ranges->tree, free);
  ranges->tree = NULL;
}
