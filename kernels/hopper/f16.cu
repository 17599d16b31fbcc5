// The Hopper kernels for f16.
#include "kernels/hopper/hopper.cuh"

#define KERNEL(n, ...) TL_HOPPER_KERNEL(tl_hopper_f16, F16, n)
TL_HOPPER_SHAPES(KERNEL)
