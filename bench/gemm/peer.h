// cuBLAS at its best: every form that can run a batch, and a trial that finds the fastest.
#ifndef BENCH_GEMM_PEER_H_
#define BENCH_GEMM_PEER_H_

#include "bench/common/timing.h"
#include "bench/gemm/batch.h"
#include "bench/gemm/cublas.h"

enum { GEMM_FORM_COUNT = 14 };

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

// Loads cuBLAS. The peer keeps its streams, handles and workspaces from one trial to the next.
// Gives NULL, with the cause, if there is no cuBLAS.
gemm_peer *gemm_peer_open(uint32_t ordinal, bench_error *error);
void gemm_peer_close(gemm_peer *peer);

const gemm_cublas *gemm_peer_cublas(const gemm_peer *peer);

// The size of the card's L2 cache, or 0 if the driver does not say.
uint64_t gemm_peer_l2_bytes(const gemm_peer *peer);

// Sets up and checks each form, and times it in turns of `turn_seconds`. A fresh peer uses no
// graphs, and uploads its addresses every time. The batch is borrowed, and the trial's contender is
// valid, until gemm_peer_end_trial().
void gemm_peer_start_trial(gemm_peer *peer, gemm_batch *batch, gemm_checker *checker, bool fresh,
                           double turn_seconds, gemm_trial *out_trial);
void gemm_peer_end_trial(gemm_peer *peer);

#endif  // BENCH_GEMM_PEER_H_
