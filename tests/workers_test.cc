// How many threads the library starts, and how they end.
#include "tests/shim/workers.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "tests/support/fixture.h"

namespace {
thread_local bool is_preempted;  // Whenever it has unlocked a mutex.
std::atomic<int> detached;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" decltype(pthread_mutex_unlock) __real_pthread_mutex_unlock;
extern "C" int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex) {
  const int result = __real_pthread_mutex_unlock(mutex);
  if (is_preempted) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return result;
}

extern "C" decltype(pthread_detach) __real_pthread_detach;
extern "C" int __wrap_pthread_detach(pthread_t thread) {
  ++detached;
  return __real_pthread_detach(thread);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

using Clock = std::chrono::steady_clock;

// From this many threads on, a further one takes this long with no progress.
constexpr int kManyThreads = 8;
constexpr std::chrono::milliseconds kPatience(256);

// Each task keeps its thread until the test ends, so `started` counts the threads.
class Workers : public MachineTest {
 protected:
  void Start(bool reports_progress) {
    reports_progress_ = reports_progress;
    workers_ = shim_workers_start(40, RunTask, this);
  }

  void TearDown() override {
    ended_ = true;
    shim_workers_destroy(workers_);
    MachineTest::TearDown();
  }

  // Gives how often the machine has kept all the tasks from reporting for kPatience.
  int64_t NoteProgress(shim_workers *workers) {
    const std::lock_guard guard(lock_);
    const Clock::time_point before = Clock::now();
    shim_workers_note_progress(workers);
    stalls_ += (Clock::now() - last_note_) / kPatience;
    last_note_ = before;
    return stalls_;
  }

  int64_t Stalls() { return NoteProgress(workers_); }

  std::atomic<int> started = 0;

 private:
  static void RunTask(shim_workers *workers, void *data) {
    auto *test = static_cast<Workers *>(data);
    for (++test->started; !test->ended_; std::this_thread::sleep_for(kPatience / 64)) {
      if (test->reports_progress_) {
        test->NoteProgress(workers);
      }
    }
  }

  shim_workers *workers_ = nullptr;
  bool reports_progress_ = false;
  std::atomic<bool> ended_ = false;
  std::mutex lock_;  // Guards the rest.
  Clock::time_point last_note_ = Clock::now();
  int64_t stalls_ = 0;
};

TEST_F(Workers, TasksThatAreStuckHoldNoOtherBackForGood) {
  Start(false);
  EXPECT_TRUE(Eventually([&] { return started > kManyThreads + 1; }));
}

TEST_F(Workers, TasksThatMoveShareAFewThreads) {
  Start(true);
  ASSERT_TRUE(Eventually([&] { return started >= kManyThreads; }));
  std::this_thread::sleep_for(4 * kPatience);
  const int threads = started;
  EXPECT_LE(threads, kManyThreads + Stalls());
}

using LastDevice = MachineTest;

// Otherwise the library could be unloaded under that thread.
TEST_F(LastDevice, WaitsForTheWatchersThreadToEnd) {
  static std::atomic<bool> ended;
  struct NotesEnd {
    ~NotesEnd() { ended = true; }
  };
  ended = false;
  const auto poll = [](shim_workers *, void *) {
    thread_local const NotesEnd notes_end;
    is_preempted = true;
  };
  shim_workers *workers = shim_workers_start(0, poll, nullptr);
  shim_workers_poll(workers);
  shim_workers_destroy(workers);
  EXPECT_TRUE(ended);
}

TEST_F(LastDevice, LeavesNoThreadToJoinWhenAWorkerClosesIt) {
  const int before = detached;
  shim_workers *workers = shim_workers_start(
      1, [](shim_workers *own, void *) { shim_workers_stop(own); }, nullptr);
  EXPECT_TRUE(Eventually([&] { return detached == before + 1; }));
  shim_workers_destroy(workers);
}

}  // namespace
}  // namespace tl::test
