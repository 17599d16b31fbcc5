// Opening a device, what it reports, and how it treats the program around it.
#include <algorithm>
#include <cstring>
#include <set>

#include "tests/shim/cuda_caller.h"
#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

bool Contains(const char *text, const char *part) { return std::strstr(text, part) != nullptr; }

void *CurrentContext(tl_driver_kind driver) {
  void *context = nullptr;
  EXPECT_EQ(shim_current_context(driver, &context), 0);
  return context;
}

// Uses every kind of object, and checks the result.
void ExpectWorks(tl_device *device) {
  Queue queue = MakeQueue(device);
  Semaphore gate = MakeSemaphore(device);
  Buffer a = Alloc(queue, 256), c = Alloc(queue, 256);
  Bytes result;
  Submit(queue,
         List(device)
             .Upload(a, Repeated(TL_F32, 64, 2))
             .Matmul(tl_matmul_make(TL_F32, 8, 8, 8, a, a, c))
             .Download(result, c),
         {{gate, 1}}, {{gate, 2}});
  Signal(gate, 1);
  Wait(gate, 2);
  EXPECT_BYTES(result, Repeated(TL_F32, 64, 32));
  EXPECT_OK(tl_pool_trim(tl_device_pool(device), 0, nullptr));
  EXPECT_OK(tl_device_check(device));
}

class Opening : public MachineTest {
 protected:
  Opening() { options.driver = TL_DRIVER_EMULATOR; }

  void TearDown() override {
    device.reset();
    MachineTest::TearDown();
  }

  void UseProfile(tl_emulator_profile profile) {
    machine.profile = profile;
    Restart();
  }

  tl_status Open() { return tl_device_open(&options, device.out()); }

  ScopedVariable no_driver_variable{"TIDELINE_DRIVER", nullptr};
  tl_device_options options = Sized<tl_device_options>();
  Device device;
};

TEST_F(Opening, NeverFallsBackToTheEmulator) {
  if (WhyNoGpu().empty()) {
    ASSERT_OK(tl_device_open(nullptr, device.out()));
    EXPECT_EQ(Info(device).driver, TL_DRIVER_CUDA);
    return;
  }
  uint32_t count = 0;
  EXPECT_ERROR(tl_device_open(nullptr, device.out()), TL_UNAVAILABLE, "NVIDIA driver");
  EXPECT_ERROR(tl_device_count(TL_DRIVER_DEFAULT, &count), TL_UNAVAILABLE, "NVIDIA driver");
}

TEST_F(Opening, WithNoGpuSaysSo) {
  UseProfile(TL_EMULATOR_NO_GPU);
  uint32_t count = 0;
  EXPECT_ERROR(Open(), TL_UNAVAILABLE, "no GPU");
  EXPECT_ERROR(tl_device_count(TL_DRIVER_EMULATOR, &count), TL_UNAVAILABLE, "no GPU");
}

TEST_F(Opening, ABadOrdinalIsNamed) {
  options.ordinal = 1;
  EXPECT_ERROR(Open(), TL_UNAVAILABLE, "ordinal 1");
  options.ordinal = UINT32_MAX;
  EXPECT_ERROR(Open(), TL_UNAVAILABLE, "4294967295");
}

TEST_F(Opening, BadOptionsAreRefused) {
  EXPECT_STATUS(tl_device_open(&options, nullptr), TL_INVALID_ARGUMENT);
  options.flags = uint64_t{1} << 40;
  EXPECT_ERROR(Open(), TL_INVALID_ARGUMENT, "flags");
  options.flags = 0;
  options.pinned_limit = 100;
  EXPECT_ERROR(Open(), TL_INVALID_ARGUMENT, "pinned_limit", "100");
  options.pinned_limit = 0;
  options.driver = static_cast<tl_driver_kind>(3);
  EXPECT_ERROR(Open(), TL_INVALID_ARGUMENT, "driver");
}

