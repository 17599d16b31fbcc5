// The work that the tuner times: seeded random shapes like those that servers run.
#ifndef TOOLS_TUNE_PROBLEM_H_
#define TOOLS_TUNE_PROBLEM_H_

#include "kernels/hopper/choice.h"

typedef enum tune_form {
  TUNE_LINEAR,     // B is stored [n,k].
  TUNE_ROW_MAJOR,  // B is stored [k,n].
  TUNE_GATED,      // A linear layer with concatenated gates and ups, gathered if it is grouped.
  TUNE_FUSED,      // A linear layer with a bias and an activation.
  TUNE_FORMS
} tune_form;

typedef enum tune_format {
  TUNE_BF16,
  TUNE_INT4,
  TUNE_MXFP4,
  TUNE_FP8_WEIGHTS,
  TUNE_FP8_BLOCK_WEIGHTS,
  TUNE_FP8,
  TUNE_FP8_BLOCKS,
  TUNE_FORMATS
} tune_format;

// `count` equal matmuls in one launch, or a grouped one with m rows in all.
typedef struct tune_problem {
  uint32_t m, n, k, count, groups, form, format;
} tune_problem;

// `tiny` keeps it to a size that the emulator can run.
tune_problem tune_problem_random(uint64_t *random, bool tiny);

uint64_t tune_problem_weight_bytes(tune_problem problem);

// One of its matmuls. Its addresses only say which operands it has.
tl_gemm tune_problem_gemm(tune_problem problem);

tl_hopper_work tune_problem_work(tune_problem problem);

// Deals the rows unevenly to the groups, as a router does.
void tune_problem_offsets(tune_problem problem, uint64_t *random, int32_t *out_offsets);

#endif  // TOOLS_TUNE_PROBLEM_H_
