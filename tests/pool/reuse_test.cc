// Reuse and lifetime across queues and threads, and the pool's invariants under random use.
#include <map>
#include <thread>

#include "tests/shim/pool/shim.h"
#include "tests/support/pools.h"

namespace tl::test {
namespace {

constexpr int kThreads = 4;

template <typename Body>
void OnThreads(const Body &body) {
  std::thread threads[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    threads[i] = std::thread([&body, i] { EXPECT_NO_THROW(body(i)); });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
}

TL_SUITE(WarmPool, kOnEmulator);

TEST_P(WarmPool, MakesNoDriverCallFromAnyThread) {
  Queue queues[kThreads];
  for (Queue &queue : queues) {
    queue = MakeQueue(device);
  }
  const auto churn = [&](int thread, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const Buffer small = Alloc(queues[thread], 100), dropped = Alloc(queues[thread], 3 * kMiB);
      const Buffer large = Alloc(queues[thread], 40 * kMiB);
      Free(queues[thread], small);
      Free(queues[thread], large);
    }
  };
  OnThreads([&](int thread) { churn(thread, 2); });
  const uint64_t calls = tl_emulator_call_count(nullptr);
  OnThreads([&](int thread) { churn(thread, 300); });
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
}

TEST_P(WarmPool, KeepsItsSlabsWhileTwoOtherQueuesGrowAtOnce) {
  const Queue warm = MakeQueue(device);
  Alloc(warm, 40 * kMiB);
  std::function<void()> grow = [&] { std::thread([&] { Alloc(q2, 2 * kMiB); }).join(); };
  shim_pool_interrupt_fetch(
      tl_device_pool(device), [](void *work) { (*static_cast<decltype(grow) *>(work))(); }, &grow);
  Alloc(q1, 200 * kMiB);
  EXPECT_GE(Stats(device).slab_bytes, 242 * kMiB);
}

TL_SUITE(Pools, kEveryMode);

// Each thread drops a buffer of q1 that its own queue is still reading, and overwrites a new one.
TEST_P(Pools, ABufferMayBeUsedOnAnyQueueAndReleasedOnAnyThread) {
  constexpr uint64_t kSize = 512;
  const Pool pool = NewPool(device, kThreads * kSize);
  Buffer sources[kThreads], copies[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    sources[i] = AllocIn(pool, q1, kSize);
    copies[i] = Alloc(q1, kSize);
    Submit(q1, NewList().Fill(sources[i], i));
  }
  Submit(q1, nullptr, {}, {{s, 1}});
  OnThreads([&](int i) {
    const Queue queue = MakeQueue(device);
    Submit(queue, NewList().Slow().Copy(copies[i], sources[i]), {{s, 1}});
    sources[i].reset();
    sources[i] = AllocIn(pool, q2, kSize);
    Submit(q2, NewList().Fill(sources[i], 0xff));
    Finish(queue);
  });
  for (int i = 0; i < kThreads; ++i) {
    EXPECT_BYTES(Read(copies[i]), Filled(kSize, i));
  }
}

TEST_P(Pools, AReleasedQueuesIdleMemoryServesTheOthers) {
  const Pool pool = NewPool(device, 24 * kMiB);
  for (const uint64_t size : {kMiB / 2, 24 * kMiB, 3 * kMiB, 12 * kMiB}) {
    const Queue queue = MakeQueue(device);
    std::vector<Buffer> blocks(24 * kMiB / size);
    for (Buffer &block : blocks) {
      block = AllocIn(pool, queue, size);
    }
    Submit(queue, NewList().Slow().Fill(ViewOf(blocks[0], 0, 16), 1));
    EXPECT_EQ(StatsOf(pool).live_bytes, 24 * kMiB);
  }
}

TEST_P(Pools, ARetainedPoolOutlivesItsFirstReference) {
  Pool first = NewPool(device), second;
  tl_pool_retain(*second.out() = first);
  first = {};
  const Buffer x = AllocIn(second, q1, 1);
  EXPECT_EQ(StatsOf(second).live_bytes, kUnit);
}

TEST_P(Pools, BuffersAndParkedAllocsOutliveTheirPoolsHandle) {
  Pool pool = NewPool(device);
  const Bytes data = random.Data(300);
  const Buffer x = AllocIn(pool, q1, data.size());
  Buffer y;
  List list = NewList();
  ASSERT_OK(tl_list_alloc(list, pool, data.size(), y.out()));
  Submit(q2, list.Copy(y, x), {{s, 1}}, {{t, 1}});
  list.reset();
  pool.reset();
  Write(x, data);
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_BYTES(Read(y), data);
}

class RandomPool : public DeviceTest {
 protected:
  struct Block {
    Buffer buffer;
    tl_queue *queue;
    uint8_t tag;
  };

