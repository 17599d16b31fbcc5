// Host ranges and device pointers that the caller lends.
#include <cstring>
#include <future>

#include "tests/kinds.h"
#include "tests/shim/cuda_caller.h"

namespace tl::test {
namespace {

using Imports = KindsTest;
using EmulatedImports = KindsTest;
TL_INSTANTIATE(Imports, kEveryMode);
TL_INSTANTIATE(EmulatedImports, kOnEmulator | kAsync | kWithPools);

TEST_P(Imports, ARangeCanBeImportedAgainStraightAfterItsRelease) {
  OnEveryProfile([&] {
    for (uint8_t round = 0; round < 3; ++round) {
      const Buffer x = Import(HostRange(host + 1, kKiB));
      EXPECT_EQ(host[kKiB], round);
      Submit(q1, NewList().Slow().Fill(x, (round + 1) % 3));
    }
    device.reset();
    EXPECT_EQ(releases.exchange(0), 3);
  });
}

TEST_P(EmulatedImports, TheCallbackWaitsForEveryQueueAndMayCallTheLibrary) {
  struct Watch {
    tl_device *device;
    tl_import range;
    std::promise<tl_status> imported_again;
  } watch{device, HostRange(host, 16), {}};
  tl_import range = watch.range;
  range.release_data = &watch;
  range.release = [](void *data) {
    auto *own = static_cast<Watch *>(data);
    EXPECT_EQ(static_cast<uint8_t *>(own->range.pointer)[15], 7);
    Buffer again;
    const tl_status status = tl_buffer_import(own->device, &own->range, again.out());
    own->imported_again.set_value(status);
  };
  auto done = watch.imported_again.get_future();
  const Buffer x = Import(range);
  Hold hold(q2);
  Submit(q2, NewList().Fill(x, 7), {{s, 1}});
  Free(q1, x);
  Signal(s, 1);
  Finish(q1);
  EXPECT_EQ(done.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  hold.Release();
  EXPECT_EQ(done.get(), TL_OK);
  device.reset();
}

TEST_P(Imports, OverlappingImportsAreRefused) {
  const Buffer x = Import(HostRange(host + 16 * kKiB, 16 * kKiB));
  ASSERT_OK(tl_buffer_set_label(x, "weights"));
  Buffer y, z;
  EXPECT_ERROR(TryImport(HostRange(host, 16 * kKiB + 1), y), TL_INVALID_STATE, "weights");
  EXPECT_ERROR(TryImport(HostRange(host + 32 * kKiB - 1, 1), y), TL_INVALID_STATE, "weights");
  EXPECT_ERROR(TryImport(HostRange(host, kHostBytes), y), TL_INVALID_STATE, "weights");
  EXPECT_OK(TryImport(HostRange(host, 16 * kKiB), y));
  EXPECT_OK(TryImport(HostRange(host + 32 * kKiB, 1), z));
  y.reset();
  z.reset();
  device.reset();
  EXPECT_EQ(releases, 2);
}

TEST_P(Imports, ADevicePointerIsCheckedAgainstTheDriver) {
  const Buffer owner = BufferOf(Filled(8, 1));
  Buffer x = Import(DeviceRange(Address(owner) + 3, 2)), y;
  Execute(q1, NewList().Fill(x, 2));
  EXPECT_BYTES(Read(owner), (Bytes{1, 1, 1, 2, 2, 1, 1, 1}));
  EXPECT_ERROR(TryImport(DeviceRange(Address(owner), 4), y), TL_INVALID_STATE, "overlap");
  x.reset();
  EXPECT_ERROR(TryImport(DeviceRange(Address(owner), kMiB * kMiB), y), TL_INVALID_ARGUMENT,
               "end of their allocation");
  EXPECT_ERROR(TryImport(Range(TL_MEMORY_IMPORTED_DEVICE, host, 8), y), TL_INVALID_ARGUMENT,
               "not device memory");
  EXPECT_ERROR(TryImport(HostRange(reinterpret_cast<void *>(Address(owner)), 8), y),
               TL_INVALID_ARGUMENT, "imported-device");
  EXPECT_ERROR(TryImport(HostRange(nullptr, 8), y), TL_INVALID_ARGUMENT, "NULL");
  EXPECT_STATUS(TryImport(HostRange(host, UINT64_MAX), y), TL_OUT_OF_RANGE);
}

TEST_P(EmulatedImports, AnotherDevicesPointerIsRefused) {
  const Device other = ReopenWithSecondGpu();
  const Buffer theirs = Alloc(MakeQueue(other), 8);
  Buffer x;
  EXPECT_ERROR(TryImport(DeviceRange(Address(theirs), 8), x), TL_INVALID_ARGUMENT,
               "another device");
}

TEST_P(Imports, MemoryThatIsPinnedAlreadyCanBeImported) {
  const Buffer owner = From(MakePool(TL_MEMORY_PINNED_HOST), 8);
  Execute(q1, NewList().Fill(Import(HostRange(Map(owner), 8)), 9));
  EXPECT_BYTES(Mapped(owner), Filled(8, 9));
  device.reset();
}

TEST_P(Imports, AReadOnlyImportRefusesWrites) {
  OnEveryProfile([&] {
    std::memset(host, 4, 16);
    tl_import import = HostRange(host, 16);
    import.flags = TL_IMPORT_READ_ONLY;
    const Buffer x = Import(import), y = Alloc(q1, 16);
    List list = NewList();
    EXPECT_ERROR(tl_list_fill(list, ViewOf(x, 4, 4), 0, 1, "", 1), TL_INVALID_ARGUMENT,
                 "read-only");
    const tl_matmul matmul = tl_matmul_make(TL_F32, 1, 1, 1, y, y, x);
    EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_ARGUMENT, "C was imported read-only");
    for (int i = 0; i < 5; ++i) {  // Buffers that keep being named take a shorter way.
      list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, x, y));
    }
    EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_ARGUMENT, "C was imported read-only");
    Execute(q1, list.Copy(y, x));
    EXPECT_BYTES(Read(y), Filled(16, 4));
  });
}

