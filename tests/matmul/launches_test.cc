// What the planner's launches ask of the driver. The emulator runs each kernel whole and adds in
// one order, so results there cannot show it.
#include "tests/matmul/lists.h"

namespace tl::test {
namespace {

class Launches : public ListTest {
 protected:
  uint64_t CallsOf(const char *call, tl_list *list) {
    const uint64_t before = tl_emulator_call_count(call);
    Execute(q1, list);
    return tl_emulator_call_count(call) - before;
  }

  List Independent(uint64_t count, tl_buffer *results, tl_buffer *input) {
    List list = NewList();
    for (uint64_t i = 0; i < count; ++i) {
      tl_matmul matmul = Product(results, input, input);
      matmul.c.offset = i * kMatrix;
      list.Matmul(matmul);
    }
    return list;
  }
};
TL_INSTANTIATE(Launches, kOnEmulator | kAsync | kWithPools);

// With so short a k there is no cluster, so only an overlap takes cuLaunchKernelEx.
TEST_P(Launches, DependentMatmulsOverlapOneByOneAndInAGraph) {
  const Buffer two = BufferOf(All(2)), y = Alloc(q1, kMatrix);
  List list = NewList();
  Chain(list, y, two, two);
  EXPECT_EQ(CallsOf("cuLaunchKernelEx", list), 4U);
  uint64_t edges = 0;
  for (int round = 0; round < kWarm; ++round) {
    edges += CallsOf("cuGraphAddDependencies", list);
  }
  EXPECT_EQ(edges, 3U);
}

// A kernel reads its table before it waits for the one in front of it.
TEST_P(Launches, OnlyTheOneBehindItsTablesUploadDoesNotOverlap) {
  const Buffer two = BufferOf(All(2)), results = Alloc(q1, 40 * kMatrix);
  const List list = Independent(40, results, two);
  EXPECT_EQ(CallsOf("cuLaunchKernelEx", list), 1U);
  EXPECT_EQ(CallsOf("cuLaunchKernelEx", list), 0U);
  EXPECT_EQ(CallsOf("cuLaunchKernelEx", list), 1U);
}

// Alone, the first takes the few-rows kernel, which cannot take the second.
TEST_P(Launches, WithBatchInvarianceAMatmulKeepsItsFamilyAmongOthers) {
  for (const bool invariant : {false, true}) {
    options.flags |= invariant ? TL_DEVICE_BATCH_INVARIANT : 0;
    Reopen();
    const Buffer ones = BufferOf(Repeated(TL_BF16, 8 * 512, 1));
    const Buffer x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
    Execute(q1, NewList()
                    .Matmul(tl_matmul_make(TL_BF16, 1, 8, 512, ones, ones, x))
                    .Matmul(tl_matmul_make(TL_BF16, 3, 3, 3, ones, ones, y)));
    EXPECT_EQ(Counters(q1).launches, invariant ? 2U : 1U);
  }
}

TEST_P(Launches, DeepAndShallowMatmulsOfSomeSizeGetTilesOfTheirOwn) {
  const Buffer ones = BufferOf(Repeated(TL_F32, 8 * 4096, 1));
  const Buffer deep = Alloc(q1, kMatrix), shallow = Alloc(q1, 2048 * 1024 * sizeof(float));
  Execute(q1, NewList()
                  .Matmul(tl_matmul_make(TL_F32, 8, 8, 4096, ones, ones, deep))
                  .Matmul(tl_matmul_make(TL_F32, 2048, 1024, 1, ones, ones, shallow)));
  EXPECT_EQ(Counters(q1).launches, 2U);
  EXPECT_BYTES(Read(deep), All(4096));
  EXPECT_BYTES(Read(shallow), Repeated(TL_F32, 2048 * 1024, 1));
}

}  // namespace
}  // namespace tl::test
