// The command line.
#ifndef EXAMPLES_GPT2_OPTIONS_H_
#define EXAMPLES_GPT2_OPTIONS_H_

#include "examples/gpt2/config.h"
#include "tideline/tideline.h"

typedef struct gpt2_options {
  const char *folder;
  uint32_t *prompt;  // The caller frees it, even if parsing fails.
  uint32_t prompt_length;
  uint32_t count;
  uint32_t stop;  // UINT32_MAX for none.
  tl_type type;
  tl_device_options device;
  const char *logits_path;  // NULL for none.
  bool fixed_cache, stats;
  bool help;  // The help has been printed, and nothing else is set.
} gpt2_options;

bool options_parse(int argc, char **argv, gpt2_options *out_options);

// Checks the token ids and the lengths against the model.
bool options_fit(const gpt2_options *options, const gpt2_config *config);

#endif  // EXAMPLES_GPT2_OPTIONS_H_
