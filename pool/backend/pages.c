#include "pool/backend/pages.h"

#include "base/alloc.h"
#include "semaphores/capture.h"

// A search passes over this many pages whose uses are still running, and leaves the rest for later.
enum { BUSY_LOOKS = 64 };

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

// ---- Mappings ----

static tl_status create(tl_pages *pages, tl_page *page) {
  const CUmemAllocationProp memory = tl_context_memory(pages->context);
  return TL_CU(pages->context, mem_create, &page->memory, pages->page_bytes, &memory, 0);
}

static tl_status map(tl_pages *pages, tl_page *page) {
  TL_TRY(
      TL_CU(pages->context, mem_map, tl_page_address(page), pages->page_bytes, 0, page->memory, 0));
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
    TL_CU_UNDO(pages->context, mem_unmap, tl_page_address(page), pages->page_bytes);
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

static void forget(tl_pages *pages, tl_page *page) {
  tl_pages_remove(pages, page);
  tl_fences_clear(&page->uses);
  tl_free(page);
}

static bool drop_if_idle(tl_pages *pages, tl_page *page, tl_fence *busy) {
  const bool idle = tl_fences_poll(&page->uses, busy);
  if (idle) {
    evict(pages, page);
    forget(pages, page);
  }
  return idle;
}

// The spares in address order, from where the last search gave up and round to there again.
typedef struct spare_search {
  tl_pages *pages;
  size_t unseen, patience;  // Its user counts the second down for each spare that is busy.
  uint64_t address;
} spare_search;

static spare_search search_spares(tl_pages *pages, size_t patience) {
  return (spare_search){pages, pages->spare, patience, pages->next_spare};
}

static tl_page *next_spare(spare_search *search) {
  tl_pages *pages = search->pages;
  pages->next_spare = search->unseen && !search->patience ? search->address : 0;
  if (!search->unseen || !search->patience) {
    return NULL;
  }
  --search->unseen;
  tl_page *page =
      tl_pages_first(&pages->spares, (tl_span){search->address, UINT64_MAX - search->address});
  page = page ? page : tl_pages_first(&pages->spares, TL_EVERYWHERE);
  search->address = tl_page_address(page) + 1;
  return page;
}

void tl_pages_sweep(tl_pages *pages, size_t keep, bool thorough) {
  const size_t most_busy = thorough ? SIZE_MAX : BUSY_LOOKS;
  tl_fence busy = {0};
  for (size_t unseen = pages->count - pages->used - pages->spare, patience = most_busy;
       unseen && patience; --unseen) {
    tl_dlist *link = pages->stale.next;
    if (!drop_if_idle(pages, TL_CONTAINER(link, tl_page, stale_link), &busy)) {
      tl_dlist_remove(link);
      tl_dlist_append(&pages->stale, link);
      --patience;
    }
  }
  spare_search search = search_spares(pages, most_busy);
  for (tl_page *page = NULL; pages->used + pages->spare > keep && (page = next_spare(&search));) {
    search.patience -= !drop_if_idle(pages, page, &busy);
  }
}

static void evict_span(tl_pages *pages, tl_span span) {
  TL_EACH_PAGE(page, &pages->taken, span) { evict(pages, page); }
}

tl_status tl_pages_restore(tl_pages *pages, tl_span span) {
  tl_status status = TL_OK;
  TL_EACH_PAGE(page, &pages->taken, span) {
    status = status == TL_OK ? map_new(pages, page) : status;
  }
  status =
      status == TL_OK ? allow_access(pages, span.address, span.size / pages->page_bytes) : status;
  if (status != TL_OK) {
    evict_span(pages, span);
  }
  return status;
}

void tl_pages_evict(tl_pages *pages) { evict_span(pages, TL_EVERYWHERE); }

void tl_pages_destroy(tl_pages *pages) {
  while (pages->count) {
    tl_page *page = tl_pages_first(pages->spare ? &pages->spares : &pages->taken, TL_EVERYWHERE);
    evict(pages, page);
    forget(pages, page);
  }
}

// ---- Backing a span ----

const tl_page *tl_pages_busy_spare(const tl_pages *pages, tl_span span, const tl_lane *lane) {
  tl_fence busy = {0};
  TL_EACH_PAGE(spare, &pages->spares, span) {
    if (!tl_fences_precede(&spare->uses, lane) && !tl_fences_poll(&spare->uses, &busy)) {
      return spare;
    }
  }
  return NULL;
}

// One page of the span, until it enters the table.
typedef struct slot {
  tl_page *page;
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
  while (work->next < work->count && work->slots[work->next].page->mapped) {
    ++work->next;
  }
  return work->next < work->count ? &work->slots[work->next] : NULL;
}

// A spare that has been chosen looks stale, so that it is not chosen twice.
static void choose(slot *each, tl_page *spare) {
  each->spare = spare;
  spare->state = TL_PAGE_STALE;
}

static tl_status move_spares(backing *work, bool may_wait) {
  tl_fence busy = {0};
  spare_search search = search_spares(work->pages, may_wait ? SIZE_MAX : BUSY_LOOKS + work->count);
  slot *next = NULL;
  for (tl_page *spare = NULL; (next = next_unbacked(work)) && (spare = next_spare(&search));) {
    if (spare->state != TL_PAGE_SPARE) {
      continue;
    }
    if ((may_wait && !tl_fences_are_behind_capture(&spare->uses)) ||
        (!spare->expected_back && tl_fences_precede(&spare->uses, work->lane)) ||
        tl_fences_poll(&spare->uses, &busy)) {
      next->page->memory = spare->memory;
      TL_TRY(map(work->pages, next->page));
      choose(next, spare);
    } else {
      --search.patience;
    }
  }
  return TL_OK;
}

static tl_status find_memory(backing *work, size_t most_new) {
  TL_EACH_PAGE(spare, &work->pages->spares, work->span) {
    slot *same =
        &work->slots[(tl_page_address(spare) - work->span.address) / work->pages->page_bytes];
    same->page->memory = spare->memory;
    same->page->mapped = true;
    choose(same, spare);
  }
  TL_TRY(move_spares(work, false));
  tl_status status = TL_OK;
  for (; most_new > 0 && status == TL_OK && next_unbacked(work); --most_new) {
    status = map_new(work->pages, next_unbacked(work)->page);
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
  return each->spare && tl_page_address(each->spare) == tl_page_address(each->page);
}

static tl_status make_usable(backing *work, tl_fences *earlier_uses) {
  size_t run = 0;
  for (size_t i = 0; i <= work->count; ++i) {
    if (i < work->count && !stays(&work->slots[i])) {
      ++run;
    } else if (run > 0) {
      TL_TRY(allow_access(work->pages, tl_page_address(work->slots[i - run].page), run));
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

static void undo(tl_pages *pages, const slot *each) {
  if (!each->spare) {
    evict(pages, each->page);
  } else if (!stays(each)) {
    unmap(pages, each->page);
  }
  tl_free(each->page);
}

static void commit(tl_pages *pages, const slot *each) {
  if (stays(each)) {
    forget(pages, each->spare);
  } else if (each->spare) {
    tl_pages_remove(pages, each->spare);
    tl_pages_insert(pages, each->spare, TL_PAGE_STALE);
    ++pages->moved;
  }
  tl_pages_insert(pages, each->page, TL_PAGE_USED);
}

// The count is that of the slots which were made.
static tl_status make_slots(backing *work) {
  const size_t wanted = work->span.size / work->pages->page_bytes;
  work->slots = tl_calloc(wanted, sizeof *work->slots);
  for (tl_page *page = NULL;
       work->slots && work->count < wanted && (page = tl_calloc(1, sizeof *page));) {
    page->node.key = work->span.address + work->count * work->pages->page_bytes;
    work->slots[work->count++].page = page;
  }
  return work->slots && work->count == wanted ? TL_OK : TL_NO_HOST_MEMORY("a pool's pages");
}

tl_status tl_pages_back(tl_pages *pages, tl_span span, size_t most_new, tl_lane *lane,
                        tl_fences *earlier_uses) {
  TL_EACH_PAGE(spare, &pages->spares, span) {
    if (tl_fences_are_behind_capture(&spare->uses)) {
      return TL_FAIL(TL_OUT_OF_MEMORY,
                     "the idle pages were last used on a stream that is being captured");
    }
  }
  backing work = {pages, span, lane, .slots = NULL};
  tl_status status = make_slots(&work);
  status = status == TL_OK ? find_memory(&work, most_new) : status;
  status = status == TL_OK ? make_usable(&work, earlier_uses) : status;
  for (size_t i = 0; i < work.count; ++i) {
    if (work.slots[i].spare) {
      work.slots[i].spare->state = TL_PAGE_SPARE;
    }
    (status == TL_OK ? commit : undo)(pages, &work.slots[i]);
  }
  tl_free(work.slots);
  return status;
}
