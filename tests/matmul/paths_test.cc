// Every entry, width and kind of cluster of the kernels. Each case asserts the path that it took.
#include <thread>

#include "tests/matmul/family.h"
#include "tests/shim/paths/shim.h"

namespace tl::test {
namespace {

struct Size {
  uint64_t m, n, k, batch = 1;
};

// Weights that rotate each row by a column: to the left if they are transposed.
Bytes Rotation(uint64_t side) {
  return Matrix(TL_BF16, side, side,
                [&](uint64_t row, uint64_t column) { return column == (row + 1) % side ? 1 : 0; });
}

Bytes Rotated(uint64_t rows, uint64_t side, uint64_t left) {
  return Matrix(TL_BF16, rows, side, [&](uint64_t row, uint64_t column) {
    return 1 + (row * 17 + (column + left) % side * 5) % 251;
  });
}

class Paths : public Family {
 protected:
  // Successive problems take five kinds of epilogue in turn.
  Problem Next(tl_type type, Size size, unsigned layout) {
    // An operand of one stored row has no padding, so it would not be aligned.
    const uint64_t m = layout == 2 && size.k % 8 == 0 ? size.m : std::max<uint64_t>(size.m, 2);
    Problem problem = Problem(type, m, size.n, std::max<uint64_t>(size.k, 2)).Transpose(layout);
    problem.batch = size.batch;
    problem.b.broadcast = size.batch > 1 && turn_ % 2;
    const uint64_t kind = turn_++ % 5;
    problem.output = kind == 2 || kind == 3 ? TL_F32 : type;
    problem.alpha = kind ? 0.25F : 1;
    problem.beta = kind >= 3 ? -0.5F : 0;
    if (kind % 3 == 1) {
      problem.bias = random.OneIn(2) ? type : TL_F32;
      problem.activation = static_cast<tl_activation>(random.Below(6));
    }
    return problem.Align();
  }

  // Alone, and then behind a matmul that reads its C, which lets its B load early.
  void Check(const Problem &problem, const std::string &path, const shim_shape *shape = nullptr) {
    const Group group = Load({problem});
    shim_force_shape(shape);
    const std::vector<Bytes> alone = ResultsInListsOf(group, 1);
    const std::string taken = shim_take_path();
    SCOPED_TRACE(taken);
    EXPECT_NE(taken.find(path), std::string::npos) << path;
    ExpectRight(group, alone);
    const tl_matmul matmul = group[0].Matmul();
    const Buffer scratch = Alloc(queue, 4);
    tl_matmul before = tl_matmul_make(problem.output, 1, 1, 1, group[0].c, group[0].c, scratch);
    before.a.offset = before.b.offset = matmul.c.offset;
    shim_force_shape(shape);
    EXPECT_BYTES(Results(group, List(device).Matmul(before).Matmul(matmul))[0], alone[0])
        << problem.Describe();
  }

  void TearDown() override {
    shim_force_shape(nullptr);
    Family::TearDown();
  }

  static tl_type Half(uint64_t number) { return number % 2 ? TL_F16 : TL_BF16; }

 private:
  uint64_t turn_ = 0;
};

class HopperPaths : public Paths {
 protected:
  void CheckShape(const Problem &problem, shim_shape shape) {
    const char *const rooms[] = {"", "large", "small", "doubled"};
    std::ostringstream path;
    path << "hopper " << rooms[shape.room];
    if (shape.room) {
      path << " slices=" << shape.slices << " side="
           << "?AB"[shape.side] << " team=" << shape.team_m << "x" << shape.team_n << "x"
           << shape.splits;
    }
    if (shape.width) {
      path << " width=" << shape.width << " ";
    }
    shape.seed = random.Next();
    Check(problem, path.str(), &shape);
  }

