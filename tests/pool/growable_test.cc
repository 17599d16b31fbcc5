// Buffers that grow and shrink at a fixed address.
#include <thread>

#include "tests/pool/capturable.h"
#include "tests/shim/pool/shim.h"
#include "tests/support/elastic.h"

namespace tl::test {
namespace {

constexpr uint64_t kMost = 1024 * kMiB;

TL_SUITE(Growing, kEveryMode);
TL_SUITE(EmulatedGrowing, kOnEmulator | kAsync | kWithPools);

TEST_P(Growing, KeepsItsAddressItsBytesAndItsRecordedLists) {
  const Pool pool = NewElasticPool(device, 4);
  const Buffer cache = Growable(pool, q1, kMost), copy = Alloc(q1, 128);
  const uint64_t address = Address(cache);
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
  List recorded = NewList();
  recorded.Fill(copy, 0).Fill(copy, 1).Copy(copy, Seam(cache));
  ASSERT_OK(tl_queue_resize(q1, cache, kPage + 64));
  Write(Seam(cache), Filled(128, 5));
  for (const uint64_t size : {4 * kPage, kPage + 64, 3 * kPage, 2 * kPage, 4 * kPage}) {
    ASSERT_OK(tl_queue_resize(q1, cache, size));
    TrimTo(pool, 0);
    Execute(q1, recorded);
    EXPECT_BYTES(Read(copy), Filled(128, 5));
    EXPECT_EQ(tl_buffer_current_size(cache), size);
    EXPECT_EQ(StatsOf(pool).reserved_bytes, (size + kPage - 1) / kPage * kPage);
    EXPECT_STREQ(shim_pool_validate(pool), nullptr);
  }
  EXPECT_GT(Counters(q1).graphs, 0U);
  EXPECT_EQ(Address(cache), address);
  EXPECT_EQ(tl_buffer_size(cache), kMost);
  EXPECT_EQ(tl_buffer_current_size(ViewOf(cache, 3 * kPage, 2 * kPage)), kPage);
}

// vllm#34600
TEST_P(EmulatedGrowing, GrowthOfTenPagesThatFailsAtTheSixthChangesNothingAndARetryWorks) {
  for (const char *call : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    const Pool pool = NewElasticPool(device);
    const Buffer cache = Growable(pool, q1, kMost, 2 * kPage);
    Write(Seam(cache), Filled(128, 5));
    const tl_emulator_ledger before = Ledger();
    const int operating_system_error = 304;
    ASSERT_OK(tl_emulator_fail_call(call, call[5] == 'S' ? 1 : 6, operating_system_error));
    EXPECT_ERROR(tl_queue_resize(q1, cache, 12 * kPage), TL_DRIVER_ERROR, call);
    EXPECT_EQ(tl_buffer_current_size(cache), 2 * kPage);
    EXPECT_EQ(Ledger().reserved_bytes, before.reserved_bytes);
    EXPECT_EQ(Ledger().mappings, before.mappings);
    ASSERT_OK(tl_queue_resize(q1, cache, 12 * kPage));
    Write(Seam(cache, 11), Filled(128, 6));
    EXPECT_BYTES(Read(Seam(cache)), Filled(128, 5));
    Free(q1, cache);
    TrimTo(pool, 0);
  }
}

TEST_P(EmulatedGrowing, GrowthThatTheDeviceHasFivePagesForTakesNone) {
  machine.memory_bytes = 16 * kPage;
  Reopen();
  const Pool pool = NewElasticPool(device), other = NewElasticPool(device);
  Buffer hog = AllocIn(other, q1, 11 * kPage);
  const Buffer cache = Growable(pool, q1, kMost);
  EXPECT_ERROR(tl_queue_resize(q1, cache, 10 * kPage), TL_OUT_OF_MEMORY, "requested 20971520");
  EXPECT_EQ(Ledger().reserved_bytes, 11 * kPage);
  hog = {};
  EXPECT_OK(tl_queue_resize(q1, cache, 10 * kPage));
}

TEST_P(Growing, TakesIdlePagesAndGivesItsOwnWithinOneBudget) {
  const Pool pool = NewElasticPool(device, 4);
  AllocIn(pool, q2, 4 * kPage);
  const Buffer cache = Growable(pool, q1, kMost, 4 * kPage);
  EXPECT_ERROR(tl_queue_resize(q1, cache, 4 * kPage + 1), TL_OUT_OF_MEMORY, "limit 8388608");
  EXPECT_EQ(tl_buffer_current_size(cache), 4 * kPage);
  // Within one list too: the run has used the pages that it gives up.
  List list = NewList();
  list.Fill(Seam(cache, 3), 1);
  ASSERT_OK(tl_list_resize(list, cache, 2 * kPage));
  Buffer temporary;
  ASSERT_OK(tl_list_alloc(list, pool, 2 * kPage, temporary.out()));
  list.Fill(Seam(temporary), 2).Copy(Seam(cache), Seam(temporary)).Free(temporary);
  Execute(q1, list);
  EXPECT_BYTES(Read(Seam(cache)), Filled(128, 2));
  ASSERT_OK(tl_queue_resize(q1, cache, 4 * kPage));
  List last = NewList();
  last.Fill(Seam(cache, 3), 1).Free(cache);
  ASSERT_OK(tl_list_alloc(last, pool, 4 * kPage, temporary.out()));
  Execute(q1, last);
  EXPECT_EQ(tl_buffer_current_size(cache), 0U);
  EXPECT_EQ(StatsOf(pool).peak_reserved_bytes, 4 * kPage);
}

TEST_P(Growing, WhatAShrinkGivesUpIsReusedOnlyAfterAnotherQueueHasReadIt) {
  const Pool pool = NewElasticPool(device, 2);
  const Buffer cache = Growable(pool, q1, kMost, 2 * kPage), seen = Alloc(q1, 128);
  Write(Seam(cache), Filled(128, 1));
  Submit(q2, NewList().Slow().Copy(seen, Seam(cache)));
  ASSERT_OK(tl_queue_resize(q1, cache, 0));
  // A third queue follows the old use too, although nothing else orders it after the growth.
  Buffer heir = Growable(pool, q1, kMost, 2 * kPage);
  const Queue q3 = MakeQueue(device);
  Submit(q3, NewList().Fill(ViewOf(heir, 0, 2 * kPage), 2));
  heir = {};
  // Its old addresses are still in use, so this one waits for them.
  ASSERT_OK(tl_queue_resize(q1, cache, 2 * kPage));
  Write(Seam(cache), Filled(128, 3));
  Finish(q2);
  EXPECT_BYTES(Read(seen), Filled(128, 1));
}

TEST_P(Growing, GrowingBackComesAfterAnotherQueueHasReadWhatTheShrinkGaveUp) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 2 * kPage), seen = Alloc(q1, 128);
  const Queue q3 = MakeQueue(device);
  // The second size gives up bytes, but no page.
  for (const uint64_t size : {uint64_t{0}, kPage + 1}) {
    for (tl_queue *writer : {+q1, +q3}) {
      Write(Seam(cache), Filled(128, 1));
      Submit(q2, NewList().Slow().Copy(seen, Seam(cache)));
      ASSERT_OK(tl_queue_resize(q1, cache, size));
      ASSERT_OK(tl_queue_resize(q1, cache, 2 * kPage));
      Execute(writer, NewList().Fill(ViewOf(cache, kPage + 4, 60), 2));
      Finish(q2);
      EXPECT_BYTES(Read(seen), Filled(128, 1));
    }
  }
}

