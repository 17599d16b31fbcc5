// What a device's loaded kernels are, for the files that launch them or stand in for them.
#ifndef KERNELS_MODULE_H_
#define KERNELS_MODULE_H_

#include "kernels/family.h"

// Matmuls share a launch only if they share an arithmetic: a tl_type, or TF32.
enum { TL_TF32 = TL_BF16 + 1, TL_ARITHMETIC_COUNT };

typedef struct tl_loaded_family {
  const tl_family *family;
  void *state;
  bool forced;
} tl_loaded_family;

struct tl_kernels {
  tl_context *context;
  bool batch_invariant;
  CUmodule utility;
  bool utility_overlaps;
  CUfunction fill, copy_rows, write, delay;
  // In the order in which they are asked. The last takes and prefers every matmul.
  tl_loaded_family families[TL_KERNELS_PORTABLE];
  size_t family_count;
  char reason[128];
};

extern const tl_twin tl_fill_twin, tl_copy_rows_twin, tl_write_twin, tl_delay_twin;

#endif  // KERNELS_MODULE_H_
