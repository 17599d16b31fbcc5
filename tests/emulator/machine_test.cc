// The emulator as a driver: profiles, streams, memory, schedules and faults.
#include "tests/emulator/machine.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace {

int Attribute(CUdevice_attribute attribute, int ordinal = 0) {
  int value = -1;
  OK(CU(cuDeviceGetAttribute)(&value, attribute, ordinal));
  return value;
}

uint64_t Attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  OK(CU(cuMemPoolGetAttribute)(pool, attribute, &value));
  return value;
}

TEST_F(Machine, ProfilesDiffer) {
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 132);
  EXPECT_EQ(tl_emulator_reset(nullptr), TL_INVALID_STATE);
  Open(Options(TL_EMULATOR_MAXWELL));
  int version = 0;
  CUmemoryPool pool = nullptr;
  OK(CU(cuDriverGetVersion)(&version));
  EXPECT_EQ(version, 12000);
  EXPECT_EQ(CreatePool(&pool), CUDA_ERROR_NOT_SUPPORTED);
  Open(Options(TL_EMULATOR_WSL));
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS), 0);
  Open(Options(TL_EMULATOR_TWO_DEVICES));
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0), 1);
  EXPECT_EQ(Attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1), 0);
  Close();
  setenv("TIDELINE_EMULATOR_PROFILE", "no-gpu", 1);
  ExpectClean();
  OK(tl_emulator_reset(nullptr));
  EXPECT_EQ(CU(cuInit)(0), CUDA_ERROR_NO_DEVICE);
}

TEST_F(Machine, BadSettingsAreExplained) {
  Close();
  for (const char *name : {"TIDELINE_EMULATOR_PROFILE", "TIDELINE_EMULATOR_SCHEDULE",
                           "TIDELINE_EMULATOR_SEED", "TIDELINE_EMULATOR_REPORT"}) {
    setenv(name, "-1", 1);
    EXPECT_EQ(tl_emulator_reset(nullptr), TL_INVALID_ARGUMENT);
    EXPECT_NE(strstr(tl_last_error(), name), nullptr) << tl_last_error();
    unsetenv(name);
  }
  tl_emulator_options options = Options(TL_EMULATOR_HOPPER, TL_EMULATOR_EAGER, 0, UINT64_MAX);
  EXPECT_EQ(tl_emulator_reset(&options), TL_INVALID_ARGUMENT);
  EXPECT_EQ(tl_emulator_fail_call("cuNothing", 1, 0), TL_INVALID_ARGUMENT);
  EXPECT_EQ(tl_emulator_fail_call(nullptr, 0, 0), TL_INVALID_ARGUMENT);
  EXPECT_EQ(tl_emulator_hold_stream(&options), TL_INVALID_ARGUMENT);
  EXPECT_EQ(tl_emulator_lose_device(0), TL_INVALID_STATE);
}

// The child is a new process, in which the machine has not started.
TEST(FirstUse, ABadVariableFailsInitAndNamesItself) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto first_use = [] {
    setenv("TIDELINE_EMULATOR_PROFILE", "volta", 1);
    const char *name = "";
    CU(cuGetErrorName)(CU(cuInit)(0), &name);
    fputs(name, stderr);
    exit(0);
  };
  EXPECT_EXIT(first_use(), testing::ExitedWithCode(0),
              "PROFILE is \"volta\", but must be one of hopper");
}

