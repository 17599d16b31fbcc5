#include "examples/gpt2/config.h"

#include "examples/gpt2/errors.h"
#include "examples/gpt2/files.h"
#include "examples/gpt2/kernels.h"

// These keep every product of sizes far inside 64 bits.
enum { MAX_SIZE = 1 << 24, MAX_LAYERS = 1024 };

typedef struct source {
  const char *path;
  json_t *root;
} source;

// NULL if the key is missing or null.
static json_t *get(source from, const char *key) {
  json_t *value = json_object_get(from.root, key);
  return json_is_null(value) ? NULL : value;
}

static bool require(source from, const char *key, bool holds, const char *rule) {
  return holds || FAIL("%s: %s is %s, but %s", from.path, key,
                       json_show(json_object_get(from.root, key)).text, rule);
}

static bool require_default(source from, const char *key, bool standard) {
  const json_t *value = json_object_get(from.root, key);
  return require(from, key, !value || (standard ? json_is_true(value) : json_is_false(value)),
                 standard ? "only true is supported" : "only false is supported");
}

static bool is_tanh_gelu(const json_t *name) {
  return json_is_text(name, "gelu_new") || json_is_text(name, "gelu_fast") ||
         json_is_text(name, "gelu_accurate") || json_is_text(name, "gelu_pytorch_tanh") ||
         json_is_text(name, "gelu_python_tanh");
}

static bool is_supported(source from) {
  const json_t *class = json_array_get(get(from, "architectures"), 0);
  const json_t *activation = get(from, "activation_function");
  return require(from, "model_type", json_is_text(get(from, "model_type"), "gpt2"),
                 "only \"gpt2\" is supported") &&
         require(from, "architectures",
                 !class || json_is_text(class, "GPT2LMHeadModel") ||
                     json_is_text(class, "GPT2DoubleHeadsModel") ||
                     json_is_text(class, "GPT2Model"),
                 "only GPT-2 language models are supported") &&
         require(from, "activation_function", !activation || is_tanh_gelu(activation),
                 "only the tanh GELU (\"gelu_new\") is supported") &&
         require_default(from, "is_causal", true) &&
         require_default(from, "scale_attn_weights", true) &&
         require_default(from, "scale_attn_by_inverse_layer_idx", false) &&
         require_default(from, "add_cross_attention", false) &&
         require(from, "pruned_heads", json_object_size(get(from, "pruned_heads")) == 0,
                 "pruning is not supported") &&
         require(from, "quantization_config", !get(from, "quantization_config"),
                 "quantization is not supported");
}

static bool read_size(source from, const char *key, uint32_t most, uint32_t *out_size) {
  const json_int_t size = json_integer_value(get(from, key));
  char rule[48];
  snprintf(rule, sizeof rule, "must be a whole number from 1 to %u", most);
  *out_size = (uint32_t)size;
  return require(from, key, size >= 1 && size <= most, rule);
}

// transformers also takes the names that other models have for a size, and prefers them.
static const char *key_of(source from, const char *key, const char *alias) {
  return get(from, alias) ? alias : key;
}

static bool read_sizes(source from, gpt2_config *config) {
  const char *positions = key_of(from, "n_positions", "max_position_embeddings");
  const char *width = key_of(from, "n_embd", "hidden_size");
  const char *layers = key_of(from, "n_layer", "num_hidden_layers");
  const char *heads = key_of(from, "n_head", "num_attention_heads");
  if (!(read_size(from, "vocab_size", MAX_SIZE, &config->vocabulary) &&
        read_size(from, positions, MAX_SIZE, &config->positions) &&
        read_size(from, width, GPT2_MAX_WIDTH, &config->width) &&
        read_size(from, layers, MAX_LAYERS, &config->layers) &&
        read_size(from, heads, config->width, &config->heads) &&
        require(from, heads, config->width % config->heads == 0, "must divide n_embd"))) {
    return false;
  }
  if (config->width / config->heads > GPT2_MAX_HEAD_WIDTH) {
    return FAIL("%s: n_embd / n_head is %u, but at most %d is supported", from.path,
                config->width / config->heads, GPT2_MAX_HEAD_WIDTH);
  }
  config->inner = 4 * config->width;
  return !get(from, "n_inner") || read_size(from, "n_inner", MAX_SIZE, &config->inner);
}

static bool read_settings(source from, gpt2_config *config) {
  const json_t *epsilon = get(from, "layer_norm_epsilon"), *tied = get(from, "tie_word_embeddings");
  const double value = epsilon ? json_number_value(epsilon) : 1e-5;
  config->epsilon = (float)value;
  config->tied = !json_is_false(tied);
  return require(from, "layer_norm_epsilon", value > 0 && value < 1, "must be between 0 and 1") &&
         require(from, "tie_word_embeddings", !tied || json_is_boolean(tied),
                 "must be true or false");
}

bool config_load(const char *folder, gpt2_config *out_config) {
  mapped_file file;
  source from = {file.path, NULL};
  const bool loaded = file_map(folder, "config.json", &file) &&
                      file_parse_object(&file, 0, file.size, &from.root) && is_supported(from) &&
                      read_sizes(from, out_config) && read_settings(from, out_config);
  json_decref(from.root);
  file_unmap(&file);
  return loaded;
}
