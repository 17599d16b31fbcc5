// Loading the library's own images. Every call runs inside a scope of the context.
#ifndef DRIVER_MODULE_H_
#define DRIVER_MODULE_H_

#include "driver/context.h"

tl_status tl_module_load(tl_context *context, const void *image, CUmodule *out_module);
void tl_module_unload(tl_context *context, CUmodule module);  // Does nothing with NULL.

// Finds a kernel, lets it use `shared_bytes`, and attaches `twin`, which must outlive the module.
tl_status tl_module_resolve(tl_context *context, CUmodule module, const char *name,
                            const tl_twin *twin, uint32_t shared_bytes, CUfunction *out_function);

#endif  // DRIVER_MODULE_H_
