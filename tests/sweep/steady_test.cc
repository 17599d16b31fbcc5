// What a long run may cost: no allocation once warm, flat memory, and no growth of the stack.
#include <pthread.h>

#include "tests/shim/sweep/shim.h"
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

constexpr uint64_t kSide = 4;
constexpr uint64_t kMatrix = kSide * kSide * sizeof(float);

// Counts the library's allocations, on every thread, until the end of the scope.
struct Allocations {
  Allocations() { shim_watch_allocations(0); }
  ~Allocations() { shim_unwatch_allocations(); }
  static uint64_t count() { return shim_allocation_count(); }
};

class WarmSubmit : public DeviceTest {
 protected:
  static constexpr uint64_t kBurst = 8;

  // Submits to the two queues in turn, each time waiting for the submission before.
  void ExpectNoAllocation(tl_queue *first, tl_queue *second) {
    const Buffer a = Alloc(q1, kMatrix), c = Alloc(q1, 12 * kMatrix);
    const float two = 2;
    List list = NewList();
    list.Fill(c, 0);
    REQUIRE_OK(tl_list_fill(list, a, 0, kMatrix, &two, sizeof two));
    tl_matmul matmul = tl_matmul_make(TL_F32, kSide, kSide, kSide, a, a, c);
    for (; matmul.c.offset < tl_buffer_size(c); matmul.c.offset += kMatrix) {
      list.Matmul(matmul);
    }
    const Allocations allocations;
    Burst(first, second, list, 2 * kBurst);
    Burst(first, second, list, 2 * kBurst);
    const uint64_t cold = allocations.count();
    for (int i = 0; i < 10; ++i) {
      Burst(first, second, list, kBurst);
    }
    EXPECT_GT(cold, 0U);
    EXPECT_EQ(allocations.count(), cold);
    EXPECT_EQ(ToFloats(Read(c)), std::vector<float>(12 * kSide * kSide, kSide * two * two));
  }

 private:
  // The holds put every submission in flight at once, whatever the machine's timing. It polls,
  // because a wait that sleeps may start a thread.
  void Burst(tl_queue *first, tl_queue *second, tl_list *list, uint64_t count) {
    {
      std::optional<Hold> hold;
      if (!mode().legacy_sync) {
        hold.emplace(first);
      }
      for (uint64_t i = 0; i < count; ++i, ++value_) {
        Submit(i % 2 ? second : first, list, {{s, value_}}, {{s, value_ + 1}});
      }
    }
    for (tl_queue *queue : {first, second}) {
      while (tl_queue_finish(queue, 0) == TL_TIMEOUT) {
        sched_yield();
      }
    }
    ASSERT_EQ(Value(s), value_);
  }

  uint64_t value_ = 0;
};

TL_INSTANTIATE(WarmSubmit, kOnEmulator);

TEST_P(WarmSubmit, AllocatesNothingOnOneQueue) { ExpectNoAllocation(q1, q1); }

TEST_P(WarmSubmit, AllocatesNothingAcrossTwoQueues) { ExpectNoAllocation(q1, q2); }

class LongRuns : public DeviceTest {
 protected:
  LongRuns() { machine.schedule = TL_EMULATOR_EAGER; }
};

TL_INSTANTIATE(LongRuns, kOnEmulator | kAsync | kWithPools);

// Nothing here waits on or queries the library, so only the submits themselves can recycle.
TEST_P(LongRuns, UnwaitedSignalsKeepMemoryAndEventsFlat) {
  constexpr uint64_t kBurst = 100, kBursts = 300;
  const Buffer x = Alloc(q1, 16);
  List list = NewList();
  list.Fill(x, 7);
  const Allocations allocations;
  for (uint64_t value = 1; value <= kBurst * kBursts; ++value) {
    Submit(q1, list, {}, {{s, value}});
    // Stands in for a driver whose queue is this short.
    while (value % kBurst == 0 && Ledger().queued_operations > 0) {
      sched_yield();
    }
  }
  EXPECT_LT(allocations.count(), 10 * kBurst);
  EXPECT_LT(Ledger().events, 3 * kBurst);
  Wait(s, kBurst * kBursts);
  EXPECT_BYTES(Read(x), Filled(16, 7));
}

// Under three bytes for each link.
template <typename Function>
void RunOnSmallStack(Function function) {
  pthread_attr_t attributes;
  pthread_t thread;
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 256 * kKiB), 0);
  const auto run = [](void *argument) -> void * {
    (*static_cast<Function *>(argument))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &function), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

constexpr uint64_t kLinks = 100'000;

TEST_P(LongRuns, AReverseChainIsReleasedOnASmallStack) {
  const Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  for (uint64_t value = kLinks; value > 0; --value) {
    Submit(queue, nullptr, {{s, value}}, {{s, value + 1}});
  }
  EXPECT_EQ(Counters(queue).parked, kLinks);
  RunOnSmallStack([&] {
    EXPECT_OK(tl_semaphore_signal(s, 1));
    EXPECT_OK(tl_semaphore_wait(s, kLinks + 1, kTimeout));
  });
}

// Each link has a semaphore of its own, so the failure has to travel the whole way.
TEST_P(LongRuns, AReverseChainFailsOnASmallStack) {
  const Queue queue = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Semaphore head = MakeSemaphore(device);
  Submit(queue, nullptr, {{head, 1}}, {{s, 1}});
  for (uint64_t link = 1; link < kLinks; ++link) {
    Semaphore earlier = MakeSemaphore(device);
    Submit(queue, nullptr, {{earlier, 1}}, {{head, 1}});
    head = std::move(earlier);
  }
  RunOnSmallStack([&] { EXPECT_OK(tl_semaphore_fail(head, TL_ABORTED, "the head failed")); });
  EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_ABORTED, "the head failed");
}

}  // namespace
}  // namespace tl::test
