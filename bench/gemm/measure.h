// Measures a batch: Tideline beside cuBLAS, and for a case of the table also in legacy sync.
#ifndef BENCH_GEMM_MEASURE_H_
#define BENCH_GEMM_MEASURE_H_

#include "bench/gemm/peer.h"

// What the cases and the suites share.
typedef struct gemm_rig {
  bench_device *device;
  bench_device *legacy;  // The same as `device` when that is in legacy sync, or none is measured.
  gemm_peer *peer;       // NULL if there is none.
  gemm_values values;
  double turn_seconds;  // From --turn-ms, for every measurement. 0 leaves each its own.
  bool verbose;
} gemm_rig;

// The length of a turn in the measurement, and in the trial of the peer's forms.
typedef struct gemm_pace {
  double turn_seconds, trial_turn_seconds;
} gemm_pace;

typedef struct gemm_measurement {
  double ours, legacy, peer;  // Seconds per iteration. One that was not measured is NAN.
  uint64_t launches;          // Ours, per iteration.
  const char *l2;             // From gemm_l2_state().
  bool correct;
  gemm_trial trial;
} gemm_measurement;

// Times the batch in turns with the peer's fastest form, and checks the results of both.
void gemm_measure_batch(gemm_rig *rig, gemm_batch *batch, gemm_checker *checker, bool fresh,
                        gemm_pace pace, gemm_measurement *out_measurement);

void gemm_measure_case(gemm_rig *rig, const gemm_case *work, gemm_checker *checker, bool fresh,
                       gemm_measurement *out_measurement);

// Whether work that cycles through so many bytes finds them in L2: "fits", "partly" or "cold". It
// is NULL when there is no peer, through which the size of L2 is known.
const char *gemm_l2_state(const gemm_rig *rig, double bytes);

// Ends the program unless the device and the host have that much memory.
void gemm_require_memory(const bench_device *device, const char *name, double device_bytes,
                         double host_bytes);

#endif  // BENCH_GEMM_MEASURE_H_
