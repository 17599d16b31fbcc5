// The caller captures a queue's native stream, which no queue has wrapped.
#include <unistd.h>

#include <atomic>
#include <chrono>

#include "tests/server/bounded.h"

namespace {
std::atomic<void *> capture_at_late_record;  // A stream, until its capture has begun.
}  // namespace

struct Fence {  // As tl_fence, whose header is not C++.
  void *lane;
  uint64_t ticket;
};

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
extern "C" tl_status __real_tl_fence_record_late(Fence fence);
extern "C" tl_status __wrap_tl_fence_record_late(Fence fence) {
  if (void *const stream = capture_at_late_record) {
    EXPECT_OK(tl_emulator_capture_stream(stream, true));
    capture_at_late_record = nullptr;
  }
  return __real_tl_fence_record_late(fence);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tl::test {
namespace {

TL_SUITE(NativeCaptures, kOnEmulator | kAsync | kWithPools);

// The record that finds out whether the block is free is made by another thread, and maybe late.
TEST_P(NativeCaptures, ALateRecordLeavesACaptureOfANativeStreamAlone) {
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  Buffer x = AllocIn(pool, q1, kUnit);
  ASSERT_OK(tl_buffer_declare_use(x, q2));
  ASSERT_OK(tl_emulator_capture_stream(stream, true));
  x.reset();
  for (int look = 0; look < 20; ++look) {
    EXPECT_EQ(StatsOf(pool).pending_bytes, kUnit);
    usleep(1000);
  }
  ASSERT_OK(tl_emulator_capture_stream(stream, false));
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
}

TEST_P(NativeCaptures, SoDoesATrimWhichReleasesThatQueuesMemoryLater) {
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  AllocIn(pool, q2, 40 * kMiB);
  AllocIn(pool, q2, 64 * kMiB);
  ASSERT_OK(tl_emulator_capture_stream(stream, true));
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  ASSERT_OK(tl_emulator_capture_stream(stream, false));
  EXPECT_EQ(StatsOf(pool).slab_bytes, 64 * kMiB);
  // A query that fails once is not taken for a capture.
  ASSERT_OK(tl_emulator_fail_call("cuEventQuery", 1, 0));
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  EXPECT_NE(tl_emulator_fault_fired(), nullptr);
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
      ASSERT_OK(tl_emulator_capture_stream(stream, true));
      EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
      ASSERT_OK(tl_emulator_capture_stream(stream, false));
      EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
      EXPECT_EQ(StatsOf(pool).slab_bytes, 0u) << kind << ", " << flags;
    }
  }
}

// Its first free stalls until the capture has begun, and more slabs become idle meanwhile.
TEST_P(NativeCaptures, SoDoesAWorkerThatIsStillFreeingSlabs) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  void *const stream = tl_queue_native_stream(q2);
  Hold hold(q1);
  Submit(q1, NewList().Slow());
  for (uint64_t size = 18 * kMiB; size < 90 * kMiB; size += 6 * kMiB) {
    AllocIn(pool, q2, size);
  }
  ASSERT_OK(tl_emulator_await_blocked(1, kTimeout));
  const uint64_t stalled = StatsOf(pool).slab_bytes;
  ASSERT_OK(tl_emulator_capture_stream(stream, true));
  hold.Release();
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).slab_bytes < stalled; }));
  usleep(20000);
  ASSERT_OK(tl_emulator_capture_stream(stream, false));
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  EXPECT_EQ(StatsOf(pool).slab_bytes, 0u);
}

// The captures are so brief that one can begin and end between the two questions of a late record.
TEST_P(NativeCaptures, NorDoesOneThatLandsInACaptureEnterTheTimeline) {
  const auto spin = [](uint64_t nanoseconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(nanoseconds);
    while (std::chrono::steady_clock::now() < end) {
    }
  };
  const Pool pool = NewPool(device);
  void *const stream = tl_queue_native_stream(q2);
  for (int round = 0; round < 100000 && !HasFailure(); ++round) {
    EXPECT_OK(tl_buffer_declare_use(AllocIn(pool, q1, kUnit), q2));
    StatsOf(pool);
    spin(random.Below(20000));
    EXPECT_OK(tl_emulator_capture_stream(stream, true));
    spin(1000);
    EXPECT_OK(tl_emulator_capture_stream(stream, false));
  }
  Execute(q2, nullptr);
  EXPECT_TRUE(Eventually([&] { return StatsOf(pool).pending_bytes == 0; }));
}

// The capture begins after the worker has looked for one, and has taken slabs out of their heap.
TEST_P(NativeCaptures, ATrimDoesNotWaitForAWorkerThatWaitsForTheCapture) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  void *const stream = tl_queue_native_stream(q2);
  capture_at_late_record = stream;
  AllocIn(pool, q2, 40 * kMiB);
  AllocIn(pool, q2, 42 * kMiB);
  AllocIn(pool, q2, 44 * kMiB);
  ASSERT_TRUE(Eventually([] { return !capture_at_late_record; }));
  EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
  ASSERT_OK(tl_emulator_capture_stream(stream, false));
  EXPECT_TRUE(Eventually([&] {
    EXPECT_OK(tl_pool_trim(pool, 0, nullptr));
    return StatsOf(pool).slab_bytes == 0;
  }));
}

}  // namespace
}  // namespace tl::test
