// A device from the inside: what its queues and lists share.
#ifndef SCHEDULER_STATE_DEVICE_STATE_H_
#define SCHEDULER_STATE_DEVICE_STATE_H_

#include "kernels/kernels.h"
#include "pool/buffer/buffer.h"
#include "pool/staging/staging.h"
#include "tideline/device.h"

// Shared by reference count: the caller has one reference, and each queue and list has one.
struct tl_device {
  tl_refcount refs;
  tl_task destroy_task;
  tl_device_info info;  // Constant once the device is open.
  tl_context *context;
  tl_lanes *lanes;
  tl_kernels *kernels;
  tl_pool_set *pool_set;
  tl_pool *pool;
  tl_staging *staging;
  tl_buffer *address_space;
  tl_dlist link;  // In tl_open_devices.
  tl_leak_callback on_leak;
  void *on_leak_data;

  pthread_mutex_t lock;  // Guards the rest. Taken before a queue's lock.
  tl_dlist queues;       // Does not own them.
  bool closed;
};

// Every device from its opening until its destruction, for the wait dump.
typedef struct tl_device_registry {
  pthread_mutex_t lock;  // Keeps them from being destroyed. Taken before every other lock.
  tl_dlist all;
} tl_device_registry;
extern tl_device_registry tl_open_devices;

void tl_device_register(tl_device *device);
tl_device *tl_device_retain(tl_device *device);

// Safe under any lock: destruction is deferred.
void tl_device_release(tl_device *device);

// Gives the device's own pool for NULL, and refuses another device's.
static inline tl_status tl_device_choose_pool(tl_device *device, tl_pool **pool) {
  if (!*pool) {
    *pool = device->pool;
  } else if ((*pool)->lanes != device->lanes) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "alloc: the pool belongs to another device");
  }
  return TL_OK;
}

static inline bool tl_device_is_legacy(const tl_device *device) {
  return device->info.flags & TL_DEVICE_LEGACY_SYNC;
}

#endif  // SCHEDULER_STATE_DEVICE_STATE_H_
