// What a queue whose stream is full can hold up, and what it cannot.
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <thread>

#include "tests/server/flood.h"

namespace tl::test {
namespace {

class FullStreams : public DeviceTest {
 protected:
  // More calls than a stream has room for.
  List LongList(tl_queue *queue) const {
    const Buffer x = Alloc(queue, 16), y = Alloc(queue, 16);
    List list = NewList();
    for (int i = 0; i < 8500; ++i) {
      list.Copy(x, y).Copy(y, x);
    }
    return list;
  }
};
TL_INSTANTIATE(FullStreams, kOnEmulator | kAsync | kWithPools);

TEST_P(FullStreams, ASignalThatReleasesWorkOnOneReturnsWithThatWorkIssued) {
  const Queue full = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  List parked = NewList();
  const Buffer x = parked.Alloc(16);
  Submit(full, parked, {{s, 1}});
  std::future<tl_status> address;
  {
    const Flood flood(device, full);
    address = std::async(std::launch::async, [&] { return Signal(s, 1), AddressStatus(x); });
    Wait(s, 1);
    Execute(q1, NewList().Slow());
  }
  EXPECT_OK(address.get());
}

TEST_P(FullStreams, AnIsolatedOneStopsNoSignalAndNoOtherQueue) {
  const Queue full = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER | TL_QUEUE_ISOLATED);
  const Buffer x = BufferOf(Filled(16, 0)), y = BufferOf(Filled(16, 0));
  const Semaphore done = MakeSemaphore(device);
  List allocates = NewList();
  const Buffer late = allocates.Alloc(16);
  Submit(full, NewList().Fill(x, 1), {{s, 1}}, {{done, 1}});
  Submit(full, NewList().Fill(y, 2).Fill(late, 0), {{t, 1}, {done, 1}}, {{done, 2}});
  {
    const Flood flood(device, full);
    Signal(s, 1);
    Submit(q1, nullptr, {}, {{t, 1}});
    Execute(q1, allocates);
    EXPECT_EQ(Value(done), 0U);
  }
  Wait(done, 2);
  EXPECT_BYTES(Read(x), Filled(16, 1));
  EXPECT_BYTES(Read(y), Filled(16, 2));
}

TEST_P(FullStreams, NoneHoldsUpAFailureOrLetsALaterSignalSucceed) {
  for (const uint32_t flags : {0U, uint32_t{TL_QUEUE_ISOLATED}}) {
    const Queue full = MakeQueue(device, flags);
    const Semaphore input = MakeSemaphore(device), first = MakeSemaphore(device),
                    later = MakeSemaphore(device);
    const List long_list = LongList(full);
    const Semaphore last = MakeSemaphore(device);
    Hold producer(q1), hold(full);
    Submit(q1, nullptr, {}, {{input, 1}});
    Submit(full, nullptr, {{input, 1}}, {{first, 1}});
    Submit(full, nullptr, {}, {{later, 1}});
    std::thread blocked([&] { Submit(full, long_list, {}, {{last, 1}}); });
    EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
    EXPECT_OK(tl_semaphore_fail(input, TL_ABORTED, "gone"));
    EXPECT_STATUS(tl_semaphore_wait(first, 1, 0), TL_ABORTED);
    EXPECT_STATUS(tl_semaphore_wait(later, 1, 0), TL_ABORTED);
    producer.Release();
    hold.Release();
    blocked.join();
    EXPECT_STATUS(tl_semaphore_wait(last, 1, 0), TL_ABORTED);
    EXPECT_ERROR(tl_queue_take_error(full), TL_ABORTED, "gone");
    Execute(full, NewList().Slow());
  }
}

TEST_P(FullStreams, NoneLetsParkedWorkRunBehindAFailure) {
  const Buffer x = BufferOf(Filled(16, 1));
  const Semaphore gate = MakeSemaphore(device);
  Hold producer(q1), hold(q2);
  Submit(q1, nullptr, {}, {{s, 1}});
  Submit(q2, nullptr, {{s, 1}});
  Submit(q2, LongList(q2), {{gate, 1}});
  Submit(q2, NewList().Fill(x, 2));
  Submit(q2, nullptr, {}, {{t, 1}});
  std::thread blocked([&] { Signal(gate, 1); });
  EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
  EXPECT_OK(tl_semaphore_fail(s, TL_ABORTED, "gone"));
  EXPECT_STATUS(tl_queue_alloc(q2, nullptr, 16, Buffer().out()), TL_ABORTED);
  producer.Release();
  hold.Release();
  blocked.join();
  EXPECT_STATUS(tl_semaphore_wait(t, 1, 0), TL_ABORTED);
  EXPECT_STATUS(tl_queue_finish(q2, kTimeout), TL_ABORTED);
  EXPECT_BYTES(Read(x), Filled(16, 1));
}

TEST_P(FullStreams, AnIsolatedOneHoldsUpNoConsumerOfWorkThatItHasTaken) {
  const Queue full = MakeQueue(device, TL_QUEUE_ISOLATED);
  List consumer = NewList();
  const Buffer x = consumer.Alloc(16);
  Hold hold(full);
  Submit(full, nullptr, {{s, 1}}, {{t, 1}});
  Submit(full, LongList(full));
  Submit(q1, consumer, {{t, 1}});
  Signal(s, 1);
  EXPECT_TRUE(Eventually([&] { return AddressStatus(x) == TL_OK; }));
  hold.Release();
  Finish(full);
}

// The pool has one page, and it is on its way to the full stream's heap.
TEST_P(FullStreams, AnAllocIsNotRefusedForMemoryThatAnotherThreadIsMoving) {
  const Pool pool = NewElasticPool(device, 1);
  const List long_list = LongList(q2);
  Hold owner(q1), hold(q2);
  Submit(q1, NewList().Fill(AllocIn(pool, q1, 16), 0));
  std::thread blocked([&] { Submit(q2, long_list); });
  EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
  Buffer first, second;
  std::thread mover([&] { EXPECT_OK(tl_queue_alloc_now(q2, pool, 16, first.out())); });
  EXPECT_OK(tl_emulator_await_blocked(2, kTimeout));
  auto other =
      std::async(std::launch::async, [&] { return tl_queue_alloc(q1, pool, 16, second.out()); });
  (void)other.wait_for(std::chrono::milliseconds(50));  // A refusal would come within this.
  owner.Release();
  hold.Release();
  EXPECT_OK(other.get());
  mover.join();
  blocked.join();
}

TEST_P(FullStreams, NoneHoldsUpACancelOnAnotherQueue) {
  const Queue full = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  const Semaphore follower = MakeSemaphore(device);
  Submit(q1, nullptr, {{s, 1}}, {{t, 1}});
  Submit(full, nullptr, {{t, 1}}, {{follower, 1}});
  {
    const Flood flood(device, full);
    EXPECT_OK(tl_queue_cancel(q1, {t, 1}));
    EXPECT_STATUS(tl_semaphore_wait(follower, 1, 0), TL_CANCELLED);
  }
  EXPECT_OK(tl_queue_finish(full, kTimeout));
}

TEST_P(FullStreams, NoneHoldsUpAQueryThatFindsAnotherGpusSignalReached) {
  const Device second = ReopenWithSecondGpu();
  const Queue full = MakeQueue(second, TL_QUEUE_OUT_OF_ORDER);
  Hold producer(q1);
  Submit(q1, nullptr, {}, {{s, 1}});
  Submit(full, nullptr, {{s, 1}}, {{t, 1}});
  {
    const Flood flood(second, full);
    producer.Release();
    while (Value(s) == 0) {
    }
  }
  Wait(t, 1);
}

TEST_P(FullStreams, NoneHoldsUpAFinishPastItsTimeoutOrARelease) {
  Queue queue = MakeQueue(device);
  List filler = NewList();
  Execute(queue, filler.Fill(Alloc(queue, 16), 0));
  Finish(q1);
  const Hold hold(queue);
  while (Ledger().queued_operations < 16384) {
    Submit(queue, filler);
  }
  EXPECT_STATUS(tl_queue_finish(queue, kMillisecond), TL_TIMEOUT);
  queue.reset();
}

TEST_P(FullStreams, IsolatedQueuesThatHaveFallenBehindKeepNoThreads) {
  std::vector<Queue> queues(12);
  std::list<Hold> holds;
  for (Queue &queue : queues) {
    queue = MakeQueue(device, TL_QUEUE_ISOLATED);
    List filler = NewList();
    filler.Fill(Alloc(queue, 16), 0);
    holds.emplace_back(queue);
    for (int i = 0; i < 300; ++i) {
      Submit(queue, filler);
    }
    Submit(queue, LongList(queue), {{s, 1}});
  }
  const ptrdiff_t before = Entries("/proc/self/task");
  Signal(s, 1);
  const Bytes sent = random.Data(kMiB);
  const Buffer x = Alloc(q1, sent.size());
  Execute(q1, NewList().UploadBorrowed(x, sent));
  EXPECT_STATUS(tl_emulator_await_blocked(1, 50 * kMillisecond), TL_TIMEOUT);
  EXPECT_LE(Entries("/proc/self/task"), before + 6);
  holds.clear();
  for (const Queue &queue : queues) {
    Finish(queue);
  }
}

TEST_P(FullStreams, AHopelessRequestIsRefusedWithoutWaitingForOne) {
  for (const Pool &pool : {NewPool(device, 16 * kPage), NewElasticPool(device, 16),
                           NewPool(device, 16 * kPage, nullptr, TL_MEMORY_PINNED_HOST)}) {
    const Buffer live = AllocIn(pool, q1, 12 * kPage);
    Buffer pending = AllocIn(pool, q1, kUnit);
    Finish(q1);
    AllocIn(pool, q2, kUnit);
    ASSERT_OK(tl_buffer_declare_use(pending, q2));
    const Flood flood(device, q2);
    pending.reset();
    EXPECT_STATUS(tl_queue_alloc_now(q1, pool, 8 * kPage, Buffer().out()), TL_OUT_OF_MEMORY);
    Execute(q1, NewList().Slow());
  }
}

// Another device's queue stands for the caller, whose launches this device cannot count.
TEST_P(FullStreams, OneThatTheCallerHasFilledStopsNoOtherQueuesAlloc) {
  Device caller;
  ASSERT_OK(tl_device_open(&options, caller.out()));
  for (const uint32_t flags : {0, +TL_POOL_ELASTIC, TL_POOL_ELASTIC | TL_POOL_SOFT_LIMIT}) {
    for (const bool wraps : {false, true}) {
      const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_DEVICE, flags);
      const Queue owner = MakeQueue(wraps ? caller : device);
      Queue wrapper;
      ASSERT_OK(tl_queue_wrap(wraps ? device : caller, tl_queue_native_stream(owner), nullptr,
                              wrapper.out()));
      AllocIn(pool, q1, kUnit);
      AllocIn(pool, wraps ? wrapper : owner, 64 * kMiB);
      std::future<void> allocs;
      const Flood flood(caller, wraps ? owner : wrapper);
      allocs = std::async(std::launch::async, [&] {
        std::vector<Buffer> kept;
        for (uint64_t size = 20 * kMiB; size < 100 * kMiB; size += 7 * kMiB) {
          const Buffer passing = AllocIn(pool, q1, size);
          kept.push_back(AllocIn(pool, q1, 2 * kMiB));
        }
      });
      ASSERT_EQ(allocs.wait_for(std::chrono::nanoseconds(kTimeout)), std::future_status::ready)
          << flags << ", " << wraps;
    }
  }
}