TEST_P(EmulatedGrowing, GrowthAloneMakesNoQueueWaitForAnother) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 2 * kPage), seen = Alloc(q2, 128);
  Write(Seam(cache), Filled(128, 1));
  const Hold hold(q2);
  Submit(q2, NewList().Copy(seen, Seam(cache)));
  ASSERT_OK(tl_queue_resize(q1, cache, 4 * kPage));
  Write(Seam(cache, 3), Filled(128, 2));
  ASSERT_OK(tl_queue_resize(q1, cache, 2 * kPage));
  EXPECT_BYTES(Read(Seam(cache)), Filled(128, 1));
}

TEST_P(Growing, AListThatGrowsIntoWhatItsTemporariesFreeFitsEveryTime) {
  const Pool pool = NewElasticPool(device, 2);
  const Buffer cache = Growable(pool, q1, kMost), seen = Alloc(q1, 128);
  List list = NewList();
  Buffer temporary;
  ASSERT_OK(tl_list_alloc(list, pool, 2 * kPage, temporary.out()));
  list.Fill(Seam(temporary), 1).Fill(Seam(temporary), 2).Copy(seen, Seam(temporary));
  ASSERT_OK(tl_list_resize(list.Free(temporary), cache, 2 * kPage));
  for (int round = 0; round < 3; ++round) {
    Execute(q1, list);
    EXPECT_EQ(tl_buffer_current_size(cache), 2 * kPage);
    ASSERT_OK(tl_queue_resize(q1, cache, 0));
  }
}

