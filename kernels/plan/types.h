// The one table of what the library knows about each element type.
#ifndef KERNELS_PLAN_TYPES_H_
#define KERNELS_PLAN_TYPES_H_

#include "tideline/matmul.h"

// How products are formed. Matmuls share a launch only if they share this.
typedef enum tl_arithmetic {
  TL_ARITHMETIC_F32,
  TL_ARITHMETIC_TF32,
  TL_ARITHMETIC_F16,
  TL_ARITHMETIC_BF16,
  TL_ARITHMETIC_COUNT
} tl_arithmetic;

typedef struct tl_type_traits {
  const char *name;
  uint32_t bytes;
  tl_arithmetic arithmetic;  // Of a matmul with such inputs, unless it allows TF32.
} tl_type_traits;

static const tl_type_traits tl_types[] = {
    [TL_F32] = {"f32", 4, TL_ARITHMETIC_F32},
    [TL_F16] = {"f16", 2, TL_ARITHMETIC_F16},
    [TL_BF16] = {"bf16", 2, TL_ARITHMETIC_BF16},
    [TL_F8] = {"f8", 1, TL_ARITHMETIC_BF16},
};

// Whether it needs no scales, so that any operand can have it.
static inline bool tl_type_is_valid(tl_type type) { return (uint32_t)type <= TL_BF16; }

static inline uint32_t tl_type_bytes(tl_type type) { return tl_types[type].bytes; }

// The type in which an arithmetic's inputs are stored.
static inline tl_type tl_arithmetic_type(tl_arithmetic arithmetic) {
  return arithmetic == TL_ARITHMETIC_F16    ? TL_F16
         : arithmetic == TL_ARITHMETIC_BF16 ? TL_BF16
                                            : TL_F32;
}

#endif  // KERNELS_PLAN_TYPES_H_