  // On a GPU, with more k than the stages hold. The emulator only checks the plan.
  uint64_t SomeK() { return gpu() ? random.Between(65, 1100) : random.Between(1, 9); }
};
INSTANTIATE_TEST_SUITE_P(, HopperPaths,
                         testing::Values(Target{false, TL_KERNELS_HOPPER},
                                         Target{true, TL_KERNELS_HOPPER}),
                         testing::PrintToStringParamName());

TEST_P(HopperPaths, EveryWidthOfEveryEntry) {
  const uint32_t entries[][3] = {
      {SHIM_LARGE, 1, 256}, {SHIM_LARGE, 2, 128}, {SHIM_SMALL, 1, 104}, {SHIM_SMALL, 2, 64}};
  for (const auto &[room, slices, widest] : entries) {
    for (uint32_t width = 8; width <= widest; width += 8) {
      for (unsigned layout = 0; layout < 4; ++layout) {
        if (layout != 2 && width > 16 && width % 32) {
          continue;  // Only operands that are both K-major have every width.
        }
        const uint32_t side = random.Between(SHIM_A_ON_M_SIDE, SHIM_B_ON_M_SIDE);
        const uint64_t along = width - random.Below(2) * 3, across = 8 * random.Between(9, 20);
        const Size size = side == SHIM_B_ON_M_SIDE ? Size{along, across, SomeK() / 3 + 1}
                                                   : Size{across, along, SomeK() / 3 + 1};
        CheckShape(Next(Half(random.Next()), size, layout),
                   {room, slices, side, 1, 1, 1, width, 0, 0});
      }
    }
  }
}

TEST_P(HopperPaths, EveryKindOfTeam) {
  const uint32_t teams[][3] = {{2, 1, 1}, {1, 2, 1}, {2, 2, 1}, {1, 1, 2}, {1, 1, 3},
                               {1, 1, 4}, {1, 1, 6}, {1, 1, 8}, {2, 1, 2}, {1, 2, 2},
                               {4, 1, 1}, {1, 4, 1}, {4, 2, 1}, {2, 4, 1}, {2, 2, 2},
                               {4, 1, 2}, {1, 4, 2}, {2, 1, 4}, {1, 2, 3}};
  for (const auto &[m, n, splits] : teams) {
    for (uint32_t kind = 0; kind < 8; ++kind) {
      const Size size = {random.Between(1, 300), 8 * random.Between(1, 40), SomeK()};
      const unsigned layout = random.OneIn(2) ? 2 : random.Below(8);
      CheckShape(Next(Half(random.Next()), size, layout),
                 {1 + kind % 2, 1 + kind / 2 % 2, 1 + kind / 4, m, n, splits, 0, 0, 0});
    }
  }
}

// A broadcast B keeps the reference small.
TEST_P(HopperPaths, BlocksTakeSeveralTiles) {
  for (uint32_t kind = 0; kind < 24; ++kind) {
    const Size size = {random.Between(1, gpu() ? 90 : 4), 8 * random.Between(1, 12),
                       random.Between(1, gpu() ? 130 : 4), 300};
    Problem problem = Next(Half(kind), size, random.OneIn(2) ? 2 : random.Below(4));
    problem.b.broadcast = true;
    if (gpu() && size.m * size.n * size.k > 60'000) {
      problem.m = 2 + 60'000 / (size.n * size.k);
    }
    const uint32_t team = random.Below(4);
    CheckShape(problem.Align(), {1 + kind % 3, 1 + kind / 3 % 2, 1 + kind / 6 % 2, 1 + team % 2,
                                 1 + team / 2, 1, 0, 0, 0});
  }
}

TEST_P(HopperPaths, WideTilesReuseTheEpiloguesBuffers) {
  for (uint32_t kind = 0; kind < 16; ++kind) {
    const uint32_t slices = 1 + kind % 2, width = 8 * random.Between(9, 32 / slices);
    const uint64_t across = kind == 5 ? 700 : 8 * random.Between(4, 20 * slices);
    const bool swapped = kind / 2 % 2;
    Problem problem(Half(kind / 4), swapped ? width - kind % 3 : across,
                    swapped ? across / 8 * 8 : width,
                    !gpu()     ? 8
                    : kind % 5 ? 8 * random.Between(1, 20)
                               : 584);
    problem.batch = 140;
    problem.b.broadcast = true;
    CheckShape(problem.Transpose(2).Align(),
               {SHIM_LARGE, slices, 1U + swapped, 1, 1 + kind / 8, 1, width, 2, 0});
  }
}

TEST_P(HopperPaths, GatesAndGroupsInAnyShape) {
  for (uint32_t i = 0; i < 90; ++i) {
    Problem problem =
        Next(Half(i / 6), {random.Between(1, 400), 8 * random.Between(1, 30), SomeK() / 4 + 1},
             random.OneIn(3) ? 0 : 2);
    problem.a.row_padding = problem.b.row_padding = problem.c.row_padding = 0;
    problem = i % 3 ? WithGate(problem, static_cast<tl_gating>(i % 3)) : problem;
    problem = i % 2 || i % 3 == 0 ? WithGroups(problem, random.Between(1, 9)) : problem;
    CheckShape(problem.Align(), {});
  }
}

// The wide tile's rows are dealt out in eights, so a small group leaves some blocks none.
TEST_P(HopperPaths, AShareOfSplitKWithNoRowsStoresNothing) {
  for (const std::vector<int32_t> &offsets : {std::vector{5, 5}, {5, 200}, {13, 44}}) {
    for (const uint32_t splits : {2, 3}) {
      Problem problem = Problem(TL_BF16, 300, 128, SomeK()).Transpose(2);
      problem.offsets = offsets;
      CheckShape(problem.Align(), {SHIM_LARGE, 1, SHIM_B_ON_M_SIDE, 1, 1, splits, 192, 2, 0});
    }
  }
}

// As it may be behind a large upload, which a worker thread finishes.
TEST_P(HopperPaths, AShapeIsForcedOnASubmissionThatAnotherThreadIssues) {
  const Group group = Load({Next(TL_BF16, {24, 64, 64}, 2)});
  const Semaphore gate = MakeSemaphore(device);
  const shim_shape shape = {SHIM_LARGE, 2, SHIM_A_ON_M_SIDE, 1, 1, 1, 104, 2, 0};
  shim_force_shape(&shape);
  ExpectRight(group, ResultsOf(group, [&] {
                Submit(queue, Record(group, 0, 1), {{gate, 1}});
                std::thread([&] { Signal(gate, 1); }).join();
              }));
  const std::string path = shim_take_path();
  EXPECT_NE(path.find("slices=2 side=A team=1x1x1 width=104"), std::string::npos) << path;
}

// Each would take many seconds, which is large enough to overflow a careless estimate. None runs.
TEST_P(HopperPaths, VeryLongMatmulsArePlanned) {
  constexpr uint64_t kSide = 8, kDepth = 1 << 20, kBatch = 1 << 18;
  const Buffer input = Alloc(queue, kSide * kDepth * 2);
  const Buffer output = Alloc(queue, kBatch * kSide * kSide * 2);
  tl_matmul matmul = tl_matmul_make(TL_BF16, kSide, kSide, kDepth, input, input, output);
  matmul.batch = kBatch;
  matmul.a.stride = matmul.b.stride = 0;
  matmul.b.layout = TL_TRANSPOSED;
  List list(device);
  for (int i = 0; i < 8; ++i) {
    list.Matmul(matmul);
  }
  shim_take_path();
  ASSERT_OK(tl_queue_prepare(queue, list));
  EXPECT_EQ(std::string(shim_take_path()).find("hopper "), 0U);
}

TEST_P(HopperPaths, OneGroupHasAPlanForEachCountOfRows) {
  for (const int32_t rows : {0, 1, 16, 17, 64, 65, 192, 193, 512, 9999}) {
    Problem problem = Next(TL_BF16, {512, 136, SomeK()}, 2);
    problem.offsets = {rows};
    Check(problem, "plans=4");
  }
}

TEST_P(HopperPaths, DeepAndShallowMatmulsGetALaunchEach) {
  const Group group = Load({Next(TL_BF16, {16, 8, 16384}, 2), Next(TL_BF16, {2, 4096, 8, 64}, 2)});
  const uint64_t before = Counters(queue).launches;
  const List both = Record(group, 0, 2);
  Execute(queue, both);
  EXPECT_EQ(Counters(queue).launches - before, 2U);
  ExpectRight(group, Results(group, both));
}

using GemvPaths = Paths;
INSTANTIATE_TEST_SUITE_P(, GemvPaths,
                         testing::Values(Target{false, TL_KERNELS_AUTO},
                                         Target{true, TL_KERNELS_AUTO}),
                         testing::PrintToStringParamName());

// From the fewest warps to the most steps, with a short last step and a narrow last block.
TEST_P(GemvPaths, EveryCountOfWarpsInBothLayouts) {
  const uint64_t depths[][2] = {{256, 4},   {264, 4},   {392, 5},   {768, 8},  {1160, 13},
                                {1536, 16}, {1544, 16}, {2040, 16}, {2048, 16}};
  for (const auto &[k, warps] : depths) {
    for (uint32_t turn = 0; turn < (gpu() ? 20 : 4); ++turn) {
      const Size size = {random.Between(1, 8), random.Between(2, gpu() ? 400 : 40), k};
      Check(Next(Half(turn / 2), size, turn % 2 * 2), "gemv warps=" + std::to_string(warps));
    }
  }
}

// The kernel gets the product of the transposes, and so a bias for each row.
TEST_P(GemvPaths, ATransposedCOfFewColumns) {
  for (uint32_t turn = 0; turn < 10; ++turn) {
    Check(Next(Half(turn), {random.Between(9, 200), random.Between(2, 8), 520}, 6 + turn % 2),
          "gemv");
  }
}

// Each link rotates the rows by a column. It joins the launch of an f32 matmul.
TEST_P(GemvPaths, EachLinkOfAChainReadsWhatTheLastWrote) {
  constexpr uint64_t kSide = 256, kRows = 3, kLinks = 8;
  const Buffer weights = BufferOf(Rotation(kSide));
  const Buffer x[] = {BufferOf(Rotated(kRows, kSide, 0)), Alloc(queue, kRows * kSide * 2)};
  const Buffer other = Alloc(queue, 4);
  List list(device);
  for (uint64_t link = 0; link < kLinks; ++link) {
    tl_matmul matmul =
        tl_matmul_make(TL_BF16, kRows, kSide, kSide, x[link % 2], weights, x[1 - link % 2]);
    matmul.b.layout = link % 4 ? TL_TRANSPOSED : TL_ROW_MAJOR;  // Three left, and one right.
    list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x[link % 2], weights, other)).Matmul(matmul);
  }
  for (int round = 0; round < kRoundsToReplay; ++round) {
    Submit(queue, list);
  }
  EXPECT_BYTES(Read(x[0]), Rotated(kRows, kSide, kRoundsToReplay * kLinks / 2));
  EXPECT_EQ(std::string(shim_take_path()).find("gemv"), 0U);
}

