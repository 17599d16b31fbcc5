// The tiled family for f16.
#include "kernels/tiled/mma.cuh"

#define KERNEL(...) TL_GEMM_KERNEL(tl_gemm_f16, F16, MmaMath, __VA_ARGS__)
TL_MMA_SHAPES(KERNEL)
