#include "kernels/module.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/math.h"

// What the images need: cp.async and mma.sync, and a driver as new as their compiler.
#define MIN_COMPUTE_CAPABILITY 80
#define MIN_DRIVER_VERSION (CUDA_VERSION / 1000 * 1000)

extern const unsigned char tl_utility_image[], tl_gemm_f32_image[], tl_gemm_f16_image[],
    tl_gemm_bf16_image[];

const size_t tl_gemm_class_bytes[] = {TL_GEMM_CLASS_BYTES_0, TL_GEMM_CLASS_BYTES_1,
                                      TL_GEMM_CLASS_BYTES_2};

#define SHAPE(prefix, type, bytes, name, m, n, k, warps_m, warps_n, slices, stages, turn, blocks, \
              ...)                                                                                \
  {prefix #name,                                                                                  \
   type,                                                                                          \
   m,                                                                                             \
   n,                                                                                             \
   32 * (warps_m) * (warps_n) * (slices),                                                         \
   TL_SHARED_BYTES(m, n, k, slices, stages, bytes),                                               \
   __VA_ARGS__},
#define F32_SHAPE(...) SHAPE("tl_gemm_f32_", TL_F32, 4, __VA_ARGS__)
#define F16_SHAPE(...) SHAPE("tl_gemm_f16_", TL_F16, 2, __VA_ARGS__)
#define BF16_SHAPE(...) SHAPE("tl_gemm_bf16_", TL_BF16, 2, __VA_ARGS__)

// NOLINTBEGIN(bugprone-branch-clone): TL_LARGER of two equal sizes.
static const tl_gemm_shape shapes[] = {TL_F32_SHAPES(F32_SHAPE) TL_MMA_SHAPES(F16_SHAPE)
                                           TL_MMA_SHAPES(BF16_SHAPE)};
// NOLINTEND(bugprone-branch-clone)

static const unsigned char *const family_images[TL_FAMILY_COUNT] = {
    [TL_F32] = tl_gemm_f32_image, [TL_F16] = tl_gemm_f16_image, [TL_BF16] = tl_gemm_bf16_image};

static tl_status check_support(const tl_context *context) {
  const tl_capabilities *caps = &context->caps;
  if (context->driver->attach_twin) {
    return TL_OK;
  }
  if (caps->compute_capability < MIN_COMPUTE_CAPABILITY) {
    return TL_FAIL(TL_UNSUPPORTED, "the kernels need sm_%d or later, but %s is sm_%u",
                   MIN_COMPUTE_CAPABILITY, caps->name, caps->compute_capability);
  }
  if (caps->driver_version < MIN_DRIVER_VERSION) {
    return TL_FAIL(TL_UNSUPPORTED, "the kernels need a driver for CUDA %d, but this is for %u.%u",
                   MIN_DRIVER_VERSION / 1000, caps->driver_version / 1000,
                   caps->driver_version % 1000 / 10);
  }
  return TL_OK;
}

static tl_status load_module(tl_context *context, const void *image, CUmodule *out_module) {
  CUmodule module = NULL;
  const CUresult result = context->driver->module_load_data(&module, image, 0, NULL, NULL);
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
      result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND) {
    return TL_FAIL(TL_UNSUPPORTED,
                   "this driver cannot compile the kernels for %s (error %d): they were built "
                   "with CUDA %d.%d",
                   context->caps.name, (int)result, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
  }
  TL_TRY(tl_context_result(context, result, tl_driver_names.module_load_data));
  *out_module = module;
  return TL_OK;
}

static tl_status resolve(tl_context *context, CUmodule module, const char *name,
                         const tl_twin *twin, CUfunction *out_function) {
  TL_TRY(TL_CU(context, module_get_function, out_function, module, name));
  if (!context->driver->attach_twin) {
    return TL_OK;
  }
  return tl_context_result(context, context->driver->attach_twin(*out_function, twin),
                           "attaching a twin");
}

