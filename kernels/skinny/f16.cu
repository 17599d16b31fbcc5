#include "kernels/skinny/skinny.cuh"

#define KERNEL(...) TL_SKINNY_KERNEL(tl_skinny_f16, F16, __VA_ARGS__)
TL_SKINNY_ENTRIES(KERNEL)
