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

// These need a current context.
TL_API int shim_create_stream(tl_driver_kind kind, void **out_stream);
TL_API int shim_destroy_stream(tl_driver_kind kind, void *stream);
TL_API int shim_create_event(tl_driver_kind kind, void **out_event);
TL_API int shim_destroy_event(tl_driver_kind kind, void *event);
TL_API int shim_record_event(tl_driver_kind kind, void *event, void *stream);
TL_API int shim_follow_event(tl_driver_kind kind, void *stream, void *event);
TL_API int shim_pin_read_only(tl_driver_kind kind, void *memory, size_t size);
TL_API int shim_unpin(tl_driver_kind kind, void *memory);

#endif  // TESTS_SHIM_CUDA_CALLER_H_
