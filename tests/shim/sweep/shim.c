#include "tests/shim/sweep/shim.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "driver/driver.h"

#define NAME(field, symbol, version) #symbol,
const char *const shim_driver_calls[] = {TL_DRIVER_REQUIRED(NAME) TL_DRIVER_OPTIONAL(NAME) NULL};

static _Atomic uint64_t count, failing;

static bool should_fail(void) { return ++count == failing; }

void shim_watch_allocations(uint64_t nth) {
  count = 0;
  failing = nth;
  tl_set_alloc_hook(should_fail);
}

void shim_unwatch_allocations(void) { tl_set_alloc_hook(NULL); }

uint64_t shim_allocation_count(void) { return count; }
