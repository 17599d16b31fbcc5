// Elastic pools that stand behind a torch.cuda.MemPool, under PyTorch's own allocator. They see
// only its whole segments, and are independent of the allocator in allocator.h.
#ifndef INTEGRATIONS_PYTORCH_MEM_POOLS_H_
#define INTEGRATIONS_PYTORCH_MEM_POOLS_H_

#include "tideline/tideline.h"

// PyTorch passes its hooks no context, so each pool needs a function of its own.
#define TL_TORCH_MAX_MEM_POOLS 32

// Gives a free index. The pool's alloc hook is then tl_torch_mem_pool_alloc_INDEX, which gives NULL
// when memory runs out, and its free hook is tl_torch_mem_pool_free.
TL_API tl_status tl_torch_mem_pool_open(tl_driver_kind driver, int device, int *out_index);

// The index is free again after the last of its segments.
TL_API void tl_torch_mem_pool_close(int index);

// As tl_pool_sleep(), tl_pool_wake() and tl_pool_get_stats(). The caller first waits for its work.
TL_API tl_status tl_torch_mem_pool_sleep(int index, tl_sleep_mode mode);
TL_API tl_status tl_torch_mem_pool_wake(int index);
TL_API tl_status tl_torch_mem_pool_get_stats(int index, tl_pool_stats *out_stats);

TL_API tl_status tl_torch_mem_pool_try_alloc(int index, size_t size, int device,
                                             void **out_pointer);

// Gives the memory back to the device at once, so the work that uses it must have finished.
TL_API void tl_torch_mem_pool_release(void *pointer);

// Waits for all of the device's work, as cudaFree does, and then releases.
TL_API void tl_torch_mem_pool_free(void *pointer, size_t size, int device, void *stream);

#endif  // INTEGRATIONS_PYTORCH_MEM_POOLS_H_
