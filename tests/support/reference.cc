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

// Rounds towards zero. `value` is finite and in the type's range.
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
View ViewB(const Problem &p) { return {p.b, p.input, p.k, p.n, p.batch}; }
View ViewC(const Problem &p) { return {p.c, p.output, p.m, p.n, p.batch}; }
View ViewBias(const Problem &p) {
  return {{TL_ROW_MAJOR, p.bias_offset}, p.bias.value_or(p.input), 1, p.n, p.bias ? 1U : 0U};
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
    default:
      return x;
  }
}

// The error allowed before the last rounding, as a share of the sum of the terms' magnitudes.
double Tolerance(const Problem &p) {
  // It grows with k because tensor cores truncate their sums. It is still far below the error of
  // TF32 or of an f16 accumulator.
  const double accumulation = 0x1p-20 * (1 + std::sqrt(p.k) / 16);
  const double inputs = p.allow_tf32 && p.input == TL_F32 ? 0x1p-9 : 0;
  // A smooth activation has a slope of up to 1.13, and an error of its own.
  return (accumulation + inputs) * (p.activation > TL_ACTIVATION_RELU ? 2 : 1);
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

// The distinct dot products of one batch entry, kColumnPeriod to a row.
std::vector<Dot> Dots(const Problem &p, const Bytes &a, const Bytes &b, uint64_t entry) {
  const View left = ViewA(p), right = ViewB(p);
  const uint64_t rows = std::min(p.m, kRowPeriod), columns = std::min(p.n, kColumnPeriod);
  std::vector<Dot> dots(rows * kColumnPeriod);
  std::vector<double> b_row(columns);
  for (uint64_t i = 0; p.alpha != 0 && i < p.k; ++i) {
    for (uint64_t column = 0; column < columns; ++column) {
      b_row[column] = Load(p.input, &b[right.At(entry, i, column)]);
    }
    for (uint64_t row = 0; row < rows; ++row) {
      const double scaled = double{p.alpha} * Load(p.input, &a[left.At(entry, row, i)]);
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
  AlignRows(c, m, n);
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
  matmul.activation = p.activation;
  matmul.flags = p.allow_tf32 ? TL_MATMUL_ALLOW_TF32 : 0;
  return matmul;
}

testing::AssertionResult Reference::Check(Bytes result) const {
  const Problem &p = problem_;
  const View c = ViewC(p), bias = ViewBias(p);
  const double tolerance = Tolerance(p);
  const double rounding = p.output == TL_F32 ? 0x1p-24 : p.output == TL_F16 ? 0x1p-11 : 0x1p-8;
  const double underflow = p.output == TL_F16 ? 0x1p-25 : 0;
  std::vector<Dot> dots;
  std::ostringstream first;
  uint64_t wrong = 0;
  c.ForEach([&](uint64_t entry, uint64_t row, uint64_t column) {
    if (row == 0 && column == 0) {
      dots = Dots(p, a_, b_, entry);
    }
    const uint64_t at = c.At(entry, row, column);
    const Dot &dot = dots[row % kRowPeriod * kColumnPeriod + column % kColumnPeriod];
    const double kept = p.beta == 0 ? 0 : double{p.beta} * Load(p.output, &c_[at]);
    const double added = p.bias ? Load(bias.type, &bias_[bias.At(0, 0, column)]) : 0;
    const double wanted = Activate(p.activation, dot.sum + kept + added);
    const double got = Load(p.output, &result.at(at));
    const double bound = tolerance * (dot.magnitude + std::fabs(kept) + std::fabs(added)) +
                         rounding * std::fabs(wanted) + underflow;
    if (!(std::fabs(got - wanted) <= bound) && wrong++ == 0) {
      first << "C[" << entry << "][" << row << "][" << column << "] is " << got << ", not "
            << wanted << " within " << bound;
    }
    std::memcpy(&result[at], &c_[at], ElementBytes(p.output));
  });
  if (wrong) {
    return testing::AssertionFailure()
           << wrong << " wrong elements; " << first.str() << "; " << p.Describe();
  }
  testing::AssertionResult guards = SameBytes(result, c_);
  return guards ? guards : guards << ", outside C; " << p.Describe();
}

}  // namespace tl::test
