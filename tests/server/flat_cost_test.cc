// A call takes about as many steps among ten times as many objects. A step is a lock, a move in a
// tree or a heap, or a poll, on the calling thread.
#include <functional>
#include <list>

#include "tests/support/elastic.h"

namespace {
thread_local uint64_t steps;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's --wrap.
#define COUNT_CALLS(result, name, parameters, arguments) \
  extern "C" result __real_##name parameters;            \
  extern "C" result __wrap_##name parameters {           \
    ++steps;                                             \
    return __real_##name arguments;                      \
  }
COUNT_CALLS(void, tl_count_lock_slowly, (int change), (change))
COUNT_CALLS(void *, tl_tree_next, (void *node, uint32_t least), (node, least))
COUNT_CALLS(void *, tl_tree_first_from, (void *tree, uint64_t key), (tree, key))
COUNT_CALLS(void, tl_tree_insert, (void *tree, void *node), (tree, node))
COUNT_CALLS(void, tl_min_heap_insert, (void *heap, void *node), (heap, node))
COUNT_CALLS(bool, tl_fences_poll, (void *fences, void *busy), (fences, busy))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

namespace tl::test {
namespace {

class FlatCosts : public DeviceTest {
 protected:
  FlatCosts() {
    machine.schedule = TL_EMULATOR_EAGER;
    machine.memory_bytes = 64 * (1024 * kMiB);
  }

  // The first call may catch up with what came before it.
  static uint64_t StepsOf(const std::function<void()> &call) {
    call();
    steps = 0;
    for (int i = 0; i < 20; ++i) {
      call();
    }
    return steps;
  }

