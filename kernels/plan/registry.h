// What a device's loaded kernels are, for the files that launch them or stand in for them.
#ifndef KERNELS_PLAN_REGISTRY_H_
#define KERNELS_PLAN_REGISTRY_H_

#include "kernels/plan/family.h"

enum { TL_MOST_FAMILIES = 6 };

typedef struct tl_loaded_family {
  const tl_family *family;
  void *state;
  bool forced;
} tl_loaded_family;

struct tl_kernels {
  tl_context *context;
  bool batch_invariant;
  CUmodule utility, experts, narrow;
  bool utility_pdl, experts_pdl, narrow_pdl;
  CUfunction fill, copy_rows, write, delay, route, combine, token_up, token_down, pack, unpack,
      quantize;
  // In the order in which they are asked. The last takes and prefers every matmul.
  tl_loaded_family families[TL_MOST_FAMILIES];
  size_t family_count;
  char reason[512];
};

#endif  // KERNELS_PLAN_REGISTRY_H_
