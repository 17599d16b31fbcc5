// The input of the pipeline's matmul, and the checks of an output.
#ifndef BENCH_SEMAPHORES_DATA_H_
#define BENCH_SEMAPHORES_DATA_H_

#include <stdbool.h>

#include "bench/semaphores/work.h"

enum { SEM_POISON = 0xff };  // As a byte of every float, it makes a NaN.

typedef struct sem_matrix {
  float at[SEM_ELEMENTS];
} sem_matrix;

// Small random integers, so that every sum is exact in f32, in any order.
sem_matrix sem_weights(void);

// Both name the first wrong element on standard error, after `who`.
bool sem_check_filled(const char *who, const sem_matrix *output);
bool sem_check(const char *who, sem_work work, const sem_matrix *output);

#endif  // BENCH_SEMAPHORES_DATA_H_
