#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/gpt2/folder.h"

namespace {

using Tokens = std::vector<size_t>;

// The logits have a deviation of about 1.
constexpr double kF32Tolerance = 1e-4, kBf16Tolerance = 0.1;

std::string Words(const Tokens &tokens) {
  std::string words;
  for (const size_t token : tokens) {
    words += " " + std::to_string(token);
  }
  return words;
}

bool Has(const std::string &text, const std::string &part) {
  return text.find(part) != std::string::npos;
}

std::string Replaced(std::string text, const std::string &from, const std::string &to) {
  return text.replace(text.find(from), from.size(), to);  // Throws if it is not there.
}

class Gpt2 : public testing::Test {
 protected:
  void SetUp() override { folder.Write(files); }

  void Use(const Model &other) {
    model = other;
    folder.Write(model.Save());
  }

  // The reference follows the program's tokens, so that a near tie cannot part the two.
  Tokens ExpectLogits(Tokens prompt, size_t count, const std::string &options = "",
                      double tolerance = kF32Tolerance) const {
    const Outcome run = folder.Run(options + " --tokens " + std::to_string(count) + " --logits '" +
                                   folder.Path("logits") + "'" + Words(prompt));
    const std::string bytes = folder.Read("logits");
    std::vector<float> row(model.sizes.vocabulary);
    const size_t row_bytes = row.size() * sizeof(float), first = prompt.size() - 1;
    if (run.status != 0 || run.tokens.size() != count || bytes.size() != count * row_bytes) {
      ADD_FAILURE() << "status " << run.status << " after" << Words(run.tokens) << run.errors;
      return {};
    }
    prompt.insert(prompt.end(), run.tokens.begin(), run.tokens.end() - 1);
    const auto wanted = model.Logits(prompt);
    for (size_t t = 0; t < count && !HasFailure(); t++) {
      std::memcpy(row.data(), &bytes[t * row_bytes], row_bytes);
      EXPECT_EQ(run.tokens[t], size_t(std::max_element(row.begin(), row.end()) - row.begin()));
      for (size_t i = 0; i < row.size(); i++) {
        EXPECT_NEAR(row[i], wanted[first + t][i], tolerance) << "step " << t << ", token " << i;
      }
    }
    return run.tokens;
  }

  void ExpectRefusal(const std::string &message, const std::string &arguments = "--tokens 2 1 2",
                     int status = 1) const {
    const Outcome run = folder.Run(arguments);
    EXPECT_EQ(run.status, status) << message;
    EXPECT_EQ(Words(run.tokens), "") << message;
    EXPECT_TRUE(Has(run.errors, message)) << run.errors << "lacks: " << message;
    EXPECT_EQ(run.errors.find('\n') + 1, run.errors.size()) << "not one line: " << run.errors;
  }

  void ExpectConfigRefused(const char *from, const char *to, const char *message) const {
    folder.Write("config.json", Replaced(files.config, from, to));
    ExpectRefusal(message);
  }

  void ExpectWeightsRefused(const std::string &contents, const char *message) const {
    folder.Write("model.safetensors", contents);
    ExpectRefusal(message);
  }

  void ExpectHeaderRefused(const char *from, const char *to, const char *message) const {
    const Files damaged = {"", Replaced(files.header, from, to), files.data};
    ExpectWeightsRefused(damaged.Safetensors(), message);
  }

  Model model;
  const Files files = model.Save();
  const Folder folder{testing::TempDir()};
};

struct Mode {
  const char *name, *options, *paths;
};

void PrintTo(const Mode &mode, std::ostream *out) { *out << mode.name; }

constexpr Mode kModes[] = {
    {"EmulatorAsyncPools", "", "asynchronous, pools"},
    {"EmulatorSyncPools", "--legacy-sync", "legacy sync, pools"},
    {"EmulatorAsyncNoPools", "--no-pools", "asynchronous, no pools"},
    {"EmulatorSyncNoPools", "--legacy-sync --no-pools", "legacy sync, no pools"},
    {"GpuAsyncPools", "--driver cuda", "asynchronous, pools"},
    {"GpuSyncNoPools", "--driver cuda --legacy-sync --no-pools", "legacy sync, no pools"}};

class Gpt2Modes : public Gpt2, public testing::WithParamInterface<Mode> {
 protected:
  void SetUp() override {
    Gpt2::SetUp();
    if (Has(options, "cuda")) {
      static const std::string errors = folder.Run("--driver cuda --tokens 1 1").errors;
      if (Has(errors, "no GPU") || Has(errors, "no NVIDIA driver") ||
          Has(errors, "no usable NVIDIA")) {
        GTEST_SKIP() << errors;
      }
    }
  }

