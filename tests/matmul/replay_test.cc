// Lists that are submitted again: graphs, packed temporaries, and the counters.
#include <array>
#include <functional>
#include <thread>

#include "tests/matmul/lists.h"
#include "tests/shim/sweep/shim.h"

namespace tl::test {
namespace {

class Replay : public ListTest {
 protected:
  // Submits a list that makes y = 16 x, with another x each time.
  void ExpectSixteenfold(tl_list *list, tl_buffer *y, tl_buffer *x, int rounds = kWarm) {
    for (int round = 1; round <= rounds && !HasFailure(); ++round) {
      Submit(q1, NewList().Upload(x, All(round)));
      Submit(q1, list);
      EXPECT_BYTES(Read(y), All(16 * round)) << "round " << round;
    }
  }

  static tl_pool_stats StatsOf(tl_pool *pool) {
    auto stats = Sized<tl_pool_stats>();
    REQUIRE_OK(tl_pool_get_stats(pool, &stats));
    return stats;
  }
};
TL_INSTANTIATE(Replay, kEveryMode);

TEST_P(Replay, ARepeatedListBecomesOneGraphAndStillCounts) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  List list = NewList();
  Chain(list, y, x, two);
  ExpectSixteenfold(list, y, x, 1);
  EXPECT_EQ(Counters(q1).graphs, 0U);
  ExpectSixteenfold(list, y, x);
  const tl_queue_counters warm = Counters(q1);
  ExpectSixteenfold(list, y, x, 2);
  const tl_queue_counters now = Counters(q1);
  EXPECT_EQ(now.graphs - warm.graphs, 2U);
  EXPECT_EQ(now.dispatches - warm.dispatches, 8U);
  EXPECT_EQ(now.launches - warm.launches, 8U);
  EXPECT_EQ(now.splits_by_dependency - warm.splits_by_dependency, 6U);
}

TEST_P(Replay, AResetListForgetsItsGraph) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix);
  const Buffer targets[] = {Alloc(q1, kMatrix), Alloc(q1, kMatrix)};
  List list = NewList();
  for (const Buffer &y : targets) {
    const uint64_t graphs = Counters(q1).graphs;
    tl_list_reset(list);
    Chain(list, y, x, two);
    ExpectSixteenfold(list, y, x);
    EXPECT_GT(Counters(q1).graphs, graphs);
  }
}

TEST_P(Replay, TemporariesShareMemoryByLifetimeAndAnIdleListHoldsNone) {
  const Pool pool = NewPool(device);
  const Buffer two = BufferOf(All(2)), y = Alloc(q1, kMatrix);
  List list = NewList();
  Chain(list, y, two, two, 10, pool);
  for (int round = 0; round < kWarm; ++round) {
    Submit(q1, NewList().Fill(y, 0));
    Submit(q1, list);
  }
  EXPECT_BYTES(Read(y), All(4096));
  EXPECT_GT(Counters(q1).graphs, 0U);
  EXPECT_EQ(StatsOf(pool).peak_live_bytes, 2 * kMatrix);
  EXPECT_EQ(StatsOf(pool).live_bytes, 0U);
}

TEST_P(Replay, TransfersRunBetweenItsGraphs) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  std::vector<float> in(kSide * kSide);
  Bytes middle, out;
  List list = NewList();
  REQUIRE_OK(tl_list_upload_borrowed(list, x, 0, in.data(), kMatrix));
  const Buffer kept = list.Alloc(kMatrix);
  Chain(list, kept, x, two);
  list.Download(middle, kept);
  Chain(list, y, kept, two);
  list.Free(kept).Download(out, y);
  for (int round = 1; round <= kWarm + 1; ++round) {
    const uint64_t graphs = Counters(q1).graphs;
    in.assign(in.size(), round);
    Execute(q1, list);
    EXPECT_BYTES(middle, All(16 * round));
    EXPECT_BYTES(out, All(256 * round));
    EXPECT_TRUE(round <= kWarm || Counters(q1).graphs == graphs + 2);
  }
}

