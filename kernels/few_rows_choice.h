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
  tl_few_rows_plan plan;
} tl_few_rows_choice;

// With `whole_k`, every sum is added in the order of k, whatever the work is.
tl_few_rows_choice tl_few_rows_choose(const tl_few_rows_work *work, uint32_t multiprocessors,
                                      bool whole_k);

// Completes a choice of tiles, with stages of at most `max_depth` slabs in `ring_bytes`.
tl_few_rows_choice tl_few_rows_lay_out(const tl_few_rows_work *work, uint32_t width, uint32_t split,
                                       uint32_t max_depth, uint32_t ring_bytes);

// Half of a multiprocessor's shared memory, so that the next launch can move in beside a block.
#define TL_FEW_ROWS_RING_BYTES (111U * 1024)

#endif  // KERNELS_FEW_ROWS_CHOICE_H_
