// Sizes that lead the planners to each entry, tile and cluster of a family, on a card with 132
// multiprocessors.
#include "tests/matmul/family.h"

namespace tl::test {
namespace {

struct Size {
  uint64_t m, n, k, batch = 1;
};

class Paths : public Family {
 protected:
  // Successive problems take five kinds of epilogue in turn.
  Problem Next(tl_type type, Size size, unsigned layout) {
    Problem problem = Problem(type, size.m, size.n, size.k).Transpose(layout);
    problem.batch = size.batch;
    problem.b.broadcast = size.batch > 1 && turn_ % 2;
    const uint64_t kind = turn_++ % 5;
    problem.output = kind == 2 || kind == 3 ? TL_F32 : type;
    problem.alpha = kind ? 0.25F : 1;
    problem.beta = kind >= 3 ? -0.5F : 0;
    if (kind % 3 == 1) {
      problem.bias = random.OneIn(2) ? type : TL_F32;
      problem.activation = static_cast<tl_activation>(random.Below(5));
    }
    return problem.Align();
  }

  // Alone, and then behind a matmul that reads its C, which settles its B.
  void Check(const Problem &problem) {
    const Group group = Load({problem});
    const std::vector<Bytes> alone = ResultsInListsOf(group, 1);
    ExpectRight(group, alone);
    const tl_matmul matmul = group[0].Matmul();
    const Buffer scratch = Alloc(queue, 4);
    tl_matmul before = tl_matmul_make(problem.output, 1, 1, 1, group[0].c, group[0].c, scratch);
    before.a.offset = before.b.offset = matmul.c.offset;
    EXPECT_BYTES(Results(group, List(device).Matmul(before).Matmul(matmul))[0], alone[0])
        << problem.Describe();
  }

  void CheckEveryLayout(Size size) {
    for (unsigned layout = 0; layout < 4; ++layout) {
      Check(Next(Half(layout), size, layout));
    }
  }

  static tl_type Half(uint64_t number) { return number % 2 ? TL_F16 : TL_BF16; }

