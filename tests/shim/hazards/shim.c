#include "tests/shim/hazards/shim.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "scheduler/program/hazards/hazards.h"

// The shim's own memory comes from libc, so that the hook sees only the library's.
struct shim_hazards {
  tl_hazards *hazards;
  tl_access *accesses;
};

static tl_region region_of(shim_region r) {
  return (tl_region){r.offset, r.width, r.rows, r.pitch, r.count, r.stride};
}

bool shim_regions_overlap(shim_region a, shim_region b) {
  const tl_region regions[] = {region_of(a), region_of(b)};
  return tl_regions_overlap(&regions[0], &regions[1]);
}

bool shim_region_overlaps_itself(shim_region region) {
  const tl_region converted = region_of(region);
  return tl_region_overlaps_itself(&converted);
}

shim_hazards *shim_hazards_create(void) { return calloc(1, sizeof(shim_hazards)); }

void shim_hazards_destroy(shim_hazards *shim) {
  tl_hazards_destroy(shim->hazards);
  free(shim->accesses);
  free(shim);
}

tl_status shim_hazards_prepare(shim_hazards *shim, const shim_access *accesses, size_t access_count,
                               size_t buffer_count) {
  free(shim->accesses);
  shim->accesses = calloc(access_count ? access_count : 1, sizeof(tl_access));
  if (!shim->accesses) {
    return TL_NO_HOST_MEMORY("the shim's accesses");
  }
  for (size_t i = 0; i < access_count; i++) {
    shim->accesses[i] =
        (tl_access){region_of(accesses[i].region), accesses[i].buffer, .write = accesses[i].write};
  }
  return tl_hazards_prepare(shim->accesses, access_count, buffer_count, &shim->hazards);
}

uint32_t shim_hazards_place(shim_hazards *shim, size_t first, size_t count, uint32_t floor) {
  const uint32_t lowest = tl_hazards_lowest(shim->hazards, first, count);
  const uint32_t level = lowest > floor ? lowest : floor;
  tl_hazards_place(shim->hazards, first, count, level);
  return level;
}

void shim_hazards_set_alloc_hook(bool (*should_fail)(void)) { tl_set_alloc_hook(should_fail); }
