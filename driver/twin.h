// CPU twins: the code that the emulator runs in place of a kernel.
#ifndef DRIVER_TWIN_H_
#define DRIVER_TWIN_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tl_twin_launch tl_twin_launch;

// One launch, as its twin sees it on the stream's thread.
struct tl_twin_launch {
  uint32_t grid[3], block[3];
  uint32_t shared_bytes;
  const void *const *parameters;  // Copies made at the launch, one for each kernel parameter.
  const void *data;               // tl_twin.data

  // Declares an access to `rows` runs of `width` bytes, `pitch` bytes apart, and gives the host
  // pointer to the first. NULL means that the range is not valid memory: the emulator has reported
  // it, and the twin returns. Neither `width` nor `rows` is zero.
  void *(*touch)(const tl_twin_launch *launch, uint64_t address, uint64_t width, uint64_t rows,
                 uint64_t pitch, bool write);

  // Reports a launch that the real kernel would get wrong, such as a misaligned vector load.
  void (*fault)(const tl_twin_launch *launch, const char *message);
};

typedef struct tl_twin {
  void (*run)(const tl_twin_launch *launch);
  const void *data;
  size_t parameter_count;
  const size_t *parameter_sizes;
} tl_twin;

// What the emulator keeps at the start of a tensor map's bytes.
#define TL_TWIN_TENSOR_MAP_MARK 0x70616d726f736e74U
typedef struct tl_twin_tensor_map {
  uint64_t mark, address;
  uint64_t sizes[5];    // In elements, innermost first.
  uint64_t strides[4];  // In bytes, from the second dimension on.
  uint32_t box[5];
  uint32_t rank, element_bytes, swizzle_bytes;
} tl_twin_tensor_map;

#endif  // DRIVER_TWIN_H_