TEST_F(Opening, TheVariableChoosesTheDriverUnlessAnOptionDoes) {
  const ScopedVariable emulator("TIDELINE_DRIVER", "emulator");
  const tl_device_options zeroed = {};
  for (const tl_device_options *defaults : {&zeroed, static_cast<decltype(&zeroed)>(nullptr)}) {
    ASSERT_OK(tl_device_open(defaults, device.out()));
    EXPECT_EQ(Info(device).driver, TL_DRIVER_EMULATOR);
    EXPECT_EQ(Info(device).flags, 0U);
  }
  const ScopedVariable cuda("TIDELINE_DRIVER", "cuda");
  ASSERT_OK(Open());
  EXPECT_EQ(Info(device).driver, TL_DRIVER_EMULATOR);
}

TEST_F(Opening, ABadVariableIsNamedWithItsValue) {
  const ScopedVariable emulator("TIDELINE_DRIVER", "emulator");
  for (const char *name : {"TIDELINE_DRIVER", "TIDELINE_LEGACY_SYNC", "TIDELINE_NO_POOLS"}) {
    const ScopedVariable bad(name, "perhaps");
    EXPECT_ERROR(tl_device_open(nullptr, device.out()), TL_INVALID_ARGUMENT, name, "perhaps");
  }
}

TEST_F(Opening, VariablesSetTheFallbacksAndAreGivenAsTheReason) {
  for (const char *value : {"1", "0"}) {
    const ScopedVariable sync("TIDELINE_LEGACY_SYNC", value), pools("TIDELINE_NO_POOLS", value);
    ASSERT_OK(Open());
    const tl_device_info info = Info(device);
    if (*value == '0') {
      EXPECT_EQ(info.flags, 0U);
    } else {
      EXPECT_EQ(info.flags, uint64_t{TL_DEVICE_LEGACY_SYNC | TL_DEVICE_NO_POOLS});
      EXPECT_PRED2(Contains, info.sync_reason, "TIDELINE_LEGACY_SYNC");
      EXPECT_PRED2(Contains, info.memory_reason, "TIDELINE_NO_POOLS");
    }
  }
}

TEST_F(Opening, OptionsNeedTheirStructSize) {
  for (const size_t size : {size_t{0}, sizeof options - 8, SIZE_MAX}) {
    options.struct_size = size;
    EXPECT_ERROR(Open(), TL_INVALID_ARGUMENT, "struct_size", "tl_device_options");
  }
}

TEST_F(Opening, OptionsFromANewerHeaderWorkUntilTheySetANewField) {
  struct {
    tl_device_options known;
    uint64_t added;
  } newer = {options, 0};
  newer.known.struct_size = sizeof newer;
  EXPECT_OK(tl_device_open(&newer.known, device.out()));
  newer.added = 1;
  EXPECT_STATUS(tl_device_open(&newer.known, device.out()), TL_UNSUPPORTED);
}

TEST_F(Opening, OutputsNeedTheirStructSizeAndStayWithinIt) {
  ASSERT_OK(Open());
  struct {
    tl_device_info known;
    uint64_t added, beyond;
  } newer = {{}, 7, 7};
  tl_pool_stats stats = {};
  tl_queue_counters counters = {};
  EXPECT_ERROR(tl_device_get_info(device, &newer.known), TL_INVALID_ARGUMENT, "struct_size");
  EXPECT_ERROR(tl_pool_get_stats(tl_device_pool(device), &stats), TL_INVALID_ARGUMENT,
               "struct_size");
  EXPECT_ERROR(tl_queue_get_counters(MakeQueue(device), &counters), TL_INVALID_ARGUMENT,
               "struct_size");
  newer.known.struct_size = sizeof newer - sizeof newer.beyond;
  ASSERT_OK(tl_device_get_info(device, &newer.known));
  EXPECT_EQ(newer.added, 0U);
  EXPECT_EQ(newer.beyond, 7U);
}

