// Launches whose operands go through tensor maps: those of the Hopper and the skinny family.
#ifndef KERNELS_HOPPER_MAPS_H_
#define KERNELS_HOPPER_MAPS_H_

#include "kernels/hopper/table.h"
#include "kernels/plan/family.h"

bool tl_hopper_maps_run_on(const tl_context *context);

// Whether maps can describe A and B, which have 16 bits.
bool tl_hopper_maps_take(const tl_gemm *gemm);

// Completes `header` for blocks of `tile_n` columns. Its `pairing` and `maps_c` are set before.
tl_status tl_hopper_maps_measure(const tl_gemm_set *set, uint32_t tile_n, uint32_t splits,
                                 tl_hopper_header *header);

// What a block loads at a time.
typedef struct tl_hopper_boxes {
  uint32_t m, n;     // Of its tile.
  bool fetch_ahead;  // L2 fetches two lines for each one, where rows are aligned to that.
} tl_hopper_boxes;

// Adds a launch with its table and its maps. `header` may be the start of a larger struct, of
// `header_bytes`.
tl_status tl_hopper_maps_add_launch(tl_context *context, const tl_gemm_set *set,
                                    tl_hopper_boxes boxes, const tl_hopper_header *header,
                                    size_t header_bytes, const tl_launch *launch,
                                    tl_gemm_batch *batch);

typedef struct tl_hopper_twin_kernel {
  tl_type type;
  uint32_t tile_m, tile_n;
  bool takes_b_across;  // Whether its loader can fill such a tile from a B stored [k,n].
} tl_hopper_twin_kernel;

// Runs every tile of such a launch on the CPU.
void tl_hopper_twin_run_tiles(const tl_twin_launch *launch, tl_hopper_twin_kernel kernel);

#endif  // KERNELS_HOPPER_MAPS_H_
