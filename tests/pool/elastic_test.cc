// Elastic pools: pages that move, and what an alloc may fail for.
#include "tests/support/elastic.h"

#include <set>
#include <sstream>
#include <thread>

#include "tests/pool/capturable.h"
#include "tests/shim/pool/shim.h"

namespace tl::test {
namespace {

TL_SUITE(Elastic, kEveryMode);
TL_SUITE(EmulatedElastic, kOnEmulator | kAsync | kWithPools);

TEST_P(Elastic, IdlePagesMoveToARequestThatNoGapFitsAndLiveBuffersStay) {
  const Pool pool = NewElasticPool(device, 8);
  std::vector<Buffer> live;
  std::vector<uint64_t> addresses;
  for (uint8_t i = 0; i < 4; ++i) {
    live.push_back(AllocIn(pool, q1, 2 * kPage));
    Write(Seam(live[i]), Filled(128, i));
    addresses.push_back(Address(live[i]));
  }
  live[0] = {}, live[2] = {};
  const Buffer large = AllocIn(pool, q1, 4 * kPage);
  Execute(q1, NewList().Fill(large, 9));
  for (const uint8_t i : {1, 3}) {
    EXPECT_EQ(Address(live[i]), addresses[i]);
    EXPECT_BYTES(Read(Seam(live[i])), Filled(128, i));
  }
  EXPECT_BYTES(Read(Seam(large, 3)), Filled(128, 9));
  EXPECT_GE(StatsOf(pool).moved_pages, 2U);
  EXPECT_EQ(StatsOf(pool).peak_reserved_bytes, 8 * kPage);
  Buffer refused;
  EXPECT_ERROR(tl_queue_alloc(q1, pool, 1, refused.out()), TL_OUT_OF_MEMORY, "stretchy",
               "live 16777216", "8 of the limit's 8");
}

TEST_P(Elastic, APageMovesToAnotherQueueOnlyAfterItsLastUse) {
  const Pool pool = NewElasticPool(device, 5);
  const Buffer seen = Alloc(q1, 128);
  Buffer old = AllocIn(pool, q1, 2 * kPage);
  const Buffer between = AllocIn(pool, q1, kPage);
  Buffer idle = AllocIn(pool, q1, 2 * kPage);
  Write(Seam(old), Filled(128, 1));
  Submit(q1, NewList().Slow().Copy(seen, Seam(old)));
  old = {}, idle = {};
  const Buffer moved = AllocIn(pool, q2, 4 * kPage);
  Execute(q2, NewList().Fill(moved, 2));
  EXPECT_BYTES(Read(seen), Filled(128, 1));
}

TEST_P(Elastic, WarmReuseKeepsReservedFlatAndATrimReturnsEveryIdlePage) {
  const Pool pool = NewElasticPool(device);
  const Buffer pinned = AllocIn(pool, q1, kPage + kUnit);
  for (int round = 0; round < 100; ++round) {
    const Buffer a = AllocIn(pool, q1, 3 * kPage), b = AllocIn(pool, q1, 3 * kPage);
  }
  EXPECT_EQ(StatsOf(pool).peak_reserved_bytes, 8 * kPage);
  EXPECT_EQ(TrimTo(pool, 5 * kPage), 3 * kPage);
  EXPECT_EQ(TrimTo(pool, 0), 3 * kPage);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 2 * kPage);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

// The test's own ledger: the pages that the buffers' addresses touch.
uint64_t PagesOf(const std::vector<Buffer> &buffers) {
  std::set<uint64_t> pages;
  for (tl_buffer *buffer : buffers) {
    for (uint64_t at = buffer ? Address(buffer) / kPage : 0;
         buffer && at * kPage < Address(buffer) + tl_buffer_current_size(buffer); ++at) {
      pages.insert(at);
    }
  }
  return pages.size();
}

uint64_t InPages(uint64_t size) { return (size + kPage - 1) / kPage; }

Pool NewPoolWithFlags(tl_device *device, uint64_t pages, uint32_t flags) {
  tl_pool_options options = ElasticOptions(pages);
  options.flags |= flags;
  Pool pool;
  REQUIRE_OK(tl_pool_create(device, &options, pool.out()));
  return pool;
}

// Ballast takes all but a few pages of the budget. Nothing but the library orders the writes to the
// bytes that each step gains.
void OverdrawAtRandom(tl_device *device, tl_queue *q1, tl_queue *q2, Random &random,
                      uint64_t budget, uint32_t flags) {
  constexpr uint64_t kRoom = 24, kLargest = 9 * kPage, kGrowable = 4;
  const Pool pool = NewPoolWithFlags(device, budget, flags);
  const Buffer ballast = AllocIn(pool, q1, (budget - kRoom) * kPage);
  std::vector<Buffer> live(24);
  int refusals = 0;
  for (int step = 0; step < 600 && !testing::Test::HasFailure(); ++step) {
    const uint64_t at = random.Below(random.OneIn(4) ? kGrowable : live.size());
    Buffer &slot = live[at];
    tl_queue *queue = random.OneIn(2) ? q1 : q2;
    if (at >= kGrowable || !slot || random.OneIn(4)) {
      slot = at < kGrowable ? Growable(pool, queue, kLargest) : Buffer();
    }
    const uint64_t pages = PagesOf(live), old = tl_buffer_current_size(slot);
    const uint64_t size = random.Between(1, random.OneIn(2) ? kMiB : kLargest);
    if ((slot ? tl_queue_resize(queue, slot, size)
              : tl_queue_alloc(queue, pool, size, slot.out())) != TL_OK) {
      EXPECT_GT(pages - InPages(old) + InPages(size), kRoom) << tl_last_error();
      EXPECT_EQ(tl_buffer_current_size(slot), old);
      ++refusals;
    } else if (size > old) {
      const uint64_t byte = std::max(old, (size - 1) / kPage * kPage);
      Submit(random.OneIn(2) ? q1 : q2, List(device).Fill(ViewOf(slot, byte, 1), 1));
    }
    if (random.OneIn(200)) {
      ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_DISCARD));
      ASSERT_OK(tl_pool_wake(pool));
      EXPECT_EQ(StatsOf(pool).reserved_bytes, (budget - kRoom + PagesOf(live)) * kPage);
    }
    EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  }
  EXPECT_GT(refusals, 0);
  EXPECT_GT(StatsOf(pool).moved_pages, 0U);
  live.clear();
  EXPECT_EQ(tl_buffer_size(AllocIn(pool, q2, kRoom * kPage)), kRoom * kPage);
}

