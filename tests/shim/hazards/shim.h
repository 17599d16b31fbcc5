// The hazard analysis, for C++ tests. See scheduler/program/hazards/ for what each call means.
#ifndef TESTS_SHIM_HAZARDS_SHIM_H_
#define TESTS_SHIM_HAZARDS_SHIM_H_

#include "tideline/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shim_region {
  uint64_t offset, width;
  uint64_t rows, pitch;
  uint64_t count, stride;
} shim_region;

typedef struct shim_access {
  shim_region region;
  uint32_t buffer;
  bool write;
} shim_access;

bool shim_regions_overlap(shim_region a, shim_region b);
bool shim_region_overlaps_itself(shim_region region);

// A tl_hazards, with room for the accesses that it is given.
typedef struct shim_hazards shim_hazards;

shim_hazards *shim_hazards_create(void);
void shim_hazards_destroy(shim_hazards *shim);
tl_status shim_hazards_prepare(shim_hazards *shim, const shim_access *accesses, size_t access_count,
                               size_t buffer_count);
uint32_t shim_hazards_place(shim_hazards *shim, size_t first, size_t count, uint32_t floor);

void shim_hazards_set_alloc_hook(bool (*should_fail)(void));

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SHIM_HAZARDS_SHIM_H_
