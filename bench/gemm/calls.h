// A batch as cuBLAS calls, on the batch's own buffers.
#ifndef BENCH_GEMM_CALLS_H_
#define BENCH_GEMM_CALLS_H_

#include "bench/gemm/batch.h"
#include "bench/gemm/cublas.h"

typedef struct gemm_calls gemm_calls;

// Borrows both arguments.
gemm_calls *gemm_calls_create(const gemm_cublas *cublas, const gemm_batch *batch);
void gemm_calls_free(gemm_calls *calls);

// Problems with something to multiply. The others are no work, or a fill with zeros.
size_t gemm_calls_count(const gemm_calls *calls);

// Each makes what its form needs, and has finished with the lane when it returns. A refusal means
// that the form does not apply, or that there is no memory for it.
bool gemm_calls_prepare_lt(gemm_calls *calls, const gemm_lane *lane, bench_error *error);
bool gemm_calls_prepare_grouped(gemm_calls *calls, const gemm_lane *lane, bench_error *error);
bool gemm_calls_prepare_strided(gemm_calls *calls, const gemm_lane *lane, bench_error *error);

// Each issues the whole batch once. The loop deals the problems out among the lanes, and starts and
// ends on the first.
bool gemm_calls_loop(const gemm_calls *calls, const gemm_lane *lanes, size_t lane_count,
                     bench_error *error);
bool gemm_calls_lt(const gemm_calls *calls, const gemm_lane *lane, bench_error *error);
bool gemm_calls_grouped(const gemm_calls *calls, const gemm_lane *lane, bench_error *error);
bool gemm_calls_strided(const gemm_calls *calls, const gemm_lane *lane, bench_error *error);

// Uploads the grouped form's addresses from pinned memory, as a batch that is new must.
bool gemm_calls_upload_addresses(const gemm_calls *calls, const gemm_lane *lane,
                                 bench_error *error);

// The strided form works on an evenly spaced copy. These poison its outputs, and copy them to the
// batch's own.
bool gemm_calls_poison_strided(const gemm_calls *calls, const gemm_lane *lane, bench_error *error);
bool gemm_calls_collect_strided(const gemm_calls *calls, const gemm_lane *lane, bench_error *error);

#endif  // BENCH_GEMM_CALLS_H_
