// Admitting, cancelling and running ahead of requests, and lists that stay graphs.
#include <atomic>
#include <thread>

#include "tests/support/elastic.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

TL_SUITE(Admission, kEveryMode);

TEST_P(Admission, AnAllocTakesItsBudgetAtTheCallOrIsRefused) {
  const Pool pool = NewPool(device, 4 * kMiB);
  Submit(q1, nullptr, {{s, 1}});
  Buffer first, second;
  ASSERT_OK(tl_queue_alloc_now(q1, pool, 3 * kMiB, first.out()));
  EXPECT_EQ(AddressStatus(first), TL_OK);
  EXPECT_STATUS(tl_queue_alloc_now(q1, pool, 3 * kMiB, second.out()), TL_OUT_OF_MEMORY);
  const Buffer start = ViewOf(first, 0, 16);
  Submit(q1, NewList().Fill(start, 7), {}, {{t, 1}});
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_BYTES(Read(start), Filled(16, 7));
}

TEST_P(Admission, GrowthTakesItsBudgetAtTheCallOrIsRefused) {
  const Pool pool = NewElasticPool(device, 3);
  const Buffer cache = Growable(pool, q1, 8 * kPage, kPage), seam = Seam(cache);
  Submit(q1, nullptr, {{s, 1}});
  ASSERT_OK(tl_queue_grow_now(q1, cache, 2 * kPage));
  EXPECT_STATUS(tl_queue_grow_now(q1, cache, 4 * kPage), TL_OUT_OF_MEMORY);
  EXPECT_OK(tl_queue_grow_now(q1, cache, 1));
  EXPECT_EQ(tl_buffer_current_size(cache), 2 * kPage);
  Submit(q1, NewList().Fill(seam, 7));
  Signal(s, 1);
  EXPECT_BYTES(Read(seam), Filled(128, 7));
}

TEST_P(Admission, AResizeThatWasAlreadyParkedLeavesWhatGrowthGave) {
  const Pool pool = NewElasticPool(device, 8);
  const Buffer cache = Growable(pool, q1, 8 * kPage, kPage);
  // Each parked resize stops at the most that is granted after it.
  for (uint64_t pages = 8; pages > 1; --pages) {
    Submit(q1, nullptr, {{s, 9 - pages}});
    ASSERT_OK(tl_queue_resize(q1, cache, 0));
    ASSERT_OK(tl_queue_grow_now(q1, cache, pages * kPage));
    Submit(q1, NewList().Fill(Seam(cache, pages - 1), 7));
  }
  for (uint64_t pages = 8; pages > 1; --pages) {
    Signal(s, 9 - pages);
    EXPECT_GE(tl_buffer_current_size(cache), pages * kPage);
    EXPECT_LE(tl_buffer_current_size(cache), (pages + 1) * kPage);
  }
  List later = NewList();
  ASSERT_OK(tl_list_resize(later, cache, kPage));
  Execute(q1, later);
  EXPECT_EQ(tl_buffer_current_size(cache), kPage);
}

TEST_P(Admission, GrowthNeverUndoesAnotherThreads) {
  const Pool pool = NewElasticPool(device);
  const Buffer cache = Growable(pool, q1, kPage, 1);
  std::atomic<bool> stop = false;
  std::thread other([&] {
    while (!stop) {
      EXPECT_OK(tl_queue_grow_now(q2, cache, 1));
    }
  });
  for (uint64_t size = 2; size < 20'000 && !HasFailure(); ++size) {
    EXPECT_OK(tl_queue_grow_now(q1, cache, size));
    EXPECT_EQ(tl_buffer_current_size(cache), size);
  }
  stop = true;
  other.join();
}

