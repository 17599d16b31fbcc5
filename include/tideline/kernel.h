// The caller's own kernels: loading them, and dispatching them in lists. A kernel's twin is a CPU
// function that the emulator runs in its place.
#ifndef TIDELINE_KERNEL_H_
#define TIDELINE_KERNEL_H_

#include "tideline/range.h"
#include "tideline/status.h"

typedef struct tl_executable tl_executable;
typedef struct tl_kernel tl_kernel;

// Loads `size` bytes of PTX, a cubin or a fatbin, which are not needed afterwards. PTX needs no
// terminator. It may block behind all of the device's running work. A bad image gives
// TL_INVALID_ARGUMENT, and one for another GPU or a newer driver TL_UNSUPPORTED; the message has
// the driver's log.
TL_API tl_status tl_executable_load(tl_device *device, const void *image, size_t size,
                                    tl_executable **out_executable);

// Lists retain the executables that they dispatch. It is unloaded after the last such work.
TL_API void tl_executable_release(tl_executable *executable);

// One launch, as its twin sees it. The twin does the work of the whole grid.
typedef struct tl_twin_call {
  size_t struct_size;
  uint32_t grid[3], block[3];
  uint32_t shared_bytes;
  uint32_t argument_count;
  const void *const *arguments;  // Each points to a value, or to a range's uint64_t address.
  void *user_data;
} tl_twin_call;

// Runs on a thread of the emulator, in stream order. It may call only tl_twin_touch().
typedef void (*tl_twin_function)(const tl_twin_call *call);

// Gives the host pointer for `size` bytes at a device address, and has the emulator check the
// access for races. NULL means that the bytes are not valid memory, or that the dispatch did not
// declare such an access: the emulator reports a violation, and the twin should return.
TL_API void *tl_twin_touch(const tl_twin_call *call, uint64_t address, uint64_t size,
                           tl_access_kind access);

typedef enum tl_kernel_flags {
  // Every thread runs `griddepcontrol.wait` before it touches a declared range or exits. From sm_90
  // it then uses programmatic dependent launch (PDL), and starts before the previous kernel ends.
  //
  // The wait must be a compiler barrier: cudaGridDependencySynchronize(), or asm volatile with a
  // "memory" clobber. And bytes that earlier work writes must not be read through a pointer that is
  // `const __restrict__`, with __ldg() or as a texture. Those loads (`ld.global.nc`) assume that
  // the bytes do not change while the kernel runs, so they move above the wait and give stale data.
  TL_KERNEL_WAITS_ITSELF = 1 << 0,
} tl_kernel_flags;

typedef struct tl_kernel_options {
  size_t struct_size;
  tl_twin_function twin;  // Ignored on a GPU. The emulator refuses a dispatch without one.
  void *twin_data;
  uint64_t flags;  // tl_kernel_flags
} tl_kernel_options;

// Finds a kernel by its symbol. It may block like a load. The kernel is borrowed: it lives as long
// as the executable. Asking again gives the same one, and is refused with other options.
TL_API tl_status tl_executable_get_kernel(tl_executable *executable, const char *name,
                                          const tl_kernel_options *options, tl_kernel **out_kernel);

// One parameter of a kernel: `size` bytes at `value`, or if that is NULL the address of `range`.
typedef struct tl_argument {
  const void *value;
  size_t size;
  tl_range range;
} tl_argument;

typedef struct tl_dispatch {
  size_t struct_size;
  tl_kernel *kernel;
  uint32_t grid[3];         // In blocks. A zero in x means no work; in y or z it means 1.
  uint32_t block[3];        // In threads. A zero in y or z means 1.
  uint32_t shared_bytes;    // Dynamic shared memory, up to all that the device has.
  uint32_t cluster_blocks;  // Along x, from sm_90. 0 means no clusters.
  const tl_argument *arguments;
  size_t argument_count;
  const tl_range *ranges;  // Whatever else it touches, through addresses in values or in memory.
  size_t range_count;
} tl_dispatch;

// Copies the arguments. The ranges order the dispatch among the list's commands and keep its
// memory alive, so they must cover all that it touches; one with none is never reordered. The
// arguments' number and sizes must be those that the driver reports for the kernel or, before CUDA
// 12.4, those of its first dispatch.
TL_API tl_status tl_list_dispatch(tl_list *list, const tl_dispatch *dispatch);

static inline tl_argument tl_argument_value(const void *value, size_t size) {
  const tl_argument argument = {value, size, {NULL, 0, 0, TL_READ}};
  return argument;
}

// The address of a whole buffer or view. NULL passes a null pointer.
static inline tl_argument tl_argument_buffer(tl_buffer *buffer, tl_access_kind access) {
  const tl_argument argument = {NULL, 0, {buffer, 0, TL_TO_END, access}};
  return argument;
}

#endif  // TIDELINE_KERNEL_H_
