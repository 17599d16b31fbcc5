// To sweep a new feature, write a step that uses it and add that to Steps(). Keep a step small: it
// runs once for each call that it makes.
#include "tests/sweep/steps.h"

#include <poll.h>
#include <unistd.h>

#include <cstring>

#include "tests/own_kernels/own.h"
#include "tests/shim/cuda_caller.h"

namespace tl::test {
namespace {

constexpr uint64_t kSide = 4;
constexpr uint64_t kMatrix = kSide * kSide * sizeof(float);
constexpr uint64_t kChunk = 64 * kKiB;

Bytes Floats(uint64_t size, float value) {
  return FromFloats(std::vector<float>(size / sizeof value, value));
}

// No two chunks are alike.
Bytes Numbered(uint64_t size, uint8_t first) {
  Bytes bytes(size);
  for (uint64_t offset = 0; offset < size; offset += kChunk) {
    std::memset(&bytes[offset], first++, std::min(kChunk, size - offset));
  }
  return bytes;
}

// Each of C's matrices is a dispatch of its own, and all are independent.
void Square(Trial &t, tl_list *list, tl_buffer *a, tl_buffer *c) {
  tl_matmul matmul = tl_matmul_make(TL_F32, kSide, kSide, kSide, a, a, c);
  for (; matmul.c.offset < tl_buffer_size(c); matmul.c.offset += kMatrix) {
    TRY(t, tl_list_matmul(list, &matmul));
  }
}

Bytes Squared(uint64_t size, float value) { return Floats(size, kSide * value * value); }

void SubmitFill(Trial &t, tl_queue *queue, tl_buffer *target, float value, const Points &waits = {},
                const Points &signals = {}) {
  const auto list = t.NewList();
  t.Fill(list, target, value);
  t.Submit(queue, list, waits, signals);
}

void SubmitCopy(Trial &t, tl_queue *queue, tl_buffer *target, uint64_t offset, tl_buffer *source,
                const Points &waits, const Points &signals) {
  const auto list = t.NewList();
  TRY(t, tl_list_copy(list, target, offset, source, 0, tl_buffer_size(source)));
  t.Submit(queue, list, waits, signals);
}

void Multiply(Trial &t, float value) {
  tl_semaphore *s = t.NewSemaphore();
  const auto fill = t.NewList(), square = t.NewList();
  const Buffer a = t.Alloc(fill, kMatrix), c = t.Alloc(square, kMatrix);
  t.Fill(fill, a, value);
  Square(t, square, a, c);
  t.Submit(t.q2, fill, {}, {{s, 1}});
  t.Submit(t.unordered, square, {{s, 1}}, {{s, 2}});
  t.Expect(t.q1, {{s, 2}}, c, Squared(kMatrix, value));
}

void Open(Trial &t) {
  t.Open();
  Multiply(t, 3);
}

void DirectCallsAndTrim(Trial &t) {
  tl_semaphore *s = t.NewSemaphore();
  const Buffer small = t.Alloc(t.q1, kMatrix), large = t.Alloc(t.q1, 2 * kMiB);
  SubmitFill(t, t.q1, small, 1, {}, {{s, 1}});
  SubmitCopy(t, t.q2, large, 0, small, {{s, 1}}, {});
  t.Expect(t.q2, {}, large, Floats(kMatrix, 1));
  TRY(t, tl_buffer_declare_use(small, t.unordered));
  TRY(t, tl_queue_free(t.q1, small));
  TRY(t, tl_queue_free(t.q2, large));
  const Buffer next = t.Alloc(t.q1, kMatrix);
  SubmitFill(t, t.q1, next, 2);
  TRY(t, tl_pool_trim(tl_device_pool(t.device), 0, nullptr));
  t.Expect(t.q1, {}, next, Floats(kMatrix, 2));
}

// The budget holds one buffer, so the second queue has to reclaim what the first has freed.
void PoolAtItsBudget(Trial &t) {
  auto options = Sized<tl_pool_options>();
  options.budget_bytes = 2 * kMiB;
  Handle<tl_pool, tl_pool_release> pool;
  TRY(t, tl_pool_create(t.device, &options, pool.out()));
  const Buffer copies = t.Alloc(t.q1, kMatrix);
  tl_semaphore *s = t.NewSemaphore();
  Buffer whole, view;
  TRY(t, tl_queue_alloc(t.q1, pool, options.budget_bytes, whole.out()));
  TRY(t, tl_buffer_set_label(whole, "whole"));
  TRY(t, tl_buffer_view(whole, 0, kMatrix, view.out()));
  SubmitFill(t, t.q1, view, 4);
  SubmitCopy(t, t.q1, copies, 0, view, {}, {{s, 1}});
  TRY(t, tl_queue_free(t.q1, whole));
  TRY(t, tl_queue_alloc(t.q2, pool, options.budget_bytes, whole.out()));
  TRY(t, tl_buffer_view(whole, 0, kMatrix, view.out()));
  SubmitFill(t, t.q2, view, 5);
  t.Expect(t.q2, {{s, 1}}, copies, Floats(kMatrix, 4));
}

// Everything is submitted before what it waits for, and one host signal releases it all.
void ParkedWork(Trial &t) {
  tl_semaphore *gate = t.NewSemaphore(), *s = t.NewSemaphore();
  const auto produce = t.NewList(), consume = t.NewList();
  const Buffer a = t.Alloc(produce, kMatrix), c = t.Alloc(consume, kMatrix);
  t.Fill(produce, a, 5);
  Square(t, consume, a, c);
  TRY(t, tl_list_free(consume, a));
  t.Submit(t.q2, nullptr, {{s, 2}});
  const Buffer copy = t.Alloc(t.q2, kMatrix);
  SubmitCopy(t, t.q2, copy, 0, c, {}, {});
  TRY(t, tl_queue_free(t.q2, c));
  t.Expect(t.q2, {}, copy, Squared(kMatrix, 5));
  t.Submit(t.unordered, consume, {{s, 1}}, {{s, 2}});
  t.Submit(t.unordered, produce, {{gate, 1}}, {{s, 1}});
  size_t length = 0;
  TRY(t, tl_dump_waits(nullptr, 0, &length));
  TRY(t, tl_semaphore_signal(gate, 1));
}

// The buffer is dropped while four queues use it, and its memory is asked for again.
void OneBufferOnManyQueues(Trial &t) {
  tl_queue *const readers[] = {t.q2, t.unordered, t.NewQueue()};
  tl_semaphore *filled = t.NewSemaphore();
  Buffer shared = t.Alloc(t.q1, kMatrix);
  const Buffer copies = t.Alloc(t.q1, std::size(readers) * kMatrix);
  SubmitFill(t, t.q1, shared, 6, {}, {{filled, 1}});
  Points copied;
  for (tl_queue *reader : readers) {
    const uint64_t offset = copied.size() * kMatrix;
    copied.push_back({t.NewSemaphore(), 1});
    SubmitCopy(t, reader, copies, offset, shared, {{filled, 1}}, {copied.back()});
  }
  shared.reset();
  SubmitFill(t, t.q1, t.Alloc(t.q1, kMatrix), 7);
  t.Expect(t.q1, copied, copies, Floats(tl_buffer_size(copies), 6));
}

void SmallTransfers(Trial &t) {
  tl_semaphore *s = t.NewSemaphore();
  const Bytes &source = t.Keep(Numbered(kMatrix, 8));
  const Buffer x = t.Alloc(t.q1, 2 * kMatrix);
  const auto list = t.NewList();
  TRY(t, tl_list_upload(list, x, 0, source.data(), kMatrix));
  TRY(t, tl_list_upload_borrowed(list, x, kMatrix, source.data(), kMatrix));
  t.Submit(t.q1, list, {}, {{s, 1}});
  t.Expect(t.q2, {{s, 1}}, x, Numbered(2 * kMatrix, 8));
}

// Four chunks are enough for a second copy thread.
void ChunkedTransfers(Trial &t) {
  const Bytes &source = t.Keep(Numbered(4 * kChunk + 1, 9));
  const Buffer x = t.Alloc(t.q1, source.size());
  const auto list = t.NewList();
  TRY(t, tl_list_upload_borrowed(list, x, 0, source.data(), source.size()));
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, x, source);
}

// Lists may hold eight chunks, so the second upload is kept in pageable memory. Only the start of
// the buffer is read back, where each upload has a part.
void UploadsBeyondThePinnedLimit(Trial &t) {
  const Bytes first = Numbered(7 * kChunk, 10), second = Numbered(2 * kChunk, 30);
  const Buffer x = t.Alloc(t.q1, first.size());
  const auto list = t.NewList();
  TRY(t, tl_list_upload(list, x, 0, first.data(), first.size()));
  TRY(t, tl_list_upload(list, x, kMatrix, second.data(), second.size()));
  t.Submit(t.q1, list);
  Bytes expected = Filled(2 * kMatrix, second[0]);
  std::fill_n(expected.begin(), kMatrix, first[0]);
  t.Expect(t.q1, {}, x, expected);
}

// The second chunk starts inside a row, so it takes several copies. A download that fails between
// them must not leave its chunk to the next transfer.
void PitchedTransfers(Trial &t) {
  constexpr uint64_t kWidth = 10 * kKiB, kRows = 10, kPitch = kWidth + 3;
  const tl_rows spread = {sizeof spread, kWidth, kRows, kPitch, 0};
  const tl_rows gather = {sizeof gather, kWidth, kRows, 0, kPitch};
  const Bytes &source = t.Keep(Numbered(kWidth * kRows, 40));
  Bytes &between = t.Keep(Bytes(source.size()));
  const Buffer wide = t.Alloc(t.q1, kPitch * kRows), packed = t.Alloc(t.q1, source.size());
  const auto list = t.NewList();
  TRY(t, tl_list_upload_rows(list, wide, 0, source.data(), &spread));
  TRY(t, tl_list_download_rows(list, between.data(), wide, 0, &gather));
  TRY(t, tl_list_upload_rows_borrowed(list, wide, 1, between.data(), &spread));
  TRY(t, tl_list_copy_rows(list, packed, 0, wide, 1, &gather));
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, packed, source);
  t.Settle();
  TRY(t, tl_device_trim_staging(t.device, nullptr));
}

