#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

namespace tl::test {
namespace {

constexpr uint8_t kNanByte = 0xff;  // Repeated, it is a NaN in every type.
constexpr uint8_t kGuardByte = 0xa5;
constexpr uint64_t kGuardBytes = 64;

// A's rows and B's columns repeat with these periods, so every element of a large result can be
// checked from a few thousand dot products. They are prime, so a misplaced tile still shows.
constexpr uint64_t kRowPeriod = 61, kColumnPeriod = 67;

template <typename To, typename From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Where the elements of one operand are.
struct View {
  View(const Placement &place, tl_type type, uint64_t rows, uint64_t columns, uint64_t batch)
      : place(place), type(type), rows(rows), columns(columns) {
    const bool transposed = place.layout == TL_TRANSPOSED;
    ld = (transposed ? rows : columns) + place.row_padding;
    stride = place.broadcast ? 0 : (transposed ? columns : rows) * ld + place.entry_padding;
    entries = place.broadcast ? std::min<uint64_t>(batch, 1) : batch;
  }

  uint64_t At(uint64_t entry, uint64_t row, uint64_t column) const {
    const uint64_t index = place.layout == TL_TRANSPOSED ? column * ld + row : row * ld + column;
    return (place.offset + entry * stride + index) * ElementBytes(type);
  }

  uint64_t End() const {
    return entries && rows && columns ? At(entries - 1, rows - 1, columns - 1) + ElementBytes(type)
                                      : place.offset * ElementBytes(type);
  }

  tl_matrix Bind(tl_buffer *buffer) const {
    return {buffer, At(0, 0, 0), place.row_padding ? ld : 0, stride, type, place.layout};
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (uint64_t entry = 0; entry < entries; ++entry) {
      for (uint64_t row = 0; row < rows; ++row) {
        for (uint64_t column = 0; column < columns; ++column) {
          visit(entry, row, column);
        }
      }
    }
  }

