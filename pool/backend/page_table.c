#include "pool/backend/page_table.h"

static tl_page *if_in(tl_tree_node *node, tl_span span) {
  return node && node->key < tl_span_end(span) ? TL_CONTAINER(node, tl_page, node) : NULL;
}

tl_page *tl_pages_first(const tl_tree *tree, tl_span span) {
  return if_in(tl_tree_first_from(tree, span.address), span);
}

tl_page *tl_pages_next(const tl_page *page, tl_span span) {
  return if_in(tl_tree_next(&page->node, 0), span);
}

static void measure_gap(const tl_pages *pages, tl_tree_node *node) {
  const tl_tree_node *below = node ? tl_tree_last_below(&pages->taken, node->key) : NULL;
  if (below) {
    const uint64_t gap = (node->key - below->key) / pages->page_bytes - 1;
    tl_tree_set_weight(node, (uint32_t)tl_min(gap, UINT32_MAX - 1));
  }
}

void tl_pages_insert(tl_pages *pages, tl_page *page, tl_page_state state) {
  page->state = state;
  page->node.weight = 0;
  ++pages->count;
  pages->used += state == TL_PAGE_USED;
  pages->spare += state == TL_PAGE_SPARE;
  if (state == TL_PAGE_SPARE) {
    tl_tree_insert(&pages->spares, &page->node);
    return;
  }
  tl_tree_insert(&pages->taken, &page->node);
  measure_gap(pages, &page->node);
  measure_gap(pages, tl_tree_next(&page->node, 0));
  if (state == TL_PAGE_STALE) {
    tl_dlist_append(&pages->stale, &page->stale_link);
  }
}

void tl_pages_remove(tl_pages *pages, tl_page *page) {
  --pages->count;
  pages->used -= page->state == TL_PAGE_USED;
  pages->spare -= page->state == TL_PAGE_SPARE;
  if (page->state == TL_PAGE_SPARE) {
    tl_tree_remove(&pages->spares, &page->node);
    return;
  }
  tl_tree_node *above = tl_tree_next(&page->node, 0);
  tl_tree_remove(&pages->taken, &page->node);
  measure_gap(pages, above);
  if (page->state == TL_PAGE_STALE) {
    tl_dlist_remove(&page->stale_link);
  }
}

bool tl_pages_any(const tl_pages *pages, tl_span span, tl_page_state state) {
  TL_EACH_PAGE(page, state == TL_PAGE_SPARE ? &pages->spares : &pages->taken, span) {
    if (page->state == state) {
      return true;
    }
  }
  return false;
}

static tl_span wider(tl_span span, uint64_t address, uint64_t end) {
  return end - address > span.size ? (tl_span){address, end - address} : span;
}

tl_span tl_pages_widest_gap(const tl_pages *pages, tl_span range) {
  const tl_page *page = tl_pages_first(&pages->taken, range);
  if (!page) {
    return range;
  }
  const uint64_t bytes = pages->page_bytes, end = tl_span_end(range);
  tl_span widest = wider((tl_span){0}, range.address, tl_page_address(page));
  while ((page = if_in(tl_tree_next(&page->node, (uint32_t)(widest.size / bytes) + 1), range))) {
    widest =
        wider(widest, tl_page_address(page) - page->node.weight * bytes, tl_page_address(page));
  }
  return wider(widest, tl_tree_last_below(&pages->taken, end)->key + bytes, end);
}

void tl_pages_free(tl_pages *pages, tl_span span, const tl_fences *uses, bool expected_back) {
  TL_EACH_PAGE(page, &pages->taken, span) {
    if (page->state == TL_PAGE_USED) {
      tl_pages_remove(pages, page);
      tl_pages_insert(pages, page, TL_PAGE_SPARE);
      tl_fences_merge(&page->uses, uses);
    }
  }
  TL_EACH_PAGE(page, &pages->spares, span) { page->expected_back = expected_back; }
}

void tl_pages_add_uses(const tl_pages *pages, tl_span span, tl_fences *uses) {
  TL_EACH_PAGE(page, &pages->spares, span) { tl_fences_merge(uses, &page->uses); }
  TL_DLIST_EACH(link, &pages->stale) {
    const tl_page *page = TL_CONTAINER(link, tl_page, stale_link);
    if (tl_page_address(page) - span.address < span.size) {
      tl_fences_merge(uses, &page->uses);
    }
  }
}
