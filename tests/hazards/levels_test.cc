#include <gtest/gtest.h>

#include <algorithm>
#include <memory>

#include "tests/hazards/regions.h"

namespace {

constexpr uint32_t kBuffers = 3;

struct Command {
  std::vector<shim_access> accesses;
  uint32_t floor = 0;
};
using List = std::vector<Command>;
using Levels = std::vector<uint32_t>;

Command Read(shim_region region, uint32_t buffer = 0) { return {{{region, buffer, false}}}; }
Command Write(shim_region region, uint32_t buffer = 0) { return {{{region, buffer, true}}}; }

// The reference: for each byte, the lowest levels that a read and a write may still have.
class ByteMap {
 public:
  uint32_t Lowest(const Command &command) {
    uint32_t level = command.floor;
    Visit(command,
          [&](Byte &byte, bool write) { level = std::max(level, write ? byte.write : byte.read); });
    return level;
  }

  void Record(const Command &command, uint32_t level) {
    Visit(command, [&](Byte &byte, bool write) {
      byte.write = std::max(byte.write, level + 1);
      byte.read = std::max(byte.read, write ? level + 1 : 0);
    });
  }

 private:
  struct Byte {
    uint32_t read = 0, write = 0;
  };

  template <typename Visitor>
  void Visit(const Command &command, Visitor visit) {
    for (const shim_access &access : command.accesses) {
      const std::vector<uint64_t> offsets = Bytes(access.region);
      std::vector<Byte> &bytes = buffers_[access.buffer];
      bytes.resize(std::max<size_t>(bytes.size(), offsets.back() + 1));
      for (const uint64_t offset : offsets) {
        visit(bytes[offset], access.write);
      }
    }
  }

  std::vector<Byte> buffers_[kBuffers];
};

template <typename MakeRegion>
List RandomList(Random &random, uint64_t length, MakeRegion make_region) {
  List list(length);
  const uint64_t one_write_in = random.In(1, 6);
  for (Command &command : list) {
    command.floor = random.In(0, 9) == 0 ? random.In(0, 20) : 0;
    for (uint64_t i = random.In(0, 3); i > 0; i--) {
      const auto buffer = static_cast<uint32_t>(random.In(0, kBuffers - 1));
      command.accesses.push_back({make_region(), buffer, random.In(1, one_write_in) == 1});
    }
  }
  return list;
}

// A tile, a block of rows or of columns, or a batch of those, that stays inside the matrix.
shim_region RandomView(Random &random, const Matrix &m) {
  const uint64_t height = random.In(0, 3) == 0 ? m.rows : random.In(1, 3);
  const uint64_t width = random.In(0, 5) == 0 ? m.pitch : random.In(1, 3);
  const uint64_t row = random.In(0, m.rows - height);
  const uint64_t column = random.In(0, m.pitch - width);
  const uint64_t count = random.In(1, 4);
  const uint64_t down = random.In(0, 1) * random.In(0, (m.rows - height - row) / count);
  const uint64_t across = random.In(0, 1) * random.In(0, (m.pitch - width - column) / count);
  return Batch(m.Tile(row, height, column, width), count, down * m.pitch + across);
}

int allocations = 0;
int failing_allocation = 0;

class Hazards : public testing::Test {
 protected:
  ~Hazards() override { shim_hazards_set_alloc_hook(nullptr); }

  // Counts allocations from now on, and fails the one of this number, from 1.
  static void WatchAllocations(int failing = 0) {
    allocations = 0;
    failing_allocation = failing;
    shim_hazards_set_alloc_hook([] { return ++allocations == failing_allocation; });
  }

  void Renew() { hazards_.reset(shim_hazards_create()); }

  tl_status Prepare(const List &list) {
    std::vector<shim_access> accesses;
    for (const Command &command : list) {
      accesses.insert(accesses.end(), command.accesses.begin(), command.accesses.end());
    }
    return shim_hazards_prepare(hazards_.get(), accesses.data(), accesses.size(), kBuffers);
  }

  Levels Place(const List &list) {
    Levels levels;
    size_t first = 0;
    for (const Command &c : list) {
      levels.push_back(shim_hazards_place(hazards_.get(), first, c.accesses.size(), c.floor));
      first += c.accesses.size();
    }
    return levels;
  }

  Levels Analyse(const List &list) {
    EXPECT_EQ(Prepare(list), TL_OK);
    return Place(list);
  }

  // Fails on a missed conflict. Returns how many commands are higher than they need to be.
  int CountDelayed(const List &list) {
    const Levels levels = Analyse(list);
    ByteMap map;
    int delayed = 0;
    for (size_t i = 0; i < list.size(); i++) {
      const uint32_t lowest = map.Lowest(list[i]);
      EXPECT_GE(levels[i], lowest) << "command " << i;
      delayed += levels[i] > lowest;
      map.Record(list[i], levels[i]);
    }
    return delayed;
  }

