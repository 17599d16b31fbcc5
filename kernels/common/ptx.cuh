// The instructions of sm_80 and later that C++ cannot spell.
#ifndef KERNELS_COMMON_PTX_CUH_
#define KERNELS_COMMON_PTX_CUH_

#include "kernels/common/global.cuh"

// The address of the block's shared memory.
TL_INLINE uint32_t shared_base() {
  extern __shared__ __align__(128) char memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(memory));
}

template <class T>
TL_INLINE T &shared_at(uint32_t shared) {
  return *static_cast<T *>(__cvta_shared_to_generic(shared));
}

// The launches of a batch are independent, so only the first waits for earlier work. Each lets the
// next one start only after this call, which thereby finds that work complete too.
TL_INLINE void wait_for_operands(const tl_gemm_header &header) {
#if __CUDA_ARCH__ >= 900
  if (header.order & TL_GEMM_JOINS) {
    asm volatile("fence.acquire.gpu;" ::: "memory");
  } else {
    wait_for_previous_grid();
  }
#endif
}

TL_INLINE void wait_for_offsets(const tl_gemm_header &header) {
  if (!(header.order & TL_GEMM_OFFSETS_READY)) {
    wait_for_operands(header);
  }
}

// Later work waits only for a batch's last launch, so none may end before the one that it joined.
// One block is enough to hold it, and the last is the least in the way.
TL_INLINE void outlast_joined_grid(const tl_gemm_header &header) {
  if (header.order & TL_GEMM_JOINS && blockIdx.x == gridDim.x - 1) {
    wait_for_previous_grid();
  }
}

// A barrier for the whole cluster, which also orders its shared memory. Clusters need sm_90.
TL_INLINE void sync_cluster_blocks() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// What another block of the cluster has at a shared address.
TL_INLINE float4 load_from_block(uint32_t rank, uint32_t shared) {
  float4 value = {};
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %4, %5;"
      "  ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }"
      : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
      : "r"(shared), "r"(rank)
      : "memory");
#endif
  return value;
}

TL_INLINE void prefetch_to_l1(uint64_t address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

TL_INLINE void prefetch_to_l2(uint64_t address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Starts a copy of a 16-byte chunk, of which only the first `bytes` are read. The rest become zero.
TL_INLINE void copy_chunk_start(uint32_t shared, uint64_t source, uint32_t bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(source),
               "r"(bytes)
               : "memory");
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

struct Tf32 {
  static constexpr int kBytes = 4;

  static TL_INLINE uint32_t round(uint32_t bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
  }

  static TL_INLINE void mma(float (&acc)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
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

  static TL_INLINE void mma(float (&acc)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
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

  static TL_INLINE void mma(float (&acc)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};

#endif  // KERNELS_COMMON_PTX_CUH_