  static void ExpectFlat(size_t few, const std::function<uint64_t(size_t)> &steps_among) {
    const uint64_t among_few = steps_among(few);
    EXPECT_GT(among_few, 0U);
    EXPECT_LE(steps_among(10 * few), 2 * among_few);
  }
};
TL_INSTANTIATE(FlatCosts, kOnEmulator | kAsync);

TEST_P(FlatCosts, AnElasticMissAmongSlabs) {
  ExpectFlat(100, [&](size_t count) {
    const Pool pool = NewElasticPool(device);
    std::vector<Buffer> buffers(2 * count);
    for (Buffer &buffer : buffers) {
      buffer = AllocIn(pool, q1, kPage);
    }
    for (size_t i = 0; i < buffers.size(); i += 2) {
      buffers[i].reset();
    }
    EXPECT_EQ(TrimTo(pool, 0), count * kPage);
    return StepsOf([&] { buffers.push_back(AllocIn(pool, q1, 2 * kPage)); });
  });
}

TEST_P(FlatCosts, GrowthAmongPagesThatABusyQueueHasFreed) {
  for (const bool at_the_limit : {false, true}) {
    ExpectFlat(150, [&](size_t count) {
      const Pool pool = NewElasticPool(device, at_the_limit ? count : 0);
      std::vector<Buffer> buffers(count);
      for (Buffer &buffer : buffers) {
        buffer = Growable(pool, q2, kPage, kPage);
      }
      Hold hold(q2);
      buffers.clear();
      // At the limit, this leaves stale mappings behind.
      const Buffer half = Growable(pool, q1, count * kPage, count / 2 * kPage);
      return StepsOf([&] { buffers.push_back(Growable(pool, q1, kPage, kPage)); });
    });
  }
}

TEST_P(FlatCosts, AMissAndStatisticsAmongIdleQueues) {
  for (const uint32_t flags : {0U, uint32_t{TL_POOL_ELASTIC}}) {
    ExpectFlat(15, [&](size_t count) {
      const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_DEVICE, flags);
      std::vector<Queue> queues(count);
      std::vector<Buffer> buffers;
      for (Queue &queue : queues) {
        queue = MakeQueue(device);
        buffers.push_back(AllocIn(pool, queue, 20 * kMiB));
        AllocIn(pool, queue, kUnit);
      }
      EXPECT_TRUE(Eventually([] { return Ledger().queued_operations == 0; }));
      const uint64_t counted = StepsOf([&] {
        buffers.push_back(AllocIn(pool, q1, 20 * kMiB));
        EXPECT_EQ(StatsOf(pool).live_bytes, buffers.size() * 20 * kMiB);
      });
      buffers.clear();
      EXPECT_EQ(StatsOf(pool).live_bytes, 0U);
      return counted;
    });
  }
}

TEST_P(FlatCosts, StatisticsAfterATrimAmongIdleQueues) {
  ExpectFlat(15, [&](size_t count) {
    const Pool pool = NewElasticPool(device);
    std::vector<Queue> queues(count);
    std::vector<Buffer> buffers;
    for (Queue &queue : queues) {
      queue = MakeQueue(device);
      buffers.push_back(AllocIn(pool, queue, kPage));
    }
    buffers.clear();
    EXPECT_EQ(TrimTo(pool, 0), count * kPage);
    return StepsOf([&] { EXPECT_EQ(StatsOf(pool).slab_bytes, 0U); });
  });
}

TEST_P(FlatCosts, CollectingOneBlockAmongPendingOnes) {
  ExpectFlat(200, [&](size_t count) {
    const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
    Hold hold(q2);
    for (size_t i = 0; i < count; ++i) {
      REQUIRE_OK(tl_buffer_declare_use(AllocIn(pool, q1, kUnit), q2));
    }
    {
      Hold brief(q1);
      Submit(q1, NewList().Fill(AllocIn(pool, q1, kUnit), 0));
      EXPECT_EQ(StatsOf(pool).pending_bytes, (count + 1) * kUnit);
    }
    Finish(q1);
    steps = 0;
    EXPECT_EQ(StatsOf(pool).pending_bytes, count * kUnit);
    return steps;
  });
}

TEST_P(FlatCosts, ACancelInTheMiddleOfOneSemaphoresSignals) {
  ExpectFlat(200, [&](size_t count) {
    const Semaphore gate = MakeSemaphore(device), done = MakeSemaphore(device);
    for (uint64_t i = 1; i <= count; ++i) {
      Submit(q1, nullptr, {{gate, 1}}, {{done, i}});
    }
    uint64_t value = count / 2;
    const uint64_t counted = StepsOf([&] { EXPECT_OK(tl_queue_cancel(q1, {done, ++value})); });
    EXPECT_STATUS(tl_queue_cancel(q1, {done, value}), TL_INVALID_STATE);
    EXPECT_STATUS(tl_queue_cancel(q2, {done, 1}), TL_INVALID_STATE);
    Signal(gate, 1);
    Finish(q1);
    return counted;
  });
}

TEST_P(FlatCosts, AQueryAmongTheSignalsOfManyQueues) {
  ExpectFlat(200, [&](size_t count) {
    const Semaphore done = MakeSemaphore(device);
    std::vector<Queue> queues(20);
    std::list<Hold> holds;
    for (Queue &queue : queues) {
      queue = MakeQueue(device);
      holds.emplace_back(queue);
    }
    // The values fall, so that the oldest signal of each queue is its highest.
    for (size_t i = 0; i < count; ++i) {
      Submit(queues[i % queues.size()], nullptr, {}, {{done, count - i}});
    }
    const uint64_t counted = StepsOf([&] { EXPECT_EQ(Value(done), 0U); });
    holds.pop_back();
    Wait(done, count - (queues.size() - 1));
    EXPECT_STATUS(tl_semaphore_wait(done, count - (queues.size() - 2), 0), TL_TIMEOUT);
    holds.clear();
    Wait(done, count);
    return counted;
  });
}

// A wait that took too low a signal would need no stream wait, and after too high a one the next
// would need none.
TEST_P(FlatCosts, WaitsFindTheirSignalsAnywhereAmongThousandsInFlight) {
  constexpr uint64_t kSignals = 4000;
  Hold hold(q1);
  for (uint64_t value = 1; value <= kSignals; ++value) {
    Submit(q1, nullptr, {}, {{s, value}});
  }
  const Queue waiter = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  uint64_t expected = 0;
  for (uint64_t value = 1; value < kSignals; value += 20 + random.Below(100)) {
    // A jump to some other place, which takes the next search far from the last.
    EXPECT_STATUS(tl_semaphore_wait(s, 1 + random.Below(kSignals), 0), TL_TIMEOUT);
    Submit(waiter, nullptr, {{s, value}});
    EXPECT_EQ(Counters(waiter).stream_waits, ++expected);
  }
  hold.Release();
  Finish(waiter);
}

}  // namespace
}  // namespace tl::test
