// Alloc and free in stream order: binding, lifetime, reuse and running out.
#include <algorithm>

#include "tests/shim/cuda_caller.h"
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

constexpr uint64_t kSizes[] = {4 * kKiB, 1100 * kKiB};  // Pools keep small and large blocks apart.

uint64_t Trim(tl_device *device, uint64_t keep = 0) {
  uint64_t released = 0;
  REQUIRE_OK(tl_pool_trim(tl_device_pool(device), keep, &released));
  return released;
}

TL_SUITE(Memory, kEveryMode);

TEST_P(Memory, BuffersAreAlignedDisjointAndCounted) {
  std::vector<Buffer> buffers;
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  uint64_t live = 0;
  for (int i = 0; i < 60; ++i) {
    const uint64_t size = random.Between(1, 1ULL << random.Below(22));
    buffers.push_back(Alloc(i % 2 ? q1 : q2, size));
    EXPECT_EQ(tl_buffer_size(buffers.back()), size);
    ranges.emplace_back(Address(buffers.back()), size);
    live += (size + TL_BUFFER_ALIGNMENT - 1) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT;
  }
  std::sort(ranges.begin(), ranges.end());
  uint64_t end = 1;
  for (const auto &[address, size] : ranges) {
    EXPECT_EQ(address % TL_BUFFER_ALIGNMENT, 0U);
    EXPECT_GE(address, end);
    end = address + size;
  }
  EXPECT_EQ(Stats(device).live_bytes, live);
  EXPECT_GE(Stats(device).reserved_bytes, live);
  buffers.clear();
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TEST_P(Memory, AParkedAllocGivesAHandleAndHoldsNoMemory) {
  List list = NewList();
  Buffer x = list.Alloc(kMiB);
  EXPECT_STATUS(AddressStatus(x), TL_NOT_READY);
  Submit(q1, list, {{s, 1}});
  Buffer y = Alloc(q1, kMiB);
  EXPECT_STATUS(AddressStatus(x), TL_NOT_READY);
  EXPECT_STATUS(AddressStatus(y), TL_NOT_READY);
  EXPECT_EQ(Stats(device).reserved_bytes, 0U);
  Signal(s, 1);
  EXPECT_NE(Address(x), Address(y));
  EXPECT_EQ(Stats(device).live_bytes, 2 * kMiB);
}

TEST_P(Memory, WorkThatNamesAnUnboundBufferFollowsItsAlloc) {
  List list = NewList();
  Buffer x = list.Slow().Alloc(kSizes[1]);
  Submit(q2, NewList().Fill(x, 5), {}, {{t, 1}});
  Submit(q1, list, {{s, 1}});
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kMillisecond), TL_TIMEOUT);
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_BYTES(Read(x), Filled(kSizes[1], 5));
}