TEST_P(GemvPaths, LeavesMoreRowsAndLargeWeightsToOthers) {
  for (const Size size :
       {Size{9, 64, 512}, Size{2, 16, 2056}, Size{2, 16384, 512}, Size{2, 64, 516}}) {
    const Group group = Load({Next(TL_BF16, size, 2)});
    ExpectRight(group, ResultsInListsOf(group, 1));
    EXPECT_EQ(std::string(shim_take_path()).find("gemv"), std::string::npos) << size.k;
  }
}

using TiledPaths = Paths;
INSTANTIATE_TEST_SUITE_P(, TiledPaths,
                         testing::Values(Target{false, TL_KERNELS_TILED},
                                         Target{true, TL_KERNELS_TILED}),
                         testing::PrintToStringParamName());

// With and without a cluster, at every alignment.
TEST_P(TiledPaths, ThinF32TilesInEveryLayout) {
  for (const Size size :
       {Size{20011, 7, 203}, Size{7, 20011, 203}, Size{1001, 5, 4099}, Size{5, 1001, 4099}}) {
    for (unsigned layout = 0; layout < (gpu() ? 4 : 1); ++layout) {
      for (uint64_t offset = 0; offset < (gpu() ? 3 : 1); ++offset) {
        Problem problem = Next(TL_F32, size, layout);
        problem.a.offset = problem.b.offset = problem.c.offset = offset;
        const bool tall = size.m > size.n, split = size.k > 1000;
        const Group group = Load({problem});
        ExpectRight(group, ResultsInListsOf(group, 1));
        unsigned m = 0, n = 0, splits = 0;
        const char *path = shim_take_path();
        // NOLINTNEXTLINE(cert-err34-c): the shim wrote these numbers.
        ASSERT_EQ(std::sscanf(path, "tiles=%ux%u splits=%u", &m, &n, &splits), 3) << path;
        EXPECT_TRUE((tall ? n : m) <= 16 && (splits > 1) == split)
            << path << " for " << problem.Describe();
      }
    }
  }
}

