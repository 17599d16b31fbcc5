// Pools that give their memory back, and wake at the same addresses.
#include <atomic>
#include <thread>

#include "tests/pool/capturable.h"
#include "tests/shim/pool/shim.h"
#include "tests/support/elastic.h"

namespace tl::test {
namespace {

TL_SUITE(Sleep, kEveryMode);
TL_SUITE(EmulatedSleep, kOnEmulator | kAsync | kWithPools);

TEST_P(Sleep, KeepsTheContentsOfRunningWorkAndTheAddresses) {
  const Pool pool = NewElasticPool(device);
  const Buffer large = AllocIn(pool, q1, 2 * kPage), small = AllocIn(pool, q2, 100);
  const Buffer cache = Growable(pool, q1, 64 * kPage, 2 * kPage);
  AllocIn(pool, q1, 4 * kPage);
  const uint64_t address = Address(large);
  const Bytes data = random.Data(2 * kPage);
  Write(large, data);
  Submit(q2, NewList().Slow().Fill(small, 2).Fill(Seam(cache), 3));
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
  EXPECT_EQ(StatsOf(pool).saved_bytes, 5 * kPage);
  EXPECT_TRUE(StatsOf(pool).asleep);
  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_EQ(Address(large), address);
  EXPECT_BYTES(Read(large), data);
  EXPECT_BYTES(Read(small), Filled(100, 2));
  EXPECT_BYTES(Read(Seam(cache)), Filled(128, 3));
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 5 * kPage);
  EXPECT_EQ(StatsOf(pool).saved_bytes + StatsOf(pool).asleep, 0U);
  EXPECT_STREQ(shim_pool_validate(pool), nullptr);
}

TEST_P(Sleep, KeepsFullGrowableBuffersWhoseReservationsTouch) {
  const Pool pool = NewElasticPool(device);
  std::vector<Buffer> caches;
  for (uint8_t i = 0; i < 8; ++i) {
    caches.push_back(Growable(pool, q1, 2 * kPage, 2 * kPage));
    Write(Seam(caches[i]), Filled(128, i));
  }
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  ASSERT_OK(tl_pool_wake(pool));
  for (uint8_t i = 0; i < 8; ++i) {
    EXPECT_BYTES(Read(Seam(caches[i])), Filled(128, i));
  }
}

TEST_P(Sleep, ARecordedListReplaysAfterEitherKindOfSleep) {
  const Pool pool = NewElasticPool(device);
  const Buffer a = AllocIn(pool, q1, 4), c = AllocIn(pool, q1, 4);
  List list = NewList();
  Buffer squared;
  ASSERT_OK(tl_list_alloc(list, pool, 4, squared.out()));
  list.Fill(c, 0).Matmul(tl_matmul_make(TL_F32, 1, 1, 1, a, a, squared));
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, squared, a, c)).Free(squared);
  for (const float x : {2.0F, 3.0F, 4.0F, 5.0F, 6.0F, 7.0F}) {
    Write(a, FromFloats({x}));
    Execute(q1, list);
    EXPECT_BYTES(Read(c), FromFloats({x * x * x}));
    ASSERT_OK(tl_pool_sleep(pool, x < 5 ? TL_SLEEP_KEEP : TL_SLEEP_DISCARD));
    EXPECT_EQ(StatsOf(pool).saved_bytes, x < 5 ? kPage : 0);
    ASSERT_OK(tl_pool_wake(pool));
  }
  EXPECT_GT(Counters(q1).graphs, 0U);
}

TEST_P(Sleep, WorkOnASleepingPoolGetsAClearErrorAndOtherWorkGoesOn) {
  const Pool pool = NewElasticPool(device), awake = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 4), cache = Growable(pool, q1, kPage, 4);
  Write(x, Filled(4, 1));
  Submit(q2, NewList().Fill(x, 2), {{s, 1}}, {{t, 1}});
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));

  Buffer refused, parameter;
  List allocates = NewList(), bound = NewList(), resizes = NewList(), fills = NewList();
  ASSERT_OK(tl_list_alloc(allocates, pool, 4, refused.out()));
  ASSERT_OK(tl_list_parameter(bound, 4, parameter.out()));
  ASSERT_OK(tl_list_bind(bound.Fill(parameter, 3), parameter, x));
  ASSERT_OK(tl_list_resize(resizes, cache, 8));
  for (tl_list *list : {+allocates, +bound, +resizes, +fills.Fill(x, 3)}) {
    EXPECT_ERROR(TrySubmit(q1, list), TL_INVALID_STATE, "'stretchy' is asleep");
  }
  EXPECT_ERROR(tl_queue_alloc(q1, pool, 4, refused.out()), TL_INVALID_STATE, "asleep");
  EXPECT_ERROR(tl_queue_alloc(MakeQueue(device), pool, 4, refused.out()), TL_INVALID_STATE,
               "asleep");
  EXPECT_ERROR(tl_queue_reserve(q1, pool, 4, refused.out()), TL_INVALID_STATE, "asleep");
  EXPECT_ERROR(tl_queue_resize(q1, cache, 8), TL_INVALID_STATE, "asleep");
  EXPECT_ERROR(tl_pool_sleep(pool, TL_SLEEP_DISCARD), TL_INVALID_STATE, "already asleep");
  Signal(s, 1);
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_INVALID_STATE, "asleep");
  EXPECT_STATUS(tl_queue_take_error(q2), TL_INVALID_STATE);
  Execute(q1, NewList().Fill(AllocIn(awake, q1, 4), 1));

  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_BYTES(Read(x), Filled(4, 1));
  Execute(q1, fills);
  EXPECT_BYTES(Read(x), Filled(4, 3));
}

