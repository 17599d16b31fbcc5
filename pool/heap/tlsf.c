#include "pool/heap/tlsf.h"

#include "base/alloc.h"
#include "base/inline.h"
#include "base/math.h"

// How many blocks of a request's own bin the quick search looks at. Sizes repeat in real programs,
// so a block of just the right size is usually among the first.
enum { QUICK_LOOKS = 4 };

enum {
  CACHE_LINE = 64,
  RECORD_BYTES = (sizeof(tl_block) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE,
  FIRST_RUN_BYTES = 4096,
  LEAST_SHED_BYTES = 64 << 10,  // Of the latest run.
};

_Static_assert(RECORD_BYTES == 3 * CACHE_LINE,
               "with four, first lines would share a quarter of the cache");

// Records come in runs that double in size, each record at the start of a cache line.
typedef struct tl_records {
  struct tl_records *next;
  size_t bytes;
} tl_records;

static unsigned bin_of(uint64_t size) {
  const uint64_t units = size / TL_BUFFER_ALIGNMENT;
  if (units < TL_TLSF_STEPS) {
    return (unsigned)units;
  }
  const unsigned shift = 63U - (unsigned)__builtin_clzll(units) - TL_TLSF_STEP_BITS;
  return shift * TL_TLSF_STEPS + (unsigned)(units >> shift);
}

static bool is_whole_slab(const tl_block *block) { return !block->before && !block->after; }

static void insert(tl_tlsf *tlsf, tl_block *block) {
  const unsigned bin = bin_of(block->size);
  block->bin = (uint16_t)bin;
  block->free = true;
  block->previous = NULL;
  block->next = tlsf->bins[bin];
  if (block->next) {
    block->next->previous = block;
  }
  tlsf->bins[bin] = block;
  tlsf->steps[bin / TL_TLSF_STEPS] |= (uint16_t)(1U << bin % TL_TLSF_STEPS);
  tlsf->powers |= (uint64_t)1 << bin / TL_TLSF_STEPS;
  tlsf->free_bytes += block->size;
  tlsf->idle_bytes += is_whole_slab(block) ? block->size : 0;
}

static void extract(tl_tlsf *tlsf, tl_block *block) {
  const unsigned bin = block->bin;
  *(block->previous ? &block->previous->next : &tlsf->bins[bin]) = block->next;
  if (block->next) {
    block->next->previous = block->previous;
  }
  if (!tlsf->bins[bin]) {
    tlsf->steps[bin / TL_TLSF_STEPS] &= (uint16_t) ~(1U << bin % TL_TLSF_STEPS);
    if (!tlsf->steps[bin / TL_TLSF_STEPS]) {
      tlsf->powers &= ~((uint64_t)1 << bin / TL_TLSF_STEPS);
    }
  }
  block->free = false;
  tlsf->free_bytes -= block->size;
  tlsf->idle_bytes -= is_whole_slab(block) ? block->size : 0;
}

static void keep_record(tl_tlsf *tlsf, tl_block *record) {
  record->next = tlsf->spare;
  tlsf->spare = record;
}

static tl_block *new_block(tl_tlsf *tlsf, uint64_t address, uint64_t size) {
  tl_block *block = tlsf->spare;
  tlsf->spare = block->next;
  block->address = address;
  block->size = size;
  block->before = block->after = NULL;
  block->free = false;
  return block;
}

static tl_block *record_at(tl_records *records, size_t at) {
  return (tl_block *)((char *)records + at);
}

TL_NEVER_INLINE tl_status tl_tlsf_reserve(tl_tlsf *tlsf) {
  if (tl_tlsf_is_reserved(tlsf)) {
    return TL_OK;
  }
  const size_t bytes =
      tlsf->records ? tl_min(2 * tlsf->records->bytes, TL_HUGE_PAGE) : FIRST_RUN_BYTES;
  tl_records *records = tl_calloc_aligned(bytes);
  if (!records) {
    return TL_NO_HOST_MEMORY("a pool's records");
  }
  *records = (tl_records){tlsf->records, bytes};
  tlsf->records = records;
  for (size_t at = bytes - RECORD_BYTES; at >= RECORD_BYTES; at -= RECORD_BYTES) {
    tl_block *record = record_at(records, at);
    record->tlsf = tlsf;
    keep_record(tlsf, record);
  }
  return TL_OK;
}

// No block is empty, so a size of 0 marks a spare record.
void tl_tlsf_shed_records(tl_tlsf *tlsf) {
  if (!tlsf->records || tlsf->records->bytes < LEAST_SHED_BYTES) {
    return;
  }
  for (; tlsf->spare; tlsf->spare = tlsf->spare->next) {
    tlsf->spare->size = 0;
  }
  for (tl_records **link = &tlsf->records; *link;) {
    tl_records *records = *link;
    tl_block *others = tlsf->spare;
    bool used = false;
    for (size_t at = records->bytes - RECORD_BYTES; at >= RECORD_BYTES; at -= RECORD_BYTES) {
      if (record_at(records, at)->size) {
        used = true;
      } else {
        keep_record(tlsf, record_at(records, at));
      }
    }
    if (used) {
      link = &records->next;
    } else {
      tlsf->spare = others;
      *link = records->next;
      tl_free(records);
    }
  }
}

static void list_slab(tl_tlsf *tlsf, tl_block *first) {
  first->slab_node = (tl_tree_node){.key = first->address};
  tl_tree_insert(&tlsf->slabs, &first->slab_node);
}

void tl_tlsf_add_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size) {
  // The first block of a slab stays its first: cuts and joins keep the lower record.
  tl_block *block = new_block(tlsf, address, size);
  block->slab = address;
  block->other_end = block;
  list_slab(tlsf, block);
  insert(tlsf, block);
}