TEST_P(Replay, TwoThreadsRunOneListOnTwoQueuesAtOnce) {
  const Buffer two = BufferOf(All(2));
  List list = NewList();
  // It writes only temporaries, so a race that the emulator finds is on those.
  const Buffer scratch = list.Alloc(kMatrix);
  Chain(list, scratch, two, two);
  list.Free(scratch);
  const auto repeat = [&](tl_queue *queue) {
    for (int round = 0; round < 4 * kWarm; ++round) {
      EXPECT_OK(TrySubmit(queue, list));
    }
    EXPECT_OK(tl_queue_finish(queue, kTimeout));
    EXPECT_GT(Counters(queue).graphs, 0U);
  };
  std::thread other(repeat, static_cast<tl_queue *>(q2));
  repeat(q1);
  other.join();
  EXPECT_EQ(Stats(device).live_bytes, kMatrix);
}

TEST_P(Replay, EachQueueHasItsOwnTemporariesAndGraph) {
  const Buffer two = BufferOf(All(2));
  const Buffer x[] = {BufferOf(All(1)), BufferOf(All(3))};
  const Buffer y[] = {BufferOf(All(0)), BufferOf(All(0))};
  List list = NewList();
  const Buffer in = Parameter(list), out = Parameter(list);
  Chain(list, out, in, two);
  for (int i = 0; i < 4 * kWarm; ++i) {
    Bind(list, in, x[i % 2]);
    Bind(list, out, y[i % 2]);
    Submit(i % 2 ? q2 : q1, NewList().Fill(y[i % 2], 0));
    Submit(i % 2 ? q2 : q1, list);
  }
  Finish(q2);
  EXPECT_BYTES(Read(y[0]), All(16));
  EXPECT_BYTES(Read(y[1]), All(48));
  EXPECT_GT(Counters(q1).graphs, 0U);
  EXPECT_GT(Counters(q2).graphs, 0U);
}

class LongReplay : public Replay {
 protected:
  LongReplay() { machine.schedule = TL_EMULATOR_EAGER; }
};
TL_INSTANTIATE(LongReplay, kAsync);

// candle#3352. The churn takes the memory that the temporaries had, and must keep its own bytes.
TEST_P(LongReplay, SurvivesChurnInTheDevicePoolAndInStaging) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), sum = BufferOf(All(0));
  List list = NewList();
  const Buffer y = list.Alloc(kMatrix);
  list.Upload(x, All(1));
  Chain(list, y, x, two);
  tl_matmul add = Product(sum, y, two);
  add.beta = 1;
  list.Matmul(add).Free(y);
  std::array<std::pair<Buffer, Bytes>, 4> others;
  for (int round = 0; round < 100; ++round) {
    if (round % 20 < 10) {
      auto &[buffer, contents] = others[random.Below(others.size())];
      EXPECT_TRUE(!buffer || Read(buffer) == contents) << "round " << round;
      contents = random.Data(random.Between(1, 4 * kMatrix));
      buffer = BufferOf(contents);
    }
    if (round % 20 == 5) {
      EXPECT_OK(tl_pool_trim(tl_device_pool(device), 0, nullptr));
      EXPECT_OK(tl_device_trim_staging(device, nullptr));
    }
    Submit(q1, list);
  }
  EXPECT_BYTES(Read(sum), All(100 * 32));
  EXPECT_GT(Counters(q1).graphs, 0U);
}

// The pool's free memory is two holes, each of which takes one temporary.
TEST_P(Replay, GoesStepByStepWhenThePackedBlockDoesNotFit) {
  const Pool pool = NewPool(device, 4 * kMatrix);
  AllocIn(pool, q1, 4 * kMatrix);  // Leaves one slab for all four.
  std::array<Buffer, 4> blocks;
  for (Buffer &block : blocks) {
    block = AllocIn(pool, q1, kMatrix);
  }
  blocks[0].reset();
  blocks[2].reset();
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  List list = NewList();
  Chain(list, y, x, two, 3, pool);
  ExpectSixteenfold(list, y, x);
  EXPECT_EQ(Counters(q1).graphs, 0U);
  EXPECT_LE(StatsOf(pool).peak_slab_bytes, 4 * kMatrix);
}

