#include "tests/support/fixture.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

namespace tl::test {
namespace {

std::string TestName() {
  const testing::TestInfo *info = testing::UnitTest::GetInstance()->current_test_info();
  return std::string(info->test_suite_name()) + "." + info->name();
}

uint64_t Seed() {
  const char *given = std::getenv("TIDELINE_EMULATOR_SEED");
  uint64_t hash = given ? std::strtoull(given, nullptr, 0) : 0;
  for (const char letter : TestName()) {
    hash = Random(hash + letter).Next();
  }
  return hash >> 32 | 1;
}

void ExpectNoFindings() {
  auto finding = Sized<tl_emulator_finding>();
  for (uint64_t i = 0; i < 8 && tl_emulator_get_finding(i, &finding) == TL_OK; ++i) {
    ADD_FAILURE() << tl_emulator_finding_name(finding.kind) << ": " << finding.message;
  }
  EXPECT_EQ(tl_emulator_finding_count(), 0U);
}

void ExpectNothingHeld() {
  auto ledger = Sized<tl_emulator_ledger>();
  for (uint32_t ordinal = 0; tl_emulator_get_ledger(ordinal, &ledger) == TL_OK; ++ordinal) {
    const std::pair<const char *, uint64_t> counts[] = {
        {"allocated bytes", ledger.allocated_bytes},
        {"reserved bytes", ledger.reserved_bytes},
        {"registered bytes", ledger.registered_bytes},
        {"allocations", ledger.allocations},
        {"registrations", ledger.registrations},
        {"streams", ledger.streams},
        {"events", ledger.events},
        {"pools", ledger.pools},
        {"modules", ledger.modules},
        {"graphs", ledger.graphs},
        {"reservations", ledger.reservations},
        {"mappings", ledger.mappings},
        {"context references", ledger.context_references},
        {"queued operations", ledger.queued_operations},
    };
    for (const auto &[what, count] : counts) {
      EXPECT_EQ(count, 0U) << what << " are left on device " << ordinal;
    }
  }
}

// GPU devices that outlive a case. They close after the last one, while the driver is still up.
struct GpuDevices : testing::Environment {
  void TearDown() override {
    for (Device &spare : spares) {
      spare.reset();
    }
    keeper.reset();
  }

  Device keeper;  // Holds the primary context.
  Device
      spares[4];  // Idle and empty, by their flags. Loading the kernels is most of a case's time.
};

GpuDevices *const gpu_devices =
    static_cast<GpuDevices *>(testing::AddGlobalTestEnvironment(new GpuDevices));

}  // namespace

void PrintTo(const Mode &mode, std::ostream *out) {
  *out << (mode.gpu ? "Gpu" : "Emulator") << (mode.legacy_sync ? "Sync" : "Async")
       << (mode.pools ? "Pools" : "NoPools");
}

decltype(testing::ValuesIn(std::vector<Mode>())) Modes(unsigned filter) {
  std::vector<Mode> modes;
  for (unsigned bits = 0; bits < 8; ++bits) {
    const Mode mode = {(bits & 4) != 0, (bits & 2) != 0, (bits & 1) == 0};
    const unsigned traits = (mode.gpu ? kOnGpu : kOnEmulator) |
                            (mode.legacy_sync ? kLegacySync : kAsync) |
                            (mode.pools ? kWithPools : kEveryMode);
    if ((traits & filter) == filter) {
      modes.push_back(mode);
    }
  }
  return testing::ValuesIn(modes);
}

const std::string &WhyNoGpu() {
  static const std::string reason = [] {
    auto options = Sized<tl_device_options>();
    options.driver = TL_DRIVER_CUDA;
    const tl_status status = tl_device_open(&options, gpu_devices->keeper.out());
    if (status == TL_UNAVAILABLE) {
      return std::string(tl_last_error());
    }
    // A GPU that is there and does not open is a failure, not a reason to skip.
    RequireOk(status, "opening the GPU");
    return std::string();
  }();
  return reason;
}

// Covers the calls that take no timeout, such as a close or a submit in legacy sync.
class MachineTest::Watchdog {
 public:
  Watchdog()
      : thread_([name = TestName(), ended = ended_.get_future()] {
          if (ended.wait_for(std::chrono::nanoseconds(3 * kTimeout)) != std::future_status::ready) {
            std::fprintf(stderr, "%s hangs\n", name.c_str());
            std::abort();
          }
        }) {}

