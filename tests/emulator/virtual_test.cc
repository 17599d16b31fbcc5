// The emulator's rules for virtual memory.
#include "tests/emulator/machine.h"

namespace {

constexpr uint64_t kPage = 2 * kMiB;

// Four pages of addresses, and one of memory that is mapped at the first.
class Virtual : public Machine {
 protected:
  void SetUp() override {
    Machine::SetUp();
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    OK(CU(cuMemAddressReserve)(&range, 4 * kPage, 0, 0, 0));
    OK(CU(cuMemCreate)(&page, kPage, &properties, 0));
    Map(range);
    cleanups.emplace_back([this] {
      OK(CU(cuMemRelease)(page));
      EXPECT_GE(Ledger().reserved_bytes, kPage) << "a mapping keeps the memory";
      Unmap(range);
      OK(CU(cuMemAddressFree)(range, 4 * kPage));
    });
  }

  static CUresult Allow(CUdeviceptr address) {
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CU(cuMemSetAccess)(address, kPage, &access, 1);
  }

  void Map(CUdeviceptr address) const {
    OK(CU(cuMemMap)(address, kPage, 0, page, 0));
    OK(Allow(address));
  }

  static void Unmap(CUdeviceptr address) { OK(CU(cuMemUnmap)(address, kPage)); }

  CUdeviceptr range = 0;
  CUmemGenericAllocationHandle page = 0;
};

TEST_F(Virtual, TwoMappingsShareTheirBytesAndTheirRaces) {
  Map(range + kPage);
  Write(a, range, kSize, 7);
  Order(a, b);
  OK(CU(cuMemcpyDtoHAsync)(pinned, range + kPage, kSize, b));
  Sync(b);
  EXPECT_EQ(pinned[kSize - 1], 7);
  ExpectClean();
  Write(a, range);
  Settle();
  Write(b, range + kPage);
  Sync(a), Sync(b);
  ExpectFinding("RACE");
  Unmap(range + kPage);
}

TEST_F(Virtual, OnlyMappedAndAccessiblePagesAreMemory) {
  Write(a, range + kPage - 1, 2);
  Sync(a);
  ExpectFinding("OUT_OF_BOUNDS", {"is not mapped"});
  OK(CU(cuMemMap)(range + kPage, kPage, 0, page, 0));
  EXPECT_EQ(CU(cuMemcpyDtoHAsync)(pinned, range + kPage, 1, a), CUDA_ERROR_INVALID_VALUE);
  ExpectFinding("OUT_OF_BOUNDS", {"not accessible"});
  Unmap(range + kPage);
}

TEST_F(Virtual, AnUnmapMustFollowEveryUse) {
  Write(a, range);
  Settle();
  Unmap(range);
  ExpectFinding("UNORDERED_FREE", {"cuMemUnmap"});
  Map(range);
  OK(tl_emulator_hold_stream(a));
  Write(a, range);
  Unmap(range);
  Map(range);
  OK(tl_emulator_release_stream(a));
  Sync(a);
  ExpectFinding("OUT_OF_BOUNDS", {"when that was issued"});
}

TEST_F(Virtual, CallsTakeWholePagesMappingsAndReservations) {
  const auto expect_refusal = [](CUresult result, const char *kind, const char *words) {
    EXPECT_EQ(result, CUDA_ERROR_INVALID_VALUE);
    ExpectFinding(kind, {words});
  };
  expect_refusal(CU(cuMemMap)(range + kMiB, kPage, 0, page, 0), "MISUSE", "whole pages");
  expect_refusal(CU(cuMemMap)(range, kPage, 0, page, 0), "MISUSE", "already mapped");
  expect_refusal(CU(cuMemMap)(range + 4 * kPage, kPage, 0, page, 0), "MISUSE", "reservation");
  expect_refusal(Allow(range + kPage), "MISUSE", "whole mappings");
  expect_refusal(CU(cuMemUnmap)(range, 2 * kPage), "BAD_FREE", "whole mappings");
  expect_refusal(CU(cuMemAddressFree)(range, kPage), "BAD_FREE", "one reservation");
  expect_refusal(CU(cuMemAddressFree)(range, 4 * kPage), "MISUSE", "still have a mapping");
  expect_refusal(CU(cuMemFree)(range), "BAD_FREE", "allocation");
}

}  // namespace
