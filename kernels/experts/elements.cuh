// Elements of the types that an expert layer's kernels read and write. Both compilers build it.
#ifndef KERNELS_EXPERTS_ELEMENTS_CUH_
#define KERNELS_EXPERTS_ELEMENTS_CUH_

#include "kernels/common/global.cuh"
#include "kernels/experts/parameters.h"

// The element is in the low bits.
TL_INLINE float widen(uint32_t type, uint32_t bits) {
  if (type != TL_COMBINE_F16) {
    return float_of(type == TL_COMBINE_BF16 ? bits << 16 : bits);
  }
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

// To a 16-bit type.
TL_INLINE uint32_t narrow(uint32_t type, float value) {
  uint16_t bits;
  if (type == TL_COMBINE_F16) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
  bits = value != value ? 0x7fff : (bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16;
#endif
  return bits;
}

template <uint32_t kType>
TL_INLINE float lane_of(uint4 vector, uint32_t lane) {
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
  return widen(kType, kType == TL_COMBINE_F32 ? words[lane % 4] : words[lane / 2] >> lane % 2 * 16);
}

TL_INLINE float load_element(uint32_t type, uint64_t start, uint64_t index) {
  return type == TL_COMBINE_F32 ? load_global<float>(start + index * 4)
                                : widen(type, load_global<uint16_t>(start + index * 2));
}

TL_INLINE void store_element(uint32_t type, uint64_t start, uint64_t index, float value) {
  if (type == TL_COMBINE_F32) {
    store_global(start + index * 4, value);
  } else {
    store_global(start + index * 2, static_cast<uint16_t>(narrow(type, value)));
  }
}

#endif  // KERNELS_EXPERTS_ELEMENTS_CUH_
