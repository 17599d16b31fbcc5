// A random matmul on a checkpoint's weights, and the float64 check of its result.
#ifndef TESTS_SUPPORT_NARROW_MATMUL_H_
#define TESTS_SUPPORT_NARROW_MATMUL_H_

#include "tests/support/checkpoint.h"

namespace tl::test {

// All operands but B lie in one buffer, with guard bytes between them.
class NarrowMatmul {
 public:
  // Of `problem` it uses the rows, the offsets, the epilogue, the type of C and the padding of A's
  // rows. Each of the checkpoint's matrices is a group, or else a batch entry. `scaling` is that of
  // an FP8 A.
  NarrowMatmul(const Checkpoint &weights, const Problem &problem, tl_scaling scaling,
               Random &random);

  const Bytes &bytes() const { return bytes_; }
  tl_matmul Bind(tl_buffer *buffer, tl_buffer *packed) const;

  // C is right, and no other byte has changed.
  testing::AssertionResult Check(Bytes result) const;

 private:
  uint64_t Append(tl_type type, uint64_t count, Random &random);
  std::vector<double> Row(uint64_t row) const;
  Bounded Sum(const std::vector<double> &row, uint64_t matrix, uint64_t column, double old) const;

  tl_matmul matmul_;
  bool biased_;
  std::vector<int32_t> offsets_;
  std::vector<double> weights_;
  Bytes bytes_;
};

}  // namespace tl::test

#endif  // TESTS_SUPPORT_NARROW_MATMUL_H_
