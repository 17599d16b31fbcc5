// The PyTorch allocator's entry points. A second device on the same GPU plays PyTorch: its queues'
// streams are the foreign ones, and it works on imports of the raw addresses.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "integrations/pytorch/allocator.h"
#include "integrations/pytorch/mem_pools.h"
#include "tests/shim/cuda_caller.h"
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

constexpr size_t kSize = 4096;
constexpr uint64_t kBudget = 1 << 20;

template <typename Call>
std::string Thrown(Call call) {
  try {
    call();
  } catch (const std::runtime_error &error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

class Torch : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) {
      Configure(0);
      main = tl_queue_native_stream(q1);
      side = tl_queue_native_stream(q2);
    }
  }

  void TearDown() override {
    EXPECT_EQ(tl_torch_close(), TL_OK) << tl_torch_last_error();
    DeviceTest::TearDown();
  }

  static tl_status Configure(uint64_t budget) {
    return tl_torch_configure(mode().gpu ? TL_DRIVER_CUDA : TL_DRIVER_EMULATOR,
                              mode().pools ? 0 : TL_DEVICE_NO_POOLS, budget);
  }

  static char *New(void *stream, size_t size = kSize) {
    return static_cast<char *>(tl_torch_alloc(size, 0, stream));
  }

  static void Delete(void *pointer) { tl_torch_free(pointer, 0, 0, nullptr); }

  static tl_pool_stats Accounts() {
    auto stats = Sized<tl_pool_stats>();
    EXPECT_EQ(tl_torch_get_stats(0, &stats), TL_OK);
    return stats;
  }

  void *main = nullptr, *side = nullptr;
};
TL_INSTANTIATE(Torch, kAsync);

TEST_P(Torch, ReusesABlockOnItsOwnStreamAndKeepsAccounts) {
  EXPECT_EQ(Accounts().reserved_bytes, 0);
  char *first = New(main);
  char *second = New(main);
  EXPECT_NE(first, second);
  EXPECT_EQ(Accounts().live_bytes, 2 * kSize);
  EXPECT_EQ(tl_torch_close(), TL_INVALID_STATE);
  EXPECT_EQ(Configure(0), TL_INVALID_STATE);
  Delete(second);
  EXPECT_EQ(New(main), second);
  Delete(first);
  Delete(second);
  tl_torch_empty_cache();
  EXPECT_EQ(Accounts().reserved_bytes, 0);
}

TEST_P(Torch, IgnoresZeroBytesAndPointersThatAreNotItsOwn) {
  EXPECT_EQ(New(main, 0), nullptr);
  char *block = New(main);
  char foreign = 0;
  for (char *pointer : {static_cast<char *>(nullptr), &foreign, block + kSize}) {
    tl_torch_record_stream(pointer, side);
    Delete(pointer);
  }
  Delete(block + 1);
  EXPECT_EQ(Accounts().live_bytes, kSize);
  Delete(block);
  Delete(block);
  EXPECT_EQ(Accounts().cached_bytes, Accounts().slab_bytes);
}

TEST_P(Torch, FindsEachOfManyBlocks) {
  std::vector<char *> blocks(1000);
  for (char *&block : blocks) {
    block = New(main);
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    Delete(blocks[i * 7 % blocks.size()]);
    ASSERT_EQ(Accounts().live_bytes, (blocks.size() - 1 - i) * kSize);
  }
}

TEST_P(Torch, ThrowsWithTheAccountsWhenMemoryRunsOut) {
  ASSERT_EQ(Configure(kBudget), TL_OK);
  char *all = New(main, kBudget);
  const std::string message = Thrown([&] { New(main); });
  EXPECT_HAS(message, "CUDA out of memory.");
  EXPECT_HAS(message, "requested 4096 bytes; live 1048576");
  EXPECT_HAS(Thrown([&] { New(main, SIZE_MAX); }), "CUDA out of memory.");
  Delete(all);
  Delete(New(side, kBudget));
}

TEST_P(Torch, RefusesWhatItDoesNotSupport) {
  EXPECT_HAS(Thrown([&] { tl_torch_alloc(1, -1, main); }), "no GPU with index -1");
  EXPECT_HAS(Thrown([&] { tl_torch_alloc(1, 100, main); }), "no GPU with ordinal 100");
  EXPECT_HAS(Thrown([] { New(reinterpret_cast<void *>(2)); }), "per-thread stream");
  EXPECT_HAS(Thrown([] { tl_torch_set_memory_fraction(1.5, 0); }), "from 0 to 1");
}

