// The tile shapes. The CUDA files make a kernel of each row, and the host a description of it.
#ifndef KERNELS_SHAPES_H_
#define KERNELS_SHAPES_H_

// X(name, m, n, k, warps_m, warps_n, slices, stages, turn, blocks, classes, tile_cost, k_cost)
//
//   m, n, k           the tile, and how much of k one pipeline stage holds; powers of two
//   warps_m, warps_n  how warps divide the tile
//   slices            how many such sets of warps divide each stage's k
//   turn              f32 only: transpose rows that run along k while copying them. That takes
//                     more copies, and gives the arithmetic fewer register bank conflicts
//   blocks            how many blocks the registers of a multiprocessor must hold
//   classes           how many parameter size classes have an entry; each costs compile time
//   tile_cost, k_cost the planner's estimate of a busy multiprocessor's cycles: for each tile, and
//                     for each 16 of its k
//
// Each list has a shape that fits 48 KiB of shared memory.
#define TL_F32_SHAPES(X)                                   \
  X(small, 32, 32, 32, 1, 1, 4, 4, false, 4, 3, 300, 256)  \
  X(medium, 64, 64, 16, 2, 2, 1, 3, false, 5, 3, 500, 760) \
  X(large, 128, 128, 16, 2, 2, 1, 4, true, 2, 2, 2500, 2720)

#define TL_MMA_SHAPES(X)                                     \
  X(small, 32, 32, 128, 1, 1, 4, 5, false, 2, 3, 600, 64)    \
  X(medium, 64, 64, 64, 2, 2, 1, 3, false, 4, 3, 700, 120)   \
  X(large, 128, 128, 64, 2, 4, 1, 3, false, 2, 3, 2000, 256) \
  X(huge, 128, 256, 64, 2, 4, 1, 3, false, 1, 2, 6000, 420)

#define TL_LARGER(a, b) ((a) > (b) ? (a) : (b))

// One operand's part of a stage, in either layout. f32 rows are padded, and 16-bit ones swizzled.
#define TL_PANEL_BYTES(extent, k, element_bytes) \
  ((extent) * (k) * (element_bytes) + ((element_bytes) == 4 ? 16 * TL_LARGER(extent, k) : 0))

// The epilogue reuses the stages' memory for the f32 sums, in rows of this many.
#define TL_SUMS_PITCH(n) ((n) + 8)

#define TL_SHARED_BYTES(m, n, k, slices, stages, element_bytes)                               \
  TL_LARGER(                                                                                  \
      (stages) * (TL_PANEL_BYTES(m, k, element_bytes) + TL_PANEL_BYTES(n, k, element_bytes)), \
      4 * (slices)*TL_SUMS_PITCH(n) * (m))

#endif  // KERNELS_SHAPES_H_
