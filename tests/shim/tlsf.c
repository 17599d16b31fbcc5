#include "tests/shim/tlsf.h"

#include <stdlib.h>

#include "base/status.h"
#include "pool/heap/tlsf.h"

tl_tlsf *shim_tlsf_create(void) {
  tl_tlsf *tlsf = calloc(1, sizeof(tl_tlsf));
  return tlsf;
}

void shim_tlsf_destroy(tl_tlsf *tlsf) {
  if (tlsf) {
    tl_tlsf_destroy(tlsf);
    free(tlsf);
  }
}

tl_status shim_tlsf_add_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size) {
  TL_TRY(tl_tlsf_reserve(tlsf));
  tl_tlsf_add_slab(tlsf, address, size);
  return TL_OK;
}

tl_status shim_tlsf_alloc(tl_tlsf *tlsf, uint64_t size, bool thorough, shim_block *out_block) {
  TL_TRY(tl_tlsf_reserve(tlsf));
  tl_block *block = tl_tlsf_alloc(tlsf, size, thorough, UINT64_MAX);
  *out_block = block ? (shim_block){block, block->address, block->size} : (shim_block){0};
  return TL_OK;
}

void shim_tlsf_free(shim_block block) { tl_tlsf_free(block.record); }

bool shim_tlsf_remove_slab(tl_tlsf *tlsf, uint64_t *out_address, uint64_t *out_size) {
  return tl_tlsf_remove_slab(tlsf, out_address, out_size);
}

uint64_t shim_tlsf_free_bytes(const tl_tlsf *tlsf) { return tlsf->free_bytes; }

uint64_t shim_tlsf_idle_bytes(const tl_tlsf *tlsf) { return tlsf->idle_bytes; }

const char *shim_tlsf_validate(const tl_tlsf *tlsf) { return tl_tlsf_validate(tlsf); }
