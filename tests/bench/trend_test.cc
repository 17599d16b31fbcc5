#include <gtest/gtest.h>

#include <array>

extern "C" {
#include "bench/stress/trend.h"
}

namespace {

bool Rises(const std::array<double, STRESS_PERIODS> &lowest) {
  return stress_keeps_rising(lowest.data(), 8);
}

TEST(Soak, ALeakFailsIt) {
  EXPECT_TRUE(Rises({10, 12, 14, 16, 18, 20, 22, 24, 26, 28}));
  EXPECT_TRUE(Rises({90, 10, 10, 20, 20, 20, 20, 30, 30, 30}));
  EXPECT_TRUE(Rises({0, 10, 14, 18, 22, 5, 26, 30, 34, 38}));
}

TEST(Soak, ACacheThatFillsOnceDoesNot) {
  EXPECT_FALSE(Rises({0, 10, 30, 50, 60, 60, 60, 61, 61, 61}));
  EXPECT_FALSE(Rises({0, 50, 50, 50, 50, 50, 50, 90, 90, 90}));
}

TEST(Soak, NorDoesOneThatIsFillingAgainAtHalfTime) {
  EXPECT_FALSE(Rises({0, 10, 20, 20, 8, 15, 18, 20, 21, 21}));
}

TEST(Soak, NorDoesARiseWithinTheSlack) { EXPECT_FALSE(Rises({0, 1, 2, 3, 4, 5, 6, 7, 8, 9})); }

}  // namespace
