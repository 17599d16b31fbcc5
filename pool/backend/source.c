#include "pool/backend/source.h"

static tl_status pooled_alloc(tl_source *source, tl_lane *lane, uint64_t size,
                              uint64_t *out_address) {
  CUdeviceptr address = 0;
  TL_TRY(TL_CU(source->context, mem_alloc_from_pool, &address, size, source->driver_pool,
               lane->stream));
  *out_address = address;
  return TL_OK;
}

static void pooled_free(tl_source *source, tl_lane *lane, uint64_t address, uint64_t size) {
  (void)size;
  CUstream stream = tl_lane_lock_stream(lane);
  TL_CU_UNDO(source->context, mem_free_async, address, stream);
  tl_lane_unlock_stream(lane);
}

static tl_status pooled_reserved(tl_source *source, bool resets_peak, uint64_t *out_bytes,
                                 uint64_t *out_peak) {
  CUmemoryPool pool = source->driver_pool;
  if (resets_peak) {
    TL_TRY(TL_CU(source->context, pool_set_attribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
                 &(cuuint64_t){0}));
  }
  TL_TRY(TL_CU(source->context, pool_get_attribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
               out_bytes));
  TL_TRY(TL_CU(source->context, pool_get_attribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
               out_peak));
  *out_peak = *out_peak > *out_bytes ? *out_peak : *out_bytes;
  return TL_OK;
}

static tl_status pooled_trim(tl_source *source, uint64_t keep_bytes) {
  return TL_CU(source->context, pool_trim_to, source->driver_pool, keep_bytes);
}

static void pooled_destroy(tl_source *source) {
  TL_CU_UNDO(source->context, pool_destroy, source->driver_pool);
}

tl_status tl_source_open_driver_pool(tl_context *context, tl_source *out_source) {
  static const tl_source_ops ops = {true,        pooled_alloc,  pooled_free, pooled_reserved,
                                    pooled_trim, pooled_destroy};
  const CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)context->ordinal}};
  tl_source source = {.ops = &ops, .context = context};
  TL_TRY(TL_CU(context, pool_create, &source.driver_pool, &properties));
  // The default gives memory back at every synchronisation.
  cuuint64_t threshold = UINT64_MAX;
  const tl_status status = TL_CU(context, pool_set_attribute, source.driver_pool,
                                 CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
  if (status != TL_OK) {
    pooled_destroy(&source);
    return status;
  }
  *out_source = source;
  return TL_OK;
}

static tl_status plain_alloc(tl_source *source, tl_lane *lane, uint64_t size,
                             uint64_t *out_address) {
  (void)lane;
  CUdeviceptr address = 0;
  TL_TRY(TL_CU(source->context, mem_alloc, &address, size));
  *out_address = address;
  return TL_OK;
}

static void plain_free(tl_source *source, tl_lane *lane, uint64_t address, uint64_t size) {
  (void)size;
  (void)lane;
  TL_CU_UNDO(source->context, mem_free, address);
}

void tl_source_open_plain(tl_context *context, tl_source *out_source) {
  static const tl_source_ops ops = {.alloc = plain_alloc, .free = plain_free};
  *out_source = (tl_source){.ops = &ops, .context = context};
}
