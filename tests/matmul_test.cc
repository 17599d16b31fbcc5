// Matmul results against float64, and the matmuls that are refused.
#include <array>
#include <limits>

#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

constexpr tl_type kTypes[] = {TL_F32, TL_F16, TL_BF16};

class Matmul : public DeviceTest {
 protected:
  // Runs the problems from one list, and gives the launches that it took. Their outputs lie in one
  // buffer, because each download may cost a slow emulated stream some milliseconds.
  uint64_t CheckTogether(const std::vector<Problem> &problems, int submissions = 1) {
    std::vector<Reference> references;
    std::vector<uint64_t> starts;
    uint64_t size = 0;
    for (const Problem &problem : problems) {
      starts.push_back(size);
      size += references.emplace_back(problem, random).c().size();
      size += -size % TL_BUFFER_ALIGNMENT;
    }
    Buffer c = Alloc(q1, size);
    List inputs = NewList(), work = NewList();
    for (size_t i = 0; i < problems.size(); ++i) {
      const Reference &reference = references[i];
      Buffer a = Alloc(q1, reference.a().size()), b = Alloc(q1, reference.b().size());
      inputs.Upload(a, reference.a()).Upload(b, reference.b());
      REQUIRE_OK(tl_list_upload(inputs, c, starts[i], reference.c().data(), reference.c().size()));
      tl_matmul matmul = reference.Bind(a, b, c);
      matmul.c.offset += starts[i];
      work.Matmul(matmul);
    }
    const uint64_t before = Counters(q1).launches;
    for (int round = 0; round < submissions; ++round) {
      Submit(q1, inputs);
      Submit(q1, work);
      const Bytes results = Read(c);
      for (size_t i = 0; i < problems.size() && !HasFailure(); ++i) {
        const uint8_t *first = &results[starts[i]];
        EXPECT_TRUE(references[i].Check({first, first + references[i].c().size()}))
            << "problem " << i << ", round " << round;
      }
    }
    return Counters(q1).launches - before;
  }

  void Check(const Problem &problem) { CheckTogether({problem}); }
};
TL_INSTANTIATE(Matmul, kEveryMode);

TEST_P(Matmul, OnesByTwosGive180InOneLaunch) {
  const int count = mode().gpu ? 40 : 3;
  Buffer a = BufferOf(Repeated(TL_F32, 60 * 90, 1)), b = BufferOf(Repeated(TL_F32, 90 * 80, 2));
  Buffer c = Alloc(q1, count * 60 * 80 * sizeof(float));
  List list = NewList();
  for (int i = 0; i < count; ++i) {
    tl_matmul matmul = tl_matmul_make(TL_F32, 60, 80, 90, a, b, c);
    matmul.c.offset = i * 60 * 80 * sizeof(float);
    list.Matmul(matmul);
  }
  Submit(q1, list);
  EXPECT_BYTES(Read(c), Repeated(TL_F32, count * 60 * 80, 180));
  EXPECT_EQ(Counters(q1).launches, 1U);
}

TEST_P(Matmul, EveryTypeLayoutAndOutputTypeAtOddSizes) {
  for (const tl_type type : kTypes) {
    std::vector<Problem> problems;
    for (unsigned variant = 0; variant < 16; ++variant) {
      problems.push_back(Problem(type, 19, 35, 13).Transpose(variant % 8));
      problems.back().output = variant < 8 ? type : TL_F32;
    }
    EXPECT_EQ(CheckTogether(problems), 1U);
  }
}

TEST_P(Matmul, VectorsAndScalars) {
  std::vector<Problem> problems;
  for (const tl_type type : kTypes) {
    for (unsigned bits = 0; bits < 8; ++bits) {
      problems.emplace_back(type, bits & 1 ? 1 : 33, bits & 2 ? 1 : 34, bits & 4 ? 1 : 131);
      problems.back().Transpose(random.Below(8));
    }
  }
  CheckTogether(problems);
}

