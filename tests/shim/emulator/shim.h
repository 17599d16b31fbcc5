// The emulator's table, and a few twins, for C++ tests.
#ifndef TESTS_SHIM_EMULATOR_SHIM_H_
#define TESTS_SHIM_EMULATOR_SHIM_H_

#include <cuda.h>

#include "tideline/types.h"

typedef void (*shim_entry)(void);

// The table's entry for a CUDA name, or NULL.
TL_API shim_entry shim_emulator_entry(const char *symbol);

// The one parameter of SHIM_TOUCH, which reads the range or fills it with `value`.
typedef struct shim_touch {
  uint64_t address, width, rows, pitch;
  bool write;
  uint8_t value;
} shim_touch;

typedef enum shim_twin {
  SHIM_TOUCH,
  SHIM_REFUSE,   // Takes no parameter, and reports a fault.
  SHIM_TAKE_8K,  // Takes 8192 bytes, and does nothing.
  SHIM_SIGNALS,  // Writes, to the address in its one parameter, whether signals are blocked.
} shim_twin;

TL_API CUresult shim_emulator_attach(CUfunction function, shim_twin twin);
TL_API void shim_emulator_host_access(const void *memory, size_t size, bool write);

// Takes or drops a lock of the kind that several queues need.
TL_API void shim_shared_lock(bool locked);

#endif  // TESTS_SHIM_EMULATOR_SHIM_H_
