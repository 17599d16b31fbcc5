// The sm_90a instructions of the skinny family.
#ifndef KERNELS_SKINNY_PTX_CUH_
#define KERNELS_SKINNY_PTX_CUH_

#include <type_traits>

#include "kernels/common/ptx.cuh"
#include "kernels/skinny/skinny.h"

namespace skinny {

TL_INLINE uint32_t multiprocessor() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(index));
  return index;
}

// A word that other blocks change, and that orders nothing.
TL_INLINE uint32_t peek(const uint32_t *word) {
  uint32_t value;
  asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

TL_INLINE void poke(uint32_t *word, uint32_t value) {
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

TL_INLINE bool first_phase_has_ended(uint32_t barrier) {
  uint32_t ended;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; "
      "}"
      : "=r"(ended)
      : "r"(barrier)
      : "memory");
  return ended;
}

// Data that is read once is the first to leave L2.
TL_INLINE uint64_t cache_policy(bool read_once) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return read_once ? first : normal;
}

TL_INLINE void load_box_with(uint64_t policy, uint32_t shared, uint64_t map, uint32_t x, uint32_t y,
                             uint32_t z, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "l"(policy)
      : "memory");
}

#define TL_ACC_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define TL_ACC_16(i) TL_ACC_4(i), TL_ACC_4((i) + 4), TL_ACC_4((i) + 8), TL_ACC_4((i) + 12)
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
TL_INLINE void add_product(float (&acc)[kCount], uint64_t b, uint64_t a) {
  if constexpr (kCount == 4) {
    TL_PRODUCT(8, "%0, %1, %2, %3", 4, 5, 6, TL_ACC_4(0))
  } else if constexpr (kCount == 8) {
    TL_PRODUCT(16, TL_FIRST_8, 8, 9, 10, TL_ACC_4(0), TL_ACC_4(4))
  } else if constexpr (kCount == 16) {
    TL_PRODUCT(32, TL_FIRST_16, 16, 17, 18, TL_ACC_16(0))
  } else {
    TL_PRODUCT(64, TL_FIRST_32, 32, 33, 34, TL_ACC_16(0), TL_ACC_16(16))
  }
}

}  // namespace skinny

#endif  // KERNELS_SKINNY_PTX_CUH_