TEST_P(Sleep, WhatIsFreedMeanwhileNeedsNoMemoryToWake) {
  const Pool pool = NewElasticPool(device);
  Buffer first = AllocIn(pool, q1, 2 * kPage);
  const Buffer kept = AllocIn(pool, q1, 2 * kPage), cache = Growable(pool, q1, kPage, kPage);
  Write(Seam(kept), Filled(128, 7));
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  first = {};
  Execute(q1, NewList().Free(cache));
  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 2 * kPage);
  EXPECT_BYTES(Read(Seam(kept)), Filled(128, 7));
}

TEST_P(Sleep, WorkThatRacesItRunsWholeOrIsRefused) {
  const Pool pool = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 64);
  std::atomic<bool> stop{false};
  std::atomic<int> ran{0};
  std::thread worker([&] {
    for (uint8_t value = 0; !stop; ++value) {
      Bytes seen;
      tl_status status = TrySubmit(q2, NewList().Fill(x, value).Download(seen, x));
      status = status == TL_OK ? tl_queue_finish(q2, kTimeout) : status;
      EXPECT_TRUE(status == TL_OK ? seen == Filled(64, value) : status == TL_INVALID_STATE);
      (void)tl_queue_take_error(q2);
      ran += status == TL_OK;
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < 10; ++round) {
    for (const int before = ran; ran == before;) {
      std::this_thread::yield();
    }
    EXPECT_OK(tl_pool_sleep(pool, TL_SLEEP_DISCARD));
    EXPECT_OK(tl_pool_wake(pool));
  }
  stop = true;
  worker.join();
}

TEST_P(EmulatedSleep, AWakeThatRunsOutOfMemoryLeavesItAsleepAndWhole) {
  machine.memory_bytes = 48 * kPage;
  Reopen();
  const Pool pool = NewElasticPool(device), other = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 20 * kPage);
  Write(Seam(x), Filled(128, 1));
  Write(Seam(x, 19), Filled(128, 2));
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  EXPECT_EQ(Ledger().reserved_bytes, 0U);
  Buffer hog = AllocIn(other, q1, 30 * kPage);
  EXPECT_ERROR(tl_pool_wake(pool), TL_OUT_OF_MEMORY, "needs 41943040 bytes", "stays asleep");
  EXPECT_EQ(Ledger().reserved_bytes, 30 * kPage);
  EXPECT_TRUE(StatsOf(pool).asleep);
  hog = {};
  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_BYTES(Read(Seam(x)), Filled(128, 1));
  EXPECT_BYTES(Read(Seam(x, 19)), Filled(128, 2));
}

TEST_P(EmulatedSleep, APoolWhoseContentsCannotBeKeptStaysAwake) {
  const Pool pool = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 4);
  Write(x, Filled(4, 1));
  ASSERT_OK(tl_emulator_fail_call("cuMemHostAlloc", 1, 0));
  EXPECT_ERROR(tl_pool_sleep(pool, TL_SLEEP_KEEP), TL_OUT_OF_MEMORY, "stays awake");
  EXPECT_BYTES(Read(x), Filled(4, 1));
  AllocIn(pool, q1, 4);
}

TEST_P(EmulatedSleep, APoolMayBeReleasedAsleepAndAnEmptyOneSleepsToo) {
  const Pool pool = NewElasticPool(device), empty = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, 4), cache = Growable(pool, q1, kPage, 1);
  EXPECT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  EXPECT_OK(tl_pool_sleep(empty, TL_SLEEP_KEEP));
  AllocIn(empty, q1, 0);
  EXPECT_OK(tl_pool_wake(empty));
  EXPECT_OK(tl_pool_wake(empty));
}

TEST_P(EmulatedSleep, AWakeNeedsNothingOfAStreamThatIsBeingCaptured) {
  const Pool pool = NewElasticPool(device);
  const Capturable wrapped(device);
  const Buffer x = AllocIn(pool, wrapped, 4);
  Buffer freed = AllocIn(pool, wrapped, 2 * kPage);
  Write(x, Filled(4, 1));
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  freed = {};
  wrapped.Capture();
  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_BYTES(Read(x), Filled(4, 1));
}

TEST_P(EmulatedSleep, APoolSleepsAndWakesAfterItsDeviceHasBeenClosed) {
  const Pool pool = NewElasticPool(device);
  const Buffer x = AllocIn(pool, q1, kPage);
  device.reset();
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_KEEP));
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
  ASSERT_OK(tl_pool_wake(pool));
  EXPECT_EQ(StatsOf(pool).reserved_bytes, kPage);
}

TEST_P(EmulatedSleep, MisuseIsRefused) {
  const Pool pool = NewElasticPool(device);
  EXPECT_ERROR(tl_pool_sleep(NewPool(device), TL_SLEEP_KEEP), TL_INVALID_ARGUMENT, "ELASTIC");
  EXPECT_ERROR(tl_pool_wake(NewPool(device)), TL_INVALID_ARGUMENT, "ELASTIC");
  EXPECT_ERROR(tl_pool_sleep(pool, tl_sleep_mode{}), TL_INVALID_ARGUMENT, "mode");
  const Capturable wrapped(device);
  wrapped.Capture();
  EXPECT_ERROR(tl_pool_sleep(pool, TL_SLEEP_KEEP), TL_INVALID_STATE, "captured");
}

}  // namespace
}  // namespace tl::test
