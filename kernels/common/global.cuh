// What kernels from either compiler share: global memory, the timer, and the order of launches.
// clang compiles without CUDA's headers, so it gets the few names that it needs from here.
#ifndef KERNELS_COMMON_GLOBAL_CUH_
#define KERNELS_COMMON_GLOBAL_CUH_

#ifndef __CUDACC__
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __grid_constant__
#define fmaf __builtin_fmaf
typedef unsigned uint4 __attribute__((ext_vector_type(4)));
#endif

#include "kernels/common/tile_scheduler.h"

template <class T>
TL_INLINE T *global_at(uint64_t address) {
#ifdef __CUDACC__
  return static_cast<T *>(__cvta_global_to_generic(address));
#else
  return (T *)(__attribute__((address_space(1))) T *)address;
#endif
}

template <class T>
TL_INLINE T load_global(uint64_t address) {
  return *global_at<T>(address);
}

template <class T>
TL_INLINE void store_global(uint64_t address, T value) {
  *global_at<T>(address) = value;
}

TL_INLINE float float_of(uint32_t bits) {
  float value;
  asm("mov.b32 %0, %1;" : "=f"(value) : "r"(bits));
  return value;
}

TL_INLINE uint32_t bits_of(float value) {
  uint32_t bits;
  asm("mov.b32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// nvcc 13.0 never finishes inferring the address space of a pointer to a grouped matmul's offsets.
template <class T>
TL_INLINE T *opaque_pointer(uint64_t address) {
  asm("" : "+l"(address));
  return reinterpret_cast<T *>(address);
}

// The end offsets of a grouped matmul, or NULL for any other.
TL_INLINE const int32_t *group_offsets(const tl_gemm_header &header, const char *table) {
  return opaque_pointer<const int32_t>(
      header.has_extras ? tl_gemm_extras_of(&header, table)->offsets : 0);
}

// Programmatic dependent launch. A thread waits before it touches anything but its parameter and
// its table, or a B that is ready. Before sm_90 launches do not overlap, and these do nothing.
TL_INLINE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TL_INLINE void wait_for_previous_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

TL_INLINE uint64_t global_timer_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#endif  // KERNELS_COMMON_GLOBAL_CUH_
