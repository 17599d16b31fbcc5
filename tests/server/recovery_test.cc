// Good work succeeds while threads or pinned memory are refused.
#include <pthread.h>

#include <cerrno>

#include "tests/server/bounded.h"

namespace {
std::atomic<bool> no_threads;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" decltype(pthread_create) __real_pthread_create;
extern "C" int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                     void *(*run)(void *), void *argument) {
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