TEST_F(Machine, AHeldStreamRunsNothingAndKeepsItsParameters) {
  OK(tl_emulator_hold_stream(a));
  Write(a, memory, kSize, 9);
  OK(CU(cuMemcpyDtoHAsync)(pinned, memory, kSize, a));
  CUevent done = Record(a);
  OK(CU(cuEventSynchronize)(Record(b)));
  EXPECT_EQ(CU(cuEventQuery)(done), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(pinned[0], 0);
  OK(CU(cuStreamDestroy)(a));
  streams = {b};
  OK(tl_emulator_release_stream(a));
  OK(CU(cuEventSynchronize)(done));
  EXPECT_EQ(std::count(pinned, pinned + kSize, 9), 4096);
}

TEST_F(Machine, StreamThreadsBlockSignals) {
  auto answer = reinterpret_cast<uint64_t>(pinned);
  OK(Launch(Function("signals", SHIM_SIGNALS), a, &answer));
  Sync(a);
  EXPECT_EQ(pinned[0], 1);
}

TEST_F(Machine, AFullQueueBlocksTheCall) {
  CUevent event = Event();
  auto record = CU(cuEventRecord);
  OK(tl_emulator_hold_stream(a));
  std::thread thread = Blocked([&] {
    for (int i = 0; i < 20000; i++) {
      OK(record(event, a));
    }
  });
  EXPECT_EQ(Ledger().queued_operations, 16384u);
  OK(tl_emulator_release_stream(a));
  thread.join();
}

TEST_F(Machine, FreesAndModuleLoadsWaitForTheDevice) {
  CUdeviceptr block = 0;
  CUmodule loaded = nullptr;
  const uint64_t before = Ledger().device_waits;
  OK(tl_emulator_hold_stream(a));
  Record(a);
  OK(CU(cuMemAlloc)(&block, kSize));
  OK(CU(cuMemHostRegister)(pinned + kSize, kSize, 0));
  EXPECT_EQ(tl_emulator_await_blocked(1, 0), TL_TIMEOUT);
  std::thread threads[] = {
      Blocked([&] { OK(CU(cuMemFree)(block)); }, 1),
      Blocked([&] { OK(CU(cuMemHostUnregister)(pinned + kSize)); }, 2),
      Blocked([&] { OK(CU(cuModuleLoadDataEx)(&loaded, "", 0, nullptr, nullptr)); }, 3)};
  EXPECT_EQ(Ledger().device_waits, before + 3);
  OK(tl_emulator_release_stream(a));
  for (std::thread &thread : threads) {
    thread.join();
  }
  OK(CU(cuModuleUnload)(loaded));
}

TEST_F(Machine, NewMemoryIsPoisonedHoweverLargeOrReused) {
  CUmemoryPool pool = Pool();
  const uint64_t size = 6144 * kMiB;
  for (int round = 0; round < 2; round++) {
    const CUdeviceptr block = Alloc(pool, a, size);
    EXPECT_EQ(block % 256, 0u);
    OK(CU(cuMemcpyDtoHAsync)(pinned, block + size / 2, 4, a));
    Write(a, block + size / 2, 4, 0);
    OK(CU(cuMemFreeAsync)(block, a));
    Sync(a);
    float value = 0;
    memcpy(&value, pinned, sizeof value);
    EXPECT_TRUE(std::isnan(value));
  }
}

TEST_F(Machine, PoolsReuseInStreamOrder) {
  CUmemoryPool pool = Pool();
  const CUdeviceptr first = Alloc(pool, a);
  OK(CU(cuMemFreeAsync)(first, a));
  Settle();
  const CUdeviceptr unordered = Alloc(pool, b);
  EXPECT_NE(unordered, first);
  Order(a, b);
  EXPECT_EQ(Alloc(pool, b), first);
  OK(CU(cuMemFreeAsync)(first, b));
  OK(CU(cuMemFreeAsync)(unordered, b));
}

TEST_F(Machine, PoolsCountTrimAndRelease) {
  CUmemoryPool pool = Pool();
  cuuint64_t threshold = 4 * kMiB;
  OK(CU(cuMemPoolSetAttribute)(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  const CUdeviceptr block = Alloc(pool, a, 9 * kMiB);
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 9 * kMiB);
  EXPECT_EQ(Ledger().allocated_bytes, 9 * kMiB + kSize);
  EXPECT_EQ(Ledger().reserved_bytes, 10 * kMiB + kSize);
  OK(CU(cuMemFreeAsync)(block, a));
  Settle();
  OK(CU(cuMemPoolTrimTo)(pool, 0));
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 10 * kMiB);
  Sync(a);
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 4 * kMiB);
  OK(CU(cuMemPoolTrimTo)(pool, 0));
  EXPECT_EQ(Ledger().reserved_bytes, kSize);
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0u);
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 9 * kMiB);
  EXPECT_EQ(Attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 10 * kMiB);
}

