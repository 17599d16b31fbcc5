// Sleep and wake, and the gate that keeps work off a pool's pages meanwhile.
#ifndef POOL_BACKEND_SLEEP_H_
#define POOL_BACKEND_SLEEP_H_

#include "pool/pool.h"

// A run that names elastic memory is inside its device's gate while it is being issued. It enters,
// and then checks its pools; a sleep marks its pool, and then waits for the runs that were inside.
// A pass is never 0.
uint8_t tl_gate_enter(tl_pool_set *pool_set);
void tl_gate_leave(tl_pool_set *pool_set, uint8_t pass);

// Whether any pool has to be checked.
static inline bool tl_gate_has_sleepers(const tl_pool_set *pool_set) {
  return pool_set->sleepers > 0;
}
tl_status tl_pool_check_awake(const tl_pool *pool);

// The bytes that a locked pool keeps on the host.
uint64_t tl_sleep_saved_bytes(const tl_pool *pool);

// For a pool that is being destroyed, inside a scope of its context.
void tl_sleep_abandon(tl_pool *pool);

#endif  // POOL_BACKEND_SLEEP_H_
