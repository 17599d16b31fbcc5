// The caller's own streams and events.
#include <atomic>
#include <thread>

#include "tests/shim/cuda_caller.h"
#include "tests/support/cuda_calls.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

class Foreign : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) {
      ASSERT_EQ(shim_enter_context(options.driver, 0), 0);
      ASSERT_EQ(shim_create_stream(options.driver, &stream), 0);
      ASSERT_EQ(shim_create_event(options.driver, &event), 0);
      ASSERT_OK(tl_queue_wrap(device, stream, nullptr, wrapped.out()));
    }
  }

  void TearDown() override {
    if (event) {
      DestroyStream();
      EXPECT_EQ(shim_destroy_event(options.driver, event), 0);
      EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
    }
    DeviceTest::TearDown();
  }

  void DestroyStream() {
    wrapped.reset();
    EXPECT_TRUE(!stream ||
                shim_destroy_stream(options.driver, std::exchange(stream, nullptr)) == 0);
  }

  void CopyOn(void *on, tl_buffer *target, tl_buffer *source) const {
    EXPECT_EQ(shim_copy_on_stream(options.driver, on, Address(target), Address(source),
                                  tl_buffer_size(source)),
              0);
  }

  // On a GPU the end of a capture fails if anything has spoilt it, and the emulator has a finding.
  void Capture(bool on) const {
    if (!mode().gpu) {
      return REQUIRE_OK(tl_emulator_capture_stream(stream, on));
    }
    if (on) {
      ASSERT_EQ(CallCuda("cuStreamBeginCapture_v2", stream, 0), 0);
      return;
    }
    EndEmptyCapture(stream);
  }

  void *stream = nullptr, *event = nullptr;
  Queue wrapped;
};
TL_INSTANTIATE(Foreign, kEveryMode);

TEST_P(Foreign, AWrappedQueueIsOrderedWithTheStreamsOwnWork) {
  EXPECT_EQ(tl_queue_native_stream(wrapped), stream);
  const Buffer x = Alloc(wrapped, 64), y = Alloc(wrapped, 64), z = Alloc(q1, 64);
  Submit(q2, NewList().Slow().Fill(x, 3), {}, {{s, 1}});
  Submit(wrapped, nullptr, {{s, 1}});
  CopyOn(stream, y, x);
  Submit(wrapped, NewList().Copy(z, y), {}, {{s, 2}});
  Wait(s, 2);
  EXPECT_BYTES(Read(z), Filled(64, 3));
}

TEST_P(Foreign, AFreeFollowsTheStreamsOwnWorkEvenAfterTheStreamIsGone) {
  const Pool pool = NewPool(device, 256);
  const Buffer x = AllocIn(pool, wrapped, 256), y = Alloc(wrapped, 256);
  Submit(wrapped, NewList().Fill(x, 3).Slow());
  CopyOn(stream, y, x);
  Free(wrapped, x);
  DestroyStream();
  Execute(q1, NewList().Fill(AllocIn(pool, q1, 256), 4));
  EXPECT_BYTES(Read(y), Filled(256, 3));
  const Queue next = MakeQueue(device);
  Execute(next, NewList().Fill(Alloc(next, 4), 1));
}

TEST_P(Foreign, WhatWouldParkIsRefusedAndChangesNothing) {
  List allocates = NewList(), fills = NewList(), downloads = NewList();
  const Buffer x = allocates.Alloc(4);
  Bytes bytes;
  fills.Fill(x, 7);
  EXPECT_ERROR(TrySubmit(wrapped, nullptr, {{s, 1}}, {{t, 1}}), TL_NOT_READY, "no signal of 1");
  EXPECT_ERROR(TrySubmit(wrapped, fills), TL_NOT_READY, "alloc has not been issued");
  EXPECT_STATUS(tl_queue_free(wrapped, x), TL_NOT_READY);
  Submit(q1, allocates, {}, {{s, 1}});
  EXPECT_ERROR(TrySubmit(wrapped, downloads.Download(bytes, x)), TL_NOT_READY, "staged");
  Submit(wrapped, fills, {{s, 1}}, {{t, 1}});
  Wait(t, 1);
  EXPECT_BYTES(Read(x), Filled(4, 7));
  Execute(wrapped, NewList().Upload(x, Filled(4, 8)));
  EXPECT_BYTES(Read(x), Filled(4, 8));
  EXPECT_EQ(Counters(wrapped).parked, 0U);
}

