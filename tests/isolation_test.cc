// One queue's backlog, stall or transfer must not cost the others time, threads or memory.
#include <filesystem>
#include <future>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Backlogs, kOnEmulator);

TEST_P(Backlogs, ReuseWhatTheirDroppedReferencesFree) {
  machine.memory_bytes = 256 * kMiB;
  Reopen();
  Submit(q1, nullptr, {{s, 1}});
  for (int i = 0; i < 4; ++i) {
    List list = NewList();
    const Buffer x = list.Alloc(100 * kMiB);
    Submit(q1, list);
  }
  Signal(s, 1);
  EXPECT_OK(tl_queue_finish(q1, kTimeout));
}

class Stalls : public DeviceTest {
 protected:
  // Leaves as much pinned memory as lists can take behind held streams.
  void ExhaustPinnedMemory() {
    for (const uint64_t size : {64 * kKiB, 8 * kKiB, 2 * kKiB}) {
      for (int i = 0; i < 40; ++i) {
        hoards.push_back(MakeQueue(device));
        holds.push_back(std::make_unique<Hold>(hoards.back()));
        Submit(hoards.back(), NewList().Upload(Alloc(hoards.back(), size), Filled(size, 1)));
      }
    }
  }

  void TearDown() override {
    holds.clear();
    hoards.clear();
    DeviceTest::TearDown();
  }

  std::vector<Queue> hoards;
  std::vector<std::unique_ptr<Hold>> holds;
};
TL_INSTANTIATE(Stalls, kOnEmulator | kAsync | kWithPools);

TEST_P(Stalls, ThatHoldPinnedMemoryDelayNoOtherQueuesTablesOrTransfers) {
  options.pinned_limit = kMiB;
  Reopen();
  ExhaustPinnedMemory();
  constexpr uint64_t kCount = 500;
  const Buffer a = BufferOf(FromFloats({3}));
  const Buffer c = Alloc(q2, kCount * 4);
  List list = NewList();
  for (uint64_t i = 0; i < kCount; ++i) {
    tl_matmul matmul = tl_matmul_make(TL_F32, 1, 1, 1, a, a, c);
    matmul.c.offset = i * 4;
    list.Matmul(matmul);
  }
  Execute(q2, list);
  EXPECT_EQ(ToFloats(Read(c)), std::vector<float>(kCount, 9));
}

TEST_P(Stalls, KeepEachOfManySignalsInFlightOnItsOwnEvent) {
  Hold first(q2);
  Submit(q2, NewList().Slow(), {}, {{t, 1}});
  Hold hold(q1);
  for (uint64_t value = 1; value <= 200; ++value) {
    Submit(q1, nullptr, value == 101 ? Points{{t, 1}} : Points{}, {{s, value}});
  }
  EXPECT_EQ(Value(s), 0U);
  hold.Release();
  Wait(s, 100);
  EXPECT_EQ(Value(s), 100U);
}

size_t ThreadCount() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return std::distance(begin(tasks), end(tasks));
}

TEST_P(Stalls, StartOneThreadForAllOfAQueuesTransfers) {
  const Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  const Buffer x = BufferOf(Filled(4, 7));
  std::vector<Bytes> results(100);
  Hold hold(queue);
  const size_t before = ThreadCount();
  for (Bytes &result : results) {
    Submit(queue, NewList().Download(result, x));
  }
  EXPECT_LE(ThreadCount(), before + 2);
  hold.Release();
  Finish(queue);
  EXPECT_EQ(results, std::vector<Bytes>(100, Filled(4, 7)));
}

TL_SUITE(LegacyThreads, kOnEmulator | kLegacySync | kWithPools);

TEST_P(LegacyThreads, NeverParkBehindEachOthersTransfersAndFinishKeepsItsTimeout) {
  const Buffer x = BufferOf(Filled(4, 1));
  Bytes first, second;
  Hold hold(q1);
  const uint64_t polls = tl_emulator_call_count("cuEventQuery");
  auto a =
      std::async(std::launch::async, [&] { Submit(q1, NewList().Fill(x, 2).Download(first, x)); });
  while (tl_emulator_call_count("cuEventQuery") < polls + 20) {
    std::this_thread::yield();
  }
  EXPECT_EQ(tl_queue_finish(q1, kMillisecond), TL_TIMEOUT);
  auto b = std::async(std::launch::async, [&] {
    Submit(q1, NewList().Fill(x, 3).Download(second, x), {}, {{t, 1}});
    return Value(t);
  });
  EXPECT_EQ(b.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  hold.Release();
  EXPECT_EQ(b.get(), 1U);
  a.get();
  EXPECT_BYTES(first, Filled(4, 2));
  EXPECT_BYTES(second, Filled(4, 3));
}

}  // namespace
}  // namespace tl::test