using Decoding = Family;
INSTANTIATE_TEST_SUITE_P(, Decoding,
                         testing::Values(Target{false, TL_KERNELS_FEW_ROWS},
                                         Target{true, TL_KERNELS_FEW_ROWS}),
                         testing::PrintToStringParamName());

// Each link rotates the rows by a column, and starts on its weights early. The blocks of the two
// queues share the words that say when.
TEST_P(Decoding, ChainsOnTwoQueuesShareTheirWeights) {
  constexpr uint64_t kLinks = 8;
  const uint64_t side = gpu() ? 4096 : 72;
  const Buffer weights = BufferOf(Rotation(side));
  const Queue other = MakeQueue(device);
  for (const uint64_t m : {1, 16, 64}) {
    const Buffer x[][2] = {{BufferOf(Rotated(m, side, 0)), Alloc(queue, m * side * 2)},
                           {BufferOf(Rotated(m, side, 1)), Alloc(queue, m * side * 2)}};
    List lists[] = {List(device), List(device)};
    for (uint64_t link = 0; link < 2 * kLinks; ++link) {
      const Buffer *own = x[link / kLinks];
      tl_matmul matmul =
          tl_matmul_make(TL_BF16, m, side, side, own[link % 2], weights, own[1 - link % 2]);
      matmul.b.layout = link % 4 ? TL_TRANSPOSED : TL_ROW_MAJOR;  // Three left, and one right.
      lists[link / kLinks].Matmul(matmul);
    }
    Finish(queue);
    for (int round = 0; round < kRoundsToReplay; ++round) {
      Submit(queue, lists[0]);
      Submit(other, lists[1]);
    }
    Finish(other);
    for (uint64_t i = 0; i < 2; ++i) {
      EXPECT_BYTES(Read(x[i][0]), Rotated(m, side, i + kRoundsToReplay * kLinks / 2))
          << m << " rows";
    }
  }
}

}  // namespace
}  // namespace tl::test
