// wgmma, in every width.
#ifndef KERNELS_HOPPER_WGMMA_CUH_
#define KERNELS_HOPPER_WGMMA_CUH_

#include <type_traits>

#include "kernels/common/ptx.cuh"

namespace hopper {

// The low word of an operand's descriptor, to which a byte offset adds as offset / 16. The operand
// has swizzled rows of 128 bytes, in groups of eight. If it is MN-major, a row is one k, and each
// further 64 lines are 8 KiB away.
template <bool kMnMajor>
TL_INLINE uint32_t descriptor_at(uint32_t shared) {
  return (shared & 0x3ffff) >> 4 | (kMnMajor ? 8192 : 16) >> 4 << 16;
}

// The whole descriptor, for the `step`-th 16 of a k-tile.
template <bool kMnMajor>
TL_INLINE uint64_t descriptor(uint32_t low, uint32_t step) {
  return uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | low + step * ((kMnMajor ? 2048 : 32) >> 4);
}

TL_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TL_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
TL_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the accumulators across this point.
template <int kCount>
TL_INLINE void pin(float *acc) {
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    asm volatile("" : "+f"(acc[i])::"memory");
  }
}

// The instruction names each of its accumulators, so every width needs its own text. TL_EACH_n lists
// those of width n, and TL_WGMMA_WIDTHS the numbers of the four operands that follow them.
// clang-format off
#define TL_EACH_8(F) F##_FIRST(0, 1, 2, 3)
#define TL_EACH_16(F) TL_EACH_8(F) F(4, 5, 6, 7)
#define TL_EACH_24(F) TL_EACH_16(F) F(8, 9, 10, 11)
#define TL_EACH_32(F) TL_EACH_24(F) F(12, 13, 14, 15)
#define TL_EACH_40(F) TL_EACH_32(F) F(16, 17, 18, 19)
#define TL_EACH_48(F) TL_EACH_40(F) F(20, 21, 22, 23)
#define TL_EACH_56(F) TL_EACH_48(F) F(24, 25, 26, 27)
#define TL_EACH_64(F) TL_EACH_56(F) F(28, 29, 30, 31)
#define TL_EACH_72(F) TL_EACH_64(F) F(32, 33, 34, 35)
#define TL_EACH_80(F) TL_EACH_72(F) F(36, 37, 38, 39)
#define TL_EACH_88(F) TL_EACH_80(F) F(40, 41, 42, 43)
#define TL_EACH_96(F) TL_EACH_88(F) F(44, 45, 46, 47)
#define TL_EACH_104(F) TL_EACH_96(F) F(48, 49, 50, 51)
#define TL_EACH_112(F) TL_EACH_104(F) F(52, 53, 54, 55)
#define TL_EACH_120(F) TL_EACH_112(F) F(56, 57, 58, 59)
#define TL_EACH_128(F) TL_EACH_120(F) F(60, 61, 62, 63)
#define TL_EACH_136(F) TL_EACH_128(F) F(64, 65, 66, 67)
#define TL_EACH_144(F) TL_EACH_136(F) F(68, 69, 70, 71)
#define TL_EACH_152(F) TL_EACH_144(F) F(72, 73, 74, 75)
#define TL_EACH_160(F) TL_EACH_152(F) F(76, 77, 78, 79)
#define TL_EACH_168(F) TL_EACH_160(F) F(80, 81, 82, 83)
#define TL_EACH_176(F) TL_EACH_168(F) F(84, 85, 86, 87)
#define TL_EACH_184(F) TL_EACH_176(F) F(88, 89, 90, 91)
#define TL_EACH_192(F) TL_EACH_184(F) F(92, 93, 94, 95)
#define TL_EACH_200(F) TL_EACH_192(F) F(96, 97, 98, 99)
#define TL_EACH_208(F) TL_EACH_200(F) F(100, 101, 102, 103)
#define TL_EACH_216(F) TL_EACH_208(F) F(104, 105, 106, 107)
#define TL_EACH_224(F) TL_EACH_216(F) F(108, 109, 110, 111)
#define TL_EACH_232(F) TL_EACH_224(F) F(112, 113, 114, 115)
#define TL_EACH_240(F) TL_EACH_232(F) F(116, 117, 118, 119)
#define TL_EACH_248(F) TL_EACH_240(F) F(120, 121, 122, 123)
#define TL_EACH_256(F) TL_EACH_248(F) F(124, 125, 126, 127)
#define TL_WGMMA_WIDTHS(X) \
  X(8, 4, 5, 6, 7) X(16, 8, 9, 10, 11) X(24, 12, 13, 14, 15) \
  X(32, 16, 17, 18, 19) X(40, 20, 21, 22, 23) X(48, 24, 25, 26, 27) \
  X(56, 28, 29, 30, 31) X(64, 32, 33, 34, 35) X(72, 36, 37, 38, 39) \
  X(80, 40, 41, 42, 43) X(88, 44, 45, 46, 47) X(96, 48, 49, 50, 51) \
  X(104, 52, 53, 54, 55) X(112, 56, 57, 58, 59) X(120, 60, 61, 62, 63) \
  X(128, 64, 65, 66, 67) X(136, 68, 69, 70, 71) X(144, 72, 73, 74, 75) \
  X(152, 76, 77, 78, 79) X(160, 80, 81, 82, 83) X(168, 84, 85, 86, 87) \
  X(176, 88, 89, 90, 91) X(184, 92, 93, 94, 95) X(192, 96, 97, 98, 99) \
  X(200, 100, 101, 102, 103) X(208, 104, 105, 106, 107) X(216, 108, 109, 110, 111) \
  X(224, 112, 113, 114, 115) X(232, 116, 117, 118, 119) X(240, 120, 121, 122, 123) \
  X(248, 124, 125, 126, 127) X(256, 128, 129, 130, 131)
#define TL_NAMES_FIRST(a, b, c, d) "%" #a ",%" #b ",%" #c ",%" #d
#define TL_NAMES(a, b, c, d) "," TL_NAMES_FIRST(a, b, c, d)
#define TL_OPERANDS_FIRST(a, b, c, d) "+f"(acc[a]), "+f"(acc[b]), "+f"(acc[c]), "+f"(acc[d])
#define TL_OPERANDS(a, b, c, d) , TL_OPERANDS_FIRST(a, b, c, d)
#define TL_WGMMA_AS(type, n, m_side_, n_side_, m_layout_, n_layout_) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" TL_EACH_##n(TL_NAMES) "}, %" #m_side_ ", %" #n_side_ ", 1, 1, 1," \
               " %" #m_layout_ ", %" #n_layout_ ";" \
               : TL_EACH_##n(TL_OPERANDS) \
               : "l"(m_side), "l"(n_side), "n"(int{kMMnMajor}), "n"(int{kNMnMajor}))
// clang-format on

// Starts adding a product of 64 x kWidth x 16 to the first kWidth / 2 accumulators.
template <class Input, int kWidth, bool kMMnMajor, bool kNMnMajor>
TL_INLINE void wgmma(float *acc, uint64_t m_side, uint64_t n_side) {
#define TL_WGMMA(n, ...)                                          \
  if constexpr (kWidth == n && std::is_same_v<Input, F16>) {      \
    TL_WGMMA_AS("f16", n, __VA_ARGS__);                           \
  } else if constexpr (kWidth == n) {                             \
    TL_WGMMA_AS("bf16", n, __VA_ARGS__);                          \
  }
  TL_WGMMA_WIDTHS(TL_WGMMA)
#undef TL_WGMMA
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_WGMMA_CUH_