// The pool goes first and the parent's handle next, so a view's release ends all three.
void TracedPoolAndViews(Trial &t) {
  auto options = Sized<tl_pool_options>();
  options.budget_bytes = kKiB;
  Handle<tl_pool, tl_pool_release> pool;
  TRY(t, tl_pool_create(t.device, &options, pool.out()));
  TRY(t, tl_pool_start_trace(pool, "/dev/null"));
  Buffer parent, outer, inner, refused;
  TRY(t, tl_queue_alloc(t.q1, pool, kKiB, parent.out()));
  const tl_status status = tl_queue_alloc(t.q2, pool, 1, refused.out());
  EXPECT_TRUE(status == TL_OUT_OF_MEMORY || !t.Note(status, "an alloc beyond the budget"));
  TRY(t, tl_buffer_view(parent, kMatrix, 2 * kMatrix, outer.out()));
  TRY(t, tl_buffer_view(outer, kMatrix, kMatrix, inner.out()));
  TRY(t, tl_pool_stop_trace(pool));
  pool.reset();
  parent.reset();
  SubmitFill(t, t.q1, outer, 12);
  t.Expect(t.q1, {}, inner, Floats(kMatrix, 12));
}

// The second submission moves the batch's table to the device. A list whose submission has failed
// must still work in the rounds after it.
void ResubmittedBatch(Trial &t) {
  const Buffer a = t.Alloc(t.q1, kMatrix), c = t.Alloc(t.q1, 12 * kMatrix);
  const auto list = t.NewList();
  Square(t, list, a, c);
  for (const float value : {1, 2, 3}) {
    SubmitFill(t, t.q1, a, value);
    t.Submit(t.q1, list);
    t.Expect(t.q1, {}, c, Squared(tl_buffer_size(c), value));
    t.Settle();
  }
}

