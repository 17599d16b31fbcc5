// Commands that call back with the native stream.
#include <dlfcn.h>

#include <atomic>
#include <functional>

#include "tests/shim/cuda_caller.h"
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

using Body = std::function<tl_status(const tl_native_call &)>;

// The list owns the body.
tl_status AddNative(tl_list *list, const std::vector<tl_range> &ranges, Body body) {
  auto native = Sized<tl_native>();
  native.label = "mine";
  native.user_data = new Body(std::move(body));
  native.function = [](const tl_native_call *call) {
    return (*static_cast<Body *>(call->user_data))(*call);
  };
  native.release = [](void *owned) { delete static_cast<Body *>(owned); };
  native.ranges = ranges.data();
  native.range_count = ranges.size();
  const tl_status status = tl_list_native(list, &native);
  if (status != TL_OK) {
    native.release(native.user_data);
  }
  return status;
}

tl_range Reads(tl_buffer *buffer) { return {buffer, 0, TL_TO_END, TL_READ}; }
tl_range Writes(tl_buffer *buffer) { return {buffer, 0, TL_TO_END, TL_WRITE}; }

TL_SUITE(Native, kEveryMode);

TEST_P(Native, RunsInOrderOnTemporariesAtEverySubmission) {
  const Buffer x = BufferOf(FromFloats({1})), two = BufferOf(FromFloats({2}));
  List list = NewList();
  const Buffer doubled = list.Alloc(4);
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, two, doubled));
  ASSERT_OK(AddNative(list, {Writes(x), Reads(doubled)}, [&](const tl_native_call &call) {
    EXPECT_EQ(call.stream, tl_queue_native_stream(q2));
    EXPECT_EQ(call.addresses[0], Address(x));
    EXPECT_EQ(
        shim_copy_on_stream(options.driver, call.stream, call.addresses[0], call.addresses[1], 4),
        0);
    return TL_OK;
  }));
  list.Free(doubled);
  for (uint64_t i = 1; i <= 8; ++i) {
    Submit(q2, list, {{s, 1}}, {{t, i}});
  }
  Signal(s, 1);
  Wait(t, 8);
  EXPECT_BYTES(Read(x), FromFloats({256}));
}

TEST_P(Native, CommandsKeepTheirOrderWhateverTheirRanges) {
  const Buffer a = BufferOf(FromFloats({1})), c = Alloc(q1, 4), other = Alloc(q1, 4);
  std::string order;
  const auto note = [&](char name) {
    return [&order, name](const tl_native_call &) { return order += name, TL_OK; };
  };
  List list = NewList();
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, a, a, c));
  ASSERT_OK(AddNative(list, {Reads(c)}, note('a')));
  ASSERT_OK(AddNative(list, {Reads(other)}, note('b')));
  ASSERT_OK(AddNative(list, {}, note('c')));
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, a, a, Alloc(q1, 4)));
  Execute(q1, list);
  EXPECT_EQ(order, "abc");
  EXPECT_EQ(Counters(q1).launches, 2U);
}

TEST_P(Native, AFailureReachesTheSignalsWithItsMessage) {
  const Buffer x = BufferOf(Filled(4, 1));
  List list = NewList();
  ASSERT_OK(AddNative(list, {Writes(x)}, [](auto &) { return tl_native_fail("no handle"); }));
  Submit(q2, list.Fill(x, 2), {}, {{s, 1}});
  EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_ABORTED, "'mine'", "no handle");
  EXPECT_STATUS(tl_queue_take_error(q2), TL_ABORTED);
  EXPECT_BYTES(Read(x), Filled(4, 1));
}

TEST_P(Native, CallsThatCouldDeadlockAreRefused) {
  List list = NewList();
  ASSERT_OK(AddNative(list, {}, [&](auto &) {
    EXPECT_ERROR(TrySubmit(q1, nullptr), TL_INVALID_STATE, "only ask for addresses");
    EXPECT_STATUS(tl_queue_finish(q1, TL_FOREVER), TL_INVALID_STATE);
    EXPECT_STATUS(tl_queue_take_error(q1), TL_INVALID_STATE);
    EXPECT_STATUS(tl_semaphore_wait(s, 1, TL_FOREVER), TL_INVALID_STATE);
    EXPECT_STATUS(tl_pool_trim(tl_device_pool(device), 0, nullptr), TL_INVALID_STATE);
    return tl_semaphore_signal(t, 1);
  }));
  const Queue unordered = MakeQueue(device, TL_QUEUE_OUT_OF_ORDER);
  Submit(unordered, nullptr, {{t, 1}}, {{t, 2}});
  Submit(unordered, list, {}, {{s, 1}});
  Wait(s, 1);
  Wait(t, 2);
}

