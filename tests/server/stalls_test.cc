// One queue's backlog, transfers or capture stop no other.
#include <list>
#include <thread>

#include "tests/server/bounded.h"
#include "tests/server/capture.h"

namespace tl::test {
namespace {

TEST_P(Resources, ACleanUpThatWaitsForABusyQueueHoldsNoOtherBack) {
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

TEST_P(Resources, AFullStreamStopsNoOtherQueuesAlloc) {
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

TEST_P(Resources, UploadsThatAListHoldsLeaveRoomForSmallDownloads) {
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

TEST_P(Resources, TransfersThatStallWithEveryChunkStopNoOther) {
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