void ExpectPendingMemoryBoundedBehind(tl_device *device, tl_queue *owner, tl_queue *user,
                                      int rounds) {
  const Hold hold(user);
  Submit(user, List(device).Slow());
  // On a busy host the thread that makes the record may be late, so a pool gets further tries.
  int tries = 0;
  for (uint64_t peak = UINT64_MAX; peak > 320 * kMiB;) {
    ASSERT_LE(++tries, 3) << peak / kMiB;
    usleep(tries > 1 ? 200000 : 0);
    const Pool pool = NewPool(device);
    for (int i = 0; i < rounds; ++i) {
      ASSERT_OK(tl_buffer_declare_use(AllocIn(pool, owner, 64 * kMiB), user));
    }
    peak = StatsOf(pool).peak_slab_bytes;
  }
}

// Neither stream is full, but nobody can tell that without making a record.
TEST_P(FullStreams, PendingMemoryStaysBoundedBehindAStreamThatTheCallerCouldFill) {
  Queue wrapped;
  const Queue lender = MakeQueue(device);
  ASSERT_NE(tl_queue_native_stream(q2), nullptr);
  ASSERT_OK(tl_queue_wrap(device, tl_queue_native_stream(lender), nullptr, wrapped.out()));
  ExpectPendingMemoryBoundedBehind(device, q1, q2, 100);
  ExpectPendingMemoryBoundedBehind(device, q1, wrapped, 100);
}