TEST_P(Foreign, WhatAGraphCannotHoldIsRefusedAndTheCaptureSurvives) {
  const Pool pool = NewPool(device, 256);
  Buffer x = AllocIn(pool, wrapped, 256), y;
  const Buffer kept = Alloc(wrapped, 4);
  Alloc(wrapped, 20 * kMiB);
  x.reset();
  Capture(true);
  Bytes bytes;
  EXPECT_ERROR(TrySubmit(wrapped, nullptr, {}, {{s, 1}}), TL_INVALID_STATE, "a signal");
  EXPECT_ERROR(TrySubmit(wrapped, nullptr, {{s, 1}}), TL_INVALID_STATE, "not reached");
  EXPECT_STATUS(TrySubmit(wrapped, NewList().Download(bytes, kept)), TL_INVALID_STATE);
  EXPECT_STATUS(tl_queue_finish(wrapped, kTimeout), TL_INVALID_STATE);
  EXPECT_STATUS(tl_queue_alloc(q1, pool, 256, y.out()), TL_OUT_OF_MEMORY);
  TrimTo(tl_device_pool(device), 0);
  Execute(q1, NewList().Fill(Alloc(q1, 4), 1));
  Capture(false);
  EXPECT_OK(tl_queue_alloc(q1, pool, 256, y.out()));
  Free(wrapped, kept);
}

// Work on q1 has to follow the alloc, and so records an event on the stream.
TEST_P(Foreign, ACaptureMayBeginWhileAnotherThreadNeedsTheStream) {
  std::atomic<int> rounds = 0, asked = 0, answered = 0;
  constexpr int kRounds = 100;
  std::thread owner([&] {
    EXPECT_EQ(shim_enter_context(options.driver, 0), 0);
    for (int i = 1; i <= kRounds; rounds = i++) {
      while (asked < i) std::this_thread::yield();
      for (int delay = 0; delay < i * 40; ++delay) (void)answered.load();
      Capture(true);
      while (answered < i) std::this_thread::yield();
      Capture(false);
    }
    EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
  });
  for (int i = 1; i <= kRounds; ++i) {
    const Buffer x = Alloc(wrapped, 4);
    List list = NewList();
    list.Fill(x, 1);
    asked = i;
    EXPECT_OK(TrySubmit(q1, list));
    const tl_status status = tl_queue_take_error(q1);
    EXPECT_TRUE(status == TL_OK || status == TL_INVALID_STATE) << tl_last_error();
    answered = i;
    while (rounds < i) std::this_thread::yield();
  }
  owner.join();
  EXPECT_OK(tl_queue_finish(q1, kTimeout));
}

TEST_P(Foreign, AnEventBecomesAPoint) {
  const Buffer x = Alloc(wrapped, 64), y = Alloc(q1, 64);
  Submit(q1, NewList().Copy(y, x), {{s, 5}});
  Submit(wrapped, NewList().Slow().Fill(x, 6));
  ASSERT_EQ(shim_record_event(options.driver, event, stream), 0);
  ASSERT_OK(tl_point_from_event(device, event, {s, 5}));
  ASSERT_EQ(shim_record_event(options.driver, event, tl_queue_native_stream(q2)), 0);
  EXPECT_BYTES(Read(y), Filled(64, 6));
  EXPECT_STATUS(tl_point_from_event(device, event, {s, 5}), TL_INVALID_STATE);
}

TEST_P(Foreign, APointBecomesAnEvent) {
  const Buffer x = Alloc(q1, 64), y = Alloc(wrapped, 64);
  EXPECT_STATUS(tl_point_to_event(device, {s, 1}, event), TL_NOT_READY);
  Submit(q1, NewList().Slow().Fill(x, 6), {}, {{s, 1}});
  ASSERT_OK(tl_point_to_event(device, {s, 1}, event));
  ASSERT_EQ(shim_follow_event(options.driver, stream, event), 0);
  CopyOn(stream, y, x);
  Execute(wrapped, NewList());
  EXPECT_BYTES(Read(y), Filled(64, 6));
  ASSERT_OK(tl_semaphore_fail(t, TL_ABORTED, "gone"));
  EXPECT_ERROR(tl_point_to_event(device, {t, 1}, event), TL_ABORTED, "gone");
}

TEST_P(Foreign, TheLegacyDefaultStreamCanBeWrapped) {
  if (!mode().gpu) {
    GTEST_SKIP() << "no default stream";
  }
  Queue legacy;
  ASSERT_OK(tl_queue_wrap(device, nullptr, nullptr, legacy.out()));
  const Buffer x = Alloc(legacy, 64), y = Alloc(legacy, 64);
  Submit(legacy, NewList().Slow().Fill(x, 2));
  CopyOn(nullptr, y, x);
  Execute(legacy, NewList());
  EXPECT_BYTES(Read(y), Filled(64, 2));
}

