// Sleep and wake, and the reader count that keeps work off a pool's pages meanwhile.
#ifndef POOL_BACKEND_SLEEP_H_
#define POOL_BACKEND_SLEEP_H_

#include "pool/core/pool.h"

// A run that references elastic memory counts as a reader while it is being issued. It enters, and
// then checks its pools; a sleep marks its pool, and then waits for the readers that had entered.
// A reader is never 0.
uint8_t tl_sleep_reader_enter(tl_pool_set *pool_set);
void tl_sleep_reader_leave(tl_pool_set *pool_set, uint8_t reader);

// Whether any pool has to be checked.
static inline bool tl_pool_set_has_sleepers(const tl_pool_set *pool_set) {
  return pool_set->sleepers > 0;
}
tl_status tl_pool_check_awake(const tl_pool *pool);

// The bytes that a locked pool keeps on the host.
uint64_t tl_sleep_saved_bytes(const tl_pool *pool);

// For a pool that is being destroyed, inside a scope of its context.
void tl_sleep_abandon(tl_pool *pool);

#endif  // POOL_BACKEND_SLEEP_H_