TEST_P(Elastic, AnAllocFailsOnlyWhenThePagesWithLiveBytesAndItsOwnExceedTheBudget) {
  OverdrawAtRandom(device, q1, q2, random, 24, 0);
}

TEST_P(EmulatedElastic, WithMediumBlocksApartTooAnAllocFailsOnlyForWantOfPages) {
  OverdrawAtRandom(device, q1, q2, random, 768, TL_POOL_SEPARATE_MEDIUM);
}

TEST_P(Elastic, MediumBlocksReuseALargeOnesPagesInPlaceUnlessTheyAreKeptApart) {
  for (const uint32_t flags : {0U, uint32_t{TL_POOL_SEPARATE_MEDIUM}}) {
    const Pool pool = NewPoolWithFlags(device, 48, flags);
    const uint64_t large = Address(AllocIn(pool, q1, 9 * kPage));
    EXPECT_EQ(Address(AllocIn(pool, q1, 8 * kPage)) == large, flags == 0);
  }
}

TEST_P(Elastic, KeptApartLastingMediumBlocksPinFewPagesAndLargeOnesTakeTheRest) {
  const Pool pool = NewPoolWithFlags(device, 48, TL_POOL_SEPARATE_MEDIUM);
  std::vector<Buffer> cache, temporaries;
  for (int layer = 0; layer < 4; ++layer) {
    temporaries.push_back(AllocIn(pool, q1, 9 * kPage + kPage / 2));
    cache.push_back(AllocIn(pool, q1, kPage + kPage / 4));
  }
  temporaries.clear();
  EXPECT_EQ(PagesOf(cache), 5U);
  AllocIn(pool, q1, 43 * kPage);
  cache.clear();
  const Buffer all = AllocIn(pool, q1, 48 * kPage);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(Elastic, ThreadsThatFitTheBudgetTogetherAreNeverRefused) {
  // Each has one block of up to three pages, which touches at most four.
  const Pool pool = NewElasticPool(device, 16);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, own = Random(random.Next())]() mutable {
      const Queue queue = MakeQueue(device);
      for (int round = 0; round < 60; ++round) {
        Buffer buffer;
        ASSERT_OK(tl_queue_alloc(queue, pool, own.Between(1, 3 * kPage), buffer.out()));
        Submit(queue, NewList().Fill(ViewOf(buffer, 0, 1), 1));
        if (own.OneIn(10)) {
          TrimTo(pool, 0);
        }
      }
    });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(EmulatedElastic, TheOldAddressIsUnmappedOnlyAfterCompletionAndTheHostNeverWaits) {
  const Pool pool = NewElasticPool(device, 3);
  Buffer first = AllocIn(pool, q1, kPage);
  const Buffer between = AllocIn(pool, q1, kPage);
  Buffer last = AllocIn(pool, q1, kPage);
  Hold hold(q1);
  Submit(q1, NewList().Fill(ViewOf(first, 0, 1), 1).Fill(ViewOf(last, 0, 1), 1));
  first = {}, last = {};
  const Buffer moved = AllocIn(pool, q2, 2 * kPage);
  Submit(q2, NewList().Fill(moved, 2));
  EXPECT_EQ(Ledger().mappings, 5U);
  EXPECT_EQ(Ledger().reserved_bytes, 3 * kPage);
  hold.Release();
  Finish(q2);
  TrimTo(pool, 0);
  EXPECT_EQ(Ledger().mappings, 3U);
  EXPECT_EQ(Ledger().reservations, 1U);
}

