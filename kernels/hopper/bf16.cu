// The Hopper kernels for bf16.
#include "kernels/hopper/hopper.cuh"

#define KERNEL(n, ...) TL_HOPPER_KERNEL(tl_hopper_bf16, Bf16, n)
TL_HOPPER_SHAPES(KERNEL)
