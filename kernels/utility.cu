// The fill, write and delay kernels.
#include "kernels/ptx.cuh"
#include "kernels/write.h"

// Aligned vectors cover the middle of the range, and the grid's first threads its two ends. A block
// has at least 16 threads.
extern "C" __global__ void tl_fill(uint64_t address, uint64_t size, uint32_t pattern) {
  const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const uint64_t to_boundary = -address % 16;
  const uint64_t head = size < to_boundary ? size : to_boundary;
  const uint64_t vectors = (size - head) / 16;
  const uint32_t word = __funnelshift_r(pattern, pattern, head % 4 * 8);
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
