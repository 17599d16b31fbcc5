// config.json: the sizes of a model.
#ifndef EXAMPLES_GPT2_CONFIG_H_
#define EXAMPLES_GPT2_CONFIG_H_

#include <stdbool.h>
#include <stdint.h>

typedef struct gpt2_config {
  uint32_t vocabulary, positions, width, layers, heads;
  uint32_t inner;  // The width of the MLP.
  float epsilon;
  bool tied;  // The head may be the token embedding.
} gpt2_config;

// Refuses a model that this program would not compute as transformers does.
bool config_load(const char *folder, gpt2_config *out_config);

#endif  // EXAMPLES_GPT2_CONFIG_H_
