// Pools under heavy traffic: sizes that keep changing, and very many small blocks.
#include <map>
#include <thread>

#include "tests/shim/pool/shim.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

class Traffic : public DeviceTest {
 protected:
  // Requests of two sizes take turns, so that the slabs of one never suit the other.
  void Request(tl_pool *pool, int request) {
    std::vector<Buffer> live;
    for (int i = 0; i < (request % 2 ? 2 : 6); ++i) {
      live.push_back(AllocIn(pool, q1, (request % 2 ? 60 : 20) * kMiB));
    }
  }

  void Serve(tl_pool *pool, int requests) {
    for (int request = 0; request < requests; ++request) {
      Request(pool, request);
    }
  }
};
TL_INSTANTIATE(Traffic, kOnEmulator | kAsync | kWithPools);

TEST_P(Traffic, ATrimAfterLongTrafficKeepsOnlyTheSlabOfASmallSurvivor) {
  const Pool pool = NewPool(device);
  Serve(pool, 600);
  const Buffer survivor = AllocIn(pool, q1, 2 * kMiB);
  TrimTo(pool, 0);
  EXPECT_LE(StatsOf(pool).reserved_bytes, 32 * kMiB);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(Traffic, ALargeBlockIsNotReusedWhileAnotherQueueUsesIt) {
  const Pool pool = NewPool(device);
  Serve(pool, 30);
  const Buffer kept = Alloc(q2, kUnit);
  Buffer x = AllocIn(pool, q1, 60 * kMiB);
  const uint64_t address = Address(x);
  Hold hold(q2);
  Submit(q2, NewList().Copy(kept, ViewOf(x, 0, kUnit)));
  x.reset();
  EXPECT_EQ(StatsOf(pool).pending_bytes, 60 * kMiB);
  EXPECT_NE(Address(AllocIn(pool, q1, 60 * kMiB)), address);
}

TEST_P(Traffic, AnAllocGoesOnWhenTheDriverRefusesASlab) {
  const Pool pool = NewPool(device);
  for (int request = 0; request < 30; ++request) {
    REQUIRE_OK(tl_emulator_fail_call("cuMemAllocFromPoolAsync", 1, 0));
    Request(pool, request);
  }
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  TrimTo(pool, 0);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
}

// Looking at a pool empties its size-class cache, so this looks seldom.
TEST_P(Traffic, RandomTrafficBesideManySmallBlocksStaysDisjointAndCounted) {
  constexpr uint64_t kLarge = 4;
  const Pool pool = NewPool(device);
  Serve(pool, 30);
  std::vector<Buffer> slots(5000);
  std::map<uint64_t, uint64_t> ends;
  uint64_t live_bytes = 0;
  for (uint64_t step = 0; step < 3 * slots.size(); ++step) {
    const uint64_t at =
        step < slots.size() ? step : random.Below(random.OneIn(20) ? kLarge : slots.size());
    if (tl_buffer *old = slots[at]) {
      ends.erase(Address(old));
      live_bytes -= Aligned(tl_buffer_size(old));
      REQUIRE_OK(random.OneIn(50) ? tl_buffer_declare_use(old, q2) : TL_OK);
      slots[at].reset();
    }
    const uint64_t size = random.Between(1, at < kLarge ? 40 * kMiB : 1U << random.Between(8, 14));
    slots[at] = AllocIn(pool, random.OneIn(100) ? q2 : q1, size);
    live_bytes += Aligned(size);
    const auto [range, is_new] = ends.emplace(Address(slots[at]), Address(slots[at]) + size);
    ASSERT_TRUE(is_new && (range == ends.begin() || std::prev(range)->second <= range->first));
    ASSERT_TRUE(std::next(range) == ends.end() || range->second <= std::next(range)->first);
    if (step % 2000 == 1999) {
      TrimTo(pool, 0);
      ASSERT_EQ(StatsOf(pool).live_bytes, live_bytes);
      ASSERT_STREQ(shim_pool_validate(pool), nullptr);
    }
  }
  slots.clear();
  TrimTo(pool, 0);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
}

TL_SUITE(ManyBlocks, kOnEmulator | kAsync);

TEST_P(ManyBlocks, OneThatAnotherQueueUsesStaysPending) {
  const Buffer kept = Alloc(q2, kUnit);
  std::vector<Buffer> live;
  for (int i = 0; i < 5000; ++i) {
    live.push_back(Alloc(q1, kUnit));
  }
  Hold hold(q2);
  Submit(q2, NewList().Copy(kept, live.back()));
  live.pop_back();
  EXPECT_EQ(Stats(device).pending_bytes, kUnit);
}

TEST_P(ManyBlocks, OneThatParkedWorkHeldBackIsCountedOnce) {
  std::vector<Buffer> live;
  for (int i = 0; i < 5000; ++i) {
    live.push_back(Alloc(q1, kUnit));
  }
  Submit(q2, NewList().Fill(live.back(), 1), {{s, 1}});
  Free(q1, live.back());
  REQUIRE_OK(tl_semaphore_fail(s, TL_ABORTED, "not needed"));
  EXPECT_ERROR(tl_queue_take_error(q2), TL_ABORTED, "not needed");
  EXPECT_EQ(Stats(device).live_bytes, 4999 * kUnit);
  EXPECT_STREQ(shim_pool_validate(tl_device_pool(device)), nullptr);
}

TEST_P(ManyBlocks, FreedOnesCountAsCachedAndJoinBeforeTheBudgetRefuses) {
  constexpr uint64_t kCount = 8192, kFreed = 64;
  const Pool pool = NewPool(device, kCount * kUnit);
  std::vector<Buffer> live;
  for (uint64_t i = 0; i < kCount; ++i) {
    live.push_back(AllocIn(pool, q1, kUnit));
  }
  for (uint64_t i = 0; i < kFreed; ++i) {
    live[i] = {};
  }
  const Buffer joined = AllocIn(pool, q2, kFreed * kUnit);
  live[200] = {};
  EXPECT_EQ(StatsOf(pool).cached_bytes, kUnit);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(ManyBlocks, ATrimReturnsASlabWhoseSmallBlocksAreAllPending) {
  const Pool pool = NewPool(device);
  const Buffer large = AllocIn(pool, q1, 20 * kMiB);
  Buffer a = AllocIn(pool, q1, kUnit), b = AllocIn(pool, q1, kUnit);
  const Queue q3 = MakeQueue(device);
  Hold first(q2), second(q3);
  Submit(q2, NewList().Fill(a, 1));
  Submit(q3, NewList().Fill(b, 1));
  a = {}, b = {};
  const uint64_t follows = tl_emulator_call_count("cuStreamWaitEvent");
  std::thread trimmer([&] { TrimTo(pool, 0); });
  while (tl_emulator_call_count("cuStreamWaitEvent") == follows) {
    std::this_thread::yield();
  }
  StatsOf(pool);  // This waits for the trim to have looked at both.
  first.Release(), second.Release();
  trimmer.join();
  EXPECT_EQ(StatsOf(pool).slab_bytes, 20 * kMiB);
}

TEST_P(ManyBlocks, ThoseThatAreFreedAreNoLeaks) {
  static uint64_t leaks;
  leaks = 0;
  options.on_leak = [](void *, const tl_leak *) { ++leaks; };
  Reopen();
  std::vector<Buffer> live;
  for (int i = 0; i < 5000; ++i) {
    live.push_back(Alloc(q1, 1));
  }
  live.resize(4990);
  live.push_back(Alloc(q1, 1));
  device.reset();
  EXPECT_EQ(leaks, live.size());
}

}  // namespace
}  // namespace tl::test
