// Memory that the host can touch, and prefetch, on every profile and on a GPU.
#include "tests/kinds.h"

#include <cstring>
#include <future>

namespace tl::test {
namespace {

using Kinds = KindsTest;
using EmulatedKinds = KindsTest;
TL_INSTANTIATE(Kinds, kEveryMode);
TL_INSTANTIATE(EmulatedKinds, kOnEmulator | kAsync | kWithPools);

// ---- Pools ----

// llvm#99035, rmm#2023
TEST_P(Kinds, AKernelDoublesWhatTheHostStoredWhileOtherWorkRan) {
  OnEveryProfile([&] {
    for (const tl_memory_kind kind : kHostVisible) {
      const Pool pool = MakePool(kind);
      Submit(q2, NewList().Slow());
      const Buffer x = Floats(pool, 1, 1000), zero = Floats(pool, 1, 0);
      tl_matmul twice = tl_matmul_make(TL_F32, 1, 1, 1, zero, zero, x);
      twice.beta = 2;
      Execute(q1, NewList().Matmul(twice));
      EXPECT_EQ(*Map<float>(x), 2000);
    }
  });
}

TEST_P(Kinds, BytesTravelThroughEveryKind) {
  const Bytes data = random.Data(1001);
  const Pool shared = MakePool(TL_MEMORY_HOST_SHARED), pinned = MakePool(TL_MEMORY_PINNED_HOST);
  const Buffer a = From(pinned, 1001), b = Import(HostRange(host + 3, 1001));
  const Buffer c = From(shared, 1001), d = Alloc(q1, 1001), e = From(pinned, 1001);
  Execute(q1, NewList().Upload(a, data).Copy(b, a).Copy(c, b).Copy(d, c).Copy(e, d));
  for (const Buffer *buffer : {&a, &b, &c, &e}) {
    EXPECT_BYTES(Mapped(*buffer), data);
    EXPECT_BYTES(Read(*buffer), data);
    EXPECT_EQ(Map(ViewOf(*buffer, 7, 9)), Map(*buffer) + 7);
  }
  EXPECT_EQ(Map(b), host + 3);
}

TEST_P(Kinds, ZeroBytesWorkInEveryKindAndCommand) {
  OnEveryProfile([&] {
    std::vector<Buffer> buffers;
    buffers.push_back(From(MakePool(TL_MEMORY_HOST_SHARED), 0));
    buffers.push_back(From(MakePool(TL_MEMORY_PINNED_HOST), 0));
    buffers.push_back(Import(HostRange(nullptr, 0)));
    for (const Buffer &x : buffers) {
      EXPECT_EQ(Map(x), nullptr);
    }
    buffers.push_back(Import(DeviceRange(0, 0)));
    for (const Buffer &x : buffers) {
      EXPECT_EQ(Address(x), 0U);
      Bytes none;
      List list = NewList();
      list.Fill(x, 1).Copy(x, x).Upload(x, none).Download(none, x);
      list.Matmul(tl_matmul_make(TL_F32, 0, 0, 0, x, x, x));
      EXPECT_OK(tl_list_prefetch(list, x, 0, 0, TL_PREFETCH_TO_DEVICE));
      Execute(q1, list.Free(x));
    }
    device.reset();
    EXPECT_EQ(releases.exchange(0), 2);
  });
}

TEST_P(Kinds, MappingSaysWhyThereIsNoPointer) {
  void *pointer = nullptr;
  EXPECT_ERROR(tl_buffer_map(Alloc(q1, 8), &pointer), TL_UNSUPPORTED, "kind 'device'",
               "usage 'map'", "allows 'allocate|export-device|transfer|dispatch'");
  List list = NewList();
  Buffer x;
  ASSERT_OK(tl_list_alloc(list, MakePool(TL_MEMORY_PINNED_HOST), 8, x.out()));
  EXPECT_STATUS(tl_buffer_map(x, &pointer), TL_NOT_READY);
  Submit(q1, list);
  EXPECT_OK(tl_buffer_map(x, &pointer));
  Free(q1, x);
  EXPECT_ERROR(tl_buffer_map(x, &pointer), TL_INVALID_STATE, "freed");
}

TEST_P(Kinds, TheHostMayWriteANewBufferAtOnce) {
  for (const tl_memory_kind kind : kHostVisible) {
    const Pool pool = MakePool(kind, 0, kKiB);
    Buffer x = From(pool, kKiB);
    const Buffer kept = Alloc(q1, kKiB);
    std::memset(Map(x), 1, kKiB);
    Submit(q1, NewList().Slow().Copy(kept, x));
    Free(q1, x);
    x = From(pool, kKiB);
    std::memset(Map(x), 2, kKiB);
    EXPECT_BYTES(Read(kept), Filled(kKiB, 1));
  }
}

TEST_P(EmulatedKinds, AFreedBlockIsPendingWhileItsOwnQueueUsesIt) {
  for (const tl_memory_kind kind : kHostVisible) {
    const Pool pool = MakePool(kind);
    Hold hold(q1);
    Buffer x = From(pool, kKiB);
    const uint64_t address = Address(x);
    Submit(q1, NewList().Fill(x, 1));
    x.reset();
    EXPECT_NE(Address(From(pool, kKiB)), address);
    EXPECT_EQ(StatsOf(pool).pending_bytes, kKiB);
    hold.Release();
    Finish(q1);
    EXPECT_EQ(StatsOf(pool).pending_bytes, 0U);
  }
}

TEST_P(EmulatedKinds, ACopyWithinTheHostDoesNotBlock) {
  const Buffer x = From(MakePool(TL_MEMORY_PINNED_HOST), kKiB), y = Import(HostRange(host, kKiB));
  std::memset(host, 5, kKiB);
  Hold hold(q1);
  Submit(q1, NewList().Copy(x, y));
  hold.Release();
  Finish(q1);
  EXPECT_BYTES(Mapped(x), Filled(kKiB, 5));
}

// pytorch#150517
TEST_P(Kinds, PinningCostsAtMostTwoMiBExtraAndTrimReturnsIt) {
  if (mode().gpu && (mode().legacy_sync || !mode().pools)) {
    GTEST_SKIP() << "pinning takes half a second, and is the same in every mode";
  }
  const Pool pool = MakePool(TL_MEMORY_PINNED_HOST);
  for (const uint64_t size : {3 * kMiB, 129 * kMiB + kMiB / 2, 1025 * kMiB}) {
    Buffer x = From(pool, size);
    Map(x)[size - 1] = 1;
    const uint64_t reserved = StatsOf(pool).reserved_bytes;
    EXPECT_GE(reserved, size);
    EXPECT_LE(reserved, size + 2 * kMiB);
    EXPECT_EQ(Ledger().registered_bytes, mode().gpu ? 0 : reserved);
    x.reset();
    uint64_t released = 0;
    EXPECT_OK(tl_pool_trim(pool, 0, &released));
    EXPECT_EQ(released, reserved);
    EXPECT_EQ(Ledger().registered_bytes, 0U);
  }
}

TEST_P(EmulatedKinds, ManagedMemoryBeyondTheFreeMemoryNeedsAFlag) {
  machine.memory_bytes = 64 * kMiB;
  Reopen();
  const Pool first = MakePool(TL_MEMORY_HOST_SHARED), second = MakePool(TL_MEMORY_HOST_SHARED);
  Buffer x = From(first, 40 * kMiB), y;
  EXPECT_ERROR(tl_queue_alloc(q1, second, 40 * kMiB, y.out()), TL_OUT_OF_MEMORY,
               "TL_POOL_OVERSUBSCRIBE");
  x.reset();
  EXPECT_OK(tl_queue_alloc(q1, second, 40 * kMiB, y.out()));
  EXPECT_OK(tl_queue_alloc(q1, MakePool(TL_MEMORY_HOST_SHARED, TL_POOL_OVERSUBSCRIBE), 80 * kMiB,
                           x.out()));
}

// ---- Prefetch ----

// iree#15664, rmm#2023
TEST_P(Kinds, FortyMatmulsInSharedBuffersPrefetchOrCountTheSkips) {
  if (!mode().gpu && mode().legacy_sync == mode().pools) {
    GTEST_SKIP() << "the other two modes cover both fallbacks";
  }
  OnEveryProfile([&] {
    MultiplyForty();
    const bool managed = HasManaged();
    EXPECT_EQ(Counters(q1).prefetches, managed ? 1U : 0U);
    EXPECT_EQ(Counters(q1).prefetches_skipped, managed ? 0U : 42U);
    EXPECT_EQ(tl_emulator_call_count("cuMemPrefetchAsync"), managed && !mode().gpu ? 1U : 0U);
  });
}

// iree#15664
TEST_P(EmulatedKinds, PrefetchUsesWhateverTheDriverHas) {
  for (const auto prefetch :
       {TL_EMULATOR_PREFETCH_V1_ONLY, TL_EMULATOR_PREFETCH_V2_ONLY, TL_EMULATOR_PREFETCH_REFUSED}) {
    machine.prefetch = prefetch;
    Reopen();
    MultiplyForty();
    const bool refused = prefetch == TL_EMULATOR_PREFETCH_REFUSED;
    EXPECT_EQ(Counters(q1).prefetches, refused ? 0U : 1U);
    EXPECT_EQ(Counters(q1).prefetches_skipped, refused ? 1U : 0U);
    EXPECT_EQ(Ledger().prefetched_bytes,
              refused ? 0U : Aligned(4 * 60 * 90) + Aligned(4 * 90 * 80) + 4 * 40 * 60 * 80);
  }
}

TEST_P(EmulatedKinds, NearRangesOfTwoSlabsGetAHintEach) {
  const Pool pool = MakePool(TL_MEMORY_HOST_SHARED);
  const Buffer low = From(pool, 2 * kMiB), high = From(pool, 2 * kMiB), c = Alloc(q1, 4);
  Execute(q1,
          NewList().Matmul(tl_matmul_make(TL_F32, 1, 1, 1, ViewOf(low, 2 * kMiB - 4, 4), high, c)));
  EXPECT_EQ(Counters(q1).prefetches, 2U);
}

TEST_P(EmulatedKinds, FarRangesOfOneSlabGetAHintEachHoweverMany) {
  constexpr uint64_t kSize = 8 * kMiB, kSegment = kSize / 64, kCount = 32;
  const Pool pool = MakePool(TL_MEMORY_HOST_SHARED);
  const Buffer a = From(pool, kSize), b = From(pool, kSize), c = Alloc(q1, 4 * kCount);
  List list = NewList();
  for (uint64_t i = 0; i < kCount; ++i) {
    tl_matmul matmul = tl_matmul_make(TL_F32, 1, 1, 1, a, b, c);
    matmul.a.offset = matmul.b.offset = 2 * i * kSegment;
    matmul.c.offset = 4 * i;
    list.Matmul(matmul);
  }
  Execute(q1, list);
  EXPECT_EQ(Counters(q1).prefetches, 2 * kCount);
  EXPECT_EQ(Ledger().prefetched_bytes, 2 * kCount * kSegment);
}

TEST_P(Kinds, PrefetchRepeatsOnlyAfterTheHostHadTheMemory) {
  const Buffer x = From(MakePool(TL_MEMORY_HOST_SHARED), 8 * kMiB), c = Alloc(q1, 4);
  std::memset(Map(x), 0, 8 * kMiB);
  const Buffer last = ViewOf(x, 8 * kMiB - 4, 4);
  List multiply = NewList();
  multiply.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, last, c));
  const auto hints = [&](tl_list *list) {
    const tl_queue_counters before = Counters(q1);
    Execute(q1, list);
    const tl_queue_counters after = Counters(q1);
    return after.prefetches + after.prefetches_skipped - before.prefetches -
           before.prefetches_skipped;
  };
  EXPECT_EQ(hints(multiply), 2U);
  EXPECT_EQ(Ledger().prefetched_bytes, mode().gpu ? 0 : 2 * (8 * kMiB / 64));
  EXPECT_EQ(hints(multiply), 0U);
  Map(last);
  EXPECT_EQ(hints(multiply), 1U);
  List home = NewList(), there_and_back = NewList();
  ASSERT_OK(tl_list_prefetch(home, x, 0, 8 * kMiB, TL_PREFETCH_TO_HOST));
  EXPECT_EQ(hints(home), 1U);
  EXPECT_EQ(Ledger().prefetched_to_host_bytes, mode().gpu ? 0 : 8 * kMiB);
  ASSERT_OK(tl_list_prefetch(there_and_back, x, 0, 8 * kMiB, TL_PREFETCH_TO_DEVICE));
  there_and_back.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, last, c));
  ASSERT_OK(tl_list_prefetch(there_and_back, last, 0, 4, TL_PREFETCH_TO_HOST));
  EXPECT_EQ(hints(there_and_back), HasManaged() ? 2U : 3U);
  EXPECT_EQ(hints(multiply), HasManaged() ? 1U : 0U);
}

