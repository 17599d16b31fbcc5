#include "tests/support/expert_layer.h"

#include <cmath>
#include <cstring>

namespace tl::test {
namespace {

constexpr uint64_t kGuardBytes = 64;

uint64_t UpColumns(const tl_experts &layer) {
  return layer.gate.gating ? 2 * layer.inner : layer.inner;
}

uint64_t At(const tl_matrix &matrix, uint64_t row, uint64_t column) {
  return matrix.offset + (row * matrix.ld + column) * ElementBytes(matrix.type);
}

}  // namespace

ExpertLayer::ExpertLayer(const tl_experts &shape, bool biased, Random &random)
    : layer_(shape), biased_(biased) {
  tl_experts &l = layer_;
  const auto place = [&](tl_matrix &matrix, uint64_t count, uint64_t rows, uint64_t columns,
                         float scale) {
    if (matrix.layout == TL_TRANSPOSED) {
      std::swap(rows, columns);
    }
    matrix.ld = std::max(matrix.ld, columns);
    matrix.stride = rows * matrix.ld;
    matrix.offset = Append(matrix.type, count * matrix.stride, scale, random);
  };
  place(l.input, 1, l.tokens, l.hidden, 1);
  place(l.output, 1, l.tokens, l.hidden, 9);
  place(l.weights, 1, l.tokens, l.chosen, 1);
  place(l.up, l.experts, l.hidden, UpColumns(l), 3 / std::sqrt(1.0F + l.hidden));
  place(l.down, l.experts, l.inner, l.hidden, 1);
  l.up_bias.offset = Append(l.up_bias.type, biased ? l.experts * UpColumns(l) : 0, 1, random);
  l.down_bias.offset = Append(l.down_bias.type, biased ? l.experts * l.hidden : 0, 1, random);
  l.ids.ld = std::max(l.ids.ld, l.chosen);
  l.ids.offset = Append(TL_F32, 2 * l.tokens * l.ids.ld, 1, random);
  Route(RandomIds(l, 8, random), random);
}

uint64_t ExpertLayer::Append(tl_type type, uint64_t count, float scale, Random &random) {
  const uint64_t offset = (bytes_.size() + 15) / 16 * 16, size = ElementBytes(type);
  bytes_.resize(offset + count * size + kGuardBytes, 0xff);
  for (uint64_t i = 0; i < count; ++i) {
    Store(type, scale * random.Signed(), &bytes_[offset + i * size]);
  }
  return offset;
}

void ExpertLayer::Route(const std::vector<int64_t> &ids, Random &random) {
  const tl_experts &l = layer_;
  const uint64_t id_bytes = l.ids.type == TL_INT64 ? 8 : 4;
  ids_ = ids;
  for (uint64_t i = 0; i < ids.size(); ++i) {
    const uint64_t token = i / l.chosen, choice = i % l.chosen;
    std::memcpy(&bytes_[l.ids.offset + (token * l.ids.ld + choice) * id_bytes], &ids[i], id_bytes);
    uint8_t *weight = &bytes_[At(l.weights, token, choice)];
    Store(l.weights.type, random.Signed(), weight);
    if (static_cast<uint64_t>(ids[i]) >= l.experts) {
      std::memset(weight, 0xff, ElementBytes(l.weights.type));
    }
  }
}

void ExpertLayer::SetWeights(bool down, const std::vector<double> &weights) {
  const tl_matrix &stack = down ? layer_.down : layer_.up;
  for (uint64_t i = 0; i < weights.size(); ++i) {
    Store(stack.type, static_cast<float>(weights[i]), &bytes_[At(stack, 0, i)]);
  }
}

tl_experts ExpertLayer::Bind(tl_buffer *buffer, uint64_t offset) const {
  tl_experts l = layer_;
  for (tl_matrix *matrix : {&l.input, &l.output, &l.weights, &l.up, &l.down}) {
    matrix->buffer = buffer;
    matrix->offset += offset;
  }
  for (tl_bias *bias : {&l.up_bias, &l.down_bias}) {
    bias->buffer = biased_ ? buffer : nullptr;
    bias->offset += offset;
  }
  l.ids.buffer = buffer;
  l.ids.offset += offset;
  return l;
}

std::vector<Bounded> ExpertLayer::Project(const std::vector<Bounded> &row, const tl_matrix &stack,
                                          const tl_bias &bias, uint64_t expert, uint64_t n) const {
  const double tolerance = SumTolerance(row.size(), layer_.flags && stack.type == TL_F32);
  const uint8_t *start = &bytes_[expert * stack.stride * ElementBytes(stack.type)];
  const Bounded *inputs = row.data();
  std::vector<Bounded> sums(n);
  for (uint64_t column = 0; column < n; ++column) {
    const double added =
        biased_ ? Load(bias.type,
                       &bytes_[bias.offset + (expert * n + column) * ElementBytes(bias.type)])
                : 0;
    Bounded sum = {added, tolerance * std::fabs(added)};
    for (uint64_t i = 0, k = row.size(); i < k; ++i) {
      const double weight = Load(
          stack.type,
          start + (stack.layout == TL_TRANSPOSED ? At(stack, column, i) : At(stack, i, column)));
      sum.value += weight * inputs[i].value;
      sum.error += std::fabs(weight) * (inputs[i].error + tolerance * std::fabs(inputs[i].value));
    }
    sums[column] = sum;
  }
  return sums;
}

std::vector<Bounded> ExpertLayer::Token(uint64_t token) const {
  const tl_experts &l = layer_;
  std::vector<Bounded> input(l.hidden), output(l.hidden), inner(l.inner);
  for (uint64_t i = 0; i < l.hidden; ++i) {
    input[i].value = Load(l.input.type, &bytes_[At(l.input, token, i)]);
  }
  for (uint64_t choice = 0; choice < l.chosen; ++choice) {
    const auto expert = static_cast<uint64_t>(ids_[token * l.chosen + choice]);
    if (expert >= l.experts) {
      continue;
    }
    const std::vector<Bounded> ups = Project(input, l.up, l.up_bias, expert, UpColumns(l));
    for (uint64_t i = 0; i < l.inner; ++i) {
      const auto [gate, up] = GateColumns(l.gate.gating, UpColumns(l), i);
      inner[i] =
          Rounded(l.input.type, l.gate.gating ? Gated(l.activation, l.gate, ups[gate], ups[up])
                                              : Activated(l.activation, ups[i]));
    }
    const std::vector<Bounded> downs = Project(inner, l.down, l.down_bias, expert, l.hidden);
    const double weight = Load(l.weights.type, &bytes_[At(l.weights, token, choice)]);
    for (uint64_t i = 0; i < l.hidden; ++i) {
      const Bounded down = Rounded(l.input.type, downs[i]);
      output[i].value += weight * down.value;
      output[i].error += std::fabs(weight) * (down.error + 0x1p-20 * std::fabs(down.value));
    }
  }
  return output;
}

testing::AssertionResult ExpertLayer::Check(Bytes result) const {
  const tl_experts &l = layer_;
  for (uint64_t token = 0; token < l.tokens; ++token) {
    const std::vector<Bounded> sums = Token(token);
    for (uint64_t i = 0; i < l.hidden; ++i) {
      const uint64_t at = At(l.output, token, i);
      const Bounded wanted = Rounded(l.output.type, sums[i]);
      const double got = Load(l.output.type, &result.at(at));
      if (!(std::fabs(got - wanted.value) <= wanted.error)) {
        return testing::AssertionFailure()
               << "output[" << token << "][" << i << "] is " << got << ", not " << wanted.value
               << " within " << wanted.error << "; " << l.tokens << " tokens choose " << l.chosen
               << " of " << l.experts << ", " << l.hidden << " by " << l.inner << ", type "
               << l.input.type << ", gating " << l.gate.gating << ", activation " << l.activation
               << ", layouts " << l.up.layout << l.down.layout;
      }
      std::memcpy(&result[at], &bytes_[at], ElementBytes(l.output.type));
    }
  }
  testing::AssertionResult guards = SameBytes(result, bytes_);
  return guards ? guards : guards << ", outside the output";
}

std::vector<int64_t> RandomIds(const tl_experts &layer, uint64_t skip, Random &random) {
  const int64_t wrong[] = {-1, static_cast<int64_t>(layer.experts), INT32_MIN,
                           layer.ids.type == TL_INT64 ? int64_t{1} << 32 : INT32_MAX};
  std::vector<int64_t> ids(layer.tokens * layer.chosen);
  for (int64_t &id : ids) {
    id = !layer.experts || random.OneIn(skip)
             ? wrong[random.Below(4)]
             : static_cast<int64_t>(random.Below(1 + random.Below(layer.experts)));
  }
  return ids;
}

}  // namespace tl::test
