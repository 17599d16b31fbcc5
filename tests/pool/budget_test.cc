// Budgets, accounts and trimming.
#include <future>

#include "tests/support/pools.h"

namespace tl::test {
namespace {

TL_SUITE(Budgets, kEveryMode);

TEST_P(Budgets, EachPoolHoldsExactlyItsOwn) {
  std::vector<Buffer> kept;
  for (const uint64_t budget : {kUnit, 5 * kUnit + 100, 3 * kMiB + kUnit, 40 * kMiB + kUnit}) {
    const Pool pool = NewPool(device, budget);
    const uint64_t usable = budget / kUnit * kUnit;
    Buffer refused;
    EXPECT_STATUS(tl_queue_alloc(q1, pool, usable + 1, refused.out()), TL_OUT_OF_MEMORY);
    kept.push_back(AllocIn(pool, q1, usable));
    EXPECT_STATUS(tl_queue_alloc(q2, pool, 1, refused.out()), TL_OUT_OF_MEMORY);
    EXPECT_EQ(StatsOf(pool).peak_slab_bytes, usable);
    EXPECT_EQ(StatsOf(pool).budget_bytes, budget);
  }
  EXPECT_EQ(Stats(device).slab_bytes, 0U);
}

TEST_P(Budgets, SmallBlocksOfTwoQueuesFillABudgetToTheLastUnit) {
  constexpr uint64_t kBlocks = 101;
  const Pool pool = NewPool(device, kBlocks * kUnit);
  std::vector<Buffer> blocks(kBlocks);
  for (Buffer &block : blocks) {
    block = AllocIn(pool, random.OneIn(2) ? q1 : q2, random.Between(1, kUnit));
  }
  Buffer more;
  EXPECT_STATUS(tl_queue_alloc(q1, pool, 1, more.out()), TL_OUT_OF_MEMORY);
  blocks.clear();
  more = AllocIn(pool, q2, kBlocks * kUnit);
  EXPECT_EQ(StatsOf(pool).peak_slab_bytes, kBlocks * kUnit);
}

TEST_P(Budgets, RoundsOfAQuarterFitWithNoHostWait) {
  constexpr uint64_t kBudget = 1024 * kMiB, kRounds = 200;
  const Pool pool = NewPool(device, kBudget);
  const Buffer tags = Alloc(q1, kRounds);
  Bytes expected;
  Submit(q1, nullptr, {}, {{s, 1}});
  Submit(q2, nullptr, {{s, 1}});
  for (uint8_t round = 0; round < kRounds; ++round) {
    List list = NewList();
    Buffer x;
    ASSERT_OK(tl_list_alloc(list, pool, kBudget / 4, x.out()));
    ASSERT_OK(tl_list_fill(list, x, 0, 1, &round, 1));
    ASSERT_OK(tl_list_delay(list, kMillisecond / 20));
    ASSERT_OK(tl_list_copy(list, tags, round, x, 0, 1));
    Submit(round % 2 ? q1 : q2, list.Free(x));
    expected.push_back(round);
  }
  Finish(q2);
  EXPECT_BYTES(Read(tags), expected);
  EXPECT_LE(StatsOf(pool).peak_slab_bytes, kBudget);
}

TEST_P(Budgets, AFullPoolServesAnotherQueueAfterAFreeThatIsStillRunning) {
  const Pool pool = NewPool(device, 8 * kMiB);
  const Buffer kept = AllocIn(pool, q1, 4 * kMiB), freed = AllocIn(pool, q1, 4 * kMiB);
  const Buffer copy = Alloc(q1, 64), old = ViewOf(freed, 0, 64);
  Submit(q1, NewList().Fill(old, 1).Slow().Copy(copy, old).Free(freed));
  const Buffer next = AllocIn(pool, q2, 4 * kMiB);
  Execute(q2, NewList().Fill(ViewOf(next, 0, 64), 2));
  EXPECT_BYTES(Read(copy), Filled(64, 1));
  EXPECT_EQ(StatsOf(pool).peak_slab_bytes, 8 * kMiB);
}

// pytorch#110194
TEST_P(Budgets, RunningOutAccountsForEveryByte) {
  const Pool pool = NewPool(device, 16 * kMiB, "weights");
  const Buffer live = AllocIn(pool, q1, 1000), parked = AllocIn(pool, q1, 5 * kMiB);
  Submit(q2, NewList().Fill(ViewOf(parked, 0, 1), 1), {{s, 1}});
  Free(q1, parked);
  Buffer refused;
  EXPECT_ERROR(tl_queue_alloc(q1, pool, 12 * kMiB, refused.out()), TL_OUT_OF_MEMORY, "'weights'");
  const std::string message = tl_last_error();
  const auto figure = [&](const std::string &name) {
    return std::stoull(message.substr(message.find(name + " ") + name.size()));
  };
  const tl_pool_stats stats = StatsOf(pool);
  EXPECT_EQ(figure("requested"), 12 * kMiB);
  EXPECT_EQ(figure("live"), Aligned(1000));
  EXPECT_EQ(figure("pending"), 5 * kMiB);
  EXPECT_GT(figure("cached"), 0U);
  EXPECT_EQ(figure("live") + figure("pending") + figure("cached"), figure("slabs"));
  EXPECT_EQ(figure("slabs"), stats.slab_bytes);
  EXPECT_GE(figure("reserved"), stats.slab_bytes);
  EXPECT_EQ(figure("limit"), 16 * kMiB);
  Signal(s, 1);
  EXPECT_OK(tl_queue_alloc(q1, pool, 12 * kMiB, refused.out()));
}

// iree#24854
TEST_P(Budgets, StatisticsMatchALedgerOnEveryPath) {
  const Pool pool = NewPool(device);
  std::vector<Buffer> live;
  uint64_t bytes = 0, peak = 0;
  for (int step = 0; step < 70; ++step) {
    const uint64_t size = random.Below(uint64_t{1} << random.Between(1, 25));
    const uint64_t path = random.Below(live.empty() ? 3 : 6);
    List list = NewList();
    Buffer x;
    if (path == 0) {
      x = AllocIn(pool, q1, size);
    } else if (path < 3) {
      ASSERT_OK(tl_list_alloc(list, pool, size, x.out()));
    } else {
      std::swap(live[random.Below(live.size())], live.back());
      x = std::move(live.back());
      live.pop_back();
      bytes -= Aligned(tl_buffer_size(x));
    }
    if (path == 2 || path == 3) {
      list.Free(x);
    } else if (path == 4) {
      Free(q1, x);
    }
    Submit(q1, list);
    peak = std::max(peak, bytes + (path < 3 ? Aligned(size) : 0));
    if (path < 2) {
      bytes += Aligned(size);
      live.push_back(std::exchange(x, {}));
    }
    x.reset();
    list.reset();
    const tl_pool_stats stats = StatsOf(pool);
    ASSERT_EQ(stats.live_bytes, bytes) << "step " << step;
    ASSERT_EQ(stats.peak_live_bytes, peak) << "step " << step;
    ASSERT_EQ(stats.live_bytes + stats.pending_bytes + stats.cached_bytes, stats.slab_bytes);
    ASSERT_LE(stats.slab_bytes, stats.reserved_bytes);
    ASSERT_LE(stats.cached_bytes, stats.peak_cached_bytes);
    if (!mode().gpu) {
      ASSERT_EQ(stats.slab_bytes, Ledger().allocated_bytes);
      ASSERT_EQ(stats.peak_slab_bytes, Ledger().peak_allocated_bytes);
      ASSERT_EQ(stats.reserved_bytes, Ledger().reserved_bytes);
      ASSERT_EQ(stats.peak_reserved_bytes, Ledger().peak_reserved_bytes);
    }
  }
}

// So many matmuls need a table in device memory.
TEST_P(Budgets, AListsWorkspaceIsCountedUntilItsRelease) {
  constexpr uint64_t kCount = 1024;
  const Buffer a = BufferOf(FromFloats({2})), c = Alloc(q1, kCount * 4);
  const uint64_t buffers = kUnit + kCount * 4;
  List list = NewList();
  for (tl_matmul matmul = tl_matmul_make(TL_F32, 1, 1, 1, a, a, c); matmul.c.offset < kCount * 4;
       matmul.c.offset += 4) {
    list.Matmul(matmul);
  }
  Execute(q1, list);
  Execute(q1, list);
  EXPECT_GT(Stats(device).live_bytes, buffers);
  list.reset();
  EXPECT_EQ(Stats(device).live_bytes, buffers);
}

TEST_P(Budgets, TrimKeepsWhatItIsToldToAndSaysWhatItReleased) {
  constexpr uint64_t kBlock = 64 * kMiB;
  const Pool pool = NewPool(device);
  std::vector<Buffer> blocks(4);
  for (Buffer &block : blocks) {
    block = AllocIn(pool, q1, kBlock);
  }
  blocks.clear();
  const uint64_t before = StatsOf(pool).reserved_bytes;
  EXPECT_EQ(TrimTo(pool, before), 0U);
  const uint64_t released = TrimTo(pool, 2 * kBlock), kept = StatsOf(pool).reserved_bytes;
  EXPECT_EQ(released, before - kept);
  EXPECT_EQ(kept, 2 * kBlock);
  EXPECT_EQ(TrimTo(pool, 0), kept);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
  EXPECT_EQ(StatsOf(pool).peak_reserved_bytes, before);
}

TEST_P(Budgets, ASmallBlockDoesNotPinAMuchLargerIdleSlab) {
  constexpr uint64_t kLarge = 256 * kMiB;
  for (const uint64_t size : {kUnit, 2 * kMiB, 20 * kMiB}) {
    const Pool pool = NewPool(device);
    AllocIn(pool, q1, kLarge);
    const Buffer small = AllocIn(pool, q1, size);
    TrimTo(pool, 0);
    EXPECT_LE(StatsOf(pool).slab_bytes, kLarge / 4) << size;
  }
}

TL_SUITE(FullDevice, kOnEmulator);

TEST_P(FullDevice, TrimsItsOtherPools) {
  machine.memory_bytes = 128 * kMiB;
  Reopen();
  const Pool idle = NewPool(device), needy = NewPool(device);
  Buffer x = AllocIn(idle, q1, 96 * kMiB);
  Submit(q1, NewList().Slow().Fill(ViewOf(x, 0, 16), 1));
  x.reset();
  x = AllocIn(needy, q2, 96 * kMiB);
  Execute(q2, NewList().Fill(ViewOf(x, 0, 16), 2));
  EXPECT_EQ(StatsOf(idle).reserved_bytes, 0U);
}

TEST_P(FullDevice, TakesTheMemoryOfAPoolThatWasJustReleased) {
  machine.memory_bytes = 128 * kMiB;
  Reopen();
  for (int round = 0; round < 4; ++round) {
    const Pool pool = NewPool(device);
    const Buffer x = AllocIn(pool, q1, 96 * kMiB);
    Submit(q1, NewList().Slow().Fill(ViewOf(x, 0, 16), 1));
  }
  Finish(q1);
}

TEST_P(Budgets, ATrimGoesByReservedBytesAndNotBySlabs) {
  const Pool pool = NewPool(device);
  AllocIn(pool, q1, kUnit);
  TrimTo(pool, 4 * kMiB);
  EXPECT_LE(StatsOf(pool).reserved_bytes, 4 * kMiB);
}

TEST_P(Budgets, ManyThousandsOfBlocksAllComeBack) {
  constexpr uint64_t kBlocks = 5000;
  const Pool pool = NewPool(device, kBlocks * kUnit);
  std::vector<Buffer> blocks(kBlocks);
  for (Buffer &block : blocks) {
    block = AllocIn(pool, q1, kUnit);
  }
  // The budget is full, so each alloc needs the block that was freed just before it.
  for (int i = 0; i < 200; ++i) {
    Buffer &block = blocks[random.Below(kBlocks)];
    block.reset();
    block = AllocIn(pool, q1, kUnit);
  }
  blocks.clear();
  TrimTo(pool, 0);
  EXPECT_EQ(StatsOf(pool).slab_bytes, 0U);
}

TL_SUITE(HeldTrim, kOnEmulator | kAsync);

// The freed block shares its slab with a live one, so waiting for q2 would release nothing.
TEST_P(HeldTrim, WithNothingToReleaseMakesNoQueueWaitForAnother) {
  const Pool pool = NewPool(device);
  const Buffer live = AllocIn(pool, q1, 64), freed = AllocIn(pool, q1, 64);
  Hold hold(q2);
  Submit(q2, NewList().Fill(freed, 1));
  Free(q1, freed);
  const uint64_t waits = tl_emulator_call_count("cuStreamWaitEvent");
  auto trims = std::async(std::launch::async, [&] { return TrimTo(pool, 0); });
  EXPECT_EQ(trims.wait_for(std::chrono::nanoseconds(kTimeout / 4)), std::future_status::ready);
  EXPECT_EQ(tl_emulator_call_count("cuStreamWaitEvent"), waits);
  hold.Release();
  EXPECT_EQ(trims.get(), 0U);
  EXPECT_EQ(StatsOf(pool).peak_pending_bytes, kUnit);
}

}  // namespace
}  // namespace tl::test
