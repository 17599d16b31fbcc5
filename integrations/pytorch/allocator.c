#include "integrations/pytorch/allocator.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "integrations/pytorch/blocks.h"
#include "integrations/pytorch/errors.h"
#include "integrations/pytorch/graph_pools.h"

// Below this, whole pages would waste too much of a budget.
#define LEAST_ELASTIC_BUDGET (UINT64_C(1) << 30)

typedef struct wrapped_stream {
  struct wrapped_stream *next;
  void *stream;
  tl_queue *queue;
} wrapped_stream;

// Guards `options`, and is held to open a device and to add or remove a stream. Those can block, so
// frees and warm allocs never take it. Taken before `lock`.
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static tl_device_options options = {.struct_size = sizeof options};
static tl_device *_Atomic devices[TORCH_MAX_DEVICES];
static tl_pool *pools[TORCH_MAX_DEVICES];  // Each is set before its device.

// Guards the streams, the blocks and their sums. It is never held across a call that can block.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static wrapped_stream *streams[TORCH_MAX_DEVICES];
static torch_blocks blocks;
static struct { uint64_t live, peak; } sums[TORCH_MAX_DEVICES];

// ---- Devices and streams ----

static int first_open_device(void) {
  for (int i = 0; i < TORCH_MAX_DEVICES; ++i) {
    if (devices[i]) {
      return i;
    }
  }
  return -1;
}

static bool uses_driver_pools(tl_device *device) {
  tl_device_info info = {.struct_size = sizeof info};
  return tl_device_get_info(device, &info) != TL_OK || !(info.flags & TL_DEVICE_NO_POOLS);
}

// Peers cannot reach elastic memory, so a process that asks for no pools does not get it.
static tl_status make_pool(tl_device *device, tl_pool **out_pool) {
  tl_device_info info = {.struct_size = sizeof info};
  const uint64_t budget = options.budget_bytes;
  if (tl_device_get_info(device, &info) == TL_OK && info.page_bytes &&
      !(info.flags & TL_DEVICE_NO_POOLS) && (!budget || budget >= LEAST_ELASTIC_BUDGET)) {
    const tl_pool_options elastic = {sizeof elastic, "torch", budget,
                                     .flags = TL_POOL_ELASTIC | TL_POOL_SOFT_LIMIT};
    return tl_pool_create(device, &elastic, out_pool);
  }
  *out_pool = tl_device_pool(device);
  tl_pool_retain(*out_pool);
  return TL_OK;
}

static tl_status open_device(int device) {
  torch_watch_forks();
  tl_device *opened = NULL;
  options.ordinal = (uint32_t)device;
  tl_status status = torch_relay(tl_device_open(&options, &opened), "start", device);
  if (status != TL_OK) {
    return status;
  }
  // PyTorch's kernels read other GPUs' tensors once it has enabled peer access, which does not
  // extend to the driver's pools.
  const int other = first_open_device();
  if (other >= 0 && (uses_driver_pools(opened) || uses_driver_pools(devices[other]))) {
    tl_device_close(opened);
    return torch_fail(TL_UNSUPPORTED,
                      "Tideline already serves GPU %d, and GPU %d could not reach that memory; for "
                      "several GPUs in one process, call enable(several_gpus=True)",
                      other, device);
  }
  if ((status = torch_relay(make_pool(opened, &pools[device]), "start", device)) == TL_OK) {
    devices[device] = opened;
  } else {
    tl_device_close(opened);
  }
  return status;
}

// With either lock held. The link that leads to the stream, or else the one that ends the list.
static wrapped_stream **link_to(int device, const void *stream) {
  wrapped_stream **link = &streams[device];
  while (*link && (*link)->stream != stream) {
    link = &(*link)->next;
  }
  return link;
}

static tl_queue *find_queue(int device, const void *stream) {
  pthread_mutex_lock(&lock);
  const wrapped_stream *found = *link_to(device, stream);
  tl_queue *queue = found ? found->queue : NULL;
  pthread_mutex_unlock(&lock);
  return queue;
}