TEST_P(EmulatedElastic, WarmReuseMakesNoDriverCall) {
  const Pool pool = NewElasticPool(device);
  uint64_t calls = 0;
  for (int round = 0; round < 3; ++round) {
    calls = tl_emulator_call_count(nullptr);
    const Buffer a = AllocIn(pool, q1, 100), b = AllocIn(pool, q1, (30 - round) * kMiB);
  }
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
}

TEST_P(EmulatedElastic, AFullDeviceMovesPagesAndThenTrimsTheOtherPools) {
  machine.memory_bytes = 32 * kPage;
  Reopen();
  const Pool pool = NewElasticPool(device), other = NewElasticPool(device);
  AllocIn(other, q1, 8 * kPage);
  AllocIn(pool, q1, 16 * kPage);
  const Buffer moved = AllocIn(pool, q2, 20 * kPage);
  EXPECT_EQ(StatsOf(other).reserved_bytes, 8 * kPage);
  const Buffer rest = AllocIn(pool, q1, 12 * kPage);
  EXPECT_EQ(StatsOf(other).reserved_bytes, 0U);
  Buffer refused;
  EXPECT_ERROR(tl_queue_alloc(q1, pool, 1, refused.out()), TL_OUT_OF_MEMORY, "cuMemCreate");
}

TEST_P(EmulatedElastic, ASecondRangeServesARequestThatTheFirstHasNoGapFor) {
  // While the stream is held no old address is unmapped, so each move uses addresses up.
  const Pool pool = NewElasticPool(device, 2);
  const Hold hold(q1);
  for (int round = 0; round < 200; ++round) {
    const Buffer buffer = AllocIn(pool, q1, 2 * kPage);
    Submit(q1, NewList().Fill(ViewOf(buffer, 0, 1), 1));
    Free(q1, buffer);
    Growable(pool, q1, 2 * kPage, 2 * kPage);
  }
  EXPECT_EQ(Ledger().reserved_bytes, 2 * kPage);
  EXPECT_GT(Ledger().reservations, 201U);
}

TEST_P(EmulatedElastic, PagesThatAStreamGaveUpBeforeItsCaptureServeOtherQueues) {
  const Pool pool = NewElasticPool(device, 4);
  const Capturable wrapped(device);
  const Buffer live = AllocIn(pool, q1, kUnit);
  AllocIn(pool, wrapped, 3 * kPage);
  // This takes the idle pages out of their slab, and leaves them at their addresses.
  Buffer refused;
  EXPECT_STATUS(tl_queue_alloc(q1, pool, 3 * kPage + 1, refused.out()), TL_OUT_OF_MEMORY);
  wrapped.Capture();
  Execute(q1, NewList().Fill(Seam(AllocIn(pool, q1, 3 * kPage)), 1));
}

TEST_P(EmulatedElastic, PagesThatACaptureHoldsDoNotHideTheIdleOnes) {
  const Pool pool = NewElasticPool(device, 4);
  const Capturable wrapped(device);
  const Buffer cache = Growable(pool, wrapped, 2 * kPage, 2 * kPage);
  AllocIn(pool, q2, 2 * kPage);
  Submit(wrapped, NewList().Fill(Seam(cache), 1));
  ASSERT_OK(tl_queue_resize(wrapped, cache, 0));
  wrapped.Capture();
  const Buffer heir = Growable(pool, q1, 4 * kPage, 2 * kPage);
  EXPECT_STATUS(tl_queue_resize(q1, heir, 4 * kPage), TL_OUT_OF_MEMORY);
  wrapped.Capture(false);
  EXPECT_OK(tl_queue_resize(q1, heir, 4 * kPage));
}

