// The caller's kernels: loading, dispatching, ordering and replay.
#include <elf.h>

#include <cstring>

#include "tests/own_kernels/own.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

class OwnKernels : public DeviceTest {
 protected:
  void TearDown() override {
    executable.reset();
    DeviceTest::TearDown();
  }

  tl_kernel *Load(const void *image = own_fatbin, size_t size = own_fatbin_size,
                  uint64_t flags = TL_KERNEL_WAITS_ITSELF) {
    REQUIRE_OK(tl_executable_load(device, image, size, executable.out()));
    const tl_kernel_options chosen = AddOptions(flags);
    tl_kernel *kernel = nullptr;
    REQUIRE_OK(tl_executable_get_kernel(executable, "add", &chosen, &kernel));
    return kernel;
  }

  Executable executable;
};
TL_INSTANTIATE(OwnKernels, kEveryMode);

class OwnKernelChecks : public OwnKernels {};
TL_INSTANTIATE(OwnKernelChecks, kAsync | kWithPools);

class EmulatedOwnKernels : public OwnKernels {};
TL_INSTANTIATE(EmulatedOwnKernels, kOnEmulator | kAsync | kWithPools);

TEST_P(OwnKernels, RunFromPtxACubinOrAFatbin) {
  std::vector<Bytes> images = {{own_ptx, own_ptx + own_ptx_size},
                               {own_fatbin, own_fatbin + own_fatbin_size}};
  if (Info(device).compute_capability == 90) {
    images.emplace_back(own_cubin, own_cubin + own_cubin_size);
  }
  for (Bytes &image : images) {
    tl_kernel *kernel = Load(image.data(), image.size(), 0);
    image = {};
    const Buffer x = BufferOf(Filled(1000, 3)), y = Alloc(q1, 1000);
    List list = NewList();
    ASSERT_OK(Add(kernel, y, x, 4).In(list));
    Execute(q1, list);
    EXPECT_BYTES(Read(y), Filled(1000, 7));
  }
}

TEST_P(OwnKernels, AreOrderedAmongMatmulsByTheirRanges) {
  tl_kernel *kernel = Load();
  const Buffer a = Alloc(q1, 4), b = BufferOf(FromFloats({1})), c = Alloc(q1, 4), d = Alloc(q1, 4);
  const Buffer e = Alloc(q1, 4);
  List list = NewList();
  list.Fill(a, 0x40).Matmul(tl_matmul_make(TL_F32, 1, 1, 1, a, b, c));
  ASSERT_OK(Add(kernel, d, c, 1).In(list));
  ASSERT_OK(Add(kernel, a, nullptr, 9).In(list));
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, d, b, e));
  Execute(q1, list);
  EXPECT_BYTES(Read(a), Filled(4, 9));
  EXPECT_BYTES(Read(e), Filled(4, 0x41));
}

TEST_P(OwnKernels, ReplayAsAGraphWithTemporariesAndParameters) {
  tl_kernel *kernel = Load();
  List list = NewList();
  Buffer state;
  ASSERT_OK(tl_list_parameter(list, 300, state.out()));
  const Buffer first = list.Alloc(300), second = list.Alloc(300);
  ASSERT_OK(Add(kernel, first, state, 1).In(list));
  ASSERT_OK(Add(kernel, second, first, 2).In(list));
  ASSERT_OK(Add(kernel, state, second, 3).In(list));
  list.Free(first).Free(second);
  executable.reset();
  for (const uint8_t start : {0, 100}) {
    const Buffer x = BufferOf(Filled(300, start));
    ASSERT_OK(tl_list_bind(list, state, x));
    const uint64_t graphs = Counters(q1).graphs;
    for (int i = 0; i < 10; ++i) {
      Submit(q1, list);
    }
    EXPECT_BYTES(Read(x), Filled(300, start + 60));
    EXPECT_GT(Counters(q1).graphs, graphs);
  }
}

