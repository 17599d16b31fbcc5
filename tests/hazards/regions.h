// Builders and a brute-force view of regions.
#ifndef TESTS_HAZARDS_REGIONS_H_
#define TESTS_HAZARDS_REGIONS_H_

#include <ostream>
#include <random>
#include <vector>

#include "tests/shim/hazards/shim.h"

constexpr uint64_t kOffsetLimit = uint64_t{1} << 63;

inline std::ostream &operator<<(std::ostream &out, const shim_region &r) {
  return out << "{" << r.offset << ", " << r.width << ", " << r.rows << ", " << r.pitch << ", "
             << r.count << ", " << r.stride << "}";
}

inline shim_region Range(uint64_t offset, uint64_t size) { return {offset, size, 1, size, 1, 0}; }

inline shim_region Batch(shim_region block, uint64_t count, uint64_t stride) {
  block.count = count;
  block.stride = stride;
  return block;
}

struct Matrix {
  uint64_t offset, rows, pitch;

  shim_region Tile(uint64_t row, uint64_t height, uint64_t column, uint64_t width) const {
    return {offset + row * pitch + column, width, height, pitch, 1, 0};
  }
  shim_region Rows(uint64_t row, uint64_t height) const { return Tile(row, height, 0, pitch); }
  shim_region Columns(uint64_t column, uint64_t width) const {
    return Tile(0, rows, column, width);
  }
};

// The offset of each byte, once for each block that has it.
inline std::vector<uint64_t> Bytes(const shim_region &r) {
  std::vector<uint64_t> bytes;
  bytes.reserve(r.count * r.rows * r.width);
  for (uint64_t run = 0; run < r.count * r.rows; run++) {
    for (uint64_t i = 0; i < r.width; i++) {
      bytes.push_back(r.offset + run / r.rows * r.stride + run % r.rows * r.pitch + i);
    }
  }
  return bytes;
}

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t In(uint64_t low, uint64_t high) { return low + engine_() % (high - low + 1); }

  // Any shape, with steps and an offset up to about `scale`.
  shim_region Region(uint64_t scale) {
    const uint64_t width = In(1, 4);
    return {In(0, 2 * scale), width, In(1, 7), width + In(0, scale), In(1, 7), In(0, scale)};
  }

 private:
  std::mt19937_64 engine_;
};

#endif  // TESTS_HAZARDS_REGIONS_H_
