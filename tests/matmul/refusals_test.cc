// Epilogues and choices of kernels that are refused.
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

TL_SUITE(Epilogue, kOnEmulator | kAsync | kWithPools);

TEST_P(Epilogue, ABadOneIsRefusedAndRecordsNothing) {
  const Buffer in = BufferOf(Filled(32, 0)), c = Alloc(q1, 32), bias = BufferOf(Filled(16, 0));
  const Buffer freed = Alloc(q1, 16);
  Free(q1, freed);
  List list = NewList();
  const auto record = [&](tl_bias with, int activation = 0, uint32_t flags = 0) {
    tl_matmul matmul = tl_matmul_make(TL_F16, 4, 4, 4, in, in, c);
    matmul.bias = with;
    matmul.activation = static_cast<tl_activation>(activation);
    matmul.flags = flags;
    return tl_list_matmul(list, &matmul);
  };
  EXPECT_ERROR(record({bias, 4, TL_F32, 0}), TL_OUT_OF_RANGE, "bias", "16", "offset 4");
  EXPECT_ERROR(record({bias, 1, TL_F16, 0}), TL_INVALID_ARGUMENT, "bias", "offset 1");
  EXPECT_ERROR(record({bias, 0, TL_BF16, 0}), TL_INVALID_ARGUMENT, "bias", "bf16");
  EXPECT_ERROR(record({bias, 0, static_cast<tl_type>(3), 0}), TL_INVALID_ARGUMENT, "bias", "3");
  EXPECT_ERROR(record({c, 24, TL_F16, 0}), TL_INVALID_ARGUMENT, "overlaps", "bias");
  EXPECT_ERROR(record({freed, 0, TL_F16, 0}), TL_INVALID_STATE, "bias", "freed");
  EXPECT_ERROR(record({}, 7), TL_INVALID_ARGUMENT, "activation", "7");
  EXPECT_ERROR(record({}, 0, 2), TL_INVALID_ARGUMENT, "flags", "0x2");
  EXPECT_OK(record({bias, 0, TL_F32, 0}, TL_ACTIVATION_SILU, TL_MATMUL_ALLOW_TF32));
  Execute(q1, list);
  EXPECT_EQ(Counters(q1).dispatches, 1U);
}

TL_SUITE(Tiles, kOnEmulator | kAsync | kWithPools);

// The emulator's memory costs nothing until it is touched.
TEST_P(Tiles, MoreThanAGridHoldsAreRefusedByEveryFamily) {
  constexpr uint64_t kEntries = 1 << 30;
  for (const tl_kernel_family family :
       {TL_KERNELS_HOPPER, TL_KERNELS_FEW_ROWS, TL_KERNELS_TILED, TL_KERNELS_PORTABLE}) {
    options.kernels = family;
    Reopen();
    const Buffer in = Alloc(q1, 32), c = Alloc(q1, 4 * kEntries);
    tl_matmul matmul = tl_matmul_make(TL_F16, 1, 1, 8, in, in, c);
    matmul.b.layout = TL_TRANSPOSED;
    matmul.batch = kEntries;
    matmul.a.stride = matmul.b.stride = 0;
    matmul.c.stride = 1;
    List list = NewList();
    list.Matmul(matmul);
    matmul.c.offset = 2 * kEntries;
    Submit(q1, list.Matmul(matmul), {}, {{s, 1}});
    EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_OUT_OF_RANGE, "2147483647 tiles");
    EXPECT_EQ(Counters(q1).launches, 0U);
  }
}

class ForcedFamily : public MachineTest {
 protected:
  static tl_status Open(int family) {
    auto options = Sized<tl_device_options>();
    options.driver = TL_DRIVER_EMULATOR;
    options.kernels = static_cast<tl_kernel_family>(family);
    Device device;
    return tl_device_open(&options, device.out());
  }
};

TEST_F(ForcedFamily, AnUnknownOneIsRefusedWithTheChoices) {
  EXPECT_ERROR(Open(5), TL_INVALID_ARGUMENT, "kernels", "5");
  const ScopedVariable variable("TIDELINE_KERNELS", "fastest");
  EXPECT_ERROR(Open(TL_KERNELS_AUTO), TL_INVALID_ARGUMENT, "TIDELINE_KERNELS", "fastest",
               "few-rows");
  EXPECT_OK(Open(TL_KERNELS_TILED));
}

TEST_F(ForcedFamily, OneThatTheCardCannotRunIsUnsupported) {
  machine.profile = TL_EMULATOR_WSL;
  Restart();
  EXPECT_ERROR(Open(TL_KERNELS_HOPPER), TL_UNSUPPORTED, "sm_86");
  const ScopedVariable variable("TIDELINE_KERNELS", "hopper");
  EXPECT_ERROR(Open(TL_KERNELS_AUTO), TL_UNSUPPORTED, "sm_86");
}

}  // namespace
}  // namespace tl::test
