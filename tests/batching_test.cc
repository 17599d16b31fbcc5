// Which matmuls share a launch, and that sharing never changes a result.
#include <algorithm>
#include <cmath>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

// Every operand is a block of one f32 matrix with this many rows and columns.
constexpr uint64_t kSide = 32;

struct Corner {
  uint64_t row, column;
  uint64_t Index() const { return row * kSide + column; }
};

struct Product {
  Corner a, b, c;
  uint64_t m = 4, n = 4, k = 4;
  float beta = 0;
};

// Each command goes into a list, and runs at once on a host copy of the matrix. Values are small
// whole numbers, so any order of summation gives the same result.
class Batching : public DeviceTest {
 protected:
  void TearDown() override {
    list.reset();
    matrix.reset();
    DeviceTest::TearDown();
  }

  void Begin() {
    model = SmallNumbers(kSide * kSide);
    matrix = BufferOf(FromFloats(model));
    list.emplace(device);
    downloads.clear();
    downloads.reserve(100);
  }

  // False, with nothing recorded, if the library refuses it or its sums would not be exact.
  bool TryMultiply(const Product &p) {
    std::vector<float> next = model;
    for (uint64_t i = 0; i < p.m; ++i) {
      for (uint64_t j = 0; j < p.n; ++j) {
        float &sum = next[p.c.Index() + i * kSide + j];
        sum *= p.beta;
        for (uint64_t l = 0; l < p.k; ++l) {
          sum += model[p.a.Index() + i * kSide + l] * model[p.b.Index() + l * kSide + j];
        }
        if (std::fabs(sum) > 1000) {
          return false;
        }
      }
    }
    tl_matmul matmul = tl_matmul_make(TL_F32, p.m, p.n, p.k, matrix, matrix, matrix);
    matmul.a.offset = 4 * p.a.Index();
    matmul.b.offset = 4 * p.b.Index();
    matmul.c.offset = 4 * p.c.Index();
    matmul.a.ld = matmul.b.ld = matmul.c.ld = kSide;
    matmul.beta = p.beta;
    const bool overlaps = Overlap(p, p.a, p.m, p.k) || Overlap(p, p.b, p.k, p.n);
    EXPECT_STATUS(tl_list_matmul(*list, &matmul), overlaps ? TL_INVALID_ARGUMENT : TL_OK);
    if (!overlaps) {
      model = next;
    }
    return !overlaps;
  }

  void Multiply(const Product &product) { ASSERT_TRUE(TryMultiply(product)); }

  void Fill(Corner at, uint64_t count, float value) {
    REQUIRE_OK(tl_list_fill(*list, matrix, 4 * at.Index(), 4 * count, &value, 4));
    std::fill_n(&model[at.Index()], count, value);
  }

  void Copy(Corner to, Corner from, uint64_t count) {
    REQUIRE_OK(tl_list_copy(*list, matrix, 4 * to.Index(), matrix, 4 * from.Index(), 4 * count));
    std::copy_n(&model[from.Index()], count, &model[to.Index()]);
  }

  void Upload(Corner at, uint64_t count) {
    const std::vector<float> values = SmallNumbers(count);
    REQUIRE_OK(tl_list_upload(*list, matrix, 4 * at.Index(), values.data(), 4 * count));
    std::copy_n(values.data(), count, &model[at.Index()]);
  }

  void Download(Corner at, uint64_t count) {
    const float *first = &model[at.Index()];
    downloads.push_back({std::vector<float>(count), {first, first + count}});
    REQUIRE_OK(
        tl_list_download(*list, downloads.back().seen.data(), matrix, 4 * at.Index(), 4 * count));
  }

  // Runs the list, compares everything with the host's copy, and gives the number of launches.
  uint64_t End() {
    const uint64_t before = Counters(q1).launches;
    Submit(q1, *list);
    EXPECT_EQ(ToFloats(Read(matrix)), model);
    for (const Snapshot &download : downloads) {
      EXPECT_EQ(download.seen, download.expected);
    }
    return Counters(q1).launches - before;
  }

  uint64_t LaunchesFor(std::initializer_list<Product> products) {
    Begin();
    for (const Product &product : products) {
      Multiply(product);
    }
    return End();
  }

  std::optional<List> list;

 private:
  struct Snapshot {
    std::vector<float> seen, expected;
  };

  static bool Overlap(const Product &p, Corner at, uint64_t rows, uint64_t columns) {
    return at.row < p.c.row + p.m && p.c.row < at.row + rows && at.column < p.c.column + p.n &&
           p.c.column < at.column + columns;
  }

  std::vector<float> SmallNumbers(uint64_t count) {
    std::vector<float> values(count);
    for (float &value : values) {
      value = static_cast<float>(random.Below(5)) - 2;
    }
    return values;
  }

  Buffer matrix;
  std::vector<float> model;
  std::vector<Snapshot> downloads;
};
TL_INSTANTIATE(Batching, kEveryMode);

// Blocks that do not touch, and two matmuls that share only their inputs.
constexpr Corner kA = {0, 0}, kB = {4, 0}, kX = {12, 0}, kY = {16, 0}, kZ = {20, 0}, kW = {24, 0};
constexpr Product kMakeX = {kA, kB, kX}, kMakeY = {kA, kB, kY};

TEST_P(Batching, MixedShapesThatShareInputsAreOneLaunch) {
  EXPECT_EQ(LaunchesFor({{kA, kB, kX, 3, 30, 7}, {kA, kB, kY, 1, 1, 1}, {kB, kA, kZ, 8, 5, 9}}),
            1U);
  EXPECT_EQ(Counters(q1).dispatches, 3U);
}

