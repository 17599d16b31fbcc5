// The CUDA calls that a program might make beside the library, on the driver that a device uses.
// Each result is a CUresult.
#ifndef TESTS_SHIM_CUDA_CALLER_H_
#define TESTS_SHIM_CUDA_CALLER_H_

#include "tideline/device.h"

TL_API int shim_current_context(tl_driver_kind kind, void **out_context);

// Retains a device's primary context and makes it current, and undoes that.
TL_API int shim_enter_context(tl_driver_kind kind, int ordinal);
TL_API int shim_leave_context(tl_driver_kind kind, int ordinal);

TL_API int shim_copy_on_stream(tl_driver_kind kind, void *stream, uint64_t target, uint64_t source,
                               size_t size);

#endif  // TESTS_SHIM_CUDA_CALLER_H_