TEST_P(OwnKernels, KeepADeclaredRangeAndTheirExecutableAlive) {
  tl_kernel *kernel = Load();
  const Pool pool = NewPool(device, 256);
  Buffer x = AllocIn(pool, q1, 256);
  const Buffer y = Alloc(q1, 256);
  Submit(q1, NewList().Fill(x, 5), {}, {{s, 1}});
  {
    Add add(kernel, y, nullptr, 1);
    const uint64_t address = Address(x);
    const tl_range range = {x, 0, TL_TO_END, TL_READ};
    add.arguments[1] = tl_argument_value(&address, sizeof address);
    add.dispatch.ranges = &range;
    add.dispatch.range_count = 1;
    List list = NewList();
    ASSERT_OK(add.In(list.Slow()));
    Submit(q2, list, {{s, 1}}, {{s, 2}});
  }
  executable.reset();
  x.reset();
  Submit(q1, NewList().Fill(AllocIn(pool, q1, 256), 77));
  Wait(s, 2);
  EXPECT_BYTES(Read(y), Filled(256, 6));
}

TEST_P(OwnKernels, AnEmptyGridStillWaitsAndSignals) {
  List list = NewList();
  const Buffer empty = Alloc(q1, 0);
  Add add(Load(), empty, nullptr, 1);
  ASSERT_OK(add.In(list));
  add.dispatch.block[0] = 0;
  ASSERT_OK(add.In(list));
  Submit(q1, list, {{s, 1}}, {{t, 1}});
  EXPECT_EQ(Value(t), 0U);
  Signal(s, 1);
  Wait(t, 1);
}

TEST_P(OwnKernelChecks, LargeSharedMemoryAndClustersNeedNoMoreCalls) {
  const Buffer x = Alloc(q1, 128);
  Add add(Load(), x, nullptr, 8);
  add.dispatch.shared_bytes = 96 * kKiB;
  add.dispatch.cluster_blocks = Info(device).compute_capability >= 90 ? 2 : 0;
  List list = NewList();
  ASSERT_OK(add.In(list));
  Execute(q1, list);
  EXPECT_BYTES(Read(x), Filled(128, 8));
}

TEST_P(OwnKernelChecks, ABadImageGivesTheDriversLog) {
  const auto load = [&](const std::string &image) {
    return tl_executable_load(device, image.data(), image.size(), executable.out());
  };
  EXPECT_ERROR(load("not a kernel"), TL_INVALID_ARGUMENT, "cuModuleLoadDataEx");
  if (mode().gpu) {
    EXPECT_ERROR(load(".version 7.0\n.target sm_50\n.address_size 64\n.entry f() { frobnicate; }"),
                 TL_INVALID_ARGUMENT, "line 4");
  } else {
    EXPECT_ERROR(load(".target sm_50"), TL_INVALID_ARGUMENT, ".version");
  }
  EXPECT_ERROR(load(""), TL_INVALID_ARGUMENT, "0 bytes");
  EXPECT_ERROR(load({"\1\0\2", 3}), TL_INVALID_ARGUMENT, "not PTX");
  for (const size_t keep : {size_t{4}, size_t{20}, size_t{200}}) {
    EXPECT_ERROR(load({own_cubin, own_cubin + keep}), TL_INVALID_ARGUMENT, "cut short");
    EXPECT_ERROR(load({own_fatbin, own_fatbin + keep}), TL_INVALID_ARGUMENT, "cut short");
  }
  Load(own_ptx, own_ptx_size, 0);
  tl_kernel *kernel = nullptr;
  EXPECT_ERROR(tl_executable_get_kernel(executable, "ad", nullptr, &kernel), TL_INVALID_ARGUMENT,
               "'ad'");
  EXPECT_ERROR(tl_executable_get_kernel(executable, "add", nullptr, &kernel), TL_INVALID_STATE,
               "other options");
}

