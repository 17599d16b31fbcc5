// pool/fit.h for C++.
#ifndef TESTS_SHIM_FIT_H_
#define TESTS_SHIM_FIT_H_

#include "tideline/status.h"

typedef struct tl_fit tl_fit;

typedef struct shim_block {
  struct tl_block *record;  // NULL if there was no room.
  uint64_t address, size;
} shim_block;

TL_API tl_fit *shim_fit_create(void);
TL_API void shim_fit_cut_by_age(tl_fit *fit);
TL_API void shim_fit_destroy(tl_fit *fit);

// These two reserve their records first.
TL_API tl_status shim_fit_add_slab(tl_fit *fit, uint64_t address, uint64_t size);
TL_API tl_status shim_fit_take(tl_fit *fit, uint64_t size, bool thorough, shim_block *out_block);

TL_API void shim_fit_give(shim_block block);
TL_API bool shim_fit_remove_slab(tl_fit *fit, uint64_t *out_address, uint64_t *out_size);
TL_API uint64_t shim_fit_free_bytes(const tl_fit *fit);
TL_API uint64_t shim_fit_idle_bytes(const tl_fit *fit);
TL_API const char *shim_fit_validate(const tl_fit *fit);

#endif  // TESTS_SHIM_FIT_H_
