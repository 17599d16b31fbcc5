// The backend of a pool whose memory is whole slabs from a source.
#ifndef POOL_BACKEND_SLABS_H_
#define POOL_BACKEND_SLABS_H_

#include "pool/core/pool.h"

// Chooses the source by the pool's traits. Inside a scope of the context.
tl_status tl_slabs_open(tl_pool *pool, bool oversubscribes);

#endif  // POOL_BACKEND_SLABS_H_
