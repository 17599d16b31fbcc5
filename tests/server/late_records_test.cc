// A worker records an event on a stream just as the caller captures it. See tl_capture_join().
#include <unistd.h>

#include <atomic>

#include "tests/server/capture.h"

namespace {
enum class Stall { kNone, kWanted, kBegun, kOver };
std::atomic<Stall> stall;                // Of a worker that has just found no capture.
std::function<void()> after_no_capture;  // Runs when a trim has just found none.
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" bool tl_is_worker();
extern "C" bool __real_tl_lane_is_captured_slowly(void *lane);
extern "C" bool __wrap_tl_lane_is_captured_slowly(void *lane) {
  const bool captured = __real_tl_lane_is_captured_slowly(lane);
  Stall wanted = Stall::kWanted;
  if (!captured && tl_is_worker() && stall.compare_exchange_strong(wanted, Stall::kBegun)) {
    usleep(100000);
    stall = Stall::kOver;
  }
  return captured;
}

extern "C" void __real_tl_lane_await_end_of_capture(void *lane);
extern "C" void __wrap_tl_lane_await_end_of_capture(void *lane) {
  __real_tl_lane_await_end_of_capture(lane);
  if (!tl_is_worker() && after_no_capture) {
    after_no_capture();
  }
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

class LateRecords : public CaptureTest {
 protected:
  // Only a record on the user's stream can tell whether the block is free.
  void AskForOne(tl_pool *pool, tl_queue *user) {
    EXPECT_OK(tl_buffer_declare_use(AllocIn(pool, q1, kUnit), user));
    StatsOf(pool);
  }

  void ExpectEveryCallToOutlastOne(tl_queue *user) {
    const Pool pool = NewPool(device);
    const Buffer used = Alloc(q1, kUnit);
    const std::function<void()> calls[] = {
        [&] { Submit(wrapped, nullptr); }, [&] { Alloc(wrapped, kUnit); },
        [&] { EXPECT_OK(tl_buffer_declare_use(used, wrapped)); }};
    for (const auto &call : calls) {
      stall = Stall::kWanted;
      AskForOne(pool, user);
      ASSERT_TRUE(Eventually([&] { return StatsOf(pool), stall != Stall::kWanted; }));
      Capture([&] {
        call();
        EXPECT_EQ(stall, Stall::kOver);
      });
      ASSERT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
    }
  }
};
TL_INSTANTIATE(LateRecords, kAsync | kWithPools);

TEST_P(LateRecords, OneEndsBeforeACallInTheCaptureReturns) { ExpectEveryCallToOutlastOne(wrapped); }

TEST_P(LateRecords, SoDoesOneForTheQueueThatOwnsTheStream) {
  void *const own = std::exchange(stream, tl_queue_native_stream(q2));
  ASSERT_OK(tl_queue_wrap(device, stream, nullptr, wrapped.out()));
  ExpectEveryCallToOutlastOne(q2);
  wrapped.reset();
  stream = own;
}

// Workers trim too. A record that began after a call in the capture would have nobody to wait for
// it.
TEST_P(LateRecords, ATrimLooksForACaptureOnceMoreUnderTheLock) {
  if (mode().gpu) {
    GTEST_SKIP() << "it counts the emulator's calls";
  }
  const Pool pool = NewPool(device);
  AllocIn(pool, wrapped, kUnit);
  uint64_t records = 0;
  after_no_capture = [&] {
    if (tl_emulator_call_count("cuMemFreeAsync")) {
      EXPECT_OK(tl_emulator_capture_stream(stream, true));
      records = tl_emulator_call_count("cuEventRecord");
    }
  };
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  after_no_capture = nullptr;
  EXPECT_EQ(tl_emulator_call_count("cuEventRecord"), records);
  ASSERT_OK(tl_emulator_capture_stream(stream, false));
}

TEST_P(LateRecords, BriefCapturesSurviveThem) {
  const Pool pool = NewPool(device);
  for (int round = 0; round < 20000 && !HasFailure(); ++round) {
    AskForOne(pool, wrapped);
    Spin(random.Below(20000));
    Capture([&] { Submit(wrapped, nullptr); });
  }
  Execute(wrapped, nullptr);
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
}

}  // namespace
}  // namespace tl::test
