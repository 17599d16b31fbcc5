#include "scheduler/executable/executable.h"

#include <inttypes.h>
#include <string.h>

#include "base/arguments.h"
#include "driver/image.h"

tl_status tl_executable_load(tl_device *device, const void *image, size_t size,
                             tl_executable **out_executable) {
  TL_REQUIRE(device);
  TL_REQUIRE(image);
  TL_REQUIRE(out_executable);
  TL_TRY(tl_context_check(device->context));
  tl_executable *executable = tl_calloc(1, sizeof *executable);
  if (!executable) {
    return TL_NO_HOST_MEMORY("an executable");
  }
  tl_scope scope;
  tl_status status = tl_context_enter(device->context, &scope);
  if (status == TL_OK) {
    status = tl_image_load(device->context, image, size, &executable->module);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_free(executable);
    return tl_return(status);
  }
  atomic_init(&executable->refs, 1);
  executable->device = tl_device_retain(device);
  pthread_mutex_init(&executable->lock, NULL);
  *out_executable = executable;
  return TL_OK;
}

static void destroy_kernel(tl_kernel *kernel) {
  tl_free(kernel->sizes);
  tl_free(kernel);
}

static void destroy(tl_task *task) {
  tl_executable *executable = TL_CONTAINER(task, tl_executable, end.task);
  tl_context *context = executable->device->context;
  tl_scope scope;
  tl_context_enter_to_clean_up(context, &scope);
  TL_CU_UNDO(context, module_unload, executable->module);
  tl_context_leave(&scope);
  while (executable->kernels) {
    tl_kernel *kernel = executable->kernels;
    executable->kernels = kernel->next;
    destroy_kernel(kernel);
  }
  pthread_mutex_destroy(&executable->lock);
  tl_device_release(executable->device);
  tl_free(executable);
}

// cuModuleUnload blocks until the device's running work ends, so a worker calls it.
static void hand_over(tl_task *task) {
  tl_executable *executable = TL_CONTAINER(task, tl_executable, end.task);
  executable->end.stalls = true;
  tl_clean_up_post(executable->device->lanes->workers, &executable->end, destroy);
}

void tl_executable_release_deferred(tl_executable *executable, const tl_fences *uses) {
  if (uses) {
    tl_spin_lock(&executable->uses_lock);
    tl_fences_merge(&executable->end.uses, uses);
    tl_spin_unlock(&executable->uses_lock);
  }
  if (tl_unref(&executable->refs)) {
    tl_defer(&executable->end.task, hand_over);
  }
}

void tl_executable_release(tl_executable *executable) {
  if (executable && !tl_is_forked_child) {
    tl_executable_release_deferred(executable, NULL);
    tl_run_deferred();
  }
}

// Room for the sizes, followed by that of the twin's hidden argument.
static size_t *new_signature(size_t count) {
  size_t *sizes = tl_calloc(count + 1, sizeof *sizes);
  if (sizes) {
    sizes[count] = sizeof(tl_declared);
  }
  return sizes;
}

static tl_status adopt_signature(tl_kernel *kernel, size_t *sizes, size_t count) {
  tl_context *context = kernel->executable->device->context;
  kernel->sizes = sizes;
  kernel->argument_count = count;
  kernel->twin = (tl_twin){tl_kernel_run_twin, kernel, count + 1, sizes};
  return tl_kernel_needs_twin(kernel)
             ? tl_context_result(context,
                                 context->driver->attach_twin(kernel->function, &kernel->twin),
                                 "attaching a twin")
             : TL_OK;
}

static tl_status ask_signature(tl_context *context, tl_kernel *kernel) {
  size_t found[TL_MAX_CALL_ITEMS + 1];
  size_t count = 0;
  CUresult result = context->driver->func_get_parameter ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  while (result == CUDA_SUCCESS && count < TL_COUNT_OF(found)) {
    result =
        context->driver->func_get_parameter(kernel->function, count, &(size_t){0}, &found[count]);
    count += result == CUDA_SUCCESS;
  }
  if (result == CUDA_ERROR_NOT_SUPPORTED) {
    return TL_OK;
  }
  if (result != CUDA_ERROR_INVALID_VALUE) {  // Which is how the driver says that there are no more.
    TL_TRY(tl_context_result(context, result, tl_driver_names.func_get_parameter));
  }
  kernel->signature_refs = 1;
  size_t *sizes = new_signature(count);
  return sizes ? adopt_signature(kernel, memcpy(sizes, found, count * sizeof *sizes), count)
               : TL_NO_HOST_MEMORY("a kernel");
}

