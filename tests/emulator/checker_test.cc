// Each finding fires, even with harmless timing, and the corrected program is clean.
#include <random>
#include <set>

#include "tests/emulator/machine.h"

namespace {

using Checker = Machine;

TEST_F(Checker, ReportsEachUnorderedPairWithAWrite) {
  for (int writes = 0; writes < 4; writes++) {
    for (bool ordered : {false, true}) {
      Touch(a, {memory, 64, 1, 0, (writes & 1) != 0, 1});
      Settle();
      if (ordered) {
        Order(a, b);
      }
      Touch(b, {memory + 63, 8, 1, 0, (writes & 2) != 0, 2});
      Sync(b);
      Sync(a);
      if (writes && !ordered) {
        ExpectFinding("RACE", {"touch on stream \"a\"", "touch on stream \"b\"", "64 bytes"});
      }
      ExpectClean();
    }
  }
}

TEST_F(Checker, OrderPassesThroughOtherStreamsAndTheHost) {
  CUstream c = Stream("c");
  Write(a, memory);
  Order(a, c);
  Order(c, b);
  Write(b, memory);
  CUevent done = Record(b);
  while (CU(cuEventQuery)(done) == CUDA_ERROR_NOT_READY) {
    std::this_thread::yield();
  }
  Write(a, memory);
}

TEST_F(Checker, AWaitBindsToTheRecordBeforeIt) {
  CUevent event = Record(a);
  Write(a, memory);
  OK(CU(cuStreamWaitEvent)(b, event, 0));
  OK(CU(cuEventRecord)(event, a));
  Settle();
  Read(b, memory);
  Settle();
  ExpectFinding("RACE");
}

TEST_F(Checker, WhatTheHostSeesLaterDoesNotOrderWorkAlreadyIssued) {
  OK(tl_emulator_hold_stream(b));
  Read(b, memory, 1);
  for (int i = 0; i < 500; i++) {  // Enough to prune the history several times.
    Write(a, memory + i, 1);
    Sync(a);
  }
  OK(tl_emulator_release_stream(b));
  Sync(b);
  ExpectFinding("RACE");
}

TEST_F(Checker, ADestroyedStreamStillRaces) {
  Write(b, memory);
  Settle();
  CUevent done = Record(b);
  Settle();
  OK(CU(cuStreamDestroy)(b));
  streams.pop_back();
  Read(Stream("c"), memory);
  Settle();
  ExpectFinding("RACE", {"\"b\"", "\"c\""});
  OK(CU(cuEventSynchronize)(done));
}

TEST_F(Checker, InterleavedColumnBlocksDoNotRace) {
  Touch(a, {memory, 24, 64, 64, true, 1});
  Touch(b, {memory + 24, 40, 64, 64, true, 2});
  Settle();
  ExpectClean();
  Touch(b, {memory + 23, 1, 64, 64, false, 0});
  Settle();
  ExpectFinding("RACE", {"64 rows of 24 bytes, 64 apart"});
}

TEST_F(Checker, StridedRangesAgreeWithAModelOfBytes) {
  std::mt19937 random(1);
  int races = 0;
  for (int round = 0; round < 1500; round++) {
    std::set<uint64_t> first;
    bool shared = false;
    const uint64_t common_pitch = random() % 24;
    for (CUstream stream : {a, b}) {
      const shim_touch job = {memory + random() % 40,
                              1 + random() % 5,
                              1 + random() % 9,
                              round % 2 ? common_pitch : random() % 24,
                              stream == a,
                              1};
      for (uint64_t i = 0; i < job.rows * job.width; i++) {
        const uint64_t byte = job.address + i / job.width * job.pitch + i % job.width;
        if (stream == a) {
          first.insert(byte);
        } else {
          shared = shared || first.count(byte);
        }
      }
      Touch(stream, job);
    }
    Sync(a);
    Sync(b);
    ASSERT_EQ(tl_emulator_finding_count(), shared ? 1u : 0u) << round << TakeFindings();
    tl_emulator_clear_findings();
    races += shared;
  }
  EXPECT_GT(races, 300);
  EXPECT_LT(races, 1200);
}

TEST_F(Checker, TheHostMustWaitForACopy) {
  shim_emulator_host_access(pinned, kSize, true);
  OK(CU(cuMemcpyHtoDAsync)(memory, pinned, kSize, a));
  Settle();
  shim_emulator_host_access(pinned, 8, false);
  ExpectClean();
  shim_emulator_host_access(pinned, 8, true);
  ExpectFinding("HOST_RACE", {"the host", "cuMemcpyHtoDAsync"});
  Sync(a);
  shim_emulator_host_access(pinned, 8, true);
  ExpectClean();

  OK(tl_emulator_hold_stream(a));
  OK(CU(cuMemcpyDtoHAsync)(pinned, memory, kSize, a));
  shim_emulator_host_access(pinned, 8, false);
  OK(tl_emulator_release_stream(a));
  Sync(a);
  ExpectFinding("HOST_RACE", {"cuMemcpyDtoHAsync"});
}

TEST_F(Checker, AnAccessMustFollowTheAlloc) {
  CUmemoryPool pool = Pool();
  for (bool alloc_has_run : {false, true}) {
    OK(tl_emulator_hold_stream(a));
    const CUdeviceptr block = Alloc(pool, a);
    if (alloc_has_run) {
      OK(tl_emulator_release_stream(a));
      Settle();
    }
    Write(b, block);
    Sync(b);
    ExpectFinding("USE_BEFORE_ALLOC", {"\"a\"", "\"b\""});
    OK(tl_emulator_release_stream(a));
    Order(a, b);
    Write(b, block);
    OK(CU(cuMemFreeAsync)(block, b));
    Sync(b);
    ExpectClean();
  }
  OK(CU(cuMemFreeAsync)(Alloc(pool, a), b));
  ExpectFinding("USE_BEFORE_ALLOC", {"cuMemFreeAsync"});
}

TEST_F(Checker, NothingMayBeIssuedAfterTheFree) {
  const CUdeviceptr block = Alloc(Pool(), a);
  Sync(a);
  OK(tl_emulator_hold_stream(a));
  OK(CU(cuMemFreeAsync)(block, a));
  Read(b, block);
  Sync(b);
  ExpectFinding("USE_AFTER_FREE");
  OK(tl_emulator_release_stream(a));
  Read(a, block);
  Sync(a);
  ExpectFinding("USE_AFTER_FREE");
  EXPECT_EQ(CU(cuMemcpyDtoHAsync)(pinned, block, 8, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("USE_AFTER_FREE", {"cuMemcpyDtoHAsync"});
}

TEST_F(Checker, AFreeMustFollowEveryAccess) {
  CUmemoryPool pool = Pool();
  for (CUstream late : {a, b, CUstream()}) {
    const CUdeviceptr block = Alloc(pool, a);
    Sync(a);
    if (late) {
      OK(tl_emulator_hold_stream(late));
    }
    Read(b, block + 100, 4);
    if (!late) {
      Order(b, a);
    }
    OK(CU(cuMemFreeAsync)(block, a));
    const CUdeviceptr reused = Alloc(pool, a);
    EXPECT_EQ(reused, block);
    while (late && Ledger().queued_operations > (late == a ? 2u : 1u)) {
      std::this_thread::yield();
    }
    if (late) {
      OK(tl_emulator_release_stream(late));
      Settle();
      ExpectFinding("UNORDERED_FREE", {"\"a\"", "\"b\""});
    }
    OK(CU(cuMemFreeAsync)(reused, a));
    Sync(a);
    Sync(b);
    ExpectClean();
  }
}

TEST_F(Checker, TheHostMustHaveSeenAccessesEndBeforeItFrees) {
  for (bool seen : {false, true}) {
    CUdeviceptr block = 0;
    OK(CU(cuMemAlloc)(&block, kSize));
    OK(CU(cuMemHostRegister)(pinned + kSize, kSize, 0));
    OK(CU(cuMemcpyHtoDAsync)(block, pinned + kSize, kSize, a));
    if (seen) {
      Sync(a);
    }
    OK(CU(cuMemFree)(block));
    if (!seen) {
      ExpectFinding("UNORDERED_FREE", {"cuMemFree"});
    }
    OK(CU(cuMemHostUnregister)(pinned + kSize));
    if (!seen) {
      ExpectFinding("UNORDERED_FREE", {"cuMemHostUnregister"});
    }
  }
}

TEST_F(Checker, BoundsAreExact) {
  Write(a, memory + kSize - 1, 1);
  Sync(a);
  ExpectClean();
  for (shim_touch job :
       {shim_touch{memory + 1, kSize, 1, 0, true, 1}, shim_touch{memory, 1, 2, kSize, true, 1},
        shim_touch{memory, 8, UINT64_MAX, 64, true, 1}, shim_touch{0, 8, 1, 0, true, 1}}) {
    Touch(a, job);
    Sync(a);
    ExpectFinding("OUT_OF_BOUNDS");
  }
  EXPECT_EQ(CU(cuMemcpyHtoDAsync)(memory + 1, pinned, kSize, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("OUT_OF_BOUNDS", {"past the end"});
}

TEST_F(Checker, AFreeTakesTheStartOfALiveRange) {
  EXPECT_EQ(CU(cuMemFree)(memory + 256), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("BAD_FREE");
  EXPECT_EQ(CU(cuMemHostUnregister)(pinned + 1), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  ExpectFinding("BAD_FREE");
  const CUdeviceptr block = Alloc(Pool(), a);
  OK(CU(cuMemFreeAsync)(block, a));
  EXPECT_EQ(CU(cuMemFreeAsync)(block, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("BAD_FREE");
}

TEST_F(Checker, AnEventMustBeRecordedBeforeItIsReliedOn) {
  CUevent event = Event();
  OK(CU(cuStreamWaitEvent)(b, event, 0));
  ExpectFinding("UNRECORDED_EVENT", {"\"b\""});
  OK(CU(cuEventQuery)(event));
  ExpectFinding("UNRECORDED_EVENT");
  OK(CU(cuEventSynchronize)(event));
  ExpectFinding("UNRECORDED_EVENT");
  OK(CU(cuEventRecord)(event, a));
  OK(CU(cuStreamWaitEvent)(b, event, 0));
  OK(CU(cuEventSynchronize)(event));
}

TEST_F(Checker, StaleAndStrayHandlesAreRefused) {
  CUevent stale = nullptr;
  OK(CU(cuEventCreate)(&stale, 0));
  OK(CU(cuEventDestroy)(stale));
  CUevent fresh = Record(a);
  EXPECT_EQ(CU(cuEventRecord)(stale, a), CUDA_ERROR_INVALID_HANDLE);
  ExpectFinding("BAD_HANDLE", {"destroyed"});
  EXPECT_EQ(CU(cuEventRecord)(fresh, nullptr), CUDA_ERROR_INVALID_HANDLE);
  ExpectFinding("BAD_HANDLE", {"never created"});
  EXPECT_EQ(CU(cuStreamSynchronize)(reinterpret_cast<CUstream>(fresh)), CUDA_ERROR_INVALID_HANDLE);
  ExpectFinding("BAD_HANDLE");
}

TEST_F(Checker, CallsNeedTheirOwnContext) {
  Open(Options(TL_EMULATOR_TWO_DEVICES));
  std::thread([this] { EXPECT_EQ(CU(cuStreamSynchronize)(a), CUDA_ERROR_INVALID_CONTEXT); }).join();
  ExpectFinding("WRONG_CONTEXT", {"no context"});

  Write(a, memory);
  CUevent written = Record(a);
  CUcontext second = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr block = 0;
  OK(CU(cuDevicePrimaryCtxRetain)(&second, 1));
  OK(CU(cuCtxPushCurrent)(second));
  EXPECT_EQ(CU(cuStreamSynchronize)(a), CUDA_ERROR_INVALID_CONTEXT);
  ExpectFinding("WRONG_CONTEXT", {"device 0", "device 1"});
  OK(CU(cuStreamCreateWithPriority)(&stream, CU_STREAM_NON_BLOCKING, 0));
  OK(CU(cuMemAlloc)(&block, kSize));
  OK(CU(cuStreamWaitEvent)(stream, written, 0));  // Waits and copies may cross devices.
  OK(CU(cuMemcpyDtoDAsync)(block, memory, kSize, stream));
  Sync(stream);
  OK(CU(cuCtxPopCurrent)(nullptr));
  Read(a, block);
  Sync(a);
  ExpectFinding("WRONG_CONTEXT", {"another device"});
  OK(CU(cuCtxPushCurrent)(second));
  OK(CU(cuMemFree)(block));
  OK(CU(cuStreamDestroy)(stream));
  OK(CU(cuCtxPopCurrent)(nullptr));
  OK(CU(cuDevicePrimaryCtxRelease)(1));
}

TEST_F(Checker, ZeroSizesAreReported) {
  CUdeviceptr block = 1;
  EXPECT_EQ(CU(cuMemAlloc)(&block, 0), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("ZERO_SIZE");
  EXPECT_EQ(Alloc(Pool(), a, 0), 0u);
  ExpectFinding("ZERO_SIZE");
  OK(CU(cuMemcpyHtoDAsync)(memory, pinned, 0, a));
  ExpectFinding("ZERO_SIZE");
  EXPECT_EQ(CU(cuMemHostRegister)(pinned + kSize, 0, 0), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("ZERO_SIZE");
}

TEST_F(Checker, ACopyNeedsOneRegistration) {
  pinned[kSize] = 7;
  OK(CU(cuMemcpyHtoDAsync)(memory, pinned + kSize, 1, a));
  ExpectFinding("PAGEABLE_COPY");
  OK(CU(cuMemcpyDtoHAsync)(pinned + kSize + 1, memory, 1, a));
  EXPECT_EQ(pinned[kSize + 1], 7);
  ExpectFinding("PAGEABLE_COPY");

  EXPECT_EQ(CU(cuMemHostRegister)(pinned + kSize - 1, 8, 0),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  OK(CU(cuMemHostRegister)(pinned + kSize, kSize, CU_MEMHOSTREGISTER_READ_ONLY));
  EXPECT_EQ(CU(cuMemcpyHtoDAsync)(memory, pinned + kSize - 4, 8, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("SPLIT_COPY");
  EXPECT_EQ(CU(cuMemcpyDtoHAsync)(pinned + kSize, memory, 8, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("MISUSE", {"read-only"});
  OK(CU(cuMemcpyHtoDAsync)(memory, pinned + kSize, 8, a));
  Sync(a);
  OK(CU(cuMemHostUnregister)(pinned + kSize));
}

TEST_F(Checker, OtherRulesAreMisuse) {
  CUstream stream = nullptr;
  EXPECT_EQ(CU(cuStreamCreateWithPriority)(&stream, 0, 0), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("MISUSE", {"NON_BLOCKING"});
  EXPECT_EQ(CU(cuMemcpyDtoDAsync)(memory + 7, memory, 8, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("MISUSE", {"overlap"});
  OK(CU(cuMemcpyDtoDAsync)(memory + 8, memory, 8, a));
}

TEST_F(Checker, LaunchesKeepToTheLimits) {
  shim_touch job = {memory, 1, 1, 0, false, 0};
  void *parameters[] = {&job};
  auto launch = [&](unsigned grid_y, unsigned threads, unsigned shared) {
    return CU(cuLaunchKernel)(touch, 1, grid_y, 1, threads, 1, 1, shared, a, parameters, nullptr);
  };
  auto refused = [](CUresult result, const char *word) {
    EXPECT_EQ(result, CUDA_ERROR_INVALID_VALUE);
    ExpectFinding("BAD_LAUNCH", {word});
  };
  OK(launch(65535, 1024, 49152));
  refused(launch(0, 32, 0), "grid");
  refused(launch(65536, 32, 0), "grid");
  refused(launch(1, 1025, 0), "block");
  refused(launch(1, 32, 49153), "opted in");
  refused(CU(cuFuncSetAttribute)(touch, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 232449),
          "232448");
  OK(CU(cuFuncSetAttribute)(touch, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 232448));
  OK(launch(1, 32, 232448));

  CUfunction bare = nullptr;
  OK(CU(cuModuleGetFunction)(&bare, module, "bare"));
  refused(Launch(bare, a, &job), "no twin");
  OK(Launch(Function("picky", SHIM_REFUSE), a, nullptr));
  Sync(a);
  ExpectFinding("BAD_LAUNCH", {"picky", "a misaligned load"});

  static char large[8192];
  CUlaunchAttribute cluster = {};
  cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  cluster.value.clusterDim = {2, 1, 1};
  CUlaunchConfig config = {4, 1, 1, 32, 1, 1, 0, a, &cluster, 1};
  OK(CU(cuLaunchKernelEx)(&config, touch, parameters, nullptr));
  OK(Launch(Function("large", SHIM_TAKE_8K), a, large));
  Open(Options(TL_EMULATOR_MAXWELL));
  config.hStream = a;
  refused(CU(cuLaunchKernelEx)(&config, touch, parameters, nullptr), "sm_90");
  refused(Launch(Function("large", SHIM_TAKE_8K), a, large), "4096");
}

TEST_F(Checker, TheLastReleaseReportsLeaks) {
  CUcontext again = nullptr;
  OK(CU(cuDevicePrimaryCtxRetain)(&again, 0));
  EXPECT_EQ(again, context);
  OK(tl_emulator_hold_stream(a));
  Alloc(Pool(), a, 1000);
  Record(a);
  OK(CU(cuCtxPopCurrent)(nullptr));
  OK(CU(cuDevicePrimaryCtxRelease)(0));
  ExpectClean();
  OK(CU(cuDevicePrimaryCtxRelease)(0));
  context = nullptr;
  EXPECT_EQ(tl_emulator_finding_count(), 7u);
  const std::string text = TakeFindings();
  for (const char *words : {"LEAK", "2 streams", "1 event", "1 pool", "1 module", "1000 bytes",
                            "still allocated", "still registered"}) {
    EXPECT_NE(text.find(words), std::string::npos) << words << " is not in " << text;
  }
  EXPECT_EQ(Ledger().reserved_bytes + Ledger().allocated_bytes + Ledger().registered_bytes, 0u);
}

TEST_F(Checker, TheLogIsBoundedButCountsEverything) {
  for (int i = 0; i < 100; i++) {
    CU(cuMemFree)(8);
  }
  EXPECT_EQ(tl_emulator_finding_count(), 100u);
  tl_emulator_finding finding = {};
  EXPECT_EQ(tl_emulator_get_finding(0, &finding), TL_INVALID_ARGUMENT);
  finding.struct_size = sizeof finding;
  OK(tl_emulator_get_finding(TL_EMULATOR_FINDINGS_KEPT - 1, &finding));
  EXPECT_EQ(tl_emulator_get_finding(TL_EMULATOR_FINDINGS_KEPT, &finding), TL_OUT_OF_RANGE);
  tl_emulator_clear_findings();
}

TEST_F(Checker, PrintsAndAbortsOnlyWhenAsked) {
  testing::internal::CaptureStderr();
  CU(cuMemFree)(8);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  ExpectFinding("BAD_FREE");
  setenv("TIDELINE_EMULATOR_REPORT", "print", 1);
  Open({});
  testing::internal::CaptureStderr();
  CU(cuMemFree)(8);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("BAD_FREE: cuMemFree"), std::string::npos);
  ExpectFinding("BAD_FREE");
  Close();
  setenv("TIDELINE_EMULATOR_REPORT", "abort", 1);
  OK(tl_emulator_reset(nullptr));
  EXPECT_DEATH(CU(cuMemFree)(8), "MISUSE: cuMemFree: cuInit");
}

}  // namespace
