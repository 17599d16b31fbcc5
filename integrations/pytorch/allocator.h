// An allocator with PyTorch's semantics: memory belongs to the stream that allocated it, and
// is identified by its address. There is one in a process, and any thread may call anything.
//
// A device is opened, and a stream wrapped as a queue, on first use. Nothing is closed at exit,
// because tensors are freed until the very end.
#ifndef INTEGRATIONS_PYTORCH_ALLOCATOR_H_
#define INTEGRATIONS_PYTORCH_ALLOCATOR_H_

#include "tideline/tideline.h"

// The message of the last call on this thread that did not return TL_OK.
TL_API const char *tl_torch_last_error(void);

// Sets how devices are opened: see tl_device_options. Refused once one is open. Memory comes from
// an elastic pool with a soft limit, unless the device has no virtual memory, the flags ask for no
// pools, or the budget is under 1 GiB.
TL_API tl_status tl_torch_configure(tl_driver_kind driver, uint64_t flags, uint64_t budget_bytes);

// Zero bytes give NULL. It blocks only to open the device, to reclaim memory, and in a capture.
// Refused in a forked child, and on a second device unless both were asked to use no pools.
TL_API tl_status tl_torch_try_alloc(size_t size, int device, void *stream, void **out_pointer);

// Never waits for the GPU, and is safe during a capture and at exit. It ignores a
// pointer that is not the start of a live block, and does nothing in a forked child.
TL_API void tl_torch_free(void *pointer, size_t size, int device, void *stream);

// The block that holds `pointer` will not be reused until the work that is on `stream` at its free
// has finished. A pointer into no block is someone else's memory, and is ignored.
TL_API tl_status tl_torch_try_record_stream(void *pointer, void *stream);

// Call it before destroying a stream, once no thread uses that. Blocks still wait for its work.
// Refused while it is being captured.
TL_API tl_status tl_torch_forget_stream(int device, void *stream);

// Gives every device its idle memory back, and blocks for the work that last used it.
TL_API tl_status tl_torch_try_empty_cache(void);

// All zero for a device that has not been used. Set out_stats->struct_size first.
TL_API tl_status tl_torch_get_stats(int device, tl_pool_stats *out_stats);

TL_API tl_status tl_torch_reset_peaks(int device);

// Bounds the pool by this share of the device's memory, within the configured budget. Refused with
// TL_OUT_OF_MEMORY if the live blocks need more.
TL_API tl_status tl_torch_try_set_memory_fraction(double fraction, int device);

typedef struct tl_torch_graph_pool {
  uint64_t first, second;
} tl_torch_graph_pool;

// Neither function may call the allocator. `release` may be NULL.
typedef struct tl_torch_filter {
  bool (*accepts)(void *user_data, void *stream);
  void (*release)(void *user_data);
  void *user_data;
} tl_torch_filter;

// From a begin to its end, the streams that the filter accepts allocate from the graph pool. Its
// memory goes back once each begin has had a release, and its blocks and graphs are gone.
TL_API tl_status tl_torch_try_begin_graph_pool(int device, tl_torch_graph_pool id,
                                               tl_torch_filter filter);
TL_API void tl_torch_end_graph_pool(int device, tl_torch_graph_pool id);
TL_API void tl_torch_release_graph_pool(int device, tl_torch_graph_pool id);

// Closes the devices and forgets the configuration. No other call may be running. Refused while a
// block or a graph pool is live.
TL_API tl_status tl_torch_close(void);

// ---- For CUDAPluggableAllocator, whose hooks can fail only by a C++ exception ----

TL_API void *tl_torch_alloc(size_t size, int device, void *stream);
TL_API void tl_torch_record_stream(void *pointer, void *stream);
TL_API void tl_torch_empty_cache(void);
TL_API void tl_torch_set_memory_fraction(double fraction, int device);

// The hook that begins a graph pool takes a std::function, so it is in C++:
// tl_torch_begin_graph_pool.

#endif  // INTEGRATIONS_PYTORCH_ALLOCATOR_H_
