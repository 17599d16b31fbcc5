// The pool's validator and its source of slabs, for tests in C++.
#ifndef TESTS_SHIM_POOL_SHIM_H_
#define TESTS_SHIM_POOL_SHIM_H_

#include "tideline/types.h"

// NULL, or what is wrong.
TL_API const char *shim_pool_validate(tl_pool *pool);

// Calls back once, while the pool's next slab is on its way from the driver.
TL_API void shim_pool_interrupt_fetch(tl_pool *pool, void (*call)(void *data), void *data);

#endif  // TESTS_SHIM_POOL_SHIM_H_