TEST_P(Batching, DisjointColumnBlocksOfOneMatrixAreIndependent) {
  EXPECT_EQ(LaunchesFor({kMakeX, {kA, kB, {12, 4}}, {{12, 12}, kB, {13, 8}}}), 1U);
}

TEST_P(Batching, ReadingOrWritingAnothersBytesTakesAnotherLaunch) {
  EXPECT_EQ(LaunchesFor({kMakeX, {kX, kB, kY}}), 2U) << "read as A after a write";
  EXPECT_EQ(LaunchesFor({kMakeX, {kA, kX, kY}}), 2U) << "read as B after a write";
  EXPECT_EQ(LaunchesFor({{kX, kB, kY}, kMakeX}), 2U) << "write after a read";
  EXPECT_EQ(LaunchesFor({kMakeX, {kB, kA, kX}}), 2U) << "write after a write";
  EXPECT_EQ(LaunchesFor({kMakeX, {kB, kA, kX, 4, 4, 4, 1}}), 2U) << "accumulation";
}

TEST_P(Batching, OneSharedElementIsEnough) {
  EXPECT_EQ(LaunchesFor({kMakeX, {{15, 3}, kB, kW}}), 2U);
  EXPECT_EQ(LaunchesFor({kMakeX, {{15, 4}, kB, kW}}), 1U);
}

TEST_P(Batching, InterleavedChainsTakeOneLaunchForEachLevel) {
  EXPECT_EQ(LaunchesFor({kMakeX, {kX, kB, kZ}, kMakeY, {kY, kB, kW}}), 2U);
}

TEST_P(Batching, AViewOfAnotherTypeAndLayoutIsStillTheSameBytes) {
  Buffer in = BufferOf(Filled(64, 0)), x = BufferOf(Filled(128, 0));
  Buffer out = Alloc(q1, 64);
  for (const uint64_t offset : {62, 64}) {
    tl_matmul reader = tl_matmul_make(TL_F16, 4, 4, 4, x, in, out);
    reader.a.offset = offset;
    reader.a.layout = TL_TRANSPOSED;
    tl_matmul writer = tl_matmul_make(TL_F16, 4, 4, 4, in, in, x);
    writer.c.type = TL_F32;
    const uint64_t before = Counters(q1).launches;
    Execute(q1, NewList().Matmul(writer).Matmul(reader));
    EXPECT_EQ(Counters(q1).launches - before, offset < 64 ? 2U : 1U);
  }
}

TEST_P(Batching, NoMatmulMovesAcrossACommandThatTouchesItsBytes) {
  for (int command = 0; command < 5; ++command) {
    SCOPED_TRACE(command);
    Begin();
    Multiply(kMakeX);
    command == 0   ? Fill(kA, 2, 5)
    : command == 1 ? Upload(kB, 4)
    : command == 2 ? Copy(kA, kX, 4)
    : command == 3 ? Download(kX, 5 * kSide)
                   : Fill(kX, 5 * kSide, 7);
    Multiply(kMakeY);
    EXPECT_EQ(End(), 2U);
  }
}

TEST_P(Batching, ACommandOnOtherBytesDoesNotSplitALaunch) {
  Begin();
  Multiply(kMakeX);
  Fill(kW, 4, 5);
  Copy(kZ, kA, 4);
  Multiply(kMakeY);
  EXPECT_EQ(End(), 1U);
}

TEST_P(Batching, NothingMovesAcrossADelay) {
  Begin();
  Multiply(kMakeX);
  list->Slow();
  Multiply(kMakeY);
  EXPECT_EQ(End(), 2U);
}

TEST_P(Batching, TemporariesThatFollowEachOtherKeepTheirValues) {
  Buffer one = BufferOf(FromFloats({1})), results = Alloc(q1, 32);
  List work = NewList();
  for (uint64_t i = 0; i < 8; ++i) {
    Buffer scratch = work.Alloc(4);
    tl_matmul in = tl_matmul_make(TL_F32, 1, 1, 1, one, one, scratch);
    tl_matmul out = tl_matmul_make(TL_F32, 1, 1, 1, scratch, one, results);
    in.alpha = i;
    out.c.offset = 4 * i;
    work.Matmul(in).Matmul(out).Free(scratch);
  }
  for (int round = 0; round < 2; ++round) {
    Submit(q1, NewList().Fill(results, 0xff));
    Submit(q1, work);
    EXPECT_BYTES(Read(results), FromFloats({0, 1, 2, 3, 4, 5, 6, 7}));
  }
}

TEST_P(Batching, RandomListsEqualOneCommandAtATime) {
  const auto corner = [&] { return Corner{random.Below(kSide - 6), random.Below(kSide - 6)}; };
  uint64_t launches = 0;
  for (int round = 0; round < 12 && !HasFailure(); ++round) {
    Begin();
    for (int i = 0; i < 50; ++i) {
      const uint64_t choice = random.Below(14), count = random.Between(1, 2 * kSide);
      const Corner at = corner();
      if (choice == 0) {
        Fill(at, count, static_cast<float>(random.Below(3)));
      } else if (choice == 1) {
        Copy(at, {(at.row + 13) % (kSide - 6), random.Below(kSide)}, count);
      } else if (choice == 2) {
        Upload(at, count);
      } else if (choice == 3) {
        Download(at, count);
      } else {
        TryMultiply({corner(), corner(), at, random.Between(1, 6), random.Between(1, 6),
                     random.Between(1, 6), static_cast<float>(random.Below(2))});
      }
    }
    launches += End();
  }
  EXPECT_LT(launches, Counters(q1).dispatches * 2 / 3);
}

}  // namespace
}  // namespace tl::test
