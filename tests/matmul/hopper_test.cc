// What the Hopper family takes, and what it leaves to the others.
#include "tests/matmul/family.h"
#include "tests/shim/paths/shim.h"

namespace tl::test {
namespace {

class Hopper : public Family {
 protected:
  // Runs the problems from one list, twice, and gives the path of its last launch.
  std::string Check(const std::vector<Problem> &problems, uint64_t launches) {
    const uint64_t before = Counters(queue).launches;
    CheckTogether(problems);
    EXPECT_EQ(Counters(queue).launches - before, 2 * launches);
    return shim_take_path();
  }

  void CheckInOneLaunch(const std::vector<Problem> &problems) {
    EXPECT_EQ(Check(problems, 1).find("hopper"), 0U);
  }
};
INSTANTIATE_TEST_SUITE_P(, Hopper,
                         testing::Values(Target{false, TL_KERNELS_HOPPER},
                                         Target{false, TL_KERNELS_FEW_ROWS},
                                         Target{true, TL_KERNELS_HOPPER},
                                         Target{true, TL_KERNELS_FEW_ROWS}),
                         testing::PrintToStringParamName());

TEST_P(Hopper, OutputsThatNoMapCanStore) {
  Problem wide(TL_BF16, 64, 72, 24), added = wide, shifted = wide;
  wide.output = TL_F32;
  added.alpha = 0.5F;
  added.beta = -2;
  shifted.c.offset = 1;
  CheckInOneLaunch({wide, added, shifted, Problem(TL_BF16, 64, 67, 24).Align()});
}

TEST_P(Hopper, StridedAndBroadcastBatches) {
  Problem strided(TL_F16, 40, 72, 16);
  strided.batch = 3;
  strided.a.entry_padding = strided.c.entry_padding = 8;
  Problem one_a = strided, one_b = strided;
  one_a.a.broadcast = one_b.b.broadcast = true;
  CheckInOneLaunch({strided, one_a, one_b});
}

TEST_P(Hopper, UnequalMatmulsShareALaunchAndTableMemoryServesOtherMapsLater) {
  for (const uint64_t count : {2, 12, 11, 7}) {
    std::vector<Problem> problems;
    for (uint64_t i = 0; i < count; ++i) {
      problems.push_back(Problem(TL_BF16, 2 + 4 * i + count, 301 - 23 * i, 8 + 5 * i)
                             .Transpose(i % 2 * 2)
                             .Align());
      problems.back().batch = 1 + i % 3;
      problems.back().b.broadcast = i % 4 == 1;
      problems.back().alpha = count == 2 ? 1 : static_cast<float>(1 + i);
    }
    CheckInOneLaunch(problems);
  }
}

// The last block of a cluster gets less of either k.
TEST_P(Hopper, ALongKIsSplit) {
  const std::string path = Check(
      {Problem(TL_BF16, 13, 72, 16387).Transpose(2).Align(), Problem(TL_BF16, 60, 8, 4200).Align()},
      1);
  EXPECT_EQ(path.find("hopper"), 0U);
  EXPECT_EQ(path.find("x1 width"), std::string::npos) << path;
}

TEST_P(Hopper, WhatItCannotTakeGoesToAnotherFamily) {
  const Problem taken(TL_F16, 16, 16, 16);
  std::vector<Problem> others = {taken, Problem(TL_F16, 16, 16, 12), Problem(TL_F32, 16, 16, 16)};
  others[0].b.offset = 4;
  if (GetParam().family == TL_KERNELS_FEW_ROWS) {
    others.emplace_back(TL_F16, 65, 16, 16);
    others.push_back(Problem(TL_F16, 8, 16, 16).Transpose(1));
  }
  for (const Problem &other : others) {
    EXPECT_EQ(Check({taken, other}, 2).find("tiles="), 0U) << other.Describe();
  }
}

}  // namespace
}  // namespace tl::test
