// The figures of --stats. docs/guide/gpt2.md defines them.
#ifndef EXAMPLES_GPT2_STATS_H_
#define EXAMPLES_GPT2_STATS_H_

#include "examples/gpt2/decoder.h"

typedef struct gpt2_stats {
  double start, first, last;  // Seconds: before the first submission, and at those tokens.
  uint64_t warm_reserved_bytes;
} gpt2_stats;

gpt2_stats stats_start(void);

// Call it after each token that is taken.
bool stats_note(gpt2_stats *stats, tl_device *device, const gpt2_decoder *decoder);

// Writes "name: value" lines to standard error.
bool stats_print(const gpt2_stats *stats, tl_device *device, const gpt2_weights *weights,
                 const gpt2_decoder *decoder);

#endif  // EXAMPLES_GPT2_STATS_H_