TEST_P(EmulatedGrowing, FreedBuffersGiveUpTheirAddressesBeforeAReserveFails) {
  const Pool pool = NewElasticPool(device);
  Growable(pool, q1, kMost, kPage);
  ASSERT_OK(tl_emulator_fail_call("cuMemAddressReserve", 1, 0));
  const Buffer cache = Growable(pool, q1, kMost);
  EXPECT_EQ(Ledger().reservations, 1U);
}

TEST_P(Growing, AResizeKeepsItsPlaceBehindParkedWork) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 2 * kPage);
  Submit(q1, NewList().Fill(Seam(cache), 1), {{s, 1}});
  ASSERT_OK(tl_queue_resize(q1, cache, 0));
  ASSERT_OK(tl_queue_resize(q1, cache, 3 * kPage));
  Submit(q1, NewList().Fill(Seam(cache, 2), 2));
  EXPECT_EQ(tl_buffer_current_size(cache), 2 * kPage);
  Signal(s, 1);
  EXPECT_BYTES(Read(Seam(cache, 2)), Filled(128, 2));
}

TEST_P(Growing, WorkBeyondTheCurrentSizeFailsBeforeItRuns) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 100), one = BufferOf(FromFloats({1}));
  List fill = NewList(), matmul = NewList(), bound = NewList();
  fill.Fill(ViewOf(cache, 0, 104), 1);
  tl_matmul beyond = tl_matmul_make(TL_F32, 1, 1, 1, one, one, cache);
  beyond.c.offset = 100;
  // Recorded often enough to take the short way of a plain matmul.
  for (int i = 0; i < 4; ++i) {
    tl_list_reset(matmul);
    matmul.Matmul(beyond);
  }
  Buffer parameter;
  ASSERT_OK(tl_list_parameter(bound, 8, parameter.out()));
  ASSERT_OK(tl_list_bind(bound.Fill(parameter, 1), parameter, ViewOf(cache, 96, 8)));
  for (tl_list *list : {+fill, +matmul, +bound}) {
    ASSERT_OK(tl_queue_resize(q1, cache, 100));
    Submit(q1, list);
    EXPECT_ERROR(tl_queue_take_error(q1), TL_OUT_OF_RANGE, "command 0", "needs 104",
                 "current size is 100");
    ASSERT_OK(tl_queue_resize(q1, cache, 104));
    Execute(q1, list);
  }
}

TEST_P(Growing, ARangeToTheEndStandsForTheCurrentSize) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 100);
  const tl_range range = {cache, 0, TL_TO_END, TL_WRITE};
  int calls = 0;
  auto native = Sized<tl_native>();
  native.function = [](const tl_native_call *call) {
    ++*static_cast<int *>(call->user_data);
    return TL_OK;
  };
  native.user_data = &calls;
  native.ranges = &range;
  native.range_count = 1;
  const List list = NewList();
  ASSERT_OK(tl_list_native(list, &native));
  Execute(q1, list);
  EXPECT_EQ(calls, 1);
}

