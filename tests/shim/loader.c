#include "tests/shim/loader.h"

#include "driver/loader.h"

#define INDEX(field, symbol, version) INDEX_##field,
enum { TL_DRIVER_REQUIRED(INDEX) TL_DRIVER_OPTIONAL(INDEX) CALL_COUNT };

size_t shim_driver_call_count(void) { return CALL_COUNT; }

#define REQUIRED(field, symbol, version) \
  out_calls[INDEX_##field] = (shim_driver_call){#symbol, version, true, (void *)driver.field};
#define OPTIONAL(field, symbol, version) \
  out_calls[INDEX_##field] = (shim_driver_call){#symbol, version, false, (void *)driver.field};

tl_status shim_driver_load(const char *path, shim_driver_call *out_calls) {
  tl_driver driver = {0};
  const tl_status status = tl_driver_load(path, &driver);
  TL_DRIVER_REQUIRED(REQUIRED)
  TL_DRIVER_OPTIONAL(OPTIONAL)
  return status;
}
