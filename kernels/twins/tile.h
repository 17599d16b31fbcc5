// What the twins of all matmul families share.
#ifndef KERNELS_TWINS_TILE_H_
#define KERNELS_TWINS_TILE_H_

#include "driver/twin.h"
#include "kernels/common/tile_scheduler.h"
#include "kernels/plan/types.h"

// The table that `header` leads to, or NULL if the launch has faulted.
const char *tl_twin_table(const tl_twin_launch *launch, const tl_gemm_header *header);

// The offsets of a grouped matmul, or NULL for any other. False if the launch has faulted.
bool tl_twin_offsets(const tl_twin_launch *launch, const tl_gemm_extras *extras,
                     const int32_t **out_offsets);

// Computes a tile that has rows, with its epilogue. False if the launch has faulted.
bool tl_twin_run_tile(const tl_twin_launch *launch, const tl_gemm_tile *tile,
                      const tl_gemm_extras *extras, tl_arithmetic arithmetic);

#endif  // KERNELS_TWINS_TILE_H_
