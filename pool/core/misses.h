// Tells from a pool's misses whether its sizes keep changing. The pool's lock guards it.
//
// A size counts once in a *turn*, which lasts while one queue misses and its live bytes rise.
#ifndef POOL_CORE_MISSES_H_
#define POOL_CORE_MISSES_H_

#include "pool/heap/heap.h"

enum { TL_MISSES_KEPT = 16 };

typedef struct tl_miss {
  uint64_t size, turn;
} tl_miss;

// Zero is empty.
typedef struct tl_misses {
  // While they do not, each queue keeps its own memory, so that all become warm.
  bool sizes_change;

  tl_miss ring[TL_MISSES_KEPT];  // The latest sizes.
  uint64_t new_sizes;            // That have entered it.
  uint16_t were_new;  // A bit for each of the latest misses, set if its size was not in the ring.
  uint64_t turn;
  uint64_t new_through;  // Every turn up to this one has had a miss of a new size.

  // Of the last miss: its heap, any other that gave the block, and the giver's live bytes before.
  const tl_heap *heap;
  tl_heap *lender;
  uint64_t live;
} tl_misses;

// These lock heaps, one at a time.
void tl_misses_note(tl_misses *misses, tl_heap *heap, uint64_t size);

// The block that the heap's miss got. A borrowed one is live in its lender, so that is where the
// turn's bytes rise.
void tl_misses_note_block(tl_misses *misses, const tl_heap *heap, const tl_block *block);

#endif  // POOL_CORE_MISSES_H_
