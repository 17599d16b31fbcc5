// The names of the driver's entry points, and a count of the library's host allocations.
#ifndef TESTS_SHIM_SWEEP_SHIM_H_
#define TESTS_SHIM_SWEEP_SHIM_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Every entry of the driver table, and then NULL.
extern const char *const shim_driver_calls[];

// Counts the allocations of all threads from zero, and fails the nth. 0 fails none.
void shim_watch_allocations(uint64_t nth);
void shim_unwatch_allocations(void);  // The count stays.
uint64_t shim_allocation_count(void);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SHIM_SWEEP_SHIM_H_