  ~Watchdog() {
    ended_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

MachineTest::MachineTest() : random(Seed()), watchdog_(std::make_unique<Watchdog>()) {
  machine.seed = Seed();  // A seed makes the default schedule the hostile one.
}

MachineTest::~MachineTest() = default;

void MachineTest::SetUp() { REQUIRE_OK(tl_emulator_reset(&machine)); }

void MachineTest::TearDown() {
  ExpectNoFindings();
  ExpectNothingHeld();
  if (const char *given = std::getenv("TIDELINE_EMULATOR_SEED"); given && HasFailure()) {
    std::printf("To repeat this, set TIDELINE_EMULATOR_SEED=%s.\n", given);
  }
}

void MachineTest::Restart() {
  ExpectNoFindings();
  ExpectNothingHeld();
  REQUIRE_OK(tl_emulator_reset(&machine));
}

void DeviceTest::SetUp() {
  MachineTest::SetUp();
  if (mode().gpu && !WhyNoGpu().empty()) {
    GTEST_SKIP() << WhyNoGpu();
  }
  options.driver = mode().gpu ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR;
  options.flags =
      (mode().legacy_sync ? TL_DEVICE_LEGACY_SYNC : 0) | (mode().pools ? 0 : TL_DEVICE_NO_POOLS);
  Open();
}

void DeviceTest::TearDown() {
  Device *spare = device ? Spare() : nullptr;
  for (tl_queue *queue : std::initializer_list<tl_queue *>{q1, q2}) {
    if (spare && queue && tl_queue_finish(queue, kSlow * 10) == TL_TIMEOUT) {
      spare = nullptr;
    }
  }
  ReleaseObjects();
  if (spare && !HasFailure() && tl_pool_trim(tl_device_pool(device), 0, nullptr) == TL_OK &&
      Stats(device).reserved_bytes == 0) {
    *spare = std::move(device);
  }
  device.reset();
  MachineTest::TearDown();
}

void DeviceTest::Reopen() {
  ReleaseObjects();
  device.reset();
  Restart();
  Open();
}

Device DeviceTest::ReopenWithSecondGpu() {
  machine.profile = TL_EMULATOR_TWO_DEVICES;
  Reopen();
  options.ordinal = 1;
  Device second;
  REQUIRE_OK(tl_device_open(&options, second.out()));
  return second;
}

void CloseIdleGpus() {
  if (gpu_devices) {
    for (Device &spare : gpu_devices->spares) {
      spare.reset();
    }
  }
}

Device *DeviceTest::Spare() const {
  const bool plain = !options.pinned_limit && !options.budget_bytes && !options.on_leak &&
                     !options.kernels && options.flags < std::size(gpu_devices->spares);
  return mode().gpu && plain ? &gpu_devices->spares[options.flags] : nullptr;
}

void DeviceTest::Open() {
  if (Device *spare = Spare(); spare && *spare) {
    device = std::move(*spare);
  } else {
    REQUIRE_OK(tl_device_open(&options, device.out()));
  }
  q1 = MakeQueue(device, 0, "q1");
  q2 = MakeQueue(device, 0, "q2");
  s = MakeSemaphore(device, 0, "s");
  t = MakeSemaphore(device, 0, "t");
}

void DeviceTest::ReleaseObjects() {
  s.reset();
  t.reset();
  q1.reset();
  q2.reset();
}

Buffer DeviceTest::BufferOf(const Bytes &contents) const {
  Buffer buffer = Alloc(q1, contents.size());
  Write(buffer, contents);
  return buffer;
}

void DeviceTest::Write(tl_buffer *buffer, const Bytes &contents) const {
  Execute(q1, NewList().Upload(buffer, contents));
}

Bytes DeviceTest::Read(tl_buffer *buffer) const {
  Bytes contents;
  Execute(q1, NewList().Download(contents, buffer));
  return contents;
}

}  // namespace tl::test
