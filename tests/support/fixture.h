// The fixtures. A suite runs each of its cases in several modes:
//
//   TL_SUITE(Queues, kEveryMode);
//   TEST_P(Queues, FillsABuffer) {
//     Buffer x = Alloc(q1, 16);
//     Submit(q1, NewList().Fill(x, 7));
//     EXPECT_BYTES(Read(x), Filled(16, 7));
//   }
//
// That gives Queues.FillsABuffer/EmulatorAsyncPools, Queues.FillsABuffer/GpuSyncNoPools and six
// more, so --gtest_filter='*/Gpu*' selects what runs on a GPU. A case's seed comes from its name
// and from TIDELINE_EMULATOR_SEED. It picks the random data and the emulator's schedule.
#ifndef TESTS_SUPPORT_FIXTURE_H_
#define TESTS_SUPPORT_FIXTURE_H_

#include <memory>

#include "tests/support/data.h"
#include "tests/support/objects.h"
#include "tests/support/status.h"

// Declares a suite on DeviceTest, or instantiates one that derives from it.
#define TL_SUITE(name, modes)          \
  typedef ::tl::test::DeviceTest name; \
  TL_INSTANTIATE(name, modes)
#define TL_INSTANTIATE(name, modes) \
  INSTANTIATE_TEST_SUITE_P(, name, ::tl::test::Modes(modes), testing::PrintToStringParamName())

namespace tl::test {

struct Mode {
  bool gpu, legacy_sync, pools;
};

void PrintTo(const Mode &mode, std::ostream *out);

// Each bit narrows the modes of a suite. Holding a stream needs kOnEmulator | kAsync.
enum ModeFilter : unsigned {
  kEveryMode = 0,
  kOnEmulator = 1 << 0,
  kOnGpu = 1 << 1,
  kAsync = 1 << 2,
  kLegacySync = 1 << 3,
  kWithPools = 1 << 4,
};

decltype(testing::ValuesIn(std::vector<Mode>())) Modes(unsigned filter);

// Empty if there is a GPU, and otherwise the driver's reason. The first call opens a device for the
// life of the process, since making the primary context again would cost each test a second.
const std::string &WhyNoGpu();

// Closes the GPU devices that are kept open from one case to the next.
void CloseIdleGpus();

// For cases that open their own devices. Each starts on a new emulated machine, and fails if that
// machine ends with a finding or still holds anything. A case that hangs ends the process.
class MachineTest : public testing::Test {
 protected:
  MachineTest();
  ~MachineTest() override;

  void SetUp() override;
  void TearDown() override;

  // Checks the machine as the end of a case does, and starts a new one from `machine`.
  void Restart();

  tl_emulator_options machine = Sized<tl_emulator_options>();
  Random random;

 private:
  class Watchdog;
  std::unique_ptr<Watchdog> watchdog_;
  ScopedVariable legacy_sync_{"TIDELINE_LEGACY_SYNC", nullptr};
  ScopedVariable no_pools_{"TIDELINE_NO_POOLS", nullptr};
};

// Adds an open device with two in-order queues and two semaphores at 0. Its pool is empty. On a GPU
// it may have served earlier cases.
class DeviceTest : public MachineTest, public testing::WithParamInterface<Mode> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Replaces the device and its objects, after a change to `options` or `machine`.
  void Reopen();

  // Reopens on an emulated machine with two GPUs, and opens the second one too.
  Device ReopenWithSecondGpu();

  static Mode mode() { return GetParam(); }
  List NewList() const { return List(device); }

  // These use q1, and finish it.
  Buffer BufferOf(const Bytes &contents) const;
  void Write(tl_buffer *buffer, const Bytes &contents) const;
  Bytes Read(tl_buffer *buffer) const;

  tl_device_options options = Sized<tl_device_options>();
  Device device;
  Queue q1, q2;
  Semaphore s, t;

 private:
  Device *Spare() const;
  void Open();
  void ReleaseObjects();
};

}  // namespace tl::test

#endif  // TESTS_SUPPORT_FIXTURE_H_
