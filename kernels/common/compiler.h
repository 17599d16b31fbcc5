// What lets a header be C for the host, and CUDA C++ for nvcc and for clang.
#ifndef KERNELS_COMMON_COMPILER_H_
#define KERNELS_COMMON_COMPILER_H_

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define TL_ON_DEVICE
#define TL_INLINE __device__ __forceinline__
#define TL_UNROLL _Pragma("unroll")
#define TL_TABLE_ALIGNED __align__(16)
#elif defined(__CUDA__)  // clang, without CUDA's headers.
#define TL_ON_DEVICE
#define TL_INLINE __attribute__((device, always_inline)) inline
#define TL_UNROLL _Pragma("unroll")
#define TL_TABLE_ALIGNED __attribute__((aligned(16)))
#else
#define TL_INLINE static inline
#define TL_UNROLL
#define TL_TABLE_ALIGNED
#endif

#endif  // KERNELS_COMMON_COMPILER_H_
