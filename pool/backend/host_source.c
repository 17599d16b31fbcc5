// The sources of slabs that the host can touch.
#include <inttypes.h>

#include "pool/backend/source.h"

static tl_status pinned_alloc(tl_source *source, tl_lane *lane, uint64_t size,
                              uint64_t *out_address) {
  (void)lane;
  void *memory = NULL;
  TL_TRY(TL_CU(source->context, mem_host_alloc, &memory, size,
               CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  *out_address = (uintptr_t)memory;
  return TL_OK;
}

static void pinned_free(tl_source *source, tl_lane *lane, uint64_t address, uint64_t size) {
  (void)lane;
  (void)size;
  void *memory = (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
  TL_CU_UNDO(source->context, mem_free_host, memory);
}

void tl_source_open_pinned(tl_context *context, tl_source *out_source) {
  static const tl_source_ops ops = {.alloc = pinned_alloc, .free = pinned_free};
  *out_source = (tl_source){.ops = &ops, .context = context};
}

// The driver's figure leaves out managed memory that the device has not touched, so all that is
// held counts against it.
static tl_status check_room(tl_source *source, uint64_t held, uint64_t size) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  TL_TRY(TL_CU(source->context, mem_get_info, &free_bytes, &total_bytes));
  if (held + size > free_bytes) {
    return TL_FAIL(TL_OUT_OF_MEMORY,
                   "%" PRIu64 " managed bytes on top of %" PRIu64
                   " are more than is free, which needs TL_POOL_OVERSUBSCRIBE",
                   size, held);
  }
  return TL_OK;
}

static tl_status managed_alloc(tl_source *source, tl_lane *lane, uint64_t size,
                               uint64_t *out_address) {
  (void)lane;
  CUdeviceptr address = 0;
  const uint64_t held = atomic_fetch_add(source->managed_bytes, size);
  tl_status status = source->oversubscribes ? TL_OK : check_room(source, held, size);
  if (status == TL_OK) {
    status = TL_CU(source->context, mem_alloc_managed, &address, size, CU_MEM_ATTACH_GLOBAL);
  }
  if (status != TL_OK) {
    atomic_fetch_sub(source->managed_bytes, size);
  }
  *out_address = address;
  return status;
}

static void managed_free(tl_source *source, tl_lane *lane, uint64_t address, uint64_t size) {
  (void)lane;
  TL_CU_UNDO(source->context, mem_free, address);
  atomic_fetch_sub(source->managed_bytes, size);
}

void tl_source_open_managed(tl_context *context, _Atomic uint64_t *managed_bytes,
                            bool oversubscribes, tl_source *out_source) {
  static const tl_source_ops ops = {.alloc = managed_alloc, .free = managed_free};
  *out_source = (tl_source){.ops = &ops,
                            .context = context,
                            .managed_bytes = managed_bytes,
                            .oversubscribes = oversubscribes};
}
