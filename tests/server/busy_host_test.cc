// Waits on a host whose cores are all busy, where a yield costs a time slice.
#include <sched.h>

#include <chrono>
#include <thread>

#include "tests/support/fixture.h"

namespace {
constexpr std::chrono::milliseconds kTimeSlice(4);
thread_local int *slow_yields;  // If set, this thread's yields are slow, and counted.
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" decltype(sched_yield) __real_sched_yield;
extern "C" int __wrap_sched_yield() {
  if (slow_yields) {
    ++*slow_yields;
    std::this_thread::sleep_for(kTimeSlice);
  }
  return __real_sched_yield();
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

TL_SUITE(BusyHost, kOnEmulator | kAsync | kWithPools);

TEST_P(BusyHost, AWaitSeldomGivesItsTimeSliceAwayButKeepsTrying) {
  const auto wait = [&] { EXPECT_STATUS(tl_semaphore_wait(s, 1, 150'000), TL_TIMEOUT); };
  int yields = 0;
  slow_yields = &yields;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 200; ++i) {
    wait();
  }
  const int first = yields;
  EXPECT_LE(first, 1 + (std::chrono::steady_clock::now() - start) / (64 * kTimeSlice));
  EXPECT_TRUE(Eventually([&] { return wait(), yields > first; }));
  slow_yields = nullptr;
}

}  // namespace
}  // namespace tl::test
