#include "pool/fit.h"

#include "base/alloc.h"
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

tl_status tl_fit_reserve(tl_fit *fit) {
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

// Leaves `size` bytes in the block, and gives the rest.
static tl_block *split(tl_fit *fit, tl_block *block, uint64_t size) {
  tl_block *rest = new_block(fit, block->address + size, block->size - size);
  rest->slab = block->slab;
  rest->before = block;
  rest->after = block->after;
  if (rest->after) {
    rest->after->before = rest;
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

void tl_fit_destroy(tl_fit *fit) {
  while (fit->records) {
    tl_records *records = fit->records;
    fit->records = records->next;
    tl_free(records);
  }
}

static const tl_block *first_block(const tl_chain *link) {
  return TL_CONTAINER(link, tl_block, slab_link);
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