TEST_P(Imports, TheCallersReadOnlyPinCannotBeImportedAsWritable) {
  constexpr int kNotSupported = 801;
  std::memset(host, 4, 16);
  ASSERT_EQ(shim_enter_context(options.driver, 0), 0);
  const int pinned = shim_pin_read_only(options.driver, host, kHostBytes);
  if (mode().gpu && pinned == kNotSupported) {
    EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
    GTEST_SKIP() << "the GPU has no read-only pins";
  }
  ASSERT_EQ(pinned, 0);
  tl_import range = HostRange(host, 16);
  Buffer x;
  EXPECT_ERROR(TryImport(range, x), TL_INVALID_ARGUMENT, "read-only", "TL_IMPORT_READ_ONLY");
  range.flags = TL_IMPORT_READ_ONLY;
  EXPECT_BYTES(Read(Import(range)), Filled(16, 4));
  EXPECT_TRUE(Eventually([&] { return releases == 1; }));
  EXPECT_EQ(shim_unpin(options.driver, host), 0);
  EXPECT_EQ(shim_leave_context(options.driver, 0), 0);
}

TEST_P(Imports, MatmulChecksTheRealAddressOfAnImport) {
  std::fill_n(reinterpret_cast<float *>(host + 4), 64, 3.0F);
  const Buffer x = Import(HostRange(host + 1, 259)), c = Alloc(q1, 256);
  tl_matmul matmul = tl_matmul_make(TL_F32, 8, 8, 8, x, x, c);
  List list = NewList();
  EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_ARGUMENT, "4-byte elements");
  matmul.a.offset = matmul.b.offset = 3;
  Execute(q1, list.Matmul(matmul));
  EXPECT_BYTES(Read(c), FromFloats(std::vector<float>(64, 72)));
}

TEST_P(EmulatedImports, ClosingReportsImportsAndTheirCallbacksStillRun) {
  std::string report;
  options.on_leak_data = &report;
  options.on_leak = [](void *text, const tl_leak *leak) {
    *static_cast<std::string *>(text) +=
        std::string(leak->label) + " " + leak->pool + " " + std::to_string(leak->size);
  };
  Reopen();
  Buffer x = Import(HostRange(host, 100));
  ASSERT_OK(tl_buffer_set_label(x, "tokens"));
  device.reset();
  EXPECT_EQ(report, "tokens imported 100");
  EXPECT_EQ(releases, 0);
  x.reset();
  EXPECT_EQ(releases, 1);
}

}  // namespace
}  // namespace tl::test