static tl_status wrap_stream(int device, void *stream, tl_queue **out_queue) {
  wrapped_stream *added = calloc(1, sizeof *added);
  if (!added) {
    return torch_no_host_memory();
  }
  char label[TL_LABEL_SIZE];
  (void)snprintf(label, sizeof label, "torch stream %p", stream);
  const tl_queue_options named = {.struct_size = sizeof named, .label = label};
  const tl_status status = tl_queue_wrap(devices[device], stream, &named, &added->queue);
  if (status != TL_OK) {
    free(added);
    return torch_relay(status, "use a stream", device);
  }
  added->stream = stream;
  *out_queue = added->queue;
  pthread_mutex_lock(&lock);
  *link_to(device, stream) = added;
  pthread_mutex_unlock(&lock);
  return TL_OK;
}

static tl_status queue_of(int device, void *stream, tl_queue **out_queue) {
  if ((*out_queue = find_queue(device, stream))) {
    return TL_OK;
  }
  pthread_mutex_lock(&setup_lock);
  tl_status status = devices[device] ? TL_OK : open_device(device);
  if (status == TL_OK && !(*out_queue = find_queue(device, stream))) {
    status = wrap_stream(device, stream, out_queue);
  }
  pthread_mutex_unlock(&setup_lock);
  return status;
}

tl_status tl_torch_configure(tl_driver_kind driver, uint64_t flags, uint64_t budget_bytes) {
  tl_status status = torch_check_process();
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&setup_lock);
  if (first_open_device() >= 0) {
    status = torch_fail(TL_INVALID_STATE, "Tideline's allocator is already in use");
  } else {
    options.driver = driver;
    options.flags = flags;
    options.budget_bytes = budget_bytes;
  }
  pthread_mutex_unlock(&setup_lock);
  return status;
}

// ---- Blocks ----

static uint64_t rounded(size_t size) {
  return (size + TL_BUFFER_ALIGNMENT - 1) / TL_BUFFER_ALIGNMENT * TL_BUFFER_ALIGNMENT;
}

// A graph's results are read on any stream, with no record_stream.
static void drop_segment(int device, tl_buffer *segment) {
  pthread_mutex_lock(&lock);
  for (const wrapped_stream *each = streams[device]; each; each = each->next) {
    (void)tl_buffer_declare_use(segment, each->queue);
  }
  pthread_mutex_unlock(&lock);
  tl_buffer_release(segment);
}

static void release_memory(const torch_block *block) {
  if (block->piece) {
    torch_graph_free(block->piece, block->recorded_count > 0, drop_segment);
  } else {
    tl_buffer_release(block->buffer);
  }
}

static tl_status add_block(torch_block described) {
  torch_block *added = malloc(sizeof *added);
  if (!added) {
    return torch_no_host_memory();
  }
  *added = described;
  pthread_mutex_lock(&lock);
  const bool stored = torch_blocks_add(&blocks, added);
  const uint64_t live = sums[added->device].live += stored ? rounded(added->size) : 0;
  if (live > sums[added->device].peak) {
    sums[added->device].peak = live;
  }
  pthread_mutex_unlock(&lock);
  if (!stored) {
    free(added);
    return torch_no_host_memory();
  }
  return TL_OK;
}

tl_status tl_torch_try_alloc(size_t size, int device, void *stream, void **out_pointer) {
  *out_pointer = NULL;
  tl_queue *queue = NULL;
  tl_status status = torch_check_device(device);
  if (status != TL_OK || size == 0 || (status = queue_of(device, stream, &queue)) != TL_OK) {
    return status;
  }
  torch_block block = {.size = size, .device = device, .owner = queue};
  status = torch_graph_alloc(stream, pools[device], &block, drop_segment);
  if (status == TL_OK && !block.piece) {
    status = tl_queue_alloc(queue, pools[device], size, &block.buffer);
    status = torch_relay(status == TL_OK ? tl_buffer_address(block.buffer, &block.address) : status,
                         "allocate", device);
  }
  if (status == TL_OK && (status = add_block(block)) == TL_OK) {
    *out_pointer = (void *)(uintptr_t)block.address;
  } else {
    release_memory(&block);
  }
  return status;
}

