// Work inside the caller's CUDA graphs, and a framework's tensors by their addresses.
#include "tests/server/capture.h"

#include <unistd.h>

#include "tests/shim/sweep/shim.h"
#include "tests/support/expert_layer.h"
#include "tests/support/narrow_matmul.h"

namespace tl::test {
namespace {

constexpr uint64_t kMatrix = 8UL * 8 * sizeof(float);

tl_matmul Square(tl_buffer *a, tl_buffer *c) { return tl_matmul_make(TL_F32, 8, 8, 8, a, a, c); }
Bytes Floats(float value) { return Repeated(TL_F32, 64, value); }

class Captures : public CaptureTest {
 protected:
  bool EventuallyLive(uint64_t bytes, tl_pool *pool = nullptr) const {
    return Eventually([&] { return (pool ? StatsOf(pool) : Stats(device)).live_bytes == bytes; });
  }
};
TL_INSTANTIATE(Captures, kEveryMode);

TEST_P(Captures, WorkRunsAtEachLaunchAndNotAtTheCapture) {
  for (int turn = 0; turn < 3; ++turn) {
    const Buffer x = BufferOf(Floats(1)), y = BufferOf(Floats(0));
    const Graph graph = Capture([&] {
      List list = NewList();
      const Buffer temporary = list.Alloc(kMatrix), direct = Alloc(wrapped, kMatrix);
      Submit(wrapped, list.Matmul(Square(x, temporary)).Copy(direct, temporary).Free(temporary));
      Submit(wrapped, NewList().Matmul(Square(direct, y)));
      Free(wrapped, direct);
    });
    EXPECT_BYTES(Read(y), Floats(0));
    for (const float value : {1, 2}) {
      Write(x, Floats(value));
      Replay(graph);
      EXPECT_BYTES(Read(y), Floats(512 * value * value * value * value));
    }
  }
}

TEST_P(Captures, WhatAGraphNeedsLivesExactlyAsLongAsItDoes) {
  const Pool pools[] = {NewPool(device), NewElasticPool(device),
                        NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST)};
  const Buffer result = Alloc(q1, kMatrix);
  for (tl_pool *pool : pools) {
    Buffer named = AllocIn(pool, q1, kMatrix), freed = AllocIn(pool, wrapped, kMatrix);
    Write(named, Floats(2));
    Graph graph = Capture([&] {
      const Buffer made = AllocIn(pool, wrapped, kMatrix);
      Submit(wrapped, NewList().Matmul(Square(named, made)).Copy(freed, made).Copy(result, freed));
      Free(wrapped, freed);
    });
    named.reset();
    freed.reset();
    TrimTo(pool, 0);
    for (tl_queue *queue : {+q1, +wrapped}) {
      const Buffer others[] = {AllocIn(pool, queue, kMatrix), AllocIn(pool, queue, kMatrix)};
      Execute(queue, NewList().Fill(others[0], 0xff).Fill(others[1], 0xff));
    }
    Replay(graph);
    EXPECT_BYTES(Read(result), Floats(32));
    graph.reset();
    EXPECT_TRUE(Eventually([&] { return TrimTo(pool, 0), StatsOf(pool).slab_bytes == 0; }));
  }
}

// The block is another queue's, which the budget made it take, or that of an earlier capture.
TEST_P(Captures, ABufferThatIsReleasedDuringOneStaysWhereverItsMemoryCameFrom) {
  const Buffer result = Alloc(q1, kMatrix);
  for (const uint32_t flags : {0U, uint32_t{TL_POOL_ELASTIC}}) {
    for (const bool borrows : {false, true}) {
      const Pool pool = NewPool(device, 48 * kMiB, nullptr, TL_MEMORY_DEVICE, flags);
      Buffer x;
      if (borrows) {
        AllocIn(pool, q1, 40 * kMiB);
        x = AllocIn(pool, wrapped, 39 * kMiB);
      } else {
        Capture([&] { x = AllocIn(pool, wrapped, 39 * kMiB); });
      }
      Execute(wrapped, NewList().Upload(ViewOf(x, 0, kMatrix), Floats(5)));
      Write(result, Floats(0));
      Graph graph = Capture([&] {
        EXPECT_EQ(shim_copy_on_stream(options.driver, stream, Address(result), Address(x), kMatrix),
                  0);
        x.reset();
      });
      // An earlier capture's graph lets go of it in its own time.
      for (int look = 0; look < 20; ++look) {
        TrimTo(pool, 0);
        ASSERT_GE(StatsOf(pool).slab_bytes, 39 * kMiB) << flags << ", " << borrows;
        usleep(1000);
      }
      Replay(graph);
      EXPECT_BYTES(Read(result), Floats(5));
      graph.reset();
      EXPECT_TRUE(Eventually([&] { return TrimTo(pool, 0), StatsOf(pool).slab_bytes == 0; }));
    }
  }
}

TEST_P(Captures, TablesAndUploadsOutliveTheirListAndTheGraphsHandle) {
  constexpr uint64_t kCount = 60;
  const Buffer a = Alloc(q1, kMatrix), c = BufferOf(Filled(kCount * kMatrix, 0));
  Graph graph = Capture([&] {
    List list = NewList();
    list.Slow().Upload(a, Floats(3));
    for (tl_matmul matmul = Square(a, c); matmul.c.offset < kCount * kMatrix;
         matmul.c.offset += kMatrix) {
      list.Matmul(matmul);
    }
    Submit(wrapped, list);
  });
  Launch(graph);
  graph.reset();
  for (int i = 0; i < 20; ++i) {
    BufferOf(Filled(kMatrix << i % 8, 0xff));
  }
  Execute(wrapped, nullptr);
  EXPECT_BYTES(Read(c), Repeated(TL_F32, kCount * 64, 72));
  EXPECT_TRUE(EventuallyLive((kCount + 1) * kMatrix));
}

TEST_P(Captures, AnExpertLayerFollowsTheRoutingOfEachLaunch) {
  for (const uint64_t tokens : {20, 1}) {
    const tl_experts shape = tl_experts_make(TL_BF16, tokens, 24, 16, 6, 2);
    ExpertLayer layer(shape, true, random);
    const Buffer buffer = BufferOf(layer.bytes());
    const Graph graph = Capture([&] { Submit(wrapped, NewList().Experts(layer.Bind(buffer))); });
    for (uint64_t round = 1; round < 5; ++round) {
      layer.Route(RandomIds(shape, round, random), random);
      Write(buffer, layer.bytes());
      Replay(graph);
      EXPECT_TRUE(layer.Check(Read(buffer)));
    }
  }
}

TEST_P(Captures, NarrowWeightsArePackedAndMultipliedInGroups) {
  const Checkpoint weights(WeightFormats(TL_BF16)[5], 2, 16, 64, random);
  Problem problem(TL_BF16, 9, 16, 64);
  problem.offsets = {2, 7};
  const NarrowMatmul matmul(weights, problem, TL_SCALE_TENSOR, random);
  const Buffer tensors = BufferOf(weights.Tensors()), operands = BufferOf(matmul.bytes());
  const Graph graph = Capture([&] {
    List list = NewList();
    const Buffer packed = list.Alloc(16 * kKiB);
    const tl_pack pack = weights.Bind(tensors, packed);
    REQUIRE_OK(tl_list_pack(list, &pack));
    Submit(wrapped, list.Matmul(matmul.Bind(operands, packed)).Free(packed));
  });
  Replay(graph);
  EXPECT_TRUE(matmul.Check(Read(operands)));
}

TEST_P(Captures, ManyLayersShareTheirTemporaries) {
  const Buffer x = BufferOf(Floats(1));
  List layer = NewList();
  const Buffer temporary = layer.Alloc(kMiB);
  layer.Fill(ViewOf(temporary, 0, 16), 0).Free(temporary);
  const Graph graph = Capture([&] {
    for (int i = 0; i < 50; ++i) {
      Submit(wrapped, layer);
    }
  });
  EXPECT_LE(Stats(device).live_bytes + Stats(device).pending_bytes, 3 * kMiB);
  Replay(graph);
}

TEST_P(Captures, AGraphOfMatmulsOutlivesItsDevice) {
  const Buffer x = BufferOf(Floats(1)), y = BufferOf(Floats(0));
  const auto held = [] {
    const tl_emulator_ledger ledger = mode().gpu ? tl_emulator_ledger{} : Ledger();
    return std::pair(ledger.modules, ledger.context_references);
  };
  const auto before = held();
  Device own;
  Queue queue;
  ASSERT_OK(tl_device_open(&options, own.out()));
  ASSERT_OK(tl_queue_wrap(own, stream, nullptr, queue.out()));
  tl_matmul matmul = Square(tl_device_address_space(own), tl_device_address_space(own));
  matmul.a.offset = matmul.b.offset = Address(x);
  matmul.c.offset = Address(y);
  Graph graph = Capture([&] { Submit(queue, List(own).Matmul(matmul)); });
  const auto while_open = held();
  queue.reset();
  own.reset();
  ASSERT_EQ(held(), while_open);
  Replay(graph);
  EXPECT_BYTES(Read(y), Floats(8));
  // No close is left to wait for the worker that gives the device back.
  graph.reset();
  EXPECT_TRUE(Eventually([&] { return held() == before; }));
}

// Only the driver's word that the graph has gone orders its upload before those downloads.
TEST_P(Captures, StagingThatAGraphGaveBackIsNoRace) {
  const Buffer x = BufferOf(Floats(1)), y = BufferOf(Floats(2));
  Graph graph = Capture([&] { Submit(wrapped, NewList().Upload(x, Floats(3))); });
  Replay(graph);
  Launch(graph);
  graph.reset();
  for (int i = 0; i < 200; ++i) {
    EXPECT_BYTES(Read(y), Floats(2));
  }
  Execute(wrapped, nullptr);
  EXPECT_BYTES(Read(x), Floats(3));
}

// The pool's clean-up passes the wrapped stream, and is held up until a capture has begun there.
TEST_P(Captures, AReleasedPoolGoesBackWhateverCaptureBeginsMeanwhile) {
  if (mode().gpu || options.flags & TL_DEVICE_LEGACY_SYNC) {
    GTEST_SKIP() << "it holds an emulated stream back";
  }
  const uint64_t before = Ledger().allocated_bytes;
  Pool pool = NewPool(device);
  Buffer held = AllocIn(pool, q1, kMatrix);
  AllocIn(pool, wrapped, kMatrix);
  Hold hold(q2);
  Submit(q2, NewList().Fill(held, 0));
  held.reset();
  const uint64_t queries = tl_emulator_call_count("cuEventQuery");
  pool.reset();
  Execute(wrapped, nullptr);
  ASSERT_TRUE(Eventually([&] { return tl_emulator_call_count("cuEventQuery") > queries + 2000; }));
  Capture([&] {
    hold.Release();
    EXPECT_TRUE(Eventually([&] { return Ledger().allocated_bytes == before; }));
  });
}

TEST_P(Captures, AnImportNeverWaitsForItsOwnThreadsCapture) {
  const Buffer memory = BufferOf(Floats(1));
  auto import = Sized<tl_import>();
  import.kind = TL_MEMORY_IMPORTED_DEVICE;
  import.pointer = reinterpret_cast<void *>(Address(memory));  // NOLINT(performance-no-int-to-ptr)
  import.size = kMatrix;
  Buffer imported;
  ASSERT_OK(tl_buffer_import(device, &import, imported.out()));
  Submit(wrapped, NewList().Fill(imported, 0));
  Capture([&] {
    imported.reset();
    // Legacy sync may already have seen the fill end.
    const tl_status status = tl_buffer_import(device, &import, imported.out());
    if (status != TL_OK) {
      EXPECT_ERROR(status, TL_INVALID_STATE, "keep that import");
    }
  });
  imported.reset();
  ASSERT_OK(tl_buffer_import(device, &import, imported.out()));
  EXPECT_BYTES(Read(imported), Floats(0));
}

TEST_P(Captures, WorkBehindAnAllocInTheCaptureOfANativeStreamIsRefused) {
  if (mode().gpu || mode().legacy_sync) {
    GTEST_SKIP() << "it needs an alloc that has no record, on an emulated stream";
  }
  void *const native = tl_queue_native_stream(q2);
  const Buffer x = Alloc(q2, kMatrix);
  ASSERT_OK(tl_emulator_capture_stream(native, true));
  Capture([&] {
    EXPECT_ERROR(TrySubmit(wrapped, NewList().Fill(x, 1)), TL_INVALID_STATE, "in another capture");
  });
  ASSERT_OK(tl_emulator_capture_stream(native, false));
}

TEST_P(Captures, AQueuesOwnStreamCanBeWrappedAndCaptured) {
  const Queue owner = MakeQueue(device);
  void *const own = std::exchange(stream, tl_queue_native_stream(owner));
  ASSERT_OK(tl_queue_wrap(device, stream, nullptr, wrapped.out()));
  const Buffer x = BufferOf(Floats(1));
  Buffer shared = BufferOf(Floats(0));
  Submit(owner, NewList().Fill(shared, 0));
  shared.reset();
  const Graph graph = Capture([&] {
    Submit(wrapped, NewList().Fill(x, 0));
    EXPECT_OK(tl_pool_trim(tl_device_pool(device), 0, nullptr));
  });
  Replay(graph);
  EXPECT_BYTES(Read(x), Floats(0));
  wrapped.reset();
  stream = own;
}

class Addresses : public CaptureTest {
 protected:
  tl_matmul At(uint64_t a, uint64_t c) const {
    tl_buffer *memory = tl_device_address_space(device);
    tl_matmul matmul = Square(memory, memory);
    matmul.a.offset = matmul.b.offset = a;
    matmul.c.offset = c;
    return matmul;
  }
};
TL_INSTANTIATE(Addresses, kEveryMode);

TEST_P(Addresses, OverlappingTensorsAreOrderedAndDisjointOnesShareALaunch) {
  const Buffer tensors = BufferOf(Repeated(TL_F32, 4UL * 64, 1));
  const uint64_t base = Address(tensors);
  Execute(wrapped, NewList()
                       .Matmul(At(base, base + kMatrix))
                       .Matmul(At(base, base + 2 * kMatrix))
                       .Matmul(At(base + kMatrix + kMatrix / 2, base + 3 * kMatrix)));
  EXPECT_EQ(Counters(wrapped).launches, 2U);
  EXPECT_BYTES(Read(ViewOf(tensors, 3 * kMatrix, kMatrix)), Floats(512));
  const tl_matmul overlapping = At(base, base + kMatrix - 4);
  EXPECT_ERROR(tl_list_matmul(NewList(), &overlapping), TL_INVALID_ARGUMENT, "overlaps");
  EXPECT_STATUS(tl_queue_free(q1, tl_device_address_space(device)), TL_INVALID_ARGUMENT);
}

TEST_P(Addresses, NewTensorsAtEachCallCostNoAllocationAndNoImport) {
  const Buffer tensors = BufferOf(Repeated(TL_F32, 41UL * 64, 1));
  List list = NewList();
  for (uint64_t i = 1; i <= 40; ++i) {
    if (i == 10) {
      shim_watch_allocations(0);
    }
    Submit(wrapped, list.Matmul(At(Address(tensors), Address(tensors) + i * kMatrix)));
    tl_list_reset(list);
  }
  shim_unwatch_allocations();
  EXPECT_EQ(shim_allocation_count(), 0U);
  Finish(wrapped);
  EXPECT_BYTES(Read(ViewOf(tensors, kMatrix, 40 * kMatrix)), Repeated(TL_F32, 40UL * 64, 8));
}

}  // namespace
}  // namespace tl::test
