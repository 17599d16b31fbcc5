// The loader, against a stand-in for libcuda.
#include "tests/shim/loader.h"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <map>

#include "tests/shim/fake_cuda.h"
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

// Under Bazel the library is below the working folder. In a bundle it is in data/, beside bin/.
std::string FakePath() {
  std::string relative = "tests/shim/libfake_cuda.so";
  if (access(relative.c_str(), R_OK) == 0) {
    return relative;
  }
  const std::string program = reinterpret_cast<const char *>(getauxval(AT_EXECFN));
  return program.substr(0, program.rfind('/') + 1) + "../data/" + relative;
}

class Loader : public testing::Test {
 protected:
  // The library stays loaded, so that its state outlives a load that fails.
  void SetUp() override {
    void *library = dlopen(path.c_str(), RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    fake = static_cast<fake_cuda_state *>(dlsym(library, "fake_cuda"));
    ASSERT_NE(fake, nullptr) << dlerror();
    fake->version = 13000;
    ASSERT_OK(LoadWithout(nullptr, 0));
  }

  tl_status LoadWithout(const char *symbol, int result) {
    fake->missing = symbol;
    fake->missing_result = result;
    fake->request_count = 0;
    return shim_driver_load(path.c_str(), calls.data());
  }

  size_t CountFilled() const {
    size_t filled = 0;
    for (const shim_driver_call &call : calls) {
      filled += call.address != nullptr;
    }
    return filled;
  }

  // Drivers say that a symbol is missing in both ways: by success with NULL, or by NOT_FOUND.
  static constexpr int kMissingResults[] = {0, 500};

  const std::string path = FakePath();
  fake_cuda_state *fake = nullptr;
  std::vector<shim_driver_call> calls{shim_driver_call_count()};
};

TEST_F(Loader, FillsEachFieldWithItsSymbolAtItsExactVersion) {
  constexpr uint64_t kLegacyStream = 1;
  EXPECT_EQ(fake->request_count, calls.size());
  for (const shim_driver_call &call : calls) {
    if (std::string(call.symbol) == "cuDriverGetVersion") {
      continue;  // Its field holds a function, which the load has called.
    }
    const auto *request = static_cast<const fake_cuda_request *>(call.address);
    ASSERT_NE(request, nullptr) << call.symbol;
    EXPECT_STREQ(request->symbol, call.symbol);
    EXPECT_EQ(request->version, call.version) << call.symbol;
    EXPECT_EQ(request->flags, kLegacyStream) << call.symbol;
  }
}

// cuda.h renames these by macros, and their older versions have other signatures or meanings.
TEST_F(Loader, AsksForRenamedCallsByTheirPlainNames) {
  std::map<std::string, int> asked;
  for (size_t i = 0; i < fake->request_count; ++i) {
    asked[fake->requests[i].symbol] = fake->requests[i].version;
    EXPECT_EQ(std::string(fake->requests[i].symbol).find('_'), std::string::npos);
  }
  EXPECT_EQ(asked["cuMemAlloc"], 3020);
  EXPECT_EQ(asked["cuCtxPushCurrent"], 4000);
  EXPECT_EQ(asked["cuMemHostRegister"], 6050);
  EXPECT_EQ(asked["cuDevicePrimaryCtxRelease"], 11000);
}

TEST_F(Loader, NamesAMissingRequiredCallAndFillsNothing) {
  for (const shim_driver_call &call : std::vector(calls)) {
    for (const int result : kMissingResults) {
      if (call.required) {
        EXPECT_ERROR(LoadWithout(call.symbol, result), TL_UNAVAILABLE, call.symbol, path.c_str());
        EXPECT_EQ(CountFilled(), 0U) << call.symbol;
      }
    }
  }
}

TEST_F(Loader, LeavesAMissingOptionalCallNull) {
  for (size_t i = 0; i < calls.size(); ++i) {
    for (const int result : kMissingResults) {
      if (!calls[i].required) {
        EXPECT_OK(LoadWithout(calls[i].symbol, result));
        EXPECT_EQ(calls[i].address, nullptr) << calls[i].symbol;
        const size_t versions = std::string(calls[i].symbol) == "cuMemPrefetchAsync" ? 2 : 1;
        EXPECT_EQ(CountFilled(), calls.size() - versions) << calls[i].symbol;
      }
    }
  }
}

// A 12.0 driver would answer a request for the second version of prefetch with the first.
TEST_F(Loader, LeavesNullEveryCallThatIsNewerThanTheDriver) {
  for (const int version : {11030, 12000, 12010, 12020, 12030, 12040}) {
    fake->version = version;
    ASSERT_OK(LoadWithout(nullptr, 0));
    for (const shim_driver_call &call : calls) {
      EXPECT_EQ(call.address != nullptr, call.version <= version) << call.symbol << " " << version;
    }
  }
}

TEST_F(Loader, RefusesADriverThatCannotTellItsVersion) {
  fake->version = 0;
  EXPECT_ERROR(LoadWithout(nullptr, 0), TL_UNAVAILABLE, "cuDriverGetVersion", "34");
}

TEST_F(Loader, WithNoLibrarySaysSoAndPointsToTheEmulator) {
  EXPECT_ERROR(shim_driver_load("./absent/libcuda.so.1", calls.data()), TL_UNAVAILABLE,
               "no NVIDIA driver", "absent/libcuda.so.1", "TIDELINE_DRIVER=emulator");
}

TEST_F(Loader, RefusesALibraryWithNoLookUpCall) {
  EXPECT_ERROR(shim_driver_load("libm.so.6", calls.data()), TL_UNAVAILABLE, "libm.so.6", "11.3");
}

}  // namespace
}  // namespace tl::test
