// The heap against a sorted set.
#include "tests/shim/min_heap.h"

#include <set>

#include "tests/support/fixture.h"

namespace tl::test {
namespace {

using MinHeap = MachineTest;
using Heap = Handle<shim_heap, shim_heap_destroy>;

TEST_F(MinHeap, AgreesWithASortedSet) {
  constexpr size_t kNodes = 200;
  for (const uint64_t key_limit : {uint64_t{4}, uint64_t{1000}, UINT64_MAX}) {
    Heap heap;
    *heap.out() = shim_heap_create(kNodes);
    std::set<std::pair<uint64_t, size_t>> model;
    uint64_t keys[kNodes] = {};
    for (int step = 0; step < 20000; ++step) {
      size_t node = random.Below(kNodes);
      if (random.OneIn(4)) {
        const uint64_t limit = random.Below(key_limit);
        const bool due = !model.empty() && model.begin()->first <= limit;
        ASSERT_EQ(shim_heap_pop(heap, limit, &node), due) << "step " << step;
        if (due) {
          ASSERT_EQ(keys[node], model.begin()->first) << "step " << step;
          ASSERT_EQ(model.erase({keys[node], node}), 1U) << "step " << step;
        }
      } else if (model.erase({keys[node], node})) {
        shim_heap_remove(heap, node);
      } else {
        keys[node] = random.Below(key_limit);
        model.emplace(keys[node], node);
        shim_heap_insert(heap, node, keys[node]);
      }
    }
  }
}

TEST_F(MinHeap, DrainsLongSortedRunsWithoutRecursion) {
  constexpr size_t kNodes = 300000;
  Heap heap;
  *heap.out() = shim_heap_create(kNodes);
  for (const bool rising : {true, false}) {
    for (size_t i = 0; i < kNodes; ++i) {
      const size_t node = rising ? i : kNodes - 1 - i;
      shim_heap_insert(heap, node, node);
    }
    size_t popped = 0, node = 0;
    while (shim_heap_pop(heap, UINT64_MAX, &node) && node == popped) {
      ++popped;
    }
    ASSERT_EQ(popped, kNodes);
  }
}

}  // namespace
}  // namespace tl::test
