// Expert layers in every family, against float64.
#include "tests/matmul/family.h"
#include "tests/matmul/lists.h"
#include "tests/shim/paths/shim.h"
#include "tests/support/expert_layer.h"

namespace tl::test {
namespace {

class Experts : public Family {
 protected:
  tl_experts RandomShape(size_t number) {
    const uint64_t unit = random.OneIn(4) ? 1 : 8, largest = (gpu() ? 136 : 24) / unit;
    const tl_type type = kTypes[number % 3];
    const uint64_t tokens = random.Between(1, gpu() ? 60 : 12),
                   hidden = unit * random.Between(1, largest),
                   inner = unit * random.Between(1, largest);
    const uint64_t experts = random.Between(1, 9), chosen = random.Between(1, 4);
    tl_experts shape = tl_experts_make(type, tokens, hidden, inner, experts, chosen);
    shape.gate = {static_cast<tl_gating>(number / 3 % 3), 1.702F, 1.5F, 0};
    shape.activation = static_cast<tl_activation>(random.Below(shape.gate.gating ? 7 : 6));
    shape.up.layout = static_cast<tl_layout>(random.Below(2));
    shape.down.layout = static_cast<tl_layout>(random.Below(2));
    shape.ids.type = static_cast<tl_index_type>(random.Below(2));
    shape.weights.type = kTypes[random.Below(3)];
    shape.output.type = random.OneIn(4) ? TL_F32 : type;
    shape.up_bias.type = shape.down_bias.type = random.OneIn(2) ? TL_F32 : type;
    if (random.OneIn(3)) {
      shape.input.ld = shape.output.ld = shape.hidden + unit;
      shape.ids.ld = shape.weights.ld = shape.chosen + 1;
    }
    return shape;
  }

  Bytes Run(const ExpertLayer &layer) {
    const Buffer buffer = BufferOf(layer.bytes());
    Submit(queue, List(device).Experts(layer.Bind(buffer)));
    return Read(buffer);
  }

  void ExpectRightAndRepeated(const tl_experts &shape) {
    const ExpertLayer layer(shape, random.OneIn(2), random);
    const Bytes result = Run(layer);
    EXPECT_TRUE(layer.Check(result));
    EXPECT_BYTES(Run(layer), result);
  }

  // The kernels for one token take it.
  tl_experts OneToken(size_t number) {
    tl_experts shape = RandomShape(number);
    const tl_type type = number % 2 ? TL_F16 : TL_BF16;
    const uint64_t largest = gpu() && number % 4 == 0 ? 330 : 5;
    shape.tokens = 1;
    shape.hidden = 8 * random.Between(1, number % 8 ? 5 : largest);
    shape.inner = 8 * random.Between(1, number % 8 ? largest : 5);
    shape.chosen = 1 + number % 16;
    shape.input = {nullptr, 0, 0, 0, type, TL_ROW_MAJOR};
    shape.up = {nullptr, 0, shape.hidden + 8 * random.Below(2), 0, type, TL_TRANSPOSED};
    shape.down = {nullptr, 0, shape.inner + 8 * random.Below(2), 0, type, TL_TRANSPOSED};
    for (tl_type *other : {&shape.output.type, &shape.up_bias.type, &shape.down_bias.type}) {
      *other = random.OneIn(3) ? TL_F32 : type;
    }
    return shape;
  }