TEST_P(Replay, EachFurtherLaunchCountsUnderItsReason) {
  const Buffer a = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  using Splits = std::array<uint64_t, 3>;
  const auto splits_of = [&](tl_list *list) {
    const Queue queue = MakeQueue(device);
    Execute(queue, list);
    const tl_queue_counters c = Counters(queue);
    EXPECT_EQ(c.launches, 1 + c.splits_by_dependency + c.splits_by_command + c.splits_by_kernel);
    return Splits{c.splits_by_dependency, c.splits_by_command, c.splits_by_kernel};
  };
  const tl_matmul first = Product(x, a, a), independent = Product(y, a, a);
  EXPECT_EQ(splits_of(NewList().Matmul(first).Matmul(independent)), (Splits{0, 0, 0}));
  EXPECT_EQ(splits_of(NewList().Matmul(first).Matmul(Product(y, x, a))), (Splits{1, 0, 0}));
  EXPECT_EQ(splits_of(NewList().Matmul(first).Fill(a, 0).Matmul(independent)), (Splits{0, 1, 0}));
  EXPECT_EQ(splits_of(NewList().Matmul(first).Matmul(tl_matmul_make(TL_F16, 4, 4, 4, a, a, y))),
            (Splits{0, 0, 1}));
}

// A random program on four matrices: a buffer, a parameter, and two that are often replaced.
class RandomLists : public DeviceTest {
 protected:
  RandomLists() { machine.schedule = TL_EMULATOR_EAGER; }

  using Slots = std::array<tl_buffer *, 4>;
  struct Command {
    size_t renewed;  // The slot that gets new memory first, or 0.
    std::function<void(List &, const Slots &)> record;
  };

  static Command Renew(size_t slot, size_t from) {
    return {slot, [=](List &list, const Slots &slots) { list.Copy(slots[slot], slots[from]); }};
  }

  // B is a block of the identity, so values stay small whole numbers and every sum is exact.
  Command Multiply(size_t to, size_t from, tl_buffer *identity) {
    tl_matmul matmul = tl_matmul_make(TL_F32, random.Between(1, 4), random.Between(1, 4),
                                      random.Between(1, 4), nullptr, identity, nullptr);
    for (tl_matrix *matrix : {&matmul.a, &matmul.b, &matmul.c}) {
      matrix->ld = kSide;
      matrix->offset = 4 * (random.Below(5) * kSide + random.Below(5));
    }
    matmul.b.offset = 4 * random.Below(2);
    matmul.beta = random.Below(2);
    return {0, [=](List &list, const Slots &slots) mutable {
              matmul.a.buffer = slots[from];
              matmul.c.buffer = slots[to];
              list.Matmul(matmul);
            }};
  }

  Command RandomCommand(tl_buffer *identity) {
    const size_t to = random.Below(4), from = (to + random.Between(1, 3)) % 4;
    const uint64_t choice = random.Below(20), count = random.Between(1, 16);
    const uint64_t at = 4 * random.Below(48), source = 4 * random.Below(48);
    const Bytes values = All(random.Below(9));
    if (choice >= 8) {
      return Multiply(to, from, identity);
    }
    if (choice >= 5) {
      return Renew(2 + to % 2, from % 2);
    }
    return {0, [=](List &list, const Slots &slots) {
              REQUIRE_OK(choice == 0 ? tl_list_upload(list, slots[to], at, values.data(), 4 * count)
                         : choice < 3
                             ? tl_list_fill(list, slots[to], at, 4 * count, values.data(), 4)
                             : tl_list_copy(list, slots[to], at, slots[from], source, 4 * count));
            }};
  }

  List Record(const std::vector<Command> &commands, tl_buffer *first, tl_buffer *second) {
    List list = NewList();
    std::array<Buffer, 4> owned = {Buffer(), Parameter(list)};
    Bind(list, owned[1], second);
    Slots slots = {first, owned[1]};
    for (const Command &command : commands) {
      if (const size_t slot = command.renewed) {
        if (owned[slot]) {
          list.Free(owned[slot]);
        }
        slots[slot] = owned[slot] = list.Alloc(kMatrix);
      }
      command.record(list, slots);
    }
    list.Free(owned[2]).Free(owned[3]);
    return list;
  }
};
TL_INSTANTIATE(RandomLists, kAsync | kWithPools);