// The driver is given no size, and believes whatever an image says.
TEST_P(OwnKernelChecks, AnImageThatPointsBeyondItselfIsRefused) {
  const auto load_with = [&](Bytes image, size_t offset, auto value) {
    std::memcpy(&image.at(offset), &value, sizeof value);
    return tl_executable_load(device, image.data(), image.size(), executable.out());
  };
  const Bytes fatbin(own_fatbin, own_fatbin + own_fatbin_size);
  // The header's own size, and then the two sizes of the first entry.
  EXPECT_ERROR(load_with(fatbin, 6, uint16_t{0}), TL_INVALID_ARGUMENT, "damaged");
  for (const uint32_t size : {0U, 1U << 30}) {
    EXPECT_ERROR(load_with(fatbin, 20, size), TL_INVALID_ARGUMENT, "damaged");
  }
  EXPECT_ERROR(load_with(fatbin, 24, UINT64_MAX), TL_INVALID_ARGUMENT, "damaged");

  const Bytes cubin(own_cubin, own_cubin + own_cubin_size);
  Elf64_Ehdr header;
  std::memcpy(&header, own_cubin, sizeof header);
  const size_t section = header.e_shoff + sizeof(Elf64_Shdr);
  for (const size_t field :
       {offsetof(Elf64_Ehdr, e_shstrndx), offsetof(Elf64_Ehdr, e_shnum),
        section + offsetof(Elf64_Shdr, sh_name), section + offsetof(Elf64_Shdr, sh_size)}) {
    EXPECT_ERROR(load_with(cubin, field, uint16_t{0xF000}), TL_INVALID_ARGUMENT, "damaged");
  }
  // The start of the runtime's wrapper of a fatbin, which goes on with a pointer.
  EXPECT_ERROR(load_with(Bytes(8), 0, uint64_t{0x1466243B1}), TL_INVALID_ARGUMENT, "not PTX");
}

TEST_P(OwnKernelChecks, ABadDispatchIsRefusedAndRecordsNothing) {
  tl_kernel *kernel = Load();
  const Buffer x = BufferOf(Filled(64, 1));
  List list = NewList();
  ASSERT_OK(Add(kernel, x, x, 1).In(list));
  const auto with = [&](void (*change)(Add &)) {
    Add add(kernel, x, x, 100);
    change(add);
    return add.In(list);
  };
  EXPECT_ERROR(with([](Add &a) { a.dispatch.argument_count = 4; }), TL_INVALID_ARGUMENT,
               "takes 5 arguments");
  EXPECT_ERROR(with([](Add &a) { a.arguments[2].size = 2; }), TL_INVALID_ARGUMENT, "argument 2");
  EXPECT_ERROR(with([](Add &a) { a.arguments[2].value = nullptr; }), TL_INVALID_ARGUMENT, "either");
  EXPECT_ERROR(with([](Add &a) { a.arguments[2].size = SIZE_MAX; }), TL_OUT_OF_RANGE, "bytes");
  EXPECT_ERROR(with([](Add &a) { a.arguments[1].range.size = 65; }), TL_OUT_OF_RANGE, "argument 1");
  EXPECT_ERROR(with([](Add &a) { a.arguments[1].range.offset = 65; }), TL_OUT_OF_RANGE, "65");
  EXPECT_ERROR(with([](Add &a) { a.arguments[0].range.access = {}; }), TL_INVALID_ARGUMENT,
               "access");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.block[1] = 32; }), TL_OUT_OF_RANGE, "64 x 32 x 1");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.block[0] = 0; }), TL_OUT_OF_RANGE, "block");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.grid[2] = 65536; }), TL_OUT_OF_RANGE, "grid");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.shared_bytes = kMiB; }), TL_OUT_OF_RANGE, "shared");
  EXPECT_NE(with([](Add &a) { a.dispatch.cluster_blocks = 2; }), TL_OK);
  EXPECT_ERROR(with([](Add &a) { a.dispatch.range_count = 1; }), TL_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.argument_count = 2000; }), TL_OUT_OF_RANGE, "1024");
  EXPECT_ERROR(with([](Add &a) { a.dispatch.kernel = nullptr; }), TL_INVALID_ARGUMENT, "kernel");
  Execute(q1, list);
  EXPECT_BYTES(Read(x), Filled(64, 2));
}

