// A family of matmul kernels: what it gives the planner, and what it may use in return.
#ifndef KERNELS_PLAN_FAMILY_H_
#define KERNELS_PLAN_FAMILY_H_

#include "driver/module.h"
#include "kernels/common/table.h"
#include "kernels/plan/batch.h"
#include "kernels/plan/tuning.h"

// Independent matmuls of one arithmetic, roughly in order of falling k. One that has extras is
// alone in its set.
typedef struct tl_gemm_set {
  const tl_gemm *const *gemms;
  size_t count;  // At least 1.
  // How many more of this type still need a family, and so a launch of their own.
  size_t others;
  tl_arithmetic arithmetic;
  bool repeated;   // See tl_gemm_hints.
  bool alike;      // They differ in nothing but their addresses. May be false even so.
  bool invariant;  // Each one's order of summation must not depend on the others, nor on m.
} tl_gemm_set;

// `state` is the family's own, for one device: `state_bytes` that start as zeros, and that any
// thread may plan with once they are loaded. Loading and unloading run inside a scope of the
// context.
typedef struct tl_family {
  const char *name;
  size_t state_bytes;
  bool (*runs_on)(const tl_context *context);
  tl_status (*load)(tl_context *context, void *state);
  void (*unload)(tl_context *context, void *state);  // Also follows a load that failed.

  // Whether it computes this matmul correctly. NULL means that it takes every one. With
  // `only_16_bit`, it is not asked about f32 inputs; with `only_plain`, about a gather, a gate or
  // packed weights.
  bool only_16_bit, only_plain;
  bool (*takes)(const tl_gemm *gemm, bool invariant);
  // Whether it should have a set that it takes, rather than the families after it. NULL means
  // always. It is not asked about an invariant set, whose bits must not depend on sizes.
  bool (*prefers)(const void *state, const tl_gemm_set *set);
  // Adds the launches for a set that it takes, preferred or not.
  tl_status (*plan)(void *state, const tl_gemm_set *set, tl_gemm_batch *batch);
} tl_family;

// ---- Loading ----

// What nvcc's images need: cp.async and mma.sync, and a driver as new as their compiler.
enum { TL_NVCC_MIN_CAPABILITY = 80, TL_NVCC_MIN_DRIVER = CUDA_VERSION / 1000 * 1000 };

static inline bool tl_module_nvcc_runs_on(const tl_context *context) {
  return context->caps.compute_capability >= TL_NVCC_MIN_CAPABILITY &&
         context->caps.driver_version >= TL_NVCC_MIN_DRIVER;
}

// ---- Planning ----

// Divides a set whose first matmul is deep into those with a k near its own, and the shallow rest.
// False if it has only one kind.
bool tl_gemm_set_divide(const tl_gemm_set *set, tl_gemm_set *out_deep, tl_gemm_set *out_shallow);

// Adds a copy of `launch`, and gives the room for its parameter, which must start with a
// tl_gemm_header, and for its table. They are aligned to 16 bytes on the host, hold stale bytes,
// and last until the next call. If `table_bytes` is not 0, the header's `table` will be set to the
// table's device address, a multiple of 256.
tl_status tl_gemm_batch_add(tl_gemm_batch *batch, const tl_launch *launch, size_t parameter_bytes,
                            size_t table_bytes, void **out_parameter, void **out_table);

// Fills in the header of the set's table, and counts its tiles. Refused if a grid cannot hold
// `splits` blocks for each.
tl_status tl_table_measure(const tl_gemm_set *set, uint32_t tile_m, uint32_t tile_n,
                           uint32_t splits, tl_gemm_header *out_header, uint32_t *out_tiles);

// The most tiles that a grouped matmul can have with so many rows in all.
uint64_t tl_table_most_tiles(const tl_gemm *gemm, uint32_t rows, uint32_t tile_m, uint32_t tile_n);

// Adds a launch whose parameter is `header`, and the table: behind it in the smallest size class
// that holds both, or in device memory. `entries` has the function of each of the first `classes`.
tl_status tl_table_add_launch(tl_gemm_batch *batch, const tl_gemm_set *set, uint32_t tile_m,
                              uint32_t tile_n, const tl_gemm_header *header, tl_launch launch,
                              const CUfunction *entries, uint32_t classes);

// The matmul's tl_gemm_problem.flags.
uint32_t tl_table_flags(const tl_gemm *gemm);

tl_gemm_extras tl_table_extras(const tl_gemm *gemm);

extern const size_t tl_gemm_class_bytes[TL_GEMM_CLASS_COUNT];

#endif  // KERNELS_PLAN_FAMILY_H_
