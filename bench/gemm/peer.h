// cuBLAS at its best: every form that can run a batch, and a trial that finds the fastest.
#ifndef BENCH_GEMM_PEER_H_
#define BENCH_GEMM_PEER_H_

#include "bench/common/timing.h"
#include "bench/gemm/batch.h"
#include "bench/gemm/cublas.h"

enum { GEMM_FORM_COUNT = 7 };

typedef struct gemm_peer gemm_peer;

typedef struct gemm_form_result {
  const char *name;  // NULL if the form has no place in this comparison.
  double seconds;    // In the trial; NAN if it was skipped.
  bench_error why_skipped;
} gemm_form_result;

typedef struct gemm_trial {
  gemm_form_result forms[GEMM_FORM_COUNT];
  bool correct;        // No form gave a wrong result.
  const char *winner;  // NULL if no form ran.
  bench_contender contender;
} gemm_trial;

// Sets up, checks and times each form. A fresh peer uses no graphs, and uploads its addresses every
// time. It borrows `cublas` and `batch`, and the trial's contender lives as long as it does.
gemm_peer *gemm_peer_create(const gemm_cublas *cublas, gemm_batch *batch, gemm_checker *checker,
                            bool fresh, gemm_trial *out_trial);
void gemm_peer_free(gemm_peer *peer);

#endif  // BENCH_GEMM_PEER_H_
