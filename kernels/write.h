// The parameter of the write kernel. This file is both C and CUDA C++.
#ifndef KERNELS_WRITE_H_
#define KERNELS_WRITE_H_

#include <stdint.h>

// As large as every device allows.
typedef struct tl_write_parameter {
  uint64_t address, size;
  uint8_t bytes[4080];
} tl_write_parameter;

#endif  // KERNELS_WRITE_H_
