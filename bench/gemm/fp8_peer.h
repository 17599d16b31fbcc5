// cuBLASLt on a batch that is FP8 on both sides, in graphs of the fastest algorithms.
#ifndef BENCH_GEMM_FP8_PEER_H_
#define BENCH_GEMM_FP8_PEER_H_

#include "bench/gemm/cublas.h"
#include "bench/gemm/packed.h"

typedef struct gemm_fp8_peer gemm_fp8_peer;

// Borrows both. Gives NULL, with the cause, if cuBLASLt refuses a shape.
gemm_fp8_peer *gemm_fp8_peer_create(const gemm_cublas *cublas, const gemm_packed *packed,
                                    bench_error *error);
void gemm_fp8_peer_free(gemm_fp8_peer *peer);

// A contender, whose context is the peer.
void gemm_fp8_peer_run(void *context, uint64_t iterations);

#endif  // BENCH_GEMM_FP8_PEER_H_
