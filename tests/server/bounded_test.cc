// Threads, descriptors, streams and host memory follow what is live.
#include "tests/server/bounded.h"

#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <list>
#include <thread>

#include "tests/shim/sweep/shim.h"

namespace tl::test {
namespace {

TL_INSTANTIATE(Resources, kOnEmulator | kAsync);

TEST_P(Resources, RequestsInFlightNeedAHandfulOfThreads) {
  const ptrdiff_t before = Entries("/proc/self/task");
  Hold hold(q1);
  for (int i = 0; i < 300; ++i) {
    const Semaphore done = MakeSemaphore(device);
    ASSERT_OK(tl_semaphore_notify(done, 1, CountCall, &calls));
    Submit(q1, nullptr, {}, {{done, 1}});
  }
  EXPECT_LE(Entries("/proc/self/task"), before + 4);
  hold.Release();
  EXPECT_TRUE(Eventually([&] { return calls == 300; }));
}

TEST_P(Resources, SoDoThoseOfManyDevicesOnSeveralGpus) {
  ReopenWithSecondGpu();
  std::vector<Device> devices(12);
  std::vector<Queue> queues;
  std::list<Hold> holds;
  for (Device &each : devices) {
    options.ordinal = queues.size() % 2;
    ASSERT_OK(tl_device_open(&options, each.out()));
    holds.emplace_back(queues.emplace_back(MakeQueue(each)));
  }
  const ptrdiff_t before = Entries("/proc/self/task");
  for (size_t i = 0; i < 300; ++i) {
    const Semaphore done = MakeSemaphore(devices[i % devices.size()]);
    ASSERT_OK(tl_semaphore_notify(done, 1, CountCall, &calls));
    Submit(queues[i % queues.size()], nullptr, {}, {{done, 1}});
  }
  EXPECT_LE(Entries("/proc/self/task"), before + 4);
  holds.clear();
  EXPECT_TRUE(Eventually([&] { return calls == 300; }));
}

TEST_P(Resources, DescriptorsThatTheCallerClosesDoNotPileUp) {
  const ptrdiff_t before = Entries("/proc/self/fd");
  for (int i = 0; i < 3000; ++i) {
    int descriptor = -1;
    ASSERT_OK(tl_semaphore_open_fd(s, 1, &descriptor));
    close(descriptor);
  }
  EXPECT_LE(Entries("/proc/self/fd"), before + 64);
}

TEST_P(Resources, NorDoThoseOfManySemaphores) {
  const ptrdiff_t before = Entries("/proc/self/fd");
  std::vector<Semaphore> requests;
  for (int i = 0; i < 500; ++i) {
    requests.push_back(MakeSemaphore(device));
    int descriptor = -1;
    ASSERT_OK(tl_semaphore_open_fd(requests.back(), 1, &descriptor));
    close(descriptor);
  }
  EXPECT_LE(Entries("/proc/self/fd"), before + 64);
}

TEST_P(Resources, AQueueThatIsReleasedWhileBusyGivesItsStreamBackByItself) {
  std::vector<Queue> queues(40);
  for (Queue &queue : queues) {
    ASSERT_OK(tl_queue_create(device, nullptr, queue.out()));
  }
  Hold hold(q1);
  Submit(q1, NewList().Slow(), {}, {{s, 1}});
  for (Queue &queue : queues) {
    Submit(queue, NewList().Slow(), {{s, 1}});
    queue.reset();
  }
  EXPECT_GE(Ledger().streams, 40U);
  hold.Release();
  EXPECT_TRUE(Eventually([] { return Ledger().streams <= 16; }));
}

TEST_P(Resources, ManyQueuesTransfersShareAFewThreads) {
  const Bytes sent = random.Data(16 * kMiB);
  const ptrdiff_t before = Entries("/proc/self/task");
  std::vector<Queue> queues(40);
  for (Queue &queue : queues) {
    ASSERT_OK(tl_queue_create(device, nullptr, queue.out()));
    Submit(queue, NewList().UploadBorrowed(Alloc(queue, sent.size()), sent), {{s, 1}});
  }
  const auto start = std::chrono::steady_clock::now();
  Signal(s, 1);
  ptrdiff_t most = 0;
  for (const Queue &queue : queues) {
    EXPECT_OK(tl_queue_finish(queue, kTimeout));
    most = std::max(most, Entries("/proc/self/task"));
  }
  // Each emulated stream has a thread of its own. On a machine so slow that the streams stand
  // still, the library may add one every 256 ms, so that other work is not held up behind them.
  const auto stalls = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(256);
  EXPECT_LE(most, before + 40 + 24 + stalls);
}

TEST_P(Resources, EveryWayOfReleasingAQueueGivesItsStreamBack) {
  for (int i = 0; i < 1500; ++i) {
    auto wanted = Sized<tl_queue_options>();
    wanted.priority = i / 500;
    Queue queue;
    ASSERT_OK(i % 4 == 3 ? tl_queue_wrap(device, tl_queue_native_stream(q1), &wanted, queue.out())
                         : tl_queue_create(device, &wanted, queue.out()));
    const Semaphore gate = MakeSemaphore(device), done = MakeSemaphore(device);
    Submit(queue, NewList().Fill(Alloc(queue, 16), 0), {{gate, i % 4 == 1 || i % 4 == 2}},
           {{done, 1}});
    queue.reset();
    ASSERT_OK(i % 4 == 2 ? tl_semaphore_fail(gate, TL_ABORTED, "gone")
                         : tl_semaphore_signal(gate, 1));
    EXPECT_STATUS(tl_semaphore_wait(done, 1, kTimeout), i % 4 == 2 ? TL_ABORTED : TL_OK);
  }
  EXPECT_LE(Ledger().streams, 64U);
}

TEST_P(Resources, ReleasedPoolsHoldLittle) {
  for (int i = 0; i < 1000; ++i) {
    AllocIn(i % 2 ? NewPool(device) : NewElasticPool(device), q1, kMiB);
  }
  EXPECT_LE(Ledger().peak_allocated_bytes, 512 * kMiB);
  EXPECT_TRUE(Eventually([] { return Ledger().reserved_bytes == 0; }));
}

TEST_P(Resources, NorDoTheyPileUpBehindShortStepsOrWaitForAQueueThatStands) {
  List step = NewList();
  ASSERT_OK(tl_list_delay(step, kMillisecond / 2));
  const auto most_pools = [&] {
    uint64_t most = 0;
    for (int i = 0; i < 150; ++i) {
      Submit(q1, step);
      // With no budget each reserves so many addresses that ThreadSanitizer's would run out.
      AllocIn(NewElasticPool(device, 1), q1, 16);
      most = std::max<uint64_t>(most, Ledger().reservations);
    }
    return most;
  };
  // On a busy host the stream may stand for long enough to be given up on.
  EXPECT_TRUE(Eventually([&] { return Finish(q1), most_pools() <= 70; }));
  const Hold hold(q1);
  EXPECT_GE(most_pools(), 150U);
}

TEST_P(Resources, PoolsThatShedBehindABusyDeviceShareOneThread) {
  const ptrdiff_t before = Entries("/proc/self/task");
  Hold hold(q1);
  Submit(q1, NewList().Slow());
  std::vector<Pool> pools(12);
  for (Pool &pool : pools) {
    pool = NewPool(device, 0, nullptr, TL_MEMORY_HOST_SHARED);
    for (uint64_t size = 18 * kMiB; size <= 22 * kMiB; size += 2 * kMiB) {
      AllocIn(pool, q2, size);
    }
  }
  EXPECT_LE(Entries("/proc/self/task"), before + 4);
}

TEST_P(Resources, ATrimGivesBackTheRecordsOfABurstOfBlocks) {
  const auto held = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const Buffer survivor = BufferOf(Filled(16, 3));
  std::vector<Buffer> buffers(200'000);
  const size_t before = held();
  for (Buffer &buffer : buffers) {
    buffer = Alloc(q1, 16);
  }
  buffers.clear();
  const size_t kept = held();
  TrimTo(tl_device_pool(device), 0);
  EXPECT_LE(held(), before + (std::max(kept, before) - before) / 4 + kMiB);
  EXPECT_BYTES(Read(BufferOf(Read(survivor))), Filled(16, 3));
}

TEST_P(Resources, PendingBlocksAreFreedAsEachOfManyQueuesFinishes) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  std::vector<Queue> queues(12);
  std::list<Hold> holds;
  for (Queue &queue : queues) {
    queue = MakeQueue(device);
    const Buffer buffer = AllocIn(pool, q1, kUnit);
    holds.emplace_back(queue);
    Submit(queue, NewList().Fill(buffer, 1));
  }
  for (size_t left = queues.size(); left > 0; --left) {
    EXPECT_EQ(StatsOf(pool).pending_bytes, left * kUnit);
    EXPECT_EQ(StatsOf(pool).pending_bytes, left * kUnit);
    holds.pop_front();
    Finish(queues[queues.size() - left]);
  }
  EXPECT_EQ(StatsOf(pool).pending_bytes, 0U);
}

TEST_P(Resources, ABurstOfHandlesGivesItsMemoryBack) {
  const auto held = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const Buffer buffer = Alloc(q1, 16);
  std::vector<Buffer> views(200'000);
  const size_t before = held();
  for (Buffer &view : views) {
    view = ViewOf(buffer, 0, 4);
  }
  const size_t most = held();
  if (most <= before) {
    GTEST_SKIP() << "a sanitizer's malloc keeps no such count";
  }
  views.clear();
  EXPECT_LT(held(), before + (most - before) / 8);
}

TEST_P(Resources, ASignalAllocatesNoMoreAmongTenTimesAsMany) {
  uint64_t value = 0;
  const auto allocations_each = [&](uint64_t count) {
    Hold hold(q1);
    shim_watch_allocations(0);
    for (const uint64_t end = value + count; value < end;) {
      Submit(q1, nullptr, {}, {{s, ++value}});
      REQUIRE_OK(tl_semaphore_notify(s, value, CountCall, &calls));
    }
    shim_unwatch_allocations();
    return shim_allocation_count() / count;
  };
  const uint64_t few = allocations_each(100);
  EXPECT_LE(allocations_each(1000), few + 1);
  EXPECT_TRUE(Eventually([&] { return calls == 1100; }));
}

TEST_P(Resources, AParkedSubmissionWithOneWaitAndOneSignalIsOneAllocation) {
  shim_watch_allocations(0);
  for (uint64_t value = 1; value <= 100; ++value) {
    Submit(q1, nullptr, {{s, value}}, {{s, value + 1}});
  }
  shim_unwatch_allocations();
  EXPECT_LE(shim_allocation_count(), 100U);
  Signal(s, 1);
  EXPECT_OK(tl_semaphore_wait(s, 101, kTimeout));
}

}  // namespace
}  // namespace tl::test