static tl_status add_kernel(tl_context *context, tl_gemm_family *family,
                            const tl_gemm_shape *shape) {
  tl_gemm_kernel *kernel = &family->kernels[family->count++];
  kernel->shape = shape;
  for (uint32_t i = 0; i < shape->classes && i < TL_GEMM_CLASS_COUNT; i++) {
    if (tl_gemm_class_bytes[i] > context->caps.parameter_bytes) {
      break;
    }
    char name[64];
    (void)snprintf(name, sizeof name, "%s_%u", shape->name, i);
    kernel->twins[i] = (tl_twin){tl_gemm_twin_run, shape, 1, &tl_gemm_class_bytes[i]};
    TL_TRY(resolve(context, family->module, name, &kernel->twins[i], &kernel->entries[i]));
    TL_TRY(TL_CU(context, func_set_attribute, kernel->entries[i],
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shape->shared_bytes));
    kernel->classes++;
  }
  return TL_OK;
}

static tl_status load_family(tl_context *context, tl_type type, tl_gemm_family *family) {
  TL_TRY(load_module(context, family_images[type], &family->module));
  for (size_t i = 0; i < TL_COUNT_OF(shapes); i++) {
    if (shapes[i].type == type && shapes[i].shared_bytes <= context->caps.shared_bytes) {
      TL_TRY(add_kernel(context, family, &shapes[i]));
    }
  }
  if (family->count == 0 || family->kernels[0].classes == 0) {
    return TL_FAIL(TL_UNSUPPORTED,
                   "no matmul kernel fits %s, with %u bytes of shared memory and %u of parameters",
                   context->caps.name, context->caps.shared_bytes, context->caps.parameter_bytes);
  }
  return TL_OK;
}

static tl_status load_all(tl_kernels *kernels) {
  tl_context *context = kernels->context;
  TL_TRY(load_module(context, tl_utility_image, &kernels->utility));
  TL_TRY(resolve(context, kernels->utility, "tl_fill", &tl_fill_twin, &kernels->fill));
  TL_TRY(
      resolve(context, kernels->utility, "tl_copy_rows", &tl_copy_rows_twin, &kernels->copy_rows));
  TL_TRY(resolve(context, kernels->utility, "tl_write", &tl_write_twin, &kernels->write));
  TL_TRY(resolve(context, kernels->utility, "tl_delay", &tl_delay_twin, &kernels->delay));
  for (int type = 0; type < TL_FAMILY_COUNT; type++) {
    TL_TRY(load_family(context, (tl_type)type, &kernels->families[type]));
  }
  return TL_OK;
}

tl_status tl_kernels_load(tl_context *context, tl_kernel_family forced, bool batch_invariant,
                          tl_kernels **out_kernels) {
  TL_TRY(check_support(context));
  tl_kernels *kernels = tl_calloc(1, sizeof *kernels);
  if (!kernels) {
    return TL_NO_HOST_MEMORY("the kernels");
  }
  kernels->context = context;
  kernels->forced = forced;
  kernels->batch_invariant = batch_invariant;
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  if (status == TL_OK) {
    status = load_all(kernels);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_kernels_unload(kernels);
    return status;
  }
  *out_kernels = kernels;
  return TL_OK;
}

static void unload_module(tl_context *context, CUmodule module) {
  if (module) {
    TL_CU_UNDO(context, module_unload, module);
  }
}

void tl_kernels_unload(tl_kernels *kernels) {
  if (!kernels) {
    return;
  }
  // It is loaded first, so without it there is nothing to give back.
  if (kernels->utility) {
    tl_scope scope;
    tl_context_enter_to_clean_up(kernels->context, &scope);
    unload_module(kernels->context, kernels->utility);
    for (int type = 0; type < TL_FAMILY_COUNT; type++) {
      unload_module(kernels->context, kernels->families[type].module);
    }
    tl_context_leave(&scope);
  }
  tl_free(kernels);
}
