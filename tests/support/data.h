// Seeded random data, and comparisons that name the first difference.
#ifndef TESTS_SUPPORT_DATA_H_
#define TESTS_SUPPORT_DATA_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#define EXPECT_BYTES(actual, expected) EXPECT_TRUE(::tl::test::SameBytes((actual), (expected)))

namespace tl::test {

using Bytes = std::vector<uint8_t>;

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;

// SplitMix64: a seed gives the same cases with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed = 0) : state_(seed) {}

  uint64_t Next();
  uint64_t Below(uint64_t limit) { return Next() % limit; }
  uint64_t Between(uint64_t least, uint64_t most) { return least + Below(most - least + 1); }
  bool OneIn(uint64_t count) { return Below(count) == 0; }
  float Signed();  // In [-1, 1).
  Bytes Data(uint64_t size);

 private:
  uint64_t state_;
};

Bytes Filled(uint64_t size, uint8_t value);
Bytes FromFloats(const std::vector<float> &values);
std::vector<float> ToFloats(const Bytes &bytes);

testing::AssertionResult SameBytes(const Bytes &actual, const Bytes &expected);

}  // namespace tl::test

#endif  // TESTS_SUPPORT_DATA_H_
