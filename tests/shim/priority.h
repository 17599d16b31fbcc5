// Shows the priorities with which a device asks its driver for streams.
#ifndef TESTS_SHIM_PRIORITY_H_
#define TESTS_SHIM_PRIORITY_H_

#include "tideline/types.h"

// For one device at a time, before its first queue. Gives the driver's range, where lower runs
// sooner.
TL_API void shim_watch_priorities(tl_device *device, int *out_lowest, int *out_highest);

// Of the latest stream that it created.
TL_API int shim_last_priority(void);

#endif  // TESTS_SHIM_PRIORITY_H_