  void Add(tl_queue *queue) {
    const uint64_t size = random.Between(1, uint64_t{1} << random.Between(4, 26));
    Block block = {{}, queue, static_cast<uint8_t>(random.Next())};
    const tl_status status = tl_queue_alloc(queue, pool, size, block.buffer.out());
    if (status != TL_OK) {
      ASSERT_EQ(status, TL_OUT_OF_MEMORY);
      ASSERT_GT(StatsOf(pool).slab_bytes + Aligned(size), StatsOf(pool).budget_bytes);
      return;
    }
    const uint64_t address = Address(block.buffer);
    ASSERT_EQ(address % kUnit, 0U);
    const auto next = live.lower_bound(address);
    ASSERT_TRUE(next == live.end() || address + size <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + tl_buffer_size(std::prev(next)->second.buffer) <= address);
    Submit(queue, NewList().Fill(ViewOf(block.buffer, 0, 1), block.tag));
    live.emplace(address, std::move(block));
    live_bytes += Aligned(size);
  }

  // `reader` copies the block's tag out, and is not waited for.
  void Remove(tl_queue *reader) {
    const auto chosen = std::next(live.begin(), static_cast<int64_t>(random.Below(live.size())));
    const Block &block = chosen->second;
    const Semaphore filled = MakeSemaphore(device);
    Submit(block.queue, nullptr, {}, {{filled, 1}});
    List list = NewList();
    REQUIRE_OK(tl_list_copy(list, seen, tags.size(), block.buffer, 0, 1));
    Submit(reader, list, {{filled, 1}});
    tags.push_back(block.tag);
    if (random.OneIn(2)) {
      Free(random.OneIn(2) ? q1 : q2, block.buffer);
    }
    live_bytes -= Aligned(tl_buffer_size(block.buffer));
    live.erase(chosen);
  }

  void Churn(uint64_t budget) {
    constexpr uint64_t kSteps = 150;
    pool = NewPool(device, budget);
    seen = Alloc(q1, kSteps);
    for (uint64_t step = 0; step < kSteps && !HasFailure(); ++step) {
      tl_queue *queue = random.OneIn(2) ? q1 : q2;
      if (random.OneIn(40)) {
        TrimTo(pool, random.Below(64 * kMiB));
      } else if (random.Below(40) < live.size()) {
        Remove(queue);
      } else {
        Add(queue);
      }
      EXPECT_STREQ(shim_pool_validate(pool), nullptr) << "step " << step;
      EXPECT_EQ(StatsOf(pool).live_bytes, live_bytes) << "step " << step;
    }
    live.clear();
    Finish(q2);
    EXPECT_BYTES(Read(ViewOf(seen, 0, tags.size())), tags);
    TrimTo(pool, 0);
    EXPECT_EQ(StatsOf(pool).reserved_bytes, 0U);
  }

  void TearDown() override {
    live.clear();
    seen.reset();
    pool.reset();
    DeviceTest::TearDown();
  }

  Pool pool;
  std::map<uint64_t, Block> live;
  uint64_t live_bytes = 0;
  Buffer seen;
  Bytes tags;
};
TL_INSTANTIATE(RandomPool, kEveryMode);

TEST_P(RandomPool, KeepsItsInvariantsWithNoBudget) { Churn(0); }
TEST_P(RandomPool, KeepsItsInvariantsAtItsBudget) { Churn(48 * kMiB); }

}  // namespace
}  // namespace tl::test
