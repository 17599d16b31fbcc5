// The one table of CUDA calls. The loader fills it from libcuda, and the emulator from the CPU.
#ifndef DRIVER_DRIVER_H_
#define DRIVER_DRIVER_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include "base/status.h"
#include "driver/checker.h"
#include "driver/twin.h"

// X(field, symbol, version): `version` is that of the symbol's PFN typedef, and the one that the
// loader asks for, since a newer version may have another signature. Fields have their own names
// because cuda.h turns many symbols into macros; paste or stringify `symbol` before it expands.
#define TL_DRIVER_REQUIRED(X)                                        \
  X(init, cuInit, 2000)                                              \
  X(driver_get_version, cuDriverGetVersion, 2020)                    \
  X(get_error_name, cuGetErrorName, 6000)                            \
  X(device_get_count, cuDeviceGetCount, 2000)                        \
  X(device_get, cuDeviceGet, 2000)                                   \
  X(device_get_name, cuDeviceGetName, 2000)                          \
  X(device_get_attribute, cuDeviceGetAttribute, 2000)                \
  X(device_total_mem, cuDeviceTotalMem, 3020)                        \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain, 7000)              \
  X(primary_ctx_release, cuDevicePrimaryCtxRelease, 11000)           \
  X(ctx_get_current, cuCtxGetCurrent, 4000)                          \
  X(ctx_push_current, cuCtxPushCurrent, 4000)                        \
  X(ctx_pop_current, cuCtxPopCurrent, 4000)                          \
  X(ctx_get_priority_range, cuCtxGetStreamPriorityRange, 5050)       \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010) \
  X(stream_create, cuStreamCreateWithPriority, 5050)                 \
  X(stream_destroy, cuStreamDestroy, 4000)                           \
  X(stream_synchronize, cuStreamSynchronize, 2000)                   \
  X(stream_get_context, cuStreamGetCtx, 9020)                        \
  X(stream_is_capturing, cuStreamIsCapturing, 10000)                 \
  X(stream_wait_event, cuStreamWaitEvent, 3020)                      \
  X(event_create, cuEventCreate, 2000)                               \
  X(event_destroy, cuEventDestroy, 4000)                             \
  X(event_record, cuEventRecord, 2000)                               \
  X(event_query, cuEventQuery, 2000)                                 \
  X(event_synchronize, cuEventSynchronize, 2000)                     \
  X(mem_get_info, cuMemGetInfo, 3020)                                \
  X(mem_alloc, cuMemAlloc, 3020)                                     \
  X(mem_free, cuMemFree, 3020)                                       \
  X(mem_alloc_managed, cuMemAllocManaged, 6000)                      \
  X(mem_host_alloc, cuMemHostAlloc, 2020)                            \
  X(mem_free_host, cuMemFreeHost, 2000)                              \
  X(mem_host_get_device_pointer, cuMemHostGetDevicePointer, 3020)    \
  X(pointer_get_attributes, cuPointerGetAttributes, 7000)            \
  X(mem_host_register, cuMemHostRegister, 6050)                      \
  X(mem_host_unregister, cuMemHostUnregister, 4000)                  \
  X(memcpy_htod_async, cuMemcpyHtoDAsync, 3020)                      \
  X(memcpy_dtoh_async, cuMemcpyDtoHAsync, 3020)                      \
  X(memcpy_dtod_async, cuMemcpyDtoDAsync, 3020)                      \
  X(memcpy_2d_async, cuMemcpy2DAsync, 3020)                          \
  X(module_load_data, cuModuleLoadDataEx, 2010)                      \
  X(module_unload, cuModuleUnload, 2000)                             \
  X(module_get_function, cuModuleGetFunction, 2000)                  \
  X(func_get_attribute, cuFuncGetAttribute, 2020)                    \
  X(func_set_attribute, cuFuncSetAttribute, 9000)                    \
  X(launch_kernel, cuLaunchKernel, 4000)

// NULL where the driver is older than `version`.
#define TL_DRIVER_OPTIONAL(X)                                     \
  X(mem_prefetch_v1, cuMemPrefetchAsync, 8000)                    \
  X(mem_prefetch_v2, cuMemPrefetchAsync, 12020)                   \
  X(pool_create, cuMemPoolCreate, 11020)                          \
  X(pool_destroy, cuMemPoolDestroy, 11020)                        \
  X(pool_set_attribute, cuMemPoolSetAttribute, 11020)             \
  X(pool_get_attribute, cuMemPoolGetAttribute, 11020)             \
  X(pool_trim_to, cuMemPoolTrimTo, 11020)                         \
  X(mem_alloc_from_pool, cuMemAllocFromPoolAsync, 11020)          \
  X(mem_free_async, cuMemFreeAsync, 11020)                        \
  X(mem_granularity, cuMemGetAllocationGranularity, 10020)        \
  X(mem_address_reserve, cuMemAddressReserve, 10020)              \
  X(mem_address_free, cuMemAddressFree, 10020)                    \
  X(mem_create, cuMemCreate, 10020)                               \
  X(mem_release, cuMemRelease, 10020)                             \
  X(mem_map, cuMemMap, 10020)                                     \
  X(mem_unmap, cuMemUnmap, 10020)                                 \
  X(mem_set_access, cuMemSetAccess, 10020)                        \
  X(graph_create, cuGraphCreate, 10000)                           \
  X(graph_destroy, cuGraphDestroy, 10000)                         \
  X(graph_add_kernel, cuGraphAddKernelNode, 12000)                \
  X(graph_set_attribute, cuGraphKernelNodeSetAttribute, 11000)    \
  X(graph_add_edges, cuGraphAddDependencies, 12030)               \
  X(graph_instantiate, cuGraphInstantiateWithFlags, 11040)        \
  X(graph_exec_destroy, cuGraphExecDestroy, 10000)                \
  X(graph_exec_set_kernel, cuGraphExecKernelNodeSetParams, 12000) \
  X(graph_launch, cuGraphLaunch, 10000)                           \
  X(launch_host_function, cuLaunchHostFunc, 10000)                \
  X(stream_get_capture, cuStreamGetCaptureInfo, 11030)            \
  X(user_object_create, cuUserObjectCreate, 11030)                \
  X(user_object_release, cuUserObjectRelease, 11030)              \
  X(graph_retain_object, cuGraphRetainUserObject, 11030)          \
  X(func_get_parameter, cuFuncGetParamInfo, 12040)                \
  X(tensor_map_encode, cuTensorMapEncodeTiled, 12000)             \
  X(max_active_clusters, cuOccupancyMaxActiveClusters, 11070)     \
  X(launch_kernel_ex, cuLaunchKernelEx, 11060)

typedef struct tl_driver {
#define TL_DRIVER_FIELD(field, symbol, version) PFN_##symbol##_v##version field;
  TL_DRIVER_REQUIRED(TL_DRIVER_FIELD)
  TL_DRIVER_OPTIONAL(TL_DRIVER_FIELD)
#undef TL_DRIVER_FIELD

  // The emulator's additions, NULL with libcuda.
  // Gives a function the CPU code that stands in for it. `twin` must outlive the module.
  CUresult (*attach_twin)(CUfunction function, const tl_twin *twin);
  // Tells the checker that the calling thread is about to touch registered host memory.
  void (*note_host_access)(const void *memory, size_t size, bool write);
  const tl_checker *checker;
} tl_driver;

#endif  // DRIVER_DRIVER_H_
