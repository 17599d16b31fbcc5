#include <gtest/gtest.h>

#include <string>

#include "tests/bench/scratch_file.h"

extern "C" {
#include "bench/pool/ranges.h"
#include "bench/pool/script.h"
}

namespace {

// The body as "+slot:bytes" and "-slot", then the peak; or else the refusal, without the path.
std::string Read(const std::string &rows) {
  const ScratchFile file("op,id,bytes\n" + rows);
  pool_script script;
  bench_error error;
  if (!pool_script_read(file.path(), &script, &error)) {
    return std::string(error.message).substr(std::string(file.path()).size() + 2);
  }
  std::string text;
  for (size_t i = 0; i < script.body.count; ++i) {
    const pool_step &step = script.body.items[i];
    text += (step.frees ? "-" : "+") + std::to_string(step.slot);
    text += step.frees ? " " : ":" + std::to_string(step.bytes) + " ";
  }
  text += "peak " + std::to_string(script.peak_bytes);
  pool_script_free(&script);
  return text;
}

TEST(Trace, SparseAndReusedIdsGetDenseSlots) {
  EXPECT_EQ(Read("alloc,18446744073709551615,10\nalloc,7,20\nfree,7,20\nalloc,7,5\n"
                 "free,18446744073709551615,10\nfree,7,5\n"),
            "+0:10 +1:20 -1 +1:5 -0 -1 peak 30");
}

TEST(Trace, BlocksLeftLiveAreFreedAtTheEnd) {
  EXPECT_EQ(Read("alloc,3,100\nalloc,4,0\nfree,4,0\n"), "+0:100 +1:0 -1 -0 peak 100");
}

TEST(Trace, ABadRowIsNamedWithItsLineAndCause) {
  EXPECT_EQ(Read("alloc,1,8\nfree,2,8\n"),
            "line 3: id 2 is freed, but was never allocated or is already free");
  EXPECT_EQ(Read("alloc,1,8\nfree,1,8\nfree,1,8\n"),
            "line 4: id 1 is freed, but was never allocated or is already free");
  EXPECT_EQ(Read("alloc,1,8\n\nalloc,1,8\n"), "line 4: id 1 is allocated again before its free");
  EXPECT_EQ(Read("alloc,1,8\nfree,1,9\n"),
            "line 3: id 1 is freed with 9 bytes, but was allocated with 8");
  EXPECT_EQ(Read("grow,1,8\n"), "line 2: op is 'grow', but must be one of alloc, free");
  EXPECT_EQ(Read("alloc,1,9223372036854775807\nalloc,2,9223372036854775807\nalloc,3,3\n"),
            "line 4: the live blocks add up to more than 2^64 bytes");
  EXPECT_EQ(Read(""), "no rows follow the header");
}

TEST(Churn, EachPairReplacesABlockWithALogUniformSize) {
  const pool_churn churn = {16, 4000, 256, 16 << 20};
  pool_script script = pool_script_draw(&churn, 1);
  EXPECT_EQ(script.opening.count, 16U);
  EXPECT_EQ(script.closing.count, 16U);
  ASSERT_EQ(script.body.count, 8000U);
  int below_middle = 0;
  for (size_t i = 0; i < script.body.count; i += 2) {
    const pool_step *pair = &script.body.items[i];
    ASSERT_TRUE(pair[0].frees && !pair[1].frees && pair[0].slot == pair[1].slot);
    ASSERT_TRUE(pair[1].bytes >= churn.min_bytes && pair[1].bytes <= churn.max_bytes);
    ASSERT_GE(script.peak_bytes, pair[1].bytes);
    below_middle += pair[1].bytes < 65536;
  }
  EXPECT_NEAR(below_middle, 2000, 150);
  pool_script_free(&script);
}

// Whether a block is wrong beside a live one from 1024 to 2048 and a freed one after it.
bool IsWrong(uint64_t address, uint64_t bytes) {
  pool_ranges ranges = {PTHREAD_MUTEX_INITIALIZER, nullptr, false, {}};
  pool_ranges_add(&ranges, 1024, 1024);
  pool_ranges_add(&ranges, 2048, 512);
  pool_ranges_remove(&ranges, 2048);
  pool_ranges_add(&ranges, address, bytes);
  pool_ranges_free(&ranges);
  return ranges.wrong;
}

TEST(Ranges, NeighboursFreedBytesAndEmptyBlocksAreRight) {
  EXPECT_FALSE(IsWrong(768, 256));
  EXPECT_FALSE(IsWrong(2048, 256));
  EXPECT_FALSE(IsWrong(0, 0));
}

TEST(Ranges, OverlapsAndBadAddressesAreWrong) {
  EXPECT_TRUE(IsWrong(768, 257));
  EXPECT_TRUE(IsWrong(1792, 1));
  EXPECT_TRUE(IsWrong(256, 4096));
  EXPECT_TRUE(IsWrong(0, 1));
  EXPECT_TRUE(IsWrong(4100, 1));
}

}  // namespace