TEST_P(Kinds, EachSubmissionsTemporaryGetsItsOwnHint) {
  const Pool pool = MakePool(TL_MEMORY_HOST_SHARED);
  const Buffer x = Alloc(q1, 4);
  List list = NewList();
  Buffer temporary;
  ASSERT_OK(tl_list_alloc(list, pool, 4, temporary.out()));
  list.Fill(x, 0).Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, x, temporary)).Free(temporary);
  for (uint64_t submissions = 1; submissions <= 3; ++submissions) {
    Execute(q1, list);
    EXPECT_EQ(Counters(q1).prefetches + Counters(q1).prefetches_skipped, submissions);
  }
}

TEST_P(Kinds, AFlagLeavesOnlyExplicitPrefetches) {
  const Pool pool = MakePool(TL_MEMORY_HOST_SHARED, TL_POOL_NO_AUTO_PREFETCH);
  const Buffer x = Floats(pool, 1, 3), c = Alloc(q1, 4);
  List list = NewList();
  list.Matmul(tl_matmul_make(TL_F32, 1, 1, 1, x, x, c));
  EXPECT_OK(tl_list_prefetch(list, x, 0, 4, TL_PREFETCH_TO_DEVICE));
  EXPECT_OK(tl_list_prefetch(list, c, 0, 4, TL_PREFETCH_TO_HOST));
  EXPECT_STATUS(tl_list_prefetch(list, x, 1, 4, TL_PREFETCH_TO_DEVICE), TL_OUT_OF_RANGE);
  Execute(q1, list);
  EXPECT_EQ(Counters(q1).prefetches, HasManaged() ? 1U : 0U);
  EXPECT_EQ(Counters(q1).prefetches_skipped, HasManaged() ? 1U : 2U);
}

