// The fill, copy, write and delay kernels.
#ifndef KERNELS_UTILITY_UTILITY_H_
#define KERNELS_UTILITY_UTILITY_H_

#include "kernels/plan/batch.h"
#include "kernels/utility/parameters.h"

// Runs inside a scope of the context. The portable image needs nothing from nvcc.
tl_status tl_kernels_load_utility(tl_kernels *kernels, bool portable);

// The calls below that take a stream run inside a scope of the context.

// Copies `rows` runs of `width` bytes, neither of which is 0. Any addresses and pitches, as long as
// no byte is on both sides.
tl_status tl_kernels_copy_rows(const tl_kernels *kernels, CUstream stream, uint64_t target,
                               uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                               uint64_t width, uint64_t rows);

// A fill or such a copy as a launch, which points into itself and so stays where it was described.
typedef struct tl_utility_launch {
  tl_launch launch;
  union {
    tl_fill_parameter fill;
    tl_copy_parameter copy;
  };
} tl_utility_launch;

// Byte i of the range becomes byte i % 4 of `pattern`, little-endian. Any address; `size` is not 0.
void tl_kernels_describe_fill(const tl_kernels *kernels, uint64_t address, uint64_t size,
                              uint32_t pattern, tl_utility_launch *out_launch);
void tl_kernels_describe_copy_rows(const tl_kernels *kernels, uint64_t target,
                                   uint64_t target_pitch, uint64_t source, uint64_t source_pitch,
                                   uint64_t width, uint64_t rows, tl_utility_launch *out_launch);

// Writes host bytes to device memory through kernel parameters. Slower than a copy, but it needs no
// pinned memory.
tl_status tl_kernels_write(const tl_kernels *kernels, CUstream stream, uint64_t address,
                           const void *bytes, uint64_t size);

// Keeps the stream busy for at least this long.
tl_status tl_kernels_delay(const tl_kernels *kernels, CUstream stream, uint64_t duration_ns);

#endif  // KERNELS_UTILITY_UTILITY_H_
