// Fill, copy, upload and download.
#include <algorithm>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

// Each offset and length gets a slot of its own in one buffer, so one download checks them all.
constexpr uint64_t kSlot = 320;
constexpr uint64_t kOffsets = 17;
constexpr uint64_t kLengths[] = {1, 3, 16, 31, 259};
constexpr uint64_t kAllSlots = kSlot * kOffsets * std::size(kLengths);

std::vector<std::pair<uint64_t, uint64_t>> OddRanges() {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  for (uint64_t offset = 0; offset < kOffsets; ++offset) {
    for (const uint64_t length : kLengths) {
      ranges.emplace_back(ranges.size() * kSlot + offset, length);
    }
  }
  return ranges;
}

TL_SUITE(Transfers, kEveryMode);

TEST_P(Transfers, FillsLeaveTheirNeighboursAlone) {
  for (const size_t width : {1, 2, 4}) {
    Bytes expected = random.Data(kAllSlots);
    Buffer x = BufferOf(expected);
    List list = NewList();
    for (const auto &[offset, length] : OddRanges()) {
      const Bytes pattern = random.Data(width);
      ASSERT_OK(tl_list_fill(list, x, offset, length, pattern.data(), width));
      for (uint64_t i = 0; i < length; ++i) {
        expected[offset + i] = pattern[i % width];
      }
    }
    Submit(q1, list);
    EXPECT_BYTES(Read(x), expected) << "with a pattern of " << width;
  }
}

TEST_P(Transfers, ALargeUnalignedFillKeepsItsPhase) {
  Bytes expected = Filled(kMiB + 11, 9);
  Buffer x = BufferOf(expected);
  List list = NewList();
  ASSERT_OK(tl_list_fill(list, x, 3, kMiB + 6, "abcd", 4));
  uint8_t *const filled = &expected[3];
  for (uint64_t i = 0; i < kMiB + 6; ++i) {
    filled[i] = "abcd"[i % 4];
  }
  Submit(q1, list);
  EXPECT_BYTES(Read(x), expected);
}

TEST_P(Transfers, CopiesAndUploadsLeaveTheirNeighboursAlone) {
  const Bytes data = random.Data(kSlot);
  Buffer source = BufferOf(data);
  for (const std::string_view kind : {"copy", "upload", "borrowed upload"}) {
    Bytes expected = random.Data(kAllSlots);
    Buffer x = BufferOf(expected);
    List list = NewList();
    for (const auto &[offset, length] : OddRanges()) {
      const uint64_t from = random.Below(kOffsets);
      ASSERT_OK(kind == "copy"     ? tl_list_copy(list, x, offset, source, from, length)
                : kind == "upload" ? tl_list_upload(list, x, offset, &data[from], length)
                                   : tl_list_upload_borrowed(list, x, offset, &data[from], length));
      std::copy_n(&data[from], length, &expected[offset]);
    }
    Submit(q1, list);
    EXPECT_BYTES(Read(x), expected) << kind;
  }
}

TEST_P(Transfers, DownloadsLeaveTheirNeighboursAlone) {
  const Bytes data = random.Data(kSlot);
  Buffer source = BufferOf(data);
  Bytes seen = random.Data(kAllSlots), expected = seen;
  List list = NewList();
  for (const auto &[offset, length] : OddRanges()) {
    const uint64_t from = random.Below(kOffsets);
    ASSERT_OK(tl_list_download(list, &seen[offset], source, from, length));
    std::copy_n(&data[from], length, &expected[offset]);
  }
  Submit(q1, list, {}, {{s, 1}});
  Wait(s, 1);
  EXPECT_BYTES(seen, expected);
}

TEST_P(Transfers, ACopyWithinABufferMayTouchButNotOverlap) {
  Buffer x = BufferOf({1, 2, 3, 4, 5, 6});
  List list = NewList();
  EXPECT_ERROR(tl_list_copy(list, x, 2, x, 0, 3), TL_INVALID_ARGUMENT, "overlap");
  EXPECT_ERROR(tl_list_copy(list, x, 0, x, 2, 3), TL_INVALID_ARGUMENT, "overlap");
  EXPECT_OK(tl_list_copy(list, x, 3, x, 0, 3));
  Submit(q1, list);
  EXPECT_BYTES(Read(x), Bytes({1, 2, 3, 1, 2, 3}));
}