TEST_P(Admission, ABudgetCanChangeAndPeaksCanBeReset) {
  const Pool pools[] = {NewPool(device), NewElasticPool(device)};
  for (tl_pool *pool : pools) {
    const Buffer kept = AllocIn(pool, q1, 2 * kMiB);
    AllocIn(pool, q1, 64 * kMiB);
    EXPECT_ERROR(tl_pool_set_budget(pool, kMiB), TL_OUT_OF_MEMORY, "more than a budget");
    EXPECT_EQ(StatsOf(pool).budget_bytes, 0U);
    ASSERT_OK(tl_pool_set_budget(pool, 40 * kMiB));
    EXPECT_STATUS(tl_queue_alloc(q1, pool, 39 * kMiB, Buffer().out()), TL_OUT_OF_MEMORY);
    EXPECT_GE(StatsOf(pool).peak_live_bytes, 66 * kMiB);
    ASSERT_OK(tl_pool_reset_peaks(pool));
    const tl_pool_stats stats = StatsOf(pool);
    EXPECT_EQ(stats.peak_live_bytes, 2 * kMiB);
    EXPECT_EQ(stats.peak_slab_bytes, stats.slab_bytes);
    EXPECT_LE(stats.peak_reserved_bytes, 64 * kMiB);
  }
}

TL_SUITE(Cancelling, kEveryMode);

TEST_P(Cancelling, StopsATransferThatHasNotBegun) {
  if (mode().gpu || mode().legacy_sync) {
    GTEST_SKIP() << "it holds an emulated stream back";
  }
  Bytes sent = Filled(kMiB, 2);
  const Buffer x = BufferOf(Filled(kMiB, 1));
  List request = NewList();
  const Buffer own = request.UploadBorrowed(x, sent).Alloc(16);
  Hold hold(q2);
  Submit(q2, nullptr, {}, {{s, 1}});
  Submit(q1, request, {{s, 1}}, {{t, 1}});
  EXPECT_OK(tl_queue_cancel(q1, {t, 1}));
  EXPECT_STATUS(tl_semaphore_wait(t, 1, 0), TL_CANCELLED);
  EXPECT_EQ(AddressStatus(own), TL_CANCELLED);
  // The host's memory is the caller's again.
  const Queue third = MakeQueue(device);
  Execute(third, NewList().Download(sent, Alloc(third, kMiB)));
  hold.Release();
  EXPECT_BYTES(Read(x), Filled(kMiB, 1));
}

TEST_P(Cancelling, FailsOnlyItsOwnSignalsAndAllocsOnAnInOrderQueue) {
  const Buffer x = BufferOf(Filled(16, 1));
  const Semaphore gate = MakeSemaphore(device), follower = MakeSemaphore(device);
  List request = NewList();
  const Buffer own = request.Alloc(16);
  Submit(q1, request.Fill(x, 2), {{gate, 1}}, {{s, 1}});
  Submit(q1, nullptr, {}, {{t, 1}});
  Submit(q2, nullptr, {{s, 1}}, {{follower, 1}});
  ASSERT_OK(tl_queue_cancel(q1, {s, 1}));
  Wait(t, 1);
  EXPECT_STATUS(tl_semaphore_wait(s, 1, kTimeout), TL_CANCELLED);
  EXPECT_STATUS(tl_semaphore_wait(follower, 1, kTimeout), TL_CANCELLED);
  EXPECT_OK(tl_queue_take_error(q2));
  EXPECT_EQ(AddressStatus(own), TL_CANCELLED);
  Signal(gate, 1);
  EXPECT_BYTES(Read(x), Filled(16, 1));
  EXPECT_STATUS(tl_queue_cancel(q1, {s, 1}), TL_INVALID_STATE);
  EXPECT_STATUS(tl_queue_cancel(q1, {t, 1}), TL_INVALID_STATE);
}

