#include "tests/shim/pool/shim.h"

#include "pool/core/accounts.h"

const char *shim_pool_validate(tl_pool *pool) { return tl_pool_validate(pool); }
