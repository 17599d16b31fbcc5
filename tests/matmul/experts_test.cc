// Expert layers in every family, against float64.
#include "tests/matmul/family.h"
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

  void TearDown() override {
    shim_force_shape(nullptr);
    Family::TearDown();
  }
};
INSTANTIATE_TEST_SUITE_P(, Experts, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(Experts, RandomLayersAreRightAndRepeat) {
  for (size_t i = 0; i < 27; ++i) {
    const ExpertLayer layer(RandomShape(i), random.OneIn(2), random);
    const Bytes result = Run(layer);
    EXPECT_TRUE(layer.Check(result));
    EXPECT_BYTES(Run(layer), result);
  }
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
        tl_experts_make(TL_BF16, random.Between(1, 200), gpu() ? 8 * random.Between(1, 50) : 8,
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
