// Timeline semaphores, as the host sees them.
#include <thread>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Semaphores, kEveryMode);

TEST_P(Semaphores, ValuesMaySkipAndWaitsConsumeNothing) {
  Semaphore u = MakeSemaphore(device, 3);
  EXPECT_EQ(Value(u), 3U);
  Signal(u, 10);
  for (const uint64_t value : {0, 3, 7, 10, 10}) {
    EXPECT_OK(tl_semaphore_wait(u, value, 0));
  }
  EXPECT_EQ(Value(u), 10U);
}

TEST_P(Semaphores, AnEmptyWaitListSucceeds) {
  size_t index = 9;
  EXPECT_OK(tl_semaphore_wait_all(nullptr, 0, kTimeout));
  EXPECT_OK(tl_semaphore_wait_any(nullptr, 0, kTimeout, &index));
  EXPECT_EQ(index, 0U);
}

TEST_P(Semaphores, TimeoutsLeaveTheSemaphoreUsable) {
  EXPECT_STATUS(tl_semaphore_wait(s, 1, 0), TL_TIMEOUT);
  EXPECT_STATUS(tl_semaphore_wait(s, 1, kMillisecond), TL_TIMEOUT);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  EXPECT_OK(tl_semaphore_wait(s, 1, TL_FOREVER));
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  EXPECT_OK(tl_semaphore_wait(s, 2, TL_FOREVER - 1)) << "the deadline must not wrap";
  EXPECT_EQ(Value(s), 2U);
}

TEST_P(Semaphores, PollingAloneSeesAQueueSignal) {
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  while (Value(s) == 0) {
    std::this_thread::yield();
  }
  Submit(q1, NewList().Slow(), {}, {{s, 2}});
  while (tl_semaphore_wait(s, 2, 0) == TL_TIMEOUT) {
    std::this_thread::yield();
  }
  EXPECT_EQ(Value(s), 2U);
}

TEST_P(Semaphores, WaitAllMixesHostAndQueueSignals) {
  const tl_point points[] = {{s, 1}, {t, 2}, {s, 1}};
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  EXPECT_STATUS(tl_semaphore_wait_all(points, 3, kMillisecond), TL_TIMEOUT);
  std::thread host([&] { EXPECT_OK(tl_semaphore_signal(t, 2)); });
  EXPECT_OK(tl_semaphore_wait_all(points, 3, kTimeout));
  EXPECT_EQ(Value(s), 1U);
  EXPECT_EQ(Value(t), 2U);
  host.join();
}

TEST_P(Semaphores, WaitAnyNamesThePointThatWasReached) {
  size_t index = 9;
  const tl_point first[] = {{s, 1}, {t, 1}};
  EXPECT_STATUS(tl_semaphore_wait_any(first, 2, kMillisecond, &index), TL_TIMEOUT);
  Submit(q1, NewList().Slow(), {}, {{t, 1}});
  EXPECT_OK(tl_semaphore_wait_any(first, 2, kTimeout, &index));
  EXPECT_EQ(index, 1U);

  const tl_point second[] = {{s, 1}, {t, 2}};
  std::thread host([&] { EXPECT_OK(tl_semaphore_signal(s, 1)); });
  EXPECT_OK(tl_semaphore_wait_any(second, 2, kTimeout, &index));
  EXPECT_EQ(index, 0U);
  EXPECT_OK(tl_semaphore_wait_any(second, 2, 0, nullptr));
  host.join();
}

TEST_P(Semaphores, AWaitMayComeBeforeItsSignalIsSubmitted) {
  std::thread sleeper([&] { EXPECT_OK(tl_semaphore_wait(s, 1, kTimeout)); });
  Execute(q1, NewList().Slow());
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  sleeper.join();
}

TEST_P(Semaphores, FailureWakesSleepersAndKeepsItsCode) {
  std::thread sleepers[3];
  for (std::thread &sleeper : sleepers) {
    sleeper = std::thread(
        [&] { EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_OUT_OF_RANGE, "bad token"); });
  }
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kSlow), TL_TIMEOUT);
  EXPECT_OK(tl_semaphore_fail(s, TL_OUT_OF_RANGE, "bad token"));
  for (std::thread &sleeper : sleepers) {
    sleeper.join();
  }
}

