// The CUDA driver, for the peers that Tideline is compared with.
#ifndef BENCH_COMMON_PEER_CUDA_H_
#define BENCH_COMMON_PEER_CUDA_H_

#include <cuda.h>

#include "bench/common/error.h"

// cuda.h renames some of these, such as cuMemAlloc to cuMemAlloc_v2. The member, its type and the
// symbol all follow the renaming, so they always agree.
#define BENCH_CUDA_FUNCTIONS(X)  \
  X(cuCtxSetCurrent)             \
  X(cuDeviceGet)                 \
  X(cuDeviceGetAttribute)        \
  X(cuDevicePrimaryCtxRelease)   \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuEventCreate)               \
  X(cuEventDestroy)              \
  X(cuEventQuery)                \
  X(cuEventRecord)               \
  X(cuGetErrorName)              \
  X(cuGraphDestroy)              \
  X(cuGraphExecDestroy)          \
  X(cuGraphGetNodes)             \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch)               \
  X(cuGraphMemcpyNodeGetParams)  \
  X(cuGraphNodeGetType)          \
  X(cuInit)                      \
  X(cuLaunchKernel)              \
  X(cuMemAlloc)                  \
  X(cuMemAllocFromPoolAsync)     \
  X(cuMemFree)                   \
  X(cuMemFreeAsync)              \
  X(cuMemFreeHost)               \
  X(cuMemGetInfo)                \
  X(cuMemHostAlloc)              \
  X(cuMemPoolCreate)             \
  X(cuMemPoolDestroy)            \
  X(cuMemPoolGetAttribute)       \
  X(cuMemPoolSetAttribute)       \
  X(cuMemPoolTrimTo)             \
  X(cuMemcpyDtoDAsync)           \
  X(cuMemcpyDtoHAsync)           \
  X(cuMemcpyHtoDAsync)           \
  X(cuMemsetD8Async)             \
  X(cuModuleGetFunction)         \
  X(cuModuleLoadData)            \
  X(cuModuleUnload)              \
  X(cuPointerGetAttribute)       \
  X(cuStreamBeginCapture)        \
  X(cuStreamCreate)              \
  X(cuStreamDestroy)             \
  X(cuStreamEndCapture)          \
  X(cuStreamSynchronize)         \
  X(cuStreamWaitEvent)

typedef struct bench_cuda {
#define BENCH_CUDA_MEMBER(name) __typeof__(name) *(name);
  BENCH_CUDA_FUNCTIONS(BENCH_CUDA_MEMBER)
#undef BENCH_CUDA_MEMBER
  CUdevice device;
  CUcontext context;
} bench_cuda;

// Makes the GPU's primary context, which Tideline uses too, current on this thread.
bool bench_cuda_open(uint32_t ordinal, bench_cuda *out_cuda, bench_error *error);
void bench_cuda_close(const bench_cuda *cuda);

// BENCH_CUDA(cuda, error, cuInit, 0) calls cuInit(0), and is false with a message if that fails.
#define BENCH_CUDA(cuda, error, name, ...) \
  bench_cuda_check(cuda, (cuda)->name(__VA_ARGS__), #name, error)
bool bench_cuda_check(const bench_cuda *cuda, CUresult result, const char *name,
                      bench_error *error);

// Makes a graph of what `issue` puts on the stream. The capture has ended even after a refusal.
bool bench_cuda_capture(const bench_cuda *cuda, CUstream stream,
                        bool (*issue)(void *context, bench_error *error), void *context,
                        CUgraphExec *out_graph, bench_error *error);

#endif  // BENCH_COMMON_PEER_CUDA_H_
