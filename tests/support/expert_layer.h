// Random expert layers on the host, and the float64 check of their results.
#ifndef TESTS_SUPPORT_EXPERT_LAYER_H_
#define TESTS_SUPPORT_EXPERT_LAYER_H_

#include "tests/support/reference.h"
#include "tideline/experts.h"

namespace tl::test {

// All of a layer's operands lie in one buffer, with guard bytes between them.
class ExpertLayer {
 public:
  // Takes the sizes, types, layouts, leading dimensions and the epilogue from `shape`, and ignores
  // its buffers.
  ExpertLayer(const tl_experts &shape, bool biased, Random &random);

  // One for each token and choice. The weight of an id that is out of range becomes a NaN.
  void Route(const std::vector<int64_t> &ids, Random &random);

  // [experts,n,k], for a projection that is stored so. The type must hold the values.
  void SetWeights(bool down, const std::vector<double> &weights);

  const Bytes &bytes() const { return bytes_; }
  tl_experts Bind(tl_buffer *buffer, uint64_t offset = 0) const;

  // The output is right, and no other byte has changed.
  testing::AssertionResult Check(Bytes result) const;

 private:
  uint64_t Append(tl_type type, uint64_t count, float scale, Random &random);
  std::vector<Bounded> Project(const std::vector<Bounded> &row, const tl_matrix &stack,
                               const tl_bias &bias, uint64_t expert, uint64_t n) const;
  std::vector<Bounded> Token(uint64_t token) const;

  tl_experts layer_;
  bool biased_;
  std::vector<int64_t> ids_;
  Bytes bytes_;
};

// Uneven, with repeats, and one in `skip` out of range.
std::vector<int64_t> RandomIds(const tl_experts &layer, uint64_t skip, Random &random);

}  // namespace tl::test

#endif  // TESTS_SUPPORT_EXPERT_LAYER_H_
