#include "tests/shim/fit.h"

#include <stdlib.h>

#include "base/status.h"
#include "pool/fit.h"

tl_fit *shim_fit_create(void) {
  tl_fit *fit = calloc(1, sizeof(tl_fit));
  tl_fit_init(fit);
  return fit;
}

void shim_fit_cut_by_age(tl_fit *fit) { fit->cuts_by_age = true; }

void shim_fit_destroy(tl_fit *fit) {
  if (fit) {
    tl_fit_destroy(fit);
    free(fit);
  }
}

tl_status shim_fit_add_slab(tl_fit *fit, uint64_t address, uint64_t size) {
  TL_TRY(tl_fit_reserve(fit));
  tl_fit_add_slab(fit, address, size);
  return TL_OK;
}

tl_status shim_fit_take(tl_fit *fit, uint64_t size, bool thorough, shim_block *out_block) {
  TL_TRY(tl_fit_reserve(fit));
  tl_block *block = tl_fit_take(fit, size, thorough, UINT64_MAX);
  *out_block = block ? (shim_block){block, block->address, block->size} : (shim_block){0};
  return TL_OK;
}

void shim_fit_give(shim_block block) { tl_fit_give(block.record); }

bool shim_fit_remove_slab(tl_fit *fit, uint64_t *out_address, uint64_t *out_size) {
  return tl_fit_remove_slab(fit, out_address, out_size);
}

uint64_t shim_fit_free_bytes(const tl_fit *fit) { return fit->free_bytes; }

uint64_t shim_fit_idle_bytes(const tl_fit *fit) { return fit->idle_bytes; }

const char *shim_fit_validate(const tl_fit *fit) { return tl_fit_validate(fit); }
