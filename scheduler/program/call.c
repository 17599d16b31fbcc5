#include "scheduler/program/call.h"

static void release(tl_task *task) {
  tl_call *call = TL_CONTAINER(task, tl_call, release_task);
  call->release(call->user_data);
  tl_device_release(call->device);
  tl_free(call);
}

static void hand_over(tl_task *task) {
  const tl_call *call = TL_CONTAINER(task, tl_call, release_task);
  tl_workers_post(call->device->lanes->workers, TL_SERIES_CALLBACKS, task, release);
}

void tl_call_destroy(tl_call *call, tl_device *device, const tl_fences *uses) {
  if (call->kernel) {
    tl_executable_release_deferred(call->kernel->executable, uses);
  }
  if (call->release) {
    call->device = tl_device_retain(device);
    tl_defer(&call->release_task, hand_over);
  } else {
    tl_free(call);
  }
}
