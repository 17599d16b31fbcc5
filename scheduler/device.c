// Opening and closing a device, and the calls that make other objects from one.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arguments.h"
#include "base/profiler.h"
#include "driver/emulator/emulator.h"
#include "driver/loader.h"
#include "pool/backend/create.h"
#include "pool/buffer/import.h"
#include "pool/buffer/leaks.h"
#include "scheduler/queue/queue.h"
#include "semaphores/semaphore.h"
#include "tideline/interop.h"

// An empty variable counts as unset.
static const char *variable(const char *name) {
  const char *value = getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no other way.
  return value && *value ? value : NULL;
}

static tl_status read_switch(const char *name, bool *out_on) {
  const char *value = variable(name);
  *out_on = value && strcmp(value, "1") == 0;
  if (value && !*out_on && strcmp(value, "0") != 0) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s is '%s', and must be 0 or 1", name, value);
  }
  return TL_OK;
}

static tl_status choose_driver(tl_driver_kind *kind, const tl_driver **out_driver) {
  if (*kind == TL_DRIVER_DEFAULT) {
    const char *name = variable("TIDELINE_DRIVER");
    if (name && strcmp(name, "cuda") != 0 && strcmp(name, "emulator") != 0) {
      return TL_FAIL(TL_INVALID_ARGUMENT, "TIDELINE_DRIVER is '%s', and must be cuda or emulator",
                     name);
    }
    *kind = name && strcmp(name, "emulator") == 0 ? TL_DRIVER_EMULATOR : TL_DRIVER_CUDA;
  }
  if (*kind == TL_DRIVER_CUDA) {
    return tl_driver_cuda(out_driver);
  }
  if (*kind != TL_DRIVER_EMULATOR) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "driver is %d, which is not a tl_driver_kind", (int)*kind);
  }
  *out_driver = tl_emulator_driver();
  return TL_OK;
}

tl_status tl_device_count(tl_driver_kind driver, uint32_t *out_count) {
  TL_REQUIRE(out_count);
  const tl_driver *table = NULL;
  TL_TRY(choose_driver(&driver, &table));
  return tl_context_count(table, out_count);
}

static tl_status choose_paths(uint64_t flags, const tl_capabilities *caps, tl_device_info *info) {
  bool legacy_variable = false;
  bool no_pools_variable = false;
  TL_TRY(read_switch("TIDELINE_LEGACY_SYNC", &legacy_variable));
  TL_TRY(read_switch("TIDELINE_NO_POOLS", &no_pools_variable));
  bool invariant_variable = false;
  TL_TRY(read_switch("TIDELINE_BATCH_INVARIANT", &invariant_variable));
  info->flags = flags | (invariant_variable ? TL_DEVICE_BATCH_INVARIANT : 0) |
                (legacy_variable ? TL_DEVICE_LEGACY_SYNC : 0) |
                (no_pools_variable || !caps->pools ? TL_DEVICE_NO_POOLS : 0);
  info->sync_reason = flags & TL_DEVICE_LEGACY_SYNC ? "legacy sync: the options ask for it"
                      : legacy_variable             ? "legacy sync: TIDELINE_LEGACY_SYNC=1"
                                                    : "asynchronous: the default";
  info->page_bytes = caps->page_bytes;
  info->memory_reason = !caps->pools ? "cuMemAlloc: the device or its driver has no memory pools"
                        : flags & TL_DEVICE_NO_POOLS ? "cuMemAlloc: the options ask for no pools"
                        : no_pools_variable          ? "cuMemAlloc: TIDELINE_NO_POOLS=1"
                                            : "a private driver pool: the device has pools";
  return TL_OK;
}

static tl_status choose_kernels(tl_kernel_family *family) {
  static const char *const names[] = {"auto", "hopper", "few-rows", "tiled", "portable"};
  if ((unsigned)*family >= TL_COUNT_OF(names)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "kernels is %d, which is not a tl_kernel_family",
                   (int)*family);
  }
  const char *name = *family == TL_KERNELS_AUTO ? variable("TIDELINE_KERNELS") : NULL;
  for (size_t i = 0; name && i < TL_COUNT_OF(names); ++i) {
    if (strcmp(name, names[i]) == 0) {
      *family = (tl_kernel_family)i;
      return TL_OK;
    }
  }
  return name ? TL_FAIL(TL_INVALID_ARGUMENT,
                        "TIDELINE_KERNELS is '%s', and must be auto, hopper, few-rows, tiled or "
                        "portable",
                        name)
              : TL_OK;
}

