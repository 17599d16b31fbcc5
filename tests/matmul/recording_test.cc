// Lists that are reset and recorded again, from one thread or several.
#include <functional>
#include <thread>

#include "tests/matmul/lists.h"

namespace tl::test {
namespace {

constexpr int kRounds = 2;

// Leaves the list empty, with the room and the leftovers of earlier recordings.
void RecordAndReset(List &list, const tl_matmul &matmul) {
  for (int round = 0; round < kRounds; ++round) {
    list.Matmul(matmul).Matmul(matmul).Matmul(matmul);
    tl_list_reset(list);
  }
}

class Recording : public ListTest {};
TL_INSTANTIATE(Recording, kAsync | kWithPools);

TEST_P(Recording, RandomMatmulsThroughViewsStayRight) {
  constexpr uint64_t kFront = 52;
  List list = NewList();
  for (int i = 0; i < 24 && !HasFailure(); ++i) {
    Problem problem = RandomProblem(random, static_cast<tl_type>(i % 3), 12);
    problem.batch = 1;
    problem.Transpose(random.Below(4));
    problem.bias = i % 2 ? std::optional(i % 4 == 1 ? TL_F32 : problem.input) : std::nullopt;
    problem.activation = static_cast<tl_activation>(random.Below(5));
    const Reference reference(problem, random);
    List inputs = NewList();
    const auto view_of = [&](const Bytes &bytes) {
      Buffer view = ViewOf(Alloc(q1, kFront + bytes.size()), kFront, bytes.size());
      inputs.Upload(view, bytes);
      return view;
    };
    const Buffer a = view_of(reference.a()), b = view_of(reference.b());
    const Buffer c = view_of(reference.c()), bias = view_of(reference.bias());
    const tl_matmul matmul = reference.Bind(a, b, c, bias);
    RecordAndReset(list, matmul);
    Submit(q1, inputs);
    Submit(q1, list.Matmul(matmul));
    EXPECT_TRUE(reference.Check(Read(c)));
    tl_list_reset(list);
  }
}

TEST_P(Recording, EveryKindOfConflictIsStillFound) {
  const Buffer two = BufferOf(All(2)), three = BufferOf(All(3));
  const Buffer x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  const struct {
    tl_matmul first, second;
    uint64_t launches;
    float x, y;
  } cases[] = {{Product(x, two, two), Product(y, two, three), 1, 4, 6},
               {Product(x, two, two), Product(y, x, three), 2, 4, 12},
               {Product(y, three, x), Product(x, two, three), 2, 6, 12},
               {Product(x, two, three), Product(x, three, three), 2, 9, 12}};
  List list = NewList();
  for (const auto &each : cases) {
    RecordAndReset(list, each.first);
    RecordAndReset(list, each.second);
    const uint64_t before = Counters(q1).launches;
    Execute(q1, list.Matmul(each.first).Matmul(each.second));
    EXPECT_EQ(Counters(q1).launches - before, each.launches);
    EXPECT_BYTES(Read(x), All(each.x));
    EXPECT_BYTES(Read(y), All(each.y));
    tl_list_reset(list);
  }
}

TEST_P(Recording, MatmulsOfOneShapeMayDifferInAlignmentAndBias) {
  const Buffer twos = BufferOf(Repeated(TL_F32, 2 * kSide * kSide, 2));
  const Buffer x = Alloc(q1, kMatrix), y = Alloc(q1, kMatrix);
  tl_matmul second = Product(y, twos, twos);
  second.a.offset = sizeof(float);
  Execute(q1, NewList().Matmul(Product(x, twos, twos)).Matmul(second));
  EXPECT_BYTES(Read(y), All(4));
  second.bias.buffer = twos;
  Execute(q1, NewList().Matmul(Product(x, twos, twos)).Matmul(second));
  EXPECT_BYTES(Read(x), All(4));
  EXPECT_BYTES(Read(y), All(6));
}

class RecordingOnEmulator : public ListTest {};
TL_INSTANTIATE(RecordingOnEmulator, kOnEmulator | kAsync | kWithPools);

TEST_P(RecordingOnEmulator, RefusalsAreTheSameAndRecordNothing) {
  const Buffer a = BufferOf(All(1)), b = BufferOf(All(1)), c = Alloc(q1, kMatrix);
  const Buffer skewed = ViewOf(a, 2, kMatrix - 2), inside_c = ViewOf(c, 0);
  const std::function<void(tl_matmul &)> faults[] = {
      [](tl_matmul &x) { x.struct_size = 8; },
      [](tl_matmul &x) { x.m = kSide + 1; },
      [](tl_matmul &x) { x.n = uint64_t{1} << 62; },
      [](tl_matmul &x) { x.k = kSide + 1; },
      [](tl_matmul &x) { x.batch = 2; },
      [](tl_matmul &x) { x.a.buffer = nullptr; },
      [](tl_matmul &x) { x.a.ld = kSide - 1; },
      [](tl_matmul &x) { x.b.ld = kSide + 1; },
      [](tl_matmul &x) { x.c.ld = uint64_t{1} << 62; },
      [](tl_matmul &x) { x.b.offset = 4; },
      [](tl_matmul &x) { x.c.offset = -uint64_t{4}; },
      [](tl_matmul &x) { x.m = 1, x.c.offset = 2; },
      [&](tl_matmul &x) { x.m = 1, x.a.buffer = skewed; },
      [](tl_matmul &x) { x.b.type = TL_F16; },
      [](tl_matmul &x) { x.c.type = TL_BF16; },
      [](tl_matmul &x) { x.a.type = x.b.type = static_cast<tl_type>(3); },
      [&](tl_matmul &x) { x.b.buffer = inside_c; },
      [&](tl_matmul &x) {
        x.bias = {c, 0, TL_F32, 0};
      },
      [&](tl_matmul &x) {
        x.bias = {a, 0, TL_F16, 0};
      },
      [&](tl_matmul &x) {
        x.bias = {a, kMatrix - 4, TL_F32, 0};
      },
      [](tl_matmul &x) { x.activation = static_cast<tl_activation>(7); },
      [](tl_matmul &x) { x.flags = 2; }};
  List list = NewList();
  for (const auto &fault : faults) {
    SCOPED_TRACE(&fault - faults);
    tl_matmul matmul = Product(c, a, b);
    RecordAndReset(list, matmul);
    fault(matmul);
    const tl_status expected = tl_list_matmul(NewList(), &matmul);
    const std::string message = tl_last_error();
    ASSERT_NE(expected, TL_OK);
    EXPECT_ERROR(tl_list_matmul(list, &matmul), expected, message.c_str());
    Execute(q1, list);
    tl_list_reset(list);
  }
  EXPECT_EQ(Counters(q1).dispatches, 0U);
}

TEST_P(RecordingOnEmulator, SoAreThoseForTheStateOfAListOrABuffer) {
  const Buffer a = BufferOf(All(1)), c = Alloc(q1, kMatrix);
  const tl_matmul matmul = Product(c, a, a);
  List list = NewList();
  RecordAndReset(list, matmul);
  Submit(q1, list.Matmul(matmul));
  EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_STATE, "submitted");
  tl_list_reset(list);

