// The Hopper kernel for bf16 with packed weights.
#include "kernels/hopper/hopper.cuh"
#include "kernels/hopper/packed_mainloop.cuh"

#define KERNEL(...) TL_HOPPER_KERNEL(tl_hopper_packed_bf16, PackedMainloop, Bf16, __VA_ARGS__)
TL_HOPPER_ENTRIES(KERNEL)