TEST_P(Memory, WorkThatNamesAnUnboundBufferFailsWithItsAlloc) {
  List list = NewList();
  Buffer x = list.Alloc(64);
  Submit(q1, list, {{s, 1}});
  Submit(q2, NewList().Fill(x, 5), {}, {{t, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "no request"));
  EXPECT_ERROR(tl_semaphore_wait(t, 1, kTimeout), TL_ABORTED, "no request");
  EXPECT_ERROR(AddressStatus(x), TL_ABORTED, "no request");
}

TEST_P(Memory, AnAllocThatIsNeverSubmittedIsCancelled) {
  List list = NewList();
  Buffer x = list.Alloc(64);
  Submit(q2, NewList().Fill(x, 5), {}, {{t, 1}});
  tl_list_reset(list);
  EXPECT_STATUS(tl_semaphore_wait(t, 1, kTimeout), TL_CANCELLED);
  EXPECT_STATUS(AddressStatus(x), TL_CANCELLED);
  Buffer y = list.Alloc(64);
  list.reset();
  EXPECT_STATUS(AddressStatus(y), TL_CANCELLED);
}

TEST_P(Memory, AFreeMayBeSubmittedBeforeItsAllocIsIssued) {
  Submit(q1, nullptr, {{s, 1}});
  Buffer x = Alloc(q1, 64);
  Bytes seen;
  Submit(q1, NewList().Fill(x, 4).Download(seen, x));
  Free(q2, x);
  Signal(s, 1);
  Finish(q1);
  Finish(q2);
  EXPECT_BYTES(seen, Filled(64, 4));
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TEST_P(Memory, AListWithTemporariesCanBeSubmittedAgain) {
  Buffer in = Alloc(q1, 512), out = Alloc(q1, 512);
  List list = NewList();
  Buffer first = list.Alloc(512), second = list.Alloc(512);
  list.Copy(first, in).Copy(second, first).Free(first).Copy(out, second).Free(second);
  for (int round = 0; round < 4; ++round) {
    const Bytes data = random.Data(512);
    Write(in, data);
    Execute(round % 2 ? q1 : q2, list);
    EXPECT_BYTES(Read(out), data);
  }
  list.reset();
  EXPECT_EQ(Stats(device).live_bytes, 1024U);
}

// Sharing the temporary would be a race, which the emulator reports.
TEST_P(Memory, OverlappingSubmissionsGetTheirOwnTemporaries) {
  List list = NewList();
  Buffer scratch = list.Alloc(512);
  list.Fill(scratch, 1).Slow().Fill(scratch, 2).Free(scratch);
  Submit(q1, list, {{s, 1}});
  Submit(q2, list, {{s, 1}});
  Submit(q1, list);
  Signal(s, 1);
  Finish(q1);
  Finish(q2);
}

TEST_P(Memory, NoOtherListMayNameATemporary) {
  const uint8_t zero = 0;
  List list = NewList(), other = NewList();
  Buffer temporary = list.Alloc(64), shared = list.Alloc(64);
  list.Free(temporary);
  EXPECT_STATUS(tl_list_fill(other, temporary, 0, 64, &zero, 1), TL_INVALID_STATE);
  EXPECT_STATUS(tl_queue_free(q1, temporary), TL_INVALID_STATE);
  other.Fill(shared, 0);
  EXPECT_STATUS(tl_list_free(list, shared), TL_INVALID_STATE);
}

TEST_P(Memory, AListThatKeepsAnAllocOrFreesAnOutsideBufferRunsOnce) {
  List allocating = NewList(), freeing = NewList();
  Buffer x = allocating.Alloc(64);
  Submit(q1, allocating);
  EXPECT_STATUS(TrySubmit(q1, allocating), TL_INVALID_STATE);
  Submit(q1, freeing.Free(x));
  EXPECT_STATUS(TrySubmit(q1, freeing), TL_INVALID_STATE);
  Finish(q1);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TEST_P(Memory, ARefusedSubmissionDoesNotUseUpItsList) {
  Buffer old = Alloc(q1, 64);
  List list = NewList();
  Buffer x = list.Free(old).Alloc(64);
  EXPECT_STATUS(TrySubmit(q1, list, {}, {{s, 0}}), TL_INVALID_STATE);
  EXPECT_OK(AddressStatus(old));
  Submit(q1, list.Fill(x, 8));
  EXPECT_BYTES(Read(x), Filled(64, 8));
}

TEST_P(Memory, AFreeWhoseWaitFailsFreesNothing) {
  const Bytes data = random.Data(256);
  Buffer x = BufferOf(data), y = BufferOf(data);
  Submit(q2, NewList().Free(x), {{s, 1}});
  Free(q2, y);
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "no"));
  EXPECT_STATUS(tl_queue_finish(q2, kTimeout), TL_ABORTED);
  EXPECT_EQ(Stats(device).live_bytes, 512U);
  EXPECT_BYTES(Read(x), data);
  EXPECT_BYTES(Read(y), data);
  EXPECT_OK(tl_queue_free(q1, x));
}

TEST_P(Memory, UseAfterFreeIsAnError) {
  Buffer x = Alloc(q1, 64), y = Alloc(q1, 64);
  List early = NewList(), late = NewList();
  early.Fill(x, 1);
  Free(q1, x);
  uint8_t host[4] = {};
  const tl_matmul matmul = tl_matmul_make(TL_F32, 2, 2, 2, y, y, x);
  EXPECT_ERROR(TrySubmit(q1, early), TL_INVALID_STATE, "freed");
  EXPECT_ERROR(AddressStatus(x), TL_INVALID_STATE, "freed");
  EXPECT_STATUS(tl_buffer_declare_use(x, q1), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_fill(late, x, 0, 4, host, 1), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_copy(late, y, 0, x, 0, 4), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_upload(late, x, 0, host, 4), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_upload_borrowed(late, x, 0, host, 4), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_download(late, host, x, 0, 4), TL_INVALID_STATE);
  EXPECT_STATUS(tl_list_matmul(late, &matmul), TL_INVALID_STATE);
  late.Free(y);
  EXPECT_STATUS(tl_list_fill(late, y, 0, 4, host, 1), TL_INVALID_STATE);
  Execute(q1, late);
}

TEST_P(Memory, DoubleFreeIsAnError) {
  Buffer x = Alloc(q1, 64);
  List first = NewList(), second = NewList();
  first.Free(x);
  second.Free(x);
  EXPECT_STATUS(tl_list_free(first, x), TL_INVALID_STATE);
  Submit(q1, first, {{s, 1}});
  EXPECT_STATUS(TrySubmit(q2, second), TL_INVALID_STATE);
  EXPECT_STATUS(tl_queue_free(q2, x), TL_INVALID_STATE);
  Signal(s, 1);
  Finish(q1);
  EXPECT_STATUS(tl_queue_free(q1, x), TL_INVALID_STATE);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TEST_P(Memory, OnlyTheLastReferenceFrees) {
  Buffer x = Alloc(q1, 256);
  List list = NewList();
  tl_buffer_retain(x);
  tl_buffer_release(x);
  list.Fill(x, 1);
  x.reset();
  EXPECT_EQ(Stats(device).live_bytes, 256U);
  tl_list_reset(list);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

// onnxruntime#4829
TEST_P(Memory, IsNotReusedWhileAnotherQueueStillReadsIt) {
  for (const uint64_t size : kSizes) {
    for (const bool dropped : {false, true}) {
      const Bytes data = random.Data(size);
      Buffer x = BufferOf(data), kept = Alloc(q2, size);
      Submit(q2, NewList().Slow().Copy(kept, x));
      dropped ? x.reset() : Free(q1, x);
      Buffer y = Alloc(q1, size);
      Submit(q1, NewList().Fill(y, 0));
      Finish(q2);
      EXPECT_BYTES(Read(kept), data);
    }
  }
}

TEST_P(Memory, IsNotReusedBeforeAParkedUse) {
  const Bytes data = random.Data(kSizes[0]);
  Buffer x = BufferOf(data);
  Bytes seen;
  Submit(q2, NewList().Download(seen, x), {{s, 1}});
  Free(q1, x);
  Buffer y = BufferOf(Filled(data.size(), 0));
  Signal(s, 1);
  Finish(q2);
  EXPECT_BYTES(seen, data);
  EXPECT_EQ(Stats(device).live_bytes, data.size());
}

TEST_P(Memory, IsNotReusedBeforeADeclaredOutsideUse) {
  const Bytes data = random.Data(kSizes[0]);
  Buffer x = BufferOf(data), kept = BufferOf(Filled(data.size(), 0));
  Submit(q2, NewList().Slow());
  ASSERT_EQ(shim_enter_context(options.driver, 0), 0);
  EXPECT_EQ(shim_copy_on_stream(options.driver, tl_queue_native_stream(q2), Address(kept),
                                Address(x), data.size()),
            0);
  ASSERT_EQ(shim_leave_context(options.driver, 0), 0);
  ASSERT_OK(tl_buffer_declare_use(x, q2));
  ASSERT_OK(tl_buffer_declare_use(kept, q2));
  Free(q1, x);
  Buffer y = BufferOf(Filled(data.size(), 0));
  Submit(q2, nullptr, {}, {{s, 1}});
  Wait(s, 1);
  EXPECT_BYTES(Read(kept), data);
}

// rmm#2510
TEST_P(Memory, ReservedBytesStayFlatAndTrimReturnsThem) {
  uint64_t reserved = 0;
  for (int round = 0; round < 100; ++round) {
    Buffer x = Alloc(q1, 3 * kMiB);
    List list = NewList();
    ASSERT_OK(tl_list_fill(list, x, 0, 16, "x", 1));
    Execute(q1, list.Free(x));
    reserved = round == 0 ? Stats(device).reserved_bytes : reserved;
    ASSERT_EQ(Stats(device).reserved_bytes, reserved) << "round " << round;
  }
  EXPECT_EQ(Trim(device, reserved), 0U);
  EXPECT_EQ(Trim(device), reserved);
  EXPECT_EQ(Stats(device).reserved_bytes, 0U);
  EXPECT_EQ(Ledger().reserved_bytes, 0U);
}

TEST_P(Memory, TrimKeepsLiveBuffersAndWaitsForTheLastUseOfIdleOnes) {
  const Bytes data = random.Data(kSizes[0]);
  Buffer live = BufferOf(data), idle = Alloc(q1, 3 * kMiB);
  Submit(q2, NewList().Slow().Fill(idle, 1));
  Free(q1, idle);
  EXPECT_GE(Trim(device), 3 * kMiB);
  EXPECT_EQ(Stats(device).live_bytes, data.size());
  EXPECT_BYTES(Read(live), data);
}

TEST_P(Memory, MoreThanTheDeviceHasRefusesADirectCallAndFailsASubmission) {
  const uint64_t size = Info(device).memory_bytes + kMiB;
  const std::string number = std::to_string(size);
  Buffer x;
  EXPECT_ERROR(tl_queue_alloc(q1, nullptr, size, x.out()), TL_OUT_OF_MEMORY, number.c_str());
  EXPECT_NE(tl_queue_alloc(q1, nullptr, UINT64_MAX, x.out()), TL_OK);
  Finish(q1);
  List list = NewList();
  x = list.Alloc(size);
  Submit(q1, list.Fill(x, 0), {}, {{s, 1}});
  EXPECT_ERROR(tl_semaphore_wait(s, 1, kTimeout), TL_OUT_OF_MEMORY, number.c_str());
  EXPECT_STATUS(AddressStatus(x), TL_OUT_OF_MEMORY);
  EXPECT_STATUS(tl_queue_take_error(q1), TL_OUT_OF_MEMORY);
  EXPECT_BYTES(Read(BufferOf(Filled(16, 1))), Filled(16, 1));
}

// The device holds three blocks and not four, even after the driver's rounding.
class SmallDevice : public DeviceTest {
 protected:
  static constexpr uint64_t kBlock = 32 * kMiB;

  SmallDevice() { machine.memory_bytes = 3 * kBlock; }

  List Touch(tl_buffer *buffer) const {
    List list = NewList();
    REQUIRE_OK(tl_list_fill(list.Slow(), buffer, 0, 16, "x", 1));
    return list;
  }
};
TL_INSTANTIATE(SmallDevice, kOnEmulator);

TEST_P(SmallDevice, RunningOutGivesTheNumbersAndAFreeCuresIt) {
  Buffer x = Alloc(q1, 2 * kBlock), y;
  EXPECT_ERROR(tl_queue_alloc(q1, nullptr, kBlock + 256, y.out()), TL_OUT_OF_MEMORY, "33554688",
               "67108864");
  EXPECT_EQ(Stats(device).live_bytes, 2 * kBlock);
  Free(q1, x);
  EXPECT_OK(tl_queue_alloc(q1, nullptr, kBlock + 256, y.out()));
}

// tensorflow#50699
TEST_P(SmallDevice, MemoryFreedBehindAnotherQueuesWorkIsReclaimed) {
  Buffer kept = Alloc(q1, kBlock), x = Alloc(q1, 2 * kBlock);
  Submit(q1, Touch(x).Free(x));
  Buffer y = Alloc(q2, 2 * kBlock);
  Execute(q2, Touch(y));
  EXPECT_EQ(Stats(device).live_bytes, 3 * kBlock);
}

TEST_P(SmallDevice, IdleSmallSlabsAreReclaimedForOneLargeBuffer) {
  std::vector<Buffer> small(80);
  for (Buffer &buffer : small) {
    buffer = Alloc(random.OneIn(2) ? q1 : q2, kMiB);
  }
  Submit(q2, Touch(small[0]));
  small.clear();
  Execute(q1, Touch(Alloc(q1, 3 * kBlock)));
}

// iree#19812
TEST_P(SmallDevice, RoundsOfAllocWorkAndFreeFitWithNoHostWait) {
  for (int round = 0; round < 12; ++round) {
    List list = NewList();
    Buffer x = list.Alloc(kBlock + round * kMiB);
    ASSERT_OK(tl_list_fill(list.Slow(), x, 0, 16, "x", 1));
    Submit(round % 2 ? q1 : q2, list.Free(x));
  }
  Finish(q1);
  Finish(q2);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
}

TEST_P(SmallDevice, AParkedAllocReusesWhatItsWaitFrees) {
  Buffer x = Alloc(q1, 2 * kBlock);
  List list = NewList();
  Buffer y = list.Alloc(2 * kBlock);
  Submit(q2, list, {{s, 1}});
  Submit(q2, Touch(y));
  Submit(q1, Touch(x).Free(x), {}, {{s, 1}});
  Finish(q2);
  EXPECT_OK(AddressStatus(y));
}

TEST_P(SmallDevice, AnAllocNeverWaitsForAParkedFree) {
  Buffer x = Alloc(q1, 2 * kBlock), y;
  Submit(q1, NewList().Free(x), {{s, 1}});
  EXPECT_STATUS(tl_queue_alloc(q2, nullptr, 2 * kBlock, y.out()), TL_OUT_OF_MEMORY);
  Signal(s, 1);
  EXPECT_OK(tl_queue_alloc(q2, nullptr, 2 * kBlock, y.out()));
}

TEST_P(SmallDevice, AListThatRunsOutHalfwayLosesNoMemory) {
  {
    List list = NewList();
    Buffer first = list.Alloc(2 * kBlock), second = list.Alloc(2 * kBlock);
    Submit(q1, list);
    EXPECT_STATUS(tl_queue_finish(q1, kTimeout), TL_OUT_OF_MEMORY);
  }
  EXPECT_EQ(Stats(device).live_bytes, 0U);
  Execute(q2, Touch(Alloc(q2, 3 * kBlock)));
}

TL_SUITE(HeldMemory, kOnEmulator | kAsync);

TEST_P(HeldMemory, AllocAndFreeNeitherBlockNorWaitForTheDevice) {
  const Hold first(q1), second(q2);
  const uint64_t device_waits = Ledger().device_waits;
  for (int round = 0; round < 30; ++round) {
    const uint64_t size = random.Between(1, round % 2 ? kKiB : 8 * kMiB);
    List list = NewList();
    Buffer x = Alloc(q1, size), y = list.Alloc(size), dropped = Alloc(q2, size);
    ASSERT_OK(tl_list_copy(list, y, 0, x, 0, 1));
    ASSERT_OK(tl_list_copy(list, dropped, 0, x, 0, 1));
    Submit(q2, list.Free(y));
    Free(q1, x);
  }
  EXPECT_EQ(Ledger().device_waits, device_waits);
  EXPECT_EQ(tl_emulator_call_count("cuMemFree"), 0U);
}

TEST_P(HeldMemory, ReuseOnOneQueueMakesNoDriverCall) {
  const Hold hold(q1);
  for (const uint64_t size : kSizes) {
    Buffer x = Alloc(q1, size);
    const uint64_t address = Address(x);
    Submit(q1, NewList().Fill(x, 1));
    const uint64_t calls = tl_emulator_call_count(nullptr);
    for (int round = 0; round < 100; ++round) {
      Free(q1, x);
      x = Alloc(q1, size);
    }
    EXPECT_EQ(Address(x), address);
    EXPECT_EQ(tl_emulator_call_count(nullptr), calls);
  }
}

}  // namespace
}  // namespace tl::test
