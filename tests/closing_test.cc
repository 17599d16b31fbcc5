// Closing a device, and leaving the process, with work in flight.
#include <cstdio>
#include <cstdlib>
#include <future>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Closing, kEveryMode);

// iree#16568, iree#17107
TEST_P(Closing, WaitsForWorkThatSignalsNothingOnAReleasedQueue) {
  Buffer x = Alloc(q1, 64);
  Submit(q1, NewList().Slow().Fill(x, 1));
  q1.reset();
  device.reset();
  EXPECT_EQ(Ledger().queued_operations, 0U);
  EXPECT_EQ(tl_buffer_size(x), 64U);
}

TEST_P(Closing, EndsATransferOneWayOrTheOtherBeforeItReturns) {
  Buffer x = BufferOf(Filled(64, 1));
  Bytes seen = Filled(64, 9);
  Submit(q1, NewList().Slow().Download(seen, x), {}, {{s, 1}});
  device.reset();
  const tl_status status = tl_semaphore_wait(s, 1, 0);
  if (status == TL_OK) {
    EXPECT_BYTES(seen, Filled(64, 1));
  } else {
    EXPECT_STATUS(status, TL_CANCELLED);
  }
  EXPECT_EQ(tl_queue_finish(q1, 0), status);
}

TEST_P(Closing, CancelsACycleAndItsAllocsAndWakesTheirWaiters) {
  List allocs = NewList();
  Buffer x = allocs.Alloc(64);
  Submit(q1, allocs, {{s, 1}}, {{t, 1}});
  Submit(q2, NewList().Fill(x, 1), {{t, 1}}, {{s, 1}});
  auto waiter = std::async(std::launch::async, [&] { return tl_semaphore_wait(s, 1, TL_FOREVER); });
  auto finisher = std::async(std::launch::async, [&] { return tl_queue_finish(q1, TL_FOREVER); });
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kSlow), TL_TIMEOUT);
  device.reset();
  EXPECT_EQ(waiter.get(), TL_CANCELLED);
  EXPECT_EQ(finisher.get(), TL_CANCELLED);
  EXPECT_STATUS(AddressStatus(x), TL_CANCELLED);
}

TEST_P(Closing, BesideASubmitterLeavesNoAcceptedWorkUnsettled) {
  auto submitter = std::async(std::launch::async, [&] {
    uint64_t accepted = 0;
    while (TrySubmit(q1, nullptr, {}, {{s, accepted + 1}}) == TL_OK) {
      ++accepted;
    }
    return accepted;
  });
  Wait(s, 10);
  device.reset();
  const tl_status status = tl_semaphore_wait(s, submitter.get(), 0);
  EXPECT_TRUE(status == TL_OK || status == TL_CANCELLED) << tl_last_error();
}

// What a child process releases as it exits.
struct Leftovers {
  Buffer buffer;
  Semaphore semaphore;
  Queue running, parked;
  Device device;
};

Leftovers *leftovers = nullptr;

void ReleaseLeftovers() {
  if (leftovers) {
    delete std::exchange(leftovers, nullptr);
    std::fprintf(stderr, "released, with %d findings\n",
                 static_cast<int>(tl_emulator_finding_count()));
  }
}

// Handlers run in reverse, so this one runs after the driver's own.
const int early_handler = std::atexit(ReleaseLeftovers);

class Exiting : public DeviceTest {
 protected:
  Exiting() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] void ExitWithWorkInFlight() {
    leftovers = new Leftovers{Alloc(q1, 64), std::move(s), std::move(q1), std::move(q2), {}};
    Submit(leftovers->running, NewList().Slow().Fill(leftovers->buffer, 1), {},
           {{leftovers->semaphore, 1}});
    Submit(leftovers->parked, NewList().Fill(leftovers->buffer, 2), {{leftovers->semaphore, 2}});
    EXPECT_NE(tl_semaphore_wait(leftovers->semaphore, 1, kSlow / 4), TL_DEVICE_LOST);
    t.reset();
    leftovers->device = std::move(device);
    std::exit(HasFailure());
  }
};

TL_INSTANTIATE(Exiting, kAsync);

TEST_P(Exiting, AHandlerMayReleaseEverythingBeforeTheDriverGoes) {
  EXPECT_EXIT(
      {
        EXPECT_EQ(std::atexit(ReleaseLeftovers), 0);
        ExitWithWorkInFlight();
      },
      testing::ExitedWithCode(0), "released, with 0 findings");
}

TEST_P(Exiting, AHandlerMayReleaseEverythingAfterTheDriverHasGone) {
  ASSERT_EQ(early_handler, 0);
  EXPECT_EXIT(ExitWithWorkInFlight(), testing::ExitedWithCode(0), "released, with 0 findings");
}

}  // namespace
}  // namespace tl::test
