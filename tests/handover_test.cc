// What happens when one thread's call wakes another, or one GPU's work releases another's.
#include <poll.h>
#include <unistd.h>

#include <thread>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Waking, kWithPools);

// The sanitizers see the fault: the semaphore is freed while its signaller is still in the call.
TEST_P(Waking, LetsTheWaiterReleaseTheLastReferenceAtOnce) {
  for (int round = 0; round < 200; ++round) {
    tl_semaphore *semaphore = nullptr;
    ASSERT_OK(tl_semaphore_create(device, nullptr, &semaphore));
    std::thread signaller([=] {
      EXPECT_OK(round % 2 ? tl_semaphore_signal(semaphore, 1)
                          : tl_semaphore_fail(semaphore, TL_ABORTED, "stop"));
    });
    EXPECT_EQ(tl_semaphore_wait(semaphore, 1, kTimeout), round % 2 ? TL_OK : TL_ABORTED);
    tl_semaphore_release(semaphore);
    signaller.join();
  }
}

TEST_P(Waking, CancelsAWaitAboveTheLastSignalOnAnIdleDevice) {
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  pollfd readable = {-1, POLLIN, 0};
  ASSERT_OK(tl_semaphore_open_fd(s, 2, &readable.fd));
  s.reset();
  EXPECT_EQ(poll(&readable, 1, static_cast<int>(kTimeout / kMillisecond)), 1);
  close(readable.fd);
}

class LegacyPair : public DeviceTest {
 protected:
  LegacyPair() { machine.profile = TL_EMULATOR_TWO_DEVICES; }

  void SetUp() override {
    DeviceTest::SetUp();
    tl_device_options second = options;
    second.ordinal = 1;
    second.driver = TL_DRIVER_EMULATOR;
    second.flags = TL_DEVICE_LEGACY_SYNC;
    ASSERT_OK(tl_device_open(&second, other.out()));
    far = MakeQueue(other);
  }

  void TearDown() override {
    far.reset();
    other.reset();
    DeviceTest::TearDown();
  }

  Device other;
  Queue far;
};
TL_INSTANTIATE(LegacyPair, kOnEmulator | kWithPools);

TEST_P(LegacyPair, RunsReleasedWorkWithoutStallingTheProducersWaiters) {
  if (mode().legacy_sync) {
    for (uint64_t round = 1; round <= 20; ++round) {
      Submit(far, List(other).Slow(), {{s, round}}, {{t, round}});
      Submit(q1, NewList().Slow(), {}, {{s, round}});
      ASSERT_EQ(Value(t), round);
    }
    return;
  }
  const Hold hold(far);
  Submit(far, List(other).Slow(), {{s, 1}}, {{t, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(q1, NewList().Slow().Slow(), {}, {{s, 2}});
  pollfd readable = {-1, POLLIN, 0};
  ASSERT_OK(tl_semaphore_open_fd(s, 2, &readable.fd));
  EXPECT_EQ(poll(&readable, 1, static_cast<int>(kTimeout / kMillisecond)), 1);
  close(readable.fd);
}

}  // namespace
}  // namespace tl::test