// ---- The query, and its text ----

// iree#12093
TEST_P(Kinds, TheQueryKeepsHostLocalAndDeviceLocalApart) {
  OnEveryProfile([&] {
    const uint32_t local = TL_PROPERTY_HOST_LOCAL | TL_PROPERTY_DEVICE_LOCAL;
    for (const auto kind : {TL_MEMORY_DEVICE, TL_MEMORY_IMPORTED_DEVICE}) {
      EXPECT_EQ(Query(kind).properties & local, TL_PROPERTY_DEVICE_LOCAL);
      EXPECT_EQ(Query(kind, TL_USAGE_MAP).compatibility, 0U);
    }
    for (const auto kind : {TL_MEMORY_PINNED_HOST, TL_MEMORY_IMPORTED_HOST}) {
      EXPECT_EQ(Query(kind).properties & local, TL_PROPERTY_HOST_LOCAL);
      EXPECT_TRUE(Query(kind, TL_USAGE_DISPATCH).compatibility & TL_COMPATIBLE_LOW_PERFORMANCE);
      EXPECT_FALSE(Query(kind, TL_USAGE_TRANSFER).compatibility & TL_COMPATIBLE_LOW_PERFORMANCE);
    }
    const bool stands_in = std::strstr(Query(TL_MEMORY_HOST_SHARED).reason, "stands in");
    EXPECT_EQ(stands_in, !HasManaged());
    if (!mode().gpu) {
      EXPECT_EQ(stands_in,
                machine.profile == TL_EMULATOR_MAXWELL || machine.profile == TL_EMULATOR_WSL);
    }
  });
}

