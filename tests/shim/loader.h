// driver/loader.h for C++.
#ifndef TESTS_SHIM_LOADER_H_
#define TESTS_SHIM_LOADER_H_

#include "tideline/status.h"

typedef struct shim_driver_call {
  const char *symbol;
  int version;
  bool required;
  const void *address;  // What the table's field holds.
} shim_driver_call;

TL_API size_t shim_driver_call_count(void);

// Loads into a zeroed table, and describes each of its fields, after a failure too.
TL_API tl_status shim_driver_load(const char *path, shim_driver_call *out_calls);

#endif  // TESTS_SHIM_LOADER_H_
