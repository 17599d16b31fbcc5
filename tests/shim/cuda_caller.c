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
