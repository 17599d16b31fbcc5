// The launches that pack and unpack weights, and quantise activations.
#ifndef KERNELS_NARROW_NARROW_H_
#define KERNELS_NARROW_NARROW_H_

#include "kernels/narrow/quantize.h"
#include "kernels/plan/batch.h"

// Runs inside a scope of the context. The portable image needs nothing from nvcc.
tl_status tl_kernels_load_narrow(tl_kernels *kernels, bool portable);

// It points into itself, and so stays where it was described.
typedef struct tl_narrow_launch {
  tl_launch launch;
  union {
    tl_pack_parameter pack;
    tl_quantize_parameter quantize;
  };
} tl_narrow_launch;

// These complete a launch whose parameter has been filled in. A shape with no checkpoint unpacks.
void tl_kernels_describe_pack(const tl_kernels *kernels, tl_narrow_launch *launch);
void tl_kernels_describe_quantize(const tl_kernels *kernels, tl_narrow_launch *launch);

#endif  // KERNELS_NARROW_NARROW_H_
