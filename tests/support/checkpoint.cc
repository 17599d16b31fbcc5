#include "tests/support/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "tideline/memory.h"

namespace tl::test {
namespace {

uint64_t DivideUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }

void PutNibble(Bytes &words, uint64_t word, uint64_t nibble, uint8_t value) {
  words[word * 4 + nibble / 2] |= value << nibble % 2 * 4;
}

uint64_t AwqNibble(uint64_t output) {
  const uint64_t order[] = {0, 2, 4, 6, 1, 3, 5, 7};
  return std::find(order, order + 8, output % 8) - order;
}

double E2m1(uint8_t code) {
  const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return code & 8 ? -magnitudes[code % 8] : magnitudes[code];
}

}  // namespace

std::ostream &operator<<(std::ostream &out, const WeightFormat &format) {
  return out << "checkpoint " << format.checkpoint << ", type " << format.packing.type
             << ", group size " << format.packing.group_size << ", flags " << format.packing.flags
             << (format.one_scale ? ", one scale" : "");
}

std::vector<WeightFormat> WeightFormats(tl_type type) {
  std::vector<WeightFormat> all = {{TL_CHECKPOINT_FP8, {TL_WEIGHTS_FP8, type, 128, 0}},
                                   {TL_CHECKPOINT_FP8, {TL_WEIGHTS_FP8, type, 0, 0}},
                                   {TL_CHECKPOINT_FP8, {TL_WEIGHTS_FP8, type, 0, 0}, true}};
  if (type == TL_F8) {
    return all;
  }
  all.push_back({TL_CHECKPOINT_MXFP4, {TL_WEIGHTS_MXFP4, type, 32, 0}});
  for (const uint32_t size : {32, 64, 128, 0}) {
    for (const tl_checkpoint checkpoint : {TL_CHECKPOINT_GPTQ, TL_CHECKPOINT_GPTQ_V2,
                                           TL_CHECKPOINT_AWQ, TL_CHECKPOINT_COMPRESSED_TENSORS}) {
      all.push_back({checkpoint, {TL_WEIGHTS_INT4, type, size, TL_PACKING_ZERO_POINTS}});
    }
    all.push_back({TL_CHECKPOINT_COMPRESSED_TENSORS, {TL_WEIGHTS_INT4, type, size, 0}});
  }
  return all;
}

double E4m3(uint8_t code) {
  const int exponent = code >> 3 & 15, mantissa = code & 7;
  const double magnitude = (code & 0x7f) == 0x7f ? NAN
                           : exponent            ? std::ldexp(8 + mantissa, exponent - 10)
                                                 : std::ldexp(mantissa, -9);
  return code & 0x80 ? -magnitude : magnitude;
}

double Nearest(tl_type type, double value) {
  const bool f16 = type == TL_F16;
  int exponent = 0;
  std::frexp(value, &exponent);
  const int unit = std::max(exponent - (f16 ? 11 : 8), f16 ? -24 : -133);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::fabs(rounded) >= (f16 ? 0x1p16 : 0x1p128) ? rounded * INFINITY : rounded;
}

Checkpoint::Checkpoint(WeightFormat format, uint64_t count, uint64_t n, uint64_t k, Random &random,
                       bool round_scales)
    : format(format),
      count(count),
      n(n),
      k(k),
      scale_type(static_cast<tl_type>(random.Below(3))),
      codes(random.Data(count * n * k)),
      zeros(random.Data(count * n * Groups())),
      scales(count * ScaleRows() * Groups()) {
  const bool fp8 = format.packing.format == TL_WEIGHTS_FP8;
  for (uint8_t &code : codes) {
    code = !fp8 ? code % 16 : (code & 0x7f) == 0x7f ? code - 1 : code;
  }
  for (uint8_t &zero : zeros) {
    zero = format.packing.flags ? zero % 16 : 8;
  }
  for (float &scale : scales) {
    const float size = (fp8 ? 0x1p-9F : 0x1p-4F) / static_cast<float>(1 + random.Below(2));
    uint8_t stored[4];
    Store(scale_type, round_scales ? size : size * (1.5F + random.Signed() / 2), stored);
    scale = format.packing.format == TL_WEIGHTS_MXFP4 ? static_cast<float>(random.Between(122, 124))
                                                      : Load(scale_type, stored);
  }
}

uint64_t Checkpoint::Groups() const {
  return format.packing.group_size ? DivideUp(k, format.packing.group_size) : 1;
}

uint64_t Checkpoint::ScaleRows() const {
  const bool blocks = format.checkpoint == TL_CHECKPOINT_FP8 && format.packing.group_size;
  return format.one_scale ? 1 : blocks ? DivideUp(n, 128) : n;
}