void Temporaries(Trial &t) {
  const Buffer x = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  const Buffer a = t.Alloc(list, kMatrix), c = t.Alloc(list, 2 * kMatrix);
  TRY(t, tl_list_copy(list, a, 0, x, 0, kMatrix));
  Square(t, list, a, c);
  TRY(t, tl_list_free(list, a));
  TRY(t, tl_list_copy(list, x, 0, c, kMatrix, kMatrix));
  TRY(t, tl_list_free(list, c));
  float value = 1;
  for (tl_queue *queue : {t.q1, t.q2}) {
    SubmitFill(t, queue, x, ++value);
    t.Submit(queue, list);
    t.Expect(queue, {}, x, Squared(kMatrix, value));
    t.Settle();
  }
}

// The later submissions are graphs, with the temporary in a packed block. The last one has another
// buffer bound, which the graph must not outlast.
void ReplayWithAParameter(Trial &t) {
  const Buffer x = t.Alloc(t.q1, kMatrix), y = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  Buffer parameter;
  TRY(t, tl_list_parameter(list, kMatrix, parameter.out()));
  const Buffer a = t.Alloc(list, kMatrix);
  t.Fill(list, a, 2);
  t.Fill(list, parameter, 1);
  Square(t, list, a, parameter);
  TRY(t, tl_list_free(list, a));
  TRY(t, tl_list_bind(list, parameter, x));
  for (int round = 0; round < 5; ++round) {
    t.Submit(t.q1, list);
  }
  SubmitFill(t, t.q1, x, 0);
  t.Submit(t.q1, list);
  TRY(t, tl_list_bind(list, parameter, y));
  t.Submit(t.q1, list);
  t.Expect(t.q1, {}, x, Squared(kMatrix, 2));
  t.Expect(t.q1, {}, y, Squared(kMatrix, 2));
  // Whatever the fault took from this list comes back.
  t.Settle();
  const uint64_t graphs = Counters(t.q1).graphs;
  for (int round = 0; round < 1000 && Counters(t.q1).graphs == graphs; ++round) {
    t.Submit(t.q1, list);
  }
  TRY(t, tl_queue_finish(t.q1, kTimeout));
  EXPECT_GT(Counters(t.q1).graphs, graphs);
}