TEST_P(EmulatedGrowing, ATransferThatIsUnderWayKeepsItsPages) {
  const Pool pool = NewElasticPool(device, 2);
  const Buffer cache = Growable(pool, q1, kMost, 2 * kPage);
  const Buffer seam = ViewOf(cache, kPage - 64, kStaged);
  Write(seam, Filled(kStaged, 1));
  Bytes seen;
  Hold hold(q2);
  Submit(q2, NewList().Slow().Download(seen, seam));
  ASSERT_OK(tl_queue_resize(q1, cache, 0));
  EXPECT_EQ(TrimTo(pool, 0), 0U);
  hold.Release();
  Finish(q2);
  EXPECT_BYTES(seen, Filled(kStaged, 1));
  EXPECT_EQ(TrimTo(pool, 0), 2 * kPage);
}

TEST_P(EmulatedGrowing, ShrinkingAndGrowingBackMakeNoDriverCall) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kMost, 4 * kPage);
  const uint64_t calls = tl_emulator_call_count(nullptr);
  ASSERT_OK(tl_queue_resize(q1, cache, 1));
  ASSERT_OK(tl_queue_resize(q1, cache, 3 * kPage));
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
  EXPECT_EQ(StatsOf(pool).live_bytes, 3 * kPage);
  EXPECT_EQ(StatsOf(pool).cached_bytes, kPage);
}

TEST_P(EmulatedGrowing, ItOutlivesItsPoolAndIsReportedAsALeak) {
  static uint64_t leaked;
  leaked = 0;
  options.on_leak = [](void *, const tl_leak *leak) { leaked += leak->size; };
  Reopen();
  const Buffer cache = Growable(NewElasticPool(device), q1, kMost, 5);
  ASSERT_OK(tl_queue_resize(q2, cache, kPage + 1));
  device.reset();
  EXPECT_EQ(leaked, kPage + 1);
}

TEST_P(EmulatedGrowing, APoolThatGoesDuringACaptureKeepsThePagesThatTheStreamUsedUntilItEnds) {
  const Capturable wrapped(device);
  Buffer cache = Growable(NewElasticPool(device), q1, kMost);
  ASSERT_OK(tl_queue_resize(wrapped, cache, kPage));
  wrapped.Capture();
  const uint64_t questions = tl_emulator_call_count("cuStreamIsCapturing");
  cache = {};
  while (tl_emulator_call_count("cuStreamIsCapturing") < questions + 50) {
    std::this_thread::yield();
  }
  EXPECT_EQ(Ledger().mappings, 1U);
}

TEST_P(EmulatedGrowing, ZeroIsOrdinaryAndMisuseIsRefused) {
  const Pool pool = NewElasticPool(device);
  const Buffer empty = Growable(pool, q1, 0), cache = Growable(pool, q1, 100);
  const List list = NewList();
  EXPECT_OK(tl_list_resize(list, empty, 0));
  Execute(q1, list);
  EXPECT_EQ(Address(empty), 0U);
  Buffer refused;
  EXPECT_ERROR(tl_queue_reserve(q1, nullptr, 1, refused.out()), TL_INVALID_ARGUMENT, "ELASTIC");
  EXPECT_STATUS(tl_queue_reserve(q1, pool, UINT64_MAX, refused.out()), TL_OUT_OF_RANGE);
  EXPECT_ERROR(tl_queue_resize(q1, cache, 101), TL_OUT_OF_RANGE, "maximum");
  EXPECT_ERROR(tl_queue_resize(q1, ViewOf(cache, 0, 1), 1), TL_INVALID_ARGUMENT, "view");
  EXPECT_ERROR(tl_list_resize(NewList(), AllocIn(pool, q1, 1), 1), TL_INVALID_ARGUMENT, "reserve");
  Free(q1, cache);
  EXPECT_ERROR(tl_queue_resize(q1, cache, 1), TL_INVALID_STATE, "freed");
  EXPECT_ERROR(tl_list_resize(NewList(), cache, 1), TL_INVALID_STATE, "freed");
}

}  // namespace
}  // namespace tl::test