TEST_P(Transfers, BadRangesAndArgumentsAreRefusedAndRecordNothing) {
  const Bytes data = random.Data(100);
  Buffer x = BufferOf(data), big = Alloc(q1, 1000);
  Bytes host(1000);
  uint8_t *const bytes = host.data();
  List list = NewList();
  for (const auto &[at, size] :
       {std::pair<uint64_t, uint64_t>{0, 101}, {100, 1}, {UINT64_MAX, 2}, {2, UINT64_MAX}}) {
    EXPECT_ERROR(tl_list_fill(list, x, at, size, bytes, 1), TL_OUT_OF_RANGE, "100");
    EXPECT_STATUS(tl_list_copy(list, x, at, big, 0, size), TL_OUT_OF_RANGE);
    EXPECT_STATUS(tl_list_copy(list, big, 0, x, at, size), TL_OUT_OF_RANGE);
    EXPECT_ERROR(tl_list_upload(list, x, at, bytes, size), TL_OUT_OF_RANGE, "100");
    EXPECT_ERROR(tl_list_upload_borrowed(list, x, at, bytes, size), TL_OUT_OF_RANGE, "100");
    EXPECT_ERROR(tl_list_download(list, bytes, x, at, size), TL_OUT_OF_RANGE, "100");
  }
  for (const size_t width : {0, 3, 8}) {
    EXPECT_ERROR(tl_list_fill(list, x, 0, 24, bytes, width), TL_INVALID_ARGUMENT, "pattern");
  }
  EXPECT_STATUS(tl_list_fill(list, x, 0, 4, nullptr, 1), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(tl_list_fill(list, nullptr, 0, 4, bytes, 1), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(tl_list_upload(list, x, 0, nullptr, 4), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(tl_list_upload_borrowed(list, x, 0, nullptr, 4), TL_INVALID_ARGUMENT);
  EXPECT_STATUS(tl_list_download(list, nullptr, x, 0, 4), TL_INVALID_ARGUMENT);
  Submit(q1, list);
  EXPECT_BYTES(Read(x), data);
}

// cudarc#194
TEST_P(Transfers, ZeroBytesSucceedInEveryCommandAndHonourSemaphores) {
  Buffer direct = Alloc(q1, 0), x = BufferOf({1, 2});
  List list = NewList();
  Buffer kept = list.Alloc(0), temporary = list.Alloc(0);
  Bytes none;
  for (tl_buffer *empty : std::initializer_list<tl_buffer *>{direct, kept, temporary}) {
    list.Fill(empty, 1).Copy(x, empty).Copy(empty, empty).Upload(empty, none);
    list.UploadBorrowed(empty, none).Download(none, empty);
  }
  EXPECT_OK(tl_list_fill(list, x, 2, 0, "x", 1));
  EXPECT_OK(tl_list_delay(list, 0));
  Submit(q1, list.Free(temporary), {{s, 1}}, {{t, 1}});
  EXPECT_EQ(Value(t), 0U);
  Signal(s, 1);
  Wait(t, 1);
  EXPECT_EQ(Address(direct), 0U);
  EXPECT_EQ(Address(kept), 0U);
  Free(q2, kept);
  EXPECT_STATUS(tl_queue_free(q2, kept), TL_INVALID_STATE);
  EXPECT_BYTES(Read(x), Bytes({1, 2}));
}

// vllm#25279
TEST_P(Transfers, AnUploadCopiesItsSourceAtTheCall) {
  constexpr uint64_t kBlock = 40, kBlocks = 100;
  const Bytes expected = random.Data(kBlock * kBlocks);
  Buffer x = Alloc(q1, expected.size());
  Submit(q1, NewList().Slow());
  List list = NewList();
  uint8_t block[kBlock];
  for (uint64_t at = 0; at < expected.size(); at += kBlock) {
    std::copy_n(&expected[at], kBlock, block);
    ASSERT_OK(tl_list_upload(list, x, at, block, kBlock));
    std::fill_n(block, kBlock, 0);
    Submit(q1, list);
    tl_list_reset(list);
  }
  EXPECT_BYTES(Read(x), expected);
}

TEST_P(Transfers, ACopiedUploadServesEverySubmissionOfItsList) {
  const Bytes data = random.Data(5000);
  Buffer x = Alloc(q1, data.size());
  List list = NewList();
  list.Upload(x, data);
  for (int round = 0; round < 3; ++round) {
    Write(x, random.Data(data.size()));
    Execute(q2, list);
    EXPECT_BYTES(Read(x), data);
  }
}

TEST_P(Transfers, ABorrowedSourceIsReadAfterTheWaitsOfEachSubmission) {
  Bytes source = Filled(64, 0);
  Buffer x = Alloc(q1, 64);
  List list = NewList();
  list.UploadBorrowed(x, source);
  for (const uint8_t round : {1, 2}) {
    Submit(q1, list, {{s, round}}, {{t, round}});
    std::fill(source.begin(), source.end(), round);
    Signal(s, round);
    Wait(t, round);
    std::fill(source.begin(), source.end(), 0);
    EXPECT_BYTES(Read(x), Filled(64, round));
  }
}

TEST_P(Transfers, ADownloadMayFeedABorrowedUpload) {
  Buffer x = Alloc(q1, 5000), y = Alloc(q1, 5000);
  Bytes relay = Filled(5000, 0);
  Submit(q1, NewList().Slow().Fill(x, 2).Download(relay, x), {}, {{s, 2}});
  Submit(q2, NewList().UploadBorrowed(y, relay), {{s, 2}});
  Finish(q2);
  EXPECT_BYTES(Read(y), Filled(5000, 2)) << "across queues";

  Submit(q1, NewList().Slow().Fill(x, 3).Download(relay, x));
  Submit(q1, NewList().UploadBorrowed(y, relay));
  EXPECT_BYTES(Read(y), Filled(5000, 3)) << "on one queue";

  Submit(q1, NewList().Slow().Fill(x, 4).Download(relay, x).UploadBorrowed(y, relay));
  EXPECT_BYTES(Read(y), Filled(5000, 4)) << "in one list";
}

TEST_P(Transfers, FailedWorkLeavesHostMemoryAlone) {
  Buffer x = BufferOf(Filled(64, 1));
  Bytes seen = Filled(64, 9);
  Submit(q1, NewList().Download(seen, x), {{s, 1}});
  ASSERT_OK(tl_semaphore_fail(s, TL_ABORTED, "no"));
  EXPECT_STATUS(tl_queue_finish(q1, kTimeout), TL_ABORTED);
  EXPECT_BYTES(seen, Filled(64, 9));
}

TEST_P(Transfers, LargeOnesArriveWholeAndInOrder) {
  const uint64_t size = (mode().gpu ? 21 : 5) * kMiB + 13;
  const Bytes copied = random.Data(size), borrowed = random.Data(size);
  Buffer x = Alloc(q1, size);
  Bytes first, second;
  List list = NewList();
  list.Upload(x, copied).Download(first, x).UploadBorrowed(x, borrowed).Download(second, x);
  Submit(q1, list.Fill(x, 0), {}, {{s, 1}});
  Wait(s, 1);
  EXPECT_BYTES(first, copied);
  EXPECT_BYTES(second, borrowed);
}

TEST_P(Transfers, ATinyPinnedLimitIsKeptAndLosesNothing) {
  options.pinned_limit = kMiB;
  Reopen();
  struct {
    Bytes data, seen;
    Buffer buffer;
  } jobs[24];
  for (size_t i = 0; i < std::size(jobs); ++i) {
    auto &[data, seen, buffer] = jobs[i];
    tl_queue *queue = i % 2 ? q1 : q2;
    data = random.Data(i < 3 ? 1200 * kKiB + i : random.Between(1, 1ULL << random.Between(8, 18)));
    buffer = Alloc(queue, data.size());
    List list = NewList();
    i % 3 ? list.Upload(buffer, data) : list.UploadBorrowed(buffer, data);
    Submit(queue, list.Download(seen, buffer), {{s, 1}});
  }
  Signal(s, 1);
  Finish(q1);
  Finish(q2);
  for (const auto &job : jobs) {
    EXPECT_BYTES(job.seen, job.data);
  }
  EXPECT_LE(Ledger().peak_registered_bytes, kMiB);
}

TL_SUITE(HeldTransfers, kOnEmulator | kAsync);

TEST_P(HeldTransfers, SubmitReturnsEvenWhenStagingIsFull) {
  options.pinned_limit = kMiB;
  Reopen();
  const Bytes data = random.Data(2 * kMiB);
  Buffer x = Alloc(q1, data.size()), y = Alloc(q1, data.size());
  Bytes copied, borrowed;
  Hold hold(q1);
  Submit(q1, NewList().Upload(x, data));
  Submit(q1, NewList().UploadBorrowed(y, data));
  Submit(q1, NewList().Download(copied, x).Download(borrowed, y), {}, {{s, 1}});
  EXPECT_STATUS(tl_semaphore_wait(s, 1, kMillisecond), TL_TIMEOUT);
  hold.Release();
  Wait(s, 1);
  EXPECT_BYTES(copied, data);
  EXPECT_BYTES(borrowed, data);
}

TEST_P(HeldTransfers, ABorrowedSourceIsNotReadWhileItsWaitIsOnlyPromised) {
  Bytes source = Filled(64, 0);
  Buffer x = Alloc(q1, 64);
  Hold hold(q2);
  Submit(q2, NewList().Slow(), {}, {{s, 1}});
  Submit(q1, NewList().UploadBorrowed(x, source), {{s, 1}});
  EXPECT_STATUS(tl_queue_finish(q1, kMillisecond), TL_TIMEOUT);
  std::fill(source.begin(), source.end(), 1);
  hold.Release();
  EXPECT_BYTES(Read(x), Filled(64, 1));
}

TEST_P(HeldTransfers, AStalledQueueDoesNotStallAnothersTransfers) {
  const Bytes data = random.Data(64 * kKiB);
  Buffer x = Alloc(q2, data.size());
  Bytes seen;
  Hold hold(q2);
  Submit(q2, NewList().UploadBorrowed(x, data).Download(seen, x));
  EXPECT_BYTES(Read(BufferOf(data)), data);
  hold.Release();
  Finish(q2);
  EXPECT_BYTES(seen, data);
}

}  // namespace
}  // namespace tl::test