// iree#12093
TEST_P(Kinds, ARefusalQuotesKindUsageAndWhatIsAllowed) {
  Buffer x;
  tl_import import = Range(TL_MEMORY_HOST_SHARED, host, 8);
  import.usage = TL_USAGE_TRANSFER | TL_USAGE_MAP;
  EXPECT_ERROR(TryImport(import, x), TL_UNSUPPORTED, "kind 'host-shared'", "usage 'transfer|map'",
               "not allow 'import'", "allows 'allocate|export-device|export-host|");
  import.kind = TL_MEMORY_IMPORTED_DEVICE;
  EXPECT_ERROR(TryImport(import, x), TL_UNSUPPORTED, "allows 'import|export-device|transfer|");
  import.usage = 8;
  EXPECT_ERROR(TryImport(import, x), TL_INVALID_ARGUMENT, "usage flags 0x8");
  Pool pool;
  auto chosen = Sized<tl_pool_options>();
  chosen.kind = TL_MEMORY_IMPORTED_HOST;
  EXPECT_ERROR(tl_pool_create(device, &chosen, pool.out()), TL_UNSUPPORTED, "not allow 'allocate'");
  chosen.flags = 64;
  EXPECT_ERROR(tl_pool_create(device, &chosen, pool.out()), TL_INVALID_ARGUMENT, "flags 0x40");
}

