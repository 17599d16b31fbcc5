#include "kernels/few_rows.cuh"

#define KERNEL(...) TL_FEW_ROWS_KERNEL(tl_few_rows_bf16, Bf16, __VA_ARGS__)
TL_FEW_ROWS_ENTRIES(KERNEL)
