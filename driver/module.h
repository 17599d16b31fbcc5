// Loading the library's own images. Every call runs inside a scope of the context.
#ifndef DRIVER_MODULE_H_
#define DRIVER_MODULE_H_

#include "driver/context.h"

// TL_UNSUPPORTED if the driver refuses the image itself, so that trying again would not help.
tl_status tl_module_load(tl_context *context, const void *image, CUmodule *out_module);
void tl_module_unload(tl_context *context, CUmodule module);  // Does nothing with NULL.

// Finds a kernel, lets it use `shared_bytes`, and attaches `twin`, which must outlive the module.
tl_status tl_module_resolve(tl_context *context, CUmodule module, const char *name,
                            const tl_twin *twin, uint32_t shared_bytes, CUfunction *out_function);

// Gives shared memory all that it can have of L1. A launch can move in beside another only if both
// divide them alike.
tl_status tl_module_prefer_shared(tl_context *context, CUfunction function);

// How many clusters of `size` blocks run at once. A share of a card, under MIG or MPS, may give 0.
tl_status tl_module_count_clusters(tl_context *context, CUfunction function, uint32_t threads,
                                   uint32_t shared_bytes, uint32_t size, uint32_t *out_count);

#endif  // DRIVER_MODULE_H_
