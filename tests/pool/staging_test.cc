// Pinned staging: its accounts, its trim, and its arena in a library that is loaded at run time.
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <future>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

class Staging : public DeviceTest {
 protected:
  Staging() { options.pinned_limit = 64 * kMiB; }

  tl_staging_stats Pinned() const {
    auto stats = Sized<tl_staging_stats>();
    REQUIRE_OK(tl_device_get_staging_stats(device, &stats));
    return stats;
  }

  uint64_t Trim() const {
    uint64_t released = 0;
    REQUIRE_OK(tl_device_trim_staging(device, &released));
    return released;
  }
};
TL_INSTANTIATE(Staging, kEveryMode);

TEST_P(Staging, IsCountedAndTrimLeavesOnlyWhatAListHolds) {
  EXPECT_EQ(Pinned().peak_pinned_bytes, 0U);
  EXPECT_EQ(Pinned().limit_bytes, options.pinned_limit);
  for (const uint64_t size : {uint64_t{100}, kMiB, uint64_t{100}}) {
    const Bytes data = random.Data(size);
    const Buffer x = Alloc(q1, size);
    List list = NewList();
    list.Upload(x, data);
    EXPECT_EQ(Trim(), 0U);
    Execute(q1, list);
    EXPECT_BYTES(Read(x), data);
    list.reset();
    const tl_staging_stats before = Pinned();
    EXPECT_GE(before.pinned_bytes, size);
    if (!mode().gpu) {
      EXPECT_EQ(before.pinned_bytes, Ledger().registered_bytes);
      EXPECT_EQ(before.peak_pinned_bytes, Ledger().peak_registered_bytes);
    }
    EXPECT_EQ(Trim(), before.pinned_bytes);
    EXPECT_EQ(Pinned().pinned_bytes, 0U);
    EXPECT_EQ(Pinned().peak_pinned_bytes, before.peak_pinned_bytes);
    EXPECT_EQ(Ledger().registered_bytes, 0U);
  }
}

TEST_P(Staging, AThousandTaggedUploadsBehindSlowWorkKeepTheirTags) {
  constexpr uint32_t kBlocks = 1000, kBlock = 64;
  const Bytes expected = random.Data(uint64_t{kBlocks} * kBlock);
  const Buffer x = Alloc(q1, expected.size());
  Submit(q1, NewList().Slow());
  List list = NewList();
  uint8_t block[kBlock];
  for (uint64_t at = 0; at < expected.size(); at += kBlock) {
    std::memcpy(block, &expected[at], kBlock);
    ASSERT_OK(tl_list_upload(list, x, at, block, kBlock));
    std::memset(block, 0, kBlock);
    if (random.OneIn(25)) {
      Submit(q1, list);
      tl_list_reset(list);
    }
  }
  Submit(q1, list);
  EXPECT_BYTES(Read(x), expected);
}

// sglang#36798
// Each round frees blocks in several registrations, which lie side by side, and asks for larger
// ones. The driver refuses a copy from a block that was joined across two.
TEST_P(Staging, ABlockNeverSpansTwoFreedExtents) {
  const Bytes data = random.Data(256 * kKiB);
  const Buffer x = Alloc(q1, data.size());
  for (const uint64_t size : {96 * kKiB, 160 * kKiB, 224 * kKiB, 256 * kKiB}) {
    List list = NewList();
    for (uint64_t staged = 0; staged < 7 * kMiB; staged += size) {
      ASSERT_OK(tl_list_upload(list, x, 0, data.data(), size));
    }
    Execute(q1, list);
  }
  EXPECT_BYTES(Read(x), data);
}

TEST_P(Staging, TrimsMayRaceWithTransfers) {
  const Bytes large = random.Data(300 * kKiB), small = random.Data(100);
  const Buffer x = Alloc(q1, large.size()), y = Alloc(q1, small.size());
  for (int round = 0; round < 4; ++round) {
    auto trim = std::async(std::launch::async, [&] { return Trim(); });
    Bytes large_back, small_back;
    List list = NewList();
    list.UploadBorrowed(x, large).Upload(y, small).Download(large_back, x).Download(small_back, y);
    Execute(q1, list);
    EXPECT_BYTES(large_back, large);
    EXPECT_BYTES(small_back, small);
    trim.get();
  }
}

typedef Staging HeldStaging;
TL_INSTANTIATE(HeldStaging, kOnEmulator | kAsync);

TEST_P(HeldStaging, ATrimThatStallsHoldsUpNoTransfer) {
  const Bytes data = random.Data(kMiB);
  const Buffer x = BufferOf(data), y = Alloc(q2, 1);
  Hold hold(q2);
  Submit(q2, NewList().Fill(y, 1));
  auto trim = std::async(std::launch::async, [&] { return Trim(); });
  EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
  EXPECT_BYTES(Read(x), data);
  hold.Release();
  EXPECT_GE(trim.get(), data.size());
}

// Under Bazel the file is below the working folder. In a bundle it is in data/, beside bin/.
std::string ShimFile(const std::string &name) {
  std::string relative = "tests/shim/pool/" + name;
  if (access(relative.c_str(), R_OK) == 0) {
    return relative;
  }
  const std::string program = reinterpret_cast<const char *>(getauxval(AT_EXECFN));
  return program.substr(0, program.rfind('/') + 1) + "../data/" + relative;
}

constexpr int kNotStarted = -1;

// Gives the program's wait status.
int RunProgram(std::vector<const char *> arguments) {
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = kNotStarted;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, const_cast<char **>(arguments.data()),
                   environ) == 0) {
    waitpid(child, &status, 0);
  }
  return status;
}

// jemalloc#1237
TEST(Plugin, LoadsFromCLeavesMallocAloneAndCanBeClosedByAThreadThatThenEnds) {
  EXPECT_EQ(RunProgram({ShimFile("plugin_host").c_str(), ShimFile("libplugin.so").c_str()}), 0);
}

// jemalloc#1237
TEST(Plugin, LoadsFromPythonAndLeavesMallocAlone) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's runtime cannot be loaded into a running Python";
#endif
  if (RunProgram({"python3", "-c", "import ctypes"}) != 0) {
    GTEST_SKIP() << "there is no python3 with ctypes";
  }
  const char *script = R"(
import ctypes, sys
def malloc_of(library): return ctypes.cast(library.malloc, ctypes.c_void_p).value
before = malloc_of(ctypes.CDLL('libc.so.6'))
plugin = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
sys.exit(plugin.plugin_round_trip() or malloc_of(plugin) != before)
)";
  EXPECT_EQ(RunProgram({"python3", "-c", script, ShimFile("libplugin.so").c_str()}), 0);
}

}  // namespace
}  // namespace tl::test
