// Views, labels, the leak report and traces.
#include <unistd.h>

#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "tests/support/pools.h"

namespace tl::test {
namespace {

TL_SUITE(Views, kEveryMode);

TEST_P(Views, NestAndKeepToTheirOwnRange) {
  Bytes expected = random.Data(100);
  const Buffer x = BufferOf(expected), outer = ViewOf(x, 10, 50), inner = ViewOf(outer, 5, 7);
  EXPECT_EQ(Address(inner), Address(x) + 15);
  EXPECT_EQ(tl_buffer_size(inner), 7U);
  EXPECT_EQ(tl_buffer_size(ViewOf(inner, 7, 0)), 0U);
  Buffer refused;
  EXPECT_STATUS(tl_buffer_view(inner, 1, 7, refused.out()), TL_OUT_OF_RANGE);
  EXPECT_STATUS(tl_buffer_view(inner, 2, UINT64_MAX, refused.out()), TL_OUT_OF_RANGE);
  EXPECT_STATUS(tl_list_fill(NewList(), inner, 0, 8, "x", 1), TL_OUT_OF_RANGE);
  Execute(q1, NewList().Fill(inner, 9));
  std::fill_n(&expected[15], 7, 9);
  EXPECT_BYTES(Read(x), expected);
}

TEST_P(Views, ThreadsThatEndLeaveTheirHandlesToTheNext) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "handles come from malloc, so that the sanitizer sees them";
#endif
  const Buffer x = Alloc(q1, 1);
  std::set<const tl_buffer *> handles;
  for (int i = 0; i < 100; ++i) {
    std::thread([&] { handles.insert(ViewOf(x, 0, 1)); }).join();
  }
  EXPECT_LT(handles.size(), 50U);
}

TEST_P(Views, ConflictExactlyWhereTheirBytesDo) {
  const Buffer x = BufferOf(FromFloats({2, 0, 0, 0}));
  const auto square = [&](List &list, uint64_t to, uint64_t from) {
    const Buffer a = ViewOf(ViewOf(x, from * 4, 4), 0, 4);
    list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, a, a, ViewOf(x, to * 4, 4)));
  };
  List list = NewList();
  square(list, 1, 0);
  square(list, 2, 1);
  square(list, 3, 0);
  EXPECT_ERROR(tl_list_copy(list, ViewOf(x, 3, 4), 0, x, 0, 4), TL_INVALID_ARGUMENT, "overlap");
  Execute(q1, list);
  EXPECT_EQ(ToFloats(Read(x)), (std::vector<float>{2, 4, 16, 4}));
  EXPECT_EQ(Counters(q1).launches, 2U);
}

TEST_P(Views, KeepTheMemoryAfterTheParentsHandleHasGone) {
  const Buffer other = Alloc(q1, kUnit);
  Buffer view = ViewOf(ViewOf(BufferOf(Filled(kUnit, 3)), 8, 100), 8, 16);
  Execute(q1, NewList().Fill(Alloc(q1, kUnit), 4));
  EXPECT_BYTES(Read(view), Filled(16, 3));
  EXPECT_EQ(Stats(device).live_bytes, 2 * kUnit);
  view.reset();
  EXPECT_EQ(Stats(device).live_bytes, kUnit);
}

TEST_P(Views, CannotBeFreedAndEndWithTheParentsFree) {
  const Buffer x = Alloc(q1, 64), view = ViewOf(x, 0, 64);
  EXPECT_ERROR(tl_queue_free(q1, view), TL_INVALID_ARGUMENT, "view");
  EXPECT_ERROR(tl_list_free(NewList(), view), TL_INVALID_ARGUMENT, "view");
  List recorded = NewList();
  recorded.Fill(view, 1);
  Free(q1, x);
  EXPECT_EQ(Stats(device).live_bytes, 0U);
  EXPECT_STATUS(AddressStatus(view), TL_INVALID_STATE);
  EXPECT_ERROR(tl_list_fill(NewList(), view, 0, 1, "x", 1), TL_INVALID_STATE, "freed");
  EXPECT_ERROR(TrySubmit(q1, recorded), TL_INVALID_STATE, "freed");
  EXPECT_STATUS(tl_buffer_declare_use(view, q2), TL_INVALID_STATE);
}

TEST_P(Views, OfAnUnboundBufferFollowItsAlloc) {
  List alloc = NewList();
  const Buffer x = alloc.Alloc(64), view = ViewOf(x, 32, 8);
  EXPECT_STATUS(AddressStatus(view), TL_NOT_READY);
  Submit(q2, NewList().Fill(view, 5), {}, {{s, 1}});
  Submit(q1, alloc);
  Wait(s, 1);
  EXPECT_BYTES(Read(view), Filled(8, 5));
}

TL_SUITE(Labels, kEveryMode);

