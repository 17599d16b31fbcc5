// The emulator reports a missing wait even when the library has happened to see the producer end.
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <functional>

#include "tests/support/elastic.h"

namespace tl::test {
namespace {

class MissingWaits : public DeviceTest {
 protected:
  MissingWaits() { machine.schedule = TL_EMULATOR_EAGER; }

  // The ledger tells the program nothing about any one queue.
  static void AwaitIdleStreams() {
    ASSERT_TRUE(Eventually([] { return Ledger().queued_operations == 0; }));
  }

  // Making a queue polls the events of the others.
  void LetTheLibraryPoll() const {
    AwaitIdleStreams();
    MakeQueue(device);
  }

  static uint64_t TakeFindings() {
    const uint64_t count = tl_emulator_finding_count();
    tl_emulator_clear_findings();
    return count;
  }

  // The findings when q1 writes a buffer and signals 1, and then after `between` q2 reads it.
  uint64_t FindingsOnEveryPath(const std::function<void(tl_semaphore *)> &between) {
    uint64_t findings = 0;
    for (uint64_t path = 0; path < kPaths; ++path) {
      const Bytes sent(path % 2 ? 256 : kMiB);
      Bytes seen;
      const Buffer x = Alloc(q1, sent.size()), y = Alloc(q2, sent.size());
      const Semaphore written = MakeSemaphore(device);
      List write = NewList(), read = NewList();
      path / 2 % 3 == 0   ? write.Fill(x, 1)
      : path / 2 % 3 == 1 ? write.Upload(x, sent)
                          : write.UploadBorrowed(x, sent);
      path < kPaths / 2 ? read.Copy(y, x) : read.Download(seen, x);
      Submit(q1, write, {}, {{written, 1}});
      // This alloc is issued after the write, and tells nothing of its completion.
      const Buffer marker = Alloc(q1, 0);
      EXPECT_TRUE(Eventually([&] { return AddressStatus(marker) == TL_OK; }));
      between(written);
      // The two never run at once, so only the order is missing.
      Hold hold(q2);
      Submit(q2, read);
      Finish(q1);
      hold.Release();
      Finish(q2);
      findings += TakeFindings();
    }
    return findings;
  }