  const Buffer b = BufferOf(All(1));
  List other = NewList();
  list.Free(a);
  RecordAndReset(other, matmul);
  for (int round = 0; round < kRounds; ++round) {
    list.Matmul(Product(c, b, b));
  }
  EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_STATE, "freed by this list");
  tl_list_reset(list);

  Device second;
  REQUIRE_OK(tl_device_open(&options, second.out()));
  const Queue foreign_queue = MakeQueue(second);
  const Buffer in = Alloc(foreign_queue, kMatrix), out = Alloc(foreign_queue, kMatrix);
  List foreign_list(second);
  const tl_matmul foreign = Product(out, in, in);
  RecordAndReset(foreign_list, foreign);
  RecordAndReset(list, matmul);
  EXPECT_ERROR(tl_list_matmul(list, &foreign), TL_INVALID_ARGUMENT, "another device");

  RecordAndReset(list, matmul);
  list.Matmul(matmul);
  Free(q1, a);
  EXPECT_ERROR(tl_list_matmul(list, &matmul), TL_INVALID_STATE, "freed");
  EXPECT_ERROR(TrySubmit(q1, list), TL_INVALID_STATE, "freed");
}

// A second matmul writes one element, which shares a launch unless the first one touches it.
TEST_P(RecordingOnEmulator, AMatmulConflictsWithExactlyItsOwnElements) {
  constexpr uint64_t kElements = 16, kM = 2, kN = 3, kK = 4, kLd = 5;
  machine.schedule = TL_EMULATOR_EAGER;
  Reopen();
  const Bytes zeros = Filled(kElements * sizeof(float), 0);
  const Buffer a = BufferOf(zeros), b = BufferOf(zeros), c = BufferOf(zeros);
  const Buffer bias = BufferOf(zeros), other = BufferOf(zeros);
  tl_matmul first = tl_matmul_make(TL_F32, kM, kN, kK, a, b, c);
  first.bias = {bias, sizeof(float), TL_F32, 0};
  first.b.layout = TL_TRANSPOSED;
  first.a.ld = first.b.ld = first.c.ld = kLd;
  first.a.offset = first.b.offset = first.c.offset = sizeof(float);
  const struct {
    tl_buffer *buffer;
    uint64_t rows, columns;
  } operands[] = {{a, kM, kK}, {b, kN, kK}, {c, kM, kN}, {bias, 1, kN}};
  List list = NewList();
  for (const auto &operand : operands) {
    for (uint64_t i = 0; i < kElements; ++i) {
      tl_matmul second = tl_matmul_make(TL_F32, 1, 1, 1, other, other, operand.buffer);
      second.c.offset = i * sizeof(float);
      RecordAndReset(list, first);
      const uint64_t before = Counters(q1).launches;
      Execute(q1, list.Matmul(first).Matmul(second));
      const bool touched = i > 0 && (i - 1) / kLd < operand.rows && (i - 1) % kLd < operand.columns;
      EXPECT_EQ(Counters(q1).launches - before, touched ? 2U : 1U)
          << "operand " << &operand - operands << ", element " << i;
      tl_list_reset(list);
    }
  }
}

