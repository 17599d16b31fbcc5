// Random matmuls on the host, and the float64 check of their results.
#ifndef TESTS_SUPPORT_REFERENCE_H_
#define TESTS_SUPPORT_REFERENCE_H_

#include <optional>
#include <string>

#include "tests/support/data.h"
#include "tideline/matmul.h"

namespace tl::test {

// How an operand lies in its buffer, in elements.
struct Placement {
  tl_layout layout = TL_ROW_MAJOR;
  uint64_t offset = 0;
  uint64_t row_padding = 0;
  uint64_t entry_padding = 0;
  bool broadcast = false;
};

struct Problem {
  Problem(tl_type type, uint64_t m, uint64_t n, uint64_t k)
      : input(type), output(type), m(m), n(n), k(k) {}

  // Bits 0, 1 and 2 transpose A, B and C.
  Problem &Transpose(unsigned bits);
  // Moves and pads the operands so that every stored row starts at a multiple of 16 bytes.
  Problem &Align();
  std::string Describe() const;

  tl_type input, output;
  uint64_t m, n, k, batch = 1;
  float alpha = 1, beta = 0;
  Placement a, b, c;
  std::optional<tl_type> bias;
  uint64_t bias_offset = 0;  // In elements.
  tl_activation activation = TL_ACTIVATION_NONE;
  bool allow_tf32 = false;
  tl_gate gate = {};
  std::vector<int32_t>
      offsets;  // Of a grouped matmul. Unless B is broadcast, each group has a bias too.
};

// Any layout, placement, batch and scaling, with m, n and k from 1 to `largest`.
Problem RandomProblem(Random &random, tl_type type, uint64_t largest);

uint64_t ElementBytes(tl_type type);

// Rounds towards zero. `value` is finite and in the type's range.
void Store(tl_type type, float value, uint8_t *out);
float Load(tl_type type, const uint8_t *in);

// A value in float64, and how far a right result may be from it.
struct Bounded {
  double value = 0, error = 0;
};

// The share of the terms' magnitudes by which a sum of k products may be off.
double SumTolerance(uint64_t k, bool tf32);
Bounded Activated(tl_activation activation, Bounded x);
Bounded Gated(tl_activation activation, tl_gate gate, Bounded x, Bounded up);
Bounded Rounded(tl_type type, Bounded x);

// The column of B that has the gate of a column of C, and the one that has its up. B has n.
std::pair<uint64_t, uint64_t> GateColumns(tl_gating gating, uint64_t n, uint64_t column);

// `count` copies of a value that the type holds exactly.
Bytes Repeated(tl_type type, uint64_t count, float value);

// The contents of a problem's buffers. Whatever must not be read is NaN, A and B end with
// their last element, and C has guard bytes around its rows. Offsets follow the bias in its buffer.
class Reference {
 public:
  Reference(const Problem &problem, Random &random);

  const Bytes &a() const { return a_; }
  const Bytes &b() const { return b_; }
  const Bytes &c() const { return c_; }
  const Bytes &bias() const { return bias_; }

  tl_matmul Bind(tl_buffer *a, tl_buffer *b, tl_buffer *c, tl_buffer *bias = nullptr) const;

  // Every element is right to within f32 accumulation and one rounding, and no guard has changed.
  testing::AssertionResult Check(Bytes result) const;

 private:
  Problem problem_;
  Bytes a_, b_, c_, bias_;
};

}  // namespace tl::test

#endif  // TESTS_SUPPORT_REFERENCE_H_