// Another pool's polls leave a worker blocked on each full stream.
TEST_P(FullStreams, AndSoItDoesBesideStreamsThatTheCallerHasFilled) {
  Device caller;
  ASSERT_OK(tl_device_open(&options, caller.out()));
  const Pool other = NewPool(device);
  std::vector<Queue> full(8), wrappers(full.size());
  std::vector<Buffer> used(full.size());
  std::list<Flood> floods;
  for (size_t i = 0; i < full.size(); ++i) {
    full[i] = MakeQueue(device);
    ASSERT_OK(tl_queue_wrap(caller, tl_queue_native_stream(full[i]), nullptr, wrappers[i].out()));
    used[i] = AllocIn(other, q1, kUnit);
    ASSERT_OK(tl_buffer_declare_use(used[i], full[i]));
    floods.emplace_back(caller, wrappers[i], i + 1);
  }
  used.clear();
  StatsOf(other);
  ASSERT_OK(tl_emulator_await_blocked(2 * full.size(), kTimeout));
  ASSERT_NE(tl_queue_native_stream(q2), nullptr);
  // So few that a failure cannot fill the device, whose reclaiming would block on the full streams.
  ExpectPendingMemoryBoundedBehind(device, q1, q2, 16);
}

TL_SUITE(IsolatedQueues, kEveryMode);