TEST_P(Matmul, EveryAlignmentOfOffsetsAndLeadingDimensions) {
  std::vector<Problem> problems;
  for (const tl_type type : kTypes) {
    for (const uint64_t elements : {1, 2, 4, 8}) {
      for (uint64_t Placement::*field : {&Placement::offset, &Placement::row_padding}) {
        Problem problem = Problem(type, 16, 24, 16).Transpose(random.Below(8));
        problem.a.*field = problem.b.*field = problem.c.*field = elements;
        problems.push_back(problem);
      }
    }
  }
  CheckTogether(problems);
}

TEST_P(Matmul, AlphaAndBetaScaleAndAZeroSkipsTheRead) {
  std::vector<Problem> problems;
  for (const tl_type type : kTypes) {
    for (const float alpha : {0.0F, 1.0F, -2.5F}) {
      for (const float beta : {0.0F, -0.0F, 1.0F, -0.75F}) {
        problems.emplace_back(type, 9, 11, 7);
        problems.back().alpha = alpha;
        problems.back().beta = beta;
      }
    }
  }
  CheckTogether(problems);
}

TEST_P(Matmul, StridedAndBroadcastBatches) {
  std::vector<Problem> problems;
  for (const tl_type type : kTypes) {
    for (unsigned bits = 0; bits < 8; ++bits) {
      Problem problem = Problem(type, 8, 16, 8).Transpose(random.Below(8));
      problem.batch = 3;
      problem.a.broadcast = bits & 1;
      problem.b.broadcast = bits & 2;
      problem.a.entry_padding = problem.b.entry_padding = problem.c.entry_padding = bits >> 2;
      problems.push_back(problem);
    }
  }
  CheckTogether(problems);
}

TEST_P(Matmul, BatchEntriesMayBeColumnBlocksOfOneMatrix) {
  Buffer a = BufferOf(FromFloats({1, 2, 3, 4})), b = BufferOf(FromFloats({1, 10}));
  Buffer c = Alloc(q1, 32);
  tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 1, a, b, c);
  matmul.batch = 2;
  matmul.b.stride = 0;
  matmul.c.ld = 4;
  matmul.c.stride = 2;
  Submit(q1, NewList().Matmul(matmul));
  EXPECT_BYTES(Read(c), FromFloats({1, 10, 3, 30, 2, 20, 4, 40}));
}

TEST_P(Matmul, WithKZeroCBecomesBetaTimesC) {
  for (const tl_type type : kTypes) {
    for (const float beta : {0.0F, 1.0F, -0.5F}) {
      Buffer c =
          BufferOf(beta == 0 ? Filled(15 * ElementBytes(type), 0xff) : Repeated(type, 15, 6));
      tl_matmul matmul = tl_matmul_make(type, 3, 5, 0, nullptr, nullptr, c);
      matmul.alpha = std::numeric_limits<float>::infinity();
      matmul.beta = beta;
      Submit(q1, NewList().Matmul(matmul));
      EXPECT_BYTES(Read(c), Repeated(type, 15, 6 * beta)) << "type " << type << ", beta " << beta;
    }
  }
}

TEST_P(Matmul, EmptyOnesLaunchNothingAndHonourSemaphores) {
  Buffer x = Alloc(q1, 64);
  tl_matmul no_batch = tl_matmul_make(TL_F32, 4, 4, 4, nullptr, nullptr, nullptr);
  no_batch.batch = 0;
  Submit(q1,
         NewList()
             .Matmul(tl_matmul_make(TL_F32, 0, 4, 4, nullptr, x, nullptr))
             .Matmul(tl_matmul_make(TL_F16, 4, 0, 4, x, nullptr, nullptr))
             .Matmul(no_batch),
         {{s, 1}}, {{t, 1}});
  EXPECT_EQ(Value(t), 0U);
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_EQ(Counters(q1).dispatches, 0U);
  EXPECT_EQ(Counters(q1).launches, 0U);
}

// llama.cpp#19697
TEST_P(Matmul, HalfPrecisionSumsMayPassTheLargestHalf) {
  Bytes row = Repeated(TL_F16, 256, 256);
  const Bytes back = Repeated(TL_F16, 255, -256);
  row.insert(row.end(), back.begin(), back.end());
  Buffer a = BufferOf(row), b = BufferOf(Repeated(TL_F16, 511, 64)), c = Alloc(q1, 2);
  Submit(q1, NewList().Matmul(tl_matmul_make(TL_F16, 1, 1, 511, a, b, c)));
  EXPECT_BYTES(Read(c), Repeated(TL_F16, 1, 16384));
}

