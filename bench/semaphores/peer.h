// The same work in hand-written driver code: streams and events, with no timelines.
#ifndef BENCH_SEMAPHORES_PEER_H_
#define BENCH_SEMAPHORES_PEER_H_

#include "bench/common/peer_cuda.h"
#include "bench/semaphores/data.h"

typedef struct sem_peer {
  bench_cuda cuda;
  CUmodule module;
  CUfunction fill, matmul;
  CUstream streams[2];
  CUevent last[2];                       // Each stream's, recorded again and again.
  CUevent consumed[SEM_PIPELINE_DEPTH];  // By the pipeline's step.
  CUmemoryPool pool;                     // NULL on a device without pools.
  CUdeviceptr weights, output;
} sem_peer;

// A driver call that fails in any of these ends the program.
void sem_peer_open(uint32_t ordinal, sem_peer *out_peer);
void sem_peer_close(sem_peer *peer);

void sem_peer_poison(const sem_peer *peer);
sem_matrix sem_peer_read(const sem_peer *peer);

// Each takes a sem_peer, and is a bench_contender's `run`. The pipeline needs the pool.
extern void (*const sem_peer_runs[SEM_WORK_COUNT])(void *context, uint64_t iterations);

#endif  // BENCH_SEMAPHORES_PEER_H_
