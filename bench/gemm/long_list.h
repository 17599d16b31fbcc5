// The case that shows how recording and planning scale: a very long list beside a tenth of it.
#ifndef BENCH_GEMM_LONG_LIST_H_
#define BENCH_GEMM_LONG_LIST_H_

#include "bench/common/device.h"

#define GEMM_LONG_LIST "long_list"

typedef struct gemm_scaling {
  uint64_t dispatches, launches;  // Of the long list.
  double ours, peer;              // Seconds for each dispatch, in the long list and in the short.
  bench_cell peer_name;
  bool correct;
} gemm_scaling;

gemm_scaling gemm_measure_long_list(bench_device *device);

#endif  // BENCH_GEMM_LONG_LIST_H_
