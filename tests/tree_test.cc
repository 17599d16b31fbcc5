// The tree against a sorted map.
#include "tests/shim/tree.h"

#include <algorithm>
#include <map>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

using OrderedTree = MachineTest;
using Tree = Handle<shim_tree, shim_tree_destroy>;

TEST_F(OrderedTree, AgreesWithASortedMap) {
  constexpr size_t kNodes = 150;
  for (const uint64_t key_limit : {uint64_t{4}, uint64_t{1000}, UINT64_MAX}) {
    Tree tree;
    *tree.out() = shim_tree_create(kNodes);
    std::multimap<uint64_t, size_t> model;
    uint32_t weights[kNodes] = {};
    const auto node_at = [&](auto place) { return place == model.end() ? kNodes : place->second; };
    for (int step = 0; step < 20000; ++step) {
      const size_t node = random.Below(kNodes);
      const uint64_t key = random.Below(key_limit);
      const auto weight = static_cast<uint32_t>(random.Below(40));
      const auto place = std::find_if(model.begin(), model.end(),
                                      [&](const auto &entry) { return entry.second == node; });
      weights[node] = static_cast<uint32_t>(random.Below(40));
      if (place == model.end()) {
        model.emplace(key, node);
        shim_tree_insert(tree, node, key, weights[node]);
      } else if (random.OneIn(2)) {
        model.erase(place);
        shim_tree_remove(tree, node);
      } else {
        shim_tree_set_weight(tree, node, weights[node]);
        const auto heavy = [&](const auto &entry) { return weights[entry.second] >= weight; };
        ASSERT_EQ(shim_tree_next(tree, node, weight),
                  node_at(std::find_if(std::next(place), model.end(), heavy)));
      }
      const auto from = model.lower_bound(key);
      ASSERT_EQ(shim_tree_first_from(tree, key), node_at(from));
      ASSERT_EQ(shim_tree_last_below(tree, key),
                from == model.begin() ? kNodes : std::prev(from)->second);
    }
  }
}

TEST_F(OrderedTree, StaysShallowWhenKeysComeInOrder) {
  constexpr size_t kNodes = 100000;
  Tree tree;
  *tree.out() = shim_tree_create(kNodes);
  for (size_t node = 0; node < kNodes; ++node) {
    shim_tree_insert(tree, node, node, 0);
  }
  size_t total = 0;
  for (size_t node = 0; node < kNodes; ++node) {
    total += shim_tree_depth(tree, node);
  }
  EXPECT_LE(total / kNodes, 40U);
}

}  // namespace
}  // namespace tl::test
