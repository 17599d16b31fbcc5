// What a launch is allowed to do before the one in front of it has ended. The emulator overlaps
// nothing, so these read the launches' flags.
#include "tests/matmul/lists.h"
#include "tests/shim/launches/shim.h"
#include "tests/support/elastic.h"

namespace tl::test {
namespace {

class Overlap : public ListTest {
 protected:
  void SetUp() override {
    ListTest::SetUp();
    for (Buffer *buffer : {&x, &y, &weights, &other}) {
      *buffer = BufferOf(All(1));
    }
  }

  void TearDown() override {
    for (Buffer *buffer : {&x, &y, &weights, &other}) {
      buffer->reset();
    }
    ListTest::TearDown();
  }

  // Two links that follow each other.
  tl_matmul There(tl_buffer *factor) const { return Product(y, x, factor); }
  tl_matmul Back(tl_buffer *factor) const { return Product(x, y, factor); }

  std::string Letters(tl_list *list) {
    shim_watch_launches();
    Execute(q1, list);
    return shim_watched_launches();
  }

  Buffer x, y, weights, other;
};
TL_INSTANTIATE(Overlap, kOnEmulator | kAsync | kWithPools);

TEST_P(Overlap, WeightsAreSettledBehindAListsFirstMatmulAtEverySubmission) {
  List list = NewList();
  list.Fill(other, 0).Matmul(There(weights)).Matmul(Back(weights)).Matmul(There(weights));
  for (int round = 0; round < kWarm && !Counters(q1).graphs; ++round) {
    EXPECT_EQ(Letters(list), "wss") << round;
  }
  EXPECT_EQ(Counters(q1).graphs, 1U);
}

TEST_P(Overlap, CommandsOnOtherBuffersLeaveThemSettled) {
  List list = NewList();
  Chain(list, y, x, weights);
  EXPECT_EQ(Letters(list.Copy(x, y).Matmul(There(weights))), "wssss");
}

TEST_P(Overlap, NoneThatTheListWritesIsSettled) {
  EXPECT_EQ(Letters(NewList().Matmul(Product(other, x, weights)).Matmul(There(other))), "ww");
  const Buffer corner = ViewOf(other, 0, 4);
  EXPECT_EQ(
      Letters(NewList().Matmul(There(weights)).Copy(corner, ViewOf(y, 0, 4)).Matmul(Back(other))),
      "ww");

  // One such B is enough for its whole batch.
  const Buffer z = Alloc(q1, kMatrix);
  EXPECT_EQ(
      Letters(
          NewList().Matmul(There(weights)).Matmul(Back(weights)).Matmul(Product(z, weights, y))),
      "ww");
}

TEST_P(Overlap, NorIsATemporaryOrAWrittenParameter) {
  List list = NewList();
  const Buffer temporary = list.Alloc(kMatrix), parameter = Parameter(list);
  list.Matmul(Product(temporary, x, weights)).Matmul(Product(parameter, x, temporary));
  list.Matmul(There(parameter)).Free(temporary);
  Bind(list, parameter, other);
  EXPECT_EQ(Letters(list), "www");
}

// The kernels get the product of the transposes.
TEST_P(Overlap, WithATransposedCItIsAThatMustBeUnwritten) {
  tl_matmul written_a = Product(x, y, weights), written_b = Product(x, weights, y);
  written_a.c.layout = written_b.c.layout = TL_TRANSPOSED;
  EXPECT_EQ(Letters(NewList().Matmul(There(weights)).Matmul(written_a)), "ww");
  EXPECT_EQ(Letters(NewList().Matmul(There(weights)).Matmul(written_b)), "ws");
}

TEST_P(Overlap, ACommandWithoutRangesUnsettlesOnlyTheNextBatch) {
  const Pool pool = NewElasticPool(device);
  const Buffer growable = Growable(pool, q1, kPage);
  for (const bool resizes : {false, true}) {
    List list = NewList();
    list.Matmul(There(weights));
    ASSERT_OK(resizes ? tl_list_resize(list, growable, 1) : tl_list_delay(list, 1));
    list.Fill(other, 0).Matmul(Back(weights)).Matmul(There(weights));
    EXPECT_EQ(Letters(list), "wws") << resizes;
  }
}

TEST_P(Overlap, OnlyTheFirstLaunchOfABatchWaits) {
  const tl_matmul halves = tl_matmul_make(TL_F16, kSide, kSide, kSide, weights, weights, other);
  List list = NewList();
  list.Matmul(There(weights)).Matmul(halves).Matmul(Back(weights)).Matmul(halves);
  EXPECT_EQ(Letters(list), "wjsb");
}

TEST_P(Overlap, EveryThirtySecondLaunchFindsTheCardEmpty) {
  List list = NewList();
  list.Matmul(There(weights));
  std::string letters;
  for (int round = 0; round < 64; ++round) {
    letters += Letters(list);
  }
  const std::string period = std::string(31, 'w') + "W";
  EXPECT_EQ(letters, period + period);
}

TEST_P(Overlap, LaunchesOfOneBatchStillRunSideBySideThen) {
  List list = NewList();
  list.Matmul(There(weights));
  list.Matmul(tl_matmul_make(TL_F16, kSide, kSide, kSide, weights, weights, other));
  for (int round = 1; round <= 32; ++round) {
    EXPECT_EQ(Letters(list), round % 16 ? "wj" : "Wj") << round;
  }
}

// The 32nd, 64th and 96th launches are the second, first and last of their batches.
TEST_P(Overlap, ItIsTheFirstOfItsBatchThatWaitsWhereverTheThirtySecondFalls) {
  const Buffer third = Alloc(q1, kMatrix);
  List list = NewList();
  list.Matmul(There(weights));
  list.Matmul(tl_matmul_make(TL_F16, kSide, kSide, kSide, weights, weights, other));
  list.Matmul(tl_matmul_make(TL_BF16, kSide, kSide, kSide, weights, weights, third));
  for (int round = 1; round <= 33; ++round) {
    EXPECT_EQ(Letters(list), round == 11 || round == 22 || round == 32 ? "Wjj" : "wjj") << round;
  }
}

TEST_P(Overlap, ALaunchReadsItsTableOnlyAfterTheUpload) {
  List list = NewList();
  std::vector<Buffer> outputs;
  for (int i = 0; i < 20; ++i) {
    outputs.push_back(Alloc(q1, kMatrix));
    list.Matmul(Product(outputs.back(), x, weights));
  }
  // The table moves to device memory at the second submission.
  for (const char *expected : {"w", "W", "w"}) {
    EXPECT_EQ(Letters(list), expected);
  }
}

}  // namespace
}  // namespace tl::test
