// The pages of an elastic pool by address, and the gaps between them. It makes no driver call. The
// pool's lock guards it.
#ifndef POOL_BACKEND_PAGE_TABLE_H_
#define POOL_BACKEND_PAGE_TABLE_H_

#include "base/tree.h"
#include "semaphores/fences.h"

typedef enum tl_page_state {
  TL_PAGE_USED,   // In a slab or a growable buffer.
  TL_PAGE_SPARE,  // Free for any address, after its uses.
  TL_PAGE_STALE,  // Its memory has moved on, and this mapping waits for its uses.
} tl_page_state;

typedef struct tl_page {
  // Its key is the address. Among `taken`, its weight is the gap below it, in pages.
  tl_tree_node node;
  tl_dlist stale_link;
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
  tl_tree spares, taken;  // The second has the used pages and the stale ones.
  tl_dlist stale;
  size_t count, used, spare;
  uint64_t next_spare;  // The address at which a search among the spares gave up, or 0.
  uint64_t moved;
} tl_pages;

// Whole pages.
typedef struct tl_span {
  uint64_t address, size;
} tl_span;

#define TL_EVERYWHERE ((tl_span){0, UINT64_MAX})

static inline uint64_t tl_span_end(tl_span span) { return span.address + span.size; }
static inline uint64_t tl_page_address(const tl_page *page) { return page->node.key; }

// The first page of one of the two trees in the span, and the page after another. NULL if none.
tl_page *tl_pages_first(const tl_tree *tree, tl_span span);
tl_page *tl_pages_next(const tl_page *page, tl_span span);

// The body may remove `page`, and no other.
#define TL_EACH_PAGE(page, tree, span)                                          \
  for (tl_page * (page) = tl_pages_first((tree), (span)), *page##_after = NULL; \
       (page) && (page##_after = tl_pages_next((page), (span)), true); (page) = page##_after)

void tl_pages_insert(tl_pages *pages, tl_page *page, tl_page_state state);
void tl_pages_remove(tl_pages *pages, tl_page *page);

// Whether any of the span's addresses is in this state.
bool tl_pages_any(const tl_pages *pages, tl_span span, tl_page_state state);

// The largest part of the range that has only spares, if anything.
tl_span tl_pages_widest_gap(const tl_pages *pages, tl_span range);

// Makes the span's used pages spare, after these uses.
void tl_pages_free(tl_pages *pages, tl_span span, const tl_fences *uses, bool expected_back);

// Adds the uses of the span's spare and stale pages.
void tl_pages_add_uses(const tl_pages *pages, tl_span span, tl_fences *uses);

#endif  // POOL_BACKEND_PAGE_TABLE_H_
