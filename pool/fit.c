#include "pool/fit.h"

#include "base/alloc.h"
#include "base/inline.h"
#include "base/math.h"

// How many blocks of a request's own bin the quick search looks at. Sizes repeat in real programs,
// so a block of just the right size is usually among the first.
enum { QUICK_LOOKS = 4 };

enum {
  CACHE_LINE = 64,
  RECORD_BYTES = (sizeof(tl_block) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE,
  FIRST_RUN_BYTES = 4096
};

// Records come in runs that double in size, each record at the start of a cache line.
typedef struct tl_records {
  struct tl_records *next;
  size_t bytes;
} tl_records;

static unsigned bin_of(uint64_t size) {
  const uint64_t units = size / TL_BUFFER_ALIGNMENT;
  if (units < TL_FIT_STEPS) {
    return (unsigned)units;
  }
  const unsigned shift = 63U - (unsigned)__builtin_clzll(units) - TL_FIT_STEP_BITS;
  return shift * TL_FIT_STEPS + (unsigned)(units >> shift);
}

static bool is_whole_slab(const tl_block *block) { return !block->before && !block->after; }

static void insert(tl_fit *fit, tl_block *block) {
  const unsigned bin = bin_of(block->size);
  block->bin = (uint16_t)bin;
  block->free = true;
  block->previous = NULL;
  block->next = fit->bins[bin];
  if (block->next) {
    block->next->previous = block;
  }
  fit->bins[bin] = block;
  fit->steps[bin / TL_FIT_STEPS] |= (uint16_t)(1U << bin % TL_FIT_STEPS);
  fit->powers |= (uint64_t)1 << bin / TL_FIT_STEPS;
  fit->free_bytes += block->size;
  fit->idle_bytes += is_whole_slab(block) ? block->size : 0;
}

static void extract(tl_fit *fit, tl_block *block) {
  const unsigned bin = block->bin;
  *(block->previous ? &block->previous->next : &fit->bins[bin]) = block->next;
  if (block->next) {
    block->next->previous = block->previous;
  }
  if (!fit->bins[bin]) {
    fit->steps[bin / TL_FIT_STEPS] &= (uint16_t) ~(1U << bin % TL_FIT_STEPS);
    if (!fit->steps[bin / TL_FIT_STEPS]) {
      fit->powers &= ~((uint64_t)1 << bin / TL_FIT_STEPS);
    }
  }
  block->free = false;
  fit->free_bytes -= block->size;
  fit->idle_bytes -= is_whole_slab(block) ? block->size : 0;
}

static void keep_record(tl_fit *fit, tl_block *record) {
  record->next = fit->spare;
  fit->spare = record;
}

static tl_block *new_block(tl_fit *fit, uint64_t address, uint64_t size) {
  tl_block *block = fit->spare;
  fit->spare = block->next;
  block->address = address;
  block->size = size;
  block->before = block->after = NULL;
  block->free = false;
  return block;
}

void tl_fit_init(tl_fit *fit) { tl_chain_init(&fit->slabs); }

TL_NEVER_INLINE tl_status tl_fit_reserve(tl_fit *fit) {
  if (tl_fit_is_reserved(fit)) {
    return TL_OK;
  }
  const size_t bytes =
      fit->records ? tl_min(2 * fit->records->bytes, TL_HUGE_PAGE) : FIRST_RUN_BYTES;
  tl_records *records = tl_calloc_aligned(bytes);
  if (!records) {
    return TL_NO_HOST_MEMORY("a pool's records");
  }
  *records = (tl_records){fit->records, bytes};
  fit->records = records;
  for (size_t at = bytes - RECORD_BYTES; at >= RECORD_BYTES; at -= RECORD_BYTES) {
    tl_block *record = (tl_block *)((char *)records + at);
    record->fit = fit;
    keep_record(fit, record);
  }
  return TL_OK;
}

void tl_fit_add_slab(tl_fit *fit, uint64_t address, uint64_t size) {
  // The first block of a slab stays its first: cuts and joins keep the lower record.
  tl_block *block = new_block(fit, address, size);
  block->slab = address;
  block->other_end = block;
  tl_chain_append(&fit->slabs, &block->slab_link);
  insert(fit, block);
}

// The first block of the lowest bin above `bin` that has any.
static tl_block *first_above(const tl_fit *fit, unsigned bin) {
  unsigned power = bin / TL_FIT_STEPS;
  unsigned steps = fit->steps[power] & (~1U << bin % TL_FIT_STEPS);
  if (!steps) {
    const uint64_t powers = fit->powers & (~(uint64_t)1 << power);
    if (!powers) {
      return NULL;
    }
    power = (unsigned)__builtin_ctzll(powers);
    steps = fit->steps[power];
  }
  return fit->bins[power * TL_FIT_STEPS + (unsigned)__builtin_ctz(steps)];
}

static tl_block *find(const tl_fit *fit, uint64_t size, bool thorough) {
  const unsigned bin = bin_of(size);
  tl_block *best = NULL;
  unsigned looks = 0;
  for (tl_block *block = fit->bins[bin]; block && (thorough || looks < QUICK_LOOKS);
       block = block->next, ++looks) {
    if (block->size == size) {
      return block;
    }
    if (block->size > size && (!best || block->size < best->size)) {
      best = block;
    }
  }
  return best ? best : first_above(fit, bin);
}

static void set_ends(tl_block *first, tl_block *last) {
  first->other_end = last;
  last->other_end = first;
}

// Leaves `size` bytes in the block, and gives the rest.
static tl_block *split(tl_fit *fit, tl_block *block, uint64_t size) {
  tl_block *rest = new_block(fit, block->address + size, block->size - size);
  rest->slab = block->slab;
  rest->before = block;
  rest->after = block->after;
  if (rest->after) {
    rest->after->before = rest;
  } else {
    set_ends(block->other_end, rest);
  }
  block->after = rest;
  block->size = size;
  return rest;
}

// The end of a slab is older than any block.
static uint64_t serial_of(const tl_block *neighbour) { return neighbour ? neighbour->serial : 0; }

tl_block *tl_fit_take(tl_fit *fit, uint64_t size, bool thorough, uint64_t largest_slab) {
  tl_block *block = find(fit, size, thorough);
  if (!block || (block->size > largest_slab && is_whole_slab(block))) {
    return NULL;
  }
  extract(fit, block);
  if (block->size > size) {
    tl_block *gap = block;
    if (fit->cuts_by_age && serial_of(block->after) < serial_of(block->before)) {
      block = split(fit, gap, gap->size - size);
    } else {
      gap = split(fit, block, size);
    }
    insert(fit, gap);
  }
  if (fit->cuts_by_age) {
    block->serial = ++fit->serial;
  }
  return block;
}

static void absorb_next(tl_fit *fit, tl_block *block) {
  tl_block *next = block->after;
  block->size += next->size;
  block->after = next->after;
  if (block->after) {
    block->after->before = block;
  } else {
    set_ends(next->other_end, block);
  }
  keep_record(fit, next);
}

void tl_fit_give(tl_block *block) {
  tl_fit *fit = block->fit;
  __builtin_prefetch(block->before, 1);
  if (block->after && block->after->free) {
    extract(fit, block->after);
    absorb_next(fit, block);
  }
  if (block->before && block->before->free) {
    block = block->before;
    extract(fit, block);
    absorb_next(fit, block);
  }
  insert(fit, block);
}

bool tl_fit_remove_slab(tl_fit *fit, uint64_t *out_address, uint64_t *out_size) {
  if (!fit->idle_bytes) {
    return false;
  }
  const unsigned top_power = 63U - (unsigned)__builtin_clzll(fit->powers);
  for (unsigned bin = (top_power + 1) * TL_FIT_STEPS; bin-- > 0;) {
    for (tl_block *block = fit->bins[bin]; block; block = block->next) {
      if (is_whole_slab(block)) {
        extract(fit, block);
        tl_chain_remove(&block->slab_link);
        *out_address = block->address;
        *out_size = block->size;
        keep_record(fit, block);
        return true;
      }
    }
  }
  return false;
}

static tl_block *first_block(const tl_chain *link) {
  return TL_CONTAINER(link, tl_block, slab_link);
}

tl_block *tl_fit_next_slab(const tl_fit *fit, const tl_block *first) {
  const tl_chain *link = first ? first->slab_link.next : fit->slabs.next;
  return link == &fit->slabs ? NULL : first_block(link);
}

// The link of the last slab that starts at or below the address, or else the chain's own.
static tl_chain *slab_below(tl_fit *fit, uint64_t address) {
  tl_chain *link = fit->slabs.prev;
  while (link != &fit->slabs && first_block(link)->address > address) {
    link = link->prev;
  }
  return link;
}

// Joins the slab of this link to the next, if they touch.
static void join_next(tl_fit *fit, const tl_chain *link) {
  if (link == &fit->slabs || link->next == &fit->slabs) {
    return;
  }
  tl_block *last = first_block(link)->other_end;
  tl_block *next = first_block(link->next);
  if (last->address + last->size == next->address) {
    fit->idle_bytes -= last->free && is_whole_slab(last) ? last->size : 0;
    fit->idle_bytes -= next->free && is_whole_slab(next) ? next->size : 0;
    set_ends(first_block(link), next->other_end);
    last->after = next;
    next->before = last;
    tl_chain_remove(&next->slab_link);
  }
}

void tl_fit_join_slab(tl_fit *fit, uint64_t address, uint64_t size) {
  tl_block *block = new_block(fit, address, size);
  block->other_end = block;
  tl_chain *below = slab_below(fit, address);
  tl_chain_insert_after(below, &block->slab_link);
  join_next(fit, &block->slab_link);
  join_next(fit, below);
  tl_fit_give(block);
}

// Forgets a block that has been taken, which leaves a slab on each side that has a neighbour.
static void sever(tl_fit *fit, tl_block *block) {
  tl_block *first = first_block(slab_below(fit, block->address));
  if (block->after) {
    block->after->before = NULL;
    set_ends(block->after, first->other_end);
    tl_chain_insert_after(&first->slab_link, &block->after->slab_link);
  }
  if (block->before) {
    block->before->after = NULL;
    set_ends(first, block->before);
  } else {
    tl_chain_remove(&block->slab_link);
  }
  keep_record(fit, block);
}

static void cut_out(tl_fit *fit, tl_block *block, uint64_t address, uint64_t size) {
  extract(fit, block);
  tl_block *head = block->address < address ? block : NULL;
  block = head ? split(fit, head, address - head->address) : block;
  tl_block *tail = block->size > size ? split(fit, block, size) : NULL;
  sever(fit, block);
  if (head) {
    insert(fit, head);
  }
  if (tail) {
    insert(fit, tail);
  }
}

bool tl_fit_cut_pages(tl_fit *fit, uint64_t page, uint64_t most, uint64_t *out_address,
                      uint64_t *out_size) {
  for (unsigned bin = bin_of(page); fit->free_bytes >= page && bin < TL_COUNT_OF(fit->bins);
       ++bin) {
    for (tl_block *block = fit->bins[bin]; block; block = block->next) {
      const uint64_t start = tl_round_up(block->address, page);
      const uint64_t end = (block->address + block->size) / page * page;
      const uint64_t size = end > start ? tl_min((end - start) / page, most) * page : 0;
      if (size == block->size || (size && tl_fit_reserve(fit) == TL_OK)) {
        // From the end of a slab where it can, which leaves the slab in one piece.
        *out_address = block->after ? start : end - size;
        *out_size = size;
        cut_out(fit, block, *out_address, size);
        return true;
      }
    }
  }
  return false;
}

void tl_fit_hold(tl_block *block) {
  if (block) {
    extract(block->fit, block);
  }
}

void tl_fit_destroy(tl_fit *fit) {
  while (fit->records) {
    tl_records *records = fit->records;
    fit->records = records->next;
    tl_free(records);
  }
}

void tl_fit_visit(const tl_fit *fit, void (*visit)(const tl_block *block, void *context),
                  void *context) {
  TL_CHAIN_EACH(link, &fit->slabs) {
    for (const tl_block *block = first_block(link); block; block = block->after) {
      if (!block->free) {
        visit(block, context);
      }
    }
  }
}

static const char *validate_slab(const tl_block *first, uint64_t *free_bytes) {
  if (first->before) {
    return "a slab starts in the middle";
  }
  for (const tl_block *block = first; block; block = block->after) {
    const tl_block *after = block->after;
    if (block->size == 0 || (block->size | block->address) % TL_BUFFER_ALIGNMENT) {
      return "a block is empty or misaligned";
    }
    if (after && (after->before != block || block->address + block->size != after->address)) {
      return "neighbours do not tile their slab";
    }
    if (!after && (first->other_end != block || block->other_end != first)) {
      return "the ends of a slab do not know each other";
    }
    if (after && after->free && block->free) {
      return "two free blocks touch";
    }
    *free_bytes += block->free ? block->size : 0;
  }
  return NULL;
}

static const char *validate_bins(const tl_fit *fit) {
  uint64_t free_bytes = 0;
  uint64_t idle_bytes = 0;
  for (unsigned bin = 0; bin < TL_COUNT_OF(fit->bins); ++bin) {
    const unsigned steps = fit->steps[bin / TL_FIT_STEPS];
    if ((steps >> bin % TL_FIT_STEPS & 1U) != (fit->bins[bin] != NULL) ||
        (fit->powers >> bin / TL_FIT_STEPS & 1U) != (steps != 0)) {
      return "a bitmap disagrees with the bins";
    }
    for (const tl_block *block = fit->bins[bin]; block; block = block->next) {
      if (!block->free || block->bin != bin || bin_of(block->size) != bin) {
        return "a block is in the wrong bin";
      }
      if (block->next && block->next->previous != block) {
        return "a bin's links disagree";
      }
      free_bytes += block->size;
      idle_bytes += is_whole_slab(block) ? block->size : 0;
    }
  }
  return free_bytes == fit->free_bytes && idle_bytes == fit->idle_bytes
             ? NULL
             : "the totals disagree with the bins";
}

const char *tl_fit_validate(const tl_fit *fit) {
  uint64_t free_bytes = 0;
  TL_CHAIN_EACH(link, &fit->slabs) {
    const char *problem = validate_slab(first_block(link), &free_bytes);
    if (problem) {
      return problem;
    }
  }
  return free_bytes == fit->free_bytes ? validate_bins(fit) : "the totals disagree with the slabs";
}
