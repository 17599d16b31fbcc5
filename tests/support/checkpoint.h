// Random narrow weights as a checkpoint stores them, and the values that they stand for. It is
// written from the checkpoints' own descriptions, and shares no code with the library.
#ifndef TESTS_SUPPORT_CHECKPOINT_H_
#define TESTS_SUPPORT_CHECKPOINT_H_

#include "tests/support/reference.h"
#include "tideline/narrow.h"

namespace tl::test {

struct WeightFormat {
  tl_checkpoint checkpoint;
  tl_packing packing;
  bool one_scale = false;  // Of FP8 with a group size of 0.
};

std::ostream &operator<<(std::ostream &out, const WeightFormat &format);

// Every checkpoint layout, group size and kind of scale, for activations of this type.
std::vector<WeightFormat> WeightFormats(tl_type type);

double E4m3(uint8_t code);

// To the nearest value of a 16-bit type, ties to even.
double Nearest(tl_type type, double value);

class Checkpoint {
 public:
  // Weights have magnitudes up to about 1, and none is a NaN. With `round_scales` every scale is a
  // power of two, so that a 16-bit type holds every weight.
  Checkpoint(WeightFormat format, uint64_t count, uint64_t n, uint64_t k, Random &random,
             bool round_scales = false);

  // The packed tensors, one after another.
  Bytes Tensors() const;
  tl_pack Bind(tl_buffer *tensors, tl_buffer *target, uint64_t target_offset = 0) const;

  // What a matmul multiplies by, as [count,n,k].
  std::vector<double> Weights() const;

  WeightFormat format;
  uint64_t count, n, k;
  tl_type scale_type;
  std::vector<uint8_t> codes;  // [count,n,k]
  std::vector<uint8_t> zeros;  // [count,n,groups]
  std::vector<float> scales;   // [count,scale rows,groups]. Of MXFP4, the stored exponents.

 private:
  uint64_t Groups() const;
  uint64_t ScaleRows() const;
  Bytes CodeTensor() const;
  Bytes ScaleTensor() const;
  Bytes ZeroTensor() const;
};

}  // namespace tl::test

#endif  // TESTS_SUPPORT_CHECKPOINT_H_
