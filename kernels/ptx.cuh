// Every instruction that C++ cannot spell, and every access to the operands' memory.
#ifndef KERNELS_PTX_CUH_
#define KERNELS_PTX_CUH_

#include "kernels/table.h"

// The address of the block's shared memory.
TL_INLINE uint32_t shared_base() {
  extern __shared__ __align__(128) char memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(memory));
}

template <class T>
TL_INLINE T &shared_at(uint32_t shared) {
  return *static_cast<T *>(__cvta_shared_to_generic(shared));
}

template <class T>
TL_INLINE T load_global(uint64_t address) {
  return *static_cast<const T *>(__cvta_global_to_generic(address));
}

template <class T>
TL_INLINE void store_global(uint64_t address, T value) {
  *static_cast<T *>(__cvta_global_to_generic(address)) = value;
}

// Programmatic dependent launch. A thread waits before it touches anything but its parameter and
// its table. Before sm_90 launches do not overlap, and these do nothing.
TL_INLINE void let_next_grid_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TL_INLINE void wait_for_previous_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts a copy to shared memory. Unless `valid`, it reads nothing and writes zeros.
template <int kBytes>
TL_INLINE void copy_async(uint32_t shared, uint64_t source, bool valid) {
  if constexpr (kBytes == 16) {
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0;"
        "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(shared),
        "l"(source), "r"(uint32_t{valid})
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.eq.u32 p, %2, 0;"
        "  cp.async.ca.shared.global [%0], [%1], %3, p; }" ::"r"(shared),
        "l"(source), "r"(uint32_t{valid}), "n"(kBytes)
        : "memory");
  }
}

TL_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's latest `kPending` groups.
template <int kPending>
TL_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8x8 matrices of 16-bit elements. Each lane gives the shared address of one row.
template <bool kTranspose>
TL_INLINE void load_matrices(uint32_t shared, uint32_t (&out)[4]) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared)
                 : "memory");
  }
}

struct F32 {
  static constexpr int kBytes = 4;
};

// The 16-bit types. `narrow` rounds two values into one word, `low` first in memory.
struct F16 {
  static constexpr int kBytes = 2;

  static TL_INLINE float widen(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  static TL_INLINE uint32_t narrow(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
  }

  static TL_INLINE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};

struct Bf16 {
  static constexpr int kBytes = 2;

  static TL_INLINE float widen(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }

  static TL_INLINE uint32_t narrow(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
  }

  static TL_INLINE void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};

TL_INLINE uint64_t global_timer_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

#endif  // KERNELS_PTX_CUH_