TEST_P(Matmul, RandomOnesAlone) {
  for (int i = 0; i < (mode().gpu ? 60 : 12) && !HasFailure(); ++i) {
    Check(RandomProblem(random, kTypes[i % 3], mode().gpu ? 200 : 40));
  }
}

TEST_P(Matmul, RandomOnesOfEveryTypeTakeOneLaunchForEachType) {
  std::vector<Problem> problems;
  problems.reserve(24);
  for (int i = 0; i < 24; ++i) {
    problems.push_back(RandomProblem(random, kTypes[i % 3], mode().gpu ? 200 : 36));
  }
  EXPECT_EQ(CheckTogether(problems, 2), 2 * 3U);
}

// A table travels in one of three sizes of kernel parameter, or else in device memory. A list that
// is submitted again moves it there sooner.
using Tables = Matmul;
TL_INSTANTIATE(Tables, kWithPools | kAsync);

TEST_P(Tables, OfEverySizeGiveRightResults) {
  for (const tl_type type : kTypes) {
    for (const size_t count : {2, 30, 150, 330}) {
      std::vector<Problem> problems(count, Problem(type, 0, 0, 0));
      for (Problem &problem : problems) {
        problem = RandomProblem(random, type, random.OneIn(20) ? 40 : 4);
      }
      EXPECT_EQ(CheckTogether(problems, 2), 2U) << count << " problems";
    }
  }
}

// The planner picks larger tiles as a launch has more and deeper work.
using LargeMatmul = Matmul;
TL_INSTANTIATE(LargeMatmul, kOnGpu | kWithPools | kAsync);

TEST_P(LargeMatmul, EveryTileSizeInEveryLayout) {
  using Shapes = std::vector<std::array<uint64_t, 3>>;
  const Shapes f32 = {{136, 200, 2056}, {1000, 1016, 136}, {1400, 1528, 520}};
  const Shapes half = {{136, 200, 2056}, {712, 744, 136}, {1400, 1528, 520}, {2040, 2040, 1032}};
  for (const tl_type type : kTypes) {
    for (const auto &[m, n, k] : type == TL_F32 ? f32 : half) {
      for (unsigned layout = 0; layout < 4 && !HasFailure(); ++layout) {
        Check(Problem(type, m, n, k).Transpose(layout));
      }
      Problem odd = Problem(type, m - 1, n - 3, k - 5).Transpose(random.Below(8));
      odd.a.offset = odd.b.offset = odd.c.offset = 1;
      odd.output = random.OneIn(2) ? type : TL_F32;
      odd.beta = 0.5F;
      Check(odd);
    }
  }
}

TEST_P(LargeMatmul, RaggedGroups) {
  for (const tl_type type : kTypes) {
    for (const uint64_t largest : {100, 300, 600}) {
      std::vector<Problem> problems(40, Problem(type, 0, 0, 0));
      for (Problem &problem : problems) {
        problem = RandomProblem(random, type, largest);
      }
      // One launch for each family that can take the type: few rows, Hopper and tiled.
      EXPECT_LE(CheckTogether(problems), type == TL_F32 ? 1U : 3U);
    }
  }
}

// Each case spoils a matmul that exactly fills its buffers: A has 140 bytes, B 308 and C 220.
class MatmulRefusal : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) {
      a = Alloc(q1, 140);
      b = Alloc(q1, 308);
      c = Alloc(q1, 220);
      matmul = tl_matmul_make(TL_F32, 5, 11, 7, a, b, c);
    }
  }

  void TearDown() override {
    a.reset();
    b.reset();
    c.reset();
    DeviceTest::TearDown();
  }

  // Records `matmul`, checks that a refusal launches nothing, and makes `matmul` whole again.
  void ExpectRefused(tl_status status, std::initializer_list<const char *> fragments) {
    List list = NewList();
    EXPECT_TRUE(HasStatus(tl_list_matmul(list, &matmul), status, fragments));
    Execute(q1, list);
    EXPECT_EQ(Counters(q1).launches, 0U);
    matmul = tl_matmul_make(TL_F32, 5, 11, 7, a, b, c);
  }

  Buffer a, b, c;
  tl_matmul matmul = {};
};
TL_INSTANTIATE(MatmulRefusal, kWithPools | kAsync);

