#include "tests/gpt2/model.h"

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

using std::to_string;
using Row = std::vector<double>;
using Rows = std::vector<Row>;

constexpr double kEpsilon = 0.01;  // Far from the default, so that ignoring it shows.

Rows Normalize(const Model &model, const std::string &name, Rows rows) {
  const float *gain = model.tensors.at(name + ".weight").values.data();
  const float *bias = model.tensors.at(name + ".bias").values.data();
  for (Row &row : rows) {
    double mean = 0, mean_square = 0;
    for (const double value : row) {
      mean += value / row.size();
      mean_square += value * value / row.size();
    }
    for (size_t i = 0; i < row.size(); i++) {
      row[i] =
          (row[i] - mean) / std::sqrt(mean_square - mean * mean + kEpsilon) * gain[i] + bias[i];
    }
  }
  return rows;
}

// Adds the layer's output to `out`, which starts from zeros if it is empty.
Rows Linear(const Model &model, const std::string &name, const Rows &in, Rows out = {}) {
  const Tensor &weight = model.tensors.at(name + ".weight");
  const float *matrix = weight.values.data(),
              *bias = model.tensors.at(name + ".bias").values.data();
  out.resize(in.size(), Row(weight.columns));
  for (size_t t = 0; t < in.size(); t++) {
    const double *x = in[t].data();
    for (size_t j = 0; j < weight.columns; j++) {
      double sum = bias[j];
      for (size_t i = 0; i < weight.rows; i++) {
        sum += x[i] * matrix[i * weight.columns + j];
      }
      out[t][j] += sum;
    }
  }
  return out;
}

Rows Attend(const Sizes &sizes, const Rows &qkv) {
  const size_t width = sizes.width, span = width / sizes.heads;
  Rows out(qkv.size(), Row(width));
  for (size_t t = 0; t < qkv.size(); t++) {
    for (size_t head = 0; head < width; head += span) {
      double total = 0, *mixed = &out[t][head];
      for (size_t s = 0; s <= t; s++) {
        const double *query = &qkv[t][head], *key = &qkv[s][width + head], *value = key + width;
        double score = 0;
        for (size_t i = 0; i < span; i++) {
          score += query[i] * key[i];
        }
        const double weight = std::exp(score / std::sqrt(span));
        total += weight;
        for (size_t i = 0; i < span; i++) {
          mixed[i] += weight * value[i];
        }
      }
      for (size_t i = 0; i < span; i++) {
        mixed[i] /= total;
      }
    }
  }
  return out;
}

Rows Gelu(Rows rows) {
  for (Row &row : rows) {
    for (double &x : row) {
      x *= (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    }
  }
  return rows;
}

// The values are exact, and none is subnormal in f16, so bits need only be moved.
void Append(const std::string &dtype, float value, std::string &data) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  if (dtype == "BF16") {
    bits >>= 16;
  } else if (dtype == "F16" && value != 0) {
    bits = (bits >> 31 << 15) | (((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10));
  }
  data.append(reinterpret_cast<const char *>(&bits), dtype == "F32" ? 4 : 2);
}

}  // namespace

Model::Model(Sizes sizes, bool tied) : sizes(sizes), tied(tied) {
  unsigned short state[3] = {1, 2, 3};
  const auto add = [&](const std::string &name, size_t rows, size_t columns, float centre,
                       double spread) {
    const float step = std::exp2(std::round(std::log2(spread))) / 64;
    std::vector<float> values((rows ? rows : 1) * columns);
    for (float &value : values) {
      value = centre + static_cast<float>(nrand48(state) % 129 - 64) * step;
    }
    tensors[name] = {rows, columns, values};
  };
  const auto add_norm = [&](const std::string &name) {
    add(name + ".weight", 0, sizes.width, 1, 0.5);
    add(name + ".bias", 0, sizes.width, 0, 0.25);
  };
  const auto add_linear = [&](const std::string &name, size_t inputs, size_t outputs) {
    add(name + ".weight", inputs, outputs, 0, 2 / std::sqrt(inputs));
    add(name + ".bias", 0, outputs, 0, 0.25);
  };
  add("wte.weight", sizes.vocabulary, sizes.width, 0, 2 / std::sqrt(sizes.width));
  add("wpe.weight", sizes.positions, sizes.width, 0, 1);
  add_norm("ln_f");
  for (size_t i = 0; i < sizes.layers; i++) {
    const std::string layer = "h." + to_string(i);
    add_norm(layer + ".ln_1");
    add_norm(layer + ".ln_2");
    add_linear(layer + ".attn.c_attn", sizes.width, 3 * sizes.width);
    add_linear(layer + ".attn.c_proj", sizes.width, sizes.width);
    add_linear(layer + ".mlp.c_fc", sizes.width, sizes.inner);
    add_linear(layer + ".mlp.c_proj", sizes.inner, sizes.width);
  }
  if (!tied) {
    add("lm_head.weight", sizes.vocabulary, sizes.width, 0, 2 / std::sqrt(sizes.width));
  }
}

