// Intrusive doubly linked lists. A chain is a ring through its head; so is an unlinked node.
#ifndef BASE_DLIST_H_
#define BASE_DLIST_H_

#include <stdbool.h>
#include <stddef.h>

typedef struct tl_dlist {
  struct tl_dlist *next, *prev;
} tl_dlist;

#define TL_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// The body may unlink or free `node`, and no other.
#define TL_DLIST_EACH(node, head)                                                        \
  for (tl_dlist * (node) = (head)->next, *node##_after = (node)->next; (node) != (head); \
       (node) = node##_after, node##_after = (node)->next)

static inline void tl_dlist_init(tl_dlist *chain) { chain->next = chain->prev = chain; }
static inline bool tl_dlist_empty(const tl_dlist *chain) { return chain->next == chain; }

static inline void tl_dlist_insert_after(tl_dlist *position, tl_dlist *node) {
  node->prev = position;
  node->next = position->next;
  position->next->prev = node;
  position->next = node;
}

static inline void tl_dlist_append(tl_dlist *head, tl_dlist *node) {
  tl_dlist *last = head->prev;
  node->next = head;
  head->prev = node;
  node->prev = last;
  last->next = node;
}

// For a node that is not looked at again.
static inline void tl_dlist_bypass(const tl_dlist *node) {
  tl_dlist *next = node->next, *prev = node->prev;
  prev->next = next;
  next->prev = prev;
}

// Does nothing to a node that is already unlinked.
static inline void tl_dlist_remove(tl_dlist *node) {
  tl_dlist_bypass(node);
  tl_dlist_init(node);
}

#endif  // BASE_DLIST_H_
