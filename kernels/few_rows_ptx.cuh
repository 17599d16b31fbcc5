// The sm_90a instructions of the few-rows family.
#ifndef KERNELS_FEW_ROWS_PTX_CUH_
#define KERNELS_FEW_ROWS_PTX_CUH_

#include <type_traits>

#include "kernels/few_rows.h"
#include "kernels/ptx.cuh"

namespace few_rows {

// For the first warpgroup alone.
TL_INLINE void warpgroup_sync() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

TL_INLINE void barrier_init(uint32_t barrier, uint32_t count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

TL_INLINE void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives once all of this thread's copies so far have landed.
TL_INLINE void barrier_arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

TL_INLINE void barrier_wait(uint32_t barrier, uint32_t parity) {
  uint32_t passed;
  do {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(passed)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!passed);
}

// Publishes only the block's shared memory, which spares it a fence across the whole card.
TL_INLINE void cluster_sync() {
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;"
      "barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;" ::
          : "memory");
}

// Keeps the cluster's blocks, and so their shared memory, alive; it orders no stores.
TL_INLINE void cluster_meet() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

TL_INLINE float4 load_from_block(uint32_t shared, uint32_t rank) {
  float4 value;
  asm volatile(
      "{ .reg .u32 at; mapa.shared::cluster.u32 at, %4, %5;"
      "  ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [at]; }"
      : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
      : "r"(shared), "r"(rank)
      : "memory");
  return value;
}

TL_INLINE void prefetch_line(uint64_t address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Starts a copy of 16 bytes. Data that is read once should be the first to leave L2.
template <bool kReadOnce>
TL_INLINE void copy_chunk(uint32_t shared, uint64_t source) {
  if constexpr (kReadOnce) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2;" ::"r"(shared),
        "l"(source), "l"(policy)
        : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(source) : "memory");
  }
}

// Reads only `bytes` of the 16, and writes zeros for the rest.
TL_INLINE void copy_part(uint32_t shared, uint64_t source, uint32_t bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(source),
               "r"(bytes)
               : "memory");
}

// Describes 128-byte swizzled lines to the tensor cores. Adding 1 moves on by 16 bytes.
TL_INLINE uint64_t describe(uint32_t shared) {
  constexpr uint64_t kAtom = TL_FEW_ROWS_ATOM_BYTES / 16;
  return (shared & 0x3ffff) / 16 | kAtom << 16 | kAtom << 32 | uint64_t{1} << 62;
}

// Copies are ordinary writes, which the tensor cores see only after this.
TL_INLINE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

TL_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

TL_INLINE void finish_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from moving its own uses of the sums across the two calls above.
template <int kGroups, int kCount>
TL_INLINE void pin(float (&sums)[kGroups][kCount]) {
#pragma unroll
  for (int i = 0; i < kGroups * kCount; i++) {
    asm volatile("" : "+f"(sums[i / kCount][i % kCount])::"memory");
  }
}

#define TL_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TL_SUMS_16(i) TL_SUMS_4(i), TL_SUMS_4((i) + 4), TL_SUMS_4((i) + 8), TL_SUMS_4((i) + 12)
#define TL_PRODUCT_OF(type, rows, registers, wide, narrow, turned, ...)                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32." type "." type " {" registers \
               "}, %" #wide ", %" #narrow ", 1, 1, 1, %" #turned ", 0;"                          \
               : __VA_ARGS__                                                                     \
               : "l"(b), "l"(a), "n"(int{kTurned}))
#define TL_PRODUCT(...)                       \
  if constexpr (std::is_same_v<Input, F16>) { \
    TL_PRODUCT_OF("f16", __VA_ARGS__);        \
  } else {                                    \
    TL_PRODUCT_OF("bf16", __VA_ARGS__);       \
  }
#define TL_FIRST_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TL_FIRST_16 TL_FIRST_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TL_FIRST_32 \
  TL_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

// Starts adding 16 of k to the transpose of 64 columns of C. B is on the instruction's wide side,
// so that m only pads to 8. `kTurned` says that B's lines run along n.
template <class Input, bool kTurned, int kCount>
TL_INLINE void add_product(float (&sums)[kCount], uint64_t b, uint64_t a) {
  if constexpr (kCount == 4) {
    TL_PRODUCT(8, "%0, %1, %2, %3", 4, 5, 6, TL_SUMS_4(0))
  } else if constexpr (kCount == 8) {
    TL_PRODUCT(16, TL_FIRST_8, 8, 9, 10, TL_SUMS_4(0), TL_SUMS_4(4))
  } else if constexpr (kCount == 16) {
    TL_PRODUCT(32, TL_FIRST_16, 16, 17, 18, TL_SUMS_16(0))
  } else {
    TL_PRODUCT(64, TL_FIRST_32, 32, 33, 34, TL_SUMS_16(0), TL_SUMS_16(16))
  }
}

}  // namespace few_rows

#endif  // KERNELS_FEW_ROWS_PTX_CUH_
