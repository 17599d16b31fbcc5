// The caller's executables and their kernels, from the inside.
#ifndef SCHEDULER_EXECUTABLE_EXECUTABLE_H_
#define SCHEDULER_EXECUTABLE_EXECUTABLE_H_

#include "scheduler/state/device_state.h"
#include "semaphores/clean_up.h"
#include "tideline/kernel.h"

// The most arguments and ranges, together, of one dispatch or native command.
enum { TL_MAX_CALL_ITEMS = 1024 };

// Shared by reference count: the caller has one reference, and each recorded dispatch has one.
struct tl_executable {
  tl_refcount refs;
  tl_device *device;
  CUmodule module;

  pthread_mutex_t lock;  // Guards `kernels`, and is held while one is being found.
  tl_kernel *kernels;

  // Guards the kernels' signatures, and the uses in `end`, which are those of the lists that no
  // longer hold it. Taken after a list's lock.
  tl_spinlock uses_lock;
  tl_clean_up end;
};

struct tl_kernel {
  tl_kernel *next;
  tl_executable *executable;
  CUfunction function;
  tl_kernel_options options;
  uint32_t max_threads, max_shared_bytes;

  // The signature: NULL until the driver or a first dispatch has told it. It ends with one more
  // size, for the declared ranges that a twin gets.
  size_t *sizes;
  size_t argument_count;
  // What relies on it: the driver's answer counts 1, and so does each recorded dispatch.
  uint64_t signature_refs;
  tl_twin twin;
  char name[];
};

// The ranges of a dispatch, which its twin gets as a hidden last argument. With more than fit, its
// accesses are not checked against them.
enum { TL_CHECKED_RANGES = 16 };
typedef struct tl_declared {
  size_t count;
  struct {
    uint64_t begin, end;
    bool write;
  } ranges[TL_CHECKED_RANGES];
} tl_declared;

// Whether the driver runs the kernel's twin in its place.
static inline bool tl_kernel_needs_twin(const tl_kernel *kernel) {
  return kernel->executable->device->context->driver->attach_twin != NULL;
}

// Drops a reference whose work all comes before `uses`, which may be NULL. Safe under any lock.
void tl_executable_release_deferred(tl_executable *executable, const tl_fences *uses);

static inline size_t tl_argument_size(const tl_argument *argument) {
  return argument->value ? argument->size : sizeof(uint64_t);
}

// Refuses arguments that do not fit the kernel's signature. If it has none yet, they become it.
tl_status tl_kernel_check_arguments(tl_kernel *kernel, const tl_argument *arguments, size_t count);

// Undoes a check that passed, for a dispatch that was then refused.
void tl_kernel_withdraw_arguments(tl_kernel *kernel);

// What the emulator runs for a caller's kernel, whose `data` is the kernel.
void tl_kernel_run_twin(const tl_twin_launch *launch);

#endif  // SCHEDULER_EXECUTABLE_EXECUTABLE_H_
