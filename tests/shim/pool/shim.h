// The pool's validator, for tests in C++.
#ifndef TESTS_SHIM_POOL_SHIM_H_
#define TESTS_SHIM_POOL_SHIM_H_

#include "tideline/types.h"

// NULL, or what is wrong.
TL_API const char *shim_pool_validate(tl_pool *pool);

#endif  // TESTS_SHIM_POOL_SHIM_H_
