// Good work succeeds while threads or pinned memory are refused.
#include <pthread.h>

#include <cerrno>
#include <future>

#include "tests/server/flood.h"

namespace {
std::atomic<bool> no_threads;
std::atomic<int> threads_refused;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" decltype(pthread_create) __real_pthread_create;
extern "C" int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                     void *(*run)(void *), void *argument) {
  threads_refused += no_threads;
  return no_threads ? EAGAIN : __real_pthread_create(thread, attributes, run, argument);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

TEST_P(Resources, AnAllocNeverShedsItselfWhileNoThreadCanStart) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  Hold hold(q1);
  Submit(q1, NewList().Slow());
  no_threads = true;
  for (uint64_t size = 18 * kMiB; size <= 24 * kMiB; size += 2 * kMiB) {
    AllocIn(pool, q2, size);
  }
  no_threads = false;
  EXPECT_EQ(StatsOf(pool).slab_bytes, 84 * kMiB);
}

TEST_P(Resources, PendingMemoryStaysBoundedWhileNoThreadCanStart) {
  const Pool pool = NewPool(device);
  ASSERT_NE(tl_queue_native_stream(q2), nullptr);
  const Hold hold(q2);
  no_threads = true;
  Submit(q2, NewList().Slow());
  for (int i = 0; i < 20; ++i) {
    EXPECT_OK(tl_buffer_declare_use(AllocIn(pool, q1, 300 * kMiB), q2));
  }
  no_threads = false;
  EXPECT_EQ(StatsOf(pool).peak_slab_bytes, 300 * kMiB);
}

// Another device's queue, whose launches on a native stream this device cannot count.
struct Caller {
  Caller(const tl_device_options &options, tl_queue *lender) {
    EXPECT_OK(tl_device_open(&options, device.out()));
    EXPECT_OK(tl_queue_wrap(device, tl_queue_native_stream(lender), nullptr, queue.out()));
  }

  Device device;
  Queue queue;
};

TEST_P(Resources, ButAnAllocDoesNotJoinAWorkerThatAFullStreamHasBlocked) {
  const Caller caller(options, q2);
  const Pool pool = NewPool(device);
  Buffer used = AllocIn(pool, q1, 300 * kMiB);
  ASSERT_OK(tl_buffer_declare_use(used, q2));
  const Flood flood(caller.device, caller.queue);
  used.reset();
  StatsOf(pool);
  ASSERT_OK(tl_emulator_await_blocked(2, kTimeout));
  no_threads = true;
  AllocIn(pool, q1, 300 * kMiB);
  no_threads = false;
  EXPECT_EQ(StatsOf(pool).peak_slab_bytes, 600 * kMiB);
}

// The trim's poll finds no thread, and leaves its record for when the trim returns.
TEST_P(Resources, NorDoesItRecordOnAFullStreamOnceThreadsCanStartAgain) {
  const Caller caller(options, q2);
  const Pool trimmed = NewPool(device), pool = NewPool(device);
  const Queue owner = MakeQueue(device), slow = MakeQueue(device);
  ASSERT_NE(tl_queue_native_stream(slow), nullptr);
  Buffer used = AllocIn(pool, q1, 300 * kMiB);
  ASSERT_OK(tl_buffer_declare_use(used, q2));
  std::future<tl_status> trim;
  const Flood flood(caller.device, caller.queue);
  const Hold hold(slow);
  ASSERT_OK(tl_buffer_declare_use(AllocIn(trimmed, owner, 40 * kMiB), slow));
  threads_refused = 0;
  no_threads = true;
  trim = std::async(std::launch::async, [&] { return tl_pool_trim(trimmed, 0, nullptr); });
  EXPECT_TRUE(Eventually([] { return threads_refused > 0; }));
  no_threads = false;
  used.reset();
  AllocIn(pool, q1, 300 * kMiB);
  EXPECT_EQ(StatsOf(pool).peak_slab_bytes, 600 * kMiB);
}

TEST_P(Resources, WorkSucceedsWhileNoThreadCanStart) {
  const Bytes sent = random.Data(kMiB);
  const Buffer x = Alloc(q1, sent.size());
  Bytes seen;
  ASSERT_OK(tl_semaphore_notify(s, 1, CountCall, &calls));
  no_threads = true;
  Submit(q1, NewList().Slow().UploadBorrowed(x, sent).Download(seen, x), {}, {{s, 1}});
  EXPECT_OK(tl_semaphore_wait(s, 1, kTimeout));
  no_threads = false;
  EXPECT_BYTES(seen, sent);
  EXPECT_TRUE(Eventually([&] { return calls == 1; }));
}

TEST_P(Resources, TransfersSucceedWhenPinningIsRefusedAndPinAgainLater) {
  for (int kind = 0; kind < 6; ++kind) {
    Reopen();
    const Bytes sent = random.Data(kind < 3 ? 100 : kMiB);
    const Buffer x = Alloc(q1, sent.size());
    Execute(q1, NewList().Fill(x, 7));
    ASSERT_OK(tl_emulator_fail_call("cuMemHostRegister", 1, 0));
    if (kind % 3 < 2) {
      Execute(q1, kind % 3 ? NewList().UploadBorrowed(x, sent) : NewList().Upload(x, sent));
    }
    EXPECT_BYTES(Read(x), kind % 3 < 2 ? sent : Filled(sent.size(), 7));
    EXPECT_NE(tl_emulator_fault_fired(), nullptr);
    EXPECT_TRUE(Eventually([&] { return Read(x), Ledger().registered_bytes > 0; }));
  }
}

}  // namespace
}  // namespace tl::test
