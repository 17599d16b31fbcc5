// The sub-allocator against a map of its slabs and blocks.
#include "tests/shim/tlsf.h"

#include <algorithm>
#include <map>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

constexpr uint64_t kUnit = TL_BUFFER_ALIGNMENT;

class Tlsf : public MachineTest {
 protected:
  struct Summary {
    uint64_t free = 0, idle = 0, largest_gap = 0, largest_idle = 0;
  };

  Tlsf() { *fit.out() = shim_tlsf_create(); }

  void TearDown() override {
    while (!blocks.empty()) {
      GiveOne();
    }
    while (!slabs.empty() && !HasFailure()) {
      RemoveSlab();
    }
    Validate();
  }

  Summary Summarise() const {
    Summary summary;
    for (const auto &[start, size] : slabs) {
      uint64_t at = start, free = size;
      for (auto it = blocks.lower_bound(start); it != blocks.lower_bound(start + size); ++it) {
        summary.largest_gap = std::max(summary.largest_gap, it->first - at);
        at = it->first + it->second.size;
        free -= it->second.size;
      }
      summary.largest_gap = std::max(summary.largest_gap, start + size - at);
      summary.free += free;
      summary.idle += free == size ? size : 0;
      summary.largest_idle = std::max(summary.largest_idle, free == size ? size : 0);
    }
    return summary;
  }

  // Slabs touch, as a driver's may, and must still never merge.
  void AddSlab(uint64_t size) {
    ASSERT_OK(shim_tlsf_add_slab(fit, next_address, size));
    slabs[next_address] = size;
    next_address += size;
  }

  void Take(uint64_t size, bool thorough) {
    const uint64_t gap = Summarise().largest_gap;
    shim_block block;
    ASSERT_OK(shim_tlsf_alloc(fit, size, thorough, &block));
    if (!block.record) {
      EXPECT_LT(gap, thorough ? size : size + size * 7 / 100) << "no room for " << size;
      return;
    }
    ASSERT_EQ(block.size, size);
    const auto slab = std::prev(slabs.upper_bound(block.address));
    EXPECT_LE(block.address + size, slab->first + slab->second);
    const auto next = blocks.lower_bound(block.address);
    EXPECT_TRUE(next == blocks.end() || block.address + size <= next->first);
    EXPECT_TRUE(next == blocks.begin() ||
                std::prev(next)->first + std::prev(next)->second.size <= block.address);
    blocks[block.address] = block;
  }

  void GiveOne() {
    const auto chosen = std::next(blocks.begin(), random.Below(blocks.size()));
    shim_tlsf_free(chosen->second);
    blocks.erase(chosen);
  }

  void RemoveSlab() {
    const uint64_t largest = Summarise().largest_idle;
    uint64_t address = 0, size = 0;
    ASSERT_EQ(shim_tlsf_remove_slab(fit, &address, &size), largest != 0);
    if (largest) {
      EXPECT_EQ(size, slabs.at(address));
      EXPECT_GE(size + size * 7 / 100, largest) << "it is not from the highest bin";
      EXPECT_TRUE(blocks.lower_bound(address) == blocks.lower_bound(address + size));
      slabs.erase(address);
    }
  }

  void Validate() const {
    const Summary summary = Summarise();
    EXPECT_STREQ(shim_tlsf_validate(fit), nullptr);
    EXPECT_EQ(shim_tlsf_free_bytes(fit), summary.free);
    EXPECT_EQ(shim_tlsf_idle_bytes(fit), summary.idle);
  }

  // Sizes are spread evenly over the powers of two up to 2^bits units.
  void Churn(unsigned bits) {
    const auto size = [&] { return kUnit * random.Between(1, 1ULL << random.Between(0, bits)); };
    for (int step = 0; step < 3000 && !HasFailure(); ++step) {
      const uint64_t choice = random.Below(20);
      if (choice == 0 && slabs.size() < 8) {
        AddSlab(size());
      } else if (choice == 1) {
        RemoveSlab();
      } else if (choice < 11 && blocks.size() < 60) {
        Take(size(), random.OneIn(2));
      } else if (!blocks.empty()) {
        GiveOne();
      }
      Validate();
    }
  }

  Handle<tl_tlsf, shim_tlsf_destroy> fit;
  std::map<uint64_t, uint64_t> slabs;
  std::map<uint64_t, shim_block> blocks;
  uint64_t next_address = kUnit;
};

TEST_F(Tlsf, KeepsItsInvariantsWithSmallSizes) { Churn(7); }

TEST_F(Tlsf, KeepsItsInvariantsUpToTheLargestSize) { Churn(40); }

TEST_F(Tlsf, OnlyTheThoroughSearchMustFindABlockBehindNearMisses) {
  for (int i = 0; i < 21; ++i) {
    AddSlab(kUnit * (i == 10 ? 1030 : 1024));
  }
  Take(kUnit * 1030, true);
  EXPECT_EQ(blocks.size(), 1U);
}

TEST_F(Tlsf, ASlabCutIntoUnitsMergesBackWhole) {
  AddSlab(100 * kUnit);
  for (int i = 0; i < 101; ++i) {
    Take(kUnit, false);
  }
  EXPECT_EQ(blocks.size(), 100U);
  while (!blocks.empty()) {
    GiveOne();
    Validate();
  }
  Take(100 * kUnit, false);
  EXPECT_EQ(blocks.size(), 1U);
}

}  // namespace
}  // namespace tl::test
