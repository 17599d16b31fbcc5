// The fill, copy, write and delay kernels. Both compilers build this file.
#include "kernels/common/global.cuh"
#include "kernels/utility/parameters.h"

// Aligned vectors cover the middle of the range, and the grid's first threads its two ends. A block
// has at least 16 threads.
extern "C" __global__ void tl_fill(const tl_fill_parameter fill) {
  const uint64_t address = fill.address, size = fill.size;
  const uint32_t pattern = fill.pattern;
  launch_dependents();
  wait_for_previous_grid();
  const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const uint64_t to_boundary = -address % 16;
  const uint64_t head = size < to_boundary ? size : to_boundary;
  const uint64_t vectors = (size - head) / 16;
  const uint32_t word = (uint64_t{pattern} << 32 | pattern) >> head % 4 * 8;
  for (uint64_t i = thread; i < vectors; i += uint64_t{gridDim.x} * blockDim.x) {
    store_global(address + head + i * 16, uint4{word, word, word, word});
  }
  if (thread < head) {
    store_global(address + thread, static_cast<uint8_t>(pattern >> thread % 4 * 8));
  }
  const uint64_t tail = head + vectors * 16 + thread;
  if (tail < size) {
    store_global(address + tail, static_cast<uint8_t>(pattern >> tail % 4 * 8));
  }
}

// The grid's x runs along a row's slots, and its y down the rows.
template <typename Unit>
TL_INLINE void copy_rows(const tl_copy_parameter &copy) {
  const uint64_t first_slot = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const uint64_t step = uint64_t{gridDim.x} * blockDim.x * sizeof(Unit);
  for (uint64_t row = uint64_t{blockIdx.y} * blockDim.y + threadIdx.y; row < copy.rows;
       row += uint64_t{gridDim.y} * blockDim.y) {
    const uint64_t start = copy.target + row * copy.target_pitch;
    const uint64_t end = start + copy.width;
    const uint64_t to_source = copy.source + row * copy.source_pitch - start;
    for (uint64_t slot = (start / sizeof(Unit) + first_slot) * sizeof(Unit); slot < end;
         slot += step) {
      if (slot >= start && slot + sizeof(Unit) <= end) {
        store_global(slot, load_global<Unit>(slot + to_source));
        continue;
      }
      for (uint64_t byte = slot < start ? start : slot; byte < end && byte < slot + sizeof(Unit);
           ++byte) {
        store_global(byte, load_global<uint8_t>(byte + to_source));
      }
    }
  }
}

extern "C" __global__ void tl_copy_rows(const __grid_constant__ tl_copy_parameter copy) {
  launch_dependents();
  wait_for_previous_grid();
  switch (copy.unit) {
    case 16:
      return copy_rows<uint4>(copy);
    case 8:
      return copy_rows<uint64_t>(copy);
    case 4:
      return copy_rows<uint32_t>(copy);
    case 2:
      return copy_rows<uint16_t>(copy);
    default:
      return copy_rows<uint8_t>(copy);
  }
}

extern "C" __global__ void tl_write(const __grid_constant__ tl_write_parameter write) {
  for (uint32_t i = threadIdx.x; i < write.size; i += blockDim.x) {
    store_global(write.address + i, write.bytes[i]);
  }
}

extern "C" __global__ void tl_delay(uint64_t duration_ns) {
  // The timer may tick as rarely as once a microsecond, so the count starts at a tick.
  const uint64_t before = global_timer_ns();
  uint64_t start = before;
  while (start == before) {
    start = global_timer_ns();
  }
  while (global_timer_ns() - start < duration_ns) {
  }
}
