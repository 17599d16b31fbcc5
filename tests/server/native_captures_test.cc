// The caller captures a queue's native stream, which no queue has wrapped.
#include <unistd.h>

#include <atomic>

#include "tests/server/capture.h"

namespace {
std::atomic<void *> capture_at_late_record;  // A stream, until its capture has begun.
std::atomic<bool> late_records_wait;
}  // namespace

struct Fence {  // As tl_fence, whose header is not C++.
  void *lane;
  uint64_t ticket;
};

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" tl_status __real_tl_fence_record_late(Fence fence);
extern "C" tl_status __wrap_tl_fence_record_late(Fence fence) {
  while (late_records_wait) {
    usleep(100);
  }
  if (void *const stream = capture_at_late_record) {
    EXPECT_OK(tl_emulator_capture_stream(stream, true));
    capture_at_late_record = nullptr;
  }
  return __real_tl_fence_record_late(fence);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

class NativeCaptures : public DeviceTest {
 protected:
  // On a GPU, successive captures take the three modes in turn.
  void Begin(void *stream) {
    mode().gpu ? Cuda("cuStreamBeginCapture_v2", stream, captures_++ % 3)
               : REQUIRE_OK(tl_emulator_capture_stream(stream, true));
  }

  static void End(void *stream) {
    if (!mode().gpu) {
      REQUIRE_OK(tl_emulator_capture_stream(stream, false));
      return;
    }
    usleep(5000);  // No call has waited for a worker's record: see tl_capture_join().
    EndEmptyCapture(stream);
  }

 private:
  int captures_ = 0;
};
TL_INSTANTIATE(NativeCaptures, kAsync | kWithPools);

// These need the emulator, mostly to fix their timing.
typedef NativeCaptures EmulatedNativeCaptures;
TL_INSTANTIATE(EmulatedNativeCaptures, kOnEmulator | kAsync | kWithPools);

// The record that finds out whether the block is free is made by another thread, and maybe late.
TEST_P(NativeCaptures, ALateRecordLeavesACaptureOfANativeStreamAlone) {
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  Buffer x = AllocIn(pool, q1, kUnit);
  ASSERT_OK(tl_buffer_declare_use(x, q2));
  Begin(stream);
  x.reset();
  for (int look = 0; look < 20; ++look) {
    EXPECT_EQ(StatsOf(pool).pending_bytes, kUnit);
    usleep(1000);
  }
  End(stream);
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
}

TEST_P(NativeCaptures, SoDoesATrimWhichReleasesThatQueuesMemoryLater) {
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  AllocIn(pool, q2, 40 * kMiB);
  AllocIn(pool, q2, 64 * kMiB);
  Begin(stream);
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  End(stream);
  EXPECT_EQ(StatsOf(pool).slab_bytes, 64 * kMiB);
  if (!mode().gpu) {  // A query that fails once is not taken for a capture.
    ASSERT_OK(tl_emulator_fail_call("cuEventQuery", 1, 0));
  }
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  EXPECT_TRUE(mode().gpu || tl_emulator_fault_fired());
  EXPECT_EQ(StatsOf(pool).reserved_bytes, 0u);
}

TEST_P(NativeCaptures, SoDoesATrimOfBlocksThatAnotherQueueUsed) {
  void *const stream = tl_queue_native_stream(q2);
  const std::pair<tl_memory_kind, uint32_t> kinds[] = {
      {TL_MEMORY_DEVICE, 0}, {TL_MEMORY_PINNED_HOST, 0}, {TL_MEMORY_DEVICE, TL_POOL_ELASTIC}};
  const std::pair<tl_queue *, tl_queue *> owners_and_users[] = {{q1, q2}, {q2, q1}, {q2, q2}};
  for (const auto &[kind, flags] : kinds) {
    for (const auto &[owner, user] : owners_and_users) {
      const Pool pool = NewPool(device, 0, nullptr, kind, flags);
      Buffer x = AllocIn(pool, owner, 40 * kMiB);
      ASSERT_OK(tl_buffer_declare_use(x, user));
      x.reset();
      Begin(stream);
      EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
      End(stream);
      EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
      EXPECT_EQ(StatsOf(pool).slab_bytes, 0u) << kind << ", " << flags;
    }
  }
}

// Its first free stalls until the capture has begun, and more slabs become idle meanwhile.
TEST_P(EmulatedNativeCaptures, SoDoesAWorkerThatIsStillFreeingSlabs) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  void *const stream = tl_queue_native_stream(q2);
  Hold hold(q1);
  Submit(q1, NewList().Slow());
  for (uint64_t size = 18 * kMiB; size < 90 * kMiB; size += 6 * kMiB) {
    AllocIn(pool, q2, size);
  }
  ASSERT_OK(tl_emulator_await_blocked(1, kTimeout));
  const uint64_t stalled = StatsOf(pool).slab_bytes;
  Begin(stream);
  hold.Release();
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).slab_bytes < stalled; }));
  usleep(20000);
  End(stream);
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  EXPECT_EQ(StatsOf(pool).slab_bytes, 0u);
}

// The captures are so brief that one can begin and end between the two questions of a late record.
// That can crash a real driver: see tl_capture_join().
TEST_P(EmulatedNativeCaptures, NorDoesOneThatLandsInACaptureEnterTheTimeline) {
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  for (int round = 0; round < 100000 && !HasFailure(); ++round) {
    EXPECT_OK(tl_buffer_declare_use(AllocIn(pool, q1, kUnit), q2));
    StatsOf(pool);
    Spin(random.Below(20000));
    Begin(stream);
    Spin(1000);
    End(stream);
  }
  Execute(q2, nullptr);
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
}

