// The pools of one device, so that one can ask the others for memory, and closing can find leaks.
#ifndef POOL_POOL_SET_H_
#define POOL_POOL_SET_H_

#include "semaphores/lanes.h"
#include "tideline/device.h"

// Shared by reference count: the device has one reference, and each pool has one.
typedef struct tl_pool_set {
  tl_refcount refs;
  tl_lanes *lanes;
  bool use_driver_pools;
  const tl_pool *own_pool;  // The device's, which has the library's tables. Only ever compared.
  _Atomic uint64_t managed_bytes;  // In the slabs of all of its pools.

  // Held while a pool is destroyed, so that its holder can reach pools that have no references
  // left. Taken before any pool's lock.
  pthread_mutex_t reaping;

  // Held for the whole of a sleep or a wake. Taken before `reaping`. See sleep.h for the rest.
  pthread_mutex_t sleeping;
  atomic_int sleepers;
  _Atomic uint8_t phase;
  atomic_size_t inside[2];

  pthread_mutex_t lock;  // Guards `pools`. No other lock is taken under it.
  tl_dlist pools;        // Does not own them.
} tl_pool_set;

tl_status tl_pool_set_create(tl_lanes *lanes, bool use_driver_pools, tl_pool_set **out_pool_set);
void tl_pool_set_release(tl_pool_set *pool_set);

// Adding gives the pool a reference, which it drops itself after it has been removed.
void tl_pool_set_add(tl_pool_set *pool_set, tl_pool *pool);
void tl_pool_set_remove(tl_pool *pool);

// Walks the pools that can still allocate or have buffers, holding each in turn. Start with NULL;
// it drops `previous`, and gives NULL at the end.
tl_pool *tl_pool_set_next(tl_pool_set *pool_set, tl_pool *previous);

// Trims every pool, released ones too. No pool is locked, and the context is entered.
void tl_pool_set_trim(tl_pool_set *pool_set);

// Calls back, with no lock held, for each buffer that still has memory.
void tl_pool_set_report_leaks(tl_pool_set *pool_set, tl_leak_callback callback, void *user_data);

#endif  // POOL_POOL_SET_H_
