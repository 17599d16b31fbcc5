// Measures and checks each case.
#ifndef BENCH_SEMAPHORES_MEASURE_H_
#define BENCH_SEMAPHORES_MEASURE_H_

#include "bench/semaphores/ours.h"
#include "bench/semaphores/peer.h"

// Each result lacks only its name. `peer` is NULL where there is none.
bench_result sem_measure_work(sem_ours *ours, sem_peer *peer, sem_work work);
bench_result sem_measure_parked(sem_ours *ours);
bench_result sem_measure_flat(sem_ours *ours);

#endif  // BENCH_SEMAPHORES_MEASURE_H_