TEST_P(Cancelling, TheRequestsOtherStepsFailNoOtherRequest) {
  const Semaphore gate = MakeSemaphore(device);
  List first = NewList();
  const Buffer own = first.Alloc(16);
  Submit(q1, first, {{gate, 1}}, {{s, 1}});
  Submit(q1, NewList().Fill(own, 1), {{s, 1}}, {{s, 2}});
  ASSERT_OK(tl_queue_free(q1, own));
  Submit(q1, nullptr, {}, {{t, 1}});
  ASSERT_OK(tl_queue_cancel(q1, {s, 1}));
  Wait(t, 1);
  Submit(q1, nullptr, {{s, 2}});
  Submit(q1, nullptr, {}, {{t, 2}});
  Wait(t, 2);
  EXPECT_OK(tl_queue_finish(q1, kTimeout));
}

TEST_P(Cancelling, FindsRequestsThatCameAfterAnEarlierCancel) {
  const Semaphore gate = MakeSemaphore(device);
  std::vector<Semaphore> done;
  for (size_t i = 0; i < 30; ++i) {
    done.push_back(MakeSemaphore(device));
    Submit(q1, nullptr, {{gate, 1}}, {{done[i], 1}});
    if (i % 3 == 2) {
      EXPECT_STATUS(tl_queue_cancel(q2, {done[i - 1], 1}), TL_INVALID_STATE);
      ASSERT_OK(tl_queue_cancel(q1, {done[i - 1], 1}));
    }
  }
  Signal(gate, 1);
  for (size_t i = 0; i < done.size(); ++i) {
    EXPECT_STATUS(tl_semaphore_wait(done[i], 1, kTimeout), i % 3 == 1 ? TL_CANCELLED : TL_OK);
  }
}

TEST_P(Cancelling, WorkThatRacesItsReleaseRunsWholeOrNotAtAll) {
  const Buffer x = BufferOf(Filled(16, 0));
  uint8_t expected = 0;
  for (uint8_t round = 1; round <= 100; ++round) {
    const Semaphore done = MakeSemaphore(device);
    Submit(q1, NewList().Fill(x, round), {{s, round}}, {{done, 1}});
    std::thread releaser([&] { EXPECT_OK(tl_semaphore_signal(s, round)); });
    std::this_thread::sleep_for(std::chrono::microseconds(random.Below(60)));
    const bool cancelled = tl_queue_cancel(q1, {done, 1}) == TL_OK;
    releaser.join();
    EXPECT_STATUS(tl_semaphore_wait(done, 1, kTimeout), cancelled ? TL_CANCELLED : TL_OK);
    expected = cancelled ? expected : round;
    EXPECT_BYTES(Read(x), Filled(16, expected));
  }
}

TL_SUITE(RunningAhead, kOnEmulator | kAsync);

TEST_P(RunningAhead, ASmallOrPinnedDownloadHoldsNoLaterStepBack) {
  const Pool pinned = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  const Buffer token = BufferOf(Filled(8, 1)), logits = BufferOf(Filled(kMiB, 2));
  const Buffer target = AllocIn(pinned, q1, kMiB);
  void *host = nullptr;
  ASSERT_OK(tl_buffer_map(target, &host));
  Bytes small;
  List step = NewList();
  ASSERT_OK(tl_list_download(step.Download(small, token), host, logits, 0, kMiB));
  const uint64_t parked = Counters(q1).parked;
  Hold hold(q1);
  Submit(q1, step, {}, {{s, 1}});
  Submit(q1, NewList().Fill(token, 3).Fill(logits, 4));
  EXPECT_EQ(Counters(q1).parked, parked);
  EXPECT_EQ(Value(s), 0U);
  hold.Release();
  Wait(s, 1);
  EXPECT_BYTES(small, Filled(8, 1));
  EXPECT_EQ(static_cast<uint8_t *>(host)[kMiB - 1], 2);
  Finish(q1);
}

class Graphs : public DeviceTest {
 protected:
  // target = 8 * source * source, through a temporary of this size.
  static void Record(List &list, tl_buffer *target, tl_buffer *source, uint64_t size) {
    const Buffer temporary = list.Alloc(size), start = ViewOf(temporary, 0, 256);
    list.Copy(start, source).Fill(target, 0);
    list.Matmul(tl_matmul_make(TL_F32, 8, 8, 8, start, start, target)).Free(temporary);
  }