// The delay outlasts a wait's spin, and five points are more than a wait keeps on its stack.
void OwnKernelsAndNativeCode(Trial &t) {
  Executable executable;
  tl_kernel *kernel = nullptr;
  const tl_kernel_options options = AddOptions(TL_KERNEL_WAITS_ITSELF);
  TRY(t, tl_executable_load(t.device, own_ptx, own_ptx_size, executable.out()));
  TRY(t, tl_executable_get_kernel(executable, "add", &options, &kernel));
  const Buffer x = t.Alloc(t.q1, kMatrix), y = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  for (tl_buffer *source : {static_cast<tl_buffer *>(nullptr), +x, +x}) {
    TRY(t, Add(kernel, x, source, 2).In(list));
  }
  const tl_range ranges[] = {{y, 0, TL_TO_END, TL_WRITE}, {x, 0, TL_TO_END, TL_READ}};
  auto native = Sized<tl_native>();
  native.function = [](const tl_native_call *call) {
    return shim_copy_on_stream(TL_DRIVER_EMULATOR, call->stream, call->addresses[0],
                               call->addresses[1], kMatrix)
               ? TL_DRIVER_ERROR
               : TL_OK;
  };
  native.release = [](void *) {};
  native.ranges = ranges;
  native.range_count = 2;
  TRY(t, tl_list_native(list, &native));
  for (int i = 0; i < 4; ++i) {
    t.Submit(t.q1, list);
  }
  t.Expect(t.q1, {}, y, Filled(kMatrix, 6));
}

void WrappedStream(Trial &t) {
  tl_semaphore *s = t.NewSemaphore();
  const Buffer copy = t.Alloc(t.q1, kMatrix);
  Queue wrapped;
  TRY(t, tl_queue_wrap(t.device, tl_queue_native_stream(t.q2), nullptr, wrapped.out()));
  const Buffer x = t.Alloc(wrapped, kMatrix);
  SubmitFill(t, wrapped, x, 8, {}, {{s, 1}});
  TRY(t, tl_queue_finish(wrapped, kTimeout));
  SubmitFill(t, wrapped, x, 9, {}, {{s, 2}});
  wrapped.reset();
  SubmitCopy(t, t.q1, copy, 0, x, {{s, 2}}, {});
  t.Expect(t.q1, {}, copy, Floats(kMatrix, 9));
}

