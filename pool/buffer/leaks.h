// Finds the buffers that are still alive when a device is closed.
#ifndef POOL_BUFFER_LEAKS_H_
#define POOL_BUFFER_LEAKS_H_

#include "pool/core/pool_set.h"

// Calls back, with no lock held, for each buffer that still has memory.
void tl_report_leaks(tl_pool_set *pool_set, tl_leak_callback callback, void *user_data);

#endif  // POOL_BUFFER_LEAKS_H_