// The first block of the lowest bin above `bin` that has any.
static tl_block *first_above(const tl_tlsf *tlsf, unsigned bin) {
  unsigned power = bin / TL_TLSF_STEPS;
  unsigned steps = tlsf->steps[power] & (~1U << bin % TL_TLSF_STEPS);
  if (!steps) {
    const uint64_t powers = tlsf->powers & (~(uint64_t)1 << power);
    if (!powers) {
      return NULL;
    }
    power = (unsigned)__builtin_ctzll(powers);
    steps = tlsf->steps[power];
  }
  return tlsf->bins[power * TL_TLSF_STEPS + (unsigned)__builtin_ctz(steps)];
}

static tl_block *find(const tl_tlsf *tlsf, uint64_t size, bool thorough) {
  const unsigned bin = bin_of(size);
  tl_block *best = NULL;
  unsigned looks = 0;
  for (tl_block *block = tlsf->bins[bin]; block && (thorough || looks < QUICK_LOOKS);
       block = block->next, ++looks) {
    if (block->size == size) {
      return block;
    }
    if (block->size > size && (!best || block->size < best->size)) {
      best = block;
    }
  }
  return best ? best : first_above(tlsf, bin);
}

static void set_ends(tl_block *first, tl_block *last) {
  first->other_end = last;
  last->other_end = first;
}

// Leaves `size` bytes in the block, and gives the rest.
static tl_block *split(tl_tlsf *tlsf, tl_block *block, uint64_t size) {
  tl_block *rest = new_block(tlsf, block->address + size, block->size - size);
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

tl_block *tl_tlsf_alloc(tl_tlsf *tlsf, uint64_t size, bool thorough, uint64_t largest_slab) {
  tl_block *block = find(tlsf, size, thorough);
  if (!block || (block->size > largest_slab && is_whole_slab(block))) {
    return NULL;
  }
  extract(tlsf, block);
  if (block->size > size) {
    insert(tlsf, split(tlsf, block, size));
  }
  return block;
}

static void absorb_next(tl_tlsf *tlsf, tl_block *block) {
  tl_block *next = block->after;
  block->size += next->size;
  block->after = next->after;
  if (block->after) {
    block->after->before = block;
  } else {
    set_ends(next->other_end, block);
  }
  keep_record(tlsf, next);
}

void tl_tlsf_free(tl_block *block) {
  tl_tlsf *tlsf = block->tlsf;
  __builtin_prefetch(block->before, 1);
  if (block->after && block->after->free) {
    extract(tlsf, block->after);
    absorb_next(tlsf, block);
  }
  if (block->before && block->before->free) {
    block = block->before;
    extract(tlsf, block);
    absorb_next(tlsf, block);
  }
  insert(tlsf, block);
}

tl_block *tl_tlsf_next_free(const tl_tlsf *tlsf, const tl_block *block) {
  tl_block *next = block ? block->next : NULL;
  const unsigned powers = tlsf->powers ? 64U - (unsigned)__builtin_clzll(tlsf->powers) : 0;
  for (unsigned bin = block ? block->bin : powers * TL_TLSF_STEPS; !next && bin-- > 0;) {
    next = tlsf->bins[bin];
  }
  return next;
}

bool tl_tlsf_remove_slab(tl_tlsf *tlsf, uint64_t *out_address, uint64_t *out_size) {
  for (tl_block *block = NULL; tlsf->idle_bytes && (block = tl_tlsf_next_free(tlsf, block));) {
    if (is_whole_slab(block)) {
      extract(tlsf, block);
      tl_tree_remove(&tlsf->slabs, &block->slab_node);
      *out_address = block->address;
      *out_size = block->size;
      keep_record(tlsf, block);
      return true;
    }
  }
  return false;
}

static tl_block *first_block(const tl_tree_node *node) {
  return node ? TL_CONTAINER(node, tl_block, slab_node) : NULL;
}

tl_block *tl_tlsf_next_slab(const tl_tlsf *tlsf, const tl_block *first) {
  return first_block(first ? tl_tree_next(&first->slab_node, 0)
                           : tl_tree_first_from(&tlsf->slabs, 0));
}

// The first block of the last slab that starts at or below the address.
static tl_block *slab_below(const tl_tlsf *tlsf, uint64_t address) {
  return first_block(tl_tree_last_below(&tlsf->slabs, address + 1));
}

// Joins the slab that `first` starts to the next, if they touch.
static void join_next(tl_tlsf *tlsf, tl_block *first) {
  tl_block *next = first ? tl_tlsf_next_slab(tlsf, first) : NULL;
  tl_block *last = next ? first->other_end : NULL;
  if (last && last->address + last->size == next->address) {
    tlsf->idle_bytes -= last->free && is_whole_slab(last) ? last->size : 0;
    tlsf->idle_bytes -= next->free && is_whole_slab(next) ? next->size : 0;
    set_ends(first, next->other_end);
    last->after = next;
    next->before = last;
    tl_tree_remove(&tlsf->slabs, &next->slab_node);
  }
}

void tl_tlsf_join_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size) {
  tl_block *block = new_block(tlsf, address, size);
  block->other_end = block;
  tl_block *below = slab_below(tlsf, address);
  list_slab(tlsf, block);
  join_next(tlsf, block);
  join_next(tlsf, below);
  tl_tlsf_free(block);
}

