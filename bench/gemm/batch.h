// A case on a device: its buffers with their inputs, and Tideline's ways to run it.
#ifndef BENCH_GEMM_BATCH_H_
#define BENCH_GEMM_BATCH_H_

#include "bench/common/device.h"
#include "bench/gemm/checker.h"

typedef struct gemm_batch {
  bench_device *device;
  const gemm_case *work;
  tl_matmul *matmuls;  // One for each problem, with a reference to each buffer that it names.
  tl_list *recorded;
  tl_list *fresh;
  // The final wait of a run spins, as the peer's does. In a short turn, waking from sleep would
  // count.
  bool spins;
} gemm_batch;

// Makes input buffers and fills them on the device, from one upload of each type's block of values.
typedef struct gemm_filler {
  bench_device *device;
  tl_pool *pool;
  gemm_values *values;
  tl_list *list;
  tl_buffer *blocks[GEMM_TYPE_COUNT];
} gemm_filler;

// `pool` may be NULL for the device's own. The buffers hold their values after the finish.
gemm_filler gemm_filler_begin(bench_device *device, tl_pool *pool, gemm_values *values);
tl_buffer *gemm_filler_operand(gemm_filler *filler, size_t problem, gemm_operand operand,
                               tl_type type, uint64_t size);
void gemm_filler_finish(gemm_filler *filler);

// The operands come from `pool`, which may be NULL for the device's own.
void gemm_batch_create(bench_device *device, tl_pool *pool, const gemm_case *work,
                       gemm_values *values, gemm_batch *out_batch);

// Gives the memory back to the device, for the peer and for other devices on the same GPU.
void gemm_batch_free(gemm_batch *batch);

// Contenders, whose context is the batch. The second records the list anew each time.
void gemm_batch_run(void *context, uint64_t iterations);
void gemm_batch_run_fresh(void *context, uint64_t iterations);

// Poisons the outputs, calls `run` for one iteration, and checks them. Prints what was wrong.
bool gemm_batch_verify(gemm_batch *batch, gemm_checker *checker, const char *who,
                       void (*run)(void *context, uint64_t iterations), void *context);

// Whether 40 matmuls of 60x90 ones by 90x80 twos give 180 everywhere. Prints what was wrong.
bool gemm_check_constants(bench_device *device);

#endif  // BENCH_GEMM_BATCH_H_