 private:
  std::unique_ptr<shim_hazards, void (*)(shim_hazards *)> hazards_{shim_hazards_create(),
                                                                   shim_hazards_destroy};
};

TEST_F(Hazards, CommandsWithNoAccessesGetTheirFloor) {
  EXPECT_EQ(Analyse({{{}, 3}, {{}, 0}}), (Levels{3, 0}));
}

TEST_F(Hazards, OnlyReadsShareALevel) {
  const shim_region r = Range(8, 8);
  EXPECT_EQ(Analyse({Read(r), Read(r), Write(r), Write(r), Read(r), Read(r), Write(r, 1)}),
            (Levels{0, 0, 1, 2, 3, 3, 0}));
}

TEST_F(Hazards, RangesConflictByOneByteButNotByTouching) {
  EXPECT_EQ(Analyse({Write(Range(0, 8)), Write(Range(8, 8)), Write(Range(15, 8))}),
            (Levels{0, 0, 1}));
}

TEST_F(Hazards, ACommandDoesNotConflictWithItself) {
  const shim_region r = Range(0, 8);
  EXPECT_EQ(Analyse({{{{r, 0, true}, {r, 0, false}, {r, 0, true}}}, Read(r)}), (Levels{0, 1}));
}

TEST_F(Hazards, AWriteFollowsTheHighestReadNotTheLatest) {
  const shim_region r = Range(0, 8);
  EXPECT_EQ(Analyse({{{{r, 0, false}}, 5}, Read(r), Write(r)}), (Levels{5, 0, 6}));
}

TEST_F(Hazards, ColumnBlocksAreIndependentBetweenWholeMatrixAccesses) {
  const Matrix m{64, 4096, 1024};
  EXPECT_EQ(Analyse({Write(m.Rows(0, m.rows)), Write(m.Columns(0, 512)), Write(m.Columns(512, 512)),
                     Read(m.Columns(0, 1000)), Read(m.Rows(7, 1))}),
            (Levels{0, 1, 1, 2, 2}));
}

TEST_F(Hazards, TilesConflictOnlyWithWhatCrossesThem) {
  const Matrix m{0, 64, 256};
  EXPECT_EQ(Analyse({Write(m.Tile(0, 32, 0, 128)), Write(m.Tile(32, 16, 128, 128)),
                     Read(m.Rows(48, 16)), Read(m.Tile(32, 32, 0, 128)), Read(m.Rows(31, 1))}),
            (Levels{0, 0, 0, 0, 1}));
}

TEST_F(Hazards, InterleavedBatchesAreIndependent) {
  const Matrix m{0, 4096, 4096};
  EXPECT_EQ(Analyse({Write(Batch(m.Columns(0, 64), 32, 128)),
                     Write(Batch(m.Tile(0, 8, 64, 64), 256, 16 * m.pitch)),
                     Write(Batch(m.Tile(8, 8, 64, 64), 256, 16 * m.pitch)),
                     Write(Batch(m.Columns(64, 64), 32, 128))}),
            (Levels{0, 0, 0, 1}));
}

TEST_F(Hazards, AnArenaFillDoesNotJoinMatricesOfDifferentPitches) {
  const Matrix a{0, 100, 96};
  const Matrix b{9600, 100, 70};
  EXPECT_EQ(Analyse({Write(Range(0, 20000)), Write(a.Columns(0, 48)), Write(a.Columns(48, 48)),
                     Write(b.Columns(0, 35)), Write(b.Columns(35, 35)), Read(Range(9599, 2))}),
            (Levels{0, 1, 1, 1, 1, 2}));
}

TEST_F(Hazards, TheMajorityPitchStaysExact) {
  const Matrix m{0, 100, 96};
  EXPECT_EQ(Analyse({Write(Matrix{0, 100, 70}.Columns(0, 60)), Write(m.Columns(0, 48)),
                     Write(m.Columns(48, 48))}),
            (Levels{0, 1, 1}));
}

TEST_F(Hazards, ManyColumnBlocksStayExact) {
  const Matrix m{0, 16, 400000};
  List list;
  for (uint64_t column = 0; column < m.pitch; column += 4) {
    list.push_back(Write(m.Columns(column, 4)));
  }
  Levels expected(list.size(), 0);
  list.push_back(Read(m.Rows(3, 1)));
  expected.push_back(1);
  EXPECT_EQ(Analyse(list), expected);
}

TEST_F(Hazards, OffsetsReachTheLimit) {
  const Matrix m{0, 4, kOffsetLimit / 4};
  const shim_region last = Range(kOffsetLimit - 1, 1);
  EXPECT_EQ(
      Analyse({Write(Range(0, kOffsetLimit)), Write(m.Columns(0, 1)),
               Write(m.Columns(1, m.pitch - 1)), Read(last), Write(Batch(last, UINT64_MAX, 0))}),
      (Levels{0, 1, 1, 2, 3}));
}

TEST_F(Hazards, HugeBatchesKeepTheirColumns) {
  const Matrix m{0, uint64_t{1} << 42, 64};
  const uint64_t count = m.rows / 4;
  EXPECT_EQ(Analyse({Write(Batch(m.Tile(0, 2, 0, 32), count, 4 * m.pitch)),
                     Write(Batch(m.Tile(0, 2, 32, 32), count, 4 * m.pitch)),
                     Read(m.Tile(m.rows - 3, 1, 63, 1))}),
            (Levels{0, 0, 1}));
}

TEST_F(Hazards, RandomRangesAreExact) {
  for (int seed = 0; seed < 200; seed++) {
    Random random(seed);
    const List list = RandomList(random, random.In(1, 200),
                                 [&] { return Range(random.In(0, 700), random.In(1, 40)); });
    ASSERT_EQ(CountDelayed(list), 0) << "seed " << seed;
  }
}

TEST_F(Hazards, RandomViewsOfMatricesInAnArenaAreExact) {
  for (int seed = 0; seed < 600; seed++) {
    Random random(seed);
    std::vector<Matrix> matrices(random.In(1, 3));
    uint64_t end = 0;
    for (Matrix &m : matrices) {
      m = {end + random.In(0, 2), random.In(3, 16), random.In(3, 24)};
      end = m.offset + m.rows * m.pitch;
    }
    const List list = RandomList(random, random.In(1, 120), [&] {
      const uint64_t offset = random.In(0, end - 1);
      return random.In(0, 5) == 0 ? Range(offset, random.In(1, end - offset))
                                  : RandomView(random, matrices[random.In(0, matrices.size() - 1)]);
    });
    ASSERT_EQ(CountDelayed(list), 0) << "seed " << seed;
  }
}

TEST_F(Hazards, RandomRegionsOfOnePitchAreExactForAnyStride) {
  for (int seed = 0; seed < 300; seed++) {
    Random random(seed);
    const uint64_t pitch = random.In(4, 90);
    const List list = RandomList(random, random.In(1, 60), [&] {
      shim_region region = random.Region(300);
      region.pitch = pitch;
      return region;
    });
    ASSERT_EQ(CountDelayed(list), 0) << "seed " << seed;
  }
}

// The next three go beyond the exact classes, which the delayed commands confirm.
TEST_F(Hazards, MixedPitchesMissNoConflict) {
  int delayed = 0;
  for (int seed = 0; seed < 600; seed++) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const uint64_t scale = uint64_t{4} << random.In(0, 6);
    delayed +=
        CountDelayed(RandomList(random, random.In(1, 40), [&] { return random.Region(scale); }));
  }
  EXPECT_GT(delayed, 0);
}