  Placement place;
  tl_type type;
  uint64_t rows, columns, entries, ld, stride;
};

View ViewA(const Problem &p) { return {p.a, p.input, p.m, p.k, p.batch}; }
View ViewB(const Problem &p) {
  return {p.b, p.input, p.k, p.n, p.offsets.empty() ? p.batch : p.offsets.size()};
}
View ViewC(const Problem &p) {
  return {p.c, p.output, p.m, p.gate.gating ? p.n / 2 : p.n, p.batch};
}
View ViewBias(const Problem &p) {
  const Placement place = {TL_ROW_MAJOR, p.bias_offset, 0, 0, p.offsets.empty() || p.b.broadcast};
  return {place, p.bias.value_or(p.input), 1, p.n,
          p.bias ? std::max<uint64_t>(p.offsets.size(), 1) : 0};
}

uint64_t OffsetsAt(const Problem &p) { return (ViewBias(p).End() + 3) / 4 * 4; }

// Rows that share a B: a batch entry, or a group.
struct Run {
  uint64_t entry, b_entry, first, end;
};

std::vector<Run> Runs(const Problem &p) {
  std::vector<Run> runs;
  for (uint64_t entry = 0; p.offsets.empty() && entry < p.batch; ++entry) {
    runs.push_back({entry, entry, 0, p.m});
  }
  for (const int64_t offset : p.offsets) {
    const uint64_t first = runs.empty() ? 0 : runs.back().end;
    runs.push_back(
        {0, runs.size(), first, static_cast<uint64_t>(std::clamp<int64_t>(offset, first, p.m))});
  }
  return runs;
}

void AlignRows(Placement &place, uint64_t rows, uint64_t columns) {
  const uint64_t width = place.layout == TL_TRANSPOSED ? rows : columns;
  place.offset += -place.offset % 8;
  place.row_padding += -(width + place.row_padding) % 8;
  place.entry_padding += -place.entry_padding % 8;
}

double Activate(tl_activation activation, double x) {
  switch (activation) {
    case TL_ACTIVATION_RELU:
      return std::max(x, 0.0);
    case TL_ACTIVATION_GELU:
      return x * std::erfc(-x * M_SQRT1_2) / 2;
    case TL_ACTIVATION_GELU_TANH:
      return x * (1 + std::tanh(std::sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case TL_ACTIVATION_SILU:
      return x / (1 + std::exp(-x));
    case TL_ACTIVATION_RELU_SQUARED:
      return x > 0 ? x * x : 0;
    default:
      return x;
  }
}

void Randomise(const View &view, uint64_t row_period, uint64_t column_period, uint64_t seed,
               Bytes &bytes) {
  view.ForEach([&](uint64_t entry, uint64_t row, uint64_t column) {
    Random random(seed + (entry << 44) + (row % row_period << 22) + column % column_period);
    Store(view.type, random.Signed(), &bytes[view.At(entry, row, column)]);
  });
}

struct Dot {
  double sum = 0, magnitude = 0;
};

// The distinct dot products of a run, kColumnPeriod to a row.
std::vector<Dot> Dots(const Problem &p, const Bytes &a, const Bytes &b, Run run) {
  const View left = ViewA(p), right = ViewB(p);
  const uint64_t rows = std::min(run.end - run.first, kRowPeriod),
                 columns = std::min(p.n, kColumnPeriod);
  std::vector<Dot> dots(rows * kColumnPeriod);
  std::vector<double> b_row(columns);
  for (uint64_t i = 0; p.alpha != 0 && rows && i < p.k; ++i) {
    for (uint64_t column = 0; column < columns; ++column) {
      b_row[column] = Load(p.input, &b[right.At(run.b_entry, i, column)]);
    }
    for (uint64_t row = 0; row < rows; ++row) {
      const double scaled =
          double{p.alpha} * Load(p.input, &a[left.At(run.entry, run.first + row, i)]);
      for (uint64_t column = 0; column < columns; ++column) {
        Dot &dot = dots[row * kColumnPeriod + column];
        dot.sum += scaled * b_row[column];
        dot.magnitude += std::fabs(scaled * b_row[column]);
      }
    }
  }
  return dots;
}

Placement RandomPlacement(Random &random) {
  Placement place;
  place.offset = random.OneIn(2) ? 0 : random.Below(17);
  place.row_padding = random.OneIn(2) ? 0 : random.Below(9);
  place.entry_padding = random.OneIn(2) ? 0 : random.Below(9);
  return place;
}

std::ostream &operator<<(std::ostream &out, const Placement &place) {
  return out << (place.layout == TL_TRANSPOSED ? "transposed" : "row-major") << " at "
             << place.offset << " padded " << place.row_padding << "/" << place.entry_padding
             << (place.broadcast ? " broadcast" : "");
}

}  // namespace

void Store(tl_type type, float value, uint8_t *out) {
  const auto bits = BitCast<uint32_t>(value);
  uint32_t stored = type == TL_F32 ? bits : bits >> 16;
  if (type == TL_F16) {
    stored = (stored & 0x8000) | BitCast<uint32_t>(std::fabs(value) * 0x1p-112F) >> 13;
  }
  std::memcpy(out, &stored, ElementBytes(type));
}

float Load(tl_type type, const uint8_t *in) {
  uint32_t bits = 0;
  std::memcpy(&bits, in, ElementBytes(type));
  if (type != TL_F16) {
    return BitCast<float>(type == TL_F32 ? bits : bits << 16);
  }
  const uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? BitCast<float>(moved | 0x7f800000)
                                   : BitCast<float>(moved) * 0x1p112F;
}

double SumTolerance(uint64_t k, bool tf32) {
  // It grows with k because tensor cores truncate their sums. It is still far below the error of
  // TF32 or of an f16 accumulator.
  return 0x1p-20 * (1 + std::sqrt(k) / 16) + (tf32 ? 0x1p-9 : 0);
}

// A smooth activation has a slope of up to 1.13, and an error of its own.
Bounded Activated(tl_activation activation, Bounded x) {
  const double slope = activation == TL_ACTIVATION_RELU_SQUARED ? 2 * (std::fabs(x.value) + x.error)
                       : activation > TL_ACTIVATION_RELU        ? 2
                                                                : 1;
  return {Activate(activation, x.value), slope * x.error};
}

Bounded Gated(tl_activation activation, tl_gate gate, Bounded x, Bounded up) {
  if (activation == TL_ACTIVATION_CLAMPED_SILU) {
    const double limit = gate.limit, clamped = std::min(x.value, limit);
    x = {clamped / (1 + std::exp(-gate.alpha * clamped)), 2 * x.error};
    up.value = std::clamp(up.value, -limit, limit) + 1;
  } else {
    x = Activated(activation, x);
  }
  const double product = x.value * up.value;
  return {product, x.error * (std::fabs(up.value) + up.error) + up.error * std::fabs(x.value) +
                       0x1p-22 * std::fabs(product)};
}

Bounded Rounded(tl_type type, Bounded x) {
  const double rounding = type == TL_F32 ? 0x1p-24 : type == TL_F16 ? 0x1p-11 : 0x1p-8;
  return {x.value, x.error + rounding * std::fabs(x.value) + (type == TL_F16 ? 0x1p-25 : 0)};
}

std::pair<uint64_t, uint64_t> GateColumns(tl_gating gating, uint64_t n, uint64_t column) {
  return gating == TL_GATE_INTERLEAVED ? std::pair(2 * column, 2 * column + 1)
                                       : std::pair(column, n / 2 + column);
}

uint64_t ElementBytes(tl_type type) { return type == TL_F32 ? 4 : 2; }

Bytes Repeated(tl_type type, uint64_t count, float value) {
  Bytes bytes(count * ElementBytes(type));
  for (uint64_t i = 0; i < count; ++i) {
    Store(type, value, &bytes[i * ElementBytes(type)]);
  }
  return bytes;
}

Problem &Problem::Transpose(unsigned bits) {
  a.layout = bits & 1 ? TL_TRANSPOSED : TL_ROW_MAJOR;
  b.layout = bits & 2 ? TL_TRANSPOSED : TL_ROW_MAJOR;
  c.layout = bits & 4 ? TL_TRANSPOSED : TL_ROW_MAJOR;
  return *this;
}

Problem &Problem::Align() {
  AlignRows(a, m, k);
  AlignRows(b, k, n);
  AlignRows(c, m, gate.gating ? n / 2 : n);
  return *this;
}

std::string Problem::Describe() const {
  const char *const names[] = {"f32", "f16", "bf16"};
  std::ostringstream out;
  out << batch << " of m=" << m << " n=" << n << " k=" << k << ", " << names[input] << " to "
      << names[output] << ", alpha=" << alpha << " beta=" << beta << "; A " << a << "; B " << b
      << "; C " << c << "; activation " << activation << (allow_tf32 ? "; TF32" : "");
  if (bias) {
    out << "; " << names[*bias] << " bias at " << bias_offset;
  }
  out << "; gating " << gate.gating << "; " << offsets.size() << " offsets";
  return out.str();
}

Problem RandomProblem(Random &random, tl_type type, uint64_t largest) {
  // Multiples of 8 take the kernels' vector paths, which chance alone would seldom reach.
  const uint64_t step = largest >= 8 && random.OneIn(3) ? 8 : 1;
  Problem problem(type, 0, 0, 0);
  for (uint64_t *extent : {&problem.m, &problem.n, &problem.k}) {
    *extent = step * random.Between(1, largest / step);
  }
  if (step == 1) {
    problem.a = RandomPlacement(random);
    problem.b = RandomPlacement(random);
    problem.c = RandomPlacement(random);
  }
  problem.output = random.OneIn(3) ? TL_F32 : type;
  problem.batch = random.OneIn(3) ? random.Between(2, 4) : 1;
  problem.a.broadcast = random.OneIn(4);
  problem.b.broadcast = random.OneIn(4);
  problem.alpha = random.OneIn(2) ? 1 : 2 * random.Signed();
  problem.beta = random.OneIn(2) ? 0 : 2 * random.Signed();
  return problem.Transpose(random.Below(8));
}

Reference::Reference(const Problem &problem, Random &random)
    : problem_(problem),
      a_(ViewA(problem).End(), kNanByte),
      b_(ViewB(problem).End(), kNanByte),
      c_(ViewC(problem).End() + kGuardBytes, kGuardByte),
      bias_(ViewBias(problem).End(), kNanByte) {
  if (problem.bias) {
    Randomise(ViewBias(problem), 1, problem.n, random.Next(), bias_);
  }
  if (!problem.offsets.empty()) {
    bias_.resize(OffsetsAt(problem) + problem.offsets.size() * sizeof(int32_t));
    std::memcpy(&bias_[OffsetsAt(problem)], problem.offsets.data(),
                problem.offsets.size() * sizeof(int32_t));
  }
  if (problem.alpha != 0) {
    Randomise(ViewA(problem), kRowPeriod, problem.k, random.Next(), a_);
    Randomise(ViewB(problem), problem.k, kColumnPeriod, random.Next(), b_);
  }
  const View c = ViewC(problem);
  if (problem.beta != 0) {
    Randomise(c, problem.m, problem.n, random.Next(), c_);
  } else {
    c.ForEach([&](uint64_t entry, uint64_t row, uint64_t column) {
      std::memset(&c_[c.At(entry, row, column)], kNanByte, ElementBytes(c.type));
    });
  }
}

tl_matmul Reference::Bind(tl_buffer *a, tl_buffer *b, tl_buffer *c, tl_buffer *bias) const {
  const Problem &p = problem_;
  tl_matmul matmul = tl_matmul_make(p.input, p.m, p.n, p.k, a, b, c);
  matmul.batch = p.batch;
  matmul.alpha = p.alpha;
  matmul.beta = p.beta;
  matmul.a = ViewA(p).Bind(a);
  matmul.b = ViewB(p).Bind(b);
  matmul.c = ViewC(p).Bind(c);
  if (p.bias) {
    matmul.bias = {bias, ViewBias(p).At(0, 0, 0), *p.bias, 0};
  }
  if (!p.offsets.empty()) {
    matmul.groups = {bias, OffsetsAt(p), p.offsets.size(), ViewBias(p).stride};
  }
  matmul.gate = p.gate;
  matmul.activation = p.activation;
  matmul.flags = p.allow_tf32 ? TL_MATMUL_ALLOW_TF32 : 0;
  return matmul;
}

testing::AssertionResult Reference::Check(Bytes result) const {
  const Problem &p = problem_;
  const View c = ViewC(p), bias = ViewBias(p);
  const double tolerance = SumTolerance(p.k, p.allow_tf32 && p.input == TL_F32);
  std::ostringstream first;
  uint64_t wrong = 0;
  for (const Run run : Runs(p)) {
    const std::vector<Dot> dots = Dots(p, a_, b_, run);
    const auto sum = [&](uint64_t row, uint64_t column, double kept) {
      const Dot &dot =
          dots[(row - run.first) % kRowPeriod * kColumnPeriod + column % kColumnPeriod];
      const double added = p.bias ? Load(bias.type, &bias_[bias.At(run.b_entry, 0, column)]) : 0;
      return Bounded{dot.sum + kept + added,
                     tolerance * (dot.magnitude + std::fabs(kept) + std::fabs(added))};
    };
    for (uint64_t i = run.first * c.columns; i < run.end * c.columns; ++i) {
      const uint64_t row = i / c.columns, column = i % c.columns, at = c.At(run.entry, row, column);
      const double kept = p.beta == 0 ? 0 : double{p.beta} * Load(p.output, &c_[at]);
      const auto [gate, up] = GateColumns(p.gate.gating, p.n, column);
      const Bounded wanted = Rounded(
          p.output, p.gate.gating ? Gated(p.activation, p.gate, sum(row, gate, 0), sum(row, up, 0))
                                  : Activated(p.activation, sum(row, column, kept)));
      const double got = Load(p.output, &result.at(at));
      if (!(std::fabs(got - wanted.value) <= wanted.error) && wrong++ == 0) {
        first << "C[" << run.entry << "][" << row << "][" << column << "] is " << got << ", not "
              << wanted.value << " within " << wanted.error;
      }
      std::memcpy(&result[at], &c_[at], ElementBytes(p.output));
    }
  }
  if (wrong) {
    return testing::AssertionFailure()
           << wrong << " wrong elements; " << first.str() << "; " << p.Describe();
  }
  testing::AssertionResult guards = SameBytes(result, c_);
  return guards ? guards : guards << ", outside C; " << p.Describe();
}

}  // namespace tl::test
