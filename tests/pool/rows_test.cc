// Pitched copies, uploads and downloads.
#include "tests/support/fixture.h"

namespace tl::test {
namespace {

tl_rows Shape(uint64_t width, uint64_t rows, uint64_t target_pitch, uint64_t source_pitch) {
  return {sizeof(tl_rows), width, rows, target_pitch, source_pitch};
}

uint64_t Span(const tl_rows &shape, uint64_t pitch) {
  return (shape.rows - 1) * pitch + shape.width;
}

void CopyOnHost(uint8_t *target, const uint8_t *source, const tl_rows &shape) {
  for (uint64_t row = 0; row < shape.rows; ++row) {
    std::copy_n(source + row * shape.source_pitch, shape.width, target + row * shape.target_pitch);
  }
}

class Rows : public DeviceTest {
 protected:
  // All four commands, each into a target that ends with its last row.
  void Check(const tl_rows &shape, uint64_t to, uint64_t from) {
    SCOPED_TRACE(testing::Message()
                 << shape.rows << " rows of " << shape.width << ", to " << to << " by "
                 << shape.target_pitch << ", from " << from << " by " << shape.source_pitch);
    const Bytes source = random.Data(from + Span(shape, shape.source_pitch));
    const Bytes before = random.Data(to + Span(shape, shape.target_pitch));
    Bytes expected = before, downloaded = before, changed = source, results[3];
    CopyOnHost(&expected[to], &source[from], shape);
    const Buffer x = Alloc(q1, source.size()), y = Alloc(q1, before.size());
    List list = NewList();
    list.Upload(x, source).Upload(y, before);
    REQUIRE_OK(tl_list_copy_rows(list, y, to, x, from, &shape));
    list.Download(results[0], y).Upload(y, before);
    REQUIRE_OK(tl_list_upload_rows(list, y, to, &changed[from], &shape));
    changed.assign(changed.size(), 0);
    list.Download(results[1], y).Upload(y, before);
    REQUIRE_OK(tl_list_upload_rows_borrowed(list, y, to, &source[from], &shape));
    list.Download(results[2], y);
    REQUIRE_OK(tl_list_download_rows(list, &downloaded[to], x, from, &shape));
    Execute(q1, list);
    EXPECT_BYTES(results[0], expected) << "copy";
    EXPECT_BYTES(results[1], expected) << "upload";
    EXPECT_BYTES(results[2], expected) << "borrowed upload";
    EXPECT_BYTES(downloaded, expected) << "download";
  }
};
TL_INSTANTIATE(Rows, kEveryMode);

TEST_P(Rows, LeaveTheBytesBetweenThemAlone) {
  for (int round = 0; round < 6; ++round) {
    const uint64_t width = random.Between(1, 70);
    const auto pitch = [&] { return width + (random.OneIn(3) ? 0 : random.Between(1, 40)); };
    Check(Shape(width, random.Between(1, 9), pitch(), pitch()), random.Below(20), random.Below(20));
  }
}

TEST_P(Rows, AreCopiedAtEveryAlignment) {
  constexpr uint64_t kRoom = 512;
  const Bytes source = random.Data(kRoom);
  Bytes expected = random.Data(16 * 16 * 2 * kRoom);
  const Buffer x = BufferOf(source), y = BufferOf(expected);
  List list = NewList();
  for (uint64_t i = 0; i < expected.size() / kRoom; ++i) {
    const uint64_t to = i * kRoom + i % 16, from = i / 16 % 16, pitch = random.Between(64, 96);
    const tl_rows shape = Shape(random.Between(1, 63), 4, pitch, pitch + (i < 256 ? 16 : i % 13));
    ASSERT_OK(tl_list_copy_rows(list, y, to, x, from, &shape));
    CopyOnHost(&expected[to], &source[from], shape);
  }
  Execute(q1, list);
  EXPECT_BYTES(Read(y), expected);
}

// Chunks have 64 KiB here, and a list may hold six of them.
TEST_P(Rows, MayStraddleChunksAndExceedThePinnedLimit) {
  options.pinned_limit = kMiB;
  Reopen();
  Check(Shape(1000, 1100, 1003, 1024), 5, 3);
  Check(Shape(150'001, 2, 150'016, 150'002), 1, 2);
  Check(Shape(3, 30'000, 4, 5), 0, 1);
  auto stats = Sized<tl_staging_stats>();
  ASSERT_OK(tl_device_get_staging_stats(device, &stats));
  EXPECT_LE(stats.peak_pinned_bytes, kMiB);
}

TEST_P(Rows, MayLieFurtherApartThanTheDriverAllows) {
  constexpr uint64_t kWidth = 100, kPitch = 4096 * kMiB + 7;
  const Bytes data = random.Data(2 * kWidth);
  const Buffer far = Alloc(q1, kPitch + 2 * kWidth);
  const tl_rows spread = Shape(kWidth, 2, kPitch, 0), gather = Shape(kWidth, 2, 0, kPitch);
  const tl_rows across = Shape(kWidth, 2, kPitch, kPitch);
  Bytes both(2 * kWidth), last(kWidth);
  List list = NewList();
  ASSERT_OK(tl_list_upload_rows(list, far, 0, data.data(), &spread));
  ASSERT_OK(tl_list_copy_rows(list, far, kWidth, far, 0, &across));
  ASSERT_OK(tl_list_download_rows(list, both.data(), far, kWidth, &gather));
  ASSERT_OK(tl_list_download(list, last.data(), far, kPitch + kWidth, kWidth));
  Execute(q1, list);
  EXPECT_BYTES(both, data);
  EXPECT_BYTES(last, Bytes(data.begin() + kWidth, data.end()));
}

TEST_P(Rows, MayInterleaveInOneBufferButNotOverlap) {
  Bytes expected = random.Data(64);
  const Buffer x = BufferOf(expected);
  const tl_rows shape = Shape(8, 4, 16, 16);
  List list = NewList();
  EXPECT_ERROR(tl_list_copy_rows(list, x, 7, x, 0, &shape), TL_INVALID_ARGUMENT, "overlap");
  ASSERT_OK(tl_list_copy_rows(list, x, 8, x, 0, &shape));
  Execute(q1, list);
  CopyOnHost(&expected[8], expected.data(), shape);
  EXPECT_BYTES(Read(x), expected);
}

// The left half of C is written by two matmuls, with a pitched copy between them.
TEST_P(Rows, SeparateMatmulsOnlyWhereTheyShareBytes) {
  const Buffer a = BufferOf(FromFloats(std::vector<float>(16, 1))), c = Alloc(q1, 128);
  const Buffer other = Alloc(q1, 64);
  const tl_rows shape = Shape(16, 4, 0, 32);
  for (const uint64_t column : {0, 16}) {
    tl_matmul first = tl_matmul_make(TL_F32, 4, 4, 4, a, a, c);
    first.c.ld = 8;
    const Buffer d = Alloc(q1, 64);
    const tl_matmul second = tl_matmul_make(TL_F32, 4, 4, 4, other, a, d);
    Execute(q1, NewList().Fill(c, 0));
    const uint64_t launches = Counters(q1).launches;
    List list = NewList();
    ASSERT_OK(tl_list_copy_rows(list.Matmul(first), other, 0, c, column, &shape));
    Execute(q1, list.Matmul(second));
    EXPECT_EQ(Counters(q1).launches - launches, column ? 1U : 2U);
    EXPECT_EQ(ToFloats(Read(d)), std::vector<float>(16, column ? 0 : 16));
  }
}

TEST_P(Rows, BadShapesAreRefusedAndEmptyOnesDoNothing) {
  const Bytes data = random.Data(100);
  Bytes host = Filled(100, 1);
  const Buffer x = BufferOf(data), y = BufferOf(host);
  List list = NewList();
  const auto expect = [&](const tl_rows *shape, tl_status status, const char *text) {
    EXPECT_ERROR(tl_list_copy_rows(list, x, 0, y, 0, shape), status, text);
    EXPECT_ERROR(tl_list_upload_rows(list, x, 0, host.data(), shape), status, text);
    EXPECT_ERROR(tl_list_upload_rows_borrowed(list, x, 0, host.data(), shape), status, text);
    EXPECT_ERROR(tl_list_download_rows(list, host.data(), x, 0, shape), status, text);
  };
  const struct {
    tl_rows shape;
    tl_status status;
    const char *text;
  } cases[] = {
      {Shape(10, 2, 9, 10), TL_INVALID_ARGUMENT, "target pitch is 9"},
      {Shape(10, 2, 10, 9), TL_INVALID_ARGUMENT, "source pitch is 9"},
      {Shape(11, 4, 30, 30), TL_OUT_OF_RANGE, "101 bytes"},
      {Shape(1, 3, 1ULL << 63, 1), TL_OUT_OF_RANGE, "2^63"},
      {Shape(1, 3, 1, 1ULL << 63), TL_OUT_OF_RANGE, "2^63"},
      {Shape(1ULL << 32, 1ULL << 32, 0, 0), TL_OUT_OF_RANGE, "2^63"},
      {Shape(UINT64_MAX, 2, 0, 0), TL_OUT_OF_RANGE, "2^63"},
      {Shape(0, UINT64_MAX, 5, 5), TL_OK, ""},
      {Shape(UINT64_MAX, 0, 5, 5), TL_OK, ""},
  };
  for (const auto &one : cases) {
    expect(&one.shape, one.status, one.text);
  }
  expect(nullptr, TL_INVALID_ARGUMENT, "rows");
  Execute(q1, list);
  EXPECT_BYTES(Read(x), data);
  EXPECT_BYTES(host, Filled(100, 1));
}

// The emulator reports a race if either queue so much as reads a byte of the other's rows.
TEST_P(Rows, OfTwoQueuesMayInterleaveWithNoOrder) {
  const Bytes data = random.Data(64 * 50);
  Bytes back(data.size());
  const Buffer x = BufferOf(back), y = BufferOf(back);
  const tl_rows shape = Shape(32, 50, 64, 64);
  for (const uint64_t column : {0, 32}) {
    List list = NewList();
    ASSERT_OK(tl_list_upload_rows_borrowed(list, x, column, &data[column], &shape));
    ASSERT_OK(tl_list_copy_rows(list, y, column, x, column, &shape));
    ASSERT_OK(tl_list_download_rows(list, &back[column], y, column, &shape));
    Submit(column ? q2 : q1, list);
  }
  Finish(q1);
  Finish(q2);
  EXPECT_BYTES(back, data);
}

}  // namespace
}  // namespace tl::test
