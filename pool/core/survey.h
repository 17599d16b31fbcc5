// What a pool knows of its heaps. A heap that has nothing pending, and whose lane is idle, *rests*
// until it is next locked. Misses and statistics pass over it, so their cost follows the queues
// that are at work. These are called with the pool locked, and no heap.
#ifndef POOL_CORE_SURVEY_H_
#define POOL_CORE_SURVEY_H_

#include "pool/core/pool.h"

typedef enum tl_heap_choice {
  TL_HEAPS_ACTIVE,
  TL_HEAPS_WITH_DONORS,  // Also those that rest with enough idle memory to give some up.
} tl_heap_choice;

// The heap after `previous`, or with NULL the first. The lock may be dropped between two calls.
tl_heap *tl_pool_next_heap(const tl_pool *pool, const tl_heap *previous, tl_heap_choice choice);

#define TL_EACH_HEAP(heap, pool, choice) \
  for (tl_heap * (heap) = NULL; ((heap) = tl_pool_next_heap((pool), (heap), (choice)));)

// Frees the pending blocks that can be, and brings the pool's `totals` up to date.
void tl_pool_survey(tl_pool *pool);

// The bytes that were live at one moment, or 0 if that cannot be told now.
uint64_t tl_pool_surely_live(tl_pool *pool);

// A wrapped stream can seem idle only while the pool's sizes change, since asking it is dear.
bool tl_pool_heap_seems_idle(const tl_heap *heap);

// The most that the pool has had live, if `heap` had `more` bytes live now.
typedef struct tl_peaks {
  uint64_t apart;  // The sum of the heaps' own peaks.
  // About the most at once. Only a miss adds up the heaps, so another whose lane is at work counts
  // with its own peak.
  uint64_t together;
} tl_peaks;

tl_peaks tl_pool_peaks(tl_pool *pool, tl_heap *heap, uint64_t more);

// What the pool may hold before a miss turns to idle memory.
static inline uint64_t tl_pool_most_kept(const tl_pool *pool, tl_peaks peaks) {
  return tl_max(2 * (pool->misses.sizes_change ? peaks.together : peaks.apart), 32 * TL_MIB);
}

#endif  // POOL_CORE_SURVEY_H_
