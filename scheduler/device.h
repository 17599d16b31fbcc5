// A device from the inside: what its queues and lists share.
#ifndef SCHEDULER_DEVICE_H_
#define SCHEDULER_DEVICE_H_

#include "kernels/kernels.h"
#include "pool/pool.h"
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
  tl_dlist dump_link;  // Guarded by the dump's lock.
  tl_leak_callback on_leak;
  void *on_leak_data;

  pthread_mutex_t lock;  // Guards the rest. Taken before a queue's lock.
  tl_dlist queues;       // Does not own them.
  bool closed;
};

tl_device *tl_device_retain(tl_device *device);

// Safe under any lock: destruction is deferred.
void tl_device_release(tl_device *device);

// Gives the device's own pool for NULL, and refuses another device's.
tl_status tl_device_choose_pool(tl_device *device, tl_pool **pool);

static inline bool tl_device_is_legacy(const tl_device *device) {
  return device->info.flags & TL_DEVICE_LEGACY_SYNC;
}

#endif  // SCHEDULER_DEVICE_H_
