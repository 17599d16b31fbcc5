#include "semaphores/promises.h"

#include "base/alloc.h"
#include "base/inline.h"
#include "base/math.h"

enum { SHORT_WALK = 16 };

static tl_promise *promise_at(const tl_promises *promises, tl_dlist *link) {
  return link == &promises->all ? NULL : TL_CONTAINER(link, tl_promise, link);
}

static uint64_t value_at(const tl_dlist *link) {
  return TL_CONTAINER(link, tl_promise, link)->value;
}

void tl_promises_init(tl_promises *promises) {
  tl_dlist_init(&promises->all);
  tl_dlist_init(&promises->sources);
  tl_dlist_init(&promises->irregular.unseen);
  promises->finger = &promises->all;
}

static uint64_t distance(const tl_dlist *link, uint64_t value) {
  return tl_max(value_at(link), value) - tl_min(value_at(link), value);
}

// Moves `link` towards the first promise of at least `value`. False if that is far away.
static bool walk(const tl_promises *promises, tl_dlist **link, uint64_t value) {
  for (int steps = 0; steps < SHORT_WALK; ++steps) {
    if (value_at(*link) < value) {
      *link = (*link)->next;
    } else if ((*link)->prev != &promises->all && value_at((*link)->prev) >= value) {
      *link = (*link)->prev;
    } else {
      return true;
    }
  }
  return false;
}

// It indexes some of the promises that it passes, so that no stretch is walked twice.
static TL_NEVER_INLINE tl_dlist *walk_far(tl_promises *promises, uint64_t value) {
  const tl_tree_node *below = tl_tree_last_below(&promises->index, value);
  tl_dlist *link = below ? &TL_CONTAINER(below, tl_promise, node)->link : promises->all.next;
  while (!walk(promises, &link, value)) {
    tl_promise *passed = promise_at(promises, link);
    if (!passed->indexed) {
      passed->indexed = true;
      passed->node = (tl_tree_node){.key = passed->value};
      tl_tree_insert(&promises->index, &passed->node);
    }
  }
  return link;
}

// Waits are mostly for the newest promise, for the oldest, or for one near the last wait's.
static tl_dlist *first_from(tl_promises *promises, uint64_t value) {
  tl_dlist *head = &promises->all;
  if (tl_dlist_empty(head) || value_at(head->prev) < value) {
    return head;
  }
  tl_dlist *link =
      distance(head->next, value) < distance(head->prev, value) ? head->next : head->prev;
  if (promises->finger != head && distance(promises->finger, value) < distance(link, value)) {
    link = promises->finger;
  }
  return promises->finger = walk(promises, &link, value) ? link : walk_far(promises, value);
}

tl_promise *tl_promises_find(tl_promises *promises, uint64_t value) {
  return promise_at(promises, first_from(promises, value));
}

tl_promise *tl_promises_next(const tl_promises *promises, const tl_promise *promise) {
  return promise_at(promises, promise->link.next);
}

static tl_promise_source *source_at(const tl_dlist *link) {
  return TL_CONTAINER(link, tl_promise_source, link);
}

static tl_promise_source *source_for(tl_promises *promises, const tl_lane *lane) {
  tl_promise_source *source = NULL;
  for (tl_promise_source *each = promises->few; each < promises->few + TL_INLINE_SOURCES; ++each) {
    if (each->count && each->last.lane == lane) {
      return each;
    }
    source = source || each->count ? source : each;
  }
  tl_tree_node *node = tl_tree_first_from(&promises->more, (uintptr_t)lane);
  if (node && node->key == (uintptr_t)lane) {
    return TL_CONTAINER(node, tl_promise_source, node);
  }
  const bool allocated = !source;
  if (allocated && !(source = tl_malloc(sizeof *source))) {
    return &promises->irregular;
  }
  *source = (tl_promise_source){.node.key = (uintptr_t)lane, .rises = true, .allocated = allocated};
  if (allocated) {
    tl_tree_insert(&promises->more, &source->node);
  }
  tl_dlist_init(&source->unseen);
  tl_dlist_append(&promises->sources, &source->link);
  return source;
}

void tl_promises_add(tl_promises *promises, tl_promise *promise) {
  tl_dlist_insert_after(first_from(promises, promise->value)->prev, &promise->link);
  promise->indexed = false;
  tl_promise_source *source = promise->source = source_for(promises, promise->fence.lane);
  tl_dlist_append(&source->unseen, &promise->source_link);
  ++source->count;
  source->last = promise->fence;
  source->rises &= promise->value >= source->highest;
  source->highest = tl_max(source->highest, promise->value);
}

void tl_promises_remove(tl_promises *promises, tl_promise *promise) {
  promises->finger = promises->finger == &promise->link ? promise->link.next : promises->finger;
  tl_dlist_remove(&promise->link);
  tl_dlist_remove(&promise->source_link);
  tl_promise_source *source = promise->source;
  if (--source->count == 0 && source != &promises->irregular) {
    tl_dlist_bypass(&source->link);
    if (source->allocated) {
      tl_tree_remove(&promises->more, &source->node);
      tl_free(source);
    }
  }
  if (promise->indexed) {
    tl_tree_remove(&promises->index, &promise->node);
  }
}

// A completed promise leaves its source only if the caller raises the value by it.
static uint64_t poll_source(tl_promise_source *source, bool ordered, uint64_t reached,
                            uint64_t enough, tl_fence *busy) {
  TL_DLIST_EACH(link, &source->unseen) {
    const tl_promise *promise = TL_CONTAINER(link, tl_promise, source_link);
    if (reached < enough && tl_fence_poll_once(promise->fence, busy)) {
      reached = tl_max(reached, promise->value);
      tl_dlist_remove(link);
    } else if (ordered) {
      break;
    }
  }
  return reached;
}

uint64_t tl_promises_poll(tl_promises *promises, uint64_t least, uint64_t enough) {
  const tl_promise *lowest = tl_promises_find(promises, least);
  tl_fence busy = {0};
  if (!lowest) {
    return 0;
  }
  if (least && tl_fence_poll_once(lowest->fence, &busy)) {
    return lowest->value;
  }
  uint64_t reached = poll_source(&promises->irregular, false, 0, enough, &busy);
  TL_DLIST_EACH(link, &promises->sources) {
    tl_promise_source *source = source_at(link);
    if (source->highest >= least && !(least && source == lowest->source && source->rises)) {
      reached = poll_source(source, true, reached, enough, &busy);
    }
  }
  return reached;
}

// The watcher passes every earlier ticket of a lane.
void tl_promises_watch(const tl_promises *promises) {
  TL_DLIST_EACH(link, &promises->sources) { (void)tl_fence_watch(source_at(link)->last); }
  for (tl_dlist *link = promises->all.next; promises->irregular.count && link != &promises->all;
       link = link->next) {
    (void)tl_fence_watch(promise_at(promises, link)->fence);
  }
}
