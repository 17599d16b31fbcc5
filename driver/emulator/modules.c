#include "driver/emulator/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SHARED_LIMIT (48 * 1024)

typedef struct kernel_name {
  struct kernel_name *next;
  char text[];
} kernel_name;

static kernel_name *kernel_names;

static const char *intern(const char *text) {
  for (const kernel_name *name = kernel_names; name; name = name->next) {
    if (strcmp(name->text, text) == 0) {
      return name->text;
    }
  }
  const size_t size = strlen(text) + 1;
  kernel_name *name = malloc(sizeof *name + size);
  if (!name) {
    return NULL;
  }
  name->next = kernel_names;
  kernel_names = name;
  return memcpy(name->text, text, size);
}

void tl_emu_kernel_names_reset(void) {
  while (kernel_names) {
    kernel_name *name = kernel_names;
    kernel_names = name->next;
    free(name);
  }
}

static bool is_ptx(const char *image) {
  return *image && strncmp(image, "\177ELF", 4) != 0 && strncmp(image, "\x50\xED\x55\xBA", 4) != 0;
}

static CUresult refuse_ptx(unsigned option_count, const CUjit_option *options, void **values) {
  char *log = NULL;
  size_t size = 0;
  for (unsigned i = 0; i < option_count; i++) {
    log = options[i] == CU_JIT_ERROR_LOG_BUFFER ? values[i] : log;
    size = options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES ? (uintptr_t)values[i] : size;
  }
  (void)snprintf(log, log ? size : 0, "the emulator found no .version directive");
  return CUDA_ERROR_INVALID_PTX;
}

static bool has_entry(const char *ptx, const char *name) {
  const size_t length = strlen(name);
  while ((ptx = strstr(ptx, ".entry"))) {
    ptx += strlen(".entry");
    ptx += strspn(ptx, " \t\r\n");
    if (strncmp(ptx, name, length) == 0 && strchr(" \t\r\n({", ptx[length])) {
      return true;
    }
  }
  return false;
}

CUresult tl_emu_module_load_data(CUmodule *out_module, const void *image, unsigned option_count,
                                 CUjit_option *options, void **option_values) {
  EMU_CALL(module_load_data);
  EMU_REQUIRE(out_module);
  EMU_REQUIRE(image);
  if (option_count) {
    EMU_REQUIRE(options);
    EMU_REQUIRE(option_values);
  }
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  tl_emu_await_device(device);
  EMU_TRY(tl_emu_need_working_context(&device));
  if (is_ptx(image) && !strstr(image, ".version")) {
    return refuse_ptx(option_count, options, option_values);
  }
  const size_t text = is_ptx(image) ? strlen(image) + 1 : 0;
  emu_module *module = calloc(1, sizeof *module + text);
  if (!module || tl_emu_handle_open(&module->object, EMU_MODULE, device) != CUDA_SUCCESS) {
    free(module);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  tl_dlist_init(&module->functions);
  module->ptx = text ? memcpy(module + 1, image, text) : NULL;
  *out_module = module->object.handle;
  return CUDA_SUCCESS;
}

// Blocks until the module's launches have ended, since their twins need only outlive the module.
void tl_emu_module_destroy_object(void *module) {
  emu_module *dropped = module;
  tl_emu_handle_close(&dropped->object);
  TL_DLIST_EACH(link, &dropped->functions) {
    emu_function *function = TL_CONTAINER(link, emu_function, link);
    tl_emu_handle_close(&function->object);
    free(function);
  }
  dropped->unloading = true;
  while (dropped->launches) {
    tl_emu_block();
  }
  free(dropped);
}

CUresult tl_emu_module_unload(CUmodule handle) {
  EMU_CALL(module_unload);
  EMU_RESOLVE(emu_module, module, handle, EMU_MODULE);
  const emu_device *device = module->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  tl_emu_module_destroy_object(module);
  return device->lost;
}

CUresult tl_emu_module_get_function(CUfunction *out_function, CUmodule handle, const char *name) {
  EMU_CALL(module_get_function);
  EMU_REQUIRE(out_function);
  EMU_REQUIRE(name);
  EMU_RESOLVE(emu_module, module, handle, EMU_MODULE);
  emu_device *device = module->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  EMU_TRY(device->lost);
  if (module->ptx && !has_entry(module->ptx, name)) {
    return CUDA_ERROR_NOT_FOUND;
  }
  const char *interned = intern(name);
  TL_DLIST_EACH(link, &module->functions) {
    const emu_function *function = TL_CONTAINER(link, emu_function, link);
    if (function->name == interned) {
      *out_function = function->object.handle;
      return CUDA_SUCCESS;
    }
  }
  emu_function *function = interned ? calloc(1, sizeof *function) : NULL;
  if (!function || tl_emu_handle_open(&function->object, EMU_FUNCTION, device) != CUDA_SUCCESS) {
    free(function);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  function->module = module;
  function->name = interned;
  function->shared_limit = DEFAULT_SHARED_LIMIT;
  tl_dlist_append(&module->functions, &function->link);
  *out_function = function->object.handle;
  return CUDA_SUCCESS;
}

// Not a CUDA call, so it is neither counted nor failed.
CUresult tl_emu_attach_twin(CUfunction handle, const tl_twin *twin) {
  EMU_LOCKED();
  tl_emu_call_name = "attach_twin";
  EMU_REQUIRE(twin);
  EMU_REQUIRE(twin->run);
  if (twin->parameter_count) {
    EMU_REQUIRE(twin->parameter_sizes);
  }
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  function->twin = twin;
  return CUDA_SUCCESS;
}

CUresult tl_emu_func_get_attribute(int *out_value, CUfunction_attribute attribute,
                                   CUfunction handle) {
  EMU_CALL(func_get_attribute);
  EMU_REQUIRE(out_value);
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  const emu_device *device = function->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  EMU_TRY(device->lost);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      *out_value = EMU_MAX_BLOCK_THREADS;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      *out_value = function->shared_limit;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      *out_value = device->model->major * 10 + device->model->minor;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      *out_value = 64;  // The most with which the largest block fits.
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      *out_value = 0;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature.
CUresult tl_emu_func_get_parameter(CUfunction handle, size_t index, size_t *offset, size_t *size) {
  EMU_CALL(func_get_parameter);
  (void)index;
  EMU_REQUIRE(offset && size);
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  EMU_TRY(function->object.device->lost);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult tl_emu_func_set_attribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  EMU_CALL(func_set_attribute);
  EMU_RESOLVE(emu_function, function, handle, EMU_FUNCTION);
  const emu_device *device = function->object.device;
  EMU_TRY(tl_emu_need_context_of(device));
  EMU_TRY(device->lost);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 &&
      value <= 100) {
    return CUDA_SUCCESS;
  }
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    return EMU_INVALID("attribute %d of %s cannot be set to %d", (int)attribute, function->name,
                       value);
  }
  if (value < 0 || value > device->model->shared_bytes) {
    return EMU_REFUSE(CUDA_ERROR_INVALID_VALUE, TL_FINDING_BAD_LAUNCH,
                      "%s asks for %d bytes of shared memory, but the device has %d",
                      function->name, value, device->model->shared_bytes);
  }
  function->shared_limit = value;
  return CUDA_SUCCESS;
}