TEST_P(IsolatedQueues, RunParkedWorkInOrder) {
  const Queue queue = MakeQueue(device, TL_QUEUE_ISOLATED);
  const Buffer x = BufferOf(Filled(16, 0));
  for (uint8_t step = 1; step <= 50; ++step) {
    Submit(queue, NewList().Fill(x, step), {{s, step}}, {{t, step}});
  }
  for (uint64_t step = 1; step <= 50; ++step) {
    Signal(s, step);
    EXPECT_TRUE(!mode().legacy_sync || Value(t) == step);
  }
  Finish(queue);
  EXPECT_EQ(Value(t), 50U);
  EXPECT_BYTES(Read(x), Filled(16, 50));
}

TEST_P(IsolatedQueues, RefuseDirectCallsFromTheMomentThatIssuedWorkFails) {
  if (mode().gpu || mode().legacy_sync) {
    GTEST_SKIP() << "it holds an emulated stream back";
  }
  const Queue queue = MakeQueue(device, TL_QUEUE_ISOLATED);
  const Hold producer(q1);
  Submit(q1, nullptr, {}, {{s, 1}});
  Submit(queue, nullptr, {{s, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "gone"));
  EXPECT_STATUS(tl_queue_alloc(queue, nullptr, 16, Buffer().out()), TL_ABORTED);
}

// The reader has the queue's lock so often that some of the failures find it taken.
TEST_P(IsolatedQueues, FailTheWorkBehindATransferWhoseWaitFails) {
  if (mode().gpu || mode().legacy_sync) {
    GTEST_SKIP() << "it holds an emulated stream back";
  }
  const Queue queue = MakeQueue(device, TL_QUEUE_ISOLATED);
  const Bytes sent(256);
  const Buffer x = Alloc(queue, sent.size());
  std::atomic<bool> stop = false;
  std::thread reader([&] {
    while (!stop) {
      Counters(queue);
    }
  });
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    const Semaphore input = MakeSemaphore(device), later = MakeSemaphore(device);
    Hold producer(q1);
    Submit(q1, nullptr, {}, {{input, 1}});
    Submit(queue, NewList().UploadBorrowed(x, sent), {{input, 1}});
    Submit(queue, nullptr, {}, {{later, 1}});
    EXPECT_OK(tl_semaphore_fail(input, TL_ABORTED, "gone"));
    producer.Release();
    EXPECT_STATUS(tl_semaphore_wait(later, 1, kTimeout), TL_ABORTED);
    EXPECT_STATUS(tl_queue_finish(queue, kTimeout), TL_ABORTED);
    EXPECT_STATUS(tl_queue_take_error(queue), TL_ABORTED);
  }
  stop = true;
  reader.join();
}

TEST_P(IsolatedQueues, GiveAFailureOnceAndGoOnAfterItIsTaken) {
  const Queue queue = MakeQueue(device, TL_QUEUE_ISOLATED);
  for (uint64_t round = 1; round <= 200; ++round) {
    const Semaphore gate = MakeSemaphore(device), behind = MakeSemaphore(device);
    Submit(queue, nullptr, {{gate, 1}});
    Submit(queue, nullptr, {}, {{behind, 1}});
    const Semaphore follower = MakeSemaphore(device);
    Submit(q1, nullptr, {{behind, 1}}, {{follower, 1}});
    pollfd failed = {-1, POLLIN, 0};
    ASSERT_OK(tl_semaphore_open_fd(follower, 1, &failed.fd));
    ASSERT_OK(tl_semaphore_fail(gate, TL_ABORTED, "gone"));
    ASSERT_EQ(tl_queue_take_error(queue), TL_ABORTED);
    // With no call into the library, which would run what the last one had left undone.
    EXPECT_TRUE(Eventually([&] { return poll(&failed, 1, 0) == 1; }));
    close(failed.fd);
    EXPECT_STATUS(tl_queue_take_error(q1), TL_ABORTED);
    Submit(queue, nullptr, {}, {{t, round}});
    Wait(t, round);
  }
  EXPECT_OK(tl_queue_finish(queue, kTimeout));
}

}  // namespace
}  // namespace tl::test
