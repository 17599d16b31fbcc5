// The parameters of the fill, write and copy kernels. This file is both C and CUDA C++.
#ifndef KERNELS_UTILITY_PARAMETERS_H_
#define KERNELS_UTILITY_PARAMETERS_H_

#include <stdint.h>

typedef struct tl_fill_parameter {
  uint64_t address, size;
  uint64_t pattern;  // 32 bits.
} tl_fill_parameter;

// As large as every device allows.
typedef struct tl_write_parameter {
  uint64_t address, size;
  uint8_t bytes[4080];
} tl_write_parameter;

// A row is cut into slots at the multiples of `unit`, a power of two up to 16. In every row the two
// sides are a multiple of it apart, so a whole slot moves as one aligned vector.
typedef struct tl_copy_parameter {
  uint64_t target, target_pitch;
  uint64_t source, source_pitch;
  uint64_t width, rows;
  uint64_t unit;
} tl_copy_parameter;

#endif  // KERNELS_UTILITY_PARAMETERS_H_
