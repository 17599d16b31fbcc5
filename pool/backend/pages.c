#include "pool/backend/pages.h"

#include <string.h>

#include "base/alloc.h"
#include "semaphores/capture.h"

tl_status tl_pages_reserve(tl_pages *pages, uint64_t size, tl_span *out_range) {
  const uint64_t page = pages->page_bytes;
  CUdeviceptr address = 0;
  TL_TRY(TL_CU(pages->context, mem_address_reserve, &address, size + page, page, 0, 0));
  *out_range = (tl_span){address, size};
  return TL_OK;
}

void tl_pages_unreserve(tl_pages *pages, tl_span range) {
  TL_CU_UNDO(pages->context, mem_address_free, range.address, range.size + pages->page_bytes);
}

// ---- The table ----

static size_t first_from(const tl_pages *pages, uint64_t address) {
  size_t low = 0;
  for (size_t high = pages->count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (pages->items[middle].address < address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

#define EACH_PAGE_OF(span, pages, i)                   \
  for (size_t i = first_from((pages), (span).address); \
       (i) < (pages)->count && (pages)->items[i].address < tl_span_end(span); ++(i))

size_t tl_pages_count(const tl_pages *pages, tl_span span, tl_page_state state) {
  size_t count = 0;
  EACH_PAGE_OF(span, pages, i) { count += pages->items[i].state == state; }
  return count;
}

static tl_span wider(tl_span span, uint64_t address, uint64_t end) {
  return end - address > span.size ? (tl_span){address, end - address} : span;
}

tl_span tl_pages_widest_gap(const tl_pages *pages, tl_span range) {
  tl_span widest = {0};
  uint64_t start = range.address;
  EACH_PAGE_OF(range, pages, i) {
    if (pages->items[i].state != TL_PAGE_SPARE) {
      widest = wider(widest, start, pages->items[i].address);
      start = pages->items[i].address + pages->page_bytes;
    }
  }
  return wider(widest, start, tl_span_end(range));
}

void tl_pages_free(tl_pages *pages, tl_span span, const tl_fences *uses, bool expected_back) {
  EACH_PAGE_OF(span, pages, i) {
    tl_page *page = &pages->items[i];
    if (page->state == TL_PAGE_USED) {
      page->state = TL_PAGE_SPARE;
      tl_fences_merge(&page->uses, uses);
      --pages->used;
      ++pages->spare;
    }
    page->expected_back = expected_back;
  }
}

void tl_pages_add_uses(const tl_pages *pages, tl_span span, tl_fences *uses) {
  EACH_PAGE_OF(span, pages, i) { tl_fences_merge(uses, &pages->items[i].uses); }
}

// ---- Mappings ----

static tl_status create(tl_pages *pages, tl_page *page) {
  const CUmemAllocationProp memory = tl_context_memory(pages->context);
  return TL_CU(pages->context, mem_create, &page->memory, pages->page_bytes, &memory, 0);
}

static tl_status map(tl_pages *pages, tl_page *page) {
  TL_TRY(TL_CU(pages->context, mem_map, page->address, pages->page_bytes, 0, page->memory, 0));
  page->mapped = true;
  return TL_OK;
}

static tl_status allow_access(tl_pages *pages, uint64_t address, size_t count) {
  const CUmemAccessDesc access = {tl_context_memory(pages->context).location,
                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return TL_CU(pages->context, mem_set_access, address, count * pages->page_bytes, &access, 1);
}

static void unmap(tl_pages *pages, tl_page *page) {
  if (page->mapped) {
    TL_CU_UNDO(pages->context, mem_unmap, page->address, pages->page_bytes);
  }
  page->mapped = false;
}

static void evict(tl_pages *pages, tl_page *page) {
  const bool has_memory = page->mapped && page->state != TL_PAGE_STALE;
  unmap(pages, page);
  if (has_memory) {
    TL_CU_UNDO(pages->context, mem_release, page->memory);
  }
}

static tl_status map_new(tl_pages *pages, tl_page *page) {
  TL_TRY(create(pages, page));
  const tl_status status = map(pages, page);
  if (status != TL_OK) {
    TL_CU_UNDO(pages->context, mem_release, page->memory);
  }
  return status;
}

void tl_pages_sweep(tl_pages *pages, size_t keep) {
  if (pages->used + pages->spare == pages->count && (!pages->spare || pages->count <= keep)) {
    return;
  }
  tl_fence busy = {0};
  size_t kept = 0;
  for (tl_page *page = pages->items; page < pages->items + pages->count; ++page) {
    const bool unwanted = page->state == TL_PAGE_STALE ||
                          (page->state == TL_PAGE_SPARE && pages->used + pages->spare > keep);
    if (unwanted && tl_fences_poll(&page->uses, &busy)) {
      pages->spare -= page->state == TL_PAGE_SPARE;
      evict(pages, page);
      tl_fences_clear(&page->uses);
    } else {
      pages->items[kept++] = *page;
    }
  }
  pages->count = kept;
}

tl_status tl_pages_restore(tl_pages *pages, tl_page *first, size_t count) {
  tl_status status = TL_OK;
  for (size_t i = 0; i < count && status == TL_OK; ++i) {
    status = map_new(pages, &first[i]);
  }
  status = status == TL_OK ? allow_access(pages, first->address, count) : status;
  for (size_t i = 0; i < count && status != TL_OK; ++i) {
    evict(pages, &first[i]);
  }
  return status;
}

void tl_pages_evict(tl_pages *pages) {
  for (size_t i = 0; i < pages->count; ++i) {
    evict(pages, &pages->items[i]);
  }
}

void tl_pages_destroy(tl_pages *pages) {
  tl_pages_evict(pages);
  for (size_t i = 0; i < pages->count; ++i) {
    tl_fences_clear(&pages->items[i].uses);
  }
  tl_free(pages->items);
}

// ---- Backing a span ----

// One page of the span, until it enters the table.
typedef struct slot {
  tl_page page;
  tl_page *spare;  // Where its memory comes from, which may be the same address. NULL if it is new.
} slot;

typedef struct backing {
  tl_pages *pages;
  tl_span span;
  tl_lane *lane;
  slot *slots;
  size_t count, next;  // Every slot before `next` has its memory.
} backing;

static slot *next_unbacked(backing *work) {
  while (work->next < work->count && work->slots[work->next].page.mapped) {
    ++work->next;
  }
  return work->next < work->count ? &work->slots[work->next] : NULL;
}

static bool is_unavailable(const backing *work, const tl_page *spare) {
  return spare->state != TL_PAGE_SPARE ||
         (spare->address >= work->span.address && spare->address < tl_span_end(work->span));
}

// A spare that has been chosen looks stale, so that it is not chosen twice.
static tl_status move_spares(backing *work, bool may_wait) {
  tl_pages *pages = work->pages;
  tl_fence busy = {0};
  for (size_t i = 0; pages->spare && i < pages->count && next_unbacked(work); ++i) {
    tl_page *spare = &pages->items[i];
    if (is_unavailable(work, spare) ||
        !((may_wait && !tl_fences_are_behind_capture(&spare->uses)) ||
          (!spare->expected_back && tl_fences_precede(&spare->uses, work->lane)) ||
          tl_fences_poll(&spare->uses, &busy))) {
      continue;
    }
    slot *next = next_unbacked(work);
    next->page.memory = spare->memory;
    TL_TRY(map(pages, &next->page));
    next->spare = spare;
    spare->state = TL_PAGE_STALE;
  }
  return TL_OK;
}

static tl_status find_memory(backing *work, size_t most_new) {
  TL_TRY(move_spares(work, false));
  tl_status status = TL_OK;
  for (; most_new > 0 && status == TL_OK && next_unbacked(work); --most_new) {
    status = map_new(work->pages, &next_unbacked(work)->page);
  }
  if (status != TL_OK && status != TL_OUT_OF_MEMORY) {
    return status;
  }
  TL_TRY(move_spares(work, true));
  return !next_unbacked(work) ? TL_OK
         : status != TL_OK    ? status
                              : TL_FAIL(TL_OUT_OF_MEMORY, "the limit leaves too few idle pages");
}

static bool stays(const slot *each) {
  return each->spare && each->spare->address == each->page.address;
}

static tl_status make_usable(backing *work, tl_fences *earlier_uses) {
  size_t run = 0;
  for (size_t i = 0; i <= work->count; ++i) {
    if (i < work->count && !stays(&work->slots[i])) {
      ++run;
    } else if (run > 0) {
      TL_TRY(allow_access(work->pages, work->slots[i - run].page.address, run));
      run = 0;
    }
  }
  for (const slot *each = work->slots; each < work->slots + work->count; ++each) {
    if (each->spare) {
      tl_fences_merge(earlier_uses, &each->spare->uses);
    }
  }
  return TL_OK;
}

static void undo(backing *work) {
  for (slot *each = work->slots; each < work->slots + work->count; ++each) {
    if (!each->spare) {
      evict(work->pages, &each->page);
    } else if (!stays(each)) {
      unmap(work->pages, &each->page);
      each->spare->state = TL_PAGE_SPARE;
    }
  }
}

static void commit(backing *work) {
  tl_pages *pages = work->pages;
  for (const slot *each = work->slots; each < work->slots + work->count; ++each) {
    pages->spare -= each->spare != NULL;
    pages->moved += each->spare && !stays(each);
    if (stays(each)) {
      tl_fences_clear(&each->spare->uses);
    }
  }
  const size_t first = first_from(pages, work->span.address);
  const size_t end = first_from(pages, tl_span_end(work->span));
  memmove(&pages->items[first + work->count], &pages->items[end],
          (pages->count - end) * sizeof(tl_page));
  for (size_t i = 0; i < work->count; ++i) {
    pages->items[first + i] = work->slots[i].page;
  }
  pages->count += work->count - (end - first);
  pages->used += work->count;
}

tl_status tl_pages_back(tl_pages *pages, tl_span span, size_t most_new, tl_lane *lane,
                        tl_fences *earlier_uses) {
  EACH_PAGE_OF(span, pages, i) {
    if (tl_fences_are_behind_capture(&pages->items[i].uses)) {
      return TL_FAIL(TL_OUT_OF_MEMORY,
                     "the idle pages were last used on a stream that is being captured");
    }
  }
  backing work = {pages, span, lane, .count = span.size / pages->page_bytes};
  TL_TRY(TL_RESERVE(pages->items, pages->capacity, pages->count + work.count));
  if (!(work.slots = tl_calloc(work.count, sizeof *work.slots))) {
    return TL_NO_HOST_MEMORY("a pool's pages");
  }
  for (size_t i = 0; i < work.count; ++i) {
    work.slots[i].page.address = span.address + i * pages->page_bytes;
  }
  EACH_PAGE_OF(span, pages, i) {
    tl_page *spare = &pages->items[i];
    work.slots[(spare->address - span.address) / pages->page_bytes] =
        (slot){{spare->address, spare->memory, .mapped = true}, spare};
  }
  tl_status status = find_memory(&work, most_new);
  status = status == TL_OK ? make_usable(&work, earlier_uses) : status;
  if (status == TL_OK) {
    commit(&work);
  } else {
    undo(&work);
  }
  tl_free(work.slots);
  return status;
}