  const std::string options = GetParam().options;
};

class Gpt2Drivers : public Gpt2Modes {};

INSTANTIATE_TEST_SUITE_P(, Gpt2Modes, testing::ValuesIn(kModes), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Gpt2Drivers, testing::Values(kModes[0], kModes[4]),
                         testing::PrintToStringParamName());

TEST_P(Gpt2Modes, MatchesTheReferenceUpToTheLastPosition) {
  const Tokens tokens = ExpectLogits({60, 0, 7, 7, 31}, 20, options);
  // Without --logits, the next step is queued before this one is awaited.
  const Outcome run = folder.Run(options + " --stats --tokens 20 60 0 7 7 31");
  EXPECT_EQ(run.tokens, tokens);
  EXPECT_TRUE(Has(run.errors, GetParam().paths)) << run.errors;
  EXPECT_EQ(run.Figure("steps"), 20);
  EXPECT_GE(run.Figure("graph launches"), 12);
  EXPECT_GT(run.Figure("reserved at the end"), 0);
  EXPECT_EQ(run.Figure("reserved at the end"), run.Figure("reserved after warm-up"));
}

TEST_P(Gpt2Modes, RunsInBf16) {
  ExpectLogits({5, 9}, 12, options + " --type bf16", kBf16Tolerance);
}

TEST_P(Gpt2Drivers, TakesOddSizesAndAnUntiedHead) {
  Use(Model({1031, 9, 21, 3, 3, 13}, false));
  ExpectLogits({1030}, 9, options);
  ExpectLogits({1030}, 9, options + " --type bf16", kBf16Tolerance);
}

TEST_P(Gpt2Drivers, TakesAWideHeadAndMorePositionsThanOnePassCovers) {
  Use(Model({11, 40, 136, 1, 1, 8}));
  ExpectLogits(Tokens(30, 3), 11, options);
}

TEST_P(Gpt2Drivers, GrowsTheCacheOverAPageWhileAGraphReplays) {
  constexpr size_t kPositionBytes = 16 << 10, kPage = 2 << 20;
  Use(Model({11, 400, 32, 64, 1, 8}));
  const std::string request = options + " --stats --tokens 10" + Words(Tokens(121, 3)) +
                              " --logits '" + folder.Path("logits") + "'";
  const char *quickly = "TIDELINE_EMULATOR_SCHEDULE=eager";
  const Outcome fixed = folder.Run(request + " --fixed-cache", quickly);
  const std::string logits = folder.Read("logits");
  const Outcome grown = folder.Run(request, quickly);
  ASSERT_EQ(fixed.status + grown.status, 0) << fixed.errors << grown.errors;
  EXPECT_TRUE(folder.Read("logits") == logits);
  EXPECT_EQ(fixed.Figure("reserved apart for the cache"), 0);
  EXPECT_EQ(grown.Figure("cache"), 130 * kPositionBytes);
  EXPECT_EQ(grown.Figure("reserved apart for the cache"), 2 * kPage);
  EXPECT_GT(grown.Figure("graph launches"), 3);
  EXPECT_EQ(grown.Figure("graph launches"), fixed.Figure("graph launches"));
}

TEST_P(Gpt2Drivers, BreaksTiesTowardsTheLowestToken) {
  Model level({2050, 4, 8, 1, 1, 8}, false);
  std::vector<float> &head = level.tensors["lm_head.weight"].values;
  head.assign(head.size(), 0);
  Use(level);
  EXPECT_EQ(folder.Run(options + " --tokens 2 9").tokens, Tokens(2, 0));
}

TEST_P(Gpt2Drivers, RefusesWeightsThatAreNotFinite) {
  model.tensors["h.1.mlp.c_fc.weight"].values[5] = NAN;
  Use(model);
  ExpectRefusal("the logits are not finite", options + " --tokens 4 1 2");
}

TEST_F(Gpt2, TakesAPromptThatFillsEveryPosition) { ExpectLogits(Tokens(24, 2), 1); }

TEST_F(Gpt2, StopsAfterTheGivenToken) {
  Tokens tokens = ExpectLogits({4}, 12);
  ASSERT_FALSE(tokens.empty());
  tokens.erase(std::find(tokens.begin(), tokens.end(), tokens[5]) + 1, tokens.end());
  const Outcome run = folder.Run("--tokens 12 4 --stop" + Words({tokens.back()}));
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.tokens, tokens);
}

