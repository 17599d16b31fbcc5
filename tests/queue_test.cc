// Submissions: their order, parking, failure, and what each sync mode promises.
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Queues, kEveryMode);

TEST_P(Queues, AnEmptySubmissionWaitsAndSignals) {
  Submit(q1, nullptr, {{s, 1}}, {{t, 1}});
  Submit(q1, NewList(), {{s, 2}}, {{t, 2}});
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kMillisecond), TL_TIMEOUT);
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_EQ(Value(t), 1U);
  EXPECT_STATUS(tl_queue_finish(q1, kMillisecond), TL_TIMEOUT);
  Signal(s, 2);
  Finish(q1);
  EXPECT_EQ(Value(t), 2U);
  EXPECT_EQ(Counters(q1).submissions, 2U);
  EXPECT_EQ(Counters(q1).parked, 2U);
}

TEST_P(Queues, AConsumerMayComeBeforeItsProducer) {
  Buffer x = BufferOf(Filled(64, 0)), y = Alloc(q2, 64);
  Submit(q2, NewList().Copy(y, x), {{s, 1}}, {{t, 1}});
  Submit(q1, NewList().Slow().Fill(x, 7), {}, {{s, 1}});
  Wait(t, 1);
  EXPECT_BYTES(Read(y), Filled(64, 7));
}

TEST_P(Queues, AConsumerMayComeFirstOnOneOutOfOrderQueue) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Buffer x = BufferOf(Filled(64, 0)), y = Alloc(q1, 64);
  Submit(queue, NewList().Copy(y, x), {{s, 1}}, {{t, 1}});
  Submit(queue, NewList().Slow().Fill(x, 7), {}, {{s, 1}});
  Wait(t, 1);
  EXPECT_BYTES(Read(y), Filled(64, 7));
}

TEST_P(Queues, ParkedWorkHoldsBackItsOwnQueueOnly) {
  Buffer x = Alloc(q1, 64);
  Submit(q1, NewList().Fill(x, 1), {{s, 1}});
  Submit(q1, NewList().Fill(x, 2), {}, {{t, 1}});
  Execute(q2, NewList().Slow());
  EXPECT_EQ(Value(t), 0U);
  Signal(s, 1);
  EXPECT_BYTES(Read(x), Filled(64, 2));
}

TEST_P(Queues, FinishCoversParkedWorkThatLaterWorkHasPassed) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Submit(queue, nullptr, {{s, 1}});
  Submit(queue, nullptr, {}, {{t, 1}});
  Wait(t, 1);
  EXPECT_STATUS(tl_queue_finish(queue, kMillisecond), TL_TIMEOUT);
  Signal(s, 1);
  Finish(queue);
}

// iree#17025
TEST_P(Queues, AHigherSignalOnARecycledEventStillOrdersTheConsumer) {
  for (uint64_t value = 1; value <= 300; ++value) {
    Submit(q1, nullptr, {}, {{t, value}});
  }
  Buffer x = BufferOf(Filled(64, 0));
  Bytes seen;
  Submit(q2, NewList().Download(seen, x), {{s, 5}});
  Submit(q1, NewList().Slow().Fill(x, 7), {}, {{s, 7}});
  Finish(q2);
  EXPECT_BYTES(seen, Filled(64, 7));
}

TEST_P(Queues, OneSignalReleasesEveryConsumerAtOrBelowIt) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  const uint64_t values[] = {6, 2, 5, 9, 1, 5};
  Semaphore done[6];
  for (int i = 0; i < 6; ++i) {
    done[i] = MakeSemaphore(device);
    Submit(queue, nullptr, {{s, values[i]}}, {{done[i], 1}});
  }
  Submit(q1, NewList().Slow(), {}, {{s, 5}});
  for (const int i : {1, 2, 4, 5}) {
    Wait(done[i], 1);
  }
  EXPECT_EQ(Value(done[0]) + Value(done[3]), 0U);
  Signal(s, 9);
  Finish(queue);
  EXPECT_EQ(Value(done[0]) + Value(done[3]), 2U);
}

TEST_P(Queues, ASubmissionMayHaveHundredsOfWaitsAndSignals) {
  std::vector<Semaphore> gates(300);
  Points waits, signals;
  for (Semaphore &gate : gates) {
    gate = MakeSemaphore(device);
    waits.push_back({gate, 1});
    signals.push_back({gate, 2});
  }
  Submit(q1, nullptr, waits, signals);
  for (size_t i = 1; i < gates.size(); ++i) {
    random.OneIn(2) ? Signal(gates[i], 1) : Submit(q2, nullptr, {}, {waits[i]});
  }
  Finish(q2);
  EXPECT_STATUS(tl_semaphore_wait_any(signals.data(), 300, kMillisecond, nullptr), TL_TIMEOUT);
  Signal(gates[0], 1);
  EXPECT_OK(tl_semaphore_wait_all(signals.data(), 300, kTimeout));
}

