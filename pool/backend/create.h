// Makes a pool on the backend that its options ask for.
#ifndef POOL_BACKEND_CREATE_H_
#define POOL_BACKEND_CREATE_H_

#include "pool/core/pool.h"

tl_status tl_pool_new(tl_pool_set *pool_set, const tl_pool_options *options, tl_pool **out_pool);

#endif  // POOL_BACKEND_CREATE_H_
