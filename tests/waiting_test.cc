// Host waits under contention, what waiting costs, and priorities.
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "tests/shim/priority.h"
#include "tests/support/fixture.h"
#include "tests/support/reference.h"

namespace tl::test {
namespace {

TL_SUITE(Waiting, kEveryMode);

// Waits in short steps, or in one that a lost wake-up would never end.
void WaitForRound(const Points &points, bool any, Random &random) {
  size_t index = points.size();
  tl_status status = TL_TIMEOUT;
  while (status == TL_TIMEOUT) {
    const uint64_t timeout = random.OneIn(3) ? TL_FOREVER : random.Below(kMillisecond / 2);
    status = any ? tl_semaphore_wait_any(points.data(), points.size(), timeout, &index)
                 : tl_semaphore_wait_all(points.data(), points.size(), timeout);
  }
  REQUIRE_OK(status);
  EXPECT_TRUE(!any || index < points.size());
  for (size_t i = 0; i < points.size(); ++i) {
    if (!any || i == index) {
      EXPECT_GE(Value(points[i].semaphore), points[i].value);
    }
  }
}

// iree#17213. A round starts only when all eight have ended the last, so no later signal can make
// up for a lost wake-up.
TEST_P(Waiting, EightThreadsLoseNoWakeUpWhileSignalsAndTimeoutsRace) {
  constexpr uint64_t kRounds = 25;
  Semaphore host = MakeSemaphore(device), never = MakeSemaphore(device);
  std::vector<Semaphore> done(8);
  std::vector<std::future<void>> threads;
  for (size_t i = 0; i < done.size(); ++i) {
    done[i] = MakeSemaphore(device);
    threads.push_back(std::async(std::launch::async, [&, i, seed = random.Next()] {
      Random mine(seed);
      for (uint64_t round = 1; round <= kRounds; ++round) {
        const Points all = {{s, round}, {t, round}, {host, round}};
        const bool any = mine.OneIn(2);
        Points points(any ? 1 : 0, {never, 1});
        for (uint64_t count = mine.Between(1, 6); count > 0; --count) {
          points.push_back(all[mine.Below(all.size())]);
        }
        WaitForRound(points, any, mine);
        Signal(done[i], round);
      }
    }));
  }
  for (uint64_t round = 1; round <= kRounds; ++round) {
    List delay = NewList();
    EXPECT_OK(tl_list_delay(delay, random.Below(kMillisecond / 2)));
    Submit(q2, nullptr, {{s, round}}, {{t, round}});
    const bool host_first = random.OneIn(2);
    Submit(q1, delay, host_first ? Points{{host, round}} : Points{}, {{s, round}});
    Signal(host, round);
    for (const Semaphore &one : done) {
      Wait(one, round);
    }
  }
  for (std::future<void> &thread : threads) {
    thread.get();
  }
}

TEST_P(Waiting, OfRacingSignalsOfOneValueExactlyOneIsAccepted) {
  constexpr uint64_t kValues = 500;
  std::vector<std::atomic<int>> accepted(kValues + 1);
  std::vector<std::future<void>> threads(4);
  for (std::future<void> &thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (uint64_t value = 1; value <= kValues; ++value) {
        accepted[value] += tl_semaphore_signal(s, value) == TL_OK;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(std::count(accepted.begin() + 1, accepted.end(), 1), static_cast<int>(kValues));
}

// sglang#14169
TEST_P(Waiting, AKernelsFirstUseDoesNotWaitForParkedWork) {
  Device fresh;
  ASSERT_OK(tl_device_open(&options, fresh.out()));
  Queue parked = MakeQueue(fresh), running = MakeQueue(fresh);
  Submit(parked, List(fresh).Slow(), {{s, 1}}, {{t, 1}});
  for (const tl_type type : {TL_F32, TL_F16, TL_BF16}) {
    const Bytes twos = Repeated(type, 64, 2);
    Buffer a = Alloc(running, twos.size()), c = Alloc(running, twos.size());
    Bytes seen;
    Execute(running, List(fresh)
                         .Upload(a, twos)
                         .Matmul(tl_matmul_make(type, 8, 8, 8, a, a, c))
                         .Download(seen, c));
    EXPECT_BYTES(seen, Repeated(type, 64, 32));
  }
  EXPECT_EQ(Value(t), 0U);
  Signal(s, 1);
  Wait(t, 1);
}

TL_SUITE(Sleeping, kWithPools);

uint64_t CpuTime() {
  rusage usage{};
  EXPECT_EQ(getrusage(RUSAGE_SELF, &usage), 0);
  return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 * kMillisecond +
         (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

// CUDA.jl#2161. A thread that spins would use all of the time, and a loaded machine only lowers it.
TEST_P(Sleeping, ForTheDeviceAndIdlingUseLittleCpuTime) {
  const uint64_t duration = (mode().gpu ? 2000 : 500) * kMillisecond;
  List half = NewList();
  ASSERT_OK(tl_list_delay(half, duration / 2));
  uint64_t start = CpuTime();
  Submit(q1, half, {}, {{s, 1}});
  Submit(q1, half);
  Wait(s, 1);
  Finish(q1);
  EXPECT_LT(CpuTime() - start, duration / 4);

  Submit(q2, nullptr, {{t, 1}}, {{s, 2}});
  const uint64_t calls = tl_emulator_call_count(nullptr);
  start = CpuTime();
  EXPECT_STATUS(tl_semaphore_wait(s, 2, duration / 4), TL_TIMEOUT);
  EXPECT_LT(CpuTime() - start, duration / 16);
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
}

TL_SUITE(Priorities, kAsync | kWithPools);

TEST_P(Priorities, ReachTheDriverWithinItsRange) {
  Device fresh;
  ASSERT_OK(tl_device_open(&options, fresh.out()));
  int lowest = 0, highest = 0;
  shim_watch_priorities(fresh, &lowest, &highest);
  ASSERT_LT(highest, lowest);
  std::vector<Queue> queues;
  const auto driver_priority = [&](int32_t priority) {
    auto settings = Sized<tl_queue_options>();
    settings.priority = priority;
    REQUIRE_OK(tl_queue_create(fresh, &settings, queues.emplace_back().out()));
    Execute(queues.back(), nullptr);
    return shim_last_priority();
  };
  EXPECT_EQ(driver_priority(1), lowest - 1);
  queues.clear();  // Its idle stream must not go to a queue of another priority.
  EXPECT_EQ(driver_priority(0), lowest);
  EXPECT_EQ(driver_priority(INT32_MAX), highest);
  EXPECT_EQ(driver_priority(INT32_MIN), lowest);
  EXPECT_EQ(driver_priority(lowest - highest), highest);
}

}  // namespace
}  // namespace tl::test
