#include "driver/context.h"

#include "base/alloc.h"
#include "driver/loader.h"

#define NAME(field, symbol, version) .field = #symbol,
const struct tl_driver_names tl_driver_names = {TL_DRIVER_REQUIRED(NAME) TL_DRIVER_OPTIONAL(NAME)};

// The context of this thread's innermost scope.
static _Thread_local tl_context *entered;

static const char *result_name(const tl_driver *driver, CUresult result) {
  const char *name = NULL;
  return driver->get_error_name(result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

bool tl_result_is_fatal(CUresult result) {
  const int code = (int)result;
  return code == 4 || code == 214 || code == 226 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

static void tell_listeners(tl_task *task) {
  tl_context *context = TL_CONTAINER(task, tl_context, loss_task);
  pthread_mutex_lock(&context->lock);
  TL_DLIST_EACH(link, &context->listeners) {
    tl_loss_listener *listener = TL_CONTAINER(link, tl_loss_listener, link);
    listener->notify(listener);
  }
  pthread_mutex_unlock(&context->lock);
  tl_context_release(context);
}

tl_status tl_context_fail(tl_context *context, CUresult result, const char *call) {
  if (tl_result_is_fatal(result)) {
    return tl_context_lose(context, result, call);
  }
  return TL_FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? TL_OUT_OF_MEMORY : TL_DRIVER_ERROR,
                 "%s failed with %s (%d)", call, result_name(context->driver, result), (int)result);
}

tl_status tl_context_lose(tl_context *context, CUresult result, const char *call) {
  const char *name = result_name(context->driver, result);
  tl_error *error = tl_error_capture(TL_FAIL(TL_DEVICE_LOST, "device %u is lost: %s gave %s (%d)",
                                             context->ordinal, call, name, (int)result));
  tl_error *first = NULL;
  if (!atomic_compare_exchange_strong(&context->lost, &first, error)) {
    tl_error_release(error);
    return tl_error_report(first);
  }
  // A context that is being opened or destroyed has no references, and no listeners.
  if (tl_try_ref(&context->refs)) {
    tl_defer(&context->loss_task, tell_listeners);
  }
  return TL_DEVICE_LOST;
}

tl_status tl_context_listen(tl_context *context, tl_loss_listener *listener) {
  pthread_mutex_lock(&context->lock);
  const tl_status status = tl_context_check(context);
  if (status == TL_OK) {
    tl_dlist_append(&context->listeners, &listener->link);
  }
  pthread_mutex_unlock(&context->lock);
  return status;
}

void tl_context_unlisten(tl_context *context, tl_loss_listener *listener) {
  pthread_mutex_lock(&context->lock);
  tl_dlist_remove(&listener->link);
  pthread_mutex_unlock(&context->lock);
}

tl_status tl_context_enter(tl_context *context, tl_scope *out_scope) {
  *out_scope = (tl_scope){.outer = entered, .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
  if (entered == context) {
    return TL_OK;
  }
  // If the query fails, pushing is still right. If the mode cannot be set, it is not restored.
  CUcontext current = NULL;
  if (context->driver->ctx_get_current(&current) != CUDA_SUCCESS || current != context->handle) {
    TL_TRY(TL_CU(context, ctx_push_current, context->handle));
    out_scope->pushed = true;
  }
  if (context->driver->exchange_capture_mode(&out_scope->capture_mode) != CUDA_SUCCESS) {
    out_scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  out_scope->context = context;
  entered = context;
  return TL_OK;
}

void tl_context_enter_to_clean_up(tl_context *context, tl_scope *out_scope) {
  if (tl_context_enter(context, out_scope) != TL_OK) {
    (void)tl_context_enter(context, out_scope);
  }
}

void tl_context_leave(tl_scope *scope) {
  if (!scope->context) {
    return;
  }
  if (scope->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    TL_CU_UNDO(scope->context, exchange_capture_mode, &scope->capture_mode);
  }
  if (scope->pushed) {
    CUcontext popped = NULL;
    TL_CU_UNDO(scope->context, ctx_pop_current, &popped);
  }
  entered = scope->outer;
  scope->context = NULL;
}

tl_status tl_context_count(const tl_driver *driver, uint32_t *out_count) {
  int count = 0;
  CUresult result = driver->init(0);
  if (result == CUDA_SUCCESS) {
    result = driver->device_get_count(&count);
  }
  if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && count == 0)) {
    return TL_FAIL(TL_UNAVAILABLE, "no GPU: the NVIDIA driver is installed, but sees no device");
  }
  if (result != CUDA_SUCCESS) {
    return TL_FAIL(TL_UNAVAILABLE, "no usable NVIDIA driver: starting it gave %s (%d)",
                   result_name(driver, result), (int)result);
  }
  *out_count = (uint32_t)count;
  return TL_OK;
}

// An attribute that the driver does not know reads as 0.
static tl_status attribute(tl_context *context, CUdevice_attribute which, uint32_t *out_value) {
  int value = 0;
  const CUresult result = context->driver->device_get_attribute(&value, which, context->device);
  *out_value = result == CUDA_SUCCESS ? (uint32_t)value : 0;
  return result == CUDA_ERROR_INVALID_VALUE
             ? TL_OK
             : tl_context_result(context, result, tl_driver_names.device_get_attribute);
}

static tl_status probe_host_memory(tl_context *context) {
  uint32_t concurrent = 0;
  uint32_t registration = 0;
  uint32_t read_only = 0;
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, &concurrent));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, &registration));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, &read_only));
  context->caps.concurrent_managed_access = concurrent;
  context->caps.host_registration = registration;
  context->caps.read_only_registration = read_only;
  return TL_OK;
}

