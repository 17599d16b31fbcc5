// Modules and their functions. A function's code is its twin, and of an image only the names in PTX
// are read.
#ifndef DRIVER_EMULATOR_MODULES_H_
#define DRIVER_EMULATOR_MODULES_H_

#include "driver/emulator/streams.h"

#define EMU_MAX_BLOCK_THREADS 1024

typedef struct emu_module {
  emu_object object;
  tl_dlist functions;
  char *ptx;          // NULL for a binary image.
  uint64_t launches;  // That have not ended.
  bool unloading;
} emu_module;

typedef struct emu_function {
  emu_object object;
  tl_dlist link;
  emu_module *module;
  const char *name;  // It lives until the machine is reset, since findings may come much later.
  const tl_twin *twin;
  int shared_limit;
} emu_function;

// Whether the function can be launched so. It does not read the configuration's stream.
CUresult tl_emu_check_launch(const emu_function *function, const CUlaunchConfig *config,
                             void **parameters, void **extra);

// Checks and queues a launch. Blocks until the stream has room.
CUresult tl_emu_launch(const CUlaunchConfig *config, CUfunction handle, void **parameters,
                       void **extra);

#endif  // DRIVER_EMULATOR_MODULES_H_
