// Events: each is the timestamp of its latest record.
#include <stdlib.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/captures.h"

typedef struct emu_event {
  emu_object object;
  emu_timestamp
      timestamp;     // Zero until it is recorded, so it counts as complete, as it does on a GPU.
  uint64_t capture;  // The one during which its latest record was made, or 0.
} emu_event;

CUresult tl_emu_event_create(CUevent *out_event, unsigned flags) {
  EMU_CALL(event_create);
  EMU_REQUIRE(out_event);
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  if (flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
    return EMU_INVALID("the flags 0x%x are not supported", flags);
  }
  emu_event *event = calloc(1, sizeof *event);
  if (!event || tl_emu_handle_open(&event->object, EMU_EVENT, device) != CUDA_SUCCESS) {
    free(event);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *out_event = event->object.handle;
  return CUDA_SUCCESS;
}

void tl_emu_event_destroy_object(void *event) {
  tl_emu_handle_close(event);
  tl_emu_timestamp_release(&((emu_event *)event)->timestamp);
  free(event);
}

CUresult tl_emu_event_destroy(CUevent handle) {
  EMU_CALL(event_destroy);
  EMU_RESOLVE(emu_event, event, handle, EMU_EVENT);
  const emu_device *device = event->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  tl_emu_event_destroy_object(event);
  return device->lost;
}

CUresult tl_emu_event_record(CUevent handle, CUstream stream_handle) {
  EMU_CALL(event_record);
  EMU_RESOLVE(emu_stream, named, stream_handle, EMU_STREAM);
  const uint64_t capture = tl_emu_capture_id(named);
  emu_stream *stream = NULL;
  EMU_TRY(capture ? CUDA_SUCCESS : tl_emu_stream_for_work(stream_handle, &stream));
  EMU_RESOLVE(emu_event, event, handle, EMU_EVENT);
  EMU_TRY(tl_emu_need_context_of(event->object.device));
  event->capture = capture;
  if (capture) {
    return CUDA_SUCCESS;  // It adds no node to the graph.
  }
  emu_op *op = tl_emu_op_create(stream, sizeof *op);
  if (!op) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_emu_enqueue(stream, op);
  tl_emu_buffers_fence(stream);
  tl_emu_timestamp_release(&event->timestamp);
  event->timestamp = tl_emu_timestamp_copy(&stream->issued);
  return CUDA_SUCCESS;
}

static CUresult check_waitable(const emu_event *event, uint32_t waiter) {
  EMU_TRY(event->object.device->lost);
  if (event->capture) {
    return EMU_REFUSE(CUDA_ERROR_CAPTURED_EVENT, TL_FINDING_MISUSE,
                      "event %p was recorded during a capture", event->object.handle);
  }
  if (event->timestamp.at.tick == 0) {
    tl_emu_report(TL_FINDING_UNRECORDED_EVENT,
                  "%s: %s relies on event %p, which was never recorded and so counts as complete",
                  tl_emu_call_name, tl_emu_slot_name(waiter), event->object.handle);
  }
  return CUDA_SUCCESS;
}

// As in cuda.h, this is the one call on an event that needs no context.
CUresult tl_emu_event_query(CUevent handle) {
  EMU_CALL(event_query);
  EMU_RESOLVE(emu_event, event, handle, EMU_EVENT);
  if (event->capture && !tl_emu_capture_is_running(event->capture)) {
    return CUDA_ERROR_INVALID_VALUE;  // No capture is left to spoil.
  }
  EMU_TRY(check_waitable(event, EMU_HOST_SLOT));
  if (!tl_emu_is_complete(event->timestamp.at)) {
    return CUDA_ERROR_NOT_READY;
  }
  return tl_emu_timestamp_join(&tl_emu.host, &event->timestamp) ? CUDA_SUCCESS
                                                                : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult tl_emu_event_synchronize(CUevent handle) {
  EMU_CALL(event_synchronize);
  EMU_RESOLVE(emu_event, event, handle, EMU_EVENT);
  EMU_TRY(tl_emu_need_context_of(event->object.device));
  EMU_TRY(check_waitable(event, EMU_HOST_SLOT));
  return tl_emu_synchronize(event->object.device, &event->timestamp);
}

CUresult tl_emu_stream_wait_event(CUstream stream_handle, CUevent handle, unsigned flags) {
  EMU_CALL(stream_wait_event);
  emu_stream *stream = NULL;
  EMU_TRY(tl_emu_stream_for_work(stream_handle, &stream));
  EMU_RESOLVE(emu_event, event, handle, EMU_EVENT);
  if (flags != 0) {
    return EMU_INVALID("the flags 0x%x are not supported", flags);
  }
  // Another device's loss is not this stream's error: its dropped work counts as complete.
  if (event->object.device->lost) {
    return CUDA_SUCCESS;
  }
  EMU_TRY(check_waitable(event, stream->issued.at.slot));
  return tl_emu_enqueue_wait(stream, &event->timestamp);
}