TEST_F(Machine, MemoryRunsOut) {
  Open(Options(TL_EMULATOR_HOPPER, TL_EMULATOR_EAGER, 0, 200 * kMiB));
  CUmemoryPool pool = Pool(100 * kMiB);
  const CUdeviceptr block = Alloc(pool, a, 128 * kMiB);
  CUdeviceptr more = 0;
  EXPECT_EQ(CU(cuMemAllocFromPoolAsync)(&more, 1, pool, a), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(CU(cuMemAlloc)(&more, 72 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(CU(cuMemAlloc)(&more, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
  Sync(a);
  const uint64_t waits = Ledger().device_waits;
  OK(CU(cuMemFree)(block));
  EXPECT_EQ(Ledger().device_waits, waits);
  Sync(a);
  OK(CU(cuMemAlloc)(&more, 199 * kMiB));
  OK(CU(cuMemFree)(more));
}

TEST_F(Machine, ManyLiveAllocationsStayApart) {
  CUmemoryPool pool = Pool();
  std::vector<CUdeviceptr> blocks(30000);
  for (CUdeviceptr &block : blocks) {
    block = Alloc(pool, a, 300);
    Write(a, block, 300);
  }
  std::sort(blocks.begin(), blocks.end());
  for (size_t i = 0; i < blocks.size(); i++) {
    ASSERT_TRUE(i == 0 || blocks[i] >= blocks[i - 1] + 300);
    OK(CU(cuMemFreeAsync)(blocks[i * 7 % blocks.size()], a));
  }
  Sync(a);
  EXPECT_EQ(Ledger().reserved_bytes, kSize);
}

TEST_F(Machine, EveryScheduleCompletesPolledWorkWithTheSameResult) {
  for (int schedule = TL_EMULATOR_EAGER; schedule <= TL_EMULATOR_HOSTILE; schedule++) {
    Open(Options(TL_EMULATOR_HOPPER, static_cast<tl_emulator_schedule>(schedule), 3));
    pinned[200] = 0;
    Write(a, memory, 1, 42);
    for (int i = 0; i < 200; i++) {
      Order(a, b);
      OK(CU(cuMemcpyDtoDAsync)(memory + i + 1, memory + i, 1, b));
      std::swap(a, b);
    }
    OK(CU(cuMemcpyDtoHAsync)(pinned, memory, 201, a));
    for (CUevent done = Record(a); CU(cuEventQuery)(done) == CUDA_ERROR_NOT_READY;) {
      std::this_thread::yield();
    }
    EXPECT_EQ(pinned[200], 42) << schedule;
  }
}

TEST_F(Machine, ThreadsShareAPool) {
  Open(Options(TL_EMULATOR_HOPPER, TL_EMULATOR_HOSTILE, 11));
  CUmemoryPool pool = Pool();
  std::vector<std::thread> threads;
  for (uint8_t id = 0; id < 4; id++) {
    threads.emplace_back([this, pool, id] {
      OK(CU(cuCtxPushCurrent)(context));
      for (int i = 0; i < 100; i++) {
        CUstream stream = nullptr;
        OK(CU(cuStreamCreateWithPriority)(&stream, CU_STREAM_NON_BLOCKING, 0));
        const CUdeviceptr block = Alloc(pool, stream, 1000 + 100 * i);
        Write(stream, block, 1000, id + i);
        OK(CU(cuMemcpyDtoHAsync)(pinned + id, block + 999, 1, stream));
        OK(CU(cuMemFreeAsync)(block, stream));
        Sync(stream);
        EXPECT_EQ(pinned[id], id + i);
        OK(CU(cuStreamDestroy)(stream));
      }
    });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
}

TEST_F(Machine, AFaultFiresOnceAndHasNoEffect) {
  CUdeviceptr block = 0;
  const uint64_t before = tl_emulator_call_count("cuMemAlloc");
  OK(tl_emulator_fail_call("cuMemAlloc", 2, 0));
  OK(CU(cuMemAlloc)(&block, 8));
  OK(CU(cuMemFree)(block));
  EXPECT_EQ(tl_emulator_fault_fired(), nullptr);
  EXPECT_EQ(CU(cuMemAlloc)(&block, 8), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_STREQ(tl_emulator_fault_fired(), "cuMemAlloc");
  EXPECT_EQ(Ledger().allocations, 1u);
  OK(CU(cuMemAlloc)(&block, 8));
  EXPECT_EQ(tl_emulator_call_count("cuMemAlloc"), before + 3);

  const uint64_t total = tl_emulator_call_count(nullptr);
  OK(tl_emulator_fail_call(nullptr, 2, CUDA_ERROR_UNKNOWN));
  Sync(a);
  EXPECT_EQ(CU(cuMemFree)(block), CUDA_ERROR_UNKNOWN);
  OK(tl_emulator_fail_call(nullptr, 1, 0));
  tl_emulator_disarm();
  OK(CU(cuMemFree)(block));
  EXPECT_EQ(tl_emulator_call_count(nullptr), total + 3);
}

TEST_F(Machine, LossDropsWorkWakesWaitersAndStillFrees) {
  CUmemoryPool pool = Pool();
  OK(tl_emulator_hold_stream(a));
  const CUdeviceptr block = Alloc(pool, a);
  OK(CU(cuMemFreeAsync)(Alloc(pool, a), a));
  OK(CU(cuMemcpyDtoHAsync)(pinned, block, 8, a));
  Order(a, b);
  CUevent done = Record(b);
  std::thread waiter =
      Blocked([&] { EXPECT_EQ(CU(cuEventSynchronize)(done), CUDA_ERROR_ILLEGAL_ADDRESS); });
  OK(tl_emulator_lose_device(0));
  waiter.join();
  EXPECT_EQ(pinned[0], 0);
  EXPECT_EQ(CU(cuEventQuery)(done), CUDA_ERROR_ILLEGAL_ADDRESS);
  for (int attempt = 0; attempt < 2; attempt++) {
    EXPECT_EQ(CU(cuMemFreeAsync)(block, a), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(CU(cuEventDestroy)(done), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(Ledger().allocations, 1u);
  }
  Close();
  EXPECT_EQ(Ledger().reserved_bytes, 0u);
  CUcontext fresh = nullptr;
  OK(CU(cuDevicePrimaryCtxRetain)(&fresh, 0));
  OK(CU(cuDevicePrimaryCtxRelease)(0));
}

TEST_F(Machine, AKernelFaultComesInStreamOrder) {
  OK(tl_emulator_hold_stream(a));
  Write(a, reinterpret_cast<uint64_t>(pinned), 1, 5);
  OK(tl_emulator_fault_stream(a));
  Write(a, reinterpret_cast<uint64_t>(pinned), 1, 6);
  Sync(b);
  OK(tl_emulator_release_stream(a));
  EXPECT_EQ(CU(cuStreamSynchronize)(a), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(pinned[0], 5);
}

TEST_F(Machine, ACallThatCanBlockUnderASharedLockIsAFinding) {
  shim_shared_lock(true);
  Record(a);  // The stream has room for it.
  ExpectClean();
  Write(a, memory);
  ExpectFinding("MISUSE", {"cuLaunchKernel", "holds a lock"});
  Sync(a);
  ExpectFinding("MISUSE", {"cuStreamSynchronize", "holds a lock"});
  shim_shared_lock(false);
}

TEST_F(Machine, ACallCanLoseTheDevice) {
  OK(tl_emulator_lose_device_at_call(0, "cuStreamSynchronize", 2));
  Sync(a);
  EXPECT_EQ(CU(cuStreamSynchronize)(a), CUDA_ERROR_ILLEGAL_ADDRESS);
  Open({});
  OK(tl_emulator_fail_call(nullptr, 1, CUDA_ERROR_LAUNCH_FAILED));
  EXPECT_EQ(CU(cuStreamSynchronize)(a), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(CU(cuStreamSynchronize)(b), CUDA_ERROR_LAUNCH_FAILED);
}

}  // namespace
