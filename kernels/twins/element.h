// How twins read and write an element of f32, f16 or bf16. `type` is a tl_type.
#ifndef KERNELS_TWINS_ELEMENT_H_
#define KERNELS_TWINS_ELEMENT_H_

#include "kernels/common/half.h"
#include "kernels/plan/types.h"

static inline float tl_twin_element(uint32_t type, const void *row, uint64_t index) {
  return type == TL_F32 ? ((const float *)row)[index]
                        : tl_half_widen(type == TL_BF16, ((const uint16_t *)row)[index]);
}

static inline void tl_twin_set_element(uint32_t type, void *row, uint64_t index, float value) {
  if (type == TL_F32) {
    ((float *)row)[index] = value;
  } else {
    ((uint16_t *)row)[index] = tl_half_narrow(type == TL_BF16, value);
  }
}

#endif  // KERNELS_TWINS_ELEMENT_H_
