// Matmuls and expert layers on narrow weights, in every family, against float64.
#include "tests/matmul/narrow.h"

#include "tests/shim/paths/shim.h"
#include "tests/support/expert_layer.h"
#include "tests/support/narrow_matmul.h"

namespace tl::test {
namespace {

class Narrow : public NarrowFamily {
 protected:
  // The formats come in turn, and a third of the turns have FP8 on both sides.
  static WeightFormat FormatOf(size_t turn) {
    const std::vector<WeightFormat> all = WeightFormats(kActivationTypes[turn % 3]);
    return all[turn / 3 % all.size()];
  }

  struct Made {
    NarrowMatmul reference;
    Buffer operands, packed;
    tl_matmul Matmul() const { return reference.Bind(operands, packed); }
  };

  // With `aligned`, the Hopper kernel can take it.
  Made Make(const WeightFormat &format, uint64_t m, uint64_t n, uint64_t k, bool aligned) {
    const tl_type type = format.packing.type;
    const tl_type half = type != TL_F8 ? type : random.OneIn(2) ? TL_F16 : TL_BF16;
    Problem problem = WithEpilogue(Problem(half, m, n, k));
    problem.a.row_padding = aligned ? -k % 16 : random.Below(3);
    problem.alpha = random.OneIn(2) ? 1 : -0.5F;
    problem.beta = random.OneIn(6) ? 2 : 0;
    if (random.OneIn(5)) {
      problem.output = TL_F32;
      problem.bias = problem.bias ? std::optional(TL_F32) : std::nullopt;
    }
    if (random.OneIn(3)) {
      problem = WithGate(problem, static_cast<tl_gating>(random.Between(1, 2)));
      problem.n += aligned && problem.gate.gating == TL_GATE_CONCATENATED ? -problem.n % 128 : 0;
    }
    const uint64_t count = random.OneIn(2) ? 1 : random.Between(2, 3);
    if (random.OneIn(3) || (count > 1 && type == TL_F8)) {
      problem = WithGroups(problem, count);
    }
    const Checkpoint weights(format, count, problem.n, k, random);
    Made made = {
        {weights, problem, static_cast<tl_scaling>(random.Below(3)), random}, {}, Pack(weights)};
    made.operands = BufferOf(made.reference.bytes());
    return made;
  }

  Bytes Run(const Made &made) const {
    Submit(queue, List(device).Upload(made.operands, made.reference.bytes()));
    Submit(queue, List(device).Matmul(made.Matmul()));
    return Read(made.operands);
  }

  bool HasHopper() const {
    return GetParam().family == TL_KERNELS_AUTO && Info(device).compute_capability == 90;
  }