// The capture begins after the worker has looked for one, and has taken slabs out of their heap.
bool CaptureBehindAWorkersLook(tl_pool *pool, tl_queue *queue) {
  capture_at_late_record = tl_queue_native_stream(queue);
  for (const uint64_t size : {40 * kMiB, 42 * kMiB, 44 * kMiB}) {
    AllocIn(pool, queue, size);
  }
  return Eventually([] { return !capture_at_late_record; });
}

TEST_P(EmulatedNativeCaptures, ATrimDoesNotWaitForAWorkerThatWaitsForTheCapture) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  void *const stream = tl_queue_native_stream(q2);
  ASSERT_TRUE(CaptureBehindAWorkersLook(pool, q2));
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  End(stream);
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  EXPECT_EQ(StatsOf(pool).slab_bytes, 0u);
}

// The hostile schedule would delay the alloc for longer than the worker naps.
class EagerNativeCaptures : public NativeCaptures {
 protected:
  EagerNativeCaptures() { machine.schedule = TL_EMULATOR_EAGER; }
};
TL_INSTANTIATE(EagerNativeCaptures, kOnEmulator | kAsync | kWithPools);

// The budget has no room for the alloc until the worker has freed its slab.
TEST_P(EagerNativeCaptures, AnAllocAfterTheCaptureWaitsForThatWorker) {
  for (int round = 0; round < 5; ++round) {
    const Pool pool = NewPool(device, 130 * kMiB, nullptr, TL_MEMORY_PINNED_HOST);
    void *const stream = tl_queue_native_stream(q2);
    ASSERT_TRUE(CaptureBehindAWorkersLook(pool, q2));
    usleep(100000);  // The worker's naps grow.
    End(stream);
    ASSERT_OK(tl_queue_alloc(q1, pool, 120 * kMiB, Buffer().out()));
    TrimTo(pool, 0);
  }
}

// The buffer's addresses still have their old pages, whose last use cannot be recorded.
TEST_P(NativeCaptures, AResizeThatNeedsItsEndIsRefused) {
  const Pool pool = NewElasticPool(device, 4);
  void *const stream = tl_queue_native_stream(q2);
  const Buffer x = Growable(pool, q2, 50 * kPage, 4 * kPage);
  late_records_wait = true;
  EXPECT_OK(tl_queue_resize(q2, x, 0));
  Buffer taker;
  EXPECT_OK(tl_queue_alloc(q2, pool, 2 * kPage, taker.out()));
  Begin(stream);
  late_records_wait = false;
  EXPECT_ERROR(tl_queue_resize(q1, x, 4 * kPage), TL_INVALID_STATE, "being captured");
  End(stream);
  taker.reset();
  EXPECT_OK(tl_queue_resize(q1, x, 4 * kPage));
}

TEST_P(NativeCaptures, SoAreASleepAndAWake) {
  const Pool pool = NewElasticPool(device);
  void *const stream = tl_queue_native_stream(q2);
  Buffer x = Growable(pool, q2, 50 * kPage, 2 * kPage);
  Begin(stream);
  EXPECT_ERROR(tl_pool_sleep(pool, TL_SLEEP_DISCARD), TL_INVALID_STATE, "being captured");
  End(stream);
  ASSERT_OK(tl_pool_sleep(pool, TL_SLEEP_DISCARD));
  x.reset();
  TrimTo(pool, 50 * kPage);
  Begin(stream);
  EXPECT_ERROR(tl_pool_wake(pool), TL_INVALID_STATE, "being captured");
  End(stream);
  EXPECT_OK(tl_pool_wake(pool));
}

TEST_P(NativeCaptures, SoIsAnImportOfARangeThatTheStreamLastUsed) {
  const Buffer memory = Alloc(q1, kUnit);
  void *const stream = tl_queue_native_stream(q2);
  Finish(q1);
  auto import = Sized<tl_import>();
  import.kind = TL_MEMORY_IMPORTED_DEVICE;
  import.pointer = reinterpret_cast<void *>(Address(memory));  // NOLINT(performance-no-int-to-ptr)
  import.size = kUnit;
  Buffer imported;
  ASSERT_OK(tl_buffer_import(device, &import, imported.out()));
  ASSERT_OK(tl_buffer_declare_use(imported, q2));
  Begin(stream);
  imported.reset();
  EXPECT_ERROR(tl_buffer_import(device, &import, imported.out()), TL_INVALID_STATE,
               "keep that import");
  End(stream);
  EXPECT_OK(tl_buffer_import(device, &import, imported.out()));
}

// The pool has no heap on the captured queue. The hold only keeps it from ending before the
// capture.
TEST_P(EmulatedNativeCaptures, APoolThatEndsMeanwhileWaitsForTheCapture) {
  Pool pool = NewElasticPool(device);
  void *const stream = tl_queue_native_stream(q2);
  Buffer x = Growable(pool, q1, 50 * kPage, 20 * kPage);
  Finish(q1);
  ASSERT_OK(tl_queue_resize(q2, x, kPage));
  x.reset();
  Hold hold(q1);
  pool.reset();
  Begin(stream);
  hold.Release();
  usleep(100000);
  End(stream);
  EXPECT_TRUE(Eventually([&] { return Ledger().reservations == 0; }));
  Execute(q2, nullptr);
}

}  // namespace
}  // namespace tl::test
