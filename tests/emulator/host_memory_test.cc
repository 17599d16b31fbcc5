// The emulator's rules for managed memory, pinned allocations and prefetch.
#include "tests/emulator/machine.h"

namespace {

using HostMemory = Machine;

// The name finds the first version, and cuda.h declares only the second.
CUresult Prefetch(CUdeviceptr address, size_t size, CUstream stream) {
  using Version1 = CUresult (*)(CUdeviceptr, size_t, CUdevice, CUstream);
  return reinterpret_cast<Version1>(shim_emulator_entry("cuMemPrefetchAsync"))(address, size, 0,
                                                                               stream);
}

TEST_F(HostMemory, PrefetchTakesOnlyARangeOfManagedMemory) {
  CUdeviceptr managed = 0;
  OK(CU(cuMemAllocManaged)(&managed, kSize, CU_MEM_ATTACH_GLOBAL));
  OK(Prefetch(managed, kSize, a));
  ExpectClean();
  EXPECT_EQ(Prefetch(managed, kSize + 1, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("OUT_OF_BOUNDS");
  EXPECT_EQ(Prefetch(memory, kSize, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("MISUSE", {"not managed"});
  OK(CU(cuMemFree)(managed));
}

TEST_F(HostMemory, ManagedMemoryAndPrefetchNeedConcurrentAccess) {
  Open(Options(TL_EMULATOR_WSL));
  CUdeviceptr managed = 0;
  OK(CU(cuMemAllocManaged)(&managed, kSize, CU_MEM_ATTACH_GLOBAL));
  ExpectFinding("MISUSE", {"cuMemAllocManaged", "concurrent managed access"});
  EXPECT_EQ(Prefetch(managed, kSize, a), CUDA_ERROR_INVALID_DEVICE);
  ExpectFinding("MISUSE", {"cuMemPrefetchAsync", "concurrent managed access"});
  OK(CU(cuMemFree)(managed));
}

TEST_F(HostMemory, FreeingPinnedMemoryAndCopyingWithinItBlock) {
  void *host = nullptr;
  OK(CU(cuMemHostAlloc)(&host, kSize, CU_MEMHOSTALLOC_DEVICEMAP));
  EXPECT_EQ(CU(cuMemHostUnregister)(host), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("BAD_FREE", {"cuMemHostAlloc"});
  const auto address = reinterpret_cast<CUdeviceptr>(host);
  const std::function<void()> calls[] = {
      [&] { OK(CU(cuMemcpyDtoDAsync)(address, address + 8, 8, a)); },
      [&] { OK(CU(cuMemFreeHost)(host)); }};
  for (const auto &call : calls) {
    OK(tl_emulator_hold_stream(a));
    Write(a, memory);
    std::thread thread = Blocked(call);
    OK(tl_emulator_release_stream(a));
    thread.join();
    Sync(a);
  }
}

}  // namespace