static tl_status resolve(tl_context *context, tl_kernel *kernel) {
  const CUresult result = context->driver->module_get_function(
      &kernel->function, kernel->executable->module, kernel->name);
  if (result == CUDA_ERROR_NOT_FOUND) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "the executable has no kernel named '%s'", kernel->name);
  }
  TL_TRY(tl_context_result(context, result, tl_driver_names.module_get_function));
  int threads = 0;
  int static_bytes = 0;
  TL_TRY(TL_CU(context, func_get_attribute, &threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
               kernel->function));
  TL_TRY(TL_CU(context, func_get_attribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
               kernel->function));
  kernel->max_threads = (uint32_t)threads;
  kernel->max_shared_bytes = context->caps.shared_bytes - (uint32_t)static_bytes;
  TL_TRY(TL_CU(context, func_set_attribute, kernel->function,
               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)kernel->max_shared_bytes));
  return ask_signature(context, kernel);
}

static tl_status add_kernel(tl_executable *executable, const char *name,
                            const tl_kernel_options *options) {
  tl_context *context = executable->device->context;
  const size_t size = strlen(name) + 1;
  tl_kernel *kernel = tl_calloc(1, sizeof *kernel + size);
  if (!kernel) {
    return TL_NO_HOST_MEMORY("a kernel");
  }
  kernel->executable = executable;
  kernel->options = *options;
  memcpy(kernel->name, name, size);
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  status = status == TL_OK ? resolve(context, kernel) : status;
  tl_context_leave(&scope);
  if (status != TL_OK) {
    destroy_kernel(kernel);
    return status;
  }
  kernel->next = executable->kernels;
  executable->kernels = kernel;
  return TL_OK;
}

static tl_status get_locked(tl_executable *executable, const char *name,
                            const tl_kernel_options *options, tl_kernel **out_kernel) {
  tl_kernel *kernel = executable->kernels;
  while (kernel && strcmp(kernel->name, name) != 0) {
    kernel = kernel->next;
  }
  if (!kernel) {
    TL_TRY(add_kernel(executable, name, options));
    kernel = executable->kernels;
  }
  if (kernel->options.twin != options->twin || kernel->options.twin_data != options->twin_data ||
      kernel->options.flags != options->flags) {
    return TL_FAIL(TL_INVALID_STATE, "the kernel '%s' already has other options", name);
  }
  *out_kernel = kernel;
  return TL_OK;
}

tl_status tl_executable_get_kernel(tl_executable *executable, const char *name,
                                   const tl_kernel_options *options, tl_kernel **out_kernel) {
  TL_REQUIRE(executable);
  TL_REQUIRE(name);
  TL_REQUIRE(out_kernel);
  tl_kernel_options chosen;
  TL_TRY(TL_READ_STRUCT(tl_kernel_options, flags, options, &chosen));
  const uint64_t unknown = chosen.flags & ~(uint64_t)TL_KERNEL_WAITS_ITSELF;
  if (unknown) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "unknown kernel flags 0x%" PRIx64, unknown);
  }
  pthread_mutex_lock(&executable->lock);
  const tl_status status = get_locked(executable, name, &chosen, out_kernel);
  pthread_mutex_unlock(&executable->lock);
  return tl_return(status);
}

static tl_status check_locked(tl_kernel *kernel, const tl_argument *arguments, size_t count) {
  if (!kernel->sizes) {
    size_t *sizes = new_signature(count);
    for (size_t i = 0; sizes && i < count; ++i) {
      sizes[i] = tl_argument_size(&arguments[i]);
    }
    return sizes ? adopt_signature(kernel, sizes, count) : TL_NO_HOST_MEMORY("a kernel");
  }
  if (count != kernel->argument_count) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "dispatch: '%s' takes %zu arguments, but is given %zu",
                   kernel->name, kernel->argument_count, count);
  }
  for (size_t i = 0; i < count; ++i) {
    if (tl_argument_size(&arguments[i]) != kernel->sizes[i]) {
      return TL_FAIL(TL_INVALID_ARGUMENT,
                     "dispatch: argument %zu of '%s' takes %zu bytes, but is given %zu", i,
                     kernel->name, kernel->sizes[i], tl_argument_size(&arguments[i]));
    }
  }
  return TL_OK;
}

tl_status tl_kernel_check_arguments(tl_kernel *kernel, const tl_argument *arguments, size_t count) {
  tl_spin_lock(&kernel->executable->uses_lock);
  const tl_status status = check_locked(kernel, arguments, count);
  kernel->signature_refs += status == TL_OK;
  tl_spin_unlock(&kernel->executable->uses_lock);
  return status;
}

void tl_kernel_withdraw_arguments(tl_kernel *kernel) {
  tl_spin_lock(&kernel->executable->uses_lock);
  if (--kernel->signature_refs == 0) {
    tl_free(kernel->sizes);
    kernel->sizes = NULL;
  }
  tl_spin_unlock(&kernel->executable->uses_lock);
}
