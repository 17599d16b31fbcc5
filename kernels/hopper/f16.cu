// The Hopper kernel for f16.
#include "kernels/hopper/hopper.cuh"

#define KERNEL(...) TL_HOPPER_KERNEL(tl_hopper_f16, Mainloop, F16, __VA_ARGS__)
TL_HOPPER_ENTRIES(KERNEL)
