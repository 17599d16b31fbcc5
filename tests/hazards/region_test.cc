#include <gtest/gtest.h>

#include <algorithm>

#include "tests/hazards/regions.h"

namespace {

constexpr uint64_t kMillion = 1000000;

std::vector<uint64_t> SortedBytes(const shim_region &region) {
  std::vector<uint64_t> bytes = Bytes(region);
  std::sort(bytes.begin(), bytes.end());
  return bytes;
}

bool ShareAByte(const shim_region &a, const shim_region &b) {
  const std::vector<uint64_t> of_a = SortedBytes(a);
  const std::vector<uint64_t> of_b = Bytes(b);
  return std::any_of(of_b.begin(), of_b.end(), [&](uint64_t byte) {
    return std::binary_search(of_a.begin(), of_a.end(), byte);
  });
}

// The same pattern with bytes as large as the offset limit allows.
shim_region Magnified(const shim_region &r, uint64_t end) {
  const uint64_t unit = kOffsetLimit / end;
  return {r.offset * unit, r.width * unit, r.rows, r.pitch * unit, r.count, r.stride * unit};
}

TEST(Region, OverlapMatchesBruteForce) {
  Random random(1);
  int overlaps = 0;
  for (int i = 0; i < 20000; i++) {
    const uint64_t scale = uint64_t{4} << random.In(0, 9);
    const shim_region a = random.Region(scale);
    shim_region b = random.Region(scale);
    b.pitch = i % 3 == 0 ? std::max(a.pitch, b.width) : b.pitch;
    b.stride = i % 5 == 0 ? a.stride : b.stride;
    const bool expected = ShareAByte(a, b);
    const uint64_t end = std::max(Bytes(a).back(), Bytes(b).back()) + 1;
    ASSERT_EQ(shim_regions_overlap(a, b), expected) << a << b;
    ASSERT_EQ(shim_regions_overlap(b, a), expected) << a << b;
    ASSERT_EQ(shim_regions_overlap(Magnified(a, end), Magnified(b, end)), expected) << a << b;
    overlaps += expected;
  }
  EXPECT_GT(overlaps, 5000);
  EXPECT_LT(overlaps, 15000);
}

TEST(Region, TallColumnsOfDifferentPitchesMatchBruteForce) {
  Random random(2);
  for (int i = 0; i < 4000; i++) {
    const auto column = [&] {
      return Matrix{random.In(0, 9000), random.In(1, 100), random.In(2, 9000)}.Columns(0, 2);
    };
    const shim_region a = column();
    const shim_region b = column();
    ASSERT_EQ(shim_regions_overlap(a, b), ShareAByte(a, b)) << a << b;
  }
}

TEST(Region, SelfOverlapMatchesBruteForce) {
  Random random(3);
  for (int i = 0; i < 10000; i++) {
    const shim_region region = random.Region(uint64_t{4} << random.In(0, 5));
    const std::vector<uint64_t> bytes = SortedBytes(region);
    const bool expected = std::adjacent_find(bytes.begin(), bytes.end()) != bytes.end();
    ASSERT_EQ(shim_region_overlaps_itself(region), expected) << region;
    ASSERT_EQ(shim_region_overlaps_itself(Magnified(region, bytes.back() + 1)), expected) << region;
  }
}

TEST(Region, HeadsAsABatchAreDisjointUntilOneWraps) {
  const shim_region head = Matrix{0, 1000 * kMillion, 128 * kMillion}.Columns(0, 128);
  EXPECT_FALSE(shim_region_overlaps_itself(Batch(head, kMillion, 128)));
  EXPECT_TRUE(shim_region_overlaps_itself(Batch(head, kMillion + 1, 128)));
  EXPECT_TRUE(shim_region_overlaps_itself(Batch(head, 2, 127)));
  EXPECT_TRUE(shim_region_overlaps_itself(Batch(head, UINT64_MAX, 0)));
}

TEST(Region, HugeInterleavedBatchesAreToldApart) {
  const Matrix m{0, 1000 * kMillion, 256 * kMillion + 64};
  const shim_region even = Batch(m.Columns(0, 128), kMillion, 256);
  EXPECT_FALSE(shim_regions_overlap(even, Batch(m.Columns(128, 128), kMillion, 256)));
  EXPECT_TRUE(shim_regions_overlap(even, Batch(m.Columns(128, 129), kMillion, 256)));
}

TEST(Region, HugeBatchesWithFourDifferentStepsAreToldApart) {
  const shim_region a = {0, 8, kMillion, 64 * uint64_t{1009}, kMillion, 64 * uint64_t{1013}};
  const shim_region b = {8, 8, kMillion, 64 * uint64_t{1019}, kMillion, 64 * uint64_t{1021}};
  EXPECT_FALSE(shim_regions_overlap(a, b));
  shim_region shifted = b;
  shifted.offset = 7;
  EXPECT_TRUE(shim_regions_overlap(a, shifted));
}

TEST(Region, BlocksInEachOthersGapsAreToldApart) {
  const uint64_t stride = 100 * kMillion + 1;
  const shim_region a = {0, 3, kMillion, 11, 100000, stride};
  const shim_region b = {50 * kMillion, 3, kMillion, 13, 100000, stride + 7};
  EXPECT_FALSE(shim_regions_overlap(a, b));
}

}  // namespace
