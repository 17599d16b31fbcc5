// One GPU as the driver sees it: its primary context, what it can do, and whether it is lost.
#ifndef DRIVER_CONTEXT_H_
#define DRIVER_CONTEXT_H_

#include <pthread.h>

#include "base/dlist.h"
#include "base/refcount.h"
#include "base/task.h"
#include "driver/driver.h"

typedef struct tl_capabilities {
  char name[128];
  uint32_t driver_version;
  uint32_t compute_capability;  // 90 for sm_90.
  uint32_t multiprocessors;
  uint32_t shared_bytes;     // The most that a block can opt in to.
  uint32_t parameter_bytes;  // The most that a launch can carry.
  uint32_t max_pitch;        // Of a 2-D copy.
  uint64_t memory_bytes;
  uint64_t page_bytes;                    // The granularity of virtual memory, or 0 if it has none.
  int lowest_priority, highest_priority;  // In the driver's numbers: lower runs sooner.
  bool pools;
  bool concurrent_managed_access;
  bool host_registration, read_only_registration;
} tl_capabilities;

// Told once that the device is lost. `notify` runs under the listeners' lock, so it only defers.
typedef struct tl_loss_listener {
  tl_dlist link;
  void (*notify)(struct tl_loss_listener *listener);
} tl_loss_listener;

// Shared by reference count. Everything but the last four fields is immutable.
typedef struct tl_context {
  tl_refcount refs;
  const tl_driver *driver;
  uint32_t ordinal;
  CUdevice device;
  CUcontext handle;
  tl_capabilities caps;

  tl_error *_Atomic lost;  // Set once.
  tl_task loss_task;
  pthread_mutex_t lock;  // Guards `listeners`.
  tl_dlist listeners;
} tl_context;

tl_status tl_context_count(const tl_driver *driver, uint32_t *out_count);
tl_status tl_context_open(const tl_driver *driver, uint32_t ordinal, tl_context **out_context);
tl_context *tl_context_retain(tl_context *context);
void tl_context_release(tl_context *context);

// What a thread had before it entered a context.
typedef struct tl_scope {
  tl_context *context;  // NULL if there is nothing to undo.
  tl_context *outer;
  CUstreamCaptureMode capture_mode;
  bool pushed;
} tl_scope;

// Makes the context current, and puts this thread in the relaxed capture mode. Scopes
// nest, and entering the same context again is free. Leaving after a failed enter does nothing.
tl_status tl_context_enter(tl_context *context, tl_scope *out_scope);
void tl_context_leave(tl_scope *scope);

// For clean-up code, which cannot report a failure: it tries twice, and the caller goes on.
void tl_context_enter_to_clean_up(tl_context *context, tl_scope *out_scope);

// Whether the result leaves the context unusable for good. The driver's own exit counts too.
bool tl_result_is_fatal(CUresult result);

// Turns a failed driver call into a status and a message. A fatal one marks the device lost and
// defers the listeners' task.
tl_status tl_context_fail(tl_context *context, CUresult result, const char *call);

// The same, for a failure that leaves the library unable to tell whether work has finished.
tl_status tl_context_lose(tl_context *context, CUresult result, const char *call);

static inline tl_status tl_context_result(tl_context *context, CUresult result, const char *call) {
  return result == CUDA_SUCCESS ? TL_OK : tl_context_fail(context, result, call);
}

// Calls a field of the driver table, inside a scope of `context`, and gives a tl_status.
#define TL_CU(context, field, ...) \
  tl_context_result((context), (context)->driver->field(__VA_ARGS__), tl_driver_names.field)

// A call that frees something and has nobody to report to. It is tried twice, so that a
// transient fault leaks nothing, and it leaves this thread's message alone.
#define TL_CU_UNDO(context, field, ...)                          \
  do {                                                           \
    if ((context)->driver->field(__VA_ARGS__) != CUDA_SUCCESS) { \
      (void)(context)->driver->field(__VA_ARGS__);               \
    }                                                            \
  } while (0)

// TL_DEVICE_LOST with the original error, or TL_OK.
static inline tl_status tl_context_check(tl_context *context) {
  const tl_error *lost = atomic_load_explicit(&context->lost, memory_order_acquire);
  return lost ? tl_error_report(lost) : TL_OK;
}

// Physical memory on this device, for the calls of virtual memory.
static inline CUmemAllocationProp tl_context_memory(const tl_context *context) {
  return (CUmemAllocationProp){
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)context->ordinal}};
}

// Refused if the device is already lost.
tl_status tl_context_listen(tl_context *context, tl_loss_listener *listener);
void tl_context_unlisten(tl_context *context, tl_loss_listener *listener);

// The CUDA name of each field of the table.
extern const struct tl_driver_names {
#define TL_DRIVER_NAME_FIELD(field, symbol, version) const char *field;
  TL_DRIVER_REQUIRED(TL_DRIVER_NAME_FIELD)
  TL_DRIVER_OPTIONAL(TL_DRIVER_NAME_FIELD)
#undef TL_DRIVER_NAME_FIELD
} tl_driver_names;

#endif  // DRIVER_CONTEXT_H_
