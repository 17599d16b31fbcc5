// What a pool does for heavy traffic: merged slabs, and shelves of small blocks.
#include <map>
#include <thread>

#include "tests/shim/pool/shim.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

class Merging : public DeviceTest {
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

  uint64_t SlabsTakenBy(tl_pool *pool, int requests) {
    const uint64_t before = tl_emulator_call_count("cuMemAllocFromPoolAsync");
    Serve(pool, requests);
    return tl_emulator_call_count("cuMemAllocFromPoolAsync") - before;
  }
};
TL_INSTANTIATE(Merging, kOnEmulator | kAsync | kWithPools);

TEST_P(Merging, SettledTrafficEndsTheDriverCallsAndReservesNoMore) {
  const Pool pool = NewPool(device);
  EXPECT_GT(SlabsTakenBy(pool, 20), 20U);
  const uint64_t reserved = StatsOf(pool).peak_reserved_bytes;
  Serve(pool, 300);
  EXPECT_EQ(SlabsTakenBy(pool, 20), 0U);
  EXPECT_EQ(StatsOf(pool).peak_reserved_bytes, reserved);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  EXPECT_EQ(TrimTo(pool, 0), reserved);
}

TEST_P(Merging, TrafficThatOutgrowsTheSlabIsStillServed) {
  const Pool pool = NewPool(device);
  Serve(pool, 300);
  {
    const Buffer inside = AllocIn(pool, q1, 100 * kMiB), beyond = AllocIn(pool, q1, 100 * kMiB);
    EXPECT_GE(
        std::max(Address(inside), Address(beyond)) - std::min(Address(inside), Address(beyond)),
        100 * kMiB);
    EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  }
  Serve(pool, 700);
  EXPECT_EQ(SlabsTakenBy(pool, 20), 0U);
  EXPECT_EQ(StatsOf(pool).live_bytes, 0U);
}

TEST_P(Merging, APoolWithABudgetKeepsItsSlabsApart) {
  const Pool pool = NewPool(device, 1024 * kMiB);
  Serve(pool, 300);
  const Buffer small = AllocIn(pool, q1, 20 * kMiB);
  TrimTo(pool, 0);
  EXPECT_EQ(StatsOf(pool).slab_bytes, 20 * kMiB);
}

TEST_P(Merging, AnotherQueueGetsTheSlabsIdleBytesWhenTheDeviceIsFull) {
  const Pool pool = NewPool(device);
  Serve(pool, 300);
  const Buffer pin = AllocIn(pool, q1, 20 * kMiB);
  TrimTo(pool, 0);
  const uint64_t slab = StatsOf(pool).slab_bytes;
  ASSERT_GE(slab, 120 * kMiB);
  REQUIRE_OK(tl_emulator_fail_call("cuMemAllocFromPoolAsync", 1, 0));
  const Buffer other = AllocIn(pool, q2, 100 * kMiB);
  EXPECT_EQ(StatsOf(pool).slab_bytes, slab);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(Merging, ABlockOfTheSlabIsNotReusedWhileAnotherQueueUsesIt) {
  const Pool pool = NewPool(device);
  Serve(pool, 300);
  const Buffer kept = Alloc(q2, kUnit);
  Buffer x = AllocIn(pool, q1, 60 * kMiB);
  const uint64_t address = Address(x);
  Hold hold(q2);
  Submit(q2, NewList().Copy(kept, ViewOf(x, 0, kUnit)));
  x.reset();
  EXPECT_EQ(StatsOf(pool).pending_bytes, 60 * kMiB);
  EXPECT_NE(Address(AllocIn(pool, q1, 60 * kMiB)), address);
}

TEST_P(Merging, AnAllocGoesOnWhenTheDriverRefusesTheSlab) {
  const Pool pool = NewPool(device);
  // The first call of each request fails, so one of those is for the merged slab.
  for (int request = 0; request < 300; ++request) {
    REQUIRE_OK(tl_emulator_fail_call("cuMemAllocFromPoolAsync", 1, 0));
    Request(pool, request);
  }
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  TrimTo(pool, 0);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
}

// Looking at a pool empties its shelves, so this looks seldom.
TEST_P(Merging, RandomTrafficBesideManySmallBlocksStaysDisjointAndCounted) {
  constexpr uint64_t kLarge = 4;
  const Pool pool = NewPool(device);
  Serve(pool, 300);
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
