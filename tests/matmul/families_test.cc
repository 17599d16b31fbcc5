// Each kernel family, forced in turn, against float64 and against exact results.
#include "tests/matmul/family.h"
#include "tests/shim/paths/shim.h"

namespace tl::test {
namespace {

auto Targets(std::initializer_list<bool> gpus) {
  std::vector<Target> targets;
  for (const bool gpu : gpus) {
    for (const tl_kernel_family family : {TL_KERNELS_AUTO, TL_KERNELS_HOPPER, TL_KERNELS_FEW_ROWS,
                                          TL_KERNELS_TILED, TL_KERNELS_PORTABLE}) {
      targets.push_back({gpu, family});
    }
  }
  return testing::ValuesIn(targets);
}

INSTANTIATE_TEST_SUITE_P(, Family, Targets({false, true}), testing::PrintToStringParamName());

TEST_P(Family, RandomMatmulsAlone) {
  CheckEach(gpu() ? RandomProblems(72, 280) : RandomProblems(24, 40));
}

TEST_P(Family, RandomMatmulsTogether) {
  CheckTogether(gpu() ? RandomProblems(60, 280) : RandomProblems(24, 40));
}

TEST_P(Family, HundredsOfAlignedMatmulsInOneList) {
  std::vector<Problem> problems(gpu() ? 400 : 60, Problem(TL_BF16, 0, 0, 0));
  for (Problem &problem : problems) {
    problem = WithEpilogue(RandomProblem(random, TL_BF16, gpu() ? 24 : 8));
    problem.Transpose(random.OneIn(2) ? 0 : 2).Align();
  }
  CheckTogether(problems);
}

TEST_P(Family, EveryActivationWithEveryBiasAndLayoutOfC) {
  std::vector<Problem> problems;
  for (const tl_type type : kTypes) {
    for (unsigned variant = 0; variant < 5 * 3 * 2; ++variant) {
      // A transposed C swaps the operands, and with 6 the swapped A is still row-major.
      Problem problem = Problem(type, 9, gpu() ? 61 : 13, 8).Transpose(variant % 2 ? 6 : 2).Align();
      problem.activation = static_cast<tl_activation>(variant / 6);
      if (variant % 3) {
        problem.bias = variant % 3 == 1 ? type : TL_F32;
      }
      problem.output = random.OneIn(2) ? type : TL_F32;
      problem.alpha = random.OneIn(4) ? 200 : 3;  // Far into both tails.
      problem.beta = random.OneIn(2) ? 0 : 1;
      problems.push_back(problem);
    }
  }
  CheckTogether(problems);
}

TEST_P(Family, WithNothingToMultiplyTheEpilogueStillApplies) {
  std::vector<Problem> problems;
  for (unsigned variant = 0; variant < 12; ++variant) {
    Problem problem(kTypes[variant % 3], 8, 24, variant % 2 ? 0 : 8);
    problem.alpha = variant % 2 ? 1 : 0;
    problem.beta = variant % 4 < 2 ? 0 : -1;
    problem.bias = problem.input;
    problem.activation = TL_ACTIVATION_RELU;
    problems.push_back(problem.Transpose(random.Below(8)));
  }
  CheckTogether(problems);
}

TEST_P(Family, ResultsRepeatBitForBit) {
  std::vector<Problem> problems = RandomProblems(12, gpu() ? 200 : 16);
  problems.push_back(Problem(TL_BF16, 4, 16, gpu() ? 16384 : 256).Transpose(2));
  problems.back().output = TL_F32;
  const Group group = Load(problems);
  const List one = Record(group, 0, group.size()), other = Record(group, 0, group.size());
  const std::vector<Bytes> first = Results(group, one);
  ExpectRight(group, first);
  for (int round = 0; round < kRoundsToReplay; ++round) {
    ExpectSame(Results(group, round ? one : other), first);
  }
}

// llama.cpp#19697
TEST_P(Family, HalfPrecisionSumsMayPassTheLargestHalf) {
  Bytes row = Repeated(TL_F16, 257, 256);
  const Bytes back = Repeated(TL_F16, 255, -256);
  row.insert(row.end(), back.begin(), back.end());
  const Buffer a = BufferOf(row), b = BufferOf(Repeated(TL_F16, 512 * 8, 64)), c = Alloc(queue, 16);
  Submit(queue, List(device).Matmul(tl_matmul_make(TL_F16, 1, 8, 512, a, b, c)));
  EXPECT_BYTES(Read(c), Repeated(TL_F16, 8, 32768));
}

// llama.cpp#19697. TF32 cannot hold A's elements, and f32 holds every sum of them.
TEST_P(Family, Tf32IsOnlyForTheMatmulsThatAllowIt) {
  const uint64_t side = gpu() ? 512 : 16, count = side * side;
  const float value = 1 + 0x1p-13F;
  const Buffer a = BufferOf(Repeated(TL_F32, count, value));
  const Buffer b = BufferOf(Repeated(TL_F32, count, 1));
  const Buffer exact = Alloc(queue, 4 * count), loose = Alloc(queue, 4 * count);
  tl_matmul allowed = tl_matmul_make(TL_F32, side, side, side, a, b, loose);
  allowed.flags = TL_MATMUL_ALLOW_TF32;
  Submit(queue, List(device).Matmul(allowed).Matmul(
                    tl_matmul_make(TL_F32, side, side, side, a, b, exact)));
  const Bytes unrounded = Repeated(TL_F32, count, side * value), result = Read(loose);
  EXPECT_BYTES(Read(exact), unrounded);
  EXPECT_TRUE(result == unrounded || result == Repeated(TL_F32, count, side));
}

// One matrix holds [X | C], and C = X * transpose(X) + X's first row.
TEST_P(Family, AllOperandsMayShareOneBuffer) {
  constexpr uint64_t kSide = 24;
  const Bytes noise = random.Data(2 * kSide * kSide);
  const auto before = [&](uint64_t row, uint64_t column) {
    return noise[row * 2 * kSide + column] % 4;
  };
  const auto after = [&](uint64_t row, uint64_t column) {
    int sum = before(column < kSide ? row : 0, column % kSide);
    for (uint64_t i = 0; column >= kSide && i < kSide; ++i) {
      sum += before(row, i) * before(column - kSide, i);
    }
    return sum;
  };
  for (const tl_type type : kTypes) {
    const Buffer x = BufferOf(Matrix(type, kSide, 2 * kSide, before));
    tl_matmul matmul = tl_matmul_make(type, kSide, kSide, kSide, x, x, x);
    matmul.a.ld = matmul.b.ld = matmul.c.ld = 2 * kSide;
    matmul.b.layout = TL_TRANSPOSED;
    matmul.c.offset = kSide * ElementBytes(type);
    matmul.bias.buffer = x;
    Submit(queue, List(device).Matmul(matmul));
    EXPECT_BYTES(Read(x), Matrix(type, kSide, 2 * kSide, after)) << "type " << type;
  }
}

// Each link rotates a matrix by a row or a column, into the buffer that the link before it read. So
// a kernel that loads or stores before its predecessor has ended leaves a wrong rotation. Whole,
// sliced and misaligned links suit different families.
TEST_P(Family, ChainsOverwriteEachOthersInputs) {
  const uint64_t side = gpu() ? 1152 : 72, slice = gpu() ? 64 : 24, links = gpu() ? 24 : 6;
  for (const tl_type type : gpu() ? std::vector{TL_BF16, TL_F32} : std::vector{TL_BF16}) {
    const uint64_t size = ElementBytes(type);
    const auto rotated = [&](uint64_t up, uint64_t left) {
      return Matrix(type, side, side, [&](uint64_t row, uint64_t column) {
        return 1 + ((row + up) % side * 17 + (column + left) % side * 5) % 251;
      });
    };
    Bytes rotation = Matrix(type, side, side, [&](uint64_t row, uint64_t column) {
      return column == (row + 1) % side ? 1 : 0;
    });
    const Buffer aligned = BufferOf(rotation);
    rotation.insert(rotation.begin(), size, 0);
    const Buffer misaligned = BufferOf(rotation);
    const Buffer x[] = {BufferOf(rotated(0, 0)), BufferOf(Filled(side * side * size, 0xff))};
    List list(device);
    uint64_t up = 0;
    for (uint64_t link = 0; link < links; ++link) {
      const uint64_t form = (link + random.OneIn(4)) % 3, rows = form == 1 ? slice : side;
      const bool as_b = random.OneIn(2);
      tl_matmul matmul =
          tl_matmul_make(type, rows, side, side, x[link % 2], x[link % 2], x[1 - link % 2]);
      (as_b ? matmul.a : matmul.b) = {
          form == 2 ? misaligned : aligned,   form == 2 ? size : 0, 0, 0, type,
          as_b ? TL_ROW_MAJOR : TL_TRANSPOSED};
      matmul.flags = random.OneIn(2) ? TL_MATMUL_ALLOW_TF32 : 0;
      for (uint64_t row = 0; row < side; row += rows) {
        list.Matmul(matmul);
        matmul.a.offset += rows * side * size;
        matmul.c.offset += rows * side * size;
      }
      up += as_b;
    }
    const uint64_t graphs = Counters(queue).graphs;
    for (int round = 0; round < kRoundsToReplay; ++round) {
      Submit(queue, list);
    }
    EXPECT_BYTES(Read(x[0]), rotated(kRoundsToReplay * up, kRoundsToReplay * (links - up)))
        << "type " << type;
    EXPECT_GT(Counters(queue).graphs, graphs);
  }
}

// Each level has a launch for every type, which doubles one of three totals and adds to it. The
// slow launch is first, second and last in turn, and a quick one of the next level takes its total.
TEST_P(Family, LaunchesThatOverlapKeepTheOrderOfTheLevels) {
  constexpr uint64_t kSide = 8, kQuick = 256, kLevels = 9;
  const uint64_t slow = gpu() ? 1 << 16 : 2 * kQuick;
  std::vector<Buffer> ones, totals;
  for (const tl_type type : kTypes) {
    ones.push_back(BufferOf(Repeated(type, kSide * slow, 1)));
    totals.push_back(Alloc(queue, kSide * kSide * 4));
  }
  List list(device);
  float expected[3] = {};
  for (uint64_t level = 0; level < kLevels; ++level) {
    for (uint64_t i = 0; i < 3; ++i) {
      const uint64_t k = i == level % 3 ? slow : kQuick, total = (i + level) % 3;
      tl_matmul matmul =
          tl_matmul_make(kTypes[i], kSide, kSide, k, ones[i], ones[i], totals[total]);
      matmul.c.type = TL_F32;
      matmul.alpha = static_cast<float>(1 + level) / static_cast<float>(k);
      matmul.beta = level ? 2 : 0;
      list.Matmul(matmul);
      expected[total] = 2 * expected[total] + static_cast<float>(1 + level);
    }
  }
  for (int round = 0; round < kRoundsToReplay; ++round) {
    Submit(queue, list);
    for (uint64_t i = 0; i < 3; ++i) {
      EXPECT_BYTES(Read(totals[i]), Repeated(TL_F32, kSide * kSide, expected[i])) << round;
    }
  }
}

// A kernel may read B before the one in front of it has ended. Here a slow matmul writes that B: in
// the list before, with the reader first or second in its own, or in the reader's list.
TEST_P(Family, WeightsThatWereJustWrittenAreReadWhole) {
  constexpr uint64_t kN = 8, kK = 256;
  const uint64_t slow = gpu() ? 1 << 15 : 8;
  const Buffer ones = BufferOf(Repeated(TL_BF16, kK * slow, 1));
  const Buffer weights = BufferOf(Repeated(TL_BF16, kK * kN, 0));
  const Buffer x = BufferOf(Repeated(TL_BF16, kK, 1)), y = Alloc(queue, kN * 2);
  tl_matmul write = tl_matmul_make(TL_BF16, kK, kN, slow, ones, ones, weights);
  const tl_matmul set_x = tl_matmul_make(TL_BF16, 1, kK, 1, ones, ones, x);
  const tl_matmul read = tl_matmul_make(TL_BF16, 1, kN, kK, x, weights, y);
  for (int round = 1; round <= 9; ++round) {
    write.alpha = static_cast<float>(round) / static_cast<float>(slow);
    List before(device), list(device);
    (round % 3 ? before : list).Matmul(write);
    if (round % 3 == 2) {
      list.Matmul(set_x);
    }
    list.Matmul(read);
    Submit(queue, before);
    Submit(queue, list);
    EXPECT_BYTES(Read(y), Repeated(TL_BF16, kN, kK * round)) << round;
  }
}

class Invariant : public Family {
 protected:
  Invariant() { flags = TL_DEVICE_BATCH_INVARIANT; }
};
INSTANTIATE_TEST_SUITE_P(, Invariant, Targets({false, true}), testing::PrintToStringParamName());

TEST_P(Invariant, ARowsBitsDoNotDependOnM) {
  const uint64_t most = gpu() ? 1500 : 70;
  for (unsigned turn = 0; turn < (gpu() ? 72 : 12); ++turn) {
    const unsigned kind = turn % 12;
    const uint64_t n = gpu() ? 8 * random.Between(9, 120) : 24,
                   k = gpu() ? random.Between(700, 3000) : 21;
    Problem problem = WithEpilogue(Problem(kTypes[kind % 3], most, n, k).Transpose(kind % 2 * 2));
    problem.alpha = random.OneIn(2) ? 1 : 0.3F;
    problem.beta = random.OneIn(4) ? -0.7F : 0;
    problem.output = random.OneIn(4) ? TL_F32 : problem.output;
    problem.activation = gpu() ? static_cast<tl_activation>(turn / 12) : problem.activation;
    problem = kind >= 9 ? WithGate(problem, TL_GATE_CONCATENATED) : problem;
    const Group group = Load({kind / 3 == 1 ? problem : problem.Align()});
    const Bytes whole = ResultsInListsOf(group, 1)[0];
    const tl_matmul full = group[0].Matmul();
    const uint64_t row_bytes = (full.c.ld ? full.c.ld : n) * ElementBytes(problem.output);
    for (const uint64_t m : {1, 2, 8, 17, 64, 65, 200, 777}) {
      tl_matmul fewer = full;
      fewer.m = std::min(m, most);
      const Bytes part = Results(group, List(device).Matmul(fewer))[0];
      const auto end = static_cast<ptrdiff_t>(fewer.m * row_bytes);
      EXPECT_BYTES(Bytes(part.begin(), part.begin() + end),
                   Bytes(whole.begin(), whole.begin() + end))
          << m << " rows of " << problem.Describe();
    }
  }
}

// Packed, its rows are aligned for only some m.
TEST_P(Invariant, ATransposedAGoesToOneFamilyWhateverItsM) {
  for (const uint64_t m : {7, 8}) {
    shim_take_path();
    ResultsInListsOf(Load({Problem(TL_BF16, m, 64, 256).Transpose(3)}), 1);
    EXPECT_EQ(std::string(shim_take_path()).find("tiles="), 0U) << m;
  }
}

// llama.cpp#7052. An f32 output keeps the last bits, where another order of summation shows.
TEST_P(Invariant, AMatmulHasTheSameBitsAloneAndAmongOthers) {
  for (const tl_type type : {TL_BF16, TL_F32}) {
    std::vector<Problem> problems = RandomProblems(64, gpu() ? 120 : 10);
    for (size_t i = 0; gpu() && i < problems.size(); i += 16) {
      problems[i] = Problem(type, 1 + i, 264, 2048).Transpose(2);
      problems[i].alpha = 0.3F;
      problems[i].bias = TL_F32;
    }
    if (gpu()) {
      problems[1] = Problem(type, 1024, 1280, 256);
    }
    for (Problem &problem : problems) {
      problem.input = type;
      problem.output = TL_F32;
      problem.bias = problem.bias ? std::optional(TL_F32) : std::nullopt;
    }
    const Group group = Load(problems);
    const std::vector<Bytes> alone = ResultsInListsOf(group, 1);
    ExpectRight(group, alone);
    ExpectSame(ResultsInListsOf(group, 2), alone);
    ExpectSame(ResultsInListsOf(group, 8), alone);
    const List all = Record(group, 0, group.size());
    ExpectSame(Results(group, all), alone);
    ExpectSame(Results(group, all), alone);
  }
}

using Large = Family;
INSTANTIATE_TEST_SUITE_P(, Large, Targets({true}), testing::PrintToStringParamName());

TEST_P(Large, SeveralWavesOfTiles) {
  Problem plain = Problem(TL_BF16, 2200, 2312, 200).Transpose(2);
  Problem fused = WithEpilogue(Problem(TL_F16, 1411, 1675, 333).Transpose(random.Below(8)).Align());
  fused.beta = 0.5F;
  CheckEach({plain, fused, WithEpilogue(Problem(TL_F32, 1100, 1300, 72))});
}

// Whole 16-byte pieces of a 16-bit C, in tiles of several widths.
TEST_P(Large, EveryActivationOverAlignedRows) {
  std::vector<Problem> problems;
  for (const uint64_t n : {72, 1016, 1408, 1528, 2040}) {
    Problem problem(kTypes[1 + problems.size() % 2], 2041, n, 136);
    problem.activation = static_cast<tl_activation>(problems.size());
    problem.bias = problems.size() % 3 ? problem.input : TL_F32;
    problems.push_back(problem.Transpose(2));
  }
  CheckEach(problems);
}

TEST_P(Large, LongSumsInEveryLayout) {
  std::vector<Problem> problems;
  for (unsigned layout = 0; layout < 6; ++layout) {
    Problem problem(kTypes[layout < 4 ? 1 + layout % 2 : 0], 150, 270, random.Between(2000, 4200));
    problem.output = TL_F32;
    problem.allow_tf32 = layout == 5;
    problems.push_back(problem.Transpose(layout).Align());
  }
  CheckEach(problems);
}

TEST_P(Large, FewRowsByWideAndDeepWeights) {
  std::vector<Problem> problems;
  for (const uint64_t m : {1, 8, 13, 32, 47, 64}) {
    const bool wide = problems.size() % 2;
    Problem problem(random.OneIn(2) ? TL_F16 : TL_BF16, m, wide ? 9001 : 264, wide ? 200 : 5000);
    problems.push_back(WithEpilogue(problem.Transpose(problems.size() % 3 ? 2 : 0).Align()));
  }
  const Group group = Load(problems);
  ExpectRight(group, ResultsInListsOf(group, 1));
  ExpectRight(group, ResultsInListsOf(group, group.size()));
}

TEST_P(Large, ExpertsOfUnevenLoad) {
  std::vector<Problem> problems;
  for (const uint64_t m : {700, 0, 1, 129, 64, 0, 333, 17, 256, 90}) {
    problems.push_back(Problem(TL_BF16, m, 1032, 328).Transpose(2));
  }
  CheckTogether(problems);
}

}  // namespace
}  // namespace tl::test