TEST_P(Labels, AreSetOnceAndAppearInErrors) {
  const Buffer x = Alloc(q1, 8);
  ASSERT_OK(tl_buffer_set_label(x, "kv cache"));
  EXPECT_ERROR(tl_buffer_set_label(x, "other"), TL_INVALID_STATE, "kv cache");
  Free(q1, x);
  EXPECT_ERROR(tl_queue_free(q1, x), TL_INVALID_STATE, "kv cache");
}

TEST_P(Labels, NameTheBuffersThatAreLeftAtTheClose) {
  std::multiset<std::string> leaks;
  tl_device_options watched = options;
  watched.on_leak_data = &leaks;
  watched.on_leak = [](void *found, const tl_leak *leak) {
    static_cast<decltype(leaks) *>(found)->insert(std::string(leak->pool) + "/" + leak->label +
                                                  "/" + std::to_string(leak->size));
  };
  Device own;
  ASSERT_OK(tl_device_open(&watched, own.out()));
  const Queue queue = MakeQueue(own);
  Pool pool = NewPool(own, 0, "weights");
  const Buffer named = AllocIn(pool, queue, 100), unnamed = AllocIn(pool, queue, 20 * kMiB);
  const Buffer freed = AllocIn(pool, queue, 7), view = ViewOf(named, 0, 1);
  ASSERT_OK(tl_buffer_set_label(named, std::string(100, 'n').c_str()));
  AllocIn(pool, queue, 9);
  Free(queue, freed);
  pool.reset();
  own.reset();
  EXPECT_EQ(leaks, (decltype(leaks){"weights/" + std::string(TL_LABEL_SIZE - 1, 'n') + "/100",
                                    "weights//20971520"}));
}

class Traces : public DeviceTest {
 protected:
  ~Traces() override { unlink(path.c_str()); }

  std::string Text() const {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  const std::string path = testing::TempDir() + "/trace_" + std::to_string(getpid()) + ".csv";
};
TL_INSTANTIATE(Traces, kEveryMode);

TEST_P(Traces, HoldEveryAllocAndFreeBetweenStartAndStop) {
  const Pool pool = NewPool(device);
  Buffer earlier;
  for (int recording = 0; recording < 2; ++recording) {
    ASSERT_OK(tl_pool_start_trace(pool, path.c_str()));
    const Buffer direct = AllocIn(pool, q1, 100), elsewhere = Alloc(q1, 5);
    Buffer temporary;
    List list = NewList();
    ASSERT_OK(tl_list_alloc(list, pool, 3000, temporary.out()));
    Execute(q2, list.Free(temporary));
    earlier = AllocIn(pool, q1, 1);
    Free(q1, direct);
    ASSERT_OK(tl_pool_stop_trace(pool));
    EXPECT_EQ(Text(),
              "op,id,bytes\nalloc,0,100\nalloc,1,3000\nfree,1,3000\nalloc,2,1\nfree,0,100\n");
  }
}

TEST_P(Traces, ReplayToTheSameTraceAndPeak) {
  const Pool first = NewPool(device), second = NewPool(device);
  std::vector<Buffer> live(200);
  ASSERT_OK(tl_pool_start_trace(first, path.c_str()));
  for (size_t i = 0; i < live.size(); ++i) {
    live[random.Below(20)] = AllocIn(first, q1, random.Between(1, kMiB));
  }
  std::generate(live.begin(), live.end(), [] { return Buffer(); });
  ASSERT_OK(tl_pool_stop_trace(first));
  const std::string recorded = Text();
  std::istringstream rows(recorded.substr(recorded.find('\n')));
  ASSERT_OK(tl_pool_start_trace(second, path.c_str()));
  char comma = 0;
  uint64_t id = 0, size = 0;
  for (std::string op; std::getline(rows >> std::ws, op, ',') >> id >> comma >> size;) {
    live.at(id) = op == "alloc" ? AllocIn(second, q1, size) : Buffer();
  }
  ASSERT_OK(tl_pool_stop_trace(second));
  EXPECT_EQ(Text(), recorded);
  EXPECT_EQ(StatsOf(second).peak_live_bytes, StatsOf(first).peak_live_bytes);
}

TEST_P(Traces, FileErrorsAreReportedAndFailNoAlloc) {
  const Pool pool = NewPool(device);
  const std::string missing = path + "/below";
  EXPECT_ERROR(tl_pool_start_trace(pool, missing.c_str()), TL_IO_ERROR, missing.c_str());
  EXPECT_STATUS(tl_pool_stop_trace(pool), TL_INVALID_STATE);
  ASSERT_OK(tl_pool_start_trace(pool, "/dev/full"));
  EXPECT_STATUS(tl_pool_start_trace(pool, path.c_str()), TL_INVALID_STATE);
  for (int round = 0; round < 1000; ++round) {
    AllocIn(pool, q1, 1);
  }
  EXPECT_STATUS(tl_pool_stop_trace(pool), TL_IO_ERROR);
  ASSERT_OK(tl_pool_start_trace(pool, path.c_str()));
  EXPECT_OK(tl_pool_stop_trace(pool));
}

}  // namespace
}  // namespace tl::test
