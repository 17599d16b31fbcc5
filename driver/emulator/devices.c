// Devices, their primary contexts, each thread's context stack, and device loss.
#include <stdio.h>

#include "driver/emulator/memory.h"

#define MAX_DEPTH 32

static _Thread_local struct {
  uint32_t ordinals[MAX_DEPTH];
  uint32_t depth;
  CUstreamCaptureMode capture_mode;
} this_thread;

static CUcontext context_of(uint32_t ordinal) { return (CUcontext)&tl_emu.devices[ordinal]; }

CUcontext tl_emu_context_of(const emu_device *device) { return context_of(device->ordinal); }

static CUcontext current_context(void) {
  return this_thread.depth ? context_of(this_thread.ordinals[this_thread.depth - 1]) : NULL;
}

static emu_device *retained_device(CUcontext context) {
  for (uint32_t i = 0; i < tl_emu.device_count; i++) {
    if (context == context_of(i) && tl_emu.devices[i].ledger.context_references) {
      return &tl_emu.devices[i];
    }
  }
  return NULL;
}

emu_device *tl_emu_current_device(void) { return retained_device(current_context()); }

bool tl_emu_push_device(const emu_device *device) {
  const bool fits = this_thread.depth < MAX_DEPTH;
  if (fits) {
    this_thread.ordinals[this_thread.depth++] = device->ordinal;
  }
  return fits;
}

void tl_emu_pop_device(void) { this_thread.depth--; }

