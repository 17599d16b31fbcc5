#include "pool/core/misses.h"

// A young pool is judged by its turns too, or several queues would each take a peak's worth before
// there were enough misses to tell.
enum { MOST_NEW_WHILE_STEADY = 4, TURNS_TO_JUDGE = 3 };

static uint64_t live_in(tl_heap *heap) {
  tl_heap_lock(heap);
  const uint64_t live = heap->bytes.live;
  tl_heap_unlock(heap);
  return live;
}

void tl_misses_note(tl_misses *misses, tl_heap *heap, uint64_t size) {
  const uint64_t live = live_in(heap);
  misses->turn +=
      misses->heap != heap || (misses->lender ? live_in(misses->lender) : live) <= misses->live;
  misses->heap = heap;
  misses->lender = NULL;
  misses->live = live;

  tl_miss *known = NULL;
  for (tl_miss *miss = misses->ring; miss < misses->ring + TL_MISSES_KEPT; ++miss) {
    known = miss->size == size ? miss : known;
  }
  if (!known || known->turn != misses->turn) {
    misses->were_new = (uint16_t)(misses->were_new << 1 | !known);
  }
  misses->new_through += !known && misses->new_through + 1 == misses->turn;
  *(known ? known : &misses->ring[misses->new_sizes++ % TL_MISSES_KEPT]) =
      (tl_miss){size, misses->turn};
  misses->sizes_change = __builtin_popcount(misses->were_new) > MOST_NEW_WHILE_STEADY ||
                         (misses->turn >= TURNS_TO_JUDGE && misses->new_through == misses->turn);
}

void tl_misses_note_block(tl_misses *misses, const tl_heap *heap, const tl_block *block) {
  // Another heap may have missed while the pool's lock was dropped.
  if (tl_heap_of(block) != heap && misses->heap == heap) {
    misses->lender = tl_heap_of(block);
    misses->live = live_in(misses->lender) - block->size;
  }
}