TEST_P(Torch, AFractionBoundsThePoolUntilItIsLifted) {
  const double fraction = 64.0 * kMiB / static_cast<double>(Info(device).memory_bytes);
  Delete(New(main, 96 * kMiB));
  tl_torch_set_memory_fraction(fraction, 0);
  EXPECT_LE(Accounts().slab_bytes, 64 * kMiB);
  char *block = New(main, 40 * kMiB);
  EXPECT_HAS(Thrown([&] { New(main, 40 * kMiB); }), "CUDA out of memory.");
  EXPECT_HAS(Thrown([&] { tl_torch_set_memory_fraction(fraction / 2, 0); }), "more than a budget");
  EXPECT_NEAR(Accounts().budget_bytes, 64 * kMiB, 1);
  tl_torch_set_memory_fraction(1, 0);
  Delete(New(main, 40 * kMiB));
  Delete(block);
}

TEST_P(Torch, ThePeakIsExactAcrossStreamsAndCanBeReset) {
  Delete(New(main, 3 * kSize));
  Delete(New(side, 2 * kSize));
  EXPECT_EQ(Accounts().peak_live_bytes, 3 * kSize);
  char *block = New(main);
  ASSERT_EQ(tl_torch_reset_peaks(0), TL_OK);
  EXPECT_EQ(Accounts().peak_live_bytes, kSize);
  Delete(block);
}

TEST_P(Torch, IdlePagesMoveBeforeThePoolGrows) {
  if (!mode().pools) {
    GTEST_SKIP() << "with no pools, the allocator is not elastic";
  }
  char *blocks[8];
  for (char *&block : blocks) {
    block = New(main, 32 * kMiB);
  }
  for (size_t i = 0; i < std::size(blocks); i += 2) {
    Delete(blocks[i]);
  }
  Delete(New(main, 128 * kMiB));
  EXPECT_LE(Accounts().peak_reserved_bytes, 272 * kMiB);
  EXPECT_GT(Accounts().moved_pages, 0);
  for (size_t i = 1; i < std::size(blocks); i += 2) {
    Delete(blocks[i]);
  }
}

TEST_P(Torch, AMemPoolSleepsAndWakesWithItsContents) {
  int index = -1;
  void *segment = nullptr, *refused = nullptr;
  ASSERT_EQ(tl_torch_mem_pool_open(options.driver, 0, &index), TL_OK) << tl_torch_last_error();
  ASSERT_EQ(tl_torch_mem_pool_try_alloc(index, 2 * kMiB, 0, &segment), TL_OK);
  const auto reserved = [&] {
    auto stats = Sized<tl_pool_stats>();
    EXPECT_EQ(tl_torch_mem_pool_get_stats(index, &stats), TL_OK);
    return stats.reserved_bytes;
  };
  const auto copy = [&](uint64_t target, uint64_t source) {
    const List list = NewList();
    tl_buffer *memory = tl_device_address_space(device);
    REQUIRE_OK(tl_list_copy(list, memory, target, memory, source, kSize));
    Execute(q1, list);
  };
  const Bytes sent = random.Data(kSize);
  const Buffer before = BufferOf(sent), after = BufferOf(Filled(kSize, 0));
  copy(reinterpret_cast<uint64_t>(segment), Address(before));
  ASSERT_EQ(tl_torch_mem_pool_sleep(index, TL_SLEEP_KEEP), TL_OK);
  EXPECT_EQ(reserved(), 0);
  EXPECT_EQ(tl_torch_mem_pool_try_alloc(index, kSize, 0, &refused), TL_INVALID_STATE);
  ASSERT_EQ(tl_torch_mem_pool_wake(index), TL_OK);
  EXPECT_EQ(reserved(), 2 * kMiB);
  copy(Address(after), reinterpret_cast<uint64_t>(segment));
  EXPECT_BYTES(Read(after), sent);
  EXPECT_EQ(tl_torch_mem_pool_try_alloc(index, kSize, 1, &refused), TL_INVALID_ARGUMENT);
  tl_torch_mem_pool_close(index);
  tl_torch_mem_pool_free(segment, 0, 0, nullptr);
  EXPECT_EQ(tl_torch_mem_pool_wake(index), TL_INVALID_ARGUMENT);
}

