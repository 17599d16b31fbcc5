#include "bench/semaphores/data.h"

#include "bench/common/error.h"
#include "bench/common/random.h"

sem_matrix sem_weights(void) {
  sem_matrix weights;
  uint64_t state = 1;
  for (size_t i = 0; i < SEM_ELEMENTS; ++i) weights.at[i] = (float)(1 + bench_random(&state) % 8);
  return weights;
}

static bool check_element(const char *who, const sem_matrix *output, size_t i, double wanted) {
  if (output->at[i] == wanted) return true;
  bench_warn("%s: element %zu is %g, and should be %g", who, i, output->at[i], wanted);
  return false;
}

// Every row of an output is the same.
static bool check_rows(const char *who, const double *row, const sem_matrix *output) {
  for (size_t i = 0; i < SEM_ELEMENTS; ++i) {
    if (!check_element(who, output, i, row[i % SEM_SIDE])) return false;
  }
  return true;
}

bool sem_check_filled(const char *who, const sem_matrix *output) {
  double row[SEM_SIDE];
  for (size_t i = 0; i < SEM_SIDE; ++i) row[i] = sem_fill_value(true);
  return check_rows(who, row, output);
}

static bool check_square(const char *who, const sem_matrix *output) {
  const sem_matrix weights = sem_weights();
  for (size_t i = 0; i < SEM_ELEMENTS; ++i) {
    float sum = 0;
    for (size_t k = 0; k < SEM_SIDE; ++k)
      sum += weights.at[i - i % SEM_SIDE + k] * weights.at[k * SEM_SIDE + i % SEM_SIDE];
    if (!check_element(who, output, i, sum)) return false;
  }
  return true;
}

bool sem_check(const char *who, sem_work work, const sem_matrix *output) {
  if (work == SEM_BY_ADDRESS) return check_square(who, output);
  if (work != SEM_PIPELINE) return sem_check_filled(who, output);
  double total = 0;
  for (uint64_t step = 0; step < SEM_PIPELINE_STEPS; ++step) total += sem_step_value(step);
  const sem_matrix weights = sem_weights();
  double row[SEM_SIDE] = {0};
  for (size_t i = 0; i < SEM_ELEMENTS; ++i) row[i % SEM_SIDE] += total * weights.at[i];
  return check_rows(who, row, output);
}
