// The work that Tideline and the peer both do, and what it must leave in the output.
#ifndef BENCH_SEMAPHORES_WORK_H_
#define BENCH_SEMAPHORES_WORK_H_

#include <stdint.h>

enum {
  SEM_SIDE = 32,  // Every buffer is a square f32 matrix.
  SEM_ELEMENTS = SEM_SIDE * SEM_SIDE,
  SEM_BYTES = SEM_ELEMENTS * 4,
  SEM_PIPELINE_STEPS = 1000,
  SEM_PIPELINE_DEPTH = 4,  // The steps by which the producer may lead the consumer.
};

typedef enum sem_work {
  SEM_SUBMIT,
  SEM_HOP,
  SEM_ROUND_TRIP,
  SEM_PIPELINE,  // One iteration is SEM_PIPELINE_STEPS steps.
  SEM_BY_ADDRESS,
  SEM_WORK_COUNT,
} sem_work;

// Of a run's fills, the last alone writes 2, so the output shows whether it ran last.
static inline int sem_is_last(uint64_t index, uint64_t count) { return index + 1 == count; }
static inline float sem_fill_value(int last) { return last ? 2.0F : 1.0F; }

// The period is longer than the pipeline is deep, so memory that is reused early changes the sum.
static inline float sem_step_value(uint64_t step) { return (float)(1 + step % 7); }

#endif  // BENCH_SEMAPHORES_WORK_H_
