#include "tests/support/narrow_matmul.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace tl::test {
namespace {

constexpr uint64_t kGuardBytes = 64;

// Hopper's FP8 tensor cores keep about 14 bits of a sum of 128 products.
constexpr double kFp8Tolerance = 0x1p-10;

uint64_t ScalesInRow(const tl_matmul &matmul) {
  const tl_scaling scaling = matmul.a_scales.scaling;
  return scaling == TL_SCALE_BLOCK ? (matmul.k + 127) / 128 : scaling == TL_SCALE_ROW;
}

}  // namespace

NarrowMatmul::NarrowMatmul(const Checkpoint &weights, const Problem &problem, tl_scaling scaling,
                           Random &random)
    : matmul_(tl_matmul_make(weights.format.packing.type, problem.m, weights.n, weights.k, nullptr,
                             nullptr, nullptr)),
      biased_(problem.bias),
      offsets_(problem.offsets),
      weights_(weights.Weights()) {
  tl_matmul &m = matmul_;
  m.packing = weights.format.packing;
  m.batch = offsets_.empty() ? weights.count : 1;
  m.alpha = problem.alpha;
  m.beta = problem.beta;
  m.activation = problem.activation;
  m.gate = problem.gate;
  m.a.ld = m.k + problem.a.row_padding;
  m.a.stride = m.m * m.a.ld;
  m.a.offset = Append(m.a.type, m.batch * m.a.stride, random);
  m.c.type = problem.output;
  m.c.ld = m.gate.gating ? m.n / 2 : m.n;
  m.c.stride = m.m * m.c.ld;
  m.c.offset = Append(m.c.type, m.batch * m.c.stride, random);
  m.bias.type = problem.bias.value_or(TL_F32);
  m.bias.offset = Append(m.bias.type, weights.count * m.n, random);
  m.a_scales.scaling = m.a.type == TL_F8 ? scaling : TL_SCALE_TENSOR;
  m.a_scales.offset = Append(TL_F32, std::max<uint64_t>(m.m * ScalesInRow(m), 1), random);
  m.groups = {nullptr, Append(TL_F32, offsets_.size(), random), offsets_.size(),
              offsets_.empty() ? 0 : m.n};
  std::copy_n(reinterpret_cast<const uint8_t *>(offsets_.data()), 4 * offsets_.size(),
              &bytes_[m.groups.offset]);
}

// FP8 values are below 2.
uint64_t NarrowMatmul::Append(tl_type type, uint64_t count, Random &random) {
  const uint64_t offset = (bytes_.size() + 15) / 16 * 16;
  const uint64_t size = type == TL_F8 ? 1 : ElementBytes(type);
  bytes_.resize(offset + count * size + kGuardBytes, 0xff);
  for (uint64_t i = 0; i < count; ++i) {
    if (type == TL_F8) {
      bytes_[offset + i] = random.Next() & 0xbf;
    } else {
      Store(type, random.Signed(), &bytes_[offset + i * size]);
    }
  }
  return offset;
}

tl_matmul NarrowMatmul::Bind(tl_buffer *buffer, tl_buffer *packed) const {
  tl_matmul m = matmul_;
  m.a.buffer = m.c.buffer = buffer;
  m.b.buffer = packed;
  m.bias.buffer = biased_ ? buffer : nullptr;
  m.groups.buffer = offsets_.empty() ? nullptr : buffer;
  m.a_scales.buffer = m.a.type == TL_F8 ? buffer : nullptr;
  return m;
}

std::vector<double> NarrowMatmul::Row(uint64_t row) const {
  const tl_matmul &m = matmul_;
  std::vector<double> values(m.k);
  for (uint64_t i = 0; i < m.k; ++i) {
    const uint64_t at = row * m.a.ld + i;
    const uint64_t scale = row * ScalesInRow(m) + (m.a_scales.scaling == TL_SCALE_BLOCK) * i / 128;
    values[i] = m.a.type != TL_F8 ? Load(m.a.type, &bytes_[m.a.offset + 2 * at])
                                  : E4m3(bytes_[m.a.offset + at]) *
                                        Load(TL_F32, &bytes_[m.a_scales.offset + 4 * scale]);
  }
  return values;
}

Bounded NarrowMatmul::Sum(const std::vector<double> &row, uint64_t matrix, uint64_t column,
                          double old) const {
  const tl_matmul &m = matmul_;
  const double *weights = weights_.data() + (matrix * m.n + column) * m.k, *inputs = row.data();
  double sum = 0, magnitude = 0;
  for (uint64_t i = 0; i < m.k; ++i) {
    sum += weights[i] * inputs[i];
    magnitude += std::fabs(weights[i] * inputs[i]);
  }
  const uint64_t at = matrix * m.groups.bias_stride + column;
  const double bias =
      biased_ ? Load(m.bias.type, &bytes_[m.bias.offset + at * ElementBytes(m.bias.type)]) : 0;
  const double tolerance = SumTolerance(m.k, false);
  return {m.alpha * sum + m.beta * old + bias,
          (m.a.type == TL_F8 ? kFp8Tolerance : tolerance) * std::fabs(m.alpha) * magnitude +
              tolerance * (std::fabs(m.beta * old) + std::fabs(bias))};
}

testing::AssertionResult NarrowMatmul::Check(Bytes result) const {
  const tl_matmul &m = matmul_;
  const uint64_t rows = offsets_.empty() ? m.batch * m.m : offsets_.back();
  for (uint64_t row = 0; row < rows; ++row) {
    const uint64_t matrix = offsets_.empty() ? row / m.m
                                             : std::upper_bound(offsets_.begin(), offsets_.end(),
                                                                static_cast<int32_t>(row)) -
                                                   offsets_.begin();
    const std::vector<double> inputs = Row(row);
    for (uint64_t column = 0; column < m.c.ld; ++column) {
      const uint64_t at = m.c.offset + (row * m.c.ld + column) * ElementBytes(m.c.type);
      const auto [gate, up] = GateColumns(m.gate.gating, m.n, column);
      const Bounded wanted = Rounded(
          m.c.type, m.gate.gating ? Gated(m.activation, m.gate, Sum(inputs, matrix, gate, 0),
                                          Sum(inputs, matrix, up, 0))
                                  : Activated(m.activation, Sum(inputs, matrix, column,
                                                                Load(m.c.type, &bytes_[at]))));
      const double got = Load(m.c.type, &result.at(at));
      if (!(std::fabs(got - wanted.value) <= wanted.error)) {
        return testing::AssertionFailure()
               << "C[" << row << "][" << column << "] is " << got << ", not " << wanted.value
               << " within " << wanted.error << "; " << m.m << " x " << m.n << " x " << m.k
               << ", batch " << m.batch << ", groups " << m.groups.count << ", gating "
               << m.gate.gating << ", scaling " << m.a_scales.scaling;
      }
      std::memcpy(&result[at], &bytes_[at], ElementBytes(m.c.type));
    }
  }
  testing::AssertionResult guards = SameBytes(result, bytes_);
  return guards ? guards : guards << ", outside C";
}

}  // namespace tl::test
