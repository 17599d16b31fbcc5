#include "driver/emulator/extents.h"

#include <stdlib.h>

typedef struct extent {
  emu_node node;
  tl_dlist link;
  uint64_t tick;
} extent;

void tl_emu_extents_init(emu_extents *set) {
  set->tree = NULL;
  tl_dlist_init(&set->by_tick);
}

void tl_emu_extents_clear(emu_extents *set) {
  TL_DLIST_EACH(link, &set->by_tick) { free(TL_CONTAINER(link, extent, link)); }
  tl_emu_extents_init(set);
}

static void place(emu_extents *set, extent *item, uint64_t start, uint64_t size) {
  item->node.range = tl_emu_dense(start, size);
  item->node.weight = size;
  tl_emu_tree_insert(&set->tree, &item->node);
}

static emu_range discard(emu_extents *set, extent *item) {
  const emu_range range = item->node.range;
  tl_emu_tree_remove(&set->tree, &item->node);
  tl_dlist_remove(&item->link);
  free(item);
  return range;
}

bool tl_emu_extents_add(emu_extents *set, uint64_t start, uint64_t size, uint64_t tick) {
  extent *item = malloc(sizeof *item);
  if (!item) {
    return false;
  }
  uint64_t end = start + size;
  emu_node *neighbour = tl_emu_tree_at(set->tree, start - 1);
  if (neighbour) {
    start = discard(set, (extent *)neighbour).start;
  }
  neighbour = tl_emu_tree_at(set->tree, end);
  if (neighbour) {
    end = discard(set, (extent *)neighbour).end;
  }
  item->tick = tick;
  tl_dlist_append(&set->by_tick, &item->link);
  place(set, item, start, end - start);
  return true;
}

uint64_t tl_emu_extents_alloc(emu_extents *set, uint64_t size, uint64_t tick) {
  extent *item = (extent *)tl_emu_tree_first(set->tree, size);
  if (!item || item->tick > tick) {
    return 0;
  }
  const emu_range range = item->node.range;
  if (range.width == size) {
    discard(set, item);
  } else {
    tl_emu_tree_remove(&set->tree, &item->node);
    place(set, item, range.start + size, range.width - size);
  }
  return range.start;
}

bool tl_emu_extents_pop_oldest(emu_extents *set, uint64_t tick, emu_range *out_range) {
  if (tl_dlist_empty(&set->by_tick)) {
    return false;
  }
  extent *item = TL_CONTAINER(set->by_tick.next, extent, link);
  if (item->tick > tick) {
    return false;
  }
  *out_range = discard(set, item);
  return true;
}
