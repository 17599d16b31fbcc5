// A pool holds about twice its peak, and makes no queue wait for that.
#include <list>

#include "tests/server/bounded.h"

namespace tl::test {
namespace {

TEST_P(Resources, APoolWhoseSizesKeepChangingHoldsAboutTwiceItsPeak) {
  for (const tl_memory_kind kind :
       {TL_MEMORY_DEVICE, TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST}) {
    const Pool pool = NewPool(device, 0, nullptr, kind);
    for (uint64_t size = 20 * kMiB; size <= 60 * kMiB; size += 2 * kMiB) {
      AllocIn(pool, q1, size);
    }
    EXPECT_TRUE(Eventually([&] { return StatsOf(pool).slab_bytes <= 128 * kMiB; })) << kind;
  }
}

TEST_P(Resources, SoDoesOneThatCannotFreeBehindABusyDevice) {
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

TEST_P(Resources, SoDoesOneWhoseQueuesTakeTurns) {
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
TEST_P(Resources, SoDoesANewOneWhoseQueuesTakeTurnsWithBurstsOfOneSize) {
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

uint64_t SlabsTaken() {
  return tl_emulator_call_count("cuMemAllocFromPoolAsync") + tl_emulator_call_count("cuMemAlloc");
}

// The sizes repeat, so each queue keeps its memory.
TEST_P(Resources, QueuesThatNeedLittleDoNotEachKeepALargeSharedSlab) {
  for (const uint64_t size : {kMiB + kUnit, 4 * kMiB, 10 * kMiB}) {
    const Pool pool = NewPool(device);
    std::vector<Queue> queues(8);
    for (Queue &queue : queues) {
      queue = MakeQueue(device);
      AllocIn(pool, queue, size);
    }
    EXPECT_LE(StatsOf(pool).peak_slab_bytes, 32 * kMiB + 2 * queues.size() * size) << size;
    const uint64_t before = SlabsTaken();
    for (const Queue &queue : queues) {
      AllocIn(pool, queue, size);
    }
    EXPECT_EQ(SlabsTaken(), before) << size;
  }
}

TEST_P(Resources, ButSuchAQueuesSlabsGrowWithItsNeeds) {
  const Pool pool = NewPool(device);
  const Buffer first = AllocIn(pool, q1, 2 * kMiB);
  const uint64_t before = SlabsTaken();
  std::vector<Buffer> buffers(64);
  for (Buffer &buffer : buffers) {
    buffer = AllocIn(pool, q2, 2 * kMiB);
  }
  EXPECT_GE(SlabsTaken() - before, 3u);
  EXPECT_LE(SlabsTaken() - before, 8u);
}

TEST_P(Resources, AFewSmallSlabsLeaveIdleOnesAloneButManyReplaceThem) {
  if (!mode().pools) {
    GTEST_SKIP() << "slabs from cuMemAlloc are kept up to twice the peak";
  }
  const Pool pool = NewPool(device);
  std::vector<Buffer> buffers(32);
  for (Buffer &buffer : buffers) {
    buffer = AllocIn(pool, q1, 16 * kMiB);
  }
  const uint64_t peak = StatsOf(pool).slab_bytes;
  buffers.clear();
  for (uint64_t live = kMiB; live <= peak; live += kMiB) {
    buffers.push_back(AllocIn(pool, q1, kMiB));
    EXPECT_TRUE(live > 8 * kMiB || StatsOf(pool).slab_bytes > peak) << live;
  }
  EXPECT_LE(StatsOf(pool).peak_slab_bytes, peak + 16 * kMiB);
}

TEST_P(Resources, AndInAFullPoolOneDoesSoRatherThanWaitForAnotherQueue) {
  if (!mode().pools) {
    GTEST_SKIP() << "freeing a slab from cuMemAlloc waits for every queue";
  }
  const Pool pool = NewPool(device, 128 * kMiB);
  const Buffer others = AllocIn(pool, q2, kUnit);
  AllocIn(pool, q1, 126 * kMiB);
  Finish(q1);
  const Hold hold(q2);
  Execute(q1, NewList().Fill(AllocIn(pool, q1, kUnit), 0));
  EXPECT_EQ(StatsOf(pool).slab_bytes, 4 * kMiB);
}

// A real driver's pool could not give a smaller one back while the small block lives.
TEST_P(Resources, APoolsFirstSharedSlabIsWhole) {
  const Pool pool = NewPool(device);
  const Buffer small = AllocIn(pool, q1, kUnit), medium = AllocIn(pool, q2, 3 * kMiB);
  EXPECT_EQ(StatsOf(pool).slab_bytes, (mode().pools ? 34 : 6) * kMiB);
}

// A miss records an event on each queue whose memory it wants, and a held stream passes none.
TEST_P(Resources, IdleQueuesThatWereSlowToAnswerDoNotRaiseAPoolsBound) {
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

TEST_P(Resources, ButQueuesThatTakeTurnsWithTheSameSizesBecomeWarm) {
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
TEST_P(Resources, NoQueueWaitsForTheIdleMemoryOfOneThatIsBusyOrOnlySeemsIdle) {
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
TEST_P(Resources, NorIsASlabPlacedOverPagesThatSuchAQueueMayStillUse) {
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

}  // namespace
}  // namespace tl::test
