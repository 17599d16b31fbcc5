// The Hopper kernel family, forced, against float64.
#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

// Pads the rows of every operand to the 16 bytes that a tensor map needs.
Problem Aligned(Problem problem) {
  const auto pad = [](Placement &placement, uint64_t rows, uint64_t columns) {
    placement.row_padding = -(placement.layout == TL_ROW_MAJOR ? columns : rows) % 8;
  };
  pad(problem.a, problem.m, problem.k);
  pad(problem.b, problem.k, problem.n);
  pad(problem.c, problem.m, problem.n);
  return problem;
}

class Hopper : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) {
      return;
    }
    tl_device_info info = Sized<tl_device_info>();
    ASSERT_OK(tl_device_get_info(device, &info));
    if (info.compute_capability != 90) {
      GTEST_SKIP() << "the card is not sm_90";
    }
    options.kernels = TL_KERNELS_HOPPER;
    Reopen();
  }

  // Runs the problems from one list. On the emulator, that must encode `maps` tensor maps.
  void Check(const std::vector<Problem> &problems, uint64_t maps) {
    std::vector<Reference> references;
    std::vector<Buffer> outputs;
    List inputs = NewList(), work = NewList();
    references.reserve(problems.size());
    for (const Problem &problem : problems) {
      const Reference &reference = references.emplace_back(problem, random);
      Buffer a = Alloc(q1, reference.a().size()), b = Alloc(q1, reference.b().size());
      Buffer &c = outputs.emplace_back(Alloc(q1, reference.c().size()));
      inputs.Upload(a, reference.a()).Upload(b, reference.b()).Upload(c, reference.c());
      work.Matmul(reference.Bind(a, b, c));
    }
    const uint64_t before = tl_emulator_call_count("cuTensorMapEncodeTiled");
    Submit(q1, inputs);
    Submit(q1, work);
    for (size_t i = 0; i < problems.size(); ++i) {
      EXPECT_TRUE(references[i].Check(Read(outputs[i]))) << problems[i].Describe();
    }
    if (!mode().gpu) {
      EXPECT_EQ(tl_emulator_call_count("cuTensorMapEncodeTiled") - before, maps);
    }
  }
};
TL_INSTANTIATE(Hopper, kAsync | kWithPools);

TEST_P(Hopper, EveryLayoutWithRaggedEdges) {
  for (const tl_type type : {TL_F16, TL_BF16}) {
    for (unsigned layout = 0; layout < 4; ++layout) {
      Check({Aligned(Problem(type, 131, 200, 70).Transpose(layout))}, 3);
    }
  }
}

TEST_P(Hopper, OutputsThatNoMapCanStore) {
  Problem wide(TL_BF16, 70, 72, 24), added = wide, shifted = wide;
  wide.output = TL_F32;
  added.alpha = 0.5F;
  added.beta = -2;
  shifted.c.offset = 1;
  Check({wide, added, shifted, Aligned(Problem(TL_BF16, 70, 67, 24))}, 8);
}

TEST_P(Hopper, StridedAndBroadcastBatches) {
  Problem strided(TL_F16, 40, 72, 16);
  strided.batch = 3;
  strided.a.entry_padding = strided.c.entry_padding = 8;
  Problem one_a = strided, one_b = strided;
  one_a.a.broadcast = one_b.b.broadcast = true;
  Check({strided, one_a, one_b}, 9);
}

TEST_P(Hopper, TableMemoryServesOtherMapsLater) {
  for (uint64_t round = 0; round < 3; ++round) {
    std::vector<Problem> problems;
    for (uint64_t i = 0; i < 7; ++i) {
      problems.push_back(Aligned(Problem(TL_BF16, 2 + 29 * i + round, 8 * (9 - i), 90 - 11 * i)
                                     .Transpose((i + round) % 4)));
    }
    Check(problems, 21);
  }
}

// These have more tiles than the card has blocks, which makes wide tiles and pairs pay.
TEST_P(Hopper, BlocksTakeSeveralTiles) {
  Problem wide(TL_BF16, 2, 344, 130), tall(TL_BF16, 2200, 8, 8);
  wide.batch = 131;
  wide.b.broadcast = true;
  tall.batch = 9;
  Check({Aligned(wide)}, 3);
  Check({tall}, 3);
}

// Blocks that divide k store C without a map. The last of them get little of the shorter k, or
// none.
TEST_P(Hopper, ALongKIsSplitUnlessResultsMustBeInvariant) {
  const std::vector<Problem> problems = {Aligned(Problem(TL_BF16, 13, 72, 4099).Transpose(2)),
                                         Aligned(Problem(TL_BF16, 130, 8, 70))};
  Check(problems, 4);
  options.flags |= TL_DEVICE_BATCH_INVARIANT;
  Reopen();
  Check(problems, 6);
}

TEST_P(Hopper, LeavesOtherFamiliesWhatAMapCannotDescribe) {
  Problem shifted(TL_F16, 16, 16, 16);
  shifted.b.offset = 4;
  Check({shifted, Problem(TL_F16, 16, 16, 12), Problem(TL_F32, 16, 16, 16),
         Problem(TL_F16, 16, 16, 16)},
        3);
}

}  // namespace
}  // namespace tl::test
