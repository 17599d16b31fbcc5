#include "driver/module.h"

tl_status tl_module_load(tl_context *context, const void *image, CUmodule *out_module) {
  CUmodule module = NULL;
  const CUresult result = context->driver->module_load_data(&module, image, 0, NULL, NULL);
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
      result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
      result == CUDA_ERROR_JIT_COMPILATION_DISABLED || result == CUDA_ERROR_INVALID_IMAGE ||
      result == CUDA_ERROR_INVALID_PTX) {
    return TL_FAIL(TL_UNSUPPORTED,
                   "this driver refuses kernels that were built with CUDA %d.%d (error %d)",
                   CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, (int)result);
  }
  TL_TRY(tl_context_result(context, result, tl_driver_names.module_load_data));
  *out_module = module;
  return TL_OK;
}

void tl_module_unload(tl_context *context, CUmodule module) {
  if (module) {
    TL_CU_UNDO(context, module_unload, module);
  }
}

tl_status tl_module_resolve(tl_context *context, CUmodule module, const char *name,
                            const tl_twin *twin, uint32_t shared_bytes, CUfunction *out_function) {
  TL_TRY(TL_CU(context, module_get_function, out_function, module, name));
  if (shared_bytes) {
    TL_TRY(TL_CU(context, func_set_attribute, *out_function,
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_bytes));
  }
  if (!context->driver->attach_twin) {
    return TL_OK;
  }
  return tl_context_result(context, context->driver->attach_twin(*out_function, twin),
                           "attaching a twin");
}

tl_status tl_module_prefer_shared(tl_context *context, CUfunction function) {
  return TL_CU(context, func_set_attribute, function,
               CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
               CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

tl_status tl_module_count_clusters(tl_context *context, CUfunction function, uint32_t threads,
                                   uint32_t shared_bytes, uint32_t size, uint32_t *out_count) {
  CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {size, 1, 1}};
  const CUlaunchConfig config = {size, 1, 1, threads, 1, 1, shared_bytes, NULL, &cluster, 1};
  int count = 0;
  const CUresult result = context->driver->max_active_clusters
                              ? context->driver->max_active_clusters(&count, function, &config)
                              : CUDA_ERROR_INVALID_CLUSTER_SIZE;
  *out_count = result == CUDA_SUCCESS ? (uint32_t)count : 0;
  return result == CUDA_ERROR_INVALID_CLUSTER_SIZE
             ? TL_OK
             : tl_context_result(context, result, tl_driver_names.max_active_clusters);
}
