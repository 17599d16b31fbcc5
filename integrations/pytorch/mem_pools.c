#include "integrations/pytorch/mem_pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "integrations/pytorch/blocks.h"
#include "integrations/pytorch/errors.h"

// PyTorch's segments are multiples of this.
enum { PAGE_BYTES = 2 << 20 };

typedef struct mem_pool {
  size_t users;  // Its owner, and its segments.
  int ordinal;
  tl_device *device;
  tl_queue *queue;
  tl_pool *pool;
} mem_pool;

// Guards both, and is held for the whole of each call. PyTorch makes few, under a lock of its own.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mem_pool pools[TL_TORCH_MAX_MEM_POOLS];
static torch_blocks segments;  // The `device` of each is its pool's index.

static void release_user(mem_pool *own) {
  if (--own->users == 0) {
    tl_pool_release(own->pool);
    tl_queue_release(own->queue);
    tl_device_close(own->device);
    *own = (mem_pool){0};
  }
}

static tl_status open_pool(mem_pool *own, tl_driver_kind driver, int device) {
  const tl_device_options opened = {sizeof opened, driver, .ordinal = (uint32_t)device};
  const tl_pool_options elastic = {sizeof elastic, "MemPool", .flags = TL_POOL_ELASTIC,
                                   .page_bytes = PAGE_BYTES};
  *own = (mem_pool){.users = 1, device};
  tl_status status = tl_device_open(&opened, &own->device);
  status = status == TL_OK ? tl_queue_create(own->device, NULL, &own->queue) : status;
  status = status == TL_OK ? tl_pool_create(own->device, &elastic, &own->pool) : status;
  if ((status = torch_relay(status, "make a MemPool", device)) != TL_OK) {
    release_user(own);
  }
  return status;
}

tl_status tl_torch_mem_pool_open(tl_driver_kind driver, int device, int *out_index) {
  tl_status status = torch_check_device(device);
  if (status != TL_OK) {
    return status;
  }
  torch_watch_forks();
  pthread_mutex_lock(&lock);
  int index = 0;
  while (index < TL_TORCH_MAX_MEM_POOLS && pools[index].users) {
    ++index;
  }
  status = index < TL_TORCH_MAX_MEM_POOLS
               ? open_pool(&pools[index], driver, device)
               : torch_fail(TL_OUT_OF_RANGE, "Tideline has %d MemPools already", index);
  pthread_mutex_unlock(&lock);
  *out_index = index;
  return status;
}

// Takes the lock, unless it gives an error.
static tl_status enter(int index) {
  const tl_status status = torch_check_process();
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&lock);
  if (index >= 0 && index < TL_TORCH_MAX_MEM_POOLS && pools[index].users) {
    return TL_OK;
  }
  pthread_mutex_unlock(&lock);
  (void)torch_fail(TL_INVALID_ARGUMENT, "Tideline has no MemPool with index %d", index);
  return TL_INVALID_ARGUMENT;
}

static tl_status leave(int index, tl_status status, const char *action) {
  status = torch_relay(status, action, pools[index].ordinal);
  pthread_mutex_unlock(&lock);
  return status;
}

void tl_torch_mem_pool_close(int index) {
  if (enter(index) == TL_OK) {
    release_user(&pools[index]);
    pthread_mutex_unlock(&lock);
  }
}

tl_status tl_torch_mem_pool_sleep(int index, tl_sleep_mode mode) {
  const tl_status status = enter(index);
  return status != TL_OK
             ? status
             : leave(index, tl_pool_sleep(pools[index].pool, mode), "put a MemPool to sleep");
}

tl_status tl_torch_mem_pool_wake(int index) {
  const tl_status status = enter(index);
  return status != TL_OK ? status : leave(index, tl_pool_wake(pools[index].pool), "wake a MemPool");
}

tl_status tl_torch_mem_pool_get_stats(int index, tl_pool_stats *out_stats) {
  const tl_status status = enter(index);
  return status != TL_OK ? status
                         : leave(index, tl_pool_get_stats(pools[index].pool, out_stats),
                                 "read a MemPool's accounts");
}

// Like cudaMalloc's, the memory is ready for any stream.
static tl_status add_segment(mem_pool *own, torch_block *segment) {
  tl_status status = tl_queue_alloc(own->queue, own->pool, segment->size, &segment->buffer);
  status = status == TL_OK ? tl_buffer_address(segment->buffer, &segment->address) : status;
  status = status == TL_OK ? tl_queue_finish(own->queue, TL_FOREVER) : status;
  status = torch_relay(status, "allocate in a MemPool", own->ordinal);
  return status != TL_OK || torch_blocks_add(&segments, segment) ? status : torch_no_host_memory();
}

tl_status tl_torch_mem_pool_try_alloc(int index, size_t size, int device, void **out_pointer) {
  *out_pointer = NULL;
  tl_status status = size ? enter(index) : TL_OK;
  if (status != TL_OK || !size) {
    return status;
  }
  mem_pool *own = &pools[index];
  torch_block *segment = calloc(1, sizeof *segment);
  if (!segment) {
    pthread_mutex_unlock(&lock);
    return torch_no_host_memory();
  }
  *segment = (torch_block){.size = size, .device = index};
  status = device == own->ordinal
               ? add_segment(own, segment)
               : torch_fail(TL_INVALID_ARGUMENT, "the MemPool is on GPU %d, and not on GPU %d",
                            own->ordinal, device);
  if (status == TL_OK) {
    ++own->users;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): `segments` has it.
    *out_pointer = (void *)(uintptr_t)segment->address;
  } else {
    tl_buffer_release(segment->buffer);
    free(segment);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

void tl_torch_mem_pool_release(void *pointer) {
  if (torch_is_forked()) {
    return;
  }
  pthread_mutex_lock(&lock);
  torch_block *segment = torch_blocks_remove(&segments, (uintptr_t)pointer);
  if (segment) {
    mem_pool *own = &pools[segment->device];
    tl_buffer_release(segment->buffer);
    (void)tl_pool_trim(own->pool, 0, NULL);
    release_user(own);
  }
  pthread_mutex_unlock(&lock);
  free(segment);
}