TEST_P(RandomLists, GiveTheSameResultsReplayedBatchedAndOneAtATime) {
  std::vector<float> diagonal(kSide * kSide), start(2 * kSide * kSide);
  for (uint64_t i = 0; i < kSide; ++i) {
    diagonal[i * kSide + i] = 1;
  }
  const Buffer identity = BufferOf(FromFloats(diagonal)), state = Alloc(q1, 2 * kMatrix);
  const Buffer first = ViewOf(state, 0), second = ViewOf(state, kMatrix);
  const Buffer third = Alloc(q1, kMatrix), fourth = Alloc(q1, kMatrix);
  for (int program = 0; program < (mode().gpu ? 40 : 10) && !HasFailure(); ++program) {
    std::vector<Command> commands = {Renew(2, 0), Renew(3, 1)};
    while (commands.size() < 40) {
      commands.push_back(RandomCommand(identity));
    }
    const List list = Record(commands, first, second);
    for (int round = 0; round < kWarm; ++round) {
      for (float &value : start) {
        value = random.Below(9);
      }
      Submit(q1, NewList().Upload(state, FromFloats(start)));
      for (const Command &command : commands) {
        List single = NewList();
        command.record(single, {first, second, third, fourth});
        Submit(q1, single);
      }
      Bytes expected;
      Submit(q1, NewList().Download(expected, state).Upload(state, FromFloats(start)));
      Submit(q1, list);
      const Bytes actual = Read(state);
      EXPECT_BYTES(actual, expected) << "program " << program << ", round " << round;
    }
  }
  EXPECT_GT(Counters(q1).graphs, 0U);
}

using EmulatedReplay = Replay;
TL_INSTANTIATE(EmulatedReplay, kOnEmulator | kAsync | kWithPools);

TEST_P(EmulatedReplay, GoesStepByStepWhenTheDriverRefusesTheGraph) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  for (const char *call : {"cuGraphCreate", "cuGraphAddKernelNode", "cuGraphAddDependencies",
                           "cuGraphInstantiateWithFlags"}) {
    SCOPED_TRACE(call);
    List list = NewList();
    Chain(list, y, x, two);
    REQUIRE_OK(tl_emulator_fail_call(call, 1, 0));
    ExpectSixteenfold(list, y, x, kWarm + 1);
    EXPECT_STREQ(tl_emulator_fault_fired(), call);
    EXPECT_EQ(Counters(q1).graphs, 0U);
    EXPECT_EQ(Ledger().graphs, 0U);
  }
}

TEST_P(EmulatedReplay, AGraphThatFailsToLaunchFailsOnlyThatSubmission) {
  const Buffer two = BufferOf(All(2)), x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  List list = NewList();
  Chain(list, y, x, two);
  ExpectSixteenfold(list, y, x);
  REQUIRE_OK(tl_emulator_fail_call("cuGraphLaunch", 1, 0));
  Submit(q1, list, {}, {{s, 1}});
  const tl_status status = tl_semaphore_wait(s, 1, kTimeout);
  EXPECT_NE(status, TL_OK);
  EXPECT_ERROR(tl_queue_take_error(q1), status, "cuGraphLaunch");
  EXPECT_EQ(Stats(device).live_bytes, 3 * kMatrix);
  ExpectSixteenfold(list, y, x, 2);
}

TEST_P(EmulatedReplay, AWarmOneAllocatesNothingAndMakesOneLaunchCall) {
  const Buffer two = BufferOf(All(2)), y = Alloc(q1, kMatrix);
  List list = NewList();
  const Buffer out = Parameter(list);
  Chain(list, out, two, two);
  Bind(list, out, y);
  for (int round = 0; round < kWarm; ++round) {
    Execute(q1, list);
  }
  const uint64_t launches = tl_emulator_call_count("cuGraphLaunch");
  shim_watch_allocations(0);
  for (int round = 0; round < 20; ++round) {
    EXPECT_OK(TrySubmit(q1, list));
  }
  shim_unwatch_allocations();
  EXPECT_EQ(shim_allocation_count(), 0U);
  EXPECT_EQ(tl_emulator_call_count("cuGraphLaunch") - launches, 20U);
  EXPECT_BYTES(Read(y), All(32));
}

// If a submission blocked, the stream would never be released.
TEST_P(EmulatedReplay, AnUploadIntoPinnedMemoryDoesNotBlockBehindAHeldStream) {
  const Pool pool = NewPool(device, 0, nullptr, TL_MEMORY_PINNED_HOST);
  const Buffer x = AllocIn(pool, q1, kMatrix), y = AllocIn(pool, q1, kMatrix);
  List list = NewList();
  const Buffer target = Parameter(list);
  list.Upload(x, All(3)).Upload(target, All(4));
  Bind(list, target, y);
  Hold hold(q1);
  Submit(q1, list, {}, {{s, 1}});
  EXPECT_EQ(Value(s), 0U);
  hold.Release();
  EXPECT_BYTES(Read(x), All(3));
  EXPECT_BYTES(Read(y), All(4));
}

}  // namespace
}  // namespace tl::test
