#include "pool/heap/rehearsal.h"

#include "base/inline.h"

// A rise below a fiftieth is noise. Fewer blocks than this are a warm-up, whatever they show.
enum { NOTABLE_SHARE = 50, FEWEST_BLOCKS = 1000 };

tl_rehearsal *tl_rehearsal_create(void) {
  tl_rehearsal *rehearsal = tl_calloc(1, sizeof *rehearsal);
  if (!rehearsal) {
    return NULL;
  }
  tl_tlsf_init(&rehearsal->tlsf);
  rehearsal->tlsf.cuts_by_age = true;
  if (tl_tlsf_reserve(&rehearsal->tlsf) != TL_OK) {
    tl_free(rehearsal);
    return NULL;
  }
  tl_tlsf_add_slab(&rehearsal->tlsf, 0, TL_TLSF_MAX_SIZE);
  return rehearsal;
}

void tl_rehearsal_destroy(tl_rehearsal *rehearsal) {
  if (rehearsal) {
    tl_tlsf_destroy(&rehearsal->tlsf);
    tl_free(rehearsal);
  }
}

// Blocks gather at both ends of the slab. The span is all but the endless gap between them, and can
// rise only when a block is cut from that.
static uint64_t span_beside(const tl_block *gap) {
  return gap && gap->free && gap->size > TL_TLSF_MAX_SIZE / 2 ? TL_TLSF_MAX_SIZE - gap->size : 0;
}

TL_NEVER_INLINE tl_block *tl_rehearsal_play(tl_rehearsal *rehearsal, uint64_t size) {
  tl_block *block = tl_tlsf_reserve(&rehearsal->tlsf) == TL_OK
                        ? tl_tlsf_alloc(&rehearsal->tlsf, size, false, UINT64_MAX)
                        : NULL;
  const uint64_t span = block ? tl_max(span_beside(block->before), span_beside(block->after)) : 0;
  ++rehearsal->played;
  if (span > rehearsal->span + rehearsal->span / NOTABLE_SHARE) {
    tl_rehearsal_unsettle(rehearsal);
  }
  rehearsal->span = tl_max(rehearsal->span, span);
  return block;
}

// A slab that proves too small is pinned while the overflow comes on top of it. So the span must
// have held for as long as it took to reach.
uint64_t tl_rehearsal_settled_span(const tl_rehearsal *rehearsal) {
  return rehearsal->played >= tl_max(FEWEST_BLOCKS, 2 * rehearsal->played_at_rise) ? rehearsal->span
                                                                                   : 0;
}

void tl_rehearsal_unsettle(tl_rehearsal *rehearsal) {
  rehearsal->played_at_rise = rehearsal->played;
}
