// The Hopper kernel for f16 with packed weights.
#include "kernels/hopper/hopper.cuh"
#include "kernels/hopper/packed_mainloop.cuh"

#define KERNEL(...) TL_HOPPER_KERNEL(tl_hopper_packed_f16, PackedMainloop, F16, __VA_ARGS__)
TL_HOPPER_ENTRIES(KERNEL)