TEST_P(Queues, OneSignalRunsALongChainAcrossTwoQueues) {
  constexpr uint64_t kLinks = 1000;
  for (uint64_t i = 1; i <= kLinks; ++i) {
    Submit(i % 2 ? q1 : q2, nullptr, {{s, i}}, {{s, i + 1}});
  }
  Signal(s, 1);
  Wait(s, kLinks + 1);
  EXPECT_EQ(Counters(q1).parked + Counters(q2).parked, kLinks);
}

TEST_P(Queues, ParkedWorkKeepsItsBuffersListAndSemaphoresAlive) {
  const Bytes data = random.Data(1000);
  Buffer x = BufferOf(data);
  Bytes seen;
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  Submit(q2, NewList().Download(seen, x), {{t, 1}}, {{t, 2}});
  x.reset();
  t.reset();
  Buffer y = BufferOf(Filled(1000, 0));
  Signal(s, 1);
  Finish(q2);
  EXPECT_BYTES(seen, data);
}

TEST_P(Queues, AListIsSealedByItsFirstSubmissionUntilItIsReset) {
  Buffer x = Alloc(q1, 16), y = Alloc(q1, 16);
  List list = NewList();
  Submit(q1, list.Fill(x, 1), {{s, 1}});
  EXPECT_STATUS(tl_list_delay(list, 1), TL_INVALID_STATE);
  tl_list_reset(list);
  Submit(q1, list.Fill(y, 2));
  Signal(s, 1);
  EXPECT_BYTES(Read(x), Filled(16, 1));
  EXPECT_BYTES(Read(y), Filled(16, 2));
}

TEST_P(Queues, PrioritiesAreClamped) {
  for (const int32_t priority : {INT32_MIN, 1, INT32_MAX}) {
    auto settings = Sized<tl_queue_options>();
    settings.priority = priority;
    ASSERT_OK(tl_queue_create(device, &settings, q2.out()));
    Execute(q2, nullptr);
    EXPECT_NE(tl_queue_native_stream(q2), tl_queue_native_stream(q1));
  }
}