CUresult tl_emu_need_context(emu_device **out_device) {
  *out_device = tl_emu_current_device();
  if (!*out_device) {
    return EMU_REFUSE(
        CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_WRONG_CONTEXT, "%s",
        this_thread.depth ? "the current context has been released" : "no context is current");
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_need_context_of(const emu_device *device) {
  emu_device *current = NULL;
  EMU_TRY(tl_emu_need_context(&current));
  if (current != device) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_WRONG_CONTEXT,
                      "an argument belongs to device %u, but the context of device %u is current",
                      device->ordinal, current->ordinal);
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_need_working_context(emu_device **out_device) {
  EMU_TRY(tl_emu_need_context(out_device));
  return (*out_device)->lost;
}

// The error shows only once nothing runs, since its reader may free what a copy was using.
void tl_emu_lose(emu_device *device, CUresult error) {
  while (device->dying) {
    tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  }
  if (device->lost || !(device->ledger.context_references || device->closing)) {
    return;
  }
  device->dying = true;
  tl_emu_streams_abandon(device);
  device->dying = false;
  device->lost = error;
  pthread_cond_broadcast(&tl_emu.progress);
}

tl_status tl_emulator_lose_device(uint32_t ordinal) {
  EMU_CONTROL();
  emu_device *device = NULL;
  TL_TRY(tl_emu_device_by_ordinal(ordinal, &device));
  if (!device->ledger.context_references) {
    return TL_FAIL(TL_INVALID_STATE, "emulated device %u cannot be lost: it is not open", ordinal);
  }
  tl_emu_lose(device, CUDA_ERROR_ILLEGAL_ADDRESS);
  return TL_OK;
}

CUresult tl_emu_init(unsigned flags) {
  EMU_CALL(init);
  if (flags != 0) {
    return EMU_INVALID("the flags are %u, but must be 0", flags);
  }
  tl_emu.initialised = tl_emu.device_count > 0;
  return tl_emu.initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult tl_emu_driver_get_version(int *out_version) {
  EMU_CALL(driver_get_version);
  EMU_REQUIRE(out_version);
  *out_version = tl_emu.settings.profile->driver_version;
  return CUDA_SUCCESS;
}

static CUresult check_ordinal(int ordinal) {
  return (uint32_t)ordinal < tl_emu.device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult tl_emu_device_get_count(int *out_count) {
  EMU_CALL(device_get_count);
  EMU_REQUIRE(out_count);
  *out_count = (int)tl_emu.device_count;
  return CUDA_SUCCESS;
}

CUresult tl_emu_device_get(CUdevice *out_device, int ordinal) {
  EMU_CALL(device_get);
  EMU_REQUIRE(out_device);
  EMU_TRY(check_ordinal(ordinal));
  *out_device = ordinal;
  return CUDA_SUCCESS;
}

CUresult tl_emu_device_get_name(char *out_name, int size, CUdevice ordinal) {
  EMU_CALL(device_get_name);
  EMU_REQUIRE(out_name);
  EMU_TRY(check_ordinal(ordinal));
  if (size <= 0) {
    return EMU_INVALID("the name has room for %d bytes", size);
  }
  snprintf(out_name, (size_t)size, "%s", tl_emu.devices[ordinal].model->name);
  return CUDA_SUCCESS;
}

CUresult tl_emu_device_get_attribute(int *out_value, CUdevice_attribute attribute,
                                     CUdevice ordinal) {
  EMU_CALL(device_get_attribute);
  EMU_REQUIRE(out_value);
  EMU_TRY(check_ordinal(ordinal));
  return tl_emu_model_attribute(tl_emu.devices[ordinal].model, attribute, out_value)
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult tl_emu_device_total_mem(size_t *out_bytes, CUdevice ordinal) {
  EMU_CALL(device_total_mem);
  EMU_REQUIRE(out_bytes);
  EMU_TRY(check_ordinal(ordinal));
  *out_bytes = tl_emu.devices[ordinal].memory_bytes;
  return CUDA_SUCCESS;
}

CUresult tl_emu_primary_ctx_retain(CUcontext *out_context, CUdevice ordinal) {
  EMU_CALL(primary_ctx_retain);
  EMU_REQUIRE(out_context);
  EMU_TRY(check_ordinal(ordinal));
  emu_device *device = &tl_emu.devices[ordinal];
  while (device->closing) {
    tl_emu_block();
  }
  EMU_TRY(device->lost);
  device->ledger.context_references++;
  *out_context = context_of(device->ordinal);
  return CUDA_SUCCESS;
}

static void close_device(emu_device *device) {
  device->closing = true;
  tl_emu_streams_close(device);
  while (device->dying) {
    tl_emu_sleep(&tl_emu.progress, TL_FOREVER);
  }
  tl_emu_virtual_close(device);
  tl_emu_memory_close(device);
  tl_emu_pools_close(device);
  tl_emu_graphs_close(device);
  tl_emu_captures_close(device);
  tl_emu_handles_sweep(device, EMU_EVENT, tl_emu_event_destroy_object);
  tl_emu_handles_sweep(device, EMU_MODULE, tl_emu_module_destroy_object);
  device->lost = CUDA_SUCCESS;
  device->closing = false;
  pthread_cond_broadcast(&tl_emu.progress);
}

CUresult tl_emu_primary_ctx_release(CUdevice ordinal) {
  EMU_CALL(primary_ctx_release);
  EMU_TRY(check_ordinal(ordinal));
  emu_device *device = &tl_emu.devices[ordinal];
  if (device->ledger.context_references == 0) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_MISUSE,
                      "the context of device %d is not retained", ordinal);
  }
  if (--device->ledger.context_references == 0) {
    close_device(device);
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_ctx_get_current(CUcontext *out_context) {
  EMU_CALL(ctx_get_current);
  EMU_REQUIRE(out_context);
  *out_context = current_context();
  return CUDA_SUCCESS;
}

CUresult tl_emu_ctx_push_current(CUcontext context) {
  EMU_CALL(ctx_push_current);
  const emu_device *device = retained_device(context);
  if (!device) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_BAD_HANDLE,
                      "%p is not a retained context", (void *)context);
  }
  if (this_thread.depth == MAX_DEPTH) {
    return EMU_INVALID("this thread has pushed %d contexts and not popped them", MAX_DEPTH);
  }
  this_thread.ordinals[this_thread.depth++] = device->ordinal;
  return CUDA_SUCCESS;
}

CUresult tl_emu_ctx_pop_current(CUcontext *out_context) {
  EMU_CALL(ctx_pop_current);
  if (this_thread.depth == 0) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_CONTEXT, TL_FINDING_WRONG_CONTEXT,
                      "no context is current");
  }
  if (out_context) {
    *out_context = current_context();
  }
  this_thread.depth--;
  return CUDA_SUCCESS;
}

CUresult tl_emu_ctx_get_priority_range(int *out_lowest, int *out_highest) {
  EMU_CALL(ctx_get_priority_range);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  if (out_lowest) {
    *out_lowest = 0;
  }
  if (out_highest) {
    *out_highest = device->model->highest_priority;
  }
  return CUDA_SUCCESS;
}

CUresult tl_emu_exchange_capture_mode(CUstreamCaptureMode *mode) {
  EMU_CALL(exchange_capture_mode);
  EMU_REQUIRE(mode);
  if ((unsigned)*mode > CU_STREAM_CAPTURE_MODE_RELAXED) {
    return EMU_INVALID("%u is not a capture mode", (unsigned)*mode);
  }
  const CUstreamCaptureMode before = this_thread.capture_mode;
  this_thread.capture_mode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}