TEST_F(Gpt2, TakesTheWholeCacheAtOnceOnlyWithoutVirtualMemory) {
  const Tokens first = ExpectLogits({4, 5}, 1);
  const std::string request = "--stats --tokens 20 4 5 --stop" + Words(first);
  // A position has 256 bytes, and one step is queued ahead.
  const Outcome grown = folder.Run(request);
  EXPECT_TRUE(Has(grown.errors, "cache: 768 bytes, grown in place")) << grown.errors;
  const char *old_gpu = "TIDELINE_EMULATOR_PROFILE=maxwell";
  const Outcome fixed = folder.Run(request, old_gpu);
  EXPECT_TRUE(Has(fixed.errors, "cache: 5376 bytes, fixed")) << fixed.errors;
  EXPECT_EQ(folder.Run("--tokens 20 4 5", old_gpu).tokens, ExpectLogits({4, 5}, 20));
}

TEST_F(Gpt2, LoadsEachDtypeWithAndWithoutThePrefix) {
  for (const char *dtype : {"F32", "F16", "BF16"}) {
    SCOPED_TRACE(dtype);
    folder.Write(model.Save("", dtype));
    ExpectLogits({1, 2}, 2);
    folder.Write(model.Save("transformer.", dtype));
    ExpectLogits({1, 2}, 2, "--type bf16", kBf16Tolerance);
  }
}

TEST_F(Gpt2, LoadsATiedMatrixUnderTheHeadsNameAndIgnoresOldMasks) {
  model.tensors["h.0.attn.bias"] = {2, 2, {1, 0, 1, 1}};
  Files saved = model.Save();
  saved.header = Replaced(saved.header, "transformer.wte", "lm_head") + "   ";
  folder.Write(saved);
  ExpectLogits({1, 2}, 2);
}

TEST_F(Gpt2, LoadsAConfigThatWindowsSaved) {
  folder.Write("config.json", "\xef\xbb\xbf" + Replaced(files.config, ",\n", ",\r\n\t"));
  ExpectLogits({1, 2}, 2);
}

TEST_F(Gpt2, PrefersTheNamesThatOtherModelsHaveForSizes) {
  folder.Write("config.json", R"({"model_type": "gpt2", "layer_norm_epsilon": 0.01,
      "vocab_size": 61, "max_position_embeddings": 24, "hidden_size": 16, "num_hidden_layers": 2,
      "n_head": 4, "num_attention_heads": 2})");
  ExpectLogits({1, 2}, 2);
}

TEST_F(Gpt2, TakesEveryNameOfTheTanhGelu) {
  for (const char *name : {"gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}) {
    folder.Write("config.json", Replaced(files.config, "gelu_new", name));
    ExpectLogits({1}, 1);
  }
}

TEST_F(Gpt2, RefusesOtherModels) {
  ExpectConfigRefused("{", R"({"is_causal": false,)", "is_causal is false");
  ExpectConfigRefused("\"gpt2\"", "\"llama\"", "model_type is \"llama\", but only \"gpt2\"");
  ExpectConfigRefused("LMHeadModel", "ForTokenClassification", "only GPT-2 language models");
  ExpectConfigRefused("gelu_new", "relu", "activation_function is \"relu\"");
  ExpectConfigRefused("{", R"({"scale_attn_weights": false,)", "scale_attn_weights is false");
  ExpectConfigRefused("{", R"({"scale_attn_by_inverse_layer_idx": true,)", "layer_idx is true");
  ExpectConfigRefused("{", R"({"add_cross_attention": true,)", "add_cross_attention is true");
  ExpectConfigRefused("{", R"({"pruned_heads": {"0": [1]},)", "pruning is not supported");
  ExpectConfigRefused("{", R"({"quantization_config": {},)", "quantization is not supported");
}

TEST_F(Gpt2, RefusesADamagedConfig) {
  ExpectConfigRefused("}", "", "config.json: bad JSON at line");
  ExpectConfigRefused("{", R"({"n_head": 4,)", "duplicate object key");
  ExpectConfigRefused("n_embd", "width", "n_embd is missing");
  ExpectConfigRefused("d\": 16", "d\": \"16\"", "n_embd is \"16\", but must be a whole number");
  ExpectConfigRefused("d\": 16", "d\": 4294967312", "n_embd is 4294967312");
  ExpectConfigRefused("d\": 16", "d\": 1024", "n_embd / n_head is 512, but at most 256");
  ExpectConfigRefused("head\": 2", "head\": 0", "n_head is 0");
  ExpectConfigRefused("head\": 2", "head\": 3", "n_head is 3, but must divide n_embd");
  ExpectConfigRefused("0.01", "-0.01", "layer_norm_epsilon is -0.01");
  folder.Write("config.json", "[]");
  ExpectRefusal("config.json: the JSON is not an object");
  folder.Write("config.json", std::string("\xff\xfe{\0}\0", 6));
  ExpectRefusal("config.json is UTF-16");
}

TEST_F(Gpt2, RefusesAConfigThatDisagreesWithTheWeights) {
  ExpectConfigRefused("61", "62",
                      "shape of wte.weight is [61, 16], but config.json implies [62, 16]");
  ExpectConfigRefused("layer\": 2", "layer\": 3", "has no tensor h.2.ln_1.weight");
  ExpectConfigRefused("layer\": 2", "layer\": 1", "has h.1.ln_1.weight, but n_layer is 1");
  ExpectConfigRefused("true", "false", "has no tensor lm_head.weight");
}

TEST_F(Gpt2, RefusesWeightsOfTheWrongLength) {
  const std::string whole = files.Safetensors();
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, whole.size() - 1}) {
    ExpectWeightsRefused(whole.substr(0, size), "truncated");
  }
  ExpectWeightsRefused(whole + "x", "model.safetensors is too long");
  ExpectWeightsRefused(std::string(8, '\xff') + whole.substr(8), "header length is 184467");
  ExpectWeightsRefused("version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer");
}