  static constexpr uint64_t kPaths = 12;
};
TL_INSTANTIATE(MissingWaits, kOnEmulator | kAsync);

TEST_P(MissingWaits, AreNotHiddenByTheLibrarysOwnPolls) {
  EXPECT_EQ(FindingsOnEveryPath([&](tl_semaphore *) { LetTheLibraryPoll(); }), kPaths);
  EXPECT_EQ(FindingsOnEveryPath([&](tl_semaphore *) {
              AwaitIdleStreams();
              AllocIn(NewElasticPool(device), q1, 16);
              EXPECT_TRUE(Eventually([] { return Ledger().reservations == 0; }));
            }),
            kPaths);
}

TEST_P(MissingWaits, NorByAThirdQueueThatDoesWait) {
  const Queue third = MakeQueue(device);
  EXPECT_EQ(FindingsOnEveryPath([&](tl_semaphore *written) {
              Submit(third, nullptr, {{written, 1}});
              LetTheLibraryPoll();
            }),
            kPaths);
}

TEST_P(MissingWaits, NorByAWaitForTooLowAValueOrForAnotherQueuesSignal) {
  const Queue third = MakeQueue(device);
  EXPECT_EQ(FindingsOnEveryPath([&](tl_semaphore *written) {
              LetTheLibraryPoll();
              Submit(q2, nullptr, {{written, 0}});
              Submit(third, nullptr, {}, {{written, 2}});
              EXPECT_OK(tl_semaphore_wait(written, 2, kTimeout));
            }),
            kPaths);
}

TEST_P(MissingWaits, NorByWhatTheCallerLearnsWhileTheConsumerIsParked) {
  const Bytes sent(kMiB);
  const Buffer x = Alloc(q1, 16), y = Alloc(q2, 16);
  const Queue third = MakeQueue(device);
  Submit(q2, NewList().Copy(y, x), {{t, 1}});
  {
    Hold hold(third);
    Submit(third, NewList().UploadBorrowed(Alloc(third, kMiB), sent), {}, {{t, 1}});
    Execute(q1, NewList().Fill(x, 1));
  }
  Finish(q2);
  EXPECT_EQ(TakeFindings(), 1U);
}

TEST_P(MissingWaits, AreFoundOnTheHostsSideOfATransferToo) {
  for (int path = 0; path < 8; ++path) {
    const uint64_t size = path % 2 ? 256 : kMiB;
    const bool pinned = path / 2 % 2, waits = path >= 4;
    const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
    const Buffer x = Alloc(q1, size), y = Alloc(q2, size), mapped = AllocIn(pool, q1, size);
    Bytes pageable(size);
    void *host = pageable.data();
    ASSERT_OK(pinned ? tl_buffer_map(mapped, &host) : TL_OK);
    const List out = NewList(), in = NewList();
    ASSERT_OK(pinned ? tl_list_copy(out, mapped, 0, x, 0, size)
                     : tl_list_download(out, host, x, 0, size));
    ASSERT_OK(tl_list_upload_borrowed(in, y, 0, host, size));
    const Semaphore written = MakeSemaphore(device);
    // Held, so that the two copies never really overlap.
    Hold hold(q2);
    Submit(q1, out, {}, {{written, 1}});
    Submit(q2, in, {{written, waits}});
    Finish(q1);
    hold.Release();
    Finish(q2);
    EXPECT_EQ(TakeFindings(), !waits) << path;
  }
}

TEST_P(MissingWaits, EveryWayOfAskingForTheOrderCounts) {
  const Queue third = MakeQueue(device);
  uint64_t step = 0;
  const std::function<void(tl_semaphore *)> ways[] = {
      [&](tl_semaphore *written) {
        Submit(q2, nullptr, {{written, 1}});
      },
      [&](tl_semaphore *written) {
        LetTheLibraryPoll();
        Submit(third, nullptr, {{written, 1}}, {{s, ++step}});
        LetTheLibraryPoll();
        Submit(q2, nullptr, {{s, step}});
      },
      [&](tl_semaphore *written) {
        Submit(q2, nullptr, {{s, ++step}});
        EXPECT_OK(tl_semaphore_wait(written, 1, kTimeout));
        Signal(s, step);
      },
      [&](tl_semaphore *written) {
        for (uint64_t value = 2; value < 200; ++value) {
          Submit(q1, nullptr, {}, {{written, value}});
        }
        Submit(q2, nullptr, {{written, 1}});
      },
      [&](tl_semaphore *) { Finish(q1); },
      [&](tl_semaphore *written) { EXPECT_TRUE(Eventually([&] { return Value(written) == 1; })); },
      [&](tl_semaphore *written) {
        std::atomic<bool> called = false;
        const auto call = [](void *flag, tl_status, const char *) {
          *static_cast<std::atomic<bool> *>(flag) = true;
        };
        REQUIRE_OK(tl_semaphore_notify(written, 1, call, &called));
        EXPECT_TRUE(Eventually([&] { return called.load(); }));
      },
      [&](tl_semaphore *written) {
        pollfd ready = {-1, POLLIN, 0};
        REQUIRE_OK(tl_semaphore_open_fd(written, 1, &ready.fd));
        EXPECT_TRUE(Eventually([&] { return poll(&ready, 1, 0) == 1; }));
        close(ready.fd);
      }};
  for (const auto &way : ways) {
    EXPECT_EQ(FindingsOnEveryPath(way), 0U) << &way - ways;
  }
}

TEST_P(MissingWaits, WorkFollowsTheCancelOrTheEmptyAllocThatReleasesIt) {
  const Buffer x = Alloc(q1, 16), y = Alloc(q2, 16);
  const Semaphore gate = MakeSemaphore(device);
  Submit(q2, nullptr, {{s, 1}}, {{t, 1}});
  Submit(q2, NewList().Copy(y, x));
  Execute(q1, NewList().Fill(x, 1));
  ASSERT_OK(tl_queue_cancel(q2, {t, 1}));
  Finish(q2);
  const Queue third = MakeQueue(device);
  List allocates = NewList();
  const Buffer empty = allocates.Alloc(0);
  Submit(third, allocates, {{gate, 1}});
  Submit(q2, NewList().Fill(empty, 0).Copy(y, x));
  Submit(q1, NewList().Fill(x, 2), {}, {{gate, 1}});
  Finish(q2);
  EXPECT_EQ(TakeFindings(), 0U);
}

TEST_P(MissingWaits, TheLibraryOrdersTheReuseOfMemoryAndAnAlloc) {
  const Pool pool = NewElasticPool(device);
  const Buffer growable = Growable(pool, q1, kPage, 256);
  Buffer first = AllocIn(pool, q1, 256);
  const uint64_t address = Address(first);
  Submit(q2, NewList().Fill(first, 1), {}, {{s, 1}});
  Submit(q1, NewList().Fill(ViewOf(growable, 0, 256), 1));
  ASSERT_OK(tl_queue_resize(q1, growable, 0));
  List allocates = NewList();
  const Buffer made = allocates.Alloc(16);
  Submit(q1, allocates.Fill(made, 1), {}, {{t, 1}});
  first.reset();
  LetTheLibraryPoll();
  StatsOf(pool);
  const Buffer second = AllocIn(pool, q1, 256);
  EXPECT_EQ(Address(second), address);
  Submit(q1, NewList().Fill(second, 2));
  ASSERT_OK(tl_queue_resize(q2, growable, 256));
  Submit(q2, NewList().Fill(ViewOf(growable, 0, 256), 2));
  Execute(q2, NewList().Fill(made, 2));
  Finish(q1);
  EXPECT_EQ(TakeFindings(), 0U);
}

}  // namespace
}  // namespace tl::test
