// Semaphores between devices, and a basic program on each emulated machine.
#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

// Two devices square a matrix in turn, through the host, and each turn is submitted before the
// last.
void ExpectRelayWorks(tl_device *first, tl_device *second) {
  tl_device *const devices[] = {first, second};
  const Queue queues[] = {MakeQueue(first, TL_QUEUE_OUT_OF_ORDER),
                          MakeQueue(second, TL_QUEUE_OUT_OF_ORDER)};
  Semaphore turn = MakeSemaphore(first);
  Bytes matrix = Repeated(TL_F32, 4, 1);
  for (uint64_t i = 4; i > 0; --i) {
    List list(devices[i % 2]);
    Buffer a = list.Alloc(16), c = list.Alloc(16);
    list.UploadBorrowed(a, matrix).Matmul(tl_matmul_make(TL_F32, 2, 2, 2, a, a, c));
    Submit(queues[i % 2], list.Download(matrix, c).Free(a).Free(c), {{turn, i}}, {{turn, i + 1}});
  }
  Signal(turn, 1);
  Wait(turn, 5);
  EXPECT_BYTES(matrix, Repeated(TL_F32, 4, 32768));
}

TL_SUITE(OneGpuTwice, kEveryMode);

TEST_P(OneGpuTwice, RelaysData) {
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  ExpectRelayWorks(device, other);
}

TEST_P(OneGpuTwice, AConsumerOutlivesItsProducersDevice) {
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  {
    Semaphore theirs = MakeSemaphore(other);
    Submit(MakeQueue(other), List(other).Slow(), {}, {{theirs, 1}});
    Submit(q1, nullptr, {{theirs, 1}, {s, 1}}, {{t, 1}});
  }
  other.reset();
  Signal(s, 1);
  Wait(t, 1);
}

TEST_P(OneGpuTwice, ClosingOneCancelsWhatWaitsForItsParkedWork) {
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  Submit(MakeQueue(other), nullptr, {{s, 9}}, {{s, 10}});
  Submit(q1, nullptr, {{s, 10}}, {{t, 1}});
  other.reset();
  EXPECT_ERROR(tl_semaphore_wait(t, 1, 0), TL_CANCELLED, "closed");
  Execute(q2, NewList().Slow());
}

class TwoGpus : public DeviceTest {
 protected:
  void SetUp() override {
    machine.profile = TL_EMULATOR_TWO_DEVICES;
    DeviceTest::SetUp();
    options.ordinal = 1;
    REQUIRE_OK(tl_device_open(&options, other.out()));
  }

  void TearDown() override {
    other.reset();
    DeviceTest::TearDown();
  }

  Device other;
};

TL_INSTANTIATE(TwoGpus, kOnEmulator);

TEST_P(TwoGpus, RelayData) { ExpectRelayWorks(device, other); }

using HeldTwoGpus = TwoGpus;
TL_INSTANTIATE(HeldTwoGpus, kOnEmulator | kAsync | kWithPools);

TEST_P(HeldTwoGpus, AConsumerParksUntilItsProducerHasFinished) {
  Queue far = MakeQueue(other);
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Submit(far, nullptr, {{s, 1}}, {{t, 1}});
  EXPECT_EQ(Counters(far).parked, 1U);
  EXPECT_EQ(Counters(far).stream_waits, 0U);
  EXPECT_STATUS(tl_semaphore_wait(t, 1, 5 * kSlow), TL_TIMEOUT);
  hold.Release();
  Wait(t, 1);
}

TEST_P(HeldTwoGpus, WorkFailsWhenItsProducersDeviceIsLost) {
  Queue far = MakeQueue(other);
  const Hold hold(far);
  Submit(far, List(other).Slow(), {}, {{s, 1}});
  Submit(q1, nullptr, {{s, 1}}, {{t, 1}});
  ASSERT_OK(tl_emulator_lose_device(1));
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_DEVICE_LOST, "device 1");
  EXPECT_OK(tl_device_check(device));
}

TL_SUITE(Profiles, kOnEmulator);

TEST_P(Profiles, EachRunsAProgramAndReportsItsPaths) {
  const struct {
    tl_emulator_profile profile;
    uint32_t ordinal, compute_capability;
    bool has_pools;
  } gpus[] = {{TL_EMULATOR_HOPPER, 0, 90, true},
              {TL_EMULATOR_MAXWELL, 0, 52, false},
              {TL_EMULATOR_WSL, 0, 86, true},
              {TL_EMULATOR_TWO_DEVICES, 1, 75, false}};
  for (const auto &gpu : gpus) {
    SCOPED_TRACE(gpu.compute_capability);
    machine.profile = gpu.profile;
    options.ordinal = gpu.ordinal;
    Reopen();
    ExpectRelayWorks(device, device);
    const tl_device_info info = Info(device);
    EXPECT_EQ(info.compute_capability, gpu.compute_capability);
    EXPECT_EQ(info.flags, options.flags | (gpu.has_pools ? 0 : TL_DEVICE_NO_POOLS));
    EXPECT_EQ(std::string(info.memory_reason).find("has no memory pools") == std::string::npos,
              gpu.has_pools);
    EXPECT_EQ(std::string(info.sync_reason).find("legacy") == 0, mode().legacy_sync);
    EXPECT_EQ(tl_emulator_call_count("cuMemAllocFromPoolAsync") > 0, gpu.has_pools && mode().pools);
  }
}

}  // namespace
}  // namespace tl::test
