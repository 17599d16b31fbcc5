// What a pool does for heavy traffic: merged slabs, and shelves of small blocks.
#include "tests/shim/pool/shim.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

class Merging : public DeviceTest {
 protected:
  // Requests of two sizes take turns, so that the slabs of one never suit the other.
  void Serve(tl_pool *pool, int requests) {
    for (int request = 0; request < requests; ++request) {
      std::vector<Buffer> live;
      for (int i = 0; i < (request % 2 ? 2 : 6); ++i) {
        live.push_back(AllocIn(pool, q1, (request % 2 ? 60 : 20) * kMiB));
      }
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

TL_SUITE(ManyBlocks, kOnEmulator | kAsync);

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
