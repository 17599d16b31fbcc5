// Runs a caller's twin on the emulator, and holds it to the ranges that its dispatch declared.
#include <inttypes.h>
#include <stdio.h>

#include "scheduler/executable/executable.h"

typedef struct running_twin {
  tl_twin_call call;
  const tl_twin_launch *launch;
  const tl_declared *declared;
} running_twin;

void tl_kernel_run_twin(const tl_twin_launch *launch) {
  const tl_kernel *kernel = launch->data;
  const uint32_t *grid = launch->grid, *block = launch->block;
  const running_twin running = {.call = {.struct_size = sizeof(tl_twin_call),
                                         .grid = {grid[0], grid[1], grid[2]},
                                         .block = {block[0], block[1], block[2]},
                                         .shared_bytes = launch->shared_bytes,
                                         .argument_count = (uint32_t)kernel->argument_count,
                                         .arguments = launch->parameters,
                                         .user_data = kernel->options.twin_data},
                                .launch = launch,
                                .declared = launch->parameters[kernel->argument_count]};
  kernel->options.twin(&running.call);
}

// Several ranges may cover it between them.
static bool is_declared(const tl_declared *declared, uint64_t begin, uint64_t end, bool write) {
  for (size_t i = 0; i < declared->count && begin < end;) {
    const bool covers = declared->ranges[i].begin <= begin && begin < declared->ranges[i].end &&
                        (declared->ranges[i].write || !write);
    begin = covers ? declared->ranges[i].end : begin;
    i = covers ? 0 : i + 1;
  }
  return begin >= end;
}

void *tl_twin_touch(const tl_twin_call *call, uint64_t address, uint64_t size,
                    tl_access_kind access) {
  static char nothing;
  if (!call || size == 0) {
    return call ? &nothing : NULL;
  }
  const running_twin *running = TL_CONTAINER(call, running_twin, call);
  const tl_twin_launch *launch = running->launch;
  const bool write = access != TL_READ;
  if (running->declared->count <= TL_CHECKED_RANGES &&
      !is_declared(running->declared, address, address + size, write)) {
    char message[128];
    (void)snprintf(message, sizeof message,
                   "it %s %" PRIu64 " bytes at 0x%" PRIx64 ", which its dispatch did not declare",
                   write ? "writes" : "reads", size, address);
    launch->fault(launch, message);
    return NULL;
  }
  return launch->touch(launch, address, size, 1, size, write);
}
