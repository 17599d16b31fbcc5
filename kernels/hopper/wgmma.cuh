// wgmma, in every width.
#ifndef KERNELS_HOPPER_WGMMA_CUH_
#define KERNELS_HOPPER_WGMMA_CUH_

#include <type_traits>

#include "kernels/common/ptx.cuh"

namespace hopper {

TL_INLINE uint32_t descriptor_address(uint32_t shared) { return (shared & 0x3ffff) >> 4; }

// What adds to that, to give the low word of the descriptor of an operand at this offset. The
// operand has swizzled rows of 128 bytes, in groups of eight. If it is MN-major, a row is one k,
// and each further 64 lines are 8 KiB away.
template <bool kMnMajor>
TL_INLINE uint32_t descriptor_at(uint32_t offset) {
  return offset >> 4 | (kMnMajor ? 8192 : 16) >> 4 << 16;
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

template <int kCount>
TL_INLINE void pin_words(uint32_t (&words)[kCount]) {
#pragma unroll
  for (uint32_t &word : words) {
    asm volatile("" : "+r"(word)::"memory");
  }
}

// The same for those of a width, in each slice.
template <int kWidth, int kSlices, int kAccumulators>
TL_INLINE void pin_slices(float (&acc)[kAccumulators]) {
#pragma unroll
  for (int slice = 0; slice < kSlices; slice++) {
    pin<kWidth / 2>(acc + slice * (kAccumulators / kSlices));
  }
}

// Zeroes a range of each slice's accumulators, at this very point.
template <int kFirst, int kEnd, int kSlices, int kAccumulators>
TL_INLINE void zero_sums(float (&acc)[kAccumulators]) {
#pragma unroll
  for (int i = 0; i < kAccumulators; i++) {
    const int place = i % (kAccumulators / kSlices);
    if (place >= kFirst && place < kEnd) {
      asm volatile("mov.b32 %0, 0;" : "=f"(acc[i])::"memory");
    }
  }
}

// The instruction names each of its accumulators, so every width needs its own text. TL_EACH_n
// lists their numbers as operands. The six others count as outputs, so that they can come first.
// clang-format off
#define TL_EACH_8(F) F##_FIRST(6, 7, 8, 9)
#define TL_EACH_16(F) TL_EACH_8(F) F(10, 11, 12, 13)
#define TL_EACH_24(F) TL_EACH_16(F) F(14, 15, 16, 17)
#define TL_EACH_32(F) TL_EACH_24(F) F(18, 19, 20, 21)
#define TL_EACH_40(F) TL_EACH_32(F) F(22, 23, 24, 25)
#define TL_EACH_48(F) TL_EACH_40(F) F(26, 27, 28, 29)
#define TL_EACH_56(F) TL_EACH_48(F) F(30, 31, 32, 33)
#define TL_EACH_64(F) TL_EACH_56(F) F(34, 35, 36, 37)
#define TL_EACH_72(F) TL_EACH_64(F) F(38, 39, 40, 41)
#define TL_EACH_80(F) TL_EACH_72(F) F(42, 43, 44, 45)
#define TL_EACH_88(F) TL_EACH_80(F) F(46, 47, 48, 49)
#define TL_EACH_96(F) TL_EACH_88(F) F(50, 51, 52, 53)
#define TL_EACH_104(F) TL_EACH_96(F) F(54, 55, 56, 57)
#define TL_EACH_112(F) TL_EACH_104(F) F(58, 59, 60, 61)
#define TL_EACH_120(F) TL_EACH_112(F) F(62, 63, 64, 65)
#define TL_EACH_128(F) TL_EACH_120(F) F(66, 67, 68, 69)
#define TL_EACH_136(F) TL_EACH_128(F) F(70, 71, 72, 73)
#define TL_EACH_144(F) TL_EACH_136(F) F(74, 75, 76, 77)
#define TL_EACH_152(F) TL_EACH_144(F) F(78, 79, 80, 81)
#define TL_EACH_160(F) TL_EACH_152(F) F(82, 83, 84, 85)
#define TL_EACH_168(F) TL_EACH_160(F) F(86, 87, 88, 89)
#define TL_EACH_176(F) TL_EACH_168(F) F(90, 91, 92, 93)
#define TL_EACH_184(F) TL_EACH_176(F) F(94, 95, 96, 97)
#define TL_EACH_192(F) TL_EACH_184(F) F(98, 99, 100, 101)
#define TL_EACH_200(F) TL_EACH_192(F) F(102, 103, 104, 105)
#define TL_EACH_208(F) TL_EACH_200(F) F(106, 107, 108, 109)
#define TL_EACH_216(F) TL_EACH_208(F) F(110, 111, 112, 113)
#define TL_EACH_224(F) TL_EACH_216(F) F(114, 115, 116, 117)
#define TL_EACH_232(F) TL_EACH_224(F) F(118, 119, 120, 121)
#define TL_EACH_240(F) TL_EACH_232(F) F(122, 123, 124, 125)
#define TL_EACH_248(F) TL_EACH_240(F) F(126, 127, 128, 129)
#define TL_EACH_256(F) TL_EACH_248(F) F(130, 131, 132, 133)
#define TL_WGMMA_WIDTHS(X) \
  X(8) X(16) X(24) X(32) X(40) X(48) X(56) X(64) X(72) X(80) X(88) \
  X(96) X(104) X(112) X(120) X(128) X(136) X(144) X(152) X(160) X(168) X(176) \
  X(184) X(192) X(200) X(208) X(216) X(224) X(232) X(240) X(248) X(256)
#define TL_NAMES_FIRST(a, b, c, d) "%" #a ",%" #b ",%" #c ",%" #d
#define TL_NAMES(a, b, c, d) "," TL_NAMES_FIRST(a, b, c, d)
#define TL_OPERANDS(a, b, c, d) , "+f"(acc[a - 6]), "+f"(acc[b - 6]), "+f"(acc[c - 6]), "+f"(acc[d - 6])
#define TL_OPERANDS_FIRST TL_OPERANDS
#define TL_WGMMA_AS(n, shape_and_types, m_side, layouts) \
  asm volatile("{ .reg .pred adds; .reg .b64 m_side; setp.ne.u32 adds, %1, 0; mov.b64 m_side, {%2, %3};" \
               " wgmma.mma_async.sync.aligned.m64n" #n shape_and_types " {" TL_EACH_##n(TL_NAMES) "}, " \
               m_side ", %0, adds, 1, 1" layouts "; }" \
               : "+l"(n_side), "+r"(adds), "+r"(m0), "+r"(m1), "+r"(m2), "+r"(m3) TL_EACH_##n(TL_OPERANDS))
#define TL_WGMMA_16(n, m_side, layouts) \
  if constexpr (std::is_same_v<Input, F16>) { \
    TL_WGMMA_AS(n, "k16.f32.f16.f16", m_side, layouts); \
  } else { \
    TL_WGMMA_AS(n, "k16.f32.bf16.bf16", m_side, layouts); \
  }
// clang-format on

// Starts a product of 64 x kWidth x 16 in the first kWidth / 2 accumulators. Unless it `adds`, it
// replaces them.
template <class Input, int kWidth, bool kMMnMajor, bool kNMnMajor>
TL_INLINE void wgmma(float *acc, uint64_t m_side, uint64_t n_side, uint32_t adds) {
  uint32_t m0 = m_side, m1 = m_side >> 32, m2 = 0, m3 = 0;
#define TL_WGMMA(n)                                \
  if constexpr (kWidth != n) {                     \
  } else if constexpr (!kMMnMajor && !kNMnMajor) { \
    TL_WGMMA_16(n, "m_side", ", 0, 0")             \
  } else if constexpr (!kMMnMajor) {               \
    TL_WGMMA_16(n, "m_side", ", 0, 1")             \
  } else if constexpr (!kNMnMajor) {               \
    TL_WGMMA_16(n, "m_side", ", 1, 0")             \
  } else {                                         \
    TL_WGMMA_16(n, "m_side", ", 1, 1")             \
  }
  TL_WGMMA_WIDTHS(TL_WGMMA)
#undef TL_WGMMA
}

// The same with the M side in four registers, which must stay as they are until it has ended.
template <class Input, int kWidth>
TL_INLINE void wgmma_from_registers(float *acc, const uint32_t *m_side, uint64_t n_side) {
  uint32_t m0 = m_side[0], m1 = m_side[1], m2 = m_side[2], m3 = m_side[3], adds = 1;
#define TL_WGMMA(n)                           \
  if constexpr (kWidth == n) {                \
    TL_WGMMA_16(n, "{%2, %3, %4, %5}", ", 0") \
  }
  TL_WGMMA_WIDTHS(TL_WGMMA)
#undef TL_WGMMA
}

// The low word of the descriptor of FP8 weights. They are not swizzled: 8 lines have 16 bytes each,
// and then their next 16.
TL_INLINE uint32_t fp8_descriptor(uint32_t shared) {
  return descriptor_address(shared) | 128 >> 4 << 16;
}

// In FP8, with a k of 32, and such weights on the M side.
template <int kWidth>
TL_INLINE void wgmma_fp8(float *acc, uint32_t m_side, uint64_t n_side, uint32_t adds) {
  uint32_t m0 = m_side, m1 = 256 >> 4, m2 = 0, m3 = 0;
#define TL_WGMMA(n)                                    \
  if constexpr (kWidth == n) {                         \
    TL_WGMMA_AS(n, "k32.f32.e4m3.e4m3", "m_side", ""); \
  }
  TL_WGMMA_WIDTHS(TL_WGMMA)
#undef TL_WGMMA
}

// Calls `run` with the width as a constant. `Has` says which widths can occur.
template <class Has, class Run>
TL_INLINE void with_width(uint32_t width, Run run) {
  switch (width / 8) {
#define TL_CASE(n)                                  \
  case n / 8:                                       \
    if constexpr (Has::width(n)) {                  \
      return run(std::integral_constant<int, n>{}); \
    }                                               \
    break;
    TL_WGMMA_WIDTHS(TL_CASE)
#undef TL_CASE
  }
  __builtin_unreachable();
}

}  // namespace hopper

#endif  // KERNELS_HOPPER_WGMMA_CUH_
