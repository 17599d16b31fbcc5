#include "scheduler/state/device_state.h"

#include "base/alloc.h"

tl_device_registry tl_open_devices = {PTHREAD_MUTEX_INITIALIZER,
                                      {&tl_open_devices.all, &tl_open_devices.all}};

void tl_device_register(tl_device *device) {
  pthread_mutex_lock(&tl_open_devices.lock);
  tl_dlist_append(&tl_open_devices.all, &device->link);
  pthread_mutex_unlock(&tl_open_devices.lock);
}

tl_device *tl_device_retain(tl_device *device) {
  tl_ref(&device->refs);
  return device;
}

static void destroy(tl_task *task) {
  tl_device *device = TL_CONTAINER(task, tl_device, destroy_task);
  pthread_mutex_lock(&tl_open_devices.lock);
  tl_dlist_remove(&device->link);
  pthread_mutex_unlock(&tl_open_devices.lock);
  if (device->lanes) {
    // A device that failed to open was never closed.
    tl_workers_stop(device->lanes->workers);
  }
  if (device->kernels) {
    tl_kernels_unload(device->kernels);
  }
  tl_buffer_release_deferred(device->address_space);
  tl_staging_destroy(device->staging);
  tl_pool_release_deferred(device->pool);
  tl_pool_set_release(device->pool_set);
  tl_lanes_release(device->lanes);
  tl_context_release(device->context);
  pthread_mutex_destroy(&device->lock);
  tl_free(device);
}

void tl_device_release(tl_device *device) {
  if (tl_unref(&device->refs)) {
    tl_defer(&device->destroy_task, destroy);
  }
}
