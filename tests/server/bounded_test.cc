// Resources follow what is live, one queue never stops another, and a passing failure passes.
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <list>
#include <thread>

#include "tests/server/capture.h"
#include "tests/shim/sweep/shim.h"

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

ptrdiff_t Entries(const char *folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

void CountCall(void *calls, tl_status status, const char *) {
  *static_cast<std::atomic<uint64_t> *>(calls) += status == TL_OK;
}

class Bounded : public DeviceTest {
 protected:
  Bounded() { machine.schedule = TL_EMULATOR_EAGER; }
  std::atomic<uint64_t> calls = 0;
};
TL_INSTANTIATE(Bounded, kOnEmulator | kAsync);

TEST_P(Bounded, RequestsInFlightNeedAHandfulOfThreads) {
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

TEST_P(Bounded, SoDoThoseOfManyDevicesOnSeveralGpus) {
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

TEST_P(Bounded, DescriptorsThatTheCallerClosesDoNotPileUp) {
  const ptrdiff_t before = Entries("/proc/self/fd");
  for (int i = 0; i < 3000; ++i) {
    int descriptor = -1;
    ASSERT_OK(tl_semaphore_open_fd(s, 1, &descriptor));
    close(descriptor);
  }
  EXPECT_LE(Entries("/proc/self/fd"), before + 64);
}

TEST_P(Bounded, NorDoThoseOfManySemaphores) {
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

TEST_P(Bounded, AQueueThatIsReleasedWhileBusyGivesItsStreamBackByItself) {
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

TEST_P(Bounded, ManyQueuesTransfersShareAFewThreads) {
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

TEST_P(Bounded, EveryWayOfReleasingAQueueGivesItsStreamBack) {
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

TEST_P(Bounded, ReleasedPoolsHoldLittle) {
  for (int i = 0; i < 1000; ++i) {
    AllocIn(i % 2 ? NewPool(device) : NewElasticPool(device), q1, kMiB);
  }
  EXPECT_LE(Ledger().peak_allocated_bytes, 512 * kMiB);
  EXPECT_TRUE(Eventually([] { return Ledger().reserved_bytes == 0; }));
}

TEST_P(Bounded, NorDoTheyPileUpBehindShortStepsOrWaitForAQueueThatStands) {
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

TEST_P(Bounded, APoolWhoseSizesKeepChangingHoldsAboutTwiceItsPeak) {
  for (const tl_memory_kind kind :
       {TL_MEMORY_DEVICE, TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST}) {
    const Pool pool = NewPool(device, 0, nullptr, kind);
    for (uint64_t size = 20 * kMiB; size <= 60 * kMiB; size += 2 * kMiB) {
      AllocIn(pool, q1, size);
    }
    EXPECT_TRUE(Eventually([&] { return StatsOf(pool).slab_bytes <= 128 * kMiB; })) << kind;
  }
}

TEST_P(Bounded, SoDoesOneThatCannotFreeBehindABusyDevice) {
  for (const tl_memory_kind kind : {TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST}) {
    const Pool pool = NewPool(device, 0, nullptr, kind);
    Hold hold(q1);
    Submit(q1, NewList().Slow());
    for (uint64_t size = 18 * kMiB; size <= 80 * kMiB; size += 2 * kMiB) {
      AllocIn(pool, q2, size);
    }
    EXPECT_LE(StatsOf(pool).slab_bytes, 3 * (80 * kMiB)) << kind;
  }
}

void ExpectBoundWhileQueuesTakeTurns(tl_device *device, const std::vector<Queue> &queues,
                                     size_t buffers = 1) {
  const std::pair<tl_memory_kind, uint32_t> kinds[] = {
      {TL_MEMORY_DEVICE, 0},
      {TL_MEMORY_HOST_SHARED, 0},
      {TL_MEMORY_PINNED_HOST, 0},
      {TL_MEMORY_DEVICE, TL_POOL_ELASTIC},
      {TL_MEMORY_DEVICE, TL_POOL_ELASTIC | TL_POOL_SOFT_LIMIT}};
  for (const auto &kind : kinds) {
    // On a busy host an idle stream may not pass an event in time, so a pool gets further tries.
    EXPECT_TRUE(Eventually([&] {
      const Pool pool = NewPool(device, 0, nullptr, kind.first, kind.second);
      for (size_t turn = 0; turn < 3 * queues.size(); ++turn) {
        const Queue &queue = queues[turn % queues.size()];
        const uint64_t size = (20 + turn * 7 % 20) * kMiB + turn * kUnit;
        const Buffer buffer = AllocIn(pool, queue, size);
        std::vector<Buffer> more(buffers - 1);
        for (Buffer &each : more) {
          each = AllocIn(pool, queue, size);
        }
        Execute(queue, List(device).Fill(ViewOf(buffer, 0, 16), 1));
      }
      return StatsOf(pool).reserved_bytes <= 3 * buffers * (40 * kMiB);
    })) << "kind "
        << kind.first << ", flags " << kind.second;
  }
}

TEST_P(Bounded, SoDoesOneWhoseQueuesTakeTurns) {
  std::vector<Queue> queues(8), wrapped(8);
  for (size_t i = 0; i < queues.size(); ++i) {
    queues[i] = MakeQueue(device);
  }
  ExpectBoundWhileQueuesTakeTurns(device, queues);
  ExpectBoundWhileQueuesTakeTurns(device, queues, 5);
  for (size_t i = 0; i < queues.size(); ++i) {
    ASSERT_OK(tl_queue_wrap(device, tl_queue_native_stream(queues[i]), nullptr, wrapped[i].out()));
  }
  ExpectBoundWhileQueuesTakeTurns(device, wrapped);
}

// Queues borrow each other's pinned blocks, and each burst repeats its size.
TEST_P(Bounded, SoDoesANewOneWhoseQueuesTakeTurnsWithBurstsOfOneSize) {
  std::vector<Queue> queues(6);
  for (Queue &queue : queues) {
    queue = MakeQueue(device);
  }
  // A host so busy that a free seems stalled gets further tries.
  EXPECT_TRUE(Eventually([&] {
    const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
    for (size_t turn = 0; turn < 3 * queues.size(); ++turn) {
      const uint64_t size = (kMiB / 2 << turn % 4) - turn * kUnit;
      std::vector<Buffer> burst(32 * kMiB / size);
      for (Buffer &buffer : burst) {
        buffer = AllocIn(pool, queues[turn % queues.size()], size);
      }
    }
    return StatsOf(pool).peak_slab_bytes <= 3 * (32 * kMiB);
  }));
}

// A miss records an event on each queue whose memory it wants, and a held stream passes none.
TEST_P(Bounded, IdleQueuesThatWereSlowToAnswerDoNotRaiseAPoolsBound) {
  const Pool pool = NewPool(device);
  std::vector<Queue> queues(4);
  std::list<Hold> holds;
  for (Queue &queue : queues) {
    queue = MakeQueue(device);
    AllocIn(pool, queue, 32 * kMiB);
    holds.emplace_back(queue);
  }
  uint64_t size = 16 * kMiB;
  while (size < 30 * kMiB) {
    AllocIn(pool, q2, size += 2 * kMiB);
  }
  holds.clear();
  EXPECT_TRUE(Eventually([&] {
    AllocIn(pool, q2, size += kUnit);
    return StatsOf(pool).slab_bytes <= 3 * (32 * kMiB);
  }));
}

TEST_P(Bounded, ButQueuesThatTakeTurnsWithTheSameSizesBecomeWarm) {
  std::vector<Queue> queues(8);
  for (Queue &queue : queues) {
    queue = MakeQueue(device);
  }
  uint64_t calls_before = 0;
  for (int pass = 0; pass < 6; ++pass) {
    calls_before = tl_emulator_call_count(nullptr);
    for (size_t i = 0; i < queues.size(); ++i) {
      Alloc(queues[i], (20 + i) * kMiB);
    }
  }
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls_before);
}

// A held stream passes no event, as if the caller had put work of its own on it.
TEST_P(Bounded, NoQueueWaitsForTheIdleMemoryOfOneThatIsBusyOrOnlySeemsIdle) {
  for (const bool counted : {false, true}) {
    for (const Pool &pool : {NewPool(device), NewElasticPool(device, 0, TL_POOL_SOFT_LIMIT)}) {
      const Queue third = MakeQueue(device);
      Execute(q1, NewList().Fill(ViewOf(AllocIn(pool, q1, 64 * kMiB), 0, 16), 1));
      Execute(third, NewList().Fill(ViewOf(AllocIn(pool, third, 63 * kMiB), 0, 16), 1));
      Hold first_hold(q1), third_hold(third);
      if (counted) {
        Submit(q1, NewList().Slow());
      }
      for (uint64_t size = 34 * kMiB; size <= 60 * kMiB; size += 4 * kMiB) {
        Execute(q2, NewList().Fill(ViewOf(AllocIn(pool, q2, size), 0, 16), 2));
      }
      EXPECT_GE(StatsOf(pool).slab_bytes, (64 + 58) * kMiB);
    }
  }
}

// The first queue's pages become spare where they lie, which is where later slabs would be placed.
TEST_P(Bounded, NorIsASlabPlacedOverPagesThatSuchAQueueMayStillUse) {
  const Queue queues[] = {MakeQueue(device), MakeQueue(device), MakeQueue(device)};
  for (uint64_t pages = 3; pages < 14; ++pages) {
    const Pool pool = NewElasticPool(device, 0, TL_POOL_SOFT_LIMIT);
    AllocIn(pool, q1, 5 * kPage);
    Finish(q1);
    const Hold hold(q1);
    const uint64_t waits = tl_emulator_call_count("cuStreamWaitEvent");
    const Buffer buffers[] = {AllocIn(pool, queues[0], pages * kPage - kPage / 2),
                              AllocIn(pool, queues[1], (pages + 1) * kPage),
                              AllocIn(pool, queues[2], kUnit), AllocIn(pool, queues[2], 9 * kPage)};
    EXPECT_EQ(tl_emulator_call_count("cuStreamWaitEvent"), waits) << pages;
  }
}

TEST_P(Bounded, PoolsThatShedBehindABusyDeviceShareOneThread) {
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

TEST_P(Bounded, ACleanUpThatWaitsForABusyQueueHoldsNoOtherBack) {
  const Buffer memory = BufferOf(Filled(64, 0));
  const auto import = [&](uint64_t offset) {
    auto range = Sized<tl_import>();
    range.kind = TL_MEMORY_IMPORTED_DEVICE;
    range.pointer = reinterpret_cast<void *>(Address(memory) + offset);
    range.size = 16;
    range.release = [](void *count) { ++*static_cast<std::atomic<uint64_t> *>(count); };
    range.release_data = &calls;
    Buffer buffer;
    REQUIRE_OK(tl_buffer_import(device, &range, buffer.out()));
    return buffer;
  };
  Hold hold(q1);
  Submit(q1, NewList().Fill(import(0), 1).Fill(AllocIn(NewPool(device), q1, 16), 1));
  for (int i = 0; i < 40; ++i) {
    Execute(q2, NewList().Fill(import(32), 2).Fill(AllocIn(NewElasticPool(device), q2, 16), 2));
  }
  EXPECT_TRUE(Eventually([&] { return calls == 40 && Ledger().reservations == 0; }));
  hold.Release();
  EXPECT_TRUE(Eventually([&] { return calls == 41; }));
}

TEST_P(Bounded, ATrimGivesBackTheRecordsOfABurstOfBlocks) {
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

TEST_P(Bounded, PendingBlocksAreFreedAsEachOfManyQueuesFinishes) {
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

TEST_P(Bounded, ABurstOfHandlesGivesItsMemoryBack) {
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

TEST_P(Bounded, ASignalAllocatesNoMoreAmongTenTimesAsMany) {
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

TEST_P(Bounded, AParkedSubmissionWithOneWaitAndOneSignalIsOneAllocation) {
  shim_watch_allocations(0);
  for (uint64_t value = 1; value <= 100; ++value) {
    Submit(q1, nullptr, {{s, value}}, {{s, value + 1}});
  }
  shim_unwatch_allocations();
  EXPECT_LE(shim_allocation_count(), 100U);
  Signal(s, 1);
  EXPECT_OK(tl_semaphore_wait(s, 101, kTimeout));
}

TEST_P(Bounded, AFullStreamStopsNoOtherQueuesAlloc) {
  Buffer shared = BufferOf(Filled(16, 0));
  List filler = NewList();
  Execute(q2, filler.Fill(Alloc(q2, 16), 0));
  Hold hold(q2);
  Submit(q2, NewList().Fill(shared, 1));
  shared.reset();
  std::atomic<bool> stop = false;
  std::thread submitter([&] {
    while (!stop) {
      Submit(q2, filler);
    }
  });
  EXPECT_OK(tl_emulator_await_blocked(1, kTimeout));
  EXPECT_OK(tl_queue_alloc(q1, nullptr, 8 * kMiB, shared.out()));
  stop = true;
  hold.Release();
  submitter.join();
}

TEST_P(Bounded, AnAllocNeverShedsItselfWhileNoThreadCanStart) {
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

TEST_P(Bounded, WorkSucceedsWhileNoThreadCanStart) {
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

TEST_P(Bounded, TransfersSucceedWhenPinningIsRefusedAndPinAgainLater) {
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

TEST_P(Bounded, UploadsThatAListHoldsLeaveRoomForSmallDownloads) {
  options.pinned_limit = 16 * kMiB;
  Reopen();
  const Bytes sent(64 * kKiB);
  const Buffer x = BufferOf(sent);
  List hoard = NewList();
  for (int i = 0; i < 256; ++i) {
    hoard.Upload(x, sent);
  }
  const uint64_t parked = Counters(q1).parked;
  std::vector<Bytes> seen(100);
  Hold hold(q1);
  for (Bytes &each : seen) {
    Submit(q1, NewList().Download(each, ViewOf(x, 0, kKiB)));
  }
  EXPECT_EQ(Counters(q1).parked, parked);
  hold.Release();
  Finish(q1);
}

TEST_P(Bounded, TransfersThatStallWithEveryChunkStopNoOther) {
  options.pinned_limit = kMiB;  // Twelve chunks, of which a list takes half.
  Reopen();
  const Bytes sent = random.Data(kMiB);
  const Buffer x = Alloc(q1, sent.size());
  List hoard = NewList();
  hoard.Upload(ViewOf(x, 0, 6 * (64 * kKiB)), Bytes(6 * (64 * kKiB)));
  std::vector<Queue> queues(6);
  std::vector<Bytes> seen(queues.size());
  std::list<Hold> holds;
  for (size_t i = 0; i < queues.size(); ++i) {
    queues[i] = MakeQueue(device);
    const uint64_t copies = tl_emulator_call_count("cuMemcpyDtoHAsync");
    Submit(queues[i], NewList().Download(seen[i], Alloc(queues[i], 32 * kMiB)));
    ASSERT_TRUE(Eventually([&] { return tl_emulator_call_count("cuMemcpyDtoHAsync") > copies; }));
    holds.emplace_back(queues[i]);
  }
  EXPECT_OK(TrySubmit(q1, NewList().UploadBorrowed(x, sent)));
  EXPECT_OK(tl_queue_finish(q1, kTimeout));
  holds.clear();
  for (const Queue &queue : queues) {
    Finish(queue);
  }
  EXPECT_BYTES(Read(x), sent);
}

class BesideACapture : public CaptureTest {
 protected:
  BesideACapture() { machine.memory_bytes = 256 * kMiB; }
};
TL_INSTANTIATE(BesideACapture, kOnEmulator);

// The new queue gets the released one's lane, and with it a heap that has the pool's only page.
TEST_P(BesideACapture, MemoryThatAnEarlierQueueOfItsLaneLeftStaysInReach) {
  for (const bool lends : {false, true}) {
    const Pool pool = NewElasticPool(device, 1);
    Queue queue = MakeQueue(device), heir;
    Buffer kept = AllocIn(pool, queue, 16);
    Execute(queue, NewList().Fill(kept, 1));
    queue.reset();
    void *const own = stream;
    if (lends) {
      queue = MakeQueue(device);
      stream = tl_queue_native_stream(queue);
    }
    ASSERT_OK(tl_queue_wrap(device, stream, nullptr, heir.out()));
    Capture([&] {
      for (uint8_t round = 0; round < 3; ++round) {
        const Buffer x = AllocIn(pool, q1, 16);
        Submit(q1, NewList().Fill(x, round));
        EXPECT_BYTES(Read(x), Filled(16, round));
      }
    });
    stream = own;
  }
}

TEST_P(BesideACapture, SoDoPagesThatItsStreamGaveAwayJustBefore) {
  for (int round = 0; round < 50; ++round) {
    const Pool pool = NewElasticPool(device, 8, TL_POOL_SOFT_LIMIT);
    const Buffer small = AllocIn(pool, q1, kUnit);
    AllocIn(pool, wrapped, 4 * kPage);
    const Buffer taken = AllocIn(pool, q1, 2 * kPage);
    Capture([&] { AllocIn(pool, wrapped, 3 * kPage); });
  }
}

TEST_P(BesideACapture, AFullDeviceRefusesAnAllocAndDoesNotHang) {
  Pool pool = NewPool(device);
  AllocIn(pool, wrapped, 100 * kMiB);
  const Buffer most = Alloc(q1, 100 * kMiB);
  Capture([&] {
    pool.reset();
    EXPECT_STATUS(tl_queue_alloc(q1, nullptr, 200 * kMiB, Buffer().out()), TL_OUT_OF_MEMORY);
  });
  EXPECT_TRUE(
      Eventually([&] { return tl_queue_alloc(q1, nullptr, 100 * kMiB, Buffer().out()) == TL_OK; }));
}

}  // namespace
}  // namespace tl::test