Bytes Checkpoint::CodeTensor() const {
  const tl_checkpoint layout = format.checkpoint;
  if (layout == TL_CHECKPOINT_FP8) {
    return codes;
  }
  const uint64_t k_words = layout == TL_CHECKPOINT_MXFP4 ? 4 * Groups() : DivideUp(k, 8);
  const uint64_t words = layout == TL_CHECKPOINT_AWQ ? k * DivideUp(n, 8) : n * k_words;
  Bytes tensor(count * words * 4);
  for (uint64_t i = 0; i < codes.size(); ++i) {
    const uint64_t start = i / k / n * words, output = i / k % n, input = i % k;
    if (layout == TL_CHECKPOINT_AWQ) {
      PutNibble(tensor, start + input * DivideUp(n, 8) + output / 8, AwqNibble(output), codes[i]);
    } else if (layout < TL_CHECKPOINT_AWQ) {
      PutNibble(tensor, start + input / 8 * n + output, input % 8, codes[i]);
    } else {
      PutNibble(tensor, start + output * k_words + input / 8, input % 8, codes[i]);
    }
  }
  return tensor;
}

Bytes Checkpoint::ScaleTensor() const {
  if (format.checkpoint == TL_CHECKPOINT_MXFP4) {
    return {scales.begin(), scales.end()};
  }
  const uint64_t size = ElementBytes(scale_type), groups = Groups();
  Bytes tensor(scales.size() * size);
  for (uint64_t i = 0; i < scales.size(); ++i) {
    const uint64_t transposed = (i / groups / n * groups + i % groups) * n + i / groups % n;
    Store(scale_type, scales[i],
          &tensor[(format.checkpoint <= TL_CHECKPOINT_AWQ ? transposed : i) * size]);
  }
  return tensor;
}

Bytes Checkpoint::ZeroTensor() const {
  const tl_checkpoint layout = format.checkpoint;
  const uint64_t groups = Groups(), n_words = DivideUp(n, 8);
  Bytes tensor(format.packing.flags ? count * groups * n_words * 4 : 0);
  for (uint64_t i = 0; format.packing.flags && i < zeros.size(); ++i) {
    const uint64_t output = i / groups % n, group = i % groups;
    const uint64_t word = layout == TL_CHECKPOINT_COMPRESSED_TENSORS ? output / 8 * groups + group
                                                                     : group * n_words + output / 8;
    PutNibble(tensor, i / groups / n * groups * n_words + word,
              layout == TL_CHECKPOINT_AWQ ? AwqNibble(output) : output % 8,
              (zeros[i] + (layout == TL_CHECKPOINT_GPTQ ? 15 : 0)) % 16);
  }
  return tensor;
}

Bytes Checkpoint::Tensors() const {
  Bytes all;
  for (const Bytes &tensor : {ZeroTensor(), ScaleTensor(), CodeTensor()}) {
    all.resize(DivideUp(all.size(), 4) * 4);
    all.insert(all.end(), tensor.begin(), tensor.end());
  }
  return all;
}

tl_pack Checkpoint::Bind(tl_buffer *tensors, tl_buffer *target, uint64_t target_offset) const {
  const tl_tensor zero_points = {tensors, 0, ZeroTensor().size()};
  const tl_tensor stored = {tensors, zero_points.size, ScaleTensor().size()};
  const uint64_t start = DivideUp(stored.offset + stored.size, 4) * 4;
  return {sizeof(tl_pack),
          format.packing,
          n,
          k,
          count,
          format.checkpoint,
          scale_type,
          {tensors, start, tl_buffer_size(tensors) - start},
          stored,
          zero_points,
          nullptr,
          target,
          target_offset};
}

std::vector<double> Checkpoint::Weights() const {
  const tl_packing packing = format.packing;
  const bool rounded = packing.group_size && packing.type != TL_F8;
  const uint64_t groups = Groups(), rows = ScaleRows();
  std::vector<double> weights(codes.size());
  for (uint64_t i = 0; i < codes.size(); ++i) {
    const uint64_t output = i / k % n, group = packing.group_size ? i % k / packing.group_size : 0;
    const uint64_t row = rows == n ? output : rows == 1 ? 0 : output / 128;
    const double scale = scales[(i / k / n * rows + row) * groups + group];
    double weight = E4m3(codes[i]) * scale;
    if (packing.format == TL_WEIGHTS_MXFP4) {
      weight = scale == 255 ? NAN : std::ldexp(E2m1(codes[i]), static_cast<int>(scale) - 127);
    } else if (packing.format == TL_WEIGHTS_INT4) {
      weight = (codes[i] - zeros[i / k * groups + group]) *
               (rounded ? Nearest(packing.type, scale) : scale);
    }
    weight = static_cast<float>(weight);
    weights[i] = rounded ? Nearest(packing.type, weight) : weight;
  }
  return weights;
}

}  // namespace tl::test
