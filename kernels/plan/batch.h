// Planning: from independent matmuls to the launches that run them.
#ifndef KERNELS_PLAN_BATCH_H_
#define KERNELS_PLAN_BATCH_H_

#include "driver/launch.h"
#include "kernels/plan/gemm.h"
#include "tideline/device.h"

// The kernels of one device. Immutable once loaded, so any thread may use it.
typedef struct tl_kernels tl_kernels;

// The launches that run a set of independent matmuls. Used by one thread at a time.
typedef struct tl_gemm_batch tl_gemm_batch;

// What the caller knows of how a batch will be issued.
typedef struct tl_gemm_hints {
  bool repeated;  // Many times, which makes a table in device memory worth its upload sooner.
  // Always after another batch on its stream, and nothing from that one on writes any of its Bs.
  bool b_ready;
  bool offsets_ready;  // The same for the offsets of its grouped matmuls.
} tl_gemm_hints;

// Chooses the launches. `*batch` is NULL, or an earlier batch whose host memory is reused; it stays
// the caller's to destroy after a failure too.
tl_status tl_gemm_batch_plan(const tl_kernels *kernels, const tl_gemm *gemms, size_t count,
                             tl_gemm_hints hints, tl_gemm_batch **batch);
void tl_gemm_batch_destroy(tl_gemm_batch *batch);

// Each launch after the first is due to another input type, another family, a far shorter k, or
// a matmul that is grouped or gated.
size_t tl_gemm_batch_launch_count(const tl_gemm_batch *batch);

// The bytes that must be in device memory, 256-byte aligned, before the batch is issued. Gives 0 if
// everything travels in kernel parameters. One upload serves every later issue on the same stream.
size_t tl_gemm_batch_table(const tl_gemm_batch *batch, const void **out_bytes);

// Makes no heap allocation. `table` is the address of the uploaded table, if there is one. The
// result lasts until the batch is planned again. The launches must follow each other on one stream,
// in order.
const tl_launch *tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table);

#endif  // KERNELS_PLAN_BATCH_H_