void SleepingWait(Trial &t) {
  tl_semaphore *s = t.NewSemaphore();
  const auto list = t.NewList();
  TRY(t, tl_list_delay(list, kMillisecond / 2));
  t.Submit(t.q1, list, {}, {{s, 5}});
  const Points points = {{s, 1}, {s, 2}, {s, 3}, {s, 4}, {s, 5}};
  TRY(t, tl_semaphore_wait_all(points.data(), points.size(), kTimeout));
  uint64_t value = 0;
  t.Note(tl_semaphore_query(s, &value), "tl_semaphore_query");
  EXPECT_EQ(value, 5U);
}

void CallbacksAndDescriptors(Trial &t) {
  tl_semaphore *s = t.NewSemaphore();
  t.Notify({s, 1});
  SubmitFill(t, t.q1, t.Alloc(t.q1, kMatrix), 1, {}, {{s, 1}});
  t.Notify({s, 1});
  pollfd ready = {-1, POLLIN, 0};
  TRY(t, tl_semaphore_open_fd(s, 1, &ready.fd));
  EXPECT_EQ(poll(&ready, 1, static_cast<int>(kTimeout / kMillisecond)), 1);
  close(ready.fd);
  uint64_t value = 0;
  TRY(t, tl_semaphore_query(s, &value));
  EXPECT_EQ(value, 1U);
}

// The objects outlive the close, and the parked submission must hear of it.
void CloseWithWorkInFlight(Trial &t) {
  Semaphore gate, done;
  Queue queue;
  TRY(t, tl_semaphore_create(t.device, nullptr, gate.out()));
  TRY(t, tl_semaphore_create(t.device, nullptr, done.out()));
  TRY(t, tl_queue_create(t.device, nullptr, queue.out()));
  const Buffer x = t.Alloc(queue, kMatrix);
  SubmitFill(t, queue, x, 1);
  SubmitFill(t, queue, x, 2, {{gate, 1}}, {{done, 1}});
  t.Close();
  const tl_status status = tl_semaphore_wait(done, 1, 0);
  EXPECT_TRUE(status == TL_CANCELLED || !t.Note(status, "the parked work's wait"));
}

void HostVisiblePools(Trial &t) {
  for (const tl_memory_kind kind : {TL_MEMORY_HOST_SHARED, TL_MEMORY_PINNED_HOST}) {
    auto options = Sized<tl_pool_options>();
    options.kind = kind;
    options.budget_bytes = 2 * TL_BUFFER_ALIGNMENT;
    Handle<tl_pool, tl_pool_release> pool;
    TRY(t, tl_pool_create(t.device, &options, pool.out()));
    // The second round needs the memory of the first.
    for (const float value : {2.0F, 3.0F}) {
      Buffer a, c;
      void *host = nullptr;
      TRY(t, tl_queue_alloc(t.q1, pool, kMatrix, a.out()));
      TRY(t, tl_queue_alloc(t.q1, pool, kMatrix, c.out()));
      TRY(t, tl_buffer_map(a, &host));
      std::memcpy(host, Floats(kMatrix, value).data(), kMatrix);
      const Buffer result = t.Alloc(t.q1, kMatrix);
      const auto list = t.NewList();
      Square(t, list, a, c);
      TRY(t, tl_list_prefetch(list, a, 0, kMatrix, TL_PREFETCH_TO_HOST));
      TRY(t, tl_list_copy(list, result, 0, c, 0, kMatrix));
      tl_semaphore *s = t.NewSemaphore();
      t.Submit(t.q1, list, {}, {{s, 1}});
      t.Expect(t.q2, {{s, 1}}, result, Squared(kMatrix, value));
    }
  }
}