TEST_F(Hazards, TooManyBlocksMissNoConflict) {
  Random random(1);
  const List list = RandomList(random, 200, [&] {
    const uint64_t stride = random.In(0, 1) ? 16 * random.In(3, 5) : random.In(3, 50);
    return shim_region{random.In(0, 5000), 1, random.In(1, 2), 16, random.In(1, 2000), stride};
  });
  EXPECT_GT(CountDelayed(list), 0);
}

TEST_F(Hazards, TooManyCrossingsMissNoConflict) {
  Random random(1);
  const Matrix m{5, 200, 1000};
  const List list = RandomList(random, 3000, [&] {
    return random.In(0, 2) == 0 ? m.Tile(random.In(0, 198), 2, random.In(0, 400), 600)
                                : m.Columns(random.In(0, 999), 1);
  });
  EXPECT_GT(CountDelayed(list), 0);
}

List MixedList() {
  Random random(1);
  return RandomList(random, 100, [&] { return random.Region(40); });
}

TEST_F(Hazards, ReuseAndPlacingAllocateNothing) {
  const List list = MixedList();
  const Levels expected = Analyse(list);
  WatchAllocations();
  EXPECT_EQ(Analyse({Read(Range(0, 99)), Read(Range(0, 99))}), (Levels{0, 0}));
  EXPECT_EQ(Analyse(list), expected);
  EXPECT_EQ(allocations, 0);
}

TEST_F(Hazards, EveryFailedAllocationIsReportedAndCanBeRetried) {
  const List list = MixedList();
  WatchAllocations();
  const Levels expected = Analyse(list);
  const int total = allocations;
  ASSERT_GT(total, 0);
  for (int failing = 1; failing <= total; failing++) {
    for (const bool retry : {false, true}) {
      Renew();
      WatchAllocations(failing);
      ASSERT_EQ(Prepare(list), TL_OUT_OF_MEMORY) << "allocation " << failing;
      if (retry) {
        ASSERT_EQ(Analyse(list), expected) << "allocation " << failing;
      }
    }
  }
}

}  // namespace
