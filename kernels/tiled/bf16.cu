// The tiled family for bf16.
#include "kernels/tiled/mma.cuh"

#define KERNEL(...) TL_GEMM_KERNEL(tl_gemm_bf16, Bf16, MmaMath, __VA_ARGS__)
TL_MMA_SHAPES(KERNEL)
