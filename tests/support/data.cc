#include "tests/support/data.h"

#include <algorithm>
#include <cstring>

namespace tl::test {

uint64_t Random::Next() {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

float Random::Signed() { return static_cast<float>(Next() >> 40) * 0x1p-23F - 1; }

Bytes Random::Data(uint64_t size) {
  Bytes bytes(size + sizeof(uint64_t));
  for (uint64_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = Next();
    std::memcpy(&bytes[i], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

Bytes Filled(uint64_t size, uint8_t value) { return Bytes(size, value); }

Bytes FromFloats(const std::vector<float> &values) {
  const auto *first = reinterpret_cast<const uint8_t *>(values.data());
  return Bytes(first, first + values.size() * sizeof(float));
}

std::vector<float> ToFloats(const Bytes &bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::copy_n(bytes.data(), values.size() * sizeof(float),
              reinterpret_cast<uint8_t *>(values.data()));
  return values;
}

testing::AssertionResult SameBytes(const Bytes &actual, const Bytes &expected) {
  if (actual == expected) {
    return testing::AssertionSuccess();
  }
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size()
                                     << " is " << int{*got} << ", not " << int{*wanted};
}

}  // namespace tl::test