TEST_P(Queues, MalformedCallsAreRefused) {
  auto settings = Sized<tl_queue_options>();
  settings.flags = 1U << 20;
  EXPECT_ERROR(tl_queue_create(device, &settings, q2.out()), TL_INVALID_ARGUMENT, "flags");
  auto submission = Sized<tl_submission>();
  submission.wait_count = 1;
  EXPECT_STATUS(tl_queue_submit(q1, &submission), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(TrySubmit(q1, nullptr, {{nullptr, 1}}, {{s, 1}}), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(TrySubmit(q1, nullptr, {}, {{s, 1}, {nullptr, 1}}), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(TrySubmit(nullptr, nullptr), TL_INVALID_ARGUMENT);
  EXPECT_ERROR(tl_list_delay(NewList(), 10'000'000'001), TL_INVALID_ARGUMENT, "10000000001");
  Finish(q1);
  EXPECT_EQ(Value(s), 0U);
  EXPECT_EQ(Counters(q1).submissions, 0U);
}

TL_SUITE(Failure, kEveryMode);

TEST_P(Failure, ReachesEverythingThatWaitsWithTheOriginalError) {
  Buffer x = BufferOf(Filled(16, 1));
  Semaphore u = MakeSemaphore(device);
  Submit(q1, NewList().Fill(x, 2), {{s, 1}}, {{t, 1}});
  Submit(q2, NewList().Fill(x, 3), {{t, 1}}, {{u, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "the client left"));
  EXPECT_ERROR(tl_semaphore_wait(u, 1, kTimeout), TL_ABORTED, "the client left");
  EXPECT_ERROR(tl_queue_finish(q2, kTimeout), TL_ABORTED, "the client left");
  EXPECT_ERROR(tl_queue_take_error(q1), TL_ABORTED, "the client left");
  EXPECT_BYTES(Read(x), Filled(16, 1));
  EXPECT_OK(tl_device_check(device));
}

TEST_P(Failure, StopsAnInOrderQueueUntilTheErrorIsTaken) {
  Buffer x = BufferOf(Filled(16, 1)), y;
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "first"));
  Submit(q1, nullptr, {{s, 1}});
  Submit(q1, NewList().Fill(x, 2), {}, {{t, 1}});
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_ABORTED, "first");
  EXPECT_NE(tl_queue_alloc(q1, nullptr, 16, y.out()), TL_OK);
  EXPECT_NE(tl_queue_free(q1, x), TL_OK);
  Execute(q2, NewList().Slow());
  EXPECT_STATUS(tl_queue_finish(q1, kTimeout), TL_ABORTED);
  EXPECT_ERROR(tl_queue_take_error(q1), TL_ABORTED, "first");
  EXPECT_OK(tl_queue_take_error(q1));
  EXPECT_BYTES(Read(x), Filled(16, 1));
}

TEST_P(Failure, SparesTheRestOfAnOutOfOrderQueue) {
  Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Submit(queue, nullptr, {{s, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "first"));
  Submit(queue, nullptr, {}, {{t, 1}});
  EXPECT_OK(tl_semaphore_wait(t, 1, kTimeout));
  EXPECT_ERROR(tl_queue_take_error(queue), TL_ABORTED, "first");
}

TEST_P(Failure, OfOneWaitDoesNotWaitForTheOthers) {
  Semaphore u = MakeSemaphore(device);
  Submit(q1, nullptr, {{s, 1}, {t, 1}}, {{u, 1}});
  ASSERT_OK(tl_semaphore_fail(t, TL_ABORTED, "second wait"));
  EXPECT_ERROR(tl_semaphore_wait(u, 1, kTimeout), TL_ABORTED, "second wait");
  Signal(s, 1);
}

TL_SUITE(DriverFailure, kOnEmulator);

// iree#17962
TEST_P(DriverFailure, AtALaunchReachesTheHostThroughItsConsumer) {
  {
    Buffer x = Alloc(q1, 64), y = Alloc(q1, 64);
    Submit(q2, NewList().Copy(x, y), {{s, 1}}, {{t, 1}});
    ASSERT_OK(tl_emulator_fail_call("cuLaunchKernelEx", 1, 0));
    Submit(q1, NewList().Matmul(tl_matmul_make(TL_F32, 4, 4, 4, x, x, y)), {}, {{s, 1}});
  }
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_DRIVER_ERROR, "cuLaunchKernelEx");
  EXPECT_STATUS(tl_queue_finish(q1, kTimeout), TL_DRIVER_ERROR);
  EXPECT_STATUS(tl_queue_finish(q2, kTimeout), TL_DRIVER_ERROR);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TL_SUITE(LegacySync, kLegacySync);

TEST_P(LegacySync, ReadyWorkHasFinishedWhenSubmitReturns) {
  const Bytes data = random.Data(100 * kKiB);
  Buffer x = Alloc(q1, data.size());
  Bytes seen;
  Submit(q1, NewList().Slow().UploadBorrowed(x, data).Slow().Download(seen, x), {}, {{s, 1}});
  EXPECT_BYTES(seen, data);
  EXPECT_EQ(Value(s), 1U);
  Submit(q1, NewList().Slow());
  EXPECT_OK(tl_queue_finish(q1, 0));
}

TEST_P(LegacySync, ParkedWorkRunsToItsEndInsideTheCallThatReleasesIt) {
  Queue q3 = MakeQueue(device);
  Buffer x = Alloc(q1, 64);
  for (const uint8_t round : {1, 3}) {
    Bytes seen;
    Submit(q1, NewList().Slow().Download(seen, x), {{t, round}}, {{t, round + 1U}});
    Submit(q2, NewList().Slow().Fill(x, round), {{s, round}}, {{t, round}});
    round == 1 ? Signal(s, round) : Submit(q3, nullptr, {}, {{s, round}});
    EXPECT_BYTES(seen, Filled(64, round));
    EXPECT_EQ(Value(t), round + 1U);
  }
}

TL_SUITE(HeldQueues, kOnEmulator | kAsync);

TEST_P(HeldQueues, AnIssuedSignalIsNotReachedUntilItCompletes) {
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 5}});
  EXPECT_GT(Ledger().queued_operations, 0U);
  EXPECT_STATUS(tl_semaphore_wait(s, 5, kMillisecond), TL_TIMEOUT);
  EXPECT_STATUS(tl_queue_finish(q1, kMillisecond), TL_TIMEOUT);
  Signal(s, 3);
  EXPECT_EQ(Value(s), 3U);
  hold.Release();
  Wait(s, 5);
}

TEST_P(HeldQueues, AConsumerIsIssuedWhenItsProducerIs) {
  Hold hold(q1);
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  EXPECT_EQ(Counters(q2).stream_waits, 1U);
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kMillisecond), TL_TIMEOUT);
  hold.Release();
  Wait(t, 1);
}

TEST_P(HeldQueues, OnlyANewPromiseOfAnotherQueueCostsAStreamWait) {
  const Hold hold(q1);
  Signal(t, 1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q1, NewList().Slow(), {{s, 1}, {t, 1}}, {{s, 2}});
  Submit(q2, nullptr, {{s, 2}});
  Submit(q2, nullptr, {{s, 1}, {s, 2}});
  EXPECT_EQ(Counters(q1).stream_waits, 0U);
  EXPECT_EQ(Counters(q2).stream_waits, 1U);
  EXPECT_EQ(Counters(q1).parked + Counters(q2).parked, 0U);
}

TEST_P(HeldQueues, ASubmissionRecordsAtMostOneEvent) {
  const Hold hold(q1);
  const uint64_t before = tl_emulator_call_count("cuEventRecord");
  Submit(q1, NewList().Slow().Slow(), {}, {{s, 1}, {t, 1}});
  EXPECT_EQ(tl_emulator_call_count("cuEventRecord"), before + 1);
}

TEST_P(HeldQueues, WorkThatIsIssuedBehindAFailedWaitFailsItsSignals) {
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "too late"));
  hold.Release();
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_ABORTED, "too late");
}

}  // namespace
}  // namespace tl::test