void LargeBlocks(Trial &t) {
  const Buffer first = t.Alloc(t.q1, 17 * kMiB), second = t.Alloc(t.q1, 20 * kMiB);
  Multiply(t, 2);
}

void Imports(Trial &t) {
  auto import = Sized<tl_import>();
  import.kind = TL_MEMORY_IMPORTED_HOST;
  import.pointer = t.Keep(Floats(kMatrix, 2)).data();
  import.size = kMatrix;
  for (int round = 0; round < 2; ++round) {
    Buffer a;
    TRY(t, tl_buffer_import(t.device, &import, a.out()));
    const Buffer c = t.Alloc(t.q1, kMatrix);
    const auto list = t.NewList();
    Square(t, list, a, c);
    t.Submit(t.q1, list);
    t.Expect(t.q1, {}, c, Squared(kMatrix, 2));
  }
}

// A list replays as one graph, a warm alloc takes no new slab, and an upload finds pinned memory.
void ExpectFullSpeed(Trial &t) {
  const Buffer x = t.Alloc(t.q1, kMatrix);
  const auto list = t.NewList();
  const Buffer temporary = t.Alloc(list, kMatrix);
  TRY(t, tl_list_upload(list, x, 0, &kSide, sizeof kSide));
  t.Fill(list, temporary, 1);
  Square(t, list, temporary, x);
  t.Fill(list, x, 1);
  TRY(t, tl_list_free(list, temporary));
  const uint64_t graphs = Counters(t.q1).graphs;
  for (int round = 0; round < 5; ++round) {
    t.Submit(t.q1, list);
  }
  TRY(t, tl_queue_finish(t.q1, kTimeout));
  EXPECT_GT(Counters(t.q1).graphs, graphs);
  EXPECT_GT(Ledger().registered_bytes, 0U);
  const uint64_t slabs = Stats(t.device).slab_bytes;
  t.Alloc(t.q1, kMatrix);
  EXPECT_EQ(Stats(t.device).slab_bytes, slabs);
}

}  // namespace

const std::vector<Step> &Steps() {
#define STEP(name) \
  Step { #name, name }
  static const std::vector<Step> steps = {
      Step{"Open", Open, Step::kOpens},
      STEP(DirectCallsAndTrim),
      STEP(PoolAtItsBudget),
      STEP(ParkedWork),
      STEP(OneBufferOnManyQueues),
      STEP(SmallTransfers),
      STEP(ChunkedTransfers),
      STEP(UploadsBeyondThePinnedLimit),
      STEP(PitchedTransfers),
      STEP(TracedPoolAndViews),
      STEP(ResubmittedBatch),
      STEP(Temporaries),
      STEP(ReplayWithAParameter),
      STEP(HostVisiblePools),
      STEP(Imports),
      Step{"LargeBlocks", LargeBlocks, Step::kUses, true},
      Step{"MovingPages", MovingPages, Step::kUses, true},
      Step{"GrowingAndShrinking", GrowingAndShrinking, Step::kUses, true},
      Step{"SleepAndWake", SleepAndWake, Step::kUses, true},
      Step{"RoutedOnTheDevice", RoutedOnTheDevice, Step::kUses, true},
      Step{"NarrowWeights", NarrowWeights, Step::kUses, true},
      Step{"InTheCallersCapture", InTheCallersCapture, Step::kUses, true},
      Step{"AdmitAndCancel", AdmitAndCancel, Step::kUses, true},
      STEP(OwnKernelsAndNativeCode),
      STEP(WrappedStream),
      STEP(SleepingWait),
      STEP(CallbacksAndDescriptors),
      Step{"CloseWithWorkInFlight", CloseWithWorkInFlight, Step::kCloses},
  };
  return steps;
}

void UseAgain(Trial &t) {
  t.MakeQueues();
  Multiply(t, 11);
  ExpectFullSpeed(t);
  t.Settle();
  // A graph's memory goes back on a thread of the library.
  EXPECT_TRUE(Eventually([&] {
    TRY(t, tl_pool_trim(tl_device_pool(t.device), 0, nullptr));
    return Stats(t.device).live_bytes == 0 && Stats(t.device).reserved_bytes == 0;
  }));
}

}  // namespace tl::test
