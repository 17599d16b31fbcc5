// The emulator's rules for managed memory, pinned allocations and prefetch.
#include <sys/mman.h>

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

TEST_F(HostMemory, AReadOnlyMappingIsPinnedOnlyWithTheFlagAndNeverWritten) {
  auto *pages = static_cast<char *>(
      mmap(nullptr, 3 * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  OK(mprotect(pages + kSize, kSize, PROT_READ));
  EXPECT_EQ(CU(cuMemHostRegister)(pages, 3 * kSize, 0), CUDA_ERROR_INVALID_VALUE);
  OK(CU(cuMemHostRegister)(pages, 3 * kSize, CU_MEMHOSTREGISTER_READ_ONLY));
  const auto address = reinterpret_cast<CUdeviceptr>(pages + kSize);
  EXPECT_EQ(PointerAttribute(address, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS),
            CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ);
  EXPECT_EQ(PointerAttribute(memory, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS),
            CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
  Write(a, address);
  Sync(a);
  ExpectFinding("MISUSE", {"touch", "read-only"});
  OK(CU(cuMemcpyDtoDAsync)(address, memory, kSize, a));
  Sync(a);
  ExpectFinding("MISUSE", {"cuMemcpyDtoDAsync", "read-only"});
  OK(CU(cuMemHostUnregister)(pages));
  OK(mprotect(pages + kSize, kSize, PROT_NONE));
  EXPECT_EQ(CU(cuMemHostRegister)(pages, 3 * kSize, CU_MEMHOSTREGISTER_READ_ONLY),
            CUDA_ERROR_INVALID_VALUE);
  OK(munmap(pages, 3 * kSize));
}

TEST_F(HostMemory, CallsNewerThanTheDriverAreMissing) {
  EXPECT_NE(shim_emulator_entry("cuFuncGetParamInfo"), nullptr);
  Open(Options(TL_EMULATOR_MAXWELL));
  EXPECT_EQ(shim_emulator_entry("cuFuncGetParamInfo"), nullptr);
  EXPECT_EQ(shim_emulator_entry("cuGraphAddDependencies"), nullptr);
}

}  // namespace