Rows Model::Logits(const std::vector<size_t> &tokens) const {
  const size_t width = sizes.width;
  const Tensor &words = tensors.at("wte.weight"), &places = tensors.at("wpe.weight");
  Rows x(tokens.size(), Row(width));
  for (size_t t = 0; t < tokens.size(); t++) {
    for (size_t i = 0; i < width; i++) {
      x[t][i] = words.values.at(tokens[t] * width + i) + places.values.at(t * width + i);
    }
  }
  for (size_t i = 0; i < sizes.layers; i++) {
    const std::string layer = "h." + to_string(i);
    const Rows qkv = Linear(*this, layer + ".attn.c_attn", Normalize(*this, layer + ".ln_1", x));
    x = Linear(*this, layer + ".attn.c_proj", Attend(sizes, qkv), x);
    const Rows hidden = Linear(*this, layer + ".mlp.c_fc", Normalize(*this, layer + ".ln_2", x));
    x = Linear(*this, layer + ".mlp.c_proj", Gelu(hidden), x);
  }
  const Tensor &head = tied ? words : tensors.at("lm_head.weight");
  Rows logits;
  for (const Row &row : Normalize(*this, "ln_f", x)) {
    Row &scores = logits.emplace_back(sizes.vocabulary);
    for (size_t i = 0; i < head.values.size(); i++) {
      scores[i / width] += row[i % width] * head.values[i];
    }
  }
  return logits;
}

Files Model::Save(const std::string &prefix, const std::string &dtype) const {
  Files files;
  const std::pair<const char *, std::string> settings[] = {
      {"architectures", R"(["GPT2LMHeadModel"])"},
      {"activation_function", R"("gelu_new")"},
      {"vocab_size", to_string(sizes.vocabulary)},
      {"n_positions", to_string(sizes.positions)},
      {"n_embd", to_string(sizes.width)},
      {"n_layer", to_string(sizes.layers)},
      {"n_head", to_string(sizes.heads)},
      {"n_inner", sizes.inner == 4 * sizes.width ? "null" : to_string(sizes.inner)},
      {"layer_norm_epsilon", to_string(kEpsilon)},
      {"tie_word_embeddings", tied ? "true" : "false"}};
  files.config = "{\n";
  for (const auto &[key, value] : settings) {
    files.config.append("  \"").append(key).append("\": ").append(value).append(",\n");
  }
  files.config += "  \"model_type\": \"gpt2\"\n}\n";

  files.header = R"({"__metadata__":{"format":"pt"})";
  for (const auto &[name, tensor] : tensors) {
    files.header += ",\"" + (name == "lm_head.weight" ? name : prefix + name);
    files.header += R"(":{"dtype":")" + dtype + R"(","shape":[)";
    files.header += (tensor.rows ? to_string(tensor.rows) + "," : "") + to_string(tensor.columns);
    files.header += R"(],"data_offsets":[)" + to_string(files.data.size());
    for (const float value : tensor.values) {
      Append(dtype, value, files.data);
    }
    files.header += "," + to_string(files.data.size()) + "]}";
  }
  files.header += "}";
  return files;
}

std::string Files::Safetensors() const {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + header + data;
}