TEST_P(Foreign, TheLegacyStreamOnlyReusesMemoryWhileABlockingStreamIsCaptured) {
  if (!mode().gpu) {
    GTEST_SKIP() << "no default stream";
  }
  DestroyStream();
  ASSERT_EQ(CallCuda("cuStreamCreate", &stream, 0), 0);
  Queue legacy;
  ASSERT_OK(tl_queue_wrap(device, nullptr, nullptr, legacy.out()));
  const Buffer first = Alloc(legacy, 64);
  Buffer warm, cold;
  Capture(true);
  EXPECT_OK(tl_queue_alloc(legacy, nullptr, 64, warm.out()));
  EXPECT_ERROR(tl_queue_alloc(legacy, nullptr, 64 * kMiB, cold.out()), TL_INVALID_STATE,
               "being captured");
  warm.reset();
  Capture(false);
  EXPECT_OK(tl_queue_alloc(legacy, nullptr, 64 * kMiB, cold.out()));
}

class EmulatedForeign : public Foreign {
 protected:
  EmulatedForeign() { machine.profile = TL_EMULATOR_TWO_DEVICES; }
};
TL_INSTANTIATE(EmulatedForeign, kOnEmulator | kAsync | kWithPools);

TEST_P(EmulatedForeign, WhatBelongsToAnotherGpuIsRefused) {
  tl_device_options second = options;
  second.ordinal = 1;
  Device other;
  ASSERT_OK(tl_device_open(&second, other.out()));
  const Queue far = MakeQueue(other);
  Queue refused;
  EXPECT_ERROR(tl_queue_wrap(device, tl_queue_native_stream(far), nullptr, refused.out()),
               TL_INVALID_ARGUMENT, "primary context");
  Hold hold(far);
  Submit(far, nullptr, {}, {{s, 1}});
  EXPECT_STATUS(TrySubmit(wrapped, nullptr, {{s, 1}}), TL_NOT_READY);
  Hold near(q1);
  Submit(q1, nullptr, {}, {{s, 2}});
  Submit(wrapped, nullptr, {{s, 1}});
  EXPECT_EQ(Counters(wrapped).parked, 0U);
}

TEST_P(EmulatedForeign, OneEventDoesNotHoldUpAnother) {
  Hold hold(q1);
  ASSERT_EQ(shim_record_event(options.driver, event, tl_queue_native_stream(q1)), 0);
  ASSERT_OK(tl_point_from_event(device, event, {s, 1}));
  ASSERT_EQ(shim_record_event(options.driver, event, stream), 0);
  ASSERT_OK(tl_point_from_event(device, event, {t, 1}));
  Wait(t, 1);
  EXPECT_EQ(Value(s), 0U);
}

TEST_P(EmulatedForeign, ReleasesDuringACaptureLeaveItAloneAndLeakNothing) {
  Pool pool = NewPool(device);
  AllocIn(pool, wrapped, 4);
  Capture(true);
  pool.reset();
  wrapped.reset();
  Capture(false);
  q1 = {}, q2 = {}, s = {}, t = {};
  device.reset();
  EXPECT_EQ(Ledger().allocated_bytes, 0U);
}

// The failed question stands for one that was answered just before the capture began.
TEST_P(EmulatedForeign, AnEventThatLandsInACaptureIsNeverUsed) {
  const Buffer before = Alloc(wrapped, 4);
  Submit(wrapped, nullptr);
  const Buffer x = Alloc(wrapped, 20 * kMiB);
  Capture(true);
  Execute(q1, NewList().Fill(before, 1));
  ASSERT_OK(tl_emulator_fail_call("cuStreamIsCapturing", 1, 0));
  Submit(q1, NewList().Fill(ViewOf(x, 0, 4), 1));
  EXPECT_ERROR(tl_queue_take_error(q1), TL_INVALID_STATE, "being captured");
  Capture(false);
  Execute(q1, NewList().Fill(ViewOf(x, 0, 4), 1));
}

TEST_P(EmulatedForeign, BadOptionsAreRefused) {
  Queue refused;
  auto unordered = Sized<tl_queue_options>();
  unordered.flags = TL_QUEUE_OUT_OF_ORDER;
  EXPECT_ERROR(tl_queue_wrap(device, stream, &unordered, refused.out()), TL_INVALID_ARGUMENT,
               "order");
  EXPECT_ERROR(tl_queue_wrap(device, reinterpret_cast<void *>(2), nullptr, refused.out()),
               TL_UNSUPPORTED, "per-thread");
  for (void *legacy : {static_cast<void *>(nullptr), reinterpret_cast<void *>(1)}) {
    EXPECT_ERROR(tl_queue_wrap(device, legacy, nullptr, refused.out()), TL_UNSUPPORTED,
                 "no default stream");
  }
}

}  // namespace
}  // namespace tl::test
