#include "integrations/pytorch/allocator.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "integrations/pytorch/blocks.h"

enum { MAX_DEVICES = 128 };  // PyTorch's device index is a signed byte.

typedef struct wrapped_stream {
  struct wrapped_stream *next;
  void *stream;
  tl_queue *queue;
} wrapped_stream;

// Guards `options`, and is held to open a device and to add or remove a stream. Those can block, so
// frees and warm allocs never take it. Taken before `lock`.
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;
static tl_device_options options = {.struct_size = sizeof options};
static tl_device *_Atomic devices[MAX_DEVICES];

// Guards the streams and the blocks. It is never held across a driver call.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static wrapped_stream *streams[MAX_DEVICES];
static torch_blocks blocks;

// A forked child inherits tensors, and perhaps a locked mutex, but no usable CUDA context.
static bool forked;

static _Thread_local char message[1024];

__attribute__((format(printf, 2, 3))) static tl_status fail(tl_status status, const char *format,
                                                            ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

// Passes on a status of the library, with its message.
static tl_status relay(tl_status status, const char *action, int device) {
  if (status == TL_OK) {
    return TL_OK;
  }
  // Programs that retry with a smaller batch look for the first words. Nothing here is ever closed
  // or freed twice, which leaves a capture as the one cause of TL_INVALID_STATE.
  return fail(
      status, "%sTideline could not %s on GPU %d: %s%s",
      status == TL_OUT_OF_MEMORY ? "CUDA out of memory. " : "", action, device, tl_last_error(),
      status == TL_INVALID_STATE ? ". CUDA graph capture needs PyTorch's own allocator" : "");
}

static tl_status no_host_memory(void) {
  return fail(TL_OUT_OF_MEMORY, "Tideline's allocator is out of host memory");
}

static tl_status check_process(void) {
  return forked ? fail(TL_UNSUPPORTED,
                       "Tideline cannot use CUDA in a forked process; use the 'spawn' start method")
                : TL_OK;
}

static tl_status check_device(int device) {
  return device >= 0 && device < MAX_DEVICES
             ? check_process()
             : fail(TL_INVALID_ARGUMENT, "Tideline has no GPU with index %d", device);
}

const char *tl_torch_last_error(void) { return message; }

// ---- Devices and streams ----

static void mark_forked(void) { forked = true; }

static void watch_forks(void) { (void)pthread_atfork(NULL, NULL, mark_forked); }

static int first_open_device(void) {
  for (int i = 0; i < MAX_DEVICES; ++i) {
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

static tl_status open_device(int device) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  tl_device *opened = NULL;
  options.ordinal = (uint32_t)device;
  const tl_status status = relay(tl_device_open(&options, &opened), "start", device);
  if (status != TL_OK) {
    return status;
  }
  // PyTorch's kernels read other GPUs' tensors once it has enabled peer access, which does not
  // extend to the driver's pools.
  const int other = first_open_device();
  if (other >= 0 && (uses_driver_pools(opened) || uses_driver_pools(devices[other]))) {
    tl_device_close(opened);
    return fail(TL_UNSUPPORTED,
                "Tideline already serves GPU %d, and GPU %d could not reach that memory; for "
                "several GPUs in one process, call enable(several_gpus=True)",
                other, device);
  }
  devices[device] = opened;
  return TL_OK;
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
    return no_host_memory();
  }
  char label[TL_LABEL_SIZE];
  (void)snprintf(label, sizeof label, "torch stream %p", stream);
  const tl_queue_options named = {.struct_size = sizeof named, .label = label};
  const tl_status status = tl_queue_wrap(devices[device], stream, &named, &added->queue);
  if (status != TL_OK) {
    free(added);
    return relay(status, "use a stream", device);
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
  tl_status status = check_process();
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&setup_lock);
  if (first_open_device() >= 0) {
    status = fail(TL_INVALID_STATE, "Tideline's allocator is already in use");
  } else {
    options.driver = driver;
    options.flags = flags;
    options.budget_bytes = budget_bytes;
  }
  pthread_mutex_unlock(&setup_lock);
  return status;
}

// ---- Blocks ----

static tl_status add_block(torch_block described) {
  torch_block *added = malloc(sizeof *added);
  if (!added) {
    return no_host_memory();
  }
  *added = described;
  pthread_mutex_lock(&lock);
  const bool stored = torch_blocks_add(&blocks, added);
  pthread_mutex_unlock(&lock);
  if (!stored) {
    free(added);
    return no_host_memory();
  }
  return TL_OK;
}

tl_status tl_torch_try_alloc(size_t size, int device, void *stream, void **out_pointer) {
  *out_pointer = NULL;
  tl_queue *queue = NULL;
  tl_status status = check_device(device);
  if (status != TL_OK || size == 0 || (status = queue_of(device, stream, &queue)) != TL_OK) {
    return status;
  }
  tl_buffer *buffer = NULL;
  uint64_t address = 0;
  status = tl_queue_alloc(queue, NULL, size, &buffer);
  status =
      relay(status == TL_OK ? tl_buffer_address(buffer, &address) : status, "allocate", device);
  if (status == TL_OK) {
    status = add_block((torch_block){.address = address, size, buffer, device, .owner = queue});
  }
  if (status == TL_OK) {
    *out_pointer = (void *)(uintptr_t)address;
  } else {
    tl_buffer_release(buffer);
  }
  return status;
}

// It fails only for a buffer that has no memory, or is another device's.
static void declare_use(const torch_block *used, tl_queue *queue) {
  if (queue) {
    (void)tl_buffer_declare_use(used->buffer, queue);
  }
}

// A release frees after the declared uses, and unlike tl_queue_free() is not refused by a capture.
void tl_torch_free(void *pointer, size_t size, int device, void *stream) {
  (void)size, (void)device, (void)stream;
  if (forked) {
    return;
  }
  pthread_mutex_lock(&lock);
  torch_block *freed = torch_blocks_remove(&blocks, (uintptr_t)pointer);
  if (!freed) {
    pthread_mutex_unlock(&lock);
    return;
  }
  declare_use(freed, freed->owner);
  for (size_t i = 0; i < freed->recorded_count; ++i) {
    declare_use(freed, freed->recorded[i]);
  }
  pthread_mutex_unlock(&lock);
  tl_buffer_release(freed->buffer);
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
    return no_host_memory();
  }
  used->recorded = grown;
  used->recorded[used->recorded_count++] = queue;
  return TL_OK;
}