TEST_P(RecordingOnEmulator, AResetReleasesTheBuffersButNotBeforeTheirWork) {
  const Buffer c = Alloc(q2, kMatrix);
  Buffer a = BufferOf(All(3));
  List list = NewList();
  RecordAndReset(list, Product(c, a, a));
  Hold hold(q2);
  Submit(q2, list.Matmul(Product(c, a, a)));
  tl_list_reset(list);
  a.reset();
  const Buffer next = BufferOf(All(5));
  hold.Release();
  Finish(q2);
  EXPECT_BYTES(Read(c), All(9));

  const uint64_t live = Stats(device).live_bytes;
  a = Alloc(q1, kMatrix);
  RecordAndReset(list, Product(c, a, a));
  list.Matmul(Product(c, a, a));
  a.reset();
  EXPECT_EQ(Stats(device).live_bytes, live + kMatrix);
  tl_list_reset(list);
  EXPECT_EQ(Stats(device).live_bytes, live);
}

TEST_P(RecordingOnEmulator, ABufferWaitsForItsLatestWorkOnAQueueThatUsedItBefore) {
  const Buffer c = Alloc(q2, kMatrix);
  Buffer a = Alloc(q1, kMatrix);
  const tl_matmul matmul = Product(c, a, a);
  List list = NewList();
  RecordAndReset(list, matmul);
  {
    const Hold hold(q2);
    Submit(q2, list.Matmul(matmul));
    tl_list_reset(list);
  }
  Finish(q2);
  const Hold hold(q2);
  Submit(q2, list.Matmul(matmul));
  tl_list_reset(list);
  a.reset();
  EXPECT_EQ(Stats(device).pending_bytes, kMatrix);
}

TEST_P(RecordingOnEmulator, AResetLetsGoOfHundredsOfBuffersWhoeverNamedThemLast) {
  const Buffer c = Alloc(q1, kMatrix);
  std::vector<Buffer> inputs(1100);
  for (Buffer &input : inputs) {
    input = Alloc(q1, kMatrix);
  }
  const auto record = [&](List &list, size_t count, size_t step) {
    for (int round = 0; round < kRounds; ++round) {
      tl_list_reset(list);
      for (size_t i = 0; i < count; i += step) {
        list.Matmul(Product(c, inputs[i], inputs[i]));
      }
    }
  };
  List list = NewList(), other = NewList();
  record(list, inputs.size(), 1);
  std::thread([&] { EXPECT_NO_THROW(record(other, 500, 7)); }).join();
  tl_list_reset(list);
  tl_list_reset(other);
  inputs.clear();
  EXPECT_EQ(Stats(device).live_bytes, kMatrix);
}

TEST_P(RecordingOnEmulator, ThreadsMayShareAListAndItsBuffers) {
  constexpr uint64_t kThreads = 3, kEach = 60;
  const Buffer two = BufferOf(All(2)), results = Alloc(q1, kThreads * kEach * kMatrix);
  List shared = NewList();
  const auto record = [&](uint64_t thread) {
    List own = NewList();
    for (uint64_t i = 0; i < kEach; ++i) {
      tl_matmul matmul = Product(results, two, two);
      matmul.c.offset = (thread * kEach + i) * kMatrix;
      RecordAndReset(own, matmul);
      shared.Matmul(matmul);
      REQUIRE_OK(tl_buffer_declare_use(two, q1));
    }
  };
  std::vector<std::thread> threads;
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&record, thread] { EXPECT_NO_THROW(record(thread)); });
  }
  for (std::thread &thread : threads) {
    thread.join();
  }
  Submit(q1, shared);
  EXPECT_BYTES(Read(results), Repeated(TL_F32, kThreads * kEach * kSide * kSide, 4));
  EXPECT_EQ(Counters(q1).launches, 1U);
}

TEST_P(RecordingOnEmulator, AFreeOrAReleaseMayRaceWithRecordingAndAReset) {
  const Buffer c = Alloc(q1, kMatrix);
  const uint64_t live = Stats(device).live_bytes;
  List list = NewList();
  for (int round = 0; round < 30; ++round) {
    Buffer freed = Alloc(q1, kMatrix), released = Alloc(q1, kMatrix);
    const tl_matmul both = Product(c, freed, released), one = Product(c, freed, freed);
    RecordAndReset(list, both);
    list.Matmul(both);
    std::thread other([&] {
      released.reset();
      EXPECT_OK(tl_queue_free(q1, freed));
    });
    tl_status status = TL_OK;
    while (status == TL_OK) {
      tl_list_reset(list);
      status = tl_list_matmul(list, &one);
    }
    EXPECT_ERROR(status, TL_INVALID_STATE, "freed");
    other.join();
    EXPECT_EQ(Stats(device).live_bytes, live);
  }
}

}  // namespace
}  // namespace tl::test
