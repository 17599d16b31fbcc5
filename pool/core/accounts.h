// Accounting for a pool's bytes.
#ifndef POOL_CORE_ACCOUNTS_H_
#define POOL_CORE_ACCOUNTS_H_

#include "pool/core/pool.h"

// Fails with every figure of the pool, and this thread's message as the cause. The pool is entered.
tl_status tl_pool_out_of_memory(tl_pool *pool, uint64_t size);

// Checks every heap, and the pool's own ledger. NULL, or what is wrong.
const char *tl_pool_validate(tl_pool *pool);

#endif  // POOL_CORE_ACCOUNTS_H_
