// The library's GPU code: loading it, choosing launches for some work, and issuing them.
#ifndef KERNELS_KERNELS_H_
#define KERNELS_KERNELS_H_

#include "driver/launch.h"
#include "kernels/write.h"
#include "tideline/device.h"
#include "tideline/matmul.h"

// The kernels of one device. Immutable once loaded, so any thread may use it.
typedef struct tl_kernels tl_kernels;

// Loads and resolves every kernel now, because doing so later would stall behind running work.
// `context` must outlive the result. Both enter the context themselves.
tl_status tl_kernels_load(tl_context *context, tl_kernel_family forced, bool batch_invariant,
                          tl_kernels **out_kernels);
void tl_kernels_unload(tl_kernels *kernels);

// The families that were loaded, and why. It lives as long as they do.
const char *tl_kernels_reason(const tl_kernels *kernels);

// The calls below that take a stream run inside a scope of the context.

// Copies `rows` runs of `width` bytes, neither of which is 0. Any addresses and pitches, as long as
// no byte is on both sides.
tl_status tl_kernels_copy_rows(const tl_kernels *kernels, CUstream stream, uint64_t target,
                               uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                               uint64_t width, uint64_t rows);

// A fill or such a copy as a launch, which points into itself and so stays where it was described.
typedef struct tl_utility_launch {
  tl_launch launch;
  union {
    tl_fill_parameter fill;
    tl_copy_parameter copy;
  };
} tl_utility_launch;

// Byte i of the range becomes byte i % 4 of `pattern`, little-endian. Any address; `size` is not 0.
void tl_kernels_describe_fill(const tl_kernels *kernels, uint64_t address, uint64_t size,
                              uint32_t pattern, tl_utility_launch *out_launch);
void tl_kernels_describe_copy_rows(const tl_kernels *kernels, uint64_t target,
                                   uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                                   uint64_t width, uint64_t rows, tl_utility_launch *out_launch);

// Writes host bytes to device memory through kernel parameters. Slower than a copy, but it needs no
// pinned memory.
tl_status tl_kernels_write(const tl_kernels *kernels, CUstream stream, uint64_t address,
                           const void *bytes, uint64_t size);

// Keeps the stream busy for at least this long.
tl_status tl_kernels_delay(const tl_kernels *kernels, CUstream stream, uint64_t duration_ns);

// One checked matmul on device addresses: C = activation(alpha * A * B + beta * C + bias).
// m, n and batch are between 1 and 2^31 - 1, and C is row-major. With k = 0, A and B are not read;
// with beta = 0, C is not. Addresses are aligned to their elements, and to nothing more.
typedef struct tl_gemm {
  uint64_t a, b, c;
  uint64_t bias;           // 0 for none. One element for each column of C, or for each row.
  uint64_t lda, ldb, ldc;  // In elements, and never 0 where they are used.
  uint64_t stride_a, stride_b, stride_c;  // In elements.
  uint32_t m, n, k, batch;
  float alpha, beta;
  uint8_t input_type, output_type;  // tl_type: the output is the input's, or f32.
  uint8_t bias_type;                // tl_type: the input's, or f32.
  uint8_t activation;               // tl_activation
  bool a_transposed, b_transposed;
  bool bias_per_row, allow_tf32;
} tl_gemm;

// The launches that run a set of independent matmuls. Used by one thread at a time.
typedef struct tl_gemm_batch tl_gemm_batch;

// What the caller knows of how a batch will be issued.
typedef struct tl_gemm_hints {
  bool repeated;  // Many times, which makes a table in device memory worth its upload sooner.
  // Always after another batch on its stream, and nothing from that one on writes any of its Bs.
  bool b_settled;
} tl_gemm_hints;

// Chooses the launches. `*batch` is NULL, or an earlier batch whose host memory is reused; it stays
// the caller's to destroy after a failure too.
tl_status tl_gemm_batch_plan(const tl_kernels *kernels, const tl_gemm *gemms, size_t count,
                             tl_gemm_hints hints, tl_gemm_batch **batch);
void tl_gemm_batch_destroy(tl_gemm_batch *batch);

// Each launch after the first is due to another input type, another family or a far shorter k.
size_t tl_gemm_batch_launch_count(const tl_gemm_batch *batch);

// The bytes that must be in device memory, 256-byte aligned, before the batch is issued. Gives 0 if
// everything travels in kernel parameters. One upload serves every later issue on the same stream.
size_t tl_gemm_batch_table(const tl_gemm_batch *batch, const void **out_bytes);

// Makes no heap allocation. `table` is the address of the uploaded table, if there is one. The
// result lasts until the batch is planned again. The launches must follow each other on one stream,
// in order.
const tl_launch *tl_gemm_batch_launch(tl_gemm_batch *batch, size_t index, uint64_t table);

#endif  // KERNELS_KERNELS_H_
