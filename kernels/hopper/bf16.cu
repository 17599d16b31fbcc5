// The Hopper kernel for bf16.
#include "kernels/hopper/hopper.cuh"

#define KERNEL(...) TL_HOPPER_KERNEL(tl_hopper_bf16, Mainloop, Bf16, __VA_ARGS__)
TL_HOPPER_ENTRIES(KERNEL)
