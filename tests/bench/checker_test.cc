#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

extern "C" {
#include "bench/gemm/checker.h"
}

namespace {

using testing::HasSubstr;

constexpr tl_type kTypes[] = {TL_F32, TL_F16, TL_BF16};

// Rounds to nearest.
void Store(void *elements, tl_type type, uint64_t index, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  if (type == TL_F32) {
    static_cast<uint32_t *>(elements)[index] = bits;
  } else if (type == TL_BF16) {
    static_cast<uint16_t *>(elements)[index] = (bits + 0x8000) >> 16;
  } else {
    const int exponent = std::max(std::ilogb(value), -14);
    const long steps = std::lrint(std::ldexp(std::fabs(value), 10 - exponent));
    static_cast<uint16_t *>(elements)[index] =
        (bits >> 16 & 0x8000) | (((exponent + 14) << 10) + steps);
  }
}

class Checker : public testing::Test {
 protected:
  ~Checker() override {
    if (checker_) gemm_checker_free(checker_);
    gemm_values_free(&values_);
  }

  void Start(std::vector<gemm_problem> problems) {
    if (checker_) gemm_checker_free(checker_);
    problems_ = std::move(problems);
    work_ = {nullptr, nullptr, false, problems_.data(), problems_.size(), false, false};
    checker_ = gemm_checker_create(&work_, &values_);
  }

  float Input(size_t index, gemm_operand operand, uint64_t position) {
    const gemm_problem &p = problems_[index];
    if (operand == GEMM_A && p.chained) return gemm_element(Output(index - 1), p.type, position);
    return gemm_element(gemm_values_block(&values_, p.type), p.type,
                        (gemm_values_start(&values_, index, operand) + position) % values_.period);
  }

  // One element as a kernel would compute it, from the first `depth` products.
  void Compute(size_t index, uint64_t row, uint64_t column, uint64_t depth) {
    const gemm_problem &p = problems_[index];
    float sum = 0;
    for (uint64_t i = 0; i < depth; ++i) {
      sum += Input(index, GEMM_A, p.a_layout == TL_ROW_MAJOR ? row * p.lda + i : i * p.lda + row) *
             Input(index, GEMM_B, p.b_layout == TL_ROW_MAJOR ? i * p.n + column : column * p.k + i);
    }
    Store(Output(index), p.type, row * p.n + column, p.alpha * sum);
  }

  void ComputeAll(size_t index) {
    const gemm_problem &p = problems_[index];
    for (uint64_t i = 0; i < p.m * p.n; ++i) Compute(index, i / p.n, i % p.n, p.k);
  }

  void *Output(size_t index) {
    size_t count = 0;
    return gemm_checker_pieces(checker_, &count)[index].host;
  }

  // The complaint, or nothing.
  std::string Check() {
    bench_error error;
    return gemm_checker_check(checker_, &error) ? "" : error.message;
  }

  gemm_values values_ = {1009, {}};  // Short, so that operands wrap around.
  std::vector<gemm_problem> problems_;
  gemm_case work_ = {};
  gemm_checker *checker_ = nullptr;
};

gemm_problem Plain(uint64_t m, uint64_t n, uint64_t k, tl_type type) {
  return gemm_problem_make(m, n, k, type, TL_ROW_MAJOR, TL_ROW_MAJOR);
}

TEST_F(Checker, InputsHaveTheStatedRangeAndMeanSquare) {
  for (const tl_type type : kTypes) {
    double squares = 0;
    for (uint64_t i = 0; i < values_.period; ++i) {
      const double value = gemm_element(gemm_values_block(&values_, type), type, i);
      ASSERT_THAT(std::fabs(value), testing::DoubleNear(0.625, 0.375));
      squares += value * value;
    }
    EXPECT_NEAR(squares / values_.period, GEMM_MEAN_SQUARE, 0.03);
  }
}

TEST_F(Checker, AcceptsRightResultsInEveryTypeAndLayout) {
  for (const tl_type type : kTypes) {
    for (const tl_layout a : {TL_ROW_MAJOR, TL_TRANSPOSED}) {
      for (const tl_layout b : {TL_ROW_MAJOR, TL_TRANSPOSED}) {
        Start({gemm_problem_make(13, 17, 91, type, a, b), gemm_problem_make(9, 5, 1, type, a, b)});
        ComputeAll(0);
        ComputeAll(1);
        EXPECT_EQ(Check(), "") << type << a << b;
      }
    }
  }
}

TEST_F(Checker, CatchesOneDroppedProductInAnyElement) {
  for (const tl_type type : kTypes) {
    Start({Plain(7, 9, 90, type)});
    ComputeAll(0);
    for (uint64_t i = 0; i < 7 * 9; ++i) {
      Compute(0, i / 9, i % 9, 89);
      EXPECT_THAT(Check(), HasSubstr("C[" + std::to_string(i / 9) + "," + std::to_string(i % 9)));
      Compute(0, i / 9, i % 9, 90);
    }
  }
}

TEST_F(Checker, CatchesPoison) {
  for (const tl_type type : kTypes) {
    Start({Plain(3, 4, 5, type)});
    ComputeAll(0);
    const uint64_t size = gemm_type_size(type);
    memset(static_cast<char *>(Output(0)) + 6 * size, GEMM_POISON, size);
    EXPECT_THAT(Check(), HasSubstr("problem 0 (m=3 n=4 k=5): C[1,2] was not written"));
  }
}

TEST_F(Checker, EmptyProblemsPassAndZeroDepthMustGiveZero) {
  Start({Plain(0, 4, 5, TL_F32), Plain(4, 0, 5, TL_F32), Plain(2, 2, 0, TL_F32)});
  ComputeAll(2);
  EXPECT_EQ(Check(), "");
  Store(Output(2), TL_F32, 3, 1e-20F);
  EXPECT_THAT(Check(), HasSubstr("problem 2"));
}

TEST_F(Checker, ASampledProblemIncludesItsCorners) {
  // The second problem makes the case too large to check in full, and the rest thin its budget.
  std::vector<gemm_problem> problems = {Plain(101, 67, 3, TL_F32), Plain(4096, 4096, 0, TL_BF16)};
  problems.resize(10000, Plain(0, 0, 0, TL_F32));
  Start(problems);
  ComputeAll(0);
  ASSERT_EQ(Check(), "");
  for (const uint64_t row : {0, 100}) {
    for (const uint64_t column : {0, 66}) {
      Compute(0, row, column, 2);
      EXPECT_THAT(Check(), HasSubstr("C[" + std::to_string(row) + "," + std::to_string(column)));
      Compute(0, row, column, 3);
    }
  }
}

TEST_F(Checker, AChainIsJudgedByItsRealInputs) {
  gemm_problem second = Plain(3, 5, 8, TL_BF16);
  second.chained = true;
  second.lda = 12;
  second.alpha = 0.25F;
  Start({Plain(3, 12, 20, TL_BF16), second});
  ComputeAll(1);  // Too early: its input is still zero.
  ComputeAll(0);
  EXPECT_THAT(Check(), HasSubstr("problem 1"));
  ComputeAll(1);
  EXPECT_EQ(Check(), "");
}

}  // namespace