// It fails only for a buffer that has no memory, or is another device's.
static void declare_use(const torch_block *used, tl_queue *queue) {
  if (queue) {
    (void)tl_buffer_declare_use(used->buffer, queue);
  }
}

void tl_torch_free(void *pointer, size_t size, int device, void *stream) {
  (void)size, (void)device, (void)stream;
  if (torch_is_forked()) {
    return;
  }
  pthread_mutex_lock(&lock);
  torch_block *freed = torch_blocks_remove(&blocks, (uintptr_t)pointer);
  if (!freed) {
    pthread_mutex_unlock(&lock);
    return;
  }
  sums[freed->device].live -= rounded(freed->size);
  declare_use(freed, freed->owner);
  for (size_t i = 0; i < freed->recorded_count; ++i) {
    declare_use(freed, freed->recorded[i]);
  }
  pthread_mutex_unlock(&lock);
  release_memory(freed);
  free((void *)freed->recorded);
  free(freed);
}

// Gives `recorded_count` if the queue is not among them.
static size_t index_of(const torch_block *used, const tl_queue *queue) {
  size_t i = 0;
  while (i < used->recorded_count && used->recorded[i] != queue) {
    ++i;
  }
  return i;
}

static tl_status record(torch_block *used, tl_queue *queue) {
  if (queue == used->owner || index_of(used, queue) < used->recorded_count) {
    return TL_OK;
  }
  tl_queue **grown = realloc(used->recorded, (used->recorded_count + 1) * sizeof *grown);
  if (!grown) {
    return torch_no_host_memory();
  }
  used->recorded = grown;
  used->recorded[used->recorded_count++] = queue;
  return TL_OK;
}

tl_status tl_torch_try_record_stream(void *pointer, void *stream) {
  tl_status status = torch_check_process();
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&lock);
  torch_block *used = torch_blocks_find(&blocks, (uintptr_t)pointer);
  const int device = used ? used->device : -1;
  pthread_mutex_unlock(&lock);
  tl_queue *queue = NULL;
  if (device < 0 || (status = queue_of(device, stream, &queue)) != TL_OK) {
    return status;
  }
  // A tensor that only borrows the memory does not keep the block alive, so it is found again.
  pthread_mutex_lock(&lock);
  used = torch_blocks_find(&blocks, (uintptr_t)pointer);
  status = used && used->device == device ? record(used, queue) : TL_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

// Turns a use that would be declared at the free into one that is declared now.
static void settle_use(torch_block *used, tl_queue *queue) {
  const size_t index = index_of(used, queue);
  if (used->owner == queue) {
    used->owner = NULL;
  } else if (index < used->recorded_count) {
    used->recorded[index] = used->recorded[--used->recorded_count];
  } else {
    return;
  }
  declare_use(used, queue);
}

tl_status tl_torch_forget_stream(int device, void *stream) {
  tl_status status = torch_check_device(device);
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&setup_lock);
  wrapped_stream **link = link_to(device, stream);
  wrapped_stream *found = *link;
  if (found && tl_queue_finish(found->queue, 0) == TL_INVALID_STATE) {
    status = torch_relay(TL_INVALID_STATE, "forget a stream", device);
  } else if (found) {
    pthread_mutex_lock(&lock);
    *link = found->next;
    for (torch_block *used = NULL; (used = torch_blocks_next(&blocks, used));) {
      settle_use(used, found->queue);
    }
    pthread_mutex_unlock(&lock);
    tl_queue_release(found->queue);
    free(found);
  }
  pthread_mutex_unlock(&setup_lock);
  return status;
}

// ---- The pools ----

tl_status tl_torch_try_empty_cache(void) {
  tl_status status = torch_check_process();
  for (int i = 0; status == TL_OK && i < TORCH_MAX_DEVICES; ++i) {
    if (devices[i]) {
      status = torch_relay(tl_pool_trim(pools[i], 0, NULL), "empty its cache", i);
    }
  }
  return status;
}