TEST_P(Torch, ServesThreadsThatFreeEachOthersBlocks) {
  std::atomic<char *> shared = nullptr;
  std::vector<std::thread> threads(4);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::thread([&, i] {
      for (size_t round = 0; round < 100; ++round) {
        char *block = New(i % 2 ? main : side, 1 + round * 100);
        tl_torch_record_stream(block + round, round % 2 ? main : side);
        Delete(shared.exchange(block));
      }
    });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  Delete(shared);
  EXPECT_EQ(Accounts().live_bytes, 0);
}

// Each block is written on its own stream, read on the side one, and freed at once. The budget
// makes the streams take each other's memory.
TEST_P(Torch, KeepsDataWhileThreadsStreamsComeAndGoInATightBudget) {
  constexpr size_t kRounds = 40;
  ASSERT_EQ(Configure(kBudget), TL_OK);
  const tl_driver_kind cuda = options.driver;
  const auto work = [&](size_t index, uint64_t source, uint64_t target) {
    void *own = nullptr, *written = nullptr;
    const auto end_stream = [&] {
      return tl_torch_forget_stream(0, own) || shim_destroy_stream(cuda, own);
    };
    ASSERT_FALSE(shim_enter_context(cuda, 0) || shim_create_stream(cuda, &own) ||
                 shim_create_event(cuda, &written));
    for (size_t round = 0; round < kRounds; ++round) {
      void *block = nullptr;
      ASSERT_EQ(tl_torch_try_alloc(kSize << (round + index) % 6, 0, own, &block), TL_OK)
          << tl_torch_last_error();
      const auto address = reinterpret_cast<uint64_t>(block);
      ASSERT_FALSE(shim_copy_on_stream(cuda, own, address, source + round * kSize, kSize) ||
                   shim_record_event(cuda, written, own) ||
                   shim_follow_event(cuda, side, written) ||
                   tl_torch_try_record_stream(block, side) ||
                   shim_copy_on_stream(cuda, side, target + round * kSize, address, kSize));
      ASSERT_FALSE(round % 7 == index && (end_stream() || shim_create_stream(cuda, &own)));
      Delete(block);
      ASSERT_FALSE(round % 16 == index && tl_torch_try_empty_cache());
    }
    EXPECT_FALSE(end_stream() || shim_destroy_event(cuda, written) || shim_leave_context(cuda, 0));
  };
  std::thread threads[3];
  const Bytes sent = random.Data(std::size(threads) * kRounds * kSize);
  const Buffer source = BufferOf(sent), target = BufferOf(Filled(sent.size(), 0));
  for (size_t i = 0; i < std::size(threads); ++i) {
    const size_t offset = i * kRounds * kSize;
    threads[i] = std::thread(work, i, Address(source) + offset, Address(target) + offset);
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  Execute(q2, nullptr);
  EXPECT_BYTES(Read(target), sent);
}

class EmulatedTorch : public Torch {
 protected:
  // Work on an import is like PyTorch's: the allocator hears nothing of it.
  Buffer Import(void *pointer) const {
    auto import = Sized<tl_import>();
    import.kind = TL_MEMORY_IMPORTED_DEVICE;
    import.pointer = pointer;
    import.size = kSize;
    Buffer raw;
    REQUIRE_OK(tl_buffer_import(device, &import, raw.out()));
    return raw;
  }

  // Frees a block that the held side stream has yet to write, and writes the next block on the
  // main one.
  uint64_t RacesAfter(void (*declare)(char *block, void *stream)) {
    char *block = New(main);
    const Buffer raw = Import(block);
    Execute(q1, NewList().Fill(raw, 0));
    Hold hold(q2);
    declare(block, side);
    Submit(q2, NewList().Fill(raw, 1));
    Delete(block);
    char *next = New(main);
    if (next == block) {
      Execute(q1, NewList().Fill(raw, 2));
    } else {
      Execute(q1, NewList().Fill(Import(next), 2));
    }
    hold.Release();
    Finish(q2);
    Delete(next);
    const uint64_t races = tl_emulator_finding_count();
    tl_emulator_clear_findings();
    return races;
  }
};
TL_INSTANTIATE(EmulatedTorch, kOnEmulator | kAsync);

TEST_P(EmulatedTorch, RecordStreamCoversWorkThatIsLaunchedBeforeTheFree) {
  EXPECT_EQ(RacesAfter([](char *block, void *stream) { tl_torch_record_stream(block, stream); }),
            0);
}

TEST_P(EmulatedTorch, RecordStreamTakesAnInteriorPointer) {
  EXPECT_EQ(RacesAfter([](char *block, void *stream) {
              tl_torch_record_stream(block + kSize - 1, stream);
            }),
            0);
}

TEST_P(EmulatedTorch, WithoutRecordStreamTheEmulatorSeesARace) {
  EXPECT_GT(RacesAfter([](char *, void *) {}), 0);
}

TEST_P(EmulatedTorch, AForgottenStreamStillHoldsItsBlocksBack) {
  char *recorded = New(main);
  char *owned = New(side);
  tl_torch_record_stream(recorded, side);
  Hold hold(q2);
  Submit(q2, NewList().Slow());
  ASSERT_EQ(tl_torch_forget_stream(0, side), TL_OK);
  Delete(recorded);
  EXPECT_EQ(Accounts().pending_bytes, kSize);
  hold.Release();
  Finish(q2);
  Delete(owned);
  tl_torch_empty_cache();
  EXPECT_EQ(Accounts().slab_bytes, 0);
}

TEST_P(EmulatedTorch, GraphsThatShareAPoolReuseItsMemoryAndNothingElseDoes) {
  const tl_torch_graph_pool id = {0, 7};
  const auto capture = [&](auto work) {
    const tl_torch_filter filter = {[](void *own, void *stream) { return own == stream; }, nullptr,
                                    main};
    EXPECT_EQ(tl_torch_try_begin_graph_pool(0, id, filter), TL_OK);
    REQUIRE_OK(tl_emulator_capture_stream(main, true));
    work();
    tl_emulator_graph *graph = nullptr;
    REQUIRE_OK(tl_emulator_end_capture(main, &graph));
    tl_torch_end_graph_pool(0, id);
    return graph;
  };
  char *earlier = New(main), *temporary = nullptr, *shared = nullptr, *result = nullptr;
  tl_emulator_graph *first = capture([&] {
    Delete(earlier);
    temporary = New(main, 2 * kSize);
    shared = New(main);
    tl_torch_record_stream(shared, side);
    Delete(shared);
    Delete(temporary);
    char *halves[] = {New(main), New(main)};
    result = New(main);
    EXPECT_EQ(halves[1], temporary + kSize);
    EXPECT_NE(result, shared);
    Delete(halves[0]);
    Delete(halves[1]);
    EXPECT_EQ(tl_torch_forget_stream(0, main), TL_INVALID_STATE);
  });
  EXPECT_EQ(Accounts().live_bytes, kSize);
  char *outside = New(main, 2 * kSize);
  EXPECT_TRUE(outside != temporary && outside != earlier);
  Delete(outside);
  tl_emulator_graph *second = capture([&] {
    char *all = New(main, 3 * kSize);
    EXPECT_EQ(all, temporary);
    Delete(all);
  });
  tl_emulator_release_graph(first);
  tl_torch_release_graph_pool(0, id);
  Delete(result);
  EXPECT_EQ(tl_torch_close(), TL_INVALID_STATE);
  tl_torch_release_graph_pool(0, id);
  tl_torch_empty_cache();
  EXPECT_GE(Accounts().slab_bytes, 2 * kMiB);
  tl_emulator_release_graph(second);
  EXPECT_TRUE(
      Eventually([] { return tl_torch_try_empty_cache() == TL_OK && !Accounts().slab_bytes; }));
}

TEST_P(EmulatedTorch, AForkedChildCanFreeAndCannotAllocate) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "at a fork, jemalloc holds more locks than ThreadSanitizer can follow";
#endif
  char *block = New(main);
  const pid_t child = fork();
  if (child == 0) {
    void *pointer = nullptr;
    Delete(block);
    _exit(tl_torch_try_alloc(kSize, 0, main, &pointer));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), TL_UNSUPPORTED);
  Delete(block);
}

TEST_P(EmulatedTorch, ASecondGpuNeedsMemoryThatPeersCanReach) {
  const Device second = ReopenWithSecondGpu();
  const Queue queue = MakeQueue(second);
  char *block = New(tl_queue_native_stream(q1));
  void *pointer = nullptr;
  EXPECT_EQ(tl_torch_try_alloc(kSize, 1, tl_queue_native_stream(queue), &pointer),
            mode().pools ? TL_UNSUPPORTED : TL_OK);
  EXPECT_HAS(Thrown([&] { tl_torch_record_stream(block, tl_queue_native_stream(queue)); }),
             "not of the device's primary context");
  Delete(pointer);
  Delete(block);
  EXPECT_EQ(tl_torch_close(), TL_OK);
}

}  // namespace
}  // namespace tl::test