 private:
  uint64_t turn_ = 0;
};

using FewRowsPaths = Paths;
INSTANTIATE_TEST_SUITE_P(, FewRowsPaths, testing::Values(Target{true, TL_KERNELS_FEW_ROWS}),
                         testing::PrintToStringParamName());

// Tiles of one, two and four groups of columns, with more k than their rings hold.
TEST_P(FewRowsPaths, EveryEntryInBothLayouts) {
  uint64_t number = 0;
  for (const uint64_t m : {7, 13, 29, 61}) {
    for (const Size size : {Size{m, 4301, 1355}, Size{m, 9001, 715}, Size{m, 20011, 331}}) {
      Check(Next(Half(number), size, 0));
      Check(Next(Half(++number), size, 2));
    }
  }
}

// Tiles of 24 columns, whose stages are padded, and of 216 and 240, whose fourth group moves back.
// All have more k than their rings hold.
TEST_P(FewRowsPaths, TilesThatEndInsideAGroup) {
  uint64_t number = 0;
  for (const Size size : {Size{7, 3001, 1995}, Size{7, 28001, 331}, Size{61, 31001, 331}}) {
    Check(Next(Half(++number), size, 2));
  }
}

// Clusters of two, four and eight, also with fewer rows than blocks, and with tiles of two groups.
TEST_P(FewRowsPaths, EverySizeOfCluster) {
  for (const Size size : {Size{1, 1001, 4104}, Size{3, 2001, 4104}, Size{29, 1001, 4099},
                          Size{61, 2001, 4099}, Size{16, 88, 4099, 3}, Size{64, 8201, 2051}}) {
    Check(Next(Half(size.m), size, 0));
    Check(Next(Half(size.m), size, 2));
  }
  // A transposed C turns the bias, so each block of a cluster needs that of its own rows.
  Problem turned = Next(TL_BF16, {264, 47, 4099}, 6);
  turned.bias = TL_F32;
  Check(turned);
}

// Two blocks on each multiprocessor, and then several waves.
TEST_P(FewRowsPaths, MoreTilesThanMultiprocessors) {
  for (const Size size : {Size{5, 40009, 203}, Size{33, 9001, 75, 8}}) {
    Check(Next(TL_BF16, size, 0));
    Check(Next(TL_F16, size, 2));
  }
}

using HopperPaths = Paths;
INSTANTIATE_TEST_SUITE_P(, HopperPaths, testing::Values(Target{true, TL_KERNELS_HOPPER}),
                         testing::PrintToStringParamName());

// Each block has several tiles: of 128, 176, 192 and 256 columns.
TEST_P(HopperPaths, EveryWidthInEveryLayout) {
  for (const Size size : {Size{567, 576, 351, 9}, Size{129, 3432, 353, 5}, Size{1805, 3000, 333},
                          Size{279, 3416, 337, 5}}) {
    CheckEveryLayout(size);
  }
}

// Tiles of 64 and then of 128 columns, which share A and then B.
TEST_P(HopperPaths, EveryKindOfPairInEveryLayout) {
  for (const Size size : {Size{2093, 72, 341, 9}, Size{3541, 64, 411, 5}, Size{281, 2744, 645, 2},
                          Size{4881, 272, 371, 2}}) {
    CheckEveryLayout(size);
  }
}

// Only sets of unequal k get pairs of 176, 192 and 256 columns. Each shares A and then B.
TEST_P(HopperPaths, PairsOfWideTiles) {
  const Size sets[][2] = {
      {{1061, 2208, 261}, {138, 144, 10, 26}}, {{4561, 592, 221}, {22, 352, 8, 29}},
      {{4171, 728, 267}, {133, 168, 31, 20}},  {{4139, 544, 273}, {9, 392, 19, 25}},
      {{1437, 3408, 219}, {150, 224, 8, 19}},  {{4521, 1160, 215}, {12, 392, 43, 19}}};
  for (const auto &[deep, shallow] : sets) {
    for (const unsigned layout : {0, 3}) {
      CheckTogether(
          {Next(Half(layout), deep, layout), Next(Half(layout), shallow, 1 + layout % 2)});
    }
  }
}

// From two blocks to eight, for tiles of 64 and then of 128 columns.
TEST_P(HopperPaths, EverySizeOfCluster) {
  const Size sizes[] = {{1769, 152, 1439}, {171, 824, 1051},  {145, 664, 1277},  {181, 456, 939},
                        {75, 72, 1083},    {75, 72, 789},     {83, 64, 1019},    {133, 3568, 2295},
                        {513, 808, 2203},  {1045, 288, 1467}, {177, 1168, 1243}, {957, 240, 1095},
                        {259, 472, 1325},  {171, 896, 983}};
  for (unsigned i = 0; i < std::size(sizes); ++i) {
    Check(Next(Half(i / 4), sizes[i], i % 4));
  }
  Problem turned = Next(TL_BF16, {896, 171, 983}, 6);
  turned.bias = TL_BF16;
  Check(turned);
}

using TiledPaths = Paths;
INSTANTIATE_TEST_SUITE_P(, TiledPaths, testing::Values(Target{true, TL_KERNELS_TILED}),
                         testing::PrintToStringParamName());

// With and without a cluster, at every alignment.
TEST_P(TiledPaths, ThinF32TilesInEveryLayout) {
  for (const Size size :
       {Size{20011, 7, 203}, Size{7, 20011, 203}, Size{1001, 5, 4099}, Size{5, 1001, 4099}}) {
    for (unsigned layout = 0; layout < 4; ++layout) {
      for (const uint64_t offset : {0, 1, 2}) {
        Problem problem = Next(TL_F32, size, layout);
        problem.a.offset = problem.b.offset = problem.c.offset = offset;
        Check(problem);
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
  const Buffer weights = BufferOf(Matrix(TL_BF16, side, side, [&](uint64_t row, uint64_t column) {
    return column == (row + 1) % side ? 1 : 0;
  }));
  const Queue other = MakeQueue(device);
  for (const uint64_t m : {1, 16, 64}) {
    const auto rotated = [&](uint64_t left) {
      return Matrix(TL_BF16, m, side, [&](uint64_t row, uint64_t column) {
        return 1 + (row * 17 + (column + left) % side * 5) % 251;
      });
    };
    const Buffer x[][2] = {{BufferOf(rotated(0)), Alloc(queue, m * side * 2)},
                           {BufferOf(rotated(1)), Alloc(queue, m * side * 2)}};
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
      EXPECT_BYTES(Read(x[i][0]), rotated(i + kRoundsToReplay * kLinks / 2)) << m << " rows";
    }
  }
}

}  // namespace
}  // namespace tl::test
