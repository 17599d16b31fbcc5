// Measures one row of the table: Tideline, Tideline in legacy sync, and cuBLAS.
#ifndef BENCH_GEMM_MEASURE_H_
#define BENCH_GEMM_MEASURE_H_

#include "bench/gemm/peer.h"

// What the cases share.
typedef struct gemm_rig {
  bench_device *device;
  bench_device *legacy;       // The same as `device` when that is in legacy sync.
  const gemm_cublas *cublas;  // NULL if there is no peer.
  gemm_values values;
} gemm_rig;

typedef struct gemm_measurement {
  double ours, legacy, peer;  // Seconds per iteration. With no peer, its time is NAN.
  uint64_t launches;          // Ours, per iteration.
  bool correct;
  gemm_trial trial;
} gemm_measurement;

void gemm_measure(gemm_rig *rig, const gemm_case *work, gemm_checker *checker, bool fresh,
                  gemm_measurement *out_measurement);

#endif  // BENCH_GEMM_MEASURE_H_