static tl_status start(tl_device *device, tl_device_options options) {
  if (options.reserved) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "tl_device_options: reserved is %" PRIu32 ", and must be 0",
                   options.reserved);
  }
  const uint64_t unknown =
      options.flags & ~(uint64_t)(TL_DEVICE_LEGACY_SYNC | TL_DEVICE_NO_POOLS |
                                  TL_DEVICE_BATCH_INVARIANT | TL_DEVICE_ELASTIC);
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown device flags 0x%" PRIx64, unknown);
  }
  const tl_driver *driver = NULL;
  TL_TRY(choose_kernels(&options.kernels));
  TL_TRY(choose_driver(&options.driver, &driver));
  TL_TRY(tl_context_open(driver, options.ordinal, &device->context));
  const tl_capabilities *caps = &device->context->caps;
  device->info = (tl_device_info){.name = caps->name,
                                  .driver = options.driver,
                                  .driver_version = caps->driver_version,
                                  .ordinal = options.ordinal,
                                  .compute_capability = caps->compute_capability,
                                  .multiprocessors = caps->multiprocessors,
                                  .memory_bytes = caps->memory_bytes};
  TL_TRY(choose_paths(options.flags, caps, &device->info));
  TL_TRY(tl_lanes_create(device->context, &device->lanes));
  char title[sizeof caps->name + 24];
  (void)snprintf(title, sizeof title, "GPU %" PRIu32 ": %s", options.ordinal, caps->name);
  TL_TRY(tl_profiler_add_group(title, &device->lanes->trace_group));
  TL_TRY(tl_staging_create(device->lanes,
                           options.pinned_limit ? options.pinned_limit : TL_DEFAULT_PINNED_LIMIT,
                           &device->staging));
  TL_TRY(tl_pool_set_create(device->lanes, !(device->info.flags & TL_DEVICE_NO_POOLS),
                            &device->pool_set));
  TL_TRY(tl_pool_new(
      device->pool_set,
      &(tl_pool_options){sizeof(tl_pool_options), .label = "default",
                         .budget_bytes = options.budget_bytes,
                         .flags = options.flags & TL_DEVICE_ELASTIC ? TL_POOL_ELASTIC : 0},
      &device->pool));
  device->pool_set->own_pool = device->pool;
  if (!(device->address_space = tl_buffer_new_address_space(device->lanes))) {
    return TL_NO_HOST_MEMORY("a device");
  }
  device->on_leak = options.on_leak;
  device->on_leak_data = options.on_leak_data;
  TL_TRY(tl_kernels_load(device->context, options.kernels,
                         device->info.flags & TL_DEVICE_BATCH_INVARIANT, &device->kernels));
  device->info.kernels_reason = tl_kernels_reason(device->kernels);
  return TL_OK;
}

tl_status tl_device_open(const tl_device_options *options, tl_device **out_device) {
  TL_REQUIRE(out_device);
  tl_device_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_device_options, reserved, options, &chosen));
  tl_device *device = tl_calloc(1, sizeof *device);
  if (!device) {
    return TL_NO_HOST_MEMORY("a device");
  }
  atomic_init(&device->refs, 1);
  pthread_mutex_init(&device->lock, NULL);
  tl_dlist_init(&device->queues);
  tl_dlist_init(&device->link);
  const tl_status status = start(device, chosen);
  if (status == TL_OK) {
    tl_device_register(device);
    *out_device = device;
  } else {
    tl_device_release(device);
  }
  return tl_return(status);
}

// Takes the first queue off the device's list, with a reference. NULL if there are none.
static tl_queue *detach_queue(tl_device *device) {
  tl_queue *queue = NULL;
  pthread_mutex_lock(&device->lock);
  while (!queue && !tl_dlist_empty(&device->queues)) {
    queue = TL_CONTAINER(device->queues.next, tl_queue, link);
    tl_dlist_remove(&queue->link);
    queue = tl_try_ref(&queue->refs) ? queue : NULL;
  }
  pthread_mutex_unlock(&device->lock);
  return queue;
}

