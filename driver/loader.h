// Loads libcuda into a driver table, and keeps this library from being unloaded.
#ifndef DRIVER_LOADER_H_
#define DRIVER_LOADER_H_

#include "driver/driver.h"

// Fills `out_driver` from the shared library at `path`, which stays loaded. TL_UNAVAILABLE if it is
// missing or lacks a required call.
tl_status tl_driver_load(const char *path, tl_driver *out_driver);

// The process's table for libcuda.so.1, loaded on the first call that succeeds.
tl_status tl_driver_cuda(const tl_driver **out_driver);

// Keeps dlclose() from unloading the shared library that this code is in. A thread that ends runs
// its destructors and jemalloc's, and its own threads may outlive the call that stopped them.
void tl_stay_loaded(void);

#endif  // DRIVER_LOADER_H_
