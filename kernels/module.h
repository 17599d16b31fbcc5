// What a device's loaded kernels are, for the files that launch them or stand in for them.
#ifndef KERNELS_MODULE_H_
#define KERNELS_MODULE_H_

#include "kernels/kernels.h"
#include "kernels/shapes.h"
#include "kernels/table.h"

// A family of matmul kernels serves one input type, and that tl_type is its index.
#define TL_FAMILY_COUNT 3

#define TL_SHAPE_MARK(...) 0,
#define TL_MAX_SHAPES                                     \
  TL_LARGER(sizeof(char[]){TL_F32_SHAPES(TL_SHAPE_MARK)}, \
            sizeof(char[]){TL_MMA_SHAPES(TL_SHAPE_MARK)})

// A row of kernels/shapes.h, for one input type.
typedef struct tl_gemm_shape {
  const char *name;
  tl_type type;
  uint32_t m, n;
  uint32_t threads, shared_bytes;
  uint32_t classes;
  uint32_t tile_cost, k_cost;
} tl_gemm_shape;

// A shape that this device can run.
typedef struct tl_gemm_kernel {
  const tl_gemm_shape *shape;
  uint32_t classes;  // The first so many size classes fit the device, and have an entry.
  CUfunction entries[TL_GEMM_CLASS_COUNT];
  tl_twin twins[TL_GEMM_CLASS_COUNT];
} tl_gemm_kernel;

typedef struct tl_gemm_family {
  CUmodule module;
  size_t count;  // At least 1.
  tl_gemm_kernel kernels[TL_MAX_SHAPES];
} tl_gemm_family;

struct tl_kernels {
  tl_context *context;
  tl_kernel_family forced;
  bool batch_invariant;
  CUmodule utility;
  CUfunction fill, copy_rows, write, delay;
  tl_gemm_family families[TL_FAMILY_COUNT];
};

extern const size_t tl_gemm_class_bytes[TL_GEMM_CLASS_COUNT];

static inline uint32_t tl_element_bytes(tl_type type) { return type == TL_F32 ? 4 : 2; }

extern const tl_twin tl_fill_twin, tl_copy_rows_twin, tl_write_twin, tl_delay_twin;

// The twin of every matmul entry. Its data is the tl_gemm_shape.
void tl_gemm_twin_run(const tl_twin_launch *launch);

#endif  // KERNELS_MODULE_H_
