// Virtual memory as a source: physical pages of one size, and the addresses that they are mapped
// at.
//
// The driver's calls take no stream. So a page moves by being mapped a second time, for a lane that
// waits for its last uses, and its old mapping goes once those have completed.
//
// The pool's lock guards all of it, and every call is made inside a scope of the context.
#ifndef POOL_BACKEND_PAGES_H_
#define POOL_BACKEND_PAGES_H_

#include "pool/backend/page_table.h"

// Addresses with nothing mapped; and the reverse. An empty page lies behind each range, so pages
// that follow each other are in one reservation, as one driver call needs them to be.
tl_status tl_pages_reserve(tl_pages *pages, uint64_t size, tl_span *out_range);
void tl_pages_unreserve(tl_pages *pages, tl_span range);

// The span's first spare that `lane` would have to wait for, or NULL.
const tl_page *tl_pages_busy_spare(const tl_pages *pages, tl_span span, const tl_lane *lane);

// Makes every page of a span that has no used or stale one used, or changes nothing. It creates at
// most `most_new`, and only after that moves a spare that `lane` would have to wait for. Those in
// the span stay, whatever their uses. The caller orders its work after the uses that are added to
// `earlier_uses`.
tl_status tl_pages_back(tl_pages *pages, tl_span span, size_t most_new, tl_lane *lane,
                        tl_fences *earlier_uses);

// Unmaps the stale pages whose uses have completed, and gives such spares back to the device until
// at most `keep` pages are used or spare. Unless it is thorough, it stops after a few that are
// busy.
void tl_pages_sweep(tl_pages *pages, size_t keep, bool thorough);

// For sleep, when every page is used. Gives new memory to a span's pages, which have no gap, or to
// none; and takes it from every page.
tl_status tl_pages_restore(tl_pages *pages, tl_span span);
void tl_pages_evict(tl_pages *pages);

// Gives every page back. No work uses any.
void tl_pages_destroy(tl_pages *pages);

#endif  // POOL_BACKEND_PAGES_H_
