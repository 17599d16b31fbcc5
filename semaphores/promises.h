// The signals that are in flight on one semaphore, which guards them.
#ifndef SEMAPHORES_PROMISES_H_
#define SEMAPHORES_PROMISES_H_

#include "base/tree.h"
#include "semaphores/lane.h"

// A signal that has been issued: the semaphore reaches `value` when `fence` completes. It belongs
// to its submission, which also keeps the fence's device alive.
typedef struct tl_promise {
  tl_dlist link;         // Among all of them. Unlinked unless it is in flight.
  tl_dlist source_link;  // In its source, until it is seen to have completed.
  struct tl_promise_source *source;
  uint64_t value;
  tl_fence fence;
  bool indexed;
  tl_tree_node node;  // Its owner's, until it is in flight.
} tl_promise;

// The promises of one lane, in the order of their tickets, so that a poll stops at the first that
// has not completed.
typedef struct tl_promise_source {
  tl_dlist link;  // Among the sources.
  tl_dlist unseen;
  size_t count;
  tl_fence last;
  uint64_t highest;
  bool rises;  // Their values rise with their tickets.
  bool allocated;
  tl_tree_node node;  // If it is.
} tl_promise_source;

enum { TL_INLINE_SOURCES = 4 };

typedef struct tl_promises {
  tl_dlist all;      // By value.
  tl_dlist *finger;  // Where the latest search ended.
  tl_tree index;     // Some of those that long searches have passed.
  tl_dlist sources;  // Those that have any.
  tl_promise_source few[TL_INLINE_SOURCES];
  tl_tree more;                 // Those that are allocated, by lane.
  tl_promise_source irregular;  // For any lane, when there is no host memory for a source.
} tl_promises;

void tl_promises_init(tl_promises *promises);
void tl_promises_add(tl_promises *promises, tl_promise *promise);
void tl_promises_remove(tl_promises *promises, tl_promise *promise);

// The lowest of at least `value`, and the one above another. NULL if there is none.
tl_promise *tl_promises_find(tl_promises *promises, uint64_t value);
tl_promise *tl_promises_next(const tl_promises *promises, const tl_promise *promise);

// Asks the driver, and gives the highest value that it finds completed, or 0. It looks only if one
// of at least `least` is in flight, and stops at `enough`.
uint64_t tl_promises_poll(tl_promises *promises, uint64_t least, uint64_t enough);

// tl_fence_watch() for all of them.
void tl_promises_watch(const tl_promises *promises);

#endif  // SEMAPHORES_PROMISES_H_
