// Virtual memory as a source: physical pages of one size, and the addresses that they are mapped
// at.
//
// The driver's calls take no stream. So a page moves by being mapped a second time, for a lane that
// waits for its last uses, and its old mapping goes once those have completed.
//
// The pool's lock guards all of it, and every call is made inside a scope of the context.
#ifndef POOL_BACKEND_PAGES_H_
#define POOL_BACKEND_PAGES_H_

#include "semaphores/fences.h"

typedef enum tl_page_state {
  TL_PAGE_USED,   // In a slab or a growable buffer.
  TL_PAGE_SPARE,  // Free for any address, after its uses.
  TL_PAGE_STALE,  // Its memory has moved on, and this mapping waits for its uses.
} tl_page_state;

typedef struct tl_page {
  uint64_t address;
  CUmemGenericAllocationHandle memory;
  uint64_t saved_at;  // While the pool sleeps: the offset of its contents on the host.
  tl_fences uses;
  tl_page_state state;
  bool mapped;
  bool expected_back;  // A spare whose buffer may grow again, and would then wait for its uses.
} tl_page;

typedef struct tl_pages {
  tl_context *context;
  uint64_t page_bytes;
  tl_page *items;  // In address order.
  size_t count, capacity;
  size_t used, spare;
  uint64_t moved;
} tl_pages;

// Whole pages.
typedef struct tl_span {
  uint64_t address, size;
} tl_span;

static inline uint64_t tl_span_end(tl_span span) { return span.address + span.size; }

// Addresses with nothing mapped; and the reverse. An empty page lies behind each range, so pages
// that follow each other are in one reservation, as one driver call needs them to be.
tl_status tl_pages_reserve(tl_pages *pages, uint64_t size, tl_span *out_range);
void tl_pages_unreserve(tl_pages *pages, tl_span range);

// How many of the span's addresses are in this state.
size_t tl_pages_count(const tl_pages *pages, tl_span span, tl_page_state state);

// The largest part of the range that has only spares, if anything.
tl_span tl_pages_widest_gap(const tl_pages *pages, tl_span range);

// Makes every page of a span that has no used or stale one used, or changes nothing. It creates at
// most `most_new`, and only after that takes a spare that `lane` would have to wait for. The caller
// orders its work after the uses that are added to `earlier_uses`.
tl_status tl_pages_back(tl_pages *pages, tl_span span, size_t most_new, tl_lane *lane,
                        tl_fences *earlier_uses);

// Makes the span's used pages spare, after these uses. Makes no driver call.
void tl_pages_free(tl_pages *pages, tl_span span, const tl_fences *uses, bool expected_back);

// Adds the uses of the span's spare and stale pages.
void tl_pages_add_uses(const tl_pages *pages, tl_span span, tl_fences *uses);

// Unmaps the stale pages whose uses have completed, and gives such spares back to the device until
// at most `keep` pages are used or spare.
void tl_pages_sweep(tl_pages *pages, size_t keep);

// For sleep, when every page is used. Gives new memory to `count` pages that follow each other, or
// to none; and takes it from every page.
tl_status tl_pages_restore(tl_pages *pages, tl_page *first, size_t count);
void tl_pages_evict(tl_pages *pages);

// Gives every page back. No work uses any.
void tl_pages_destroy(tl_pages *pages);

#endif  // POOL_BACKEND_PAGES_H_