  tl_replay_info Ask(tl_list *list) const {
    auto info = Sized<tl_replay_info>();
    REQUIRE_OK(tl_queue_get_replay_info(q1, list, &info));
    return info;
  }
};
TL_INSTANTIATE(Graphs, kEveryMode);

TEST_P(Graphs, PreparedListsOfSeveralBatchSizesReplayFromTheirFirstStep) {
  const Buffer x = BufferOf(Repeated(TL_F32, 64, 2)), y = BufferOf(Filled(256, 0));
  std::vector<List> lists;
  for (uint64_t i = 0; i < 8; ++i) {
    Record(lists.emplace_back(device), y, x, kKiB << i);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "not been submitted", Ask(lists.back()).reason);
    ASSERT_OK(tl_queue_prepare(q1, lists.back()));
    EXPECT_STREQ(Ask(lists.back()).reason, "");
  }
  EXPECT_BYTES(Read(y), Filled(256, 0));
  const uint64_t built = tl_emulator_call_count("cuGraphInstantiateWithFlags");
  for (int step = 0; step < 100; ++step) {
    const Buffer between = Alloc(q1, kKiB << random.Below(8));
    Submit(q1, lists[random.Below(8)]);
  }
  EXPECT_EQ(Counters(q1).graphs, 100U);
  EXPECT_EQ(tl_emulator_call_count("cuGraphInstantiateWithFlags"), built);
  EXPECT_BYTES(Read(y), Repeated(TL_F32, 64, 32));
}

TEST_P(Graphs, AListWhoseBindingsAlternateStaysOne) {
  const Buffer inputs[] = {BufferOf(Repeated(TL_F32, 64, 1)), BufferOf(Repeated(TL_F32, 64, 2))};
  const Buffer y = Alloc(q1, 256);
  List list = NewList();
  Buffer parameter;
  ASSERT_OK(tl_list_parameter(list, 256, parameter.out()));
  Record(list, y, parameter, 256);
  for (int step = 0; step < 30; ++step) {
    ASSERT_OK(tl_list_bind(list, parameter, inputs[step % 2]));
    Submit(q1, list);
    EXPECT_BYTES(Read(y), Repeated(TL_F32, 64, step % 2 ? 32 : 8));
  }
  EXPECT_GE(Counters(q1).graphs, 25U);
}

TEST_P(Graphs, TheQuerySaysWhyAListIsNone) {
  const Buffer x = Alloc(q1, 256);
  List few = NewList(), once = NewList();
  ASSERT_OK(tl_queue_prepare(q1, few.Fill(x, 0)));
  EXPECT_EQ(Ask(few).graphs, 0U);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "three kernels", Ask(few).reason);
  const Buffer lasting = once.Alloc(16);
  EXPECT_ERROR(tl_queue_prepare(q1, once), TL_INVALID_STATE, "only once");
  Execute(q1, once);
}

TEST_P(Graphs, ComeBackAfterAMomentWithNoRoom) {
  options.budget_bytes = 4 * kMiB;
  Reopen();
  const Buffer x = BufferOf(Repeated(TL_F32, 64, 2)), y = Alloc(q1, 256);
  List list = NewList();
  Record(list, y, x, 2 * kMiB);
  ASSERT_OK(tl_queue_prepare(q1, list));
  Buffer hog = Alloc(q1, 3 * kMiB);
  Submit(q1, list);
  EXPECT_STATUS(tl_queue_finish(q1, kTimeout), TL_OUT_OF_MEMORY);
  EXPECT_STATUS(tl_queue_take_error(q1), TL_OUT_OF_MEMORY);
  hog.reset();
  for (int step = 0; step < 200; ++step) {
    Submit(q1, list);
  }
  EXPECT_GE(Counters(q1).graphs, 100U);
  EXPECT_BYTES(Read(y), Repeated(TL_F32, 64, 32));
}

}  // namespace
}  // namespace tl::test
