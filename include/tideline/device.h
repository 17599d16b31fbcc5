// A device: one GPU, real or emulated.
#ifndef TIDELINE_DEVICE_H_
#define TIDELINE_DEVICE_H_

#include "tideline/status.h"

typedef enum tl_driver_kind {
  TL_DRIVER_DEFAULT = 0,  // TIDELINE_DRIVER ("cuda" or "emulator") if it is set, otherwise CUDA.
  TL_DRIVER_CUDA = 1,
  TL_DRIVER_EMULATOR = 2,
} tl_driver_kind;

typedef enum tl_device_flags {
  // Ready work has finished when submit returns. TIDELINE_LEGACY_SYNC=1 also sets it.
  TL_DEVICE_LEGACY_SYNC = 1 << 0,
  // Memory comes from cuMemAlloc, even where the driver has pools. TIDELINE_NO_POOLS=1 also sets
  // it.
  TL_DEVICE_NO_POOLS = 1 << 1,
  // A matmul's bits do not depend on what else is in its batch, nor a row's on how many rows there
  // are. TIDELINE_BATCH_INVARIANT=1 also sets it.
  TL_DEVICE_BATCH_INVARIANT = 1 << 2,
  // The device's own pool is elastic, as with TL_POOL_ELASTIC, except that it cannot sleep.
  TL_DEVICE_ELASTIC = 1 << 3,
} tl_device_flags;

// A family of matmul kernels. A forced family runs every matmul that it supports, and the rest are
// planned as usual. Opening gives TL_UNSUPPORTED if the device cannot run it at all.
typedef enum tl_kernel_family {
  TL_KERNELS_AUTO = 0,      // TIDELINE_KERNELS, by the names below, if it is set.
  TL_KERNELS_HOPPER = 1,    // "hopper": TMA and wgmma, on sm_90.
  TL_KERNELS_FEW_ROWS = 2,  // "few-rows": skinny GEMM, which reads B once.
  TL_KERNELS_TILED = 3,     // "tiled": mma.sync for 16 bits and TF32, FMA for f32; sm_80 and later.
  TL_KERNELS_PORTABLE = 4,  // "portable": plain PTX, from sm_50 and on older drivers.
} tl_kernel_family;

// A buffer that still had memory when its device closed. The strings last until the callback
// returns.
typedef struct tl_leak {
  size_t struct_size;
  const char *label;  // Empty if it has none.
  const char *pool;   // The pool's label, or "imported".
  uint64_t size;
} tl_leak;

typedef void (*tl_leak_callback)(void *user_data, const tl_leak *leak);

typedef struct tl_device_options {
  size_t struct_size;
  tl_driver_kind driver;
  uint32_t ordinal;
  uint64_t flags;            // tl_device_flags
  uint64_t pinned_limit;     // The most host bytes pinned for staging. 0 means 256 MiB.
  uint64_t budget_bytes;     // Of the device's own pool. 0 means no limit.
  tl_leak_callback on_leak;  // If set, tl_device_close() calls it for each such buffer.
  void *on_leak_data;
  tl_kernel_family kernels;
  uint32_t reserved;  // 0.
} tl_device_options;

// What a device can do, and the paths that it took. The strings live as long as the device.
typedef struct tl_device_info {
  size_t struct_size;
  const char *name;
  tl_driver_kind driver;    // Never TL_DRIVER_DEFAULT.
  uint32_t driver_version;  // 13000 for CUDA 13.0.
  uint32_t ordinal;
  uint32_t compute_capability;  // 90 for sm_90.
  uint64_t multiprocessors;
  uint64_t memory_bytes;
  uint64_t flags;              // The tl_device_flags in force, whether asked for or detected.
  const char *sync_reason;     // Why it is, or is not, in legacy sync.
  const char *memory_reason;   // Why it does, or does not, use the driver's pools.
  const char *kernels_reason;  // Its families of matmul kernels, and why those.
  uint64_t page_bytes;         // The smallest page of an elastic pool, or 0 with no virtual memory.
} tl_device_info;

// How many GPUs the driver has. TL_UNAVAILABLE when there is no driver or no GPU.
TL_API tl_status tl_device_count(tl_driver_kind driver, uint32_t *out_count);

// Opens a GPU on its primary context and loads the kernels, which may block behind work that is
// already running there. TL_UNAVAILABLE when there is no driver or no such GPU, and TL_IO_ERROR
// when TIDELINE_TRACE names a file that cannot be written.
TL_API tl_status tl_device_open(const tl_device_options *options, tl_device **out_device);

// Cancels parked work, blocks until issued work has finished, and releases the handle. Objects made
// from the device stay valid until they are released, but its queues refuse new work.
TL_API void tl_device_close(tl_device *device);

// Set out_info->struct_size first.
TL_API tl_status tl_device_get_info(tl_device *device, tl_device_info *out_info);

// The host memory that a device has pinned for uploads and downloads.
typedef struct tl_staging_stats {
  size_t struct_size;
  uint64_t pinned_bytes, peak_pinned_bytes;
  uint64_t limit_bytes;
} tl_staging_stats;

// Set out_stats->struct_size first.
TL_API tl_status tl_device_get_staging_stats(tl_device *device, tl_staging_stats *out_stats);

// Starts the peak of the staging stats again, from what is pinned now.
TL_API tl_status tl_device_reset_staging_peak(tl_device *device);

// Unpins the staging that no list holds and no transfer is using. If there is any, the driver may
// block this call behind all of the device's running work. `out_released` may be NULL.
TL_API tl_status tl_device_trim_staging(tl_device *device, uint64_t *out_released);

// TL_OK, or TL_DEVICE_LOST with the driver error that caused the loss.
TL_API tl_status tl_device_check(tl_device *device);

#endif  // TIDELINE_DEVICE_H_
