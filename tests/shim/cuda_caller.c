#include "tests/shim/cuda_caller.h"

#include "driver/emulator/emulator.h"
#include "driver/loader.h"

// With CUDA, a device has been opened already, so the table is loaded.
static const tl_driver *table(tl_driver_kind kind) {
  const tl_driver *driver = tl_emulator_driver();
  if (kind == TL_DRIVER_CUDA) {
    (void)tl_driver_cuda(&driver);
  }
  return driver;
}

int shim_current_context(tl_driver_kind kind, void **out_context) {
  CUcontext context = NULL;
  const CUresult result = table(kind)->ctx_get_current(&context);
  *out_context = context;
  return result;
}

int shim_enter_context(tl_driver_kind kind, int ordinal) {
  CUcontext context = NULL;
  const CUresult result = table(kind)->primary_ctx_retain(&context, ordinal);
  return result != CUDA_SUCCESS ? result : table(kind)->ctx_push_current(context);
}

int shim_leave_context(tl_driver_kind kind, int ordinal) {
  CUcontext context = NULL;
  const CUresult result = table(kind)->ctx_pop_current(&context);
  return result != CUDA_SUCCESS ? result : table(kind)->primary_ctx_release(ordinal);
}

int shim_copy_on_stream(tl_driver_kind kind, void *stream, uint64_t target, uint64_t source,
                        size_t size) {
  return table(kind)->memcpy_dtod_async(target, source, size, stream);
}

int shim_create_stream(tl_driver_kind kind, void **out_stream) {
  return table(kind)->stream_create((CUstream *)out_stream, CU_STREAM_NON_BLOCKING, 0);
}

int shim_destroy_stream(tl_driver_kind kind, void *stream) {
  return table(kind)->stream_destroy(stream);
}

int shim_create_event(tl_driver_kind kind, void **out_event) {
  return table(kind)->event_create((CUevent *)out_event, CU_EVENT_DISABLE_TIMING);
}

int shim_destroy_event(tl_driver_kind kind, void *event) {
  return table(kind)->event_destroy(event);
}

int shim_record_event(tl_driver_kind kind, void *event, void *stream) {
  return table(kind)->event_record(event, stream);
}

int shim_follow_event(tl_driver_kind kind, void *stream, void *event) {
  return table(kind)->stream_wait_event(stream, event, 0);
}

int shim_pin_read_only(tl_driver_kind kind, void *memory, size_t size) {
  return table(kind)->mem_host_register(memory, size, CU_MEMHOSTREGISTER_READ_ONLY);
}

int shim_unpin(tl_driver_kind kind, void *memory) {
  return table(kind)->mem_host_unregister(memory);
}