TEST_P(Elastic, FreesThatAreStillPendingMakeRoomAndThoseThatAreParkedDoNot) {
  const Pool pool = NewElasticPool(device, 4);
  const Queue q3 = MakeQueue(device);
  const Buffer seen = Alloc(q1, 128), held = AllocIn(pool, q1, 2 * kPage);
  Buffer read = AllocIn(pool, q1, 2 * kPage), refused;
  Write(Seam(read), Filled(128, 1));
  Submit(q2, NewList().Slow().Copy(seen, Seam(read)));
  Submit(q2, NewList().Fill(Seam(held), 2), {{s, 1}});
  Free(q1, held);
  read = {};
  EXPECT_ERROR(tl_queue_alloc(q3, pool, 3 * kPage, refused.out()), TL_OUT_OF_MEMORY, "limit");
  Submit(q3, NewList().Fill(Seam(Growable(pool, q3, 2 * kPage, 2 * kPage)), 3));
  Signal(s, 1);
  Execute(q3, NewList().Fill(Seam(AllocIn(pool, q3, 4 * kPage), 3), 4));
  Finish(q2);
  EXPECT_BYTES(Read(seen), Filled(128, 1));
}

TEST_P(Elastic, TheDevicesOwnPoolCanBeElastic) {
  options.flags |= TL_DEVICE_ELASTIC;
  Reopen();
  EXPECT_BYTES(Read(BufferOf(Filled(100, 4))), Filled(100, 4));
  EXPECT_EQ(Stats(device).page_bytes, 8 * kMiB);
  EXPECT_ERROR(tl_pool_sleep(tl_device_pool(device), TL_SLEEP_KEEP), TL_INVALID_ARGUMENT, "own");
}

TEST_P(Elastic, ASoftLimitMovesIdlePagesBeforeThePoolGrows) {
  for (const bool soft : {false, true}) {
    const Pool pool = NewElasticPool(device, 0, soft ? TL_POOL_SOFT_LIMIT : 0);
    std::vector<Buffer> gaps, survivors;
    for (uint8_t i = 0; i < 4; ++i) {
      gaps.push_back(AllocIn(pool, q1, 8 * kPage));
      survivors.push_back(AllocIn(pool, q1, 2 * kPage));
      Write(Seam(survivors[i]), Filled(128, i));
    }
    gaps.clear();
    Execute(q1, NewList().Fill(AllocIn(pool, q1, 32 * kPage), 9));
    for (uint8_t i = 0; i < 4; ++i) EXPECT_BYTES(Read(Seam(survivors[i])), Filled(128, i));
    const tl_pool_stats stats = StatsOf(pool);
    EXPECT_EQ(stats.peak_live_bytes, 40 * kPage);
    EXPECT_EQ(stats.peak_reserved_bytes <= 42 * kPage, soft) << stats.peak_reserved_bytes / kPage;
    EXPECT_EQ(stats.moved_pages > 0, soft);
  }
}

TEST_P(EmulatedElastic, ASoftLimitForgetsAPeakAfterBothATrimAndAReset) {
  for (const std::string steps : {"reset", "trim", "reset trim", "trim reset"}) {
    const Pool pool = NewElasticPool(device, 0, TL_POOL_SOFT_LIMIT);
    AllocIn(pool, q1, 70 * kPage);
    for (std::istringstream each(steps); !each.eof();) {
      std::string step;
      each >> step;
      ASSERT_OK(step == "trim" ? tl_pool_trim(pool, 0, nullptr) : tl_pool_reset_peaks(pool));
    }
    std::vector<Buffer> gaps, survivors;
    for (int i = 0; i < 4; ++i) {
      gaps.push_back(AllocIn(pool, q1, 8 * kPage));
      survivors.push_back(AllocIn(pool, q1, 2 * kPage));
    }
    gaps.clear();
    const Buffer large = AllocIn(pool, q1, 32 * kPage);
    const bool forgotten = steps.find(' ') != std::string::npos;
    EXPECT_EQ(StatsOf(pool).reserved_bytes <= 42 * kPage, forgotten) << steps;
    EXPECT_EQ(StatsOf(pool).moved_pages > 0, forgotten) << steps;
  }
}

