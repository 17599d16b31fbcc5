// Grouped and gated matmuls in every family, against float64.
#include <climits>

#include "tests/matmul/family.h"

namespace tl::test {
namespace {

class Grouped : public Family {
 protected:
  // Two in three are aligned, as the Hopper kernel needs.
  Problem Draw(size_t number, uint64_t largest) {
    return WithEpilogue(RandomProblem(random, kTypes[number % 3], largest));
  }

  Problem MostlyAligned(Problem problem) { return random.OneIn(3) ? problem : problem.Align(); }
};
INSTANTIATE_TEST_SUITE_P(, Grouped, testing::ValuesIn(kGeneralTargets),
                         testing::PrintToStringParamName());

TEST_P(Grouped, RandomGroupsWithEveryEpilogue) {
  std::vector<Problem> problems;
  for (size_t i = 0; i < 36; ++i) {
    problems.push_back(MostlyAligned(WithGroups(Draw(i, gpu() ? 200 : 40), random.Between(1, 12))));
  }
  CheckEach(problems);
}

TEST_P(Grouped, RandomGatesWithAndWithoutGroups) {
  std::vector<Problem> problems;
  for (size_t i = 0; i < 36; ++i) {
    const Problem gated =
        WithGate(Draw(i, gpu() ? 160 : 30), i % 2 ? TL_GATE_CONCATENATED : TL_GATE_INTERLEAVED);
    problems.push_back(MostlyAligned(i % 4 < 2 ? gated : WithGroups(gated, random.Between(1, 6))));
  }
  CheckEach(problems);
}

TEST_P(Grouped, ShareAListWithPlainMatmuls) {
  std::vector<Problem> problems = RandomProblems(6, 40);
  problems[1] = WithGroups(problems[1], 3).Align();
  problems[4] = WithGate(problems[4], TL_GATE_CONCATENATED).Align();
  CheckTogether(problems);
}

TEST_P(Grouped, ThousandsOfGroups) {
  for (const size_t groups : {127, 128, 129, 1024, 2500}) {
    CheckEach({WithGroups(Problem(kTypes[groups % 3], 700, 16, 8).Transpose(2), groups)});
  }
}

TEST_P(Grouped, WrongOffsetsAreClamped) {
  const std::vector<int32_t> wrong[] = {
      {-1, INT_MIN, 0}, {INT_MAX, 5, 7}, {30, 10, 50, -4, 71, 70, 200}, {0}, {71}};
  for (const tl_type type : kTypes) {
    std::vector<Problem> problems;
    for (const std::vector<int32_t> &offsets : wrong) {
      problems.emplace_back(type, 70, 24, 16).offsets = offsets;
    }
    Problem &noise = problems.emplace_back(type, 300, 8, 8);
    for (int i = 0; i < 300; ++i) {
      noise.offsets.push_back(
          static_cast<int32_t>(random.OneIn(3) ? -random.Below(INT_MAX) : random.Below(i + 9)));
    }
    CheckEach(problems);
  }
}

// The list writes the offsets itself, and is replayed as a graph.
TEST_P(Grouped, OneListServesEveryStep) {
  constexpr uint64_t kRows = 150, kSide = 64;
  const Buffer a = BufferOf(Repeated(TL_BF16, kRows * kSide, 1));
  const Buffer b = BufferOf(
      Matrix(TL_BF16, 2 * kSide, kSide, [](uint64_t row, uint64_t) { return 1 + row / kSide; }));
  const Buffer c = Alloc(queue, kRows * kSide * 2), given = Alloc(queue, 8),
               offsets = Alloc(queue, 8);
  tl_matmul matmul = tl_matmul_make(TL_BF16, kRows, kSide, kSide, a, b, c);
  matmul.groups = {offsets, 0, 2, 0};
  List step(device);
  step.Fill(c, 0).Copy(offsets, given).Matmul(matmul);
  for (int round = 0; round < 2 * kRoundsToReplay; ++round) {
    const uint32_t first = random.Below(kRows),
                   ends[] = {first, static_cast<uint32_t>(random.Between(first, kRows))};
    Bytes bytes(sizeof ends);
    std::memcpy(bytes.data(), ends, sizeof ends);
    Submit(queue, List(device).Upload(given, bytes));
    Submit(queue, step);
    EXPECT_BYTES(Read(c), Matrix(TL_BF16, kRows, kSide, [&](uint64_t row, uint64_t) {
                   return row < ends[0] ? kSide : row < ends[1] ? 2 * kSide : 0;
                 }));
  }
  EXPECT_GT(Counters(queue).graphs, 0U);
}

TEST_P(Grouped, BadDescriptionsAreRefused) {
  const Buffer x = Alloc(queue, 4096), y = Alloc(queue, 4096);
  const tl_matmul plain = tl_matmul_make(TL_F32, 4, 4, 4, x, x, y);
  const List list(device);
  const auto record = [&](auto change) {
    tl_matmul matmul = plain;
    change(matmul);
    return tl_list_matmul(list, &matmul);
  };
  EXPECT_ERROR(record([](tl_matmul &m) { m.groups.count = 2; }), TL_INVALID_ARGUMENT,
               "groups.buffer is NULL");
  EXPECT_ERROR(record([&](tl_matmul &m) {
                 m.groups = {x, 4092, 2, 0};
               }),
               TL_OUT_OF_RANGE, "offsets");
  EXPECT_ERROR(record([&](tl_matmul &m) {
                 m.groups = {x, 2, 2, 0};
               }),
               TL_INVALID_ARGUMENT, "offsets");
  EXPECT_ERROR(record([&](tl_matmul &m) { m.groups = {x, 0, 65, 0}; }), TL_OUT_OF_RANGE, "B needs");
  EXPECT_ERROR(record([&](tl_matmul &m) {
                 m.groups = {y, 0, 2, 0};
               }),
               TL_INVALID_ARGUMENT, "overlaps the array of offsets");
  EXPECT_ERROR(record([&](tl_matmul &m) {
                 m.groups = {x, 0, 2, 0}, m.batch = 2;
               }),
               TL_INVALID_ARGUMENT, "batch of 1");
  EXPECT_ERROR(record([](tl_matmul &m) { m.gate.gating = TL_GATE_INTERLEAVED, m.n = 3; }),
               TL_INVALID_ARGUMENT, "even");
  EXPECT_ERROR(record([](tl_matmul &m) { m.gate.gating = TL_GATE_INTERLEAVED, m.beta = 1; }),
               TL_INVALID_ARGUMENT, "beta of 0");
  EXPECT_ERROR(record([](tl_matmul &m) { m.gate.reserved = 1; }), TL_INVALID_ARGUMENT, "reserved");
  EXPECT_ERROR(record([](tl_matmul &m) { m.activation = TL_ACTIVATION_CLAMPED_SILU; }),
               TL_INVALID_ARGUMENT, "gate");
  Execute(queue, list);
  EXPECT_EQ(Counters(queue).launches, 0U);
}

}  // namespace
}  // namespace tl::test