void tl_device_close(tl_device *device) {
  if (!device || tl_is_forked_child) {
    return;
  }
  tl_error *cancelled =
      tl_error_capture(TL_FAIL(TL_CANCELLED, "the device was closed while the work was parked"));
  pthread_mutex_lock(&device->lock);
  device->closed = true;
  TL_DLIST_EACH(link, &device->queues) {
    tl_queue_close(TL_CONTAINER(link, tl_queue, link), cancelled);
  }
  pthread_mutex_unlock(&device->lock);
  tl_error_release(cancelled);
  tl_run_deferred();
  for (tl_queue *queue = NULL; (queue = detach_queue(device));) {
    (void)tl_queue_await_issue(queue, TL_FOREVER, &(tl_fence){0});
    tl_queue_release_deferred(queue);
  }
  tl_lanes_drain(device->lanes);
  tl_lanes_observe(device->lanes);
  tl_lanes_retire(device->lanes, TL_MAX_LANES);
  tl_run_deferred();
  tl_workers_stop(device->lanes->workers);
  if (device->on_leak) {
    tl_report_leaks(device->pool_set, device->on_leak, device->on_leak_data);
  }
  tl_device_release(device);
  tl_run_deferred();
  if (tl_profiler_is_on()) {
    tl_profiler_flush();
  }
}

tl_status tl_device_get_info(tl_device *device, tl_device_info *out_info) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_info);
  return TL_WRITE_STRUCT(tl_device_info, memory_reason, &device->info, out_info);
}

tl_status tl_device_get_staging_stats(tl_device *device, tl_staging_stats *out_stats) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_stats);
  const tl_staging_stats stats = tl_staging_read_stats(device->staging);
  return TL_WRITE_STRUCT(tl_staging_stats, limit_bytes, &stats, out_stats);
}

tl_status tl_device_reset_staging_peak(tl_device *device) {
  TL_REQUIRE(device);
  tl_staging_reset_peak(device->staging);
  return TL_OK;
}

tl_status tl_device_trim_staging(tl_device *device, uint64_t *out_released) {
  TL_REQUIRE(device);
  uint64_t released = 0;
  const tl_status status = tl_staging_trim(device->staging, &released);
  if (status == TL_OK && out_released) {
    *out_released = released;
  }
  return tl_return(status);
}

tl_status tl_device_check(tl_device *device) {
  TL_REQUIRE(device);
  tl_lanes_retire(device->lanes, TL_MAX_LANES);
  return tl_return(tl_context_check(device->context));
}

tl_pool *tl_device_pool(tl_device *device) { return device ? device->pool : NULL; }

tl_buffer *tl_device_address_space(tl_device *device) {
  return device ? device->address_space : NULL;
}

tl_status tl_semaphore_create(tl_device *device, const tl_semaphore_options *options,
                              tl_semaphore **out_semaphore) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_semaphore);
  return tl_return(tl_semaphore_new(device->lanes, options, out_semaphore));
}

tl_status tl_pool_create(tl_device *device, const tl_pool_options *options, tl_pool **out_pool) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_pool);
  return tl_return(tl_pool_new(device->pool_set, options, out_pool));
}

tl_status tl_device_query_memory(tl_device *device, tl_memory_kind kind, uint32_t usage,
                                 tl_memory_info *out_info) {
  TL_REQUIRE(device);
  TL_REQUIRE(out_info);
  tl_memory_info info;
  TL_TRY(tl_kind_query(&device->context->caps, kind, usage, &info));
  return TL_WRITE_STRUCT(tl_memory_info, reason, &info, out_info);
}

tl_status tl_buffer_import(tl_device *device, const tl_import *import, tl_buffer **out_buffer) {
  TL_REQUIRE(device);
  TL_REQUIRE(import);
  TL_REQUIRE(out_buffer);
  return tl_return(tl_import_create(device->pool_set, import, out_buffer));
}
