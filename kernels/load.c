// Chooses the families that a device can run, and loads their images.
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/math.h"
#include "kernels/kernels.h"
#include "kernels/plan/registry.h"

extern const tl_family tl_gemv_family, tl_few_rows_family, tl_hopper_family, tl_tiled_family,
    tl_native_portable_family, tl_portable_family;

// The most specialised first. The last needs nothing from nvcc.
static const tl_family *const automatic[] = {&tl_gemv_family, &tl_hopper_family, &tl_tiled_family,
                                             &tl_native_portable_family, &tl_portable_family};

static const tl_family *const by_id[] = {[TL_KERNELS_HOPPER] = &tl_hopper_family,
                                         [TL_KERNELS_FEW_ROWS] = &tl_few_rows_family,
                                         [TL_KERNELS_TILED] = &tl_tiled_family,
                                         [TL_KERNELS_PORTABLE] = &tl_portable_family};

_Static_assert(TL_COUNT_OF(automatic) < TL_MOST_FAMILIES, "a forced family may come before them");

static bool is_complete(const tl_kernels *kernels) {
  const tl_family *last =
      kernels->family_count ? kernels->families[kernels->family_count - 1].family : NULL;
  return last && !last->takes && !last->only_plain;
}

static void unload_family(tl_context *context, const tl_loaded_family *loaded) {
  loaded->family->unload(context, loaded->state);
  tl_free(loaded->state);
}

// TL_UNSUPPORTED if the device cannot run the family, or its driver refuses the images.
static tl_status add_family(tl_kernels *kernels, const tl_family *family, bool forced) {
  const tl_capabilities *caps = &kernels->context->caps;
  if (!family->runs_on(kernels->context)) {
    return TL_FAIL(TL_UNSUPPORTED,
                   "the %s kernels cannot run on %s, which is sm_%u with a driver for CUDA %u.%u",
                   family->name, caps->name, caps->compute_capability, caps->driver_version / 1000,
                   caps->driver_version % 1000 / 10);
  }
  const tl_loaded_family loaded = {family, tl_calloc(1, family->state_bytes), forced};
  if (!loaded.state) {
    return TL_NO_HOST_MEMORY("the kernels");
  }
  const tl_status status = family->load(kernels->context, loaded.state);
  if (status == TL_OK) {
    kernels->families[kernels->family_count++] = loaded;
  } else {
    unload_family(kernels->context, &loaded);
  }
  return status;
}

#define APPEND(text, ...) \
  (void)snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static void explain(tl_kernels *kernels, const char *refusals) {
  for (size_t i = 0; i < kernels->family_count; i++) {
    APPEND(kernels->reason, "%s%s", i ? ", " : "", kernels->families[i].family->name);
  }
  if (kernels->families[0].forced) {
    APPEND(kernels->reason, ": %s is forced", kernels->families[0].family->name);
  } else if (tl_module_nvcc_runs_on(kernels->context)) {
    APPEND(kernels->reason, ": chosen for each matmul, from those that sm_%u can run",
           kernels->context->caps.compute_capability);
  } else {
    APPEND(kernels->reason, ": the others need sm_%d and a driver for CUDA %d",
           TL_NVCC_MIN_CAPABILITY, TL_NVCC_MIN_DRIVER / 1000);
  }
  APPEND(kernels->reason, "%s", refusals);
}

// The forced family, then the others, up to the first that leaves nothing for the next.
static tl_status load_families(tl_kernels *kernels, const tl_family *forced) {
  char refusals[sizeof kernels->reason / 4 * 3] = "";
  TL_TRY(forced ? add_family(kernels, forced, true) : TL_OK);
  for (size_t i = 0; i < TL_COUNT_OF(automatic) && !is_complete(kernels); i++) {
    const tl_family *family = automatic[i];
    const bool last = i + 1 == TL_COUNT_OF(automatic);
    if (family == forced || (!last && !family->runs_on(kernels->context))) {
      continue;
    }
    const tl_status status = add_family(kernels, family, false);
    if (status == TL_UNSUPPORTED && !last) {
      APPEND(refusals, "; %s did not load: %.110s", family->name, tl_last_error());
    } else {
      TL_TRY(status);
    }
  }
  explain(kernels, refusals);
  return TL_OK;
}

// Loads nvcc's image if the device has any of those, and otherwise clang's.
static tl_status load_either(tl_kernels *kernels,
                             tl_status (*load)(tl_kernels *kernels, bool portable)) {
  const bool portable = kernels->families[0].family == &tl_portable_family;
  const tl_status status = load(kernels, portable);
  return status == TL_UNSUPPORTED && !portable ? load(kernels, true) : status;
}

static tl_status load_all(tl_kernels *kernels, tl_kernel_family forced) {
  TL_TRY(load_families(kernels, by_id[forced]));
  TL_TRY(load_either(kernels, tl_kernels_load_utility));
  TL_TRY(load_either(kernels, tl_kernels_load_experts));
  return load_either(kernels, tl_kernels_load_narrow);
}

const char *tl_kernels_reason(const tl_kernels *kernels) { return kernels->reason; }

tl_status tl_kernels_load(tl_context *context, tl_kernel_family forced, bool batch_invariant,
                          tl_kernels **out_kernels) {
  tl_kernels *kernels = tl_calloc(1, sizeof *kernels);
  if (!kernels) {
    return TL_NO_HOST_MEMORY("the kernels");
  }
  kernels->context = context;
  kernels->batch_invariant = batch_invariant;
  tl_scope scope;
  tl_status status = tl_context_enter(context, &scope);
  if (status == TL_OK) {
    status = load_all(kernels, forced);
  }
  tl_context_leave(&scope);
  if (status != TL_OK) {
    tl_kernels_unload(kernels);
    return status;
  }
  *out_kernels = kernels;
  return TL_OK;
}

void tl_kernels_unload(tl_kernels *kernels) {
  // The families are loaded first, so without one there is nothing to give back.
  if (kernels && kernels->family_count) {
    tl_scope scope;
    tl_context_enter_to_clean_up(kernels->context, &scope);
    tl_module_unload(kernels->context, kernels->utility);
    tl_module_unload(kernels->context, kernels->experts);
    tl_module_unload(kernels->context, kernels->narrow);
    for (size_t i = 0; i < kernels->family_count; i++) {
      unload_family(kernels->context, &kernels->families[i]);
    }
    tl_context_leave(&scope);
  }
  tl_free(kernels);
}