// Forgets a block that has been taken, which leaves a slab on each side that has a neighbour.
static void sever(tl_tlsf *tlsf, tl_block *block) {
  tl_block *first = slab_below(tlsf, block->address);
  if (block->after) {
    block->after->before = NULL;
    set_ends(block->after, first->other_end);
    list_slab(tlsf, block->after);
  }
  if (block->before) {
    block->before->after = NULL;
    set_ends(first, block->before);
  } else {
    tl_tree_remove(&tlsf->slabs, &block->slab_node);
  }
  keep_record(tlsf, block);
}

static void cut_out(tl_tlsf *tlsf, tl_block *block, uint64_t address, uint64_t size) {
  extract(tlsf, block);
  tl_block *head = block->address < address ? block : NULL;
  block = head ? split(tlsf, head, address - head->address) : block;
  tl_block *tail = block->size > size ? split(tlsf, block, size) : NULL;
  sever(tlsf, block);
  if (head) {
    insert(tlsf, head);
  }
  if (tail) {
    insert(tlsf, tail);
  }
}

bool tl_tlsf_cut_pages(tl_tlsf *tlsf, uint64_t page, uint64_t most, uint64_t *out_address,
                       uint64_t *out_size) {
  for (unsigned bin = bin_of(page); tlsf->free_bytes >= page && bin < TL_COUNT_OF(tlsf->bins);
       ++bin) {
    for (tl_block *block = tlsf->bins[bin]; block; block = block->next) {
      const uint64_t start = tl_round_up(block->address, page);
      const uint64_t end = (block->address + block->size) / page * page;
      const uint64_t size = end > start ? tl_min((end - start) / page, most) * page : 0;
      if (size == block->size || (size && tl_tlsf_reserve(tlsf) == TL_OK)) {
        // From the end of a slab where it can, which leaves the slab in one piece.
        *out_address = block->after ? start : end - size;
        *out_size = size;
        cut_out(tlsf, block, *out_address, size);
        return true;
      }
    }
  }
  return false;
}

void tl_tlsf_alloc_exact(tl_block *block) {
  if (block) {
    extract(block->tlsf, block);
  }
}

void tl_tlsf_destroy(tl_tlsf *tlsf) {
  while (tlsf->records) {
    tl_records *records = tlsf->records;
    tlsf->records = records->next;
    tl_free(records);
  }
}

void tl_tlsf_visit(const tl_tlsf *tlsf, void (*visit)(const tl_block *block, void *context),
                   void *context) {
  for (const tl_block *first = NULL; (first = tl_tlsf_next_slab(tlsf, first));) {
    for (const tl_block *block = first; block; block = block->after) {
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

static const char *validate_bins(const tl_tlsf *tlsf) {
  uint64_t free_bytes = 0;
  uint64_t idle_bytes = 0;
  for (unsigned bin = 0; bin < TL_COUNT_OF(tlsf->bins); ++bin) {
    const unsigned steps = tlsf->steps[bin / TL_TLSF_STEPS];
    if ((steps >> bin % TL_TLSF_STEPS & 1U) != (tlsf->bins[bin] != NULL) ||
        (tlsf->powers >> bin / TL_TLSF_STEPS & 1U) != (steps != 0)) {
      return "a bitmap disagrees with the bins";
    }
    for (const tl_block *block = tlsf->bins[bin]; block; block = block->next) {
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
  return free_bytes == tlsf->free_bytes && idle_bytes == tlsf->idle_bytes
             ? NULL
             : "the totals disagree with the bins";
}

const char *tl_tlsf_validate(const tl_tlsf *tlsf) {
  uint64_t free_bytes = 0;
  for (const tl_block *first = NULL; (first = tl_tlsf_next_slab(tlsf, first));) {
    const char *problem = validate_slab(first, &free_bytes);
    if (problem) {
      return problem;
    }
  }
  return free_bytes == tlsf->free_bytes ? validate_bins(tlsf)
                                        : "the totals disagree with the slabs";
}