tl_status tl_torch_try_record_stream(void *pointer, void *stream) {
  tl_status status = check_process();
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
  tl_status status = check_device(device);
  if (status != TL_OK) {
    return status;
  }
  pthread_mutex_lock(&setup_lock);
  wrapped_stream **link = link_to(device, stream);
  wrapped_stream *found = *link;
  if (found && tl_queue_finish(found->queue, 0) == TL_INVALID_STATE) {
    status = relay(TL_INVALID_STATE, "forget a stream", device);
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
  tl_status status = check_process();
  for (int i = 0; status == TL_OK && i < MAX_DEVICES; ++i) {
    if (devices[i]) {
      status = relay(tl_pool_trim(tl_device_pool(devices[i]), 0, NULL), "empty its cache", i);
    }
  }
  return status;
}

tl_status tl_torch_get_stats(int device, tl_pool_stats *out_stats) {
  const tl_status status = check_device(device);
  if (status != TL_OK) {
    return status;
  }
  if (!out_stats || out_stats->struct_size < sizeof out_stats->struct_size) {
    return fail(TL_INVALID_ARGUMENT, "out_stats is NULL, or its struct_size is not set");
  }
  if (!devices[device]) {
    memset(&out_stats->live_bytes, 0, out_stats->struct_size - sizeof out_stats->struct_size);
    return TL_OK;
  }
  return relay(tl_pool_get_stats(tl_device_pool(devices[device]), out_stats), "read its accounts",
               device);
}

tl_status tl_torch_close(void) {
  if (blocks.count) {
    return fail(TL_INVALID_STATE, "Tideline's allocator still has live blocks");
  }
  tl_status status = check_process();
  for (int i = 0; status == TL_OK && i < MAX_DEVICES; ++i) {
    while (status == TL_OK && streams[i]) {
      status = tl_torch_forget_stream(i, streams[i]->stream);
    }
    if (status == TL_OK) {
      tl_device_close(atomic_exchange(&devices[i], NULL));
    }
  }
  return status == TL_OK ? tl_torch_configure(TL_DRIVER_DEFAULT, 0, 0) : status;
}