TEST_P(OwnKernelChecks, OnAGpuTheDriverKnowsTheSignatureBeforeAnyDispatch) {
  if (!mode().gpu || Info(device).driver_version < 12040) {
    GTEST_SKIP() << "only a driver from 12.4 reports parameters";
  }
  const Buffer x = Alloc(q1, 64);
  Add add(Load(), x, x, 1);
  add.dispatch.argument_count = 3;
  EXPECT_ERROR(add.In(NewList()), TL_INVALID_ARGUMENT, "takes 5 arguments");
}

TEST_P(EmulatedOwnKernels, OnlyAnAcceptedDispatchFixesTheSignature) {
  const Buffer x = BufferOf(Filled(64, 1)), freed = Alloc(q1, 64);
  Free(q1, freed);
  tl_kernel *kernel = Load();
  List list = NewList();
  Add wrong(kernel, freed, x, 1);
  wrong.dispatch.argument_count = 3;
  EXPECT_ERROR(wrong.In(list), TL_INVALID_STATE, "has been freed");
  ASSERT_OK(Add(kernel, x, x, 1).In(list));
  EXPECT_STATUS(Add(kernel, freed, x, 1).In(list), TL_INVALID_STATE);
  EXPECT_ERROR(wrong.In(list), TL_INVALID_ARGUMENT, "takes 5 arguments");
  Execute(q1, list);
  EXPECT_BYTES(Read(x), Filled(64, 2));
}

TEST_P(EmulatedOwnKernels, ATwinIsHeldToItsDeclaredRanges) {
  const Buffer x = BufferOf(Filled(64, 1));
  Add add(Load(), x, nullptr, 9);
  add.arguments[0].range.access = TL_READ;
  List list = NewList();
  ASSERT_OK(add.In(list));
  Execute(q1, list);
  auto finding = Sized<tl_emulator_finding>();
  ASSERT_OK(tl_emulator_get_finding(0, &finding));
  EXPECT_NE(std::string(finding.message).find("did not declare"), std::string::npos);
  tl_emulator_clear_findings();
  EXPECT_BYTES(Read(x), Filled(64, 1));
}

TEST_P(EmulatedOwnKernels, OneWithoutATwinOrOfAnotherDeviceIsRefused) {
  ASSERT_OK(tl_executable_load(device, own_ptx, own_ptx_size, executable.out()));
  tl_kernel *kernel = nullptr;
  ASSERT_OK(tl_executable_get_kernel(executable, "add", nullptr, &kernel));
  EXPECT_ERROR(Add(kernel, Alloc(q1, 1), nullptr, 1).In(NewList()), TL_UNSUPPORTED, "no twin");
  Device other;
  ASSERT_OK(tl_device_open(&options, other.out()));
  EXPECT_ERROR(Add(Load(), nullptr, nullptr, 1).In(List(other)), TL_INVALID_ARGUMENT,
               "another device");
}

TEST_P(EmulatedOwnKernels, ReleasingAnExecutableDoesNotWaitForItsWork) {
  const Buffer x = Alloc(q1, 8);
  tl_kernel *kernel = Load();
  Hold hold(q1);
  {
    List list = NewList();
    ASSERT_OK(Add(kernel, x, nullptr, 2).In(list));
    Submit(q1, list);
  }
  executable.reset();
  hold.Release();
  EXPECT_BYTES(Read(x), Filled(8, 2));
}

TEST_P(EmulatedOwnKernels, TheirManagedRangesArePrefetched) {
  const Buffer x = AllocIn(NewPool(device, 0, nullptr, TL_MEMORY_HOST_SHARED), q1, 8);
  List list = NewList();
  ASSERT_OK(Add(Load(), x, nullptr, 2).In(list));
  Execute(q1, list);
  EXPECT_EQ(Counters(q1).prefetches, 1U);
}

}  // namespace
}  // namespace tl::test
