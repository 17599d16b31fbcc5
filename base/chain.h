// Intrusive doubly linked lists. A chain is a ring through its head; so is an unlinked node.
#ifndef BASE_CHAIN_H_
#define BASE_CHAIN_H_

#include <stdbool.h>
#include <stddef.h>

typedef struct tl_chain {
  struct tl_chain *next, *prev;
} tl_chain;

#define TL_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

// The body may unlink or free `node`, and no other.
#define TL_CHAIN_EACH(node, head)                                                        \
  for (tl_chain * (node) = (head)->next, *node##_after = (node)->next; (node) != (head); \
       (node) = node##_after, node##_after = (node)->next)

static inline void tl_chain_init(tl_chain *chain) { chain->next = chain->prev = chain; }
static inline bool tl_chain_empty(const tl_chain *chain) { return chain->next == chain; }

static inline void tl_chain_insert_after(tl_chain *position, tl_chain *node) {
  node->prev = position;
  node->next = position->next;
  position->next->prev = node;
  position->next = node;
}

static inline void tl_chain_append(tl_chain *head, tl_chain *node) {
  tl_chain *last = head->prev;
  node->next = head;
  head->prev = node;
  node->prev = last;
  last->next = node;
}

// For a node that is not looked at again.
static inline void tl_chain_bypass(const tl_chain *node) {
  tl_chain *next = node->next, *prev = node->prev;
  prev->next = next;
  next->prev = prev;
}

// Does nothing to a node that is already unlinked.
static inline void tl_chain_remove(tl_chain *node) {
  tl_chain_bypass(node);
  tl_chain_init(node);
}

#endif  // BASE_CHAIN_H_
