// Waits on a host that is shared with other programs.
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "tests/support/fixture.h"

namespace {
constexpr std::chrono::milliseconds kTimeSlice(4);
thread_local int *slow_yields;  // If set, this thread's yields are slow, and counted.
thread_local bool clock_stands_still;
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

extern "C" decltype(clock_gettime) __real_clock_gettime;
extern "C" int __wrap_clock_gettime(clockid_t clock, timespec *now) {
  *now = {};
  return clock_stands_still ? 0 : __real_clock_gettime(clock, now);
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

// Two containers of a pod share the names of sockets, and can agree in process id, descriptor and
// time.
TEST_P(BusyHost, DescriptorsThatOpenAtOneInstantDoNotCollide) {
  int first = -1, second = -1;
  clock_stands_still = true;
  EXPECT_OK(tl_semaphore_open_fd(s, 1, &first));
  const int copy = dup(first);
  close(first);
  EXPECT_OK(tl_semaphore_open_fd(s, 1, &second));
  clock_stands_still = false;
  EXPECT_EQ(second, first);
  close(second);
  close(copy);
}

}  // namespace
}  // namespace tl::test
