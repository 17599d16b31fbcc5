// The calls about kinds of memory that start from a device.
#include "base/arguments.h"
#include "pool/buffer/import.h"
#include "scheduler/device.h"

tl_status tl_device_query_memory(tl_device *device, tl_memory_kind kind, uint32_t usage,
                                 tl_memory_info *out_info) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_info);
  tl_memory_info info;
  TL_TRY(tl_kind_query(&device->context->caps, kind, usage, &info));
  return TL_WRITE_STRUCT(tl_memory_info, reason, &info, out_info);
}

tl_status tl_buffer_import(tl_device *device, const tl_import *import, tl_buffer **out_buffer) {
  TL_REQUIRE(device);
  TL_REQUIRE(import);
  TL_REQUIRE(out_buffer);
  return tl_return(tl_import_create(device->pool_set, import, out_buffer));
}
