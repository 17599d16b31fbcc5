// Lists whose buffers are bound between submissions.
#include "tests/matmul/lists.h"

namespace tl::test {
namespace {

// Its list makes out = 16 in.
class Parameters : public ListTest {
 protected:
  void SetUp() override {
    ListTest::SetUp();
    if (!IsSkipped()) {
      two = BufferOf(All(2));
      list.emplace(device);
      in = Parameter(*list);
      out = Parameter(*list);
      Chain(*list, out, in, two);
    }
  }

  void TearDown() override {
    list.reset();
    for (Buffer *buffer : {&two, &in, &out}) {
      buffer->reset();
    }
    ListTest::TearDown();
  }

  tl_status TryWith(tl_buffer *target, tl_buffer *source, const Points &waits = {}) {
    Bind(*list, out, target);
    Bind(*list, in, source);
    return TrySubmit(q1, *list, waits);
  }

  Buffer two, in, out;
  std::optional<List> list;
};
TL_INSTANTIATE(Parameters, kEveryMode);

TEST_P(Parameters, ANewBindingReplacesTheOneInAGraph) {
  const Buffer x = BufferOf(All(1)), y = BufferOf(All(0));
  for (int round = 0; round < kWarm; ++round) {
    ASSERT_OK(TryWith(y, x));
  }
  EXPECT_GT(Counters(q1).graphs, 0U);
  const Buffer other_x = BufferOf(All(3)), other_y = BufferOf(All(0));
  for (int round = 0; round < kWarm; ++round) {
    Submit(q1, NewList().Fill(other_y, 0));
    ASSERT_OK(TryWith(other_y, other_x));
    EXPECT_BYTES(Read(other_y), All(48)) << "round " << round;
  }
  EXPECT_BYTES(Read(y), All(16));
}

TEST_P(Parameters, FillsAndCopiesInAGraphFollowTheirBinding) {
  const Buffer targets[] = {BufferOf(All(0)), BufferOf(All(0))};
  List plain = NewList();
  const Buffer target = Parameter(plain), half = ViewOf(target, kMatrix / 2, kMatrix / 2);
  plain.Fill(target, 1).Copy(target, two).Fill(half, 7);
  Bytes expected = All(2);
  std::fill(expected.begin() + kMatrix / 2, expected.end(), 7);
  for (const Buffer &buffer : targets) {
    Bind(plain, target, buffer);
    for (int round = 0; round < kWarm; ++round) {
      Submit(q1, NewList().Fill(buffer, 0));
      Submit(q1, plain);
      EXPECT_BYTES(Read(buffer), expected);
    }
  }
  EXPECT_GT(Counters(q1).graphs, 0U);
}

TEST_P(Parameters, PingPong) {
  const Buffer x[] = {BufferOf(All(1)), BufferOf(All(0))};
  for (int round = 0; round < 10; ++round) {
    ASSERT_OK(TryWith(x[1 - round % 2], x[round % 2]));
  }
  EXPECT_BYTES(Read(x[0]), All(0x1p40F));
}

TEST_P(Parameters, ViewsOfOneBufferAtAnyMultipleOfFourBytes) {
  for (const uint64_t offset : {0, 4, 8, 16}) {
    std::vector<float> values(3 * kSide * kSide, 1);
    const Buffer whole = BufferOf(FromFloats(values));
    ASSERT_OK(TryWith(ViewOf(whole, kMatrix + offset), ViewOf(whole, offset)));
    std::fill_n(&values[(kMatrix + offset) / 4], kSide * kSide, 16);
    EXPECT_BYTES(Read(whole), FromFloats(values)) << "offset " << offset;
  }
}

TEST_P(Parameters, ParkedSubmissionsKeepTheirBindingsAlive) {
  std::vector<Buffer> results;
  for (int i = 1; i <= 3; ++i) {
    results.push_back(Alloc(q2, kMatrix));
    const Buffer source = Alloc(q2, kMatrix);
    Execute(q2, NewList().Upload(source, All(i)));
    ASSERT_OK(TryWith(results.back(), source, {{s, 1}}));
  }
  list.reset();
  const Buffer intruder = Alloc(q2, 3 * kMatrix);
  Execute(q2, NewList().Fill(intruder, 0xff));
  Signal(s, 1);
  for (int i = 1; i <= 3; ++i) {
    EXPECT_BYTES(Read(results[i - 1]), All(16 * i));
  }
}

TEST_P(Parameters, ABufferWhoseAllocIsNotIssuedParksTheSubmission) {
  List producer = NewList();
  const Buffer x = BufferOf(All(5)), y = producer.Alloc(kMatrix);
  ASSERT_OK(TryWith(y, x));
  EXPECT_EQ(Counters(q1).dispatches, 0U);
  Submit(q2, producer);
  EXPECT_BYTES(Read(y), All(80));
}

TEST_P(Parameters, ABufferFreedOnAnotherQueueOutlastsParkedUseAndIsThenRefused) {
  const Buffer x = BufferOf(All(1)), y = BufferOf(All(0));
  ASSERT_OK(TryWith(y, x, {{s, 1}}));
  Free(q2, x);
  const Buffer intruder = Alloc(q2, kMatrix);
  Execute(q2, NewList().Fill(intruder, 0xff));
  EXPECT_ERROR(TrySubmit(q1, *list), TL_INVALID_STATE, "freed");
  EXPECT_ERROR(TryWith(y, x), TL_INVALID_STATE, "freed");
  Signal(s, 1);
  EXPECT_BYTES(Read(y), All(16));
  ASSERT_OK(TryWith(y, two));
  EXPECT_BYTES(Read(y), All(32));
}

TEST_P(Parameters, ManagedAndPinnedBuffersMayFollowDeviceOnes) {
  const Buffer y = BufferOf(All(0));
  for (int round = 0; round < kWarm; ++round) {
    ASSERT_OK(TryWith(y, two));
  }
  for (const tl_memory_kind kind : {TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST}) {
    const Buffer x = AllocIn(NewPool(device, kMatrix, nullptr, kind), q1, kMatrix);
    Write(x, All(2 + kind));
    ASSERT_OK(TryWith(y, x));
    EXPECT_BYTES(Read(y), All(16 * (2 + kind)));
    ASSERT_OK(TryWith(y, two));
    EXPECT_BYTES(Read(y), All(32));
  }
}

using ParameterRefusal = Parameters;
TL_INSTANTIATE(ParameterRefusal, kOnEmulator | kAsync | kWithPools);

TEST_P(ParameterRefusal, ABadBindingKeepsTheOneBefore) {
  const Buffer y = Alloc(q1, kMatrix), large = Alloc(q1, 2 * kMatrix);
  Bind(*list, in, two);
  Bind(*list, out, y);
  List other = NewList();
  Device second;
  REQUIRE_OK(tl_device_open(&options, second.out()));
  EXPECT_ERROR(tl_list_bind(*list, out, Alloc(q1, 255)), TL_OUT_OF_RANGE, "256", "255");
  EXPECT_ERROR(tl_list_bind(*list, out, ViewOf(large, 2)), TL_INVALID_ARGUMENT, "multiple of 4");
  EXPECT_ERROR(tl_list_bind(*list, two, large), TL_INVALID_ARGUMENT, "not a parameter");
  EXPECT_ERROR(tl_list_bind(*list, Parameter(other), large), TL_INVALID_ARGUMENT,
               "not a parameter");
  EXPECT_ERROR(tl_list_bind(*list, out, Alloc(MakeQueue(second), kMatrix)), TL_INVALID_ARGUMENT,
               "another device");
  EXPECT_STATUS(tl_list_bind(*list, out, nullptr), TL_INVALID_ARGUMENT);
  Submit(q1, *list);
  EXPECT_BYTES(Read(y), All(32));
}

TEST_P(ParameterRefusal, ABindingThatMisalignsPackedWeightsIdsOrScratch) {
  constexpr uint64_t kBytes = 64 << 10, kSide = 64, kPart = 16 << 10;
  const Buffer others = BufferOf(Filled(kBytes, 0)), room = BufferOf(Filled(kBytes + 16, 0));
  const Buffer output = Alloc(q1, kBytes);
  const auto expect_needs = [&](uint64_t alignment, const auto &record) {
    List step = NewList();
    const Buffer parameter = Parameter(step, kBytes);
    ASSERT_OK(record(step, parameter));
    Bind(step, parameter, ViewOf(room, alignment / 2, kBytes));
    EXPECT_ERROR(TrySubmit(q1, step), TL_INVALID_ARGUMENT, "parameter 0",
                 alignment == 8 ? "multiple of 8" : "multiple of 16");
    Bind(step, parameter, ViewOf(room, alignment, kBytes));
    Execute(q1, step);
  };
  const tl_packing fp8 = {TL_WEIGHTS_FP8, TL_F16, 0, 0};
  expect_needs(16, [&](tl_list *step, tl_buffer *packed) {
    const tl_pack pack = {sizeof pack,
                          fp8,
                          kSide,
                          kSide,
                          1,
                          TL_CHECKPOINT_FP8,
                          TL_F32,
                          {others, 0, kSide * kSide},
                          {others, kPart, 4},
                          {},
                          nullptr,
                          packed,
                          0};
    return tl_list_pack(step, &pack);
  });
  expect_needs(16, [&](tl_list *step, tl_buffer *packed) {
    const tl_unpack unpack = {sizeof unpack, fp8, kSide, kSide, 1, packed, 0, output, 0, TL_F16, 0};
    return tl_list_unpack(step, &unpack);
  });
  expect_needs(16, [&](tl_list *step, tl_buffer *packed) {
    tl_matmul matmul = tl_matmul_make(TL_F16, 2, kSide, kSide, others, packed, output);
    matmul.packing = fp8;
    return tl_list_matmul(step, &matmul);
  });
  for (const uint64_t tokens : {1, 2}) {
    tl_experts layer = tl_experts_make(TL_F16, tokens, 8, 8, 2, 2);
    layer.input.buffer = layer.ids.buffer = layer.weights.buffer = others;
    layer.up.buffer = layer.down.buffer = others;
    layer.output.buffer = output;
    layer.ids.type = TL_INT64;
    expect_needs(16, [layer](tl_list *step, tl_buffer *scratch) {
      tl_experts own = layer;
      own.scratch = scratch;
      return tl_list_experts(step, &own);
    });
    expect_needs(8, [layer](tl_list *step, tl_buffer *ids) {
      tl_experts own = layer;
      own.ids.buffer = ids;
      return tl_list_experts(step, &own);
    });
  }
}

TEST_P(ParameterRefusal, AnUnboundParameterOrOneBoundToAnother) {
  const Buffer y = Alloc(q1, kMatrix);
  Bind(*list, in, two);
  EXPECT_ERROR(TrySubmit(q1, *list), TL_INVALID_STATE, "parameter 1", "not been bound");
  EXPECT_ERROR(TryWith(y, out), TL_INVALID_STATE, "parameter");
  ASSERT_OK(TryWith(y, two));
  EXPECT_BYTES(Read(y), All(32));
}

TEST_P(ParameterRefusal, WrittenBytesUnderTwoNames) {
  const Buffer x = Alloc(q1, 2 * kMatrix);
  EXPECT_ERROR(TryWith(x, x), TL_INVALID_ARGUMENT, "two names");
  EXPECT_ERROR(TryWith(ViewOf(x, kMatrix - 4), x), TL_INVALID_ARGUMENT, "two names");
  EXPECT_ERROR(TryWith(two, x), TL_INVALID_ARGUMENT, "two names");
  Finish(q1);
  EXPECT_EQ(Counters(q1).dispatches, 0U);
}

TEST_P(ParameterRefusal, ABufferThatTheListAllocatesOrFrees) {
  const Buffer outside = Alloc(q1, kMatrix), made = list->Alloc(kMatrix);
  list->Free(outside);
  EXPECT_ERROR(TryWith(made, two), TL_INVALID_ARGUMENT, "allocates");
  EXPECT_ERROR(TryWith(outside, two), TL_INVALID_ARGUMENT, "frees");
}

TEST_P(ParameterRefusal, WritingAReadOnlyImport) {
  Bytes host = All(3);
  auto import = Sized<tl_import>();
  import.kind = TL_MEMORY_IMPORTED_HOST;
  import.flags = TL_IMPORT_READ_ONLY;
  import.pointer = host.data();
  import.size = host.size();
  Buffer weights, y = Alloc(q1, kMatrix);
  REQUIRE_OK(tl_buffer_import(device, &import, weights.out()));
  EXPECT_ERROR(TryWith(weights, two), TL_INVALID_ARGUMENT, "read-only");
  EXPECT_OK(TryWith(y, weights));
  EXPECT_BYTES(Read(y), All(48));
  // The import has to end before its memory does.
  list.reset();
  weights.reset();
  device.reset();
}

TEST_P(ParameterRefusal, AParameterIsNoMemoryOfItsOwn) {
  List other = NewList();
  EXPECT_ERROR(tl_list_copy(other, in, 0, two, 0, 4), TL_INVALID_STATE, "parameter");
  EXPECT_ERROR(tl_list_copy(other, ViewOf(in, 4, 4), 0, two, 0, 4), TL_INVALID_STATE, "parameter");
  EXPECT_STATUS(tl_list_copy(*list, in, 4, two, 0, kMatrix), TL_OUT_OF_RANGE);
  EXPECT_NE(tl_list_free(*list, in), TL_OK);
  EXPECT_NE(tl_queue_free(q1, in), TL_OK);
  EXPECT_ERROR(AddressStatus(in), TL_INVALID_STATE, "parameter");
  tl_list_reset(*list);
  EXPECT_ERROR(tl_list_bind(*list, in, two), TL_INVALID_ARGUMENT, "not a parameter");
}

}  // namespace
}  // namespace tl::test