TEST_P(EmulatedElastic, ASoftLimitGivesBackWhatWrappedStreamsTookWhileBusy) {
  const Capturable first(device), second(device);
  // On a busy host an idle stream may not pass an event in time, so a pool gets further tries.
  EXPECT_TRUE(Eventually([&] {
    const Pool pool = NewElasticPool(device, 0, TL_POOL_SOFT_LIMIT);
    Hold hold(first);
    AllocIn(pool, first, 30 * kPage);
    AllocIn(pool, second, 30 * kPage);
    EXPECT_EQ(StatsOf(pool).reserved_bytes, 60 * kPage);
    hold.Release();
    for (uint64_t pages = 31; pages <= 40; ++pages) {
      AllocIn(pool, pages % 2 ? first : second, pages * kPage);
    }
    return StatsOf(pool).reserved_bytes <= 42 * kPage;
  }));
}

TEST_P(Elastic, ASoftLimitIsPassedWhenNoPageIsIdle) {
  const Pool pool = NewElasticPool(device, 0, TL_POOL_SOFT_LIMIT);
  std::vector<Buffer> buffers;
  for (int i = 0; i < 32; ++i) buffers.push_back(AllocIn(pool, q1, kPage / 2));
  for (int i = 0; i < 32; i += 2) buffers[i] = {};
  const Buffer large = AllocIn(pool, q1, 8 * kPage);
  EXPECT_EQ(StatsOf(pool).peak_live_bytes, 16 * kPage);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 24 * kPage);
}

TEST_P(EmulatedElastic, ASoftLimitGetsLargerPagesUnlessItsBudgetIsSmall) {
  const auto page_with = [&](uint64_t budget) {
    const uint32_t flags = TL_POOL_ELASTIC | TL_POOL_SOFT_LIMIT;
    return StatsOf(NewPool(device, budget, "", TL_MEMORY_DEVICE, flags)).page_bytes;
  };
  EXPECT_EQ(page_with(0), 16 * kMiB);
  EXPECT_EQ(page_with(8192 * kMiB), 4 * kMiB);
}

TEST_P(EmulatedElastic, ASmallBudgetGetsSmallPagesAndBadOptionsAreRefused) {
  EXPECT_EQ(StatsOf(NewPool(device, 100 * kMiB, "", TL_MEMORY_DEVICE, TL_POOL_ELASTIC)).page_bytes,
            Info(device).page_bytes);
  Pool pool;
  const auto create = [&](auto change) {
    tl_pool_options chosen = ElasticOptions(4);
    change(chosen);
    return tl_pool_create(device, &chosen, pool.out());
  };
  EXPECT_ERROR(create([](auto &o) { o.page_bytes = 3 * kPage; }), TL_INVALID_ARGUMENT, "power");
  EXPECT_ERROR(create([](auto &o) { o.page_bytes = kMiB; }), TL_INVALID_ARGUMENT, "from 2097152");
  EXPECT_ERROR(create([](auto &o) { o.budget_bytes = kMiB; }), TL_INVALID_ARGUMENT, "less than");
  EXPECT_ERROR(create([](auto &o) { o.flags = 0; }), TL_INVALID_ARGUMENT, "TL_POOL_ELASTIC");
  EXPECT_ERROR(create([](auto &o) { o.flags = TL_POOL_SOFT_LIMIT, o.page_bytes = 0; }),
               TL_INVALID_ARGUMENT, "TL_POOL_SOFT_LIMIT needs");
  EXPECT_ERROR(create([](auto &o) { o.kind = TL_MEMORY_PINNED_HOST; }), TL_INVALID_ARGUMENT,
               "device memory");
}

TEST_P(EmulatedElastic, ADeviceWithoutVirtualMemorySaysSo) {
  machine.profile = TL_EMULATOR_MAXWELL;
  Reopen();
  EXPECT_EQ(Info(device).page_bytes, 0U);
  const tl_pool_options chosen = ElasticOptions(0);
  Pool pool;
  EXPECT_ERROR(tl_pool_create(device, &chosen, pool.out()), TL_UNSUPPORTED, "virtual memory");
  options.flags |= TL_DEVICE_ELASTIC;
  Device refused;
  EXPECT_ERROR(tl_device_open(&options, refused.out()), TL_UNSUPPORTED, "virtual memory");
}

}  // namespace
}  // namespace tl::test