TEST(FlagText, EveryValueSurvivesFormattingAndParsing) {
  const std::pair<tl_flag_set, uint32_t> sets[] = {{TL_FLAGS_KIND, 5},
                                                   {TL_FLAGS_USAGE, 8},
                                                   {TL_FLAGS_PROPERTY, 32},
                                                   {TL_FLAGS_COMPATIBILITY, 128}};
  char text[TL_FLAGS_TEXT_SIZE];
  for (const auto &[set, count] : sets) {
    for (uint32_t value = 0; value < count; ++value) {
      uint32_t parsed = ~value;
      ASSERT_OK(tl_flags_format(set, value, sizeof text, text));
      ASSERT_OK(tl_flags_parse(set, text, &parsed));
      EXPECT_EQ(parsed, value) << text;
    }
    EXPECT_STATUS(tl_flags_format(set, count, sizeof text, text), TL_INVALID_ARGUMENT);
  }
  EXPECT_STATUS(tl_flags_format(TL_FLAGS_USAGE, TL_USAGE_MAP, 3, text), TL_OUT_OF_RANGE);
}

TEST(FlagText, ParsingForgivesSpellingButNotUnknownNames) {
  uint32_t value = 0;
  EXPECT_OK(tl_flags_parse(TL_FLAGS_PROPERTY, " HOST_LOCAL |\tManaged\r\n", &value));
  for (const char *text : {"", "map|", "ma", "mapped"}) {
    EXPECT_ERROR(tl_flags_parse(TL_FLAGS_USAGE, text, &value), TL_INVALID_ARGUMENT,
                 "transfer|dispatch|map");
  }
  EXPECT_STATUS(tl_flags_parse(TL_FLAGS_KIND, "device|pinned-host", &value), TL_INVALID_ARGUMENT);
  EXPECT_EQ(value, TL_PROPERTY_HOST_LOCAL | TL_PROPERTY_MANAGED);
}

}  // namespace
}  // namespace tl::test
