// The fixture for narrow weights.
#ifndef TESTS_MATMUL_NARROW_H_
#define TESTS_MATMUL_NARROW_H_

#include "tests/matmul/family.h"
#include "tests/support/checkpoint.h"

namespace tl::test {

constexpr tl_type kActivationTypes[] = {TL_F16, TL_BF16, TL_F8};

class NarrowFamily : public Family {
 protected:
  static uint64_t PackedSize(const Checkpoint &weights) {
    uint64_t bytes = 0;
    REQUIRE_OK(tl_packed_size(&weights.format.packing, weights.n, weights.k, &bytes));
    return bytes * weights.count;
  }

  Buffer Pack(const Checkpoint &weights) const {
    const Buffer tensors = BufferOf(weights.Tensors());
    Buffer packed = BufferOf(Filled(PackedSize(weights), 0xff));
    const tl_pack pack = weights.Bind(tensors, packed);
    const List list(device);
    REQUIRE_OK(tl_list_pack(list, &pack));
    Submit(queue, list);
    return packed;
  }
};

}  // namespace tl::test

#endif  // TESTS_MATMUL_NARROW_H_