TEST_F(Opening, ReportsWhatTheDriverSays) {
  machine.memory_bytes = 512 * kMiB;
  UseProfile(TL_EMULATOR_HOPPER);
  ASSERT_OK(Open());
  const tl_device_info info = Info(device);
  EXPECT_EQ(info.compute_capability, 90U);
  EXPECT_EQ(info.multiprocessors, 132U);
  EXPECT_EQ(info.driver_version, 13000U);
  EXPECT_EQ(info.memory_bytes, 512 * kMiB);
}

// tensorrtllm_backend#363
TEST_F(Opening, EachDevicePicksItsMemoryPathAndSaysWhy) {
  UseProfile(TL_EMULATOR_TWO_DEVICES);
  uint32_t count = 0;
  ASSERT_OK(tl_device_count(TL_DRIVER_EMULATOR, &count));
  EXPECT_EQ(count, 2U);
  std::set<std::string> reasons;
  for (const auto &[ordinal, flags] : {std::pair{0, 0}, {1, 0}, {0, TL_DEVICE_NO_POOLS}}) {
    options.ordinal = ordinal;
    options.flags = flags;
    const uint64_t pool_allocs = tl_emulator_call_count("cuMemAllocFromPoolAsync");
    ASSERT_OK(Open());
    ExpectWorks(device);
    const bool pools = ordinal == 0 && flags == 0;
    EXPECT_EQ(Info(device).ordinal, options.ordinal);
    EXPECT_EQ(Info(device).flags, pools ? 0 : uint64_t{TL_DEVICE_NO_POOLS});
    EXPECT_EQ(tl_emulator_call_count("cuMemAllocFromPoolAsync") > pool_allocs, pools);
    reasons.insert(Info(device).memory_reason);
  }
  EXPECT_EQ(reasons.size(), 3U);
}

TEST_F(Opening, OlderDevicesWork) {
  for (const tl_emulator_profile profile : {TL_EMULATOR_MAXWELL, TL_EMULATOR_WSL}) {
    UseProfile(profile);
    ASSERT_OK(Open());
    ExpectWorks(device);
    device.reset();
  }
}

TEST_F(Opening, AnotherDevicesContextStaysCurrent) {
  UseProfile(TL_EMULATOR_TWO_DEVICES);
  ASSERT_OK(Open());
  ASSERT_EQ(shim_enter_context(TL_DRIVER_EMULATOR, 1), 0);
  void *const mine = CurrentContext(TL_DRIVER_EMULATOR);
  ASSERT_OK(Open());
  ExpectWorks(device);
  device.reset();
  EXPECT_EQ(CurrentContext(TL_DRIVER_EMULATOR), mine);
  EXPECT_EQ(shim_leave_context(TL_DRIVER_EMULATOR, 1), 0);
}

TEST(Status, EveryCodeHasItsOwnName) {
  std::set<std::string> names;
  for (int code = TL_OK; code <= TL_DRIVER_ERROR + 1; ++code) {
    EXPECT_TRUE(names.insert(tl_status_name(static_cast<tl_status>(code))).second) << code;
  }
  EXPECT_STREQ(tl_status_name(TL_OUT_OF_MEMORY), "OUT_OF_MEMORY");
}

TL_SUITE(Devices, kEveryMode);

TEST_P(Devices, ReportThePathsThatTheyTook) {
  const tl_device_info info = Info(device);
  EXPECT_EQ(info.driver, options.driver);
  EXPECT_EQ(info.flags, options.flags);
  EXPECT_STRNE(info.name, "");
  EXPECT_STRNE(info.sync_reason, "");
  EXPECT_STRNE(info.memory_reason, "");
}

TEST_P(Devices, LeaveTheCallersContextAlone) {
  ExpectWorks(device);
  EXPECT_EQ(CurrentContext(options.driver), nullptr);
  ASSERT_EQ(shim_enter_context(options.driver, 0), 0);
  void *const mine = CurrentContext(options.driver);
  ExpectWorks(device);
  EXPECT_EQ(CurrentContext(options.driver), mine);
  EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
  EXPECT_EQ(CurrentContext(options.driver), nullptr);
}

