// The tile shapes. The CUDA files make a kernel of each row, and the host a description of it.
#ifndef KERNELS_TILED_SHAPES_H_
#define KERNELS_TILED_SHAPES_H_

// X(name, m, n, k, warps_m, warps_n, slices, stages, transpose, blocks, classes, tile_cost, k_cost,
//   k_alone)
//
//   m, n, k           the tile, and how much of k one pipeline stage holds; powers of two
//   warps_m, warps_n  how warps divide the tile
//   slices            how many such sets of warps divide each stage's k
//   transpose              f32 only: transpose rows that run along k while copying them. That takes
//                     more copies, and gives the arithmetic fewer register bank conflicts
//   blocks            how many blocks the registers of a multiprocessor must hold
//   classes           how many parameter size classes have an entry; each costs compile time
//   tile_cost, k_cost the planner's estimate of a busy multiprocessor's cycles: for each tile, and
//                     for each 16 of its k
//   k_alone           the cycles for each 16 of k when a tile has the multiprocessor to itself
//
// Each list has a shape with one slice that fits 99 KiB of shared memory, the least from sm_80 on.
#define TL_F32_SHAPES(X)                                           \
  X(flat, 8, 64, 64, 1, 1, 4, 3, false, 3, 2, 900, 130, 200)       \
  X(small, 32, 32, 32, 1, 1, 2, 4, false, 6, 3, 680, 207, 450)     \
  X(medium, 64, 64, 32, 2, 2, 1, 2, false, 5, 3, 400, 685, 900)    \
  X(large, 128, 128, 32, 2, 4, 1, 3, true, 2, 2, 1500, 2475, 2750) \
  X(tall, 64, 8, 64, 1, 1, 4, 3, false, 3, 2, 900, 130, 200)

#define TL_TF32_SHAPES(X)                                        \
  X(medium, 64, 64, 32, 2, 2, 1, 3, false, 4, 2, 1000, 220, 380) \
  X(large, 128, 128, 32, 2, 2, 1, 3, false, 2, 2, 3000, 620, 750)

#define TL_MMA_SHAPES(X)                                         \
  X(small, 32, 32, 128, 1, 1, 4, 4, false, 2, 2, 1500, 34, 67)   \
  X(shallow, 64, 64, 32, 2, 2, 1, 3, false, 6, 3, 760, 111, 220) \
  X(medium, 64, 64, 64, 2, 2, 1, 3, false, 4, 3, 1020, 91, 173)  \
  X(large, 128, 128, 64, 2, 4, 1, 3, false, 2, 2, 3000, 255, 305)

// The portable family's only tile.
#define TL_PORTABLE_SIDE 64
#define TL_PORTABLE_THREADS 256

#define TL_LARGER(a, b) ((a) > (b) ? (a) : (b))

// One operand's part of a stage, in either layout. Each row has 16 bytes more: padding for f32, and
// a spare slot for 16-bit rows, which are swizzled.
#define TL_PANEL_BYTES(extent, k, element_bytes) \
  ((extent) * (k) * (element_bytes) + 16 * TL_LARGER(extent, k))

// The epilogue reuses the stages' memory for the f32 sums, in rows of this many.
#define TL_ACC_PITCH(n) ((n) + 8)

#define TL_SHARED_BYTES(m, n, k, slices, stages, element_bytes)                               \
  TL_LARGER(                                                                                  \
      (stages) * (TL_PANEL_BYTES(m, k, element_bytes) + TL_PANEL_BYTES(n, k, element_bytes)), \
      4 * (slices)*TL_ACC_PITCH(n) * (m))

#endif  // KERNELS_TILED_SHAPES_H_
