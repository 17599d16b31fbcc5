// The work through Tideline.
#ifndef BENCH_SEMAPHORES_OURS_H_
#define BENCH_SEMAPHORES_OURS_H_

#include "bench/common/device.h"
#include "bench/semaphores/data.h"

typedef struct sem_ours {
  bench_device *device;
  tl_queue *queues[2];
  tl_point last[2];            // Each queue's timeline, at its latest signal.
  tl_queue *lender, *wrapped;  // The second wraps the first's stream, as it would a framework's.
  tl_buffer *weights, *output;
  tl_list *fills[2];   // Of the output, by sem_is_last().
  tl_list *stages[2];  // The pipeline's, recorded anew at each step.
} sem_ours;

void sem_ours_open(bench_device *device, sem_ours *out_ours);
void sem_ours_close(sem_ours *ours);

void sem_ours_poison(sem_ours *ours);
sem_matrix sem_ours_read(sem_ours *ours);

// `wait` may be NULL.
void sem_submit(tl_queue *queue, const tl_point *wait, tl_list *list, const tl_point *signal);
void sem_wait_for(tl_point point);

// Each takes a sem_ours, and is a bench_contender's `run`.
extern void (*const sem_ours_runs[SEM_WORK_COUNT])(void *context, uint64_t iterations);

#endif  // BENCH_SEMAPHORES_OURS_H_