TEST_P(Devices, ShareSemaphoresButNotListsOrBuffers) {
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  Queue far = MakeQueue(other);
  Submit(far, nullptr, {{s, 1}}, {{t, 1}});
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  Wait(t, 1);
  EXPECT_EQ(Value(s), 1U);

  Buffer x = Alloc(q1, 16);
  const uint8_t zero = 0;
  EXPECT_ERROR(TrySubmit(far, NewList()), TL_INVALID_ARGUMENT, "device");
  EXPECT_ERROR(tl_list_fill(List(other), x, 0, 16, &zero, 1), TL_INVALID_ARGUMENT, "device");
  EXPECT_ERROR(tl_queue_free(far, x), TL_INVALID_ARGUMENT, "device");
}

TEST_P(Devices, CloseFinishesIssuedWorkAndCancelsParkedWork) {
  Buffer x = Alloc(q1, 16);
  Submit(q1, NewList().Slow().Fill(x, 1), {}, {{s, 1}});
  Submit(q1, NewList().Slow());
  Submit(q2, NewList().Fill(x, 2), {{s, 99}}, {{t, 1}});
  device.reset();
  EXPECT_EQ(Value(s), 1U);
  EXPECT_STATUS(tl_semaphore_wait(t, 1, 0), TL_CANCELLED);
  EXPECT_OK(tl_queue_finish(q1, 0));
  EXPECT_STATUS(tl_queue_finish(q2, 0), TL_CANCELLED);

  Buffer y;
  EXPECT_ERROR(TrySubmit(q1, nullptr), TL_INVALID_STATE, "closed");
  EXPECT_ERROR(tl_queue_alloc(q1, nullptr, 16, y.out()), TL_INVALID_STATE, "closed");
  EXPECT_EQ(tl_buffer_size(x), 16U);
  Signal(s, 99);
}

TEST_P(Devices, CloseCancelsTheParkedWorkOfAReleasedQueue) {
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  q2.reset();
  s.reset();
  device.reset();
  EXPECT_STATUS(tl_semaphore_wait(t, 1, 0), TL_CANCELLED);
}

TL_SUITE(Releasing, kEveryMode);

// The fixture's checks of the ledger and the findings are the assertions.
TEST_P(Releasing, InAnyOrderLeavesNothingBehind) {
  int order[] = {0, 1, 2, 3, 4, 5, 6};
  for (int round = 0; round < (mode().gpu ? 3 : 10) && !HasFailure(); ++round) {
    for (int i = 6; i > 0; --i) {
      std::swap(order[i], order[random.Below(i + 1)]);
    }
    SCOPED_TRACE(testing::PrintToString(order));
    Buffer x = Alloc(q1, 4 * kKiB);
    List list = NewList();
    Buffer y = list.Alloc(4 * kKiB);
    Submit(q1, NewList().Upload(x, Filled(4 * kKiB, 1)), {}, {{s, 1}});
    Submit(q2, list.Copy(y, x), {{s, random.Between(1, 2)}});
    for (const int object : order) {
      object == 0   ? device.reset()
      : object == 1 ? q1.reset()
      : object == 2 ? q2.reset()
      : object == 3 ? s.reset()
      : object == 4 ? x.reset()
      : object == 5 ? y.reset()
                    : list.reset();
    }
    Reopen();
  }
}

TEST_P(Releasing, AQueueStillRunsItsParkedWork) {
  Buffer x = Alloc(q1, 16);
  Submit(q2, NewList().Slow().Fill(x, 3), {{s, 1}}, {{t, 1}});
  q2.reset();
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_BYTES(Read(x), Filled(16, 3));
}

TEST_P(Releasing, AQueueLeavesItsBuffersAndPromisesUsable) {
  Buffer x = Alloc(q2, 16);
  Submit(q2, NewList().Slow().Fill(x, 3), {}, {{s, 1}});
  q2.reset();
  q2 = MakeQueue(device);
  Submit(q1, nullptr, {{s, 1}});
  EXPECT_BYTES(Read(x), Filled(16, 3));
  Free(q2, x);
}

}  // namespace
}  // namespace tl::test
