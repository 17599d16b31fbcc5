// How the skinny family divides a launch among the multiprocessors.
#ifndef KERNELS_SKINNY_CHOICE_H_
#define KERNELS_SKINNY_CHOICE_H_

#include "kernels/skinny/skinny.h"

// A launch, as `count` matmuls of one shape. No field is 0.
typedef struct tl_skinny_work {
  uint64_t count;
  uint32_t m, n, k;
  bool turned;  // Some B is stored [k,n].
} tl_skinny_work;

typedef struct tl_skinny_choice {
  uint32_t rows, groups;  // The entry.
  uint32_t splits;
  tl_skinny_plan plan;
} tl_skinny_choice;

// With `whole_k`, every sum is added in the order of k, whatever the work is.
tl_skinny_choice tl_skinny_choose(const tl_skinny_work *work, uint32_t multiprocessors,
                                  bool whole_k);

#endif  // KERNELS_SKINNY_CHOICE_H_