  void TearDown() override {
    shim_force_shape(nullptr);
    Family::TearDown();
  }
};
INSTANTIATE_TEST_SUITE_P(, Narrow, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(Narrow, RandomMatmulsAreRightAndRepeat) {
  for (size_t turn = 0; turn < 72 && !HasFailure(); ++turn) {
    const bool aligned = !random.OneIn(4);
    const uint64_t m = random.Between(1, !gpu() ? 4 : random.OneIn(2) ? 20 : 200);
    const uint64_t n = random.Between(1, gpu() ? 300 : 9), k = random.Between(2, gpu() ? 700 : 140);
    const Made made = Make(FormatOf(turn), m + aligned, n, k, aligned);
    const Bytes result = Run(made);
    const std::string path = shim_take_path();
    EXPECT_TRUE(!aligned || !HasHopper() || path.find("hopper") == 0) << path;
    EXPECT_TRUE(made.reference.Check(result)) << FormatOf(turn) << "; " << path;
    EXPECT_BYTES(Run(made), result);
  }
}

TEST_P(Narrow, AnyShapeOfTheHopperKernel) {
  if (!HasHopper()) {
    GTEST_SKIP() << "another family runs";
  }
  for (size_t turn = 0; turn < (gpu() ? 432 : 72) && !HasFailure(); ++turn) {
    const uint64_t m = random.Between(2, !gpu() ? 12 : random.OneIn(2) ? 40 : 270);
    const uint64_t k = !gpu() ? random.Between(2, 40) : turn % 8 ? random.Between(2, 600) : 2880;
    const Made made = Make(FormatOf(turn), m, 8 * random.Between(1, gpu() ? 20 : 2), k, true);
    shim_shape forced = {};
    forced.seed = random.Next();
    shim_force_shape(&forced);
    const Bytes result = Run(made);
    const std::string path = shim_take_path();
    EXPECT_EQ(path.find("hopper"), 0U);
    EXPECT_TRUE(made.reference.Check(result)) << FormatOf(turn) << "; " << path;
  }
}

// 300 slices, so that the ring goes on from one tile to the next. The last cell is short.
TEST_P(Narrow, BlocksTakeSeveralTiles) {
  if (!HasHopper()) {
    GTEST_SKIP() << "another family runs";
  }
  for (size_t turn = 0; turn < (gpu() ? 36 : 3) && !HasFailure(); ++turn) {
    const Made made = Make(FormatOf(turn), gpu() ? 24 : 2, 19200, gpu() ? 192 : 2, true);
    const shim_shape forced = {0, 0, SHIM_B_ON_M_SIDE, 1, 0, 1, 8, 1, random.Next()};
    shim_force_shape(&forced);
    const Bytes result = Run(made);
    const std::string path = shim_take_path();
    EXPECT_EQ(path.find("hopper"), 0U);
    EXPECT_TRUE(made.reference.Check(result)) << FormatOf(turn) << "; " << path;
  }
}

// A tile's cells are no multiple of those that are copied at once, and the ring of scales is
// shorter than some tiles. Each group's last tiles have no columns for the second consumer.
TEST_P(Narrow, ScalesKeepInStepFromTileToTile) {
  if (!HasHopper()) {
    GTEST_SKIP() << "another family runs";
  }
  for (uint32_t turn = 0; turn < (gpu() ? 16 : 2) && !HasFailure(); ++turn) {
    const uint32_t width = turn < 12 ? 8 : 64;  // Only wide tiles read scales after a release.
    const uint64_t cells[] = {1, 3, 5, 19}, k = gpu() ? 128 * cells[turn % 4] - 16 : 16;
    const Problem problem = WithGroups(Problem(TL_BF16, gpu() ? 1100 : 20, 136, k), 3);
    const Checkpoint weights(WeightFormats(TL_F8)[0], 3, problem.n, k, random);
    Made made = {{weights, problem, turn / 4 == 2 ? TL_SCALE_ROW : TL_SCALE_BLOCK, random},
                 {},
                 Pack(weights)};
    made.operands = BufferOf(made.reference.bytes());
    const uint32_t room = turn / 4 == 1 ? SHIM_LARGE : SHIM_SMALL;
    const shim_shape forced = {room, 1, SHIM_B_ON_M_SIDE, 1, 1, 1, width, 2, 0};
    shim_force_shape(&forced);
    const Bytes result = Run(made);
    const std::string path = shim_take_path();
    EXPECT_NE(path.find("width=" + std::to_string(width) + " consumers=2 m_lines=128"),
              std::string::npos)
        << path;
    EXPECT_TRUE(made.reference.Check(result)) << k << "; " << path;
  }
}

TEST_P(Narrow, TheLastCellHasOneToFourPlanes) {
  for (size_t turn = 0; turn < (gpu() ? 96 : 12) && !HasFailure(); ++turn) {
    const uint64_t n = 8 * random.Between(1, gpu() ? 40 : 2);
    const uint64_t k = 128 * random.Below(gpu() ? 12 : 2) + 32 * (turn % 4 + 1);
    const Made made = Make(FormatOf(turn), random.Between(2, gpu() ? 40 : 3), n, k, true);
    EXPECT_TRUE(made.reference.Check(Run(made))) << FormatOf(turn) << ", " << n << " x " << k;
    const std::string path = shim_take_path();
    EXPECT_TRUE(!HasHopper() || path.find("hopper") == 0) << path;
  }
}

// One slice and one box of rows, so most blocks load nothing, and those with no tile run ahead.
TEST_P(Narrow, IdleBlocksOfATeamKeepInStep) {
  if (!HasHopper()) {
    GTEST_SKIP() << "another family runs";
  }
  const uint32_t teams[][2] = {{2, 2}, {4, 2}, {2, 4}};
  for (size_t turn = 0; turn < 12 && !HasFailure(); ++turn) {
    const Made made = Make(FormatOf(turn), 3, 64, gpu() ? 8640 : 32, true);
    const uint32_t *team = teams[turn / 3 % 3];
    const shim_shape forced = {0, 0, SHIM_B_ON_M_SIDE, team[0], team[1], 1, 32, 1, random.Next()};
    shim_force_shape(&forced);
    const Bytes result = Run(made);
    const std::string path = shim_take_path();
    EXPECT_EQ(path.find("hopper"), 0U);
    EXPECT_TRUE(made.reference.Check(result)) << FormatOf(turn) << "; " << path;
  }
}

TEST_P(Narrow, AMixedBatchReplaysAsAGraph) {
  std::vector<Made> narrow;
  const Group plain = Load({Problem(TL_BF16, 8, 16, 24), Problem(TL_F32, 5, 7, 9)});
  List list = Record(plain, 0, plain.size());
  for (const size_t turn : {0, 2, 10, 13}) {
    narrow.push_back(Make(FormatOf(turn), 5, 16, 96, true));
    list.Matmul(narrow.back().Matmul()).Matmul(plain[0].Matmul());
  }
  for (int round = 0; round < 2 * kRoundsToReplay; ++round) {
    for (const Made &made : narrow) {
      Submit(queue, List(device).Upload(made.operands, made.reference.bytes()));
    }
    ExpectRight(plain, Results(plain, list));
    for (const Made &made : narrow) {
      EXPECT_TRUE(made.reference.Check(Read(made.operands)));
    }
  }
  EXPECT_GT(Counters(queue).graphs, 0U);
}

TEST_P(Narrow, ExpertLayers) {
  for (size_t turn = 0; turn < 48 && !HasFailure(); turn += gpu() ? 1 : 5) {
    const tl_type type = turn % 2 ? TL_F16 : TL_BF16;
    const WeightFormat format = WeightFormats(type)[turn / 2];
    const uint64_t hidden = 8 * random.Between(1, gpu() ? 40 : 3);
    const uint64_t inner = gpu() ? 64 * random.Between(1, 3) : 8;
    tl_experts shape =
        tl_experts_make(type, random.Between(1, gpu() ? 70 : 5), hidden, inner, 3, 2);
    shape.gate.gating = static_cast<tl_gating>(turn % 3);
    const Checkpoint up(format, 3, shape.gate.gating ? 2 * inner : inner, hidden, random, true);
    const Checkpoint down(format, 3, hidden, inner, random, true);
    ExpertLayer layer(shape, random.OneIn(2), random);
    layer.SetWeights(false, up.Weights());
    layer.SetWeights(true, down.Weights());
    const Buffer buffer = BufferOf(layer.bytes()), ups = Pack(up), downs = Pack(down);
    tl_experts bound = layer.Bind(buffer);
    bound.up = {ups, 0, 0, 0, type, TL_TRANSPOSED};
    bound.down = {downs, 0, 0, 0, type, TL_TRANSPOSED};
    bound.up_packing = bound.down_packing = format.packing;
    Submit(queue, List(device).Experts(bound));
    EXPECT_TRUE(layer.Check(Read(buffer))) << format << "; " << shim_take_path();
  }
}

TEST_P(Narrow, ZeroIsOrdinary) {
  for (size_t turn = 0; turn < 9; ++turn) {
    const Made made = Make(FormatOf(turn), turn / 3 == 0 ? 0 : 3, turn / 3 == 1 ? 0 : 8,
                           turn / 3 == 2 ? 0 : 32, true);
    EXPECT_TRUE(made.reference.Check(Run(made))) << turn;
  }
}

TEST_P(Narrow, BadMatmulsAreRefused) {
  const Checkpoint weights(FormatOf(2), 1, 8, 32, random);
  const NarrowMatmul reference(weights, Problem(TL_BF16, 4, 8, 32), TL_SCALE_ROW, random);
  const Buffer buffer = BufferOf(reference.bytes()), packed = Pack(weights);
  const List list(device);
  const auto record = [&](auto change) {
    tl_matmul matmul = reference.Bind(buffer, packed);
    change(matmul);
    return tl_list_matmul(list, &matmul);
  };
  EXPECT_ERROR(record([](tl_matmul &m) { m.a.type = TL_F16; }), TL_INVALID_ARGUMENT, "packed for");
  EXPECT_ERROR(record([](tl_matmul &m) { m.a_scales.buffer = nullptr; }), TL_INVALID_ARGUMENT,
               "scales");
  EXPECT_ERROR(record([](tl_matmul &m) { m.c.layout = TL_TRANSPOSED; }), TL_INVALID_ARGUMENT,
               "row-major C");
  EXPECT_ERROR(record([](tl_matmul &m) { m.b.offset = 16; }), TL_OUT_OF_RANGE, "B needs");
  EXPECT_ERROR(record([](tl_matmul &m) { m.packing.format = TL_WEIGHTS_PLAIN; }),
               TL_INVALID_ARGUMENT, "A has an unknown type");
  Execute(queue, list);
  EXPECT_BYTES(Read(buffer), reference.bytes());
}

class InvariantNarrow : public Narrow {
 protected:
  InvariantNarrow() { flags = TL_DEVICE_BATCH_INVARIANT; }
};
INSTANTIATE_TEST_SUITE_P(, InvariantNarrow, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(InvariantNarrow, ARowsBitsDoNotDependOnM) {
  const uint64_t most = gpu() ? 300 : 18;
  for (size_t turn = 0; turn < 18 && !HasFailure(); ++turn) {
    const Made made = Make(FormatOf(turn), most, 128, gpu() ? 2880 : 32, true);
    const Bytes whole = Run(made), &before = made.reference.bytes();
    for (const uint64_t m : {1, 9, 17, 130}) {
      tl_matmul fewer = made.Matmul();
      fewer.m = std::min(m, most);
      Submit(queue, List(device).Upload(made.operands, before));
      Submit(queue, List(device).Matmul(fewer));
      const Bytes part = Read(made.operands);
      const uint64_t columns = fewer.c.ld ? fewer.c.ld : fewer.gate.gating ? 64 : 128;
      const uint64_t end = fewer.c.offset + fewer.m * columns * ElementBytes(fewer.c.type);
      const auto size = static_cast<ptrdiff_t>(std::min<uint64_t>(end, whole.size()));
      EXPECT_BYTES(Bytes(part.begin(), part.begin() + size),
                   Bytes(whole.begin(), whole.begin() + size))
          << m << " rows of " << FormatOf(turn);
    }
  }
}

}  // namespace
}  // namespace tl::test