tl_status tl_torch_get_stats(int device, tl_pool_stats *out_stats) {
  const tl_status status = torch_check_device(device);
  if (status != TL_OK) {
    return status;
  }
  if (!out_stats || out_stats->struct_size < sizeof out_stats->struct_size) {
    return torch_fail(TL_INVALID_ARGUMENT, "out_stats is NULL, or its struct_size is not set");
  }
  if (!devices[device]) {
    memset(&out_stats->live_bytes, 0, out_stats->struct_size - sizeof out_stats->struct_size);
    return TL_OK;
  }
  const tl_status read = tl_pool_get_stats(pools[device], out_stats);
  if (read == TL_OK) {
    // The pool counts a graph's whole segments, and adds up the peaks of its queues.
    pthread_mutex_lock(&lock);
    if (sums[device].live < out_stats->live_bytes) {
      out_stats->cached_bytes += out_stats->live_bytes - sums[device].live;
      out_stats->live_bytes = sums[device].live;
    }
    if (out_stats->peak_cached_bytes < out_stats->cached_bytes) {
      out_stats->peak_cached_bytes = out_stats->cached_bytes;
    }
    out_stats->peak_live_bytes = sums[device].peak;
    pthread_mutex_unlock(&lock);
  }
  return torch_relay(read, "read its accounts", device);
}

tl_status tl_torch_reset_peaks(int device) {
  const tl_status status = torch_check_device(device);
  if (status != TL_OK || !devices[device]) {
    return status;
  }
  pthread_mutex_lock(&lock);
  sums[device].peak = sums[device].live;
  pthread_mutex_unlock(&lock);
  return torch_relay(tl_pool_reset_peaks(pools[device]), "reset its peaks", device);
}

static tl_status limit_memory(double fraction, int device) {
  tl_device_info info = {.struct_size = sizeof info};
  (void)tl_device_get_info(devices[device], &info);
  // A budget of 0 would mean none.
  const uint64_t share = (uint64_t)(fraction * (double)info.memory_bytes) | 1;
  const bool binds = fraction < 1 && (!options.budget_bytes || share < options.budget_bytes);
  return torch_relay(tl_pool_set_budget(pools[device], binds ? share : options.budget_bytes),
                     "limit its memory", device);
}

tl_status tl_torch_try_set_memory_fraction(double fraction, int device) {
  tl_status status = torch_check_device(device);
  if (status != TL_OK) {
    return status;
  }
  if (!(fraction >= 0 && fraction <= 1)) {
    return torch_fail(TL_INVALID_ARGUMENT, "the fraction is %g, and must be from 0 to 1", fraction);
  }
  pthread_mutex_lock(&setup_lock);
  status = devices[device] ? TL_OK : open_device(device);
  status = status == TL_OK ? limit_memory(fraction, device) : status;
  pthread_mutex_unlock(&setup_lock);
  return status;
}

void tl_torch_release_graph_pool(int device, tl_torch_graph_pool id) {
  if (!torch_is_forked()) {
    torch_graph_release(device, id, drop_segment);
  }
}

tl_status tl_torch_close(void) {
  if (blocks.count || torch_graph_pools_exist()) {
    return torch_fail(TL_INVALID_STATE, "Tideline's allocator still has live blocks or graphs");
  }
  tl_status status = torch_check_process();
  for (int i = 0; status == TL_OK && i < TORCH_MAX_DEVICES; ++i) {
    while (status == TL_OK && streams[i]) {
      status = tl_torch_forget_stream(i, streams[i]->stream);
    }
    if (status == TL_OK) {
      tl_pool_release(pools[i]);
      pools[i] = NULL;
      sums[i].peak = 0;
      tl_device_close(atomic_exchange(&devices[i], NULL));
    }
  }
  return status == TL_OK ? tl_torch_configure(TL_DRIVER_DEFAULT, 0, 0) : status;
}
