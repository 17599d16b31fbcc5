// Chooses the families that a device can run, and loads their images.
#include <stdio.h>

#include "base/alloc.h"
#include "base/math.h"
#include "kernels/kernels.h"
#include "kernels/plan/registry.h"

extern const tl_family tl_skinny_family, tl_hopper_family, tl_tiled_family, tl_portable_family;

// The most specialised first.
static const tl_family *const families[] = {
    &tl_skinny_family,
    &tl_hopper_family,
    &tl_tiled_family,
    &tl_portable_family,
};

static bool leaves_nothing(const tl_loaded_family *loaded) {
  return !loaded->family->takes && (loaded->forced || !loaded->family->prefers);
}

// Lists the forced family, then the others, up to the first that leaves nothing for the next.
static tl_status choose_families(tl_kernels *kernels, tl_kernel_family forced) {
  const tl_capabilities *caps = &kernels->context->caps;
  const char *refused = forced == TL_KERNELS_AUTO ? "portable" : "forced";
  for (int pass = forced == TL_KERNELS_AUTO; pass < 2; pass++) {
    for (size_t i = 0; i < TL_COUNT_OF(families); i++) {
      const tl_loaded_family entry = {families[i], NULL, families[i]->id == forced};
      if (entry.forced != (pass == 0)) {
        continue;
      }
      refused = entry.family->name;
      if (entry.family->runs_on(kernels->context)) {
        kernels->families[kernels->family_count++] = entry;
        if (leaves_nothing(&entry)) {
          return TL_OK;
        }
      }
    }
    if (kernels->family_count == 0) {
      break;
    }
  }
  return TL_FAIL(TL_UNSUPPORTED,
                 "the %s kernels cannot run on %s, which is sm_%u with a driver for CUDA %u.%u",
                 refused, caps->name, caps->compute_capability, caps->driver_version / 1000,
                 caps->driver_version % 1000 / 10);
}

static void explain_families(tl_kernels *kernels) {
  char *text = kernels->reason;
  const char *end = text + sizeof kernels->reason;
  for (size_t i = 0; i < kernels->family_count; i++) {
    text += snprintf(text, end - text, "%s%s", i ? ", " : "", kernels->families[i].family->name);
  }
  if (kernels->families[0].forced) {
    (void)snprintf(text, end - text, ": %s is forced", kernels->families[0].family->name);
  } else if (tl_module_nvcc_runs_on(kernels->context)) {
    (void)snprintf(text, end - text, ": chosen for each matmul, from those that sm_%u can run",
                   kernels->context->caps.compute_capability);
  } else {
    (void)snprintf(text, end - text, ": the others need sm_%d and a driver for CUDA %d",
                   TL_NVCC_MIN_CAPABILITY, TL_NVCC_MIN_DRIVER / 1000);
  }
}

const char *tl_kernels_reason(const tl_kernels *kernels) { return kernels->reason; }

static tl_status load_all(tl_kernels *kernels, tl_kernel_family forced) {
  TL_TRY(choose_families(kernels, forced));
  explain_families(kernels);
  TL_TRY(tl_kernels_load_utility(kernels, kernels->families[0].family == &tl_portable_family));
  for (size_t i = 0; i < kernels->family_count; i++) {
    tl_loaded_family *loaded = &kernels->families[i];
    if (!(loaded->state = tl_calloc(1, loaded->family->state_bytes))) {
      return TL_NO_HOST_MEMORY("the kernels");
    }
    TL_TRY(loaded->family->load(kernels->context, loaded->state));
  }
  return TL_OK;
}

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
  if (!kernels) {
    return;
  }
  // It is loaded first, so without it there is nothing to give back.
  if (kernels->utility) {
    tl_scope scope;
    tl_context_enter_to_clean_up(kernels->context, &scope);
    tl_module_unload(kernels->context, kernels->utility);
    for (size_t i = 0; i < kernels->family_count && kernels->families[i].state; i++) {
      kernels->families[i].family->unload(kernels->context, kernels->families[i].state);
      tl_free(kernels->families[i].state);
    }
    tl_context_leave(&scope);
  }
  tl_free(kernels);
}
