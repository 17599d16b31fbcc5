// The PyTorch allocator's entry points. A second device on the same GPU plays PyTorch: its queues'
// streams are the foreign ones, and it works on imports of the raw addresses.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "integrations/pytorch/allocator.h"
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
  EXPECT_HAS(Thrown([] { tl_torch_set_memory_fraction(0.5, 0); }), "budget_bytes");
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

TEST_P(EmulatedTorch, ACaptureRefusesAllocsAndAllowsFrees) {
  char *block = New(main);
  char *other = New(side);
  tl_torch_record_stream(other, main);
  REQUIRE_OK(tl_emulator_capture_stream(main, true));
  EXPECT_HAS(Thrown([&] { New(main); }), "CUDA graph capture needs PyTorch's own allocator");
  EXPECT_EQ(tl_torch_forget_stream(0, main), TL_INVALID_STATE);
  const uint64_t calls = tl_emulator_call_count(nullptr);
  Delete(block);
  Delete(other);
  EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
  EXPECT_EQ(Accounts().live_bytes, 0);
  Delete(New(side));
  REQUIRE_OK(tl_emulator_capture_stream(main, false));
  Delete(New(main));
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