static tl_status probe_virtual_memory(tl_context *context) {
  uint32_t supported = 0;
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &supported));
  const CUmemAllocationProp memory = tl_context_memory(context);
  return supported && context->driver->mem_create
             ? TL_CU(context, mem_granularity, &context->caps.page_bytes, &memory,
                     CU_MEM_ALLOC_GRANULARITY_MINIMUM)
             : TL_OK;
}

static tl_status probe(tl_context *context) {
  tl_capabilities *caps = &context->caps;
  int version = 0;
  size_t memory = 0;
  uint32_t major = 0;
  uint32_t minor = 0;
  uint32_t pools = 0;
  TL_TRY(TL_CU(context, driver_get_version, &version));
  TL_TRY(TL_CU(context, device_get_name, caps->name, sizeof caps->name - 1, context->device));
  TL_TRY(TL_CU(context, device_total_mem, &memory, context->device));
  TL_TRY(TL_CU(context, ctx_get_priority_range, &caps->lowest_priority, &caps->highest_priority));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &caps->multiprocessors));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                   &caps->shared_bytes));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &pools));
  TL_TRY(attribute(context, CU_DEVICE_ATTRIBUTE_MAX_PITCH, &caps->max_pitch));
  TL_TRY(probe_host_memory(context));
  TL_TRY(probe_virtual_memory(context));
  caps->driver_version = (uint32_t)version;
  caps->memory_bytes = memory;
  caps->compute_capability = major * 10 + minor;
  caps->parameter_bytes = major >= 7 && version >= 12010 ? 32764 : 4096;
  caps->pools = pools && context->driver->pool_create;
  return TL_OK;
}

static void destroy(tl_context *context) {
  if (context->handle) {
    TL_CU_UNDO(context, primary_ctx_release, context->device);
  }
  tl_error_release(context->lost);
  pthread_mutex_destroy(&context->lock);
  tl_free(context);
  tl_fork_count_context(-1);
}

static tl_status attach(tl_context *context) {
  CUcontext handle = NULL;
  TL_TRY(TL_CU(context, device_get, &context->device, (int)context->ordinal));
  TL_TRY(TL_CU(context, primary_ctx_retain, &handle, context->device));
  context->handle = handle;
  tl_scope scope;
  TL_TRY(tl_context_enter(context, &scope));
  const tl_status status = probe(context);
  tl_context_leave(&scope);
  return status;
}

tl_status tl_context_open(const tl_driver *driver, uint32_t ordinal, tl_context **out_context) {
  tl_stay_loaded();
  uint32_t count = 0;
  TL_TRY(tl_context_count(driver, &count));
  if (ordinal >= count) {
    return TL_FAIL(TL_UNAVAILABLE, "no GPU with ordinal %u: the driver has %u", ordinal, count);
  }
  tl_context *context = tl_calloc(1, sizeof *context);
  if (!context) {
    return TL_NO_HOST_MEMORY("a device");
  }
  tl_fork_count_context(1);
  context->driver = driver;
  context->ordinal = ordinal;
  pthread_mutex_init(&context->lock, NULL);
  tl_dlist_init(&context->listeners);
  const tl_status status = attach(context);
  if (status != TL_OK) {
    destroy(context);
    return status;
  }
  atomic_store(&context->refs, 1);
  *out_context = context;
  return TL_OK;
}

tl_context *tl_context_retain(tl_context *context) {
  tl_ref(&context->refs);
  return context;
}

void tl_context_release(tl_context *context) {
  if (context && tl_unref(&context->refs)) {
    destroy(context);
  }
}
