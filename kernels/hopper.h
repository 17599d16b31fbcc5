// The Hopper family's state and choices, for its planner and its twin.
#ifndef KERNELS_HOPPER_H_
#define KERNELS_HOPPER_H_

#include "kernels/family.h"
#include "kernels/hopper_table.h"

#define TL_HOPPER_SHAPE_MARK(...) 0,
enum { TL_HOPPER_SHAPE_COUNT = sizeof(char[]){TL_HOPPER_SHAPES(TL_HOPPER_SHAPE_MARK)} };

typedef struct tl_hopper_kernel {
  tl_type type;
  uint32_t tile_n, step_cycles;
  CUfunction function;
  tl_twin twin;
} tl_hopper_kernel;

typedef struct tl_hopper {
  tl_context *context;
  uint32_t resident_pairs;  // Can be under half the multiprocessors: a pair cannot span two GPCs.
  CUmodule modules[2];      // f16, then bf16.
  tl_hopper_kernel kernels[2][TL_HOPPER_SHAPE_COUNT];
} tl_hopper;

// How to run a set. No choice changes the order in which an element's products are added.
typedef struct tl_hopper_choice {
  const tl_hopper_kernel *kernel;
  uint32_t pairing;
  uint32_t band_rows;  // Of C: a multiple of 256.
} tl_hopper_choice;

tl_status tl_hopper_add_launch(const tl_hopper *hopper, const tl_gemm_set *set,
                               tl_hopper_choice choice, tl_gemm_batch *batch);

// The twin of every Hopper kernel. Its data is the tl_hopper_kernel.
void tl_hopper_twin_run(const tl_twin_launch *launch);

#endif  // KERNELS_HOPPER_H_
