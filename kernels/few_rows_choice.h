// How the few-rows family divides a launch among the multiprocessors.
#ifndef KERNELS_FEW_ROWS_CHOICE_H_
#define KERNELS_FEW_ROWS_CHOICE_H_

#include "kernels/few_rows.h"

// A launch, as `count` matmuls of one shape. No field is 0.
typedef struct tl_few_rows_work {
  uint64_t count;
  uint32_t m, n, k;
  bool turned;  // Some B is stored [k,n].
} tl_few_rows_work;

typedef struct tl_few_rows_choice {
  uint32_t rows, groups;  // The entry.
  uint32_t splits;
  tl_few_rows_plan plan;
} tl_few_rows_choice;

// With `whole_k`, every sum is added in the order of k, whatever the work is.
tl_few_rows_choice tl_few_rows_choose(const tl_few_rows_work *work, uint32_t multiprocessors,
                                      bool whole_k);

#endif  // KERNELS_FEW_ROWS_CHOICE_H_
