// Packing checkpoints, decoding every code, and quantising activations.
#include <cmath>
#include <numeric>

#include "tests/matmul/narrow.h"

namespace tl::test {
namespace {

testing::AssertionResult SameValues(const std::vector<float> &actual,
                                    const std::vector<double> &expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual.at(i) != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return testing::AssertionFailure()
             << "value " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

class Packing : public NarrowFamily {
 protected:
  std::vector<float> Unpack(const Checkpoint &weights) const {
    const Buffer packed = Pack(weights), target = Alloc(queue, 4 * weights.codes.size());
    const tl_unpack unpack = {sizeof unpack,
                              weights.format.packing,
                              weights.n,
                              weights.k,
                              weights.count,
                              packed,
                              0,
                              target,
                              0,
                              TL_F32,
                              0};
    const List list(device);
    REQUIRE_OK(tl_list_unpack(list, &unpack));
    Submit(queue, list);
    return ToFloats(Read(target));
  }

  // The weights as a matmul by the identity gives them, as [n,k].
  std::vector<float> Multiply(const Checkpoint &weights) const {
    const uint64_t n = weights.n, k = weights.k;
    const tl_type type = weights.format.packing.type;
    Bytes identity(k * k);
    for (uint64_t i = 0; i < k; ++i) {
      identity[i * k + i] = 0x38;
    }
    const Buffer a = BufferOf(
        type == TL_F8 ? identity : Matrix(type, k, k, [](auto i, auto j) { return i == j; }));
    const Buffer b = Pack(weights), c = Alloc(queue, 4 * n * k), one = BufferOf(FromFloats({1}));
    tl_matmul matmul = tl_matmul_make(type, k, n, k, a, b, c);
    matmul.c.type = TL_F32;
    matmul.packing = weights.format.packing;
    matmul.a_scales.buffer = type == TL_F8 ? static_cast<tl_buffer *>(one) : nullptr;
    Submit(queue, List(device).Matmul(matmul));
    const std::vector<float> product = ToFloats(Read(c));
    std::vector<float> transposed(n * k);
    for (uint64_t i = 0; i < n * k; ++i) {
      transposed[i] = product[i % k * n + i / k];
    }
    return transposed;
  }

  struct Quantised {
    Bytes codes;
    std::vector<float> scales;
  };

  Quantised Quantise(tl_type type, const Bytes &input, uint64_t m, uint64_t k, tl_scaling scaling,
                     size_t scale_count) const {
    const Buffer from = BufferOf(input), to = Alloc(queue, m * k);
    const Buffer scales = BufferOf(Repeated(TL_F32, scale_count, 0.125F));
    const tl_quantize quantize = {sizeof quantize,
                                  m,
                                  k,
                                  {from, 0, 0, 0, type, TL_ROW_MAJOR},
                                  {to, 0, 0, 0, TL_F8, TL_ROW_MAJOR},
                                  {scales, 0, scaling, 0}};
    const List list(device);
    REQUIRE_OK(tl_list_quantize(list, &quantize));
    Submit(queue, list);
    return {Read(to), ToFloats(Read(scales))};
  }
};
INSTANTIATE_TEST_SUITE_P(, Packing, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(Packing, EveryLayoutUnpacksToItsWeights) {
  for (const tl_type type : kActivationTypes) {
    for (const WeightFormat &format : WeightFormats(type)) {
      const Checkpoint weights(format, random.Between(1, 2), random.Between(1, gpu() ? 300 : 70),
                               random.Between(1, gpu() ? 700 : 140), random);
      EXPECT_TRUE(SameValues(Unpack(weights), weights.Weights())) << format;
    }
  }
}

TEST_P(Packing, AMatmulDecodesEveryCodeExactly) {
  for (const tl_type type : kActivationTypes) {
    for (const WeightFormat &format : WeightFormats(type)) {
      // On a GPU, each of the 64 k of a half meets every code.
      Checkpoint weights(format, 1, gpu() ? 256 : 16, gpu() ? 192 : 16, random);
      const bool fp8 = format.packing.format == TL_WEIGHTS_FP8;
      for (uint64_t i = 0; i < weights.codes.size(); ++i) {
        const auto code = static_cast<uint8_t>(gpu() || !fp8 ? i / weights.k + i % weights.k : i);
        weights.codes[i] = !fp8 ? code % 16 : (code & 0x7f) == 0x7f ? 0 : code;
      }
      EXPECT_TRUE(SameValues(Multiply(weights), weights.Weights())) << format;
    }
  }
}

TEST_P(Packing, ANanSpoilsOnlyItsOwnColumn) {
  for (const tl_type type : kActivationTypes) {
    for (const WeightFormat &format : WeightFormats(type)) {
      Checkpoint weights(format, 1, 8, 32, random);
      if (format.packing.format == TL_WEIGHTS_FP8) {
        weights.codes[3 * 32 + 5] = 0xff;
      } else {
        weights.scale_type = TL_F32;
        weights.scales[3] = format.packing.format == TL_WEIGHTS_MXFP4 ? 255 : NAN;
      }
      std::vector<double> expected = weights.Weights();
      EXPECT_TRUE(SameValues(Unpack(weights), expected)) << format;
      std::fill_n(&expected[3UL * 32], 32, NAN);
      EXPECT_TRUE(SameValues(Multiply(weights), expected)) << format;
    }
  }
}

TEST_P(Packing, ExtremeScalesNeitherOverflowNorVanish) {
  for (const WeightFormat &format : WeightFormats(TL_BF16)) {
    for (const int exponent : {-110, 110}) {
      Checkpoint weights(format, 1, 8, 32, random);
      weights.scale_type = TL_F32;
      for (float &scale : weights.scales) {
        scale = format.packing.format == TL_WEIGHTS_MXFP4 ? static_cast<float>(127 + exponent)
                                                          : std::ldexp(1.25F, exponent);
      }
      EXPECT_TRUE(SameValues(Multiply(weights), weights.Weights())) << format << ", " << exponent;
    }
  }
  Checkpoint every({TL_CHECKPOINT_MXFP4, {TL_WEIGHTS_MXFP4, TL_BF16, 32, 0}}, 1, 256, 32, random);
  std::iota(every.scales.begin(), every.scales.end(), 0);
  EXPECT_TRUE(SameValues(Unpack(every), every.Weights()));
}

TEST_P(Packing, APackedWeightIsAtMostTwoPercentLarger) {
  for (const WeightFormat &format : WeightFormats(TL_BF16)) {
    for (const auto &[n, k] : {std::pair(64, 2880), std::pair(128, 768), std::pair(64, 4096),
                               std::pair(64, 1440), std::pair(128, 1376)}) {
      Checkpoint weights(format, 1, n, k, random);
      weights.scale_type = TL_BF16;
      EXPECT_LE(PackedSize(weights), weights.Tensors().size() * 102 / 100) << format << ", " << k;
    }
  }
}

TEST_P(Packing, BadCheckpointsAreRefusedByTheirCause) {
  const Checkpoint weights({TL_CHECKPOINT_GPTQ, {TL_WEIGHTS_INT4, TL_F16, 32, 1}}, 1, 16, 64,
                           random);
  const Bytes before = random.Data(PackedSize(weights));
  const Buffer tensors = BufferOf(weights.Tensors()), target = BufferOf(before);
  const List list(device);
  const auto record = [&](auto change) {
    tl_pack pack = weights.Bind(tensors, target);
    change(pack);
    return tl_list_pack(list, &pack);
  };
  std::vector<int32_t> groups(64, 1);
  EXPECT_ERROR(record([&](tl_pack &p) { p.group_indices = groups.data(); }), TL_UNSUPPORTED,
               "act-order");
  EXPECT_ERROR(record([](tl_pack &p) { p.scales.size /= 2; }), TL_INVALID_ARGUMENT,
               "the tensor of scales", "[1,2,16]");
  EXPECT_ERROR(record([](tl_pack &p) { p.packing.group_size = 16; }), TL_INVALID_ARGUMENT,
               "group size is 16");
  EXPECT_ERROR(record([](tl_pack &p) { p.packing.flags = 0; }), TL_INVALID_ARGUMENT, "zero points");
  EXPECT_ERROR(record([](tl_pack &p) { p.packing.type = TL_F32; }), TL_INVALID_ARGUMENT, "f16");
  EXPECT_ERROR(record([](tl_pack &p) { p.checkpoint = TL_CHECKPOINT_FP8; }), TL_INVALID_ARGUMENT,
               "does not hold");
  EXPECT_ERROR(record([](tl_pack &p) { p.target_offset = 16; }), TL_OUT_OF_RANGE, "the target");
  Execute(queue, list);
  EXPECT_BYTES(Read(target), before);
  tl_list_reset(list);
  std::fill_n(groups.begin(), 32, 0);
  EXPECT_OK(record([&](tl_pack &p) { p.group_indices = groups.data(); }));
}

TEST_P(Packing, ActivationsAreQuantisedToTheNearestCode) {
  for (size_t turn = 0; turn < 18; ++turn) {
    const tl_type type = kTypes[turn % 3];
    const auto scaling = static_cast<tl_scaling>(turn / 3 % 3);
    const uint64_t m = random.Between(1, 5), size = ElementBytes(type);
    const uint64_t k = turn < 9 ? random.Between(1, 400) : 8 * random.Between(1, gpu() ? 900 : 50);
    const uint64_t span = scaling == TL_SCALE_BLOCK ? 128 : k, each = (k + span - 1) / span;
    Bytes input(m * k * size);
    std::vector<float> largest(m * each);
    for (uint64_t i = 0; i < m * k; ++i) {
      Store(type, 80 * random.Signed() * random.Signed(), &input[i * size]);
      float &most = largest[i / k * each + i % k / span];
      most = std::max(most, std::fabs(test::Load(type, &input[i * size])));
    }
    const Quantised result = Quantise(type, input, m, k, scaling, largest.size());
    for (uint64_t i = 0; i < m * k && !HasFailure(); ++i) {
      const uint64_t at = i / k * each + i % k / span;
      EXPECT_FLOAT_EQ(result.scales[at], scaling == TL_SCALE_TENSOR ? 0.125F : largest[at] / 448);
      const double exact =
          std::clamp(test::Load(type, &input[i * size]) / result.scales[at], -448.0F, 448.0F);
      int exponent = 0;
      std::frexp(exact, &exponent);
      EXPECT_NEAR(E4m3(result.codes[i]), exact, std::ldexp(1.0001, std::max(exponent, -5) - 5));
    }
  }
}

TEST_P(Packing, ZerosAndNansAreQuantisedAsThemselves) {
  const Quantised result = Quantise(TL_F32, FromFloats({0, 0, NAN, 7}), 2, 2, TL_SCALE_ROW, 2);
  EXPECT_BYTES(result.codes, (Bytes{0, 0, 0x7f, 0x7e}));
  EXPECT_GT(result.scales[0], 0);
  EXPECT_FLOAT_EQ(result.scales[1], 7.0F / 448);
}

}  // namespace
}  // namespace tl::test