TEST_F(Gpt2, RefusesADamagedHeader) {
  ExpectHeaderRefused("{", "[", "model.safetensors: bad JSON");
  ExpectHeaderRefused("[0,192]", "[192,0]", "c_attn.bias has bad data_offsets: [192, 0]");
  ExpectHeaderRefused("[0,192]", "[-4,192]", "bad data_offsets: [-4, 192]");
  ExpectHeaderRefused("data_offsets", "offsets", "bad data_offsets: missing");
  ExpectHeaderRefused("[0,192]", "[0,196]", "starts at 192, but the data before it ends at 196");
  ExpectHeaderRefused("[0,192]", "[4,192]", "starts at 4, but the data before it ends at 0");
  ExpectHeaderRefused("[16,48]", "[48,16]", "h.0.attn.c_attn.weight is [48, 16]");
  ExpectHeaderRefused("F32", "I32", "the dtype of h.0.attn.c_attn.bias is \"I32\"");
  ExpectHeaderRefused("F32", "F16", "has 192 bytes, but its shape and dtype need 96");
  ExpectHeaderRefused("ln_f.bias", "ln_f.beta", "has no tensor ln_f.bias");
  ExpectHeaderRefused("transformer.ln_f.bias", "ln_f.weight", "has both ln_f.weight and");
  ExpectHeaderRefused(R"("__metadata__")", R"("a\nb")", "a?b has bad data_offsets");
}

TEST_F(Gpt2, SaysWhatAFolderLacks) {
  ASSERT_EQ(std::remove(folder.Path("model.safetensors").c_str()), 0);
  ExpectRefusal("model.safetensors: No such file");
  folder.Write("pytorch_model.bin", "");
  ExpectRefusal("has only pytorch_model.bin");
  folder.Write("model.safetensors.index.json", "{}");
  ExpectRefusal("is sharded");
  ASSERT_EQ(std::remove(folder.Path("config.json").c_str()), 0);
  ExpectRefusal("config.json: No such file");
}

TEST_F(Gpt2, RefusesBadArguments) {
  ExpectRefusal("at least one token id", "", 2);
  ExpectRefusal("a token id must be a whole number", "hello", 2);
  ExpectRefusal("--tokens must be a whole number from 1", "--tokens 0 1", 2);
  ExpectRefusal("--tokens needs a value", "1 --tokens", 2);
  ExpectRefusal("--type must be f32 or bf16", "--type f16 1", 2);
  ExpectRefusal("bad option --fast", "--fast 1", 2);
  ExpectRefusal("token id 61 is out of range", "61");
  ExpectRefusal("the prompt has 25 tokens", Words(Tokens(25, 1)));
  ExpectRefusal("leaves room for 23", "--tokens 24 1 2");
  ExpectRefusal("cannot write", "--tokens 1 1 --logits '" + folder.Path("none/logits") + "'");
}

}  // namespace