TEST_P(MatmulRefusal, ARangeOutsideItsBufferNamesTheOperandAndTheNumbers) {
  matmul.a.offset = 4;
  ExpectRefused(TL_OUT_OF_RANGE, {"A ", "140", "offset 4"});
  matmul.b.offset = 64;
  ExpectRefused(TL_OUT_OF_RANGE, {"B ", "308", "offset 64"});
  matmul.c.ld = 12;
  ExpectRefused(TL_OUT_OF_RANGE, {"C ", "236", "220"});
  matmul.a.layout = TL_TRANSPOSED;
  matmul.a.ld = 7;
  ExpectRefused(TL_OUT_OF_RANGE, {"A ", "188", "140"});
  matmul.batch = 2;
  matmul.a.stride = matmul.b.stride = 0;
  ExpectRefused(TL_OUT_OF_RANGE, {"C ", "440", "220"});
}

TEST_P(MatmulRefusal, SizesThatOverflow) {
  matmul.a.offset = UINT64_MAX - 3;
  ExpectRefused(TL_OUT_OF_RANGE, {"A "});
  matmul.a.ld = uint64_t{1} << 62;  // Four rows of it wrap to 0.
  ExpectRefused(TL_OUT_OF_RANGE, {"A "});
  matmul.c.ld = uint64_t{1} << 60;  // These wrap only as bytes.
  ExpectRefused(TL_OUT_OF_RANGE, {"C "});
  matmul.batch = 3;
  matmul.a.stride = 0;
  matmul.b.stride = uint64_t{1} << 63;
  ExpectRefused(TL_OUT_OF_RANGE, {"B "});
  for (uint64_t *extent : {&matmul.m, &matmul.n, &matmul.k, &matmul.batch}) {
    *extent += uint64_t{1} << 32;
    ExpectRefused(TL_OUT_OF_RANGE, {std::to_string(*extent).c_str()});
  }
}

TEST_P(MatmulRefusal, MalformedOperands) {
  matmul.b.buffer = nullptr;
  ExpectRefused(TL_INVALID_ARGUMENT, {"B"});
  matmul.k = 6;
  matmul.a.offset = 2;
  ExpectRefused(TL_INVALID_ARGUMENT, {"A", "offset", "2"});
  matmul.b.ld = 10;
  ExpectRefused(TL_INVALID_ARGUMENT, {"B", "10", "11"});
  matmul.struct_size = 8;
  ExpectRefused(TL_INVALID_ARGUMENT, {"struct_size"});
  EXPECT_STATUS(tl_list_matmul(NewList(), nullptr), TL_INVALID_ARGUMENT);
}

TEST_P(MatmulRefusal, TypesThatDoNotGoTogether) {
  matmul.b.type = TL_F16;
  ExpectRefused(TL_INVALID_ARGUMENT, {"B"});
  matmul.c.type = TL_BF16;
  ExpectRefused(TL_INVALID_ARGUMENT, {"C"});
  matmul.a.type = matmul.b.type = TL_F16;
  matmul.c.type = TL_BF16;
  ExpectRefused(TL_INVALID_ARGUMENT, {"C"});
  matmul.a.type = matmul.b.type = matmul.c.type = static_cast<tl_type>(3);
  ExpectRefused(TL_INVALID_ARGUMENT, {"type", "3"});
}

TEST_P(MatmulRefusal, AnOutputThatOverlapsAnInputOrItself) {
  matmul.a.buffer = c;
  ExpectRefused(TL_INVALID_ARGUMENT, {"overlap", "A", "C"});
  matmul.c.buffer = b;
  ExpectRefused(TL_INVALID_ARGUMENT, {"overlap", "B", "C"});
  for (const uint64_t stride : {0, 21}) {
    matmul.m = matmul.batch = 2;
    matmul.a.stride = matmul.b.stride = 0;
    matmul.c.stride = stride;
    ExpectRefused(TL_INVALID_ARGUMENT, {"overlap", "C"});
  }
}

}  // namespace
}  // namespace tl::test