TEST_P(Native, ItsDataIsReleasedOnceAfterItsLastCall) {
  const auto calls = std::make_shared<std::atomic<int>>(0);
  {
    List list = NewList();
    EXPECT_STATUS(
        AddNative(list, {{Alloc(q1, 4), 4, 1, TL_READ}}, [calls](auto &) { return TL_OK; }),
        TL_OUT_OF_RANGE);
    ASSERT_OK(AddNative(list, {}, [calls](auto &) { return ++*calls, TL_OK; }));
    Submit(q1, list, {{s, 1}});
  }
  EXPECT_EQ(calls.use_count(), 2);
  Signal(s, 1);
  device.reset();
  EXPECT_EQ(*calls, 1);
  EXPECT_EQ(calls.use_count(), 1);
}

// Makes the primary context current, as a program that uses these libraries would.
class Libraries : public DeviceTest {
 protected:
  void TearDown() override {
    if (library_) {
      EXPECT_EQ(shim_leave_context(TL_DRIVER_CUDA, 0), 0);
    }
    DeviceTest::TearDown();
  }

  bool Open(std::initializer_list<const char *> names) {
    for (const char *name : names) {
      library_ = library_ ? library_ : dlopen(name, RTLD_NOW);
    }
    return library_ && shim_enter_context(TL_DRIVER_CUDA, 0) == 0;
  }

  // Both libraries give 0 for success.
  template <typename... Arguments>
  int Call(const char *name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name))(arguments...);
  }

 private:
  void *library_ = nullptr;
};
TL_INSTANTIATE(Libraries, kOnGpu);

TEST_P(Libraries, CublasMultipliesBetweenTwoOfOurMatmuls) {
  if (!Open({"libcublas.so.13", "libcublas.so.12"})) {
    GTEST_SKIP() << "cuBLAS is not on the library path";
  }
  void *handle = nullptr;
  ASSERT_EQ(Call("cublasCreate_v2", &handle), 0);
  constexpr int kSide = 64, kCount = kSide * kSide;
  const Buffer ones = BufferOf(FromFloats(std::vector<float>(kCount, 1))),
               z = Alloc(q1, 4 * kCount);
  List list = NewList();
  const Buffer x = list.Alloc(4 * kCount), y = list.Alloc(4 * kCount);
  list.Slow().Matmul(tl_matmul_make(TL_F32, kSide, kSide, kSide, ones, ones, x));
  ASSERT_OK(AddNative(list, {Reads(x), Reads(ones), Writes(y)}, [&](const tl_native_call &call) {
    const float alpha = 0.5F, beta = 0;
    const uint64_t *at = call.addresses;
    return Call("cublasSetStream_v2", handle, call.stream) ||
                   Call("cublasSgemm_v2", handle, 0, 0, kSide, kSide, kSide, &alpha, at[0], kSide,
                        at[1], kSide, &beta, at[2], kSide)
               ? tl_native_fail("cuBLAS refused")
               : TL_OK;
  }));
  list.Matmul(tl_matmul_make(TL_F32, kSide, kSide, kSide, y, ones, z)).Free(x).Free(y);
  for (int i = 0; i < 3; ++i) {
    Write(z, Filled(4 * kCount, 0));
    Execute(q1, list);
    EXPECT_BYTES(Read(z), FromFloats(std::vector<float>(kCount, 0.5F * kSide * kSide * kSide)));
  }
  EXPECT_EQ(Call("cublasDestroy_v2", handle), 0);
}

// With one rank, which is all that one GPU allows, the sum is a copy.
TEST_P(Libraries, NcclAllReducesOnOneRank) {
  if (!mode().pools || !Open({"libnccl.so.2"})) {
    GTEST_SKIP() << "NCCL is not on the library path, or is slow to start and has run with pools";
  }
  void *communicator = nullptr;
  const int ordinal = 0, kFloat32 = 7, kSum = 0;
  ASSERT_EQ(Call("ncclCommInitAll", &communicator, 1, &ordinal), 0);
  const Buffer x = Alloc(q1, kMiB), sum = Alloc(q1, kMiB);
  Submit(q1, NewList().Slow().Fill(x, 0x3f), {}, {{s, 1}});
  List list = NewList();
  ASSERT_OK(AddNative(list, {Reads(x), Writes(sum)}, [&](const tl_native_call &call) {
    return Call("ncclAllReduce", call.addresses[0], call.addresses[1], kMiB / 4, kFloat32, kSum,
                communicator, call.stream)
               ? tl_native_fail("NCCL refused")
               : TL_OK;
  }));
  Submit(q2, list, {{s, 1}}, {{s, 2}});
  Wait(s, 2);
  EXPECT_BYTES(Read(sum), Filled(kMiB, 0x3f));
  EXPECT_EQ(Call("ncclCommDestroy", communicator), 0);
}

}  // namespace
}  // namespace tl::test