TEST_P(Semaphores, TheFirstFailureSticksWhateverTheValue) {
  Signal(s, 4);
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "first, 100%s"));
  EXPECT_OK(tl_semaphore_fail(s, TL_CANCELLED, "second"));
  uint64_t value = 0;
  EXPECT_ERROR(tl_semaphore_query(s, &value), TL_ABORTED, "first, 100%s");
  EXPECT_EQ(value, 4U);
  EXPECT_ERROR(tl_semaphore_wait(s, 2, 0), TL_ABORTED, "first");
  EXPECT_ERROR(tl_semaphore_signal(s, 5), TL_ABORTED, "first");
}

TEST_P(Semaphores, OneFailureEndsAWaitForSeveral) {
  ASSERT_OK(tl_semaphore_fail(t, TL_ABORTED, nullptr));
  const tl_point points[] = {{s, 1}, {t, 1}};
  size_t index = 9;
  EXPECT_STATUS(tl_semaphore_wait_all(points, 2, kTimeout), TL_ABORTED);
  EXPECT_STATUS(tl_semaphore_wait_any(points, 2, kTimeout, &index), TL_ABORTED);
  EXPECT_EQ(index, 1U);
}

TEST_P(Semaphores, AFailureNeedsAnErrorCode) {
  for (const tl_status status : {TL_OK, TL_TIMEOUT, TL_NOT_READY}) {
    EXPECT_STATUS(tl_semaphore_fail(s, status, "no"), TL_INVALID_ARGUMENT);
  }
  EXPECT_EQ(Value(s), 0U);
}

TEST_P(Semaphores, ASignalAtOrBelowTheValueReachedIsRefused) {
  Signal(s, 55);
  EXPECT_ERROR(tl_semaphore_signal(s, 55), TL_INVALID_STATE, "55");
  EXPECT_ERROR(tl_semaphore_signal(s, 44), TL_INVALID_STATE, "44", "55");
  EXPECT_ERROR(TrySubmit(q1, nullptr, {}, {{t, 1}, {s, 55}}), TL_INVALID_STATE, "55");
  Finish(q1);
  EXPECT_EQ(Value(s), 55U);
  EXPECT_EQ(Value(t), 0U);
  EXPECT_EQ(Counters(q1).submissions, 0U);
}

TEST_P(Semaphores, TheValueIsTheHighestCompletedSignal) {
  Submit(q1, nullptr, {{t, 1}}, {{s, 5}});
  Submit(q2, nullptr, {{t, 2}}, {{s, 20}});
  Signal(s, 9);
  Signal(t, 1);
  Finish(q1);
  EXPECT_EQ(Value(s), 9U);
  Signal(t, 2);
  Wait(s, 10);
  EXPECT_EQ(Value(s), 20U);
}

TEST_P(Semaphores, ValuesUseAll64Bits) {
  const uint64_t high = uint64_t{1} << 32;
  Submit(q1, nullptr, {{s, high + 1}}, {{t, UINT64_MAX}});
  Signal(s, 2);
  Signal(s, high);
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kMillisecond), TL_TIMEOUT);
  Signal(s, high << 31);
  Wait(t, UINT64_MAX);
  EXPECT_EQ(Value(t), UINT64_MAX);
}

TEST_P(Semaphores, LabelsAreCopiedAndCut) {
  std::string label(200, 'x');
  Semaphore u = MakeSemaphore(device, 1, label.c_str());
  label.assign(200, 'y');
  const std::string quoted = "'" + std::string(TL_LABEL_SIZE - 1, 'x') + "'";
  EXPECT_ERROR(tl_semaphore_signal(u, 1), TL_INVALID_STATE, quoted.c_str());
}

TEST_P(Semaphores, ARetainOutlivesARelease) {
  tl_semaphore_retain(s);
  tl_semaphore_release(s);
  Signal(s, 1);
  EXPECT_EQ(Value(s), 1U);
}

}  // namespace
}  // namespace tl::test
