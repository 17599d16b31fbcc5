// pool/heap/tlsf.h for C++.
#ifndef TESTS_SHIM_TLSF_H_
#define TESTS_SHIM_TLSF_H_

#include "tideline/status.h"

typedef struct tl_tlsf tl_tlsf;

typedef struct shim_block {
  struct tl_block *record;  // NULL if there was no room.
  uint64_t address, size;
} shim_block;

TL_API tl_tlsf *shim_tlsf_create(void);
TL_API void shim_tlsf_destroy(tl_tlsf *tlsf);

// These two reserve their records first.
TL_API tl_status shim_tlsf_add_slab(tl_tlsf *tlsf, uint64_t address, uint64_t size);
TL_API tl_status shim_tlsf_alloc(tl_tlsf *tlsf, uint64_t size, bool thorough,
                                 shim_block *out_block);

TL_API void shim_tlsf_free(shim_block block);
TL_API bool shim_tlsf_remove_slab(tl_tlsf *tlsf, uint64_t *out_address, uint64_t *out_size);
TL_API uint64_t shim_tlsf_free_bytes(const tl_tlsf *tlsf);
TL_API uint64_t shim_tlsf_idle_bytes(const tl_tlsf *tlsf);
TL_API const char *shim_tlsf_validate(const tl_tlsf *tlsf);

#endif  // TESTS_SHIM_TLSF_H_
