// The few-rows family, forced, against float64.
#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

// Pads the rows of A and B to the 16 bytes that the family needs. A single row has no padding.
Problem Aligned(tl_type type, uint64_t m, uint64_t n, uint64_t k, bool b_transposed) {
  Problem problem = Problem(type, m, n, k).Transpose(b_transposed ? 2 : 0);
  problem.a.row_padding = -k % 8;
  problem.b.row_padding = -(b_transposed ? k : n) % 8;
  return problem;
}

class FewRows : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) {
      return;
    }
    if (Info(device).compute_capability != 90) {
      GTEST_SKIP() << "the few-rows family needs sm_90";
    }
    options.kernels = TL_KERNELS_FEW_ROWS;
    Reopen();
  }

  // Runs the problems from one list, and gives the launches that it took. On the emulator, all but
  // `others` must go to this family, which encodes two tensor maps for each.
  uint64_t CheckTogether(const std::vector<Problem> &problems, uint64_t others = 0) {
    std::vector<Reference> references;
    std::vector<Buffer> outputs;
    List inputs = NewList(), work = NewList(), downloads = NewList();
    std::vector<Bytes> results(problems.size());
    for (size_t i = 0; i < problems.size(); ++i) {
      const Reference &reference = references.emplace_back(problems[i], random);
      Buffer a = Alloc(q1, reference.a().size()), b = Alloc(q1, reference.b().size());
      const Buffer &c = outputs.emplace_back(Alloc(q1, reference.c().size()));
      inputs.Upload(a, reference.a()).Upload(b, reference.b()).Upload(c, reference.c());
      work.Matmul(reference.Bind(a, b, c));
      downloads.Download(results[i], c);
    }
    Execute(q1, inputs);
    const uint64_t before = Counters(q1).launches;
    const uint64_t maps = tl_emulator_call_count("cuTensorMapEncodeTiled");
    Execute(q1, work);
    if (!mode().gpu) {
      EXPECT_EQ(tl_emulator_call_count("cuTensorMapEncodeTiled") - maps,
                2 * (problems.size() - others));
    }
    const uint64_t launches = Counters(q1).launches - before;
    Execute(q1, downloads);
    for (size_t i = 0; i < problems.size(); ++i) {
      EXPECT_TRUE(references[i].Check(results[i])) << "problem " << i;
    }
    return launches;
  }
};
TL_INSTANTIATE(FewRows, kAsync | kWithPools);

TEST_P(FewRows, EveryRowCountClassInBothLayoutsAtOddSizes) {
  for (const uint64_t m : {1, 9, 31, 64}) {
    for (const bool b_transposed : {false, true}) {
      Problem problem = Aligned(m % 3 ? TL_BF16 : TL_F16, m, 75, m == 1 ? 200 : 203, b_transposed);
      problem.output = b_transposed ? problem.input : TL_F32;
      problem.alpha = -0.5F;
      problem.beta = m < 31 ? 0 : 2;
      CheckTogether({problem});
    }
  }
}

TEST_P(FewRows, ALongKIsSplitAcrossACluster) {
  CheckTogether({Aligned(TL_BF16, 2, 21, 4099, true)});
  CheckTogether({Aligned(TL_F16, 2, 21, 4099, false)});
}

TEST_P(FewRows, WideTilesNeedNotBeAPowerOfTwo) {
  CheckTogether({Aligned(TL_BF16, 2, 9001, 9, true)});
  CheckTogether({Aligned(TL_F16, 2, 20011, 5, false)});
}

TEST_P(FewRows, UnequalMatmulsAndBatchesShareALaunch) {
  for (const size_t count : {2, 12}) {
    std::vector<Problem> problems;
    for (size_t i = 0; i < count; ++i) {
      problems.push_back(Aligned(TL_BF16, 1 + i, 301 - (23 * i), 8 + (5 * i), i % 2));
      problems.back().batch = 1 + (i % 3);
      problems.back().b.broadcast = i % 4 == 1;
      problems.back().alpha = count == 2 ? 1 : static_cast<float>(1 + i);
    }
    EXPECT_EQ(CheckTogether(problems), 1U);
  }
}

TEST_P(FewRows, WhatItCannotTakeGoesToAnotherFamily) {
  Problem misaligned = Aligned(TL_F16, 4, 16, 16, true);
  misaligned.b.offset = 1;
  for (const Problem &other :
       {misaligned, Aligned(TL_F16, 65, 16, 16, true), Problem(TL_F16, 8, 16, 16).Transpose(1)}) {
    EXPECT_EQ(CheckTogether({Aligned(TL_F16, 4, 16, 16, true), other}, 1), 2U);
  }
}

}  // namespace
}  // namespace tl::test
