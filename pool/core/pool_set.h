// The pools of one device, so that one can ask the others for memory, and closing can find leaks.
#ifndef POOL_CORE_POOL_SET_H_
#define POOL_CORE_POOL_SET_H_

#include "semaphores/lanes.h"
#include "tideline/device.h"

// Shared by reference count: the device has one reference, and each pool has one.
typedef struct tl_pool_set {
  tl_refcount refs;
  tl_lanes *lanes;
  bool use_driver_pools;
  const tl_pool *own_pool;  // The device's, which has the library's tables. Only ever compared.
  _Atomic uint64_t managed_bytes;  // In the slabs of all of its pools.

  // Released pools that wait for their queues; and how many of those a throttle has given up on.
  atomic_size_t ending, stuck;

  // Held for the whole of a sleep or a wake. See sleep.h for the rest.
  pthread_mutex_t sleeping;
  atomic_int sleepers;
  _Atomic uint8_t phase;
  atomic_size_t readers[2];

  pthread_mutex_t lock;    // Guards `pools`. No other lock is taken under it.
  pthread_cond_t visited;  // A visitor has left a pool.
  tl_dlist pools;          // Does not own them.
} tl_pool_set;

tl_status tl_pool_set_create(tl_lanes *lanes, bool use_driver_pools, tl_pool_set **out_pool_set);
void tl_pool_set_release(tl_pool_set *pool_set);

// Adding gives the pool a reference, which it drops itself after it has been removed.
// Removing waits for the pool's visitors.
void tl_pool_set_add(tl_pool *pool);
void tl_pool_set_remove(tl_pool *pool);

// Waits briefly while many pools are ending. If too few go in that time, those are not waited for
// again, so behind long work there can be as many as that work uses. tl_workers_throttle() leaves
// such clean-ups out, so that no import waits for a busy queue.
void tl_pool_set_throttle(tl_pool_set *pool_set);

// For a pool that has no reference and whose every use has completed. It waits for the visitors.
void tl_pool_set_move_heaps(tl_pool *pool, tl_lane *lane);

// Walks the pools that can still allocate or have buffers, holding each in turn. Start with NULL;
// it drops `previous`, and gives NULL at the end.
tl_pool *tl_pool_set_next(tl_pool_set *pool_set, tl_pool *previous);

// Trims every pool, released ones too. No pool is locked, and the context is entered.
void tl_pool_set_trim(tl_pool_set *pool_set);

// Such as "'weights' 4096, 'cache' 1024": the pools that hold the most of the device's memory.
void tl_pool_set_describe(tl_pool_set *pool_set, char *text, size_t capacity);

#endif  // POOL_CORE_POOL_SET_H_