  void TearDown() override {
    shim_force_shape(nullptr);
    Family::TearDown();
  }
};
INSTANTIATE_TEST_SUITE_P(, Experts, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(Experts, RandomLayersAreRightAndRepeat) {
  for (size_t i = 0; i < 27; ++i) {
    ExpectRightAndRepeated(RandomShape(i));
  }
}

TEST_P(Experts, OneTokenNeedsNoMatmulAndRepeats) {
  for (size_t i = 0; i < 72; ++i) {
    ExpectRightAndRepeated(OneToken(i));
  }
  ExpertLayer skipped(tl_experts_make(TL_BF16, 1, 16, 8, 5, 2), true, random);
  skipped.Route({-1, 5}, random);
  EXPECT_TRUE(skipped.Check(Run(skipped)));
  EXPECT_EQ(Counters(queue).dispatches, 0U);
}

TEST_P(Experts, OneTokenThatItsOwnKernelsCannotReadGetsMatmuls) {
  for (size_t i = 0; i < 10; ++i) {
    tl_experts shape = tl_experts_make(i == 0 ? TL_F32 : TL_BF16, 1, i == 1 ? 20 : 16,
                                       i == 2 ? 12 : 8, 3, i == 3 ? 17 : 2);
    shape.up.layout = i == 4 ? TL_ROW_MAJOR : TL_TRANSPOSED;
    shape.down.layout = i == 5 ? TL_ROW_MAJOR : TL_TRANSPOSED;
    shape.up.ld = i == 6 ? 20 : 0;
    shape.down.ld = i == 7 ? 12 : 0;
    const ExpertLayer layer(shape, true, random);
    const uint64_t size = layer.bytes().size();
    const Buffer room = Alloc(queue, size + 4), buffer = ViewOf(room, i >= 8 ? 4 : 0, size);
    List list(device);
    const Buffer named = i == 9 ? Parameter(list, size) : ViewOf(buffer, 0, size);
    list.Upload(named, layer.bytes()).Experts(layer.Bind(named));
    if (i == 9) {
      Bind(list, named, buffer);
    }
    Submit(queue, list);
    EXPECT_TRUE(layer.Check(Read(buffer))) << i;
    EXPECT_EQ(Counters(queue).dispatches, 2 * (i + 1)) << i;
  }
}

// Each layer's operands are copied, in the graph by a kernel just before it, into the buffer that
// the layer before it read. Its output replaces its input, and all share the caller's scratch.
TEST_P(Experts, OneTokenSeesWhatTheLaunchesBeforeItWrote) {
  const tl_experts shape = tl_experts_make(TL_BF16, 1, gpu() ? 512 : 16, gpu() ? 256 : 8, 4, 3);
  std::vector<ExpertLayer> layers;
  std::vector<Buffer> sources, results;
  for (int i = 0; i < 4; ++i) {
    sources.push_back(BufferOf(layers.emplace_back(shape, true, random).bytes()));
    results.push_back(Alloc(queue, shape.hidden * 2));
  }
  const Buffer buffer = Alloc(queue, layers[0].bytes().size());
  tl_experts bound = layers[0].Bind(buffer);
  const auto output = static_cast<ptrdiff_t>(bound.output.offset);
  bound.output = bound.input;
  uint64_t scratch_bytes = 0;
  ASSERT_OK(tl_experts_scratch_size(&bound, &scratch_bytes));
  const Buffer scratch = BufferOf(random.Data(scratch_bytes + 16));
  bound.scratch = scratch;
  bound.scratch_offset = 16;
  List step(device);
  for (size_t i = 0; i < layers.size(); ++i) {
    step.Copy(buffer, sources[i]).Experts(bound);
    step.Copy(results[i], ViewOf(buffer, bound.input.offset, shape.hidden * 2));
  }
  for (int round = 0; round < 2 * kRoundsToReplay; ++round) {
    Submit(queue, step);
    for (size_t i = 0; i < layers.size(); ++i) {
      Bytes whole = layers[i].bytes();
      const Bytes result = Read(results[i]);
      std::copy(result.begin(), result.end(), whole.begin() + output);
      EXPECT_TRUE(layers[i].Check(whole)) << "round " << round << ", layer " << i;
    }
  }
  EXPECT_GT(Counters(queue).graphs, 0U);
  EXPECT_EQ(Counters(queue).dispatches, 0U);
}

TEST_P(Experts, ExtremeRoutings) {
  for (const int64_t id : {0, 4, -1, 5}) {
    ExpertLayer layer(tl_experts_make(TL_BF16, 150, 16, 8, 5, 2), true, random);
    layer.Route(std::vector<int64_t>(300, id), random);
    EXPECT_TRUE(layer.Check(Run(layer))) << "every id is " << id;
  }
}

TEST_P(Experts, ManyTokensAndManyExperts) {
  const uint64_t sizes[][3] = {{33, 7, 1},
                               {300, TL_MAX_EXPERTS, 3},
                               {1100, 130, 1},
                               {gpu() ? 9000U : 700U, 33, 4},
                               {3, 40, 70}};
  for (const auto &[tokens, experts, chosen] : sizes) {
    const ExpertLayer layer(tl_experts_make(TL_F16, tokens, 8, 8, experts, chosen), false, random);
    EXPECT_TRUE(layer.Check(Run(layer)));
  }
}

TEST_P(Experts, ZeroIsOrdinary) {
  for (size_t zero = 0; zero < 5; ++zero) {
    const auto size = [&](size_t which, uint64_t value) { return which == zero ? 0 : value; };
    const ExpertLayer layer(
        tl_experts_make(TL_BF16, size(0, 5), size(1, 8), size(2, 8), size(3, 3), size(4, 2)), true,
        random);
    EXPECT_TRUE(layer.Check(Run(layer))) << zero;
  }
}

TEST_P(Experts, OneListServesEveryRoutingAsAGraph) {
  const tl_experts shape = tl_experts_make(TL_BF16, 20, 24, 16, 6, 2);
  ExpertLayer layer(shape, false, random);
  const Buffer buffer = Alloc(queue, layer.bytes().size());
  List step(device);
  step.Experts(layer.Bind(buffer));
  for (int round = 1; round <= 2 * kRoundsToReplay; ++round) {
    layer.Route(RandomIds(shape, round, random), random);
    Submit(queue, List(device).Upload(buffer, layer.bytes()));
    Submit(queue, step);
    EXPECT_TRUE(layer.Check(Read(buffer)));
  }
  EXPECT_GT(Counters(queue).graphs, 0U);
}

TEST_P(Experts, TheCallersScratchMayHoldAnythingAndTheOutputMayBeTheInput) {
  const ExpertLayer layer(tl_experts_make(TL_F16, 37, 16, 24, 4, 3), true, random);
  const Bytes expected = Run(layer);
  const Buffer buffer = BufferOf(layer.bytes());
  tl_experts bound = layer.Bind(buffer);
  uint64_t bytes = 0;
  ASSERT_OK(tl_experts_scratch_size(&bound, &bytes));
  EXPECT_LE(bytes, 37 * 3 * ((16 + 24) * 2 + 8) + 1024);
  const Bytes noise = random.Data(bytes + 32);
  const Buffer scratch = BufferOf(noise);
  const auto moved = static_cast<ptrdiff_t>(bound.output.offset),
             start = static_cast<ptrdiff_t>(bound.input.offset);
  bound.scratch = scratch;
  bound.scratch_offset = 16;
  bound.output = bound.input;
  Submit(queue, List(device).Experts(bound));
  const Bytes result = Read(buffer), after = Read(scratch);
  EXPECT_TRUE(std::equal(&result[start], &result[start + 37L * 16 * 2], &expected[moved]));
  EXPECT_TRUE(std::equal(noise.begin(), noise.begin() + 16, after.begin()));
  EXPECT_TRUE(std::equal(noise.end() - 16, noise.end(), after.end() - 16));
}

TEST_P(Experts, GatheredRowsInAnyShapeOfTheHopperKernel) {
  if (GetParam().family != TL_KERNELS_AUTO || Info(device).compute_capability != 90) {
    GTEST_SKIP() << "another family runs";
  }
  for (size_t i = 0; i < 40; ++i) {
    tl_experts shape =
        tl_experts_make(TL_BF16, random.Between(2, 200), gpu() ? 8 * random.Between(1, 50) : 8,
                        8 * random.Between(1, 2), 3, 2);
    shape.gate.gating = static_cast<tl_gating>(i % 3);
    const ExpertLayer layer(shape, false, random);
    shim_shape forced = {};
    forced.seed = random.Next();
    shim_force_shape(&forced);
    const Bytes result = Run(layer);
    const std::string path = shim_take_path();
    EXPECT_EQ(path.find("hopper"), 0U);
    EXPECT_TRUE(layer.Check(result)) << path;
  }
}

class InvariantExperts : public Experts {
 protected:
  InvariantExperts() { flags = TL_DEVICE_BATCH_INVARIANT; }
};
INSTANTIATE_TEST_SUITE_P(, InvariantExperts, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(InvariantExperts, ATokenAloneGetsTheBitsThatItGetsInABatch) {
  tl_experts shape = tl_experts_make(TL_BF16, 5, gpu() ? 1024 : 64, gpu() ? 512 : 16, 4, 3);
  shape.output.type = TL_F32;
  const ExpertLayer layer(shape, true, random);
  const Bytes together = Run(layer);
  const Buffer buffer = BufferOf(layer.bytes());
  tl_experts alone = layer.Bind(buffer);
  alone.tokens = 1;
  Submit(queue, List(device).Experts(alone));
  const uint8_t *expected = &together[alone.output.offset];
  EXPECT_BYTES(Read(ViewOf(buffer, alone.output.offset, shape.hidden * 4)),
               Bytes(expected, expected + shape.hidden * 4));
  EXPECT_EQ(Counters(queue).dispatches, 4U);
}

TEST_P(Experts, BadLayersAreRefusedAndLeaveTheListEmpty) {
  const ExpertLayer layer(tl_experts_make(TL_BF16, 4, 8, 8, 2, 2), true, random);
  const Buffer buffer = BufferOf(layer.bytes());
  const List list(device);
  const auto record = [&](auto change) {
    tl_experts bound = layer.Bind(buffer);
    change(bound);
    return tl_list_experts(list, &bound);
  };
  EXPECT_ERROR(record([](tl_experts &l) { l.experts = TL_MAX_EXPERTS + 1; }), TL_OUT_OF_RANGE,
               "2048");
  EXPECT_ERROR(record([](tl_experts &l) { l.experts = 200; }), TL_OUT_OF_RANGE,
               "the up projection");
  EXPECT_ERROR(record([](tl_experts &l) { l.tokens = 1U << 31; }), TL_OUT_OF_RANGE, "2^31");
  EXPECT_ERROR(record([](tl_experts &l) { l.down.type = TL_F16; }), TL_INVALID_ARGUMENT,
               "the down projection");
  EXPECT_ERROR(record([](tl_experts &l) { l.ids.buffer = nullptr; }), TL_INVALID_ARGUMENT, "ids");
  EXPECT_ERROR(record([](tl_experts &l) { l.ids.offset += 2; }), TL_INVALID_ARGUMENT,
               "multiple of 4");
  EXPECT_ERROR(record([](tl_experts &l) { l.ids.reserved = 1; }), TL_INVALID_ARGUMENT, "reserved");
  EXPECT_ERROR(record([](tl_experts &l) { l.input.ld = 7; }), TL_INVALID_ARGUMENT, "ld 7");
  EXPECT_ERROR(record([](tl_experts &l) { l.output.offset = l.up.offset; }), TL_INVALID_ARGUMENT,
               "overlaps the up projection");
  EXPECT_ERROR(record([](tl_experts &l) { l.scratch = l.input.buffer; }), TL_INVALID_ARGUMENT,
               "the scratch");
  Execute(queue, list);
  EXPECT_BYTES(Read(buffer), layer.bytes());
}

}  // namespace
}  // namespace tl::test
