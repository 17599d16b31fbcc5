// A tiny GPT-2 with random weights, its logits in float64, and its files.
#ifndef TESTS_GPT2_MODEL_H_
#define TESTS_GPT2_MODEL_H_

#include <map>
#include <string>
#include <vector>

struct Sizes {
  size_t vocabulary = 61, positions = 24, width = 16, layers = 2, heads = 2, inner = 64;
};

struct Tensor {
  size_t rows, columns;  // A vector has 0 rows.
  std::vector<float> values;
};

// The parts of a checkpoint, for a test to damage.
struct Files {
  std::string config, header, data;

  std::string Safetensors() const;
};

struct Model {
  // Every value is exact in f32, f16 and bf16.
  explicit Model(Sizes sizes = {}, bool tied = true);

  // A row for each token. It shares no code with the example, and keeps no cache.
  std::vector<std::vector<double>> Logits(const std::vector<size_t> &tokens) const;

  Files Save(const std::string &prefix = "transformer.", const std::string &dtype = "F32") const;

  Sizes sizes;
  bool tied;
  std::map<std::string, Tensor> tensors;
};

#endif  // TESTS_GPT2_MODEL_H_
