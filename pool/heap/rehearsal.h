// A heap's medium and large blocks, played on one endless slab that has no memory behind it.
//
// It tells how large a single slab would have to be to serve them all. Such a slab needs no driver
// call, but blocks cannot move in it, so on some traffic it needs far more than the driver's pool.
// The heap's lock guards it.
#ifndef POOL_HEAP_REHEARSAL_H_
#define POOL_HEAP_REHEARSAL_H_

#include "pool/heap/tlsf.h"

typedef struct tl_rehearsal {
  tl_tlsf tlsf;
  uint64_t span;  // The most of the slab that it has needed.
  // How many blocks it has played, and how many it had when the span last rose notably.
  uint64_t played, played_at_rise;
} tl_rehearsal;

tl_rehearsal *tl_rehearsal_create(void);  // NULL with no host memory.
void tl_rehearsal_destroy(tl_rehearsal *rehearsal);

// Gives the block's stand-in, which goes back by tl_tlsf_free(); or NULL with no host memory.
tl_block *tl_rehearsal_play(tl_rehearsal *rehearsal, uint64_t size);

// The span, once it has held long enough to be trusted; until then 0.
uint64_t tl_rehearsal_settled_span(const tl_rehearsal *rehearsal);

// The traffic has outgrown a slab of the settled span, which therefore has to settle again.
void tl_rehearsal_unsettle(tl_rehearsal *rehearsal);

#endif  // POOL_HEAP_REHEARSAL_H_
